//! The keys. Both vendors' are taken under every class, since none means two things.

use std::collections::BTreeMap;

use ferrule_lib_common::key_stores::StoreKeys;
use ferrule_lib_common::settings::{ConfigExt, choice, flag, millis, only_built_in, text};
use ferrule_lib_http::LOG_ANSWERS;
use ferrule_sdk::prelude::*;

pub const URL: &str = "connection.url";
pub const ON_NULL: &str = "behavior.on.null.values";
pub const VERSION_HEADER: &str = "external.version.header";
pub const ROOTS: StoreKeys = StoreKeys {
    location: "elastic.https.ssl.truststore.location",
    password: "elastic.https.ssl.truststore.password",
    is_identity: false,
};
pub const IDENTITY: StoreKeys = StoreKeys {
    location: "elastic.https.ssl.keystore.location",
    password: "elastic.https.ssl.keystore.password",
    is_identity: true,
};
const INDEX_MAPS: [&str; 2] = ["topic.index.map", "topic.to.external.resource.mapping"];

pub fn keys(null_default: &str) -> Vec<Key> {
    let number = |name, default: u32, about| Key::new(name, KeyType::Int, about).default(default);
    let own = vec![
        Key::new(URL, KeyType::List, "The servers, as http://HOST:PORT or https://HOST:PORT.")
            .required()
            .non_empty()
            .grants(Grant::Url(Vec::new())),
        text("connection.username", "The user for a basic login."),
        Key::new("connection.password", KeyType::Password, "The user's password."),
        text("aws.region", "With this, requests are signed for Amazon OpenSearch Service."),
        text(
            "aws.access_key_id",
            "The access key for that. Without one, the worker's identity is used if it is granted.",
        ),
        Key::new("aws.secret_access_key", KeyType::Password, "The key's secret."),
        text(
            "elastic.https.ssl.endpoint.identification.algorithm",
            "If this is empty, a certificate may name another host.",
        )
        .default("https"),
        millis("read.timeout.ms", 0, "How long an answer may take. It is at least a minute."),
        number("batch.size", 2000, "The most records in one request.").between(1, 1_000_000),
        number("bulk.size.bytes", 5 << 20, "A request ends at about this size. -1 leaves it at the default.")
            .at_least(-1),
        number("max.in.flight.requests", 5, "How many requests are sent together. At most 32 are.").at_least(1),
        flag("key.ignore", false, "Whether ids are made of topic, partition and offset, and not of keys."),
        Key::new("topic.key.ignore", KeyType::List, "The topics for which that holds in any case."),
        choice(
            "key.ignore.id.strategy",
            &["topic.partition.offset", "record.key", "none"],
            "The id if keys are ignored. With none, a retry can write a record twice.",
        ),
        flag("schema.ignore", false, "Whether a new index gets no mapping from the records' schema."),
        Key::new("topic.schema.ignore", KeyType::List, "The topics for which that holds in any case."),
        flag(
            "compact.map.entries",
            true,
            "Whether a map with text keys is an object, and not a list of keys and values.",
        ),
        choice(
            "write.method",
            &["insert", "upsert"],
            "Whether a record replaces its document, or only the fields that it has.",
        ),
        choice("index.write.method", &["insert", "upsert"], "Aiven's name for that."),
        text(VERSION_HEADER, "The header with a document's version. By default it is the record's offset."),
        text(ON_NULL, "What a tombstone does.")
            .default(null_default)
            .one_of_ignoring_case(&["fail", "ignore", "delete"]),
        choice(
            "behavior.on.malformed.documents",
            &["fail", "report", "warn", "ignore"],
            "Whether a document that the server refuses is a bad record, or is dropped.",
        ),
        flag(
            "drop.invalid.message",
            false,
            "Whether a record that cannot become a document is dropped, and is no bad record.",
        ),
        Key::new(
            INDEX_MAPS[0],
            KeyType::List,
            "Indices for topics, as TOPIC:INDEX. By default an index is named as its topic.",
        ),
        Key::new(INDEX_MAPS[1], KeyType::List, "Confluent's newer name for that."),
        choice(
            "external.resource.usage",
            &["disabled", "index", "alias_index", "datastream", "alias_datastream"],
            "What those names stand for.",
        ),
        text("data.stream.type", "With this, records go to the data stream TYPE-DATASET-NAMESPACE.").default("none"),
        text("data.stream.dataset", "The second part of that name."),
        text("data.stream.namespace", "The third part of that name.").default("${topic}"),
        flag("data.stream.enabled", false, "Whether records go to the data stream PREFIX-TOPIC."),
        text("data.stream.prefix", "The first part of that name."),
        Key::new(
            "data.stream.timestamp.field",
            KeyType::List,
            "The fields that @timestamp is taken from. Without one it is the record's time.",
        ),
        flag(LOG_ANSWERS, false, "Whether errors have the server's whole message, which may quote a value."),
    ];
    [own, ROOTS.define(), IDENTITY.define()].concat()
}

