//! The keys that every capture connector takes.

use ferrule_sdk::prelude::*;

use super::SignalRules;
use super::kinds::{Cell, Kind, Modes};
use super::masks::Masks;
use super::names::{self, Adjustment};
use super::patterns::{self, Filter, Patterns};
use crate::settings::{Read, choice, flag, millis, text};

pub(super) const POSTGRES: &str = "postgresql";
const PREFIX: &str = "topic.prefix";
const KEY_COLUMNS: &str = "message.key.columns";
const SKIPPED: &str = "skipped.operations";
const NO_JAVA: &str = "Ferrule cannot run Java classes";

/// Keys with the ends of the values whose behaviour is built in, and why any other is refused.
const REFUSED: [(&str, &[&str], &str); 8] = [
    ("topic.naming.strategy", &[".SchemaTopicNamingStrategy", ".DefaultTopicNamingStrategy"], NO_JAVA),
    ("transaction.metadata.factory", &[".DefaultTransactionMetadataFactory"], NO_JAVA),
    (
        "sourceinfo.struct.maker",
        &[
            ".MySqlSourceInfoStructMaker",
            ".MariaDbSourceInfoStructMaker",
            ".Db2SourceInfoStructMaker",
            ".PostgresSourceInfoStructMaker",
        ],
        NO_JAVA,
    ),
    ("post.processors", &[], NO_JAVA),
    ("snapshot.query.mode", &["select_all"], NO_JAVA),
    ("signal.enabled.channels", &["source"], "signal by the table, or by the worker's REST API"),
    ("notification.enabled.channels", &["log"], "ask the worker for the connector's progress instead"),
    ("guardrail.collections.limit.action", &["warn"], "narrow the include lists instead"),
];

pub struct Rules {
    /// Such as `mysql`.
    pub connector: &'static str,
    pub prefix: String,
    pub tables: Filter,
    pub signals: SignalRules,
    pub includes_comments: bool,
    pub heartbeat_interval: Duration,
    pub heartbeat_query: Option<String>,
    pub delimiter: String,
    pub heartbeat_topic: String,
    /// If transactions are reported.
    pub(super) transaction_topic: Option<String>,
    pub(super) schema_names: Adjustment,
    pub(super) field_names: Adjustment,
    pub(super) columns: Filter,
    pub(super) key_columns: Patterns,
    pub(super) masks: Masks,
    pub(super) propagated_columns: Patterns,
    pub(super) propagated_types: Patterns,
    pub(super) modes: Modes,
    pub(super) tombstones: bool,
    pub(super) skipped: Vec<String>,
    pub(super) skips_unchanged: bool,
    pub(super) has_context_headers: bool,
    /// A value that cannot be represented stops the task, even where null could stand for it.
    pub(super) is_strict: bool,
}

impl Rules {
    /// Besides `time.precision.mode`, whose choices depend on the database.
    pub fn keys() -> Vec<Key> {
        let own = vec![
            text(PREFIX, "Starts the name of every topic, and names the offset.").required().non_empty(),
            text("table.include.list", "Regular expressions for the qualified names of the tables to capture.")
                .importance(Importance::High),
            text("table.exclude.list", "Likewise, for the tables not to capture."),
            text("column.include.list", "Regular expressions for the qualified names of the columns to send."),
            text("column.exclude.list", "Likewise, for the columns not to send."),
            text(KEY_COLUMNS, "Keys other than the primary key, as TABLE:COLUMN,COLUMN;TABLE:COLUMN."),
            flag("tombstones.on.delete", true, "Whether a tombstone follows each delete."),
            Key::new(SKIPPED, KeyType::List, "Those of c, u, d and t that are not sent, or none.").default("t"),
            flag("skip.messages.without.change", false, "Whether an update that changes no sent column is left out."),
            flag(
                "provide.transaction.metadata",
                false,
                "Whether transactions are reported on a topic and in each event.",
            ),
            flag("extended.headers.enabled", true, "Whether records have the __debezium.context headers."),
            flag("include.schema.comments", false, "Whether comments on tables and columns are sent."),
            millis("heartbeat.interval.ms", 0, "How often a heartbeat is sent. Offsets advance without them."),
            text("heartbeat.action.query", "A statement to run at each heartbeat."),
            choice("decimal.handling.mode", &["precise", "string", "double"], "How decimals are sent."),
            choice(
                "binary.handling.mode",
                &["bytes", "base64", "base64-url-safe", "hex"],
                "How binary values are sent.",
            ),
            choice(
                "event.converting.failure.handling.mode",
                &["warn", "fail", "skip"],
                "With fail, a value that cannot be represented stops the task instead of being null.",
            ),
            text("column.propagate.source.type", "Regular expressions for the columns whose schemas name their type."),
            text("datatype.propagate.source.type", "Likewise, for DATABASE.TABLE.TYPE."),
            choice(
                "schema.name.adjustment.mode",
                &Adjustment::CHOICES,
                "How the names of schemas are made fit for Avro.",
            ),
            choice(
                "field.name.adjustment.mode",
                &Adjustment::CHOICES,
                "How the names of fields are made fit for Avro.",
            ),
            text("topic.delimiter", "Joins the parts of a topic's name.").default("."),
            text("topic.heartbeat.prefix", "Starts the name of the heartbeat topic. By default __debezium-heartbeat."),
            text("topic.transaction", "Ends the name of the transaction topic.").default("transaction"),
        ];
        [own, SignalRules::keys()].concat()
    }

