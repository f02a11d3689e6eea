//! Which tables, columns and operations are sent, and in what form.

use ferrule_lib_capture_driver::{Filter, Patterns, TopicNaming, keys, split_patterns};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_events::names::{self, Adjustment};
use ferrule_sdk::prelude::*;

use super::masks::Masks;
use super::signals::SignalRules;
use super::unsupported;
use crate::types::{Cell, Kind, Modes};

const KEY_COLUMNS: &str = "message.key.columns";
const SKIPPED: &str = "skipped.operations";
const ON_CELL_ERROR: &str = "event.converting.failure.handling.mode";

pub struct Rules {
    /// The connector's name in events, such as `mysql`.
    pub connector: &'static str,
    pub prefix: String,
    pub(crate) delimiter: String,
    pub heartbeat_topic: String,
    pub heartbeat_query: Option<String>,
    /// It is `None` unless transaction metadata is asked for.
    pub(crate) transaction_topic: Option<String>,
    pub tables: Filter,
    pub signals: SignalRules,
    pub(crate) includes_comments: bool,
    pub(crate) schema_names: Adjustment,
    pub(crate) field_names: Adjustment,
    pub(crate) columns: Filter,
    pub(crate) key_columns: Patterns,
    pub(crate) masks: Masks,
    pub(crate) propagated_columns: Patterns,
    pub(crate) propagated_types: Patterns,
    pub(crate) modes: Modes,
    pub(crate) sends_tombstones: bool,
    pub(super) skipped_operations: Vec<String>,
    pub(crate) skips_unchanged: bool,
    pub(crate) has_context_headers: bool,
    /// A value that cannot be represented fails the task, even where null could stand for it.
    pub fails_on_cell_error: bool,
    /// With `errors.strict=false`, events have Debezium's values and names even where those are wrong.
    pub is_strict: bool,
    /// It is `None` for a connector that sends no placeholders.
    pub(crate) placeholder: Option<Placeholder>,
}

impl Rules {
    /// A connector must add `time.precision.mode`, whose choices depend on the database.
    pub fn keys() -> Vec<Key> {
        let own = vec![
            keys::topic_prefix(),
            text("table.include.list", "Regular expressions for the qualified names of the tables to capture.")
                .importance(Importance::High),
            text("table.exclude.list", "Regular expressions for the qualified names of the tables not to capture."),
            text("column.mask.*", "Regular expressions for the qualified names of the columns to mask."),
            text("column.truncate.*", "Regular expressions for the qualified names of the columns to shorten."),
            text("column.include.list", "Regular expressions for the qualified names of the columns to send."),
            text("column.exclude.list", "Regular expressions for the qualified names of the columns not to send."),
            text(KEY_COLUMNS, "Keys other than the primary key, as TABLE:COLUMN,COLUMN;TABLE:COLUMN."),
            flag("tombstones.on.delete", true, "Whether a tombstone follows each delete."),
            Key::new(
                SKIPPED,
                KeyType::List,
                "The operations not to send, of c, u, d and t. By default none, or t with errors.strict=false.",
            ),
            flag("skip.messages.without.change", false, "Whether an update that changes no sent column is left out."),
            flag(
                "provide.transaction.metadata",
                false,
                "Whether transactions are reported on a topic and in each event.",
            ),
            flag("extended.headers.enabled", true, "Whether records have the __debezium.context headers."),
            flag("include.schema.comments", false, "Whether comments on tables and columns are sent."),
            keys::heartbeat_interval(),
            text("heartbeat.action.query", "A statement to run at each heartbeat."),
            choice("decimal.handling.mode", &["precise", "string", "double"], "How decimals are sent."),
            choice(
                "binary.handling.mode",
                &["bytes", "base64", "base64-url-safe", "hex"],
                "How binary values are sent.",
            ),
            text(
                ON_CELL_ERROR,
                "By default a value that cannot be represented fails the task. With warn or skip it is sent as null.",
            )
            .one_of_ignoring_case(&["fail", "warn", "skip"]),
            text("column.propagate.source.type", "Regular expressions for the columns whose schemas name their type."),
            text(
                "datatype.propagate.source.type",
                "Regular expressions for DATABASE.TABLE.TYPE. The schemas of those columns name their type.",
            ),
            choice("schema.name.adjustment.mode", &Adjustment::CHOICES, "How schema names are made valid for Avro."),
            choice("field.name.adjustment.mode", &Adjustment::CHOICES, "How field names are made valid for Avro."),
            keys::topic_delimiter(),
            keys::heartbeat_prefix(),
            text("topic.transaction", "Ends the name of the transaction topic.").default("transaction"),
        ];
        [own, SignalRules::keys(), keys::notifications()].concat()
    }

