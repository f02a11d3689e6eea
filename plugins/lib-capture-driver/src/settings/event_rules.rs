//! The settings of events that do not depend on what a collection holds.

use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_lib_events::is_before;
use ferrule_lib_events::names::{self, Adjustment};
use ferrule_sdk::prelude::*;

use super::keys;
use super::topic_naming::TopicNaming;

const SKIPPED: &str = "skipped.operations";
const NO_JAVA: &str = "Ferrule cannot run Java classes";

/// Each is a key, the endings of the values whose behaviour is built in, and why any other value is refused.
const REFUSED: &[(&str, &[&str], &str)] = &[
    ("topic.naming.strategy", &[".SchemaTopicNamingStrategy", ".DefaultTopicNamingStrategy"], NO_JAVA),
    ("transaction.metadata.factory", &[".DefaultTransactionMetadataFactory"], NO_JAVA),
    (
        "sourceinfo.struct.maker",
        &[
            ".MySqlSourceInfoStructMaker",
            ".MariaDbSourceInfoStructMaker",
            ".MongoDbSourceInfoStructMaker",
            ".Db2SourceInfoStructMaker",
            ".PostgresSourceInfoStructMaker",
        ],
        NO_JAVA,
    ),
    ("post.processors", &[], NO_JAVA),
    ("snapshot.query.mode", &["select_all"], NO_JAVA),
    ("snapshot.custom.class", &[], NO_JAVA),
    ("guardrail.collections.limit.action", &["warn"], "narrow the include lists instead"),
    ("source.struct.version", &["v2"], "the source block always has its present form"),
    ("snapshot.new.tables", &["off"], "use incremental.snapshot.new.tables instead"),
    ("gtid.new.channel.position", &["earliest"], "a new source of GTIDs is always read from its start"),
    ("topic.heartbeat.name", &[], "name the topic by topic.heartbeat.prefix instead"),
];

pub struct EventRules {
    /// The connector's name in events, such as `mysql`.
    pub connector: &'static str,
    pub prefix: String,
    pub(crate) delimiter: String,
    pub heartbeat_topic: String,
    /// It is `None` unless transaction metadata is asked for.
    pub transaction_topic: Option<String>,
    pub schema_names: Adjustment,
    pub sends_tombstones: bool,
    pub skipped_operations: Vec<String>,
    pub(crate) has_context_headers: bool,
    /// With `errors.strict=false`, events have Debezium's values and names even where those are wrong.
    pub is_strict: bool,
}

impl EventRules {
    pub fn keys() -> Vec<Key> {
        vec![
            keys::topic_prefix(),
            flag("tombstones.on.delete", true, "Whether a tombstone follows each delete."),
            Key::new(
                SKIPPED,
                KeyType::List,
                "The operations not to send, of c, u, d and t. By default none, or t with errors.strict=false.",
            ),
            flag(
                "provide.transaction.metadata",
                false,
                "Whether transactions are reported on a topic and in each event.",
            ),
            flag("extended.headers.enabled", true, "Whether records have the __debezium.context headers."),
            keys::heartbeat_interval(),
            choice("schema.name.adjustment.mode", &Adjustment::CHOICES, "How schema names are made valid for Avro."),
            keys::topic_delimiter(),
            keys::heartbeat_prefix(),
            text("topic.transaction", "Ends the name of the transaction topic.").default("transaction"),
        ]
    }

    pub fn new(connector: &'static str, config: &Config) -> Result<Self, Problem> {
        for (key, built_in, reason) in REFUSED {
            let is_built_in = |value: &str| value.is_empty() || built_in.iter().any(|end| value.ends_with(end));
            if let Some(value) = config.list(key).iter().find(|value| !is_built_in(value)) {
                return Err(Problem::invalid(key, value, format!("Remove the setting: {reason}")));
            }
        }
        let TopicNaming { prefix, delimiter, heartbeat_topic } = TopicNaming::read(config)?;
        let transaction_topic =
            names::topic(&[&prefix, &TopicNaming::part(config, "topic.transaction", "")?], &delimiter);
        Ok(Self {
            connector,
            prefix,
            delimiter,
            heartbeat_topic,
            transaction_topic: config.is_on("provide.transaction.metadata").then_some(transaction_topic),
            schema_names: Adjustment::named(&config.chosen("schema.name.adjustment.mode")),
            sends_tombstones: config.is_on("tombstones.on.delete"),
            skipped_operations: skipped_operations(config)?,
            has_context_headers: config.is_on("extended.headers.enabled"),
            is_strict: config.is_strict(),
        })
    }

    /// Whether `skipped.operations` leaves out the events with this `op`.
    #[inline]
    pub fn skips(&self, op: &str) -> bool {
        self.skipped_operations.iter().any(|skipped| skipped.as_bytes().first() == op.as_bytes().first())
    }

    /// What the consumers of this version of Debezium would notice in the events of any database.
    pub fn version_differences(&self, version: Option<&str>) -> Vec<String> {
        let notes = [
            (version.is_none(), "the cluster does not tell Debezium's version. The events will be those of 3.7.1"),
            (
                is_before(version, [3, 1]),
                "the events will be those of Debezium 3.7.1. Only the changes since 3.1 are listed",
            ),
            (is_before(version, [3, 7]), "source.version becomes 3.7.1.Final"),
            (
                is_before(version, [3, 7]) && self.has_context_headers,
                "records get four __debezium.context headers, which Debezium 3.1 does not send. To leave them out, set extended.headers.enabled=false",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }
}

fn skipped_operations(config: &Config) -> Result<Vec<String>, Problem> {
    let mut skipped = Vec::from_iter(config.list(SKIPPED).iter().map(|operation| operation.to_ascii_lowercase()));
    if config.text(SKIPPED).is_none() && !config.is_strict() {
        skipped.push("t".into());
    }
    match skipped.iter().find(|operation| !["c", "u", "d", "t", "none"].contains(&operation.as_str())) {
        Some(unknown) => Err(Problem::invalid(SKIPPED, unknown, "Choose from c, u, d and t, or none")),
        None => Ok(skipped),
    }
}
