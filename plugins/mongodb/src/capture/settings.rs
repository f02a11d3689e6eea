//! The connector's keys.

use std::collections::BTreeMap;

use ferrule_lib_bson::{Bson, Document, parse_document, parse_value};
use ferrule_lib_capture_driver::{EventRules, Filter, Patterns, SnapshotMode, keys, split_patterns};
use ferrule_lib_common::key_stores::StoreKeys;
use ferrule_lib_common::settings::{ConfigExt, choice, flag, only_built_in, text};
use ferrule_sdk::prelude::*;
use ferrule_sdk::tcp::Verification;

use super::fields::FieldRules;
use crate::client::{Endpoint, url_grant};

pub const URL: &str = "mongodb.connection.string";
pub const CAPTURE_MODE: &str = "capture.mode";
pub const OVERSIZE: &str = "cursor.oversize.handling.mode";
pub const LISTS: [&str; 4] =
    ["database.include.list", "database.exclude.list", "collection.include.list", "collection.exclude.list"];
const TARGET: &str = "capture.target";
const THRESHOLD: &str = "cursor.oversize.skip.threshold";
const PIPELINE: &str = "cursor.pipeline";
const OVERRIDES: &str = "snapshot.collection.filter.overrides";
const SNAPSHOT_LIST: &str = "snapshot.include.collection.list";
const ROOTS: StoreKeys =
    StoreKeys { location: "mongodb.ssl.truststore", password: "mongodb.ssl.truststore.password", is_identity: false };
const IDENTITY: StoreKeys =
    StoreKeys { location: "mongodb.ssl.keystore", password: "mongodb.ssl.keystore.password", is_identity: true };

/// What is done about an event of over 16 MB.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Oversize {
    /// It is split if the server can do that.
    SplitIfPossible,
    Split,
    /// An event is left out if either of its documents has more bytes.
    Skip(i32),
    Fail,
}

pub struct CaptureSettings {
    pub endpoint: Endpoint,
    pub rules: EventRules,
    pub mode: SnapshotMode,
    /// The database, and perhaps the collection, that the change stream is opened on.
    pub scope: Option<(String, Option<String>)>,
    /// The patterns of each of [`LISTS`], as regular expressions.
    pub lists: [Vec<String>; 4],
    databases: Filter,
    pub collections: Filter,
    pub fields: FieldRules,
    /// The change stream's `fullDocument` option.
    pub full_document: Option<&'static str>,
    pub has_pre_images: bool,
    pub pipeline: Vec<Bson>,
    pub pipeline_order: String,
    pub oversize: Oversize,
    pub await_ms: i32,
    pub start_time: Option<u64>,
    pub snapshot_list: Patterns,
    pub snapshot_filters: BTreeMap<String, Document>,
    pub signal_collection: Option<String>,
    pub reads_signals: bool,
    pub chunk_size: i32,
    pub snapshots_new_collections: bool,
}