    pub fn new(connector: &'static str, config: &Config) -> Result<Self, Problem> {
        for (key, built_in, reason) in REFUSED {
            if let Some(value) = config
                .list(key)
                .iter()
                .find(|value| !value.is_empty() && !built_in.iter().any(|end| value.ends_with(end)))
            {
                return Err(Problem::invalid(key, value, format!("Remove the setting: {reason}")));
            }
        }
        let name = |key: &str, default: &str| match config.given(key).unwrap_or(default) {
            name if name.chars().all(names::is_topic_character) => Ok(name.to_owned()),
            name => Err(Problem::invalid(
                key,
                name,
                "A topic's name has only letters, digits, dots, hyphens and underscores",
            )),
        };
        let (prefix, delimiter) = (name(PREFIX, "")?, name("topic.delimiter", ".")?);
        let heartbeats = name("topic.heartbeat.prefix", &name("heartbeat.topics.prefix", "__debezium-heartbeat")?)?;
        let transactions = names::topic(&[&prefix, &name("topic.transaction", "")?], &delimiter);
        let skipped: Vec<_> = config.list(SKIPPED).iter().map(|operation| operation.to_ascii_lowercase()).collect();
        if let Some(unknown) =
            skipped.iter().find(|operation| !["c", "u", "d", "t", "none"].contains(&operation.as_str()))
        {
            return Err(Problem::invalid(SKIPPED, unknown, "Choose from c, u, d and t, or none"));
        }
        Ok(Self {
            connector,
            tables: Filter::read(config, "table.include.list", "table.exclude.list")?,
            signals: SignalRules::new(config),
            heartbeat_query: config.given("heartbeat.action.query").map(Into::into),
            includes_comments: config.is_on("include.schema.comments"),
            heartbeat_interval: config.duration("heartbeat.interval.ms"),
            heartbeat_topic: names::topic(&[&heartbeats, &prefix], &delimiter),
            transaction_topic: config.is_on("provide.transaction.metadata").then_some(transactions),
            schema_names: Adjustment::named(&config.chosen("schema.name.adjustment.mode")),
            field_names: Adjustment::named(&config.chosen("field.name.adjustment.mode")),
            columns: Filter::read(config, "column.include.list", "column.exclude.list")?,
            key_columns: key_columns(config.given(KEY_COLUMNS).unwrap_or_default())?,
            masks: Masks::read(config)?,
            propagated_columns: Patterns::read(config, "column.propagate.source.type")?,
            propagated_types: Patterns::read(config, "datatype.propagate.source.type")?,
            modes: Modes::read(config, connector == POSTGRES),
            tombstones: config.is_on("tombstones.on.delete"),
            skips_unchanged: config.is_on("skip.messages.without.change"),
            has_context_headers: config.is_on("extended.headers.enabled"),
            is_strict: config.is("event.converting.failure.handling.mode", "fail"),
            prefix,
            delimiter,
            skipped,
        })
    }

    /// As it is sent. `None` if it cannot be.
    pub fn packed(&self, kind: &Kind, cell: &Cell<'_>) -> Option<Cell<'static>> {
        let mut out = Vec::new();
        kind.pack(self.modes, cell, &mut out).ok().map(|()| Cell::Packed(out.into()))
    }

    pub fn schema(&self, kind: &Kind) -> Schema {
        kind.schema(self.modes)
    }

    /// What the consumers of an earlier release would notice.
    pub fn differences(&self, version: Option<&str>) -> Vec<String> {
        let notes = [
            (version.is_none(), "the cluster does not tell Debezium's version. The events will be those of 3.7.1"),
            (
                super::is_before(version, [3, 1]),
                "the events will be those of Debezium 3.7.1. Only the changes since 3.1 are listed",
            ),
            (super::is_before(version, [3, 7]), "source.version becomes 3.7.1.Final"),
            (
                super::is_before(version, [3, 7]) && self.has_context_headers,
                "records get four __debezium.context headers, which Debezium 3.1 does not send. To leave them out, set extended.headers.enabled=false",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }

    pub fn has_masks(&self) -> bool {
        !self.masks.is_empty()
    }

    pub fn partition(&self) -> Json {
        json!({ "server": self.prefix })
    }
}

/// A pattern for each qualified column, in the order of the keys.
fn key_columns(list: &str) -> Result<Patterns, Problem> {
    let mut all = Vec::new();
    for item in list.split(';').filter(|item| !item.trim().is_empty()) {
        let (table, columns) = item
            .rsplit_once(':')
            .ok_or_else(|| Problem::invalid(KEY_COLUMNS, item, "Write it as TABLE:COLUMN,COLUMN"))?;
        all.extend(patterns::split(columns).map(|column| format!("(?:{})\\.(?:{column})", table.trim())));
    }
    Patterns::new(KEY_COLUMNS, all.iter())
}
