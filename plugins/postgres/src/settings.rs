//! The connector's config.

use std::rc::Rc;

use ferrule_lib_capture_driver::{FailureHandling, Filter, Patterns};
use ferrule_lib_capture_relational::parallel::Parallelism;
use ferrule_lib_capture_relational::{Rules, SnapshotRules};
use ferrule_lib_capture_sql::{Connection, PostgresDialect};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, millis, text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_sql::{PostgresQuoting, Quoting, Tls, TlsFiles};
use ferrule_sdk::prelude::*;

use crate::columns::{TypeMapping, UnknownTypes};

pub const SLOT: &str = "slot.name";
pub const PLUGIN: &str = "plugin.name";
pub const AUTOCREATE_MODE: &str = "publication.autocreate.mode";
pub const ON_MISMATCH: &str = "offset.mismatch.strategy";
const ON_BAD_EVENT: &str = "event.processing.failure.handling.mode";
pub const ON_UNLOGGED: &str = "unlogged.changes.handling.mode";
pub const IDENTITIES: &str = "replica.identity.autoset.values";
pub const AS_TEXT: &str = "column.text.list";
pub const UNKNOWN_TYPES: &str = "include.unknown.datatypes";
pub const INTERVALS: &str = "interval.handling.mode";
const MONEY_SCALE: &str = "money.fraction.digits";
const TABLE_CHOICE: [&str; 6] = [
    "table.include.list",
    "table.exclude.list",
    "schema.include.list",
    "schema.exclude.list",
    "publish.via.partition.root",
    "signal.data.collection",
];
const STREAM_PARAMETERS: &str = "slot.stream.params";
const TLS_MODE: &str = "database.sslmode";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AutocreateMode {
    AllTables,
    Filtered,
    NoTables,
    Disabled,
}

pub struct Settings {
    pub rules: Rc<Rules>,
    /// It is false if `errors.strict=false` asks for Debezium's behaviour.
    pub is_strict: bool,
    pub connection: Connection,
    pub snapshot: SnapshotRules,
    pub threads: Parallelism,
    pub locks_all_tables: bool,
    pub lock_timeout: Duration,

    pub type_mapping: TypeMapping,
    /// The columns that are sent as the server's text.
    pub text_columns: Patterns,
    pub placeholder: Placeholder,
    pub has_custom_keys: bool,
    pub message_prefixes: Filter,
    pub on_bad_event: FailureHandling,
    pub stops_at_unlogged: bool,

    pub slot: String,
    pub slot_fails_over: bool,
    pub drops_slot: bool,
    /// Whether stored offsets are confirmed to the slot, which lets the server remove WAL.
    pub confirms_lsn: bool,
    /// Whether the stream may go on from a slot that has moved past the offset.
    pub trusts_slot: bool,
    pub status_interval: Duration,
    pub xmin_interval: Duration,
    /// Changes that replication applied are left out.
    pub is_local_only: bool,

    pub publication: String,
    pub autocreate_mode: AutocreateMode,
    pub publishes_via_root: bool,
    /// The clause that follows REPLICA IDENTITY, for the tables that match.
    pub identities: Vec<(Patterns, String)>,
    /// The values of all settings that choose the tables, as one text that can be stored and compared.
    pub table_choice: String,
    schemas: Filter,
    excluded_tables: Patterns,
}

impl Settings {
    pub fn keys() -> Vec<Key> {
        [
            Connection::keys(5432, "REPLICATION, and SELECT on the tables"),
            Self::database_keys(),
            Self::slot_keys(),
            Self::publication_keys(),
            Self::event_keys(),
            Rules::keys(),
            SnapshotRules::keys(),
            Parallelism::keys(),
        ]
        .concat()
    }