impl CaptureSettings {
    pub fn keys() -> Vec<Key> {
        let number = |name, about| Key::new(name, KeyType::Int, about).at_least(0);
        let modes = [
            "change_streams_update_full",
            "change_streams",
            "change_streams_with_pre_image",
            "change_streams_update_full_with_pre_image",
        ];
        let own = vec![
            Key::new(URL, KeyType::Password, "mongodb://HOST:PORT,HOST:PORT/?replicaSet=NAME, or mongodb+srv://HOST.")
                .required()
                .grants(url_grant()),
            text("mongodb.user", "The user, unless the connection string has one."),
            Key::new("mongodb.password", KeyType::Password, "The user's password."),
            text("mongodb.authsource", "The database that has the user. By default admin."),
            flag(
                "mongodb.ssl.enabled",
                false,
                "Whether to use TLS, even if the connection string does not ask for it.",
            ),
            flag("mongodb.ssl.invalid.hostname.allowed", false, "Whether a certificate may name another host."),
            number("mongodb.connect.timeout.ms", "How long to wait for a new connection. By default 10 s."),
            number(
                "mongodb.socket.timeout.ms",
                "How long a server may work on a command. By default there is no limit.",
            ),
            text(LISTS[0], "Regular expressions for the databases to capture."),
            text(LISTS[1], "Regular expressions for the databases not to capture."),
            text(LISTS[2], "Regular expressions for the DATABASE.COLLECTION to capture.").importance(Importance::High),
            text(LISTS[3], "Regular expressions for the DATABASE.COLLECTION not to capture."),
            choice(
                "filters.match.mode",
                &["regex", "literal"],
                "Whether those lists have regular expressions or names.",
            ),
            choice(
                CAPTURE_MODE,
                &modes,
                "Whether an update has the whole document, and whether events have the old one.",
            ),
            choice(
                "capture.mode.full.update.type",
                &["lookup", "post_image"],
                "Whether an update's document is as it is now, or as the update left it.",
            ),
            choice("capture.scope", &["deployment", "database", "collection"], "What the change stream is opened on."),
            text(TARGET, "The DATABASE or DATABASE.COLLECTION of that scope."),
            Key::new(
                "capture.start.op.time",
                KeyType::Long,
                "The BSON timestamp from which a connector with no offset streams.",
            )
            .default(-1),
            text(PIPELINE, "A JSON array of further stages for the change stream."),
            choice(
                "cursor.pipeline.order",
                &["internal_first", "user_first", "user_only"],
                "Whether those stages come before the connector's own filter.",
            ),
            text(OVERSIZE, "What is done about an event of over 16 MB. By default it is split, if the server can.")
                .one_of_ignoring_case(&["split", "fail", "skip"]),
            number(THRESHOLD, "With skip, the bytes of the largest document that is sent.").default(0),
            number(
                "cursor.max.await.time.ms",
                "How long the server waits for changes before it answers. By default 1 s.",
            ),
            keys::snapshot_mode(),
            keys::max_retries(),
            text(SNAPSHOT_LIST, "Regular expressions for the captured collections that the first snapshot reads."),
            Key::new(OVERRIDES, KeyType::List, "The collections that have a filter for the first snapshot."),
            text(&format!("{OVERRIDES}.*"), "The filter of DATABASE.COLLECTION, as a query in JSON."),
            text("signal.data.collection", "The DATABASE.COLLECTION whose new documents are signals."),
            Key::new(
                "incremental.snapshot.chunk.size",
                KeyType::Int,
                "The documents that an incremental snapshot reads at once.",
            )
            .default(1024)
            .between(1, 1_000_000),
            flag(
                "incremental.snapshot.new.tables",
                false,
                "Whether a collection that becomes captured gets an incremental snapshot.",
            ),
        ];
        [
            own,
            ROOTS.define(),
            IDENTITY.define(),
            FieldRules::keys(),
            EventRules::keys(),
            keys::snapshot_details(),
            keys::notifications(),
        ]
        .concat()
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        only_built_in(
            config,
            "mongodb.authentication.class",
            &["DefaultMongoDbAuthProvider"],
            "Ferrule cannot run Java classes",
        )?;
        only_built_in(
            config,
            "mongodb.connection.mode",
            &["sharded"],
            "A sharded cluster is always read through mongos",
        )?;
        for foreign in [
            "table.include.list",
            "table.exclude.list",
            "collection.whitelist",
            "collection.blacklist",
            "field.blacklist",
        ] {
            only_built_in(
                config,
                foreign,
                &[],
                "Use collection.include.list, collection.exclude.list or field.exclude.list",
            )?;
        }
        let is_literal = config.is("filters.match.mode", "literal");
        let lists = LISTS.map(|key| match is_literal {
            true => config.list(key).iter().map(|name| fancy_regex::escape(name).into()).collect(),
            false => Vec::from_iter(split_patterns(config.given(key).unwrap_or_default()).map(String::from)),
        });
        let as_patterns = LISTS.iter().zip(&lists).map(|(key, patterns)| (key.to_string(), patterns.join(",")));
        let as_patterns = Config::new(&[], as_patterns.collect()).unwrap_or_default();
        let capture_mode = config.chosen(CAPTURE_MODE);
        let is_post_image = config.is("capture.mode.full.update.type", "post_image");
        let channels = config.list("signal.enabled.channels");
        Ok(Self {
            endpoint: endpoint(config)?,
            rules: EventRules::new("mongodb", config)?,
            mode: SnapshotMode::read(config),
            scope: scope(config)?,
            lists,
            databases: Filter::read(&as_patterns, LISTS[0], LISTS[1])?,
            collections: Filter::read(&as_patterns, LISTS[2], LISTS[3])?,
            fields: FieldRules::read(config)?,
            full_document: capture_mode.contains("update_full").then_some(if is_post_image {
                "whenAvailable"
            } else {
                "updateLookup"
            }),
            has_pre_images: capture_mode.ends_with("pre_image"),
            pipeline: pipeline(config)?,
            pipeline_order: config.chosen("cursor.pipeline.order"),
            oversize: oversize(config)?,
            await_ms: config.get("cursor.max.await.time.ms").ok().filter(|millis| *millis > 0).unwrap_or(1000),
            start_time: config.get("capture.start.op.time").ok(),
            snapshot_list: Patterns::read(config, SNAPSHOT_LIST)?,
            snapshot_filters: snapshot_filters(config)?,
            signal_collection: config.given("signal.data.collection").map(Into::into),
            reads_signals: channels.is_empty() || channels.iter().any(|channel| channel.eq_ignore_ascii_case("source")),
            chunk_size: config.get("incremental.snapshot.chunk.size").unwrap_or(1),
            snapshots_new_collections: config.is_on("incremental.snapshot.new.tables"),
        })
    }