/// What a document's id is made of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Id {
    Key,
    Place,
    /// The server makes one up.
    Nothing,
}

/// How the records of one topic are written.
pub struct Target {
    pub index: String,
    pub id: Id,
    pub has_mapping: bool,
}

pub struct Rules {
    config: Config,
    indices: BTreeMap<String, String>,
    pub is_data_stream: bool,
    pub is_upsert: bool,
    pub on_null: String,
    pub version_header: Option<String>,
    pub time_fields: Vec<String>,
    pub has_compact_maps: bool,
    pub is_strict: bool,
    pub drops_invalid: bool,
    pub drops_malformed: bool,
}

impl Rules {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        for key in
            ["proxy.host", "kerberos.user.principal", "aws.sts.role.arn", "routing.field.name", "ingest.pipeline.name"]
        {
            only_built_in(config, key, &[], "This sink has no such ability. Remove the setting")?;
        }
        let pairs = INDEX_MAPS.iter().flat_map(|key| config.list(key).into_iter().map(move |pair| (key, pair)));
        let index = |(key, pair): (&&str, String)| {
            let (topic, index) =
                pair.split_once(':').ok_or_else(|| Problem::invalid(key, &pair, "Write it as TOPIC:INDEX"))?;
            Ok((topic.trim().into(), index.trim().into()))
        };
        let has_stream_type = !config.is("data.stream.type", "none");
        if has_stream_type && config.given("data.stream.dataset").is_none() {
            return Err(Problem::new("data.stream.dataset", "Set data.stream.dataset, which data.stream.type needs"));
        }
        let rules = Self {
            config: config.clone(),
            indices: pairs.map(index).collect::<Result<_, Problem>>()?,
            is_data_stream: has_stream_type
                || config.is_on("data.stream.enabled")
                || config.chosen("external.resource.usage").ends_with("datastream"),
            is_upsert: config.is("write.method", "upsert") || config.is("index.write.method", "upsert"),
            on_null: config.chosen(ON_NULL),
            version_header: config.given(VERSION_HEADER).map(Into::into),
            time_fields: config.list("data.stream.timestamp.field"),
            has_compact_maps: config.is_on("compact.map.entries"),
            is_strict: config.is_strict(),
            drops_invalid: config.is_on("drop.invalid.message"),
            drops_malformed: matches!(config.chosen("behavior.on.malformed.documents").as_str(), "warn" | "ignore"),
        };
        if rules.is_data_stream && (rules.is_upsert || rules.on_null == "delete") {
            return Err(Problem::new(
                if rules.is_upsert { "write.method" } else { ON_NULL },
                "A data stream takes neither upserts nor deletes",
            ));
        }
        Ok(rules)
    }

    pub fn target(&self, topic: &str) -> Target {
        let config = &self.config;
        let applies =
            |key: &str| config.is_on(key) || config.list(&format!("topic.{key}")).iter().any(|listed| listed == topic);
        let id = match config.chosen("key.ignore.id.strategy").as_str() {
            _ if !applies("key.ignore") => Id::Key,
            "record.key" => Id::Key,
            "none" => Id::Nothing,
            _ => Id::Place,
        };
        let index = self.indices.get(topic).cloned().unwrap_or_else(|| self.index_name(topic));
        Target { index, id, has_mapping: !applies("schema.ignore") }
    }

    fn index_name(&self, topic: &str) -> String {
        let text = |key| self.config.given(key).unwrap_or_default();
        let name = match text("data.stream.prefix") {
            _ if !self.config.is("data.stream.type", "none") => [
                text("data.stream.type"),
                text("data.stream.dataset"),
                &text("data.stream.namespace").replace("${topic}", topic),
            ]
            .join("-"),
            prefix if self.is_data_stream && !prefix.is_empty() => format!("{prefix}-{topic}"),
            _ if matches!(topic, "." | "..") => topic.replace('.', "dot"),
            _ => topic.strip_prefix(['-', '_']).unwrap_or(topic).into(),
        };
        name.to_lowercase()
    }

    /// Whether the record's offset is its document's version.
    pub fn uses_offsets(&self, target: &Target) -> bool {
        target.id == Id::Key && !self.is_upsert && !self.is_data_stream && self.version_header.is_none()
    }
}