    fn database_keys() -> Vec<Key> {
        let tls_modes = ["prefer", "disable", "allow", "require", "verify-ca", "verify-full"];
        vec![
            text("database.dbname", "The database to capture.").required().non_empty(),
            choice(TLS_MODE, &tls_modes, "Whether the connection is encrypted, and what is verified."),
            text("database.sslrootcert", "A PEM file with the certificates to trust.").grants(Grant::ReadPath),
            text("database.sslcert", "A PEM file with the client's certificate.").grants(Grant::ReadPath),
            text("database.sslkey", "The client's key as PEM or DER, or its key and certificate in a PKCS#12 file.")
                .grants(Grant::ReadPath),
            Key::new("database.sslpassword", KeyType::Password, "The password of a PKCS#12 file in database.sslkey."),
        ]
    }

    fn slot_keys() -> Vec<Key> {
        vec![
            text(PLUGIN, "Changes are always read with pgoutput. Debezium's other plugins give the same events.")
                .default("pgoutput"),
            text(SLOT, "The replication slot, which is created if there is no offset.")
                .default("debezium")
                .importance(Importance::High),
            flag("slot.failover", false, "Whether the slot is synchronised to standbys, from PostgreSQL 17."),
            flag("slot.drop.on.stop", false, "Whether the slot is dropped when the task stops. For tests only."),
            text(STREAM_PARAMETERS, "With origin=none, changes that replication applied are left out."),
            choice(
                "lsn.flush.mode",
                &["connector", "manual", "connector_and_driver"],
                "With manual, the slot is never confirmed.",
            ),
            flag("flush.lsn.source", true, "False is the same as lsn.flush.mode=manual."),
            choice(
                ON_MISMATCH,
                &["no_validation", "trust_offset", "trust_slot", "trust_greater_lsn"],
                "With trust_slot or trust_greater_lsn, a slot that is past the offset does not stop the task.",
            ),
            millis(
                "status.update.interval.ms",
                5000,
                "The longest time between two messages to the server, up to 5 s.",
            ),
            millis("xmin.fetch.interval.ms", 0, "How often source.xmin is read from the slot. 0 leaves it null."),
        ]
    }

    fn publication_keys() -> Vec<Key> {
        vec![
            text("publication.name", "The publication whose tables are streamed.")
                .default("dbz_publication")
                .non_empty(),
            choice(
                AUTOCREATE_MODE,
                &["all_tables", "filtered", "no_tables", "disabled"],
                "With all_tables, the captured tables are added to a publication that the connector creates. With \
                 filtered, also to another.",
            ),
            flag(
                "publish.via.partition.root",
                false,
                "Whether a partition's rows go to the topic of its partitioned table, if that is captured.",
            ),
            text(IDENTITIES, "Replica identities to set, as TABLE:FULL,TABLE:INDEX NAME, or with DEFAULT or NOTHING."),
            text("schema.include.list", "Regular expressions for the schemas to capture.").importance(Importance::High),
            text("schema.exclude.list", "Regular expressions for the schemas not to capture."),
            text(
                "message.prefix.include.list",
                "Regular expressions for the prefixes of the logical messages to send.",
            ),
            text(
                "message.prefix.exclude.list",
                "Regular expressions for the prefixes of the logical messages not to send.",
            ),
        ]
    }