    pub fn new(connector: &'static str, config: &Config) -> Result<Self, Problem> {
        unsupported::check(connector, config)?;
        let TopicNaming { prefix, delimiter, heartbeat_topic } = TopicNaming::read(config)?;
        let transaction_topic =
            names::topic(&[&prefix, &TopicNaming::part(config, "topic.transaction", "")?], &delimiter);
        let fails_on_cell_error = match config.given(ON_CELL_ERROR) {
            Some(mode) => mode.eq_ignore_ascii_case("fail"),
            None => config.is_strict(),
        };
        Ok(Self {
            connector,
            prefix,
            delimiter,
            heartbeat_topic,
            heartbeat_query: config.given("heartbeat.action.query").map(Into::into),
            transaction_topic: config.is_on("provide.transaction.metadata").then_some(transaction_topic),
            skipped_operations: skipped_operations(config)?,
            tables: Filter::read(config, "table.include.list", "table.exclude.list")?,
            signals: SignalRules::new(config),
            includes_comments: config.is_on("include.schema.comments"),
            schema_names: Adjustment::named(&config.chosen("schema.name.adjustment.mode")),
            field_names: Adjustment::named(&config.chosen("field.name.adjustment.mode")),
            columns: Filter::read(config, "column.include.list", "column.exclude.list")?,
            key_columns: key_columns(config.given(KEY_COLUMNS).unwrap_or_default())?,
            masks: Masks::read(config)?,
            propagated_columns: Patterns::read(config, "column.propagate.source.type")?,
            propagated_types: Patterns::read(config, "datatype.propagate.source.type")?,
            modes: Modes::read(config, connector),
            sends_tombstones: config.is_on("tombstones.on.delete"),
            skips_unchanged: config.is_on("skip.messages.without.change"),
            has_context_headers: config.is_on("extended.headers.enabled"),
            fails_on_cell_error,
            is_strict: config.is_strict(),
            placeholder: Placeholder::new(config).ok(),
        })
    }

    /// The cell as it is sent under the handling modes, or `None` if it cannot be represented.
    pub fn packed(&self, kind: &Kind, cell: &Cell<'_>) -> Option<Cell<'static>> {
        let mut out = Vec::new();
        kind.pack(self.modes, cell, &mut out).ok()?;
        Some(Cell::Packed(out.into()))
    }

    pub fn schema(&self, kind: &Kind) -> Schema {
        kind.schema(self.modes)
    }

    /// Whether any column may be masked, truncated or left out.
    pub fn hides_columns(&self) -> bool {
        !self.masks.is_empty() || !self.columns.is_empty()
    }

    pub fn sends_column(&self, qualified: &str) -> bool {
        self.columns.keeps(qualified)
    }

    /// Whether the exclude list or a mask names the column.
    pub fn hides_column(&self, qualified: &str) -> bool {
        self.columns.excludes(qualified) || self.masks.names_column(qualified)
    }

    /// Whether the column is left out or masked, in a table that has these names.
    pub fn restricts(&self, table_names: &[String], column: &str) -> bool {
        let names = Vec::from_iter(table_names.iter().map(|table| format!("{table}.{column}")));
        !self.columns.keeps_under(&names) || names.iter().any(|name| self.masks.names_column(name))
    }

    /// Whether `skipped.operations` leaves out the events with this `op`.
    #[inline]
    pub fn skips(&self, op: &str) -> bool {
        self.skipped_operations.iter().any(|skipped| skipped.as_bytes().first() == op.as_bytes().first())
    }

    /// The source partition under which the offset is stored.
    pub fn partition(&self) -> Json {
        TopicNaming::partition(&self.prefix)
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

/// Makes a pattern for each qualified column of `message.key.columns`, in the order in which they are listed.
fn key_columns(list: &str) -> Result<Patterns, Problem> {
    let mut all = Vec::new();
    for item in list.split(';').filter(|item| !item.trim().is_empty()) {
        let (table, columns) = item
            .rsplit_once(':')
            .ok_or_else(|| Problem::invalid(KEY_COLUMNS, item, "Write it as TABLE:COLUMN,COLUMN"))?;
        all.extend(split_patterns(columns).map(|column| format!("(?:{})\\.(?:{column})", table.trim())));
    }
    Patterns::new(KEY_COLUMNS, all.iter())
}