    pub fn may_capture_in(&self, database: &str) -> bool {
        let has_signals = self.signal_collection.as_ref().is_some_and(|name| name.split('.').next() == Some(database));
        !matches!(database, "admin" | "config" | "local") && (has_signals || self.databases.keeps(database))
    }

    pub fn captures(&self, namespace: &str) -> bool {
        let (database, collection) = namespace.split_once('.').unwrap_or_default();
        let is_in_scope = self.scope.as_ref().is_none_or(|(own_database, own_collection)| {
            own_database == database && own_collection.as_ref().is_none_or(|own| own == collection)
        });
        let is_listed = self.databases.keeps(database) && self.collections.keeps(namespace);
        let is_wanted = is_listed || self.signal_collection.as_deref() == Some(namespace);
        is_in_scope && is_wanted && self.may_capture_in(database) && !collection.starts_with("system.")
    }
}

fn endpoint(config: &Config) -> Result<Endpoint, Problem> {
    let parsed = Endpoint::parse(config.given(URL).unwrap_or_default());
    let mut endpoint = parsed.map_err(|reason| Problem::new(URL, format!("{URL}: {reason}")))?;
    if let Some(user) = config.given("mongodb.user").filter(|_| endpoint.user.is_none()) {
        endpoint.user = Some(user.into());
        endpoint.password = config.text("mongodb.password").unwrap_or_default().into();
        endpoint.auth_source = config.given("mongodb.authsource").map(Into::into).or(endpoint.auth_source);
        endpoint.database = None;
    }
    endpoint.uses_tls |= config.is_on("mongodb.ssl.enabled");
    if config.is_on("mongodb.ssl.invalid.hostname.allowed") {
        endpoint.tls.verification = Verification::Chain;
    }
    endpoint.tls.roots = ROOTS.read(config)?;
    endpoint.tls.identity = IDENTITY.read(config)?;
    let timeout = |key| Some(config.duration(key)).filter(|timeout| !timeout.is_zero());
    endpoint.connect_timeout = timeout("mongodb.connect.timeout.ms").unwrap_or(endpoint.connect_timeout);
    endpoint.socket_timeout = timeout("mongodb.socket.timeout.ms").or(endpoint.socket_timeout);
    Ok(endpoint)
}

fn scope(config: &Config) -> Result<Option<(String, Option<String>)>, Problem> {
    let target = config.given(TARGET).unwrap_or_default();
    match (config.chosen("capture.scope").as_str(), target.split_once('.')) {
        ("deployment", _) => Ok(None),
        ("database", None) if !target.is_empty() => Ok(Some((target.into(), None))),
        ("collection", Some((database, collection))) => Ok(Some((database.into(), Some(collection.into())))),
        _ => Err(Problem::invalid(
            TARGET,
            target,
            "Write the DATABASE or the DATABASE.COLLECTION, as capture.scope asks",
        )),
    }
}

fn pipeline(config: &Config) -> Result<Vec<Bson>, Problem> {
    match parse_value(config.given(PIPELINE).unwrap_or("[]")) {
        Ok(Bson::Array(stages)) => Ok(stages),
        Ok(_) => Err(Problem::new(PIPELINE, format!("{PIPELINE} must be an array of stages"))),
        Err(error) => Err(Problem::new(PIPELINE, format!("{PIPELINE}: {error}"))),
    }
}

fn oversize(config: &Config) -> Result<Oversize, Problem> {
    Ok(match (config.chosen(OVERSIZE).as_str(), config.get(THRESHOLD).unwrap_or(0)) {
        ("split", _) => Oversize::Split,
        ("fail", _) => Oversize::Fail,
        ("skip", 0) => {
            return Err(Problem::new(
                THRESHOLD,
                format!("Set {THRESHOLD}, without which every event would be skipped"),
            ));
        }
        ("skip", threshold) => Oversize::Skip(threshold),
        _ => Oversize::SplitIfPossible,
    })
}

fn snapshot_filters(config: &Config) -> Result<BTreeMap<String, Document>, Problem> {
    let filter = |collection: String| {
        let key = format!("{OVERRIDES}.{collection}");
        let query =
            config.given(&key).ok_or_else(|| Problem::new(OVERRIDES, format!("Set {key}, which {OVERRIDES} lists")))?;
        Ok((collection, parse_document(query).map_err(|error| Problem::new(&key, format!("{key}: {error}")))?))
    };
    config.list(OVERRIDES).into_iter().map(filter).collect()
}