    fn event_keys() -> Vec<Key> {
        let time_modes = [
            "adaptive",
            "adaptive_time_microseconds",
            "connect",
            "isostring",
            "microseconds",
            "nanoseconds",
            "structured",
        ];
        let isolation = ["serializable", "repeatable_read", "read_committed", "read_uncommitted"];
        vec![
            choice("time.precision.mode", &time_modes, "How dates and times are sent."),
            text(
                INTERVALS,
                "Whether an interval is text, as by default, or microseconds, in which a month is 30.4375 days.",
            )
            .one_of_ignoring_case(&["string", "numeric"]),
            choice("hstore.handling.mode", &["json", "map"], "How an hstore is sent."),
            Key::new(MONEY_SCALE, KeyType::Short, "The scale of money. By default 2, or the server's if that is more.")
                .between(0, 20),
            Key::new(
                UNKNOWN_TYPES,
                KeyType::Boolean,
                "A column of an unknown type is the server's text. With true it is that text in binary, and with false it is left out.",
            ),
            text(
                AS_TEXT,
                "Regular expressions for the columns that are sent as the server's text, whatever their type.",
            ),
            Placeholder::key(),
            choice("snapshot.isolation.mode", &isolation, "It has no effect, since a snapshot always sees one moment."),
            choice(
                "snapshot.locking.mode",
                &["none", "shared"],
                "With shared, DDL on any of its tables waits for a snapshot.",
            ),
            millis("snapshot.lock.timeout.ms", 10_000, "How long a snapshot waits for a lock."),
            choice(
                ON_BAD_EVENT,
                &["fail", "warn", "skip", "ignore"],
                "Whether a change that cannot be captured stops the task, or is counted and lost.",
            ),
            text(
                ON_UNLOGGED,
                "Whether a dropped or detached partition, whose rows stay in its table's topic, stops the task. By default it does.",
            )
            .one_of_ignoring_case(&["fail", "skip"]),
        ]
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        let refuse = |key: &str, reason: &str| Err(Problem::invalid(key, config.text(key).unwrap_or_default(), reason));
        let slot = config.given(SLOT).unwrap_or_default();
        let parameters = config.chosen(STREAM_PARAMETERS).replace([' ', ';'], "");
        let plugin = config.chosen(PLUGIN);
        if !["pgoutput", "decoderbufs"].contains(&plugin.as_str()) && !plugin.starts_with("wal2json") {
            return refuse(PLUGIN, "Use pgoutput, which every PostgreSQL has, with a slot of its own");
        } else if !(1..64).contains(&slot.len())
            || !slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return refuse(SLOT, "A slot's name has up to 63 lower-case letters, digits and underscores");
        } else if !["", "origin=none", "origin=any"].contains(&parameters.as_str()) {
            return refuse(STREAM_PARAMETERS, "Only origin=none and origin=any are supported");
        } else if config.given("converters").is_some() {
            return refuse("converters", "Remove the setting: Ferrule cannot run Java classes");
        }
        let is_strict = config.is_strict();
        let unknown = match config.given(UNKNOWN_TYPES) {
            None if is_strict => UnknownTypes::Text,
            _ if config.is_on(UNKNOWN_TYPES) => UnknownTypes::Bytes,
            _ => UnknownTypes::LeftOut,
        };
        Ok(Self {
            is_strict,
            text_columns: Patterns::read(config, AS_TEXT)?,
            table_choice: json!(TABLE_CHOICE.map(|key| config.given(key))).to_string(),
            excluded_tables: Patterns::read(config, "table.exclude.list")?,
            rules: Rules::new("postgresql", config)?.into(),
            snapshot: SnapshotRules::new(config)?,
            threads: Parallelism::new(config)?,
            type_mapping: TypeMapping {
                intervals_are_text: config.is(INTERVALS, "string") || (is_strict && config.given(INTERVALS).is_none()),
                times_are_structured: config.is("time.precision.mode", "structured"),
                hstores_are_maps: config.is("hstore.handling.mode", "map"),
                is_exact: is_strict,
                unknown,
                money_scale: config.get(MONEY_SCALE).ok(),
            },
            placeholder: Placeholder::new(config)?,
            connection: connection(config)?,
            slot: slot.into(),
            slot_fails_over: config.is_on("slot.failover"),
            drops_slot: config.is_on("slot.drop.on.stop"),
            confirms_lsn: config.is_on("flush.lsn.source") && !config.is("lsn.flush.mode", "manual"),
            trusts_slot: config.is(ON_MISMATCH, "trust_slot") || config.is(ON_MISMATCH, "trust_greater_lsn"),
            status_interval: config
                .duration("status.update.interval.ms")
                .clamp(Duration::from_millis(100), Duration::from_secs(5)),
            xmin_interval: config.duration("xmin.fetch.interval.ms"),
            is_local_only: parameters == "origin=none",
            publication: identifier(config.given("publication.name").unwrap_or_default()),
            autocreate_mode: match config.chosen(AUTOCREATE_MODE).as_str() {
                "filtered" => AutocreateMode::Filtered,
                "no_tables" => AutocreateMode::NoTables,
                "disabled" => AutocreateMode::Disabled,
                _ => AutocreateMode::AllTables,
            },
            publishes_via_root: config.is_on("publish.via.partition.root"),
            identities: config
                .list(IDENTITIES)
                .iter()
                .filter(|item| !item.is_empty())
                .map(|item| replica_identity(item))
                .collect::<Result<_, _>>()?,
            message_prefixes: Filter::read(config, "message.prefix.include.list", "message.prefix.exclude.list")?,
            locks_all_tables: config.is("snapshot.locking.mode", "shared"),
            lock_timeout: config.duration("snapshot.lock.timeout.ms"),
            has_custom_keys: config.given("message.key.columns").is_some(),
            on_bad_event: FailureHandling::read(config, ON_BAD_EVENT, "events_lost"),
            stops_at_unlogged: config.given(ON_UNLOGGED).map_or(is_strict, |_| config.is(ON_UNLOGGED, "fail")),
            schemas: Filter::read(config, "schema.include.list", "schema.exclude.list")?,
        })
    }

    /// `name` includes the schema.
    pub fn captures(&self, schema: &str, name: &str) -> bool {
        let is_built_in =
            schema.starts_with("pg_") || schema == "information_schema" || name.ends_with(".spatial_ref_sys");
        (!is_built_in && self.schemas.keeps(schema) && self.rules.tables.keeps(name))
            || self.rules.signals.is_table(name)
    }

    /// Whether a partition is excluded through one of its parents. Debezium would still capture it.
    pub fn excludes_any(&self, tables: &[String]) -> bool {
        self.is_strict && tables.iter().any(|table| self.excluded_tables.matches(table))
    }

    /// Returns the values of all settings that choose what the server sends, as one text.
    pub fn stream_choice(&self) -> String {
        json!([self.publication, self.is_local_only]).to_string()
    }
}

/// Debezium writes a name into its statements as it is, where the server folds it to lower case.
fn identifier(given: &str) -> String {
    given
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map_or_else(|| given.to_ascii_lowercase(), Into::into)
}

fn replica_identity(item: &str) -> Result<(Patterns, String), Problem> {
    let wrong =
        || Problem::invalid(IDENTITIES, item, "Write TABLE:DEFAULT, TABLE:FULL, TABLE:NOTHING or TABLE:INDEX NAME");
    let (tables, identity) = item.rsplit_once(':').ok_or_else(wrong)?;
    let clause = match Vec::from_iter(identity.split_whitespace())[..] {
        [word] if ["DEFAULT", "FULL", "NOTHING"].contains(&word.to_ascii_uppercase().as_str()) => {
            word.to_ascii_uppercase()
        }
        [word, index] if word.eq_ignore_ascii_case("index") => {
            format!("USING INDEX {}", PostgresQuoting.identifier(&identifier(index)))
        }
        _ => return Err(wrong()),
    };
    Ok((Patterns::new(IDENTITIES, [tables.trim()].into_iter())?, clause))
}

fn connection(config: &Config) -> Result<Connection, Problem> {
    let given = |name: &str| config.given(&format!("database.ssl{name}")).map(String::from);
    let files = |paths: Vec<String>| (!paths.is_empty()).then_some(TlsFiles::PemFiles(paths));
    let identity = match given("key") {
        Some(path) if path.ends_with(".p12") || path.ends_with(".pfx") => {
            Some(TlsFiles::JavaStore { path, password: given("password") })
        }
        _ if given("password").is_some() => {
            return Err(Problem::new(
                "database.sslpassword",
                "Only a .p12 or .pfx file may have a password. Convert or decrypt the key",
            ));
        }
        key => files(given("cert").into_iter().chain(key).collect()),
    };
    let roots = files(Vec::from_iter(given("rootcert")));
    // PostgreSQL's own clients also verify the certificate if they are given roots.
    let mode =
        if config.is(TLS_MODE, "require") && roots.is_some() { "verify-ca".into() } else { config.chosen(TLS_MODE) };
    let tls = Tls::new(&mode, roots, identity).expect("the key's rule has checked it");
    let known = Settings::keys();
    Connection::new(config, &PostgresDialect, tls, |key| known.iter().any(|known| known.name == key))
}
