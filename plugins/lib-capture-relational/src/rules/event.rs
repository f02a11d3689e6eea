//! Which tables, columns and operations are sent, and in what form.

use std::ops::Deref;

use ferrule_lib_capture_driver::{EventRules, Filter, Patterns, TopicNaming, keys, split_patterns};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_events::names::Adjustment;
use ferrule_sdk::prelude::*;

use super::masks::Masks;
use super::signals::SignalRules;
use super::unsupported;
use crate::types::{Cell, Kind, Modes};

const KEY_COLUMNS: &str = "message.key.columns";
const ON_CELL_ERROR: &str = "event.converting.failure.handling.mode";

pub struct Rules {
    common: EventRules,
    pub heartbeat_query: Option<String>,
    pub tables: Filter,
    pub signals: SignalRules,
    pub(crate) includes_comments: bool,
    pub(crate) field_names: Adjustment,
    pub(crate) columns: Filter,
    pub(crate) key_columns: Patterns,
    pub(crate) masks: Masks,
    pub(crate) propagated_columns: Patterns,
    pub(crate) propagated_types: Patterns,
    pub(crate) modes: Modes,
    pub(crate) skips_unchanged: bool,
    /// A value that cannot be represented fails the task, even where null could stand for it.
    pub fails_on_cell_error: bool,
    /// It is `None` for a connector that sends no placeholders.
    pub(crate) placeholder: Option<Placeholder>,
}

impl Deref for Rules {
    type Target = EventRules;

    fn deref(&self) -> &EventRules {
        &self.common
    }
}

impl Rules {
    /// A connector must add `time.precision.mode`, whose choices depend on the database.
    pub fn keys() -> Vec<Key> {
        let own = vec![
            text("table.include.list", "Regular expressions for the qualified names of the tables to capture.")
                .importance(Importance::High),
            text("table.exclude.list", "Regular expressions for the qualified names of the tables not to capture."),
            text("column.mask.*", "Regular expressions for the qualified names of the columns to mask."),
            text("column.truncate.*", "Regular expressions for the qualified names of the columns to shorten."),
            text("column.include.list", "Regular expressions for the qualified names of the columns to send."),
            text("column.exclude.list", "Regular expressions for the qualified names of the columns not to send."),
            text(KEY_COLUMNS, "Keys other than the primary key, as TABLE:COLUMN,COLUMN;TABLE:COLUMN."),
            flag("skip.messages.without.change", false, "Whether an update that changes no sent column is left out."),
            flag("include.schema.comments", false, "Whether comments on tables and columns are sent."),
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
            choice("field.name.adjustment.mode", &Adjustment::CHOICES, "How field names are made valid for Avro."),
        ];
        [EventRules::keys(), own, SignalRules::keys(), keys::notifications()].concat()
    }

    pub fn new(connector: &'static str, config: &Config) -> Result<Self, Problem> {
        unsupported::check(connector, config)?;
        let fails_on_cell_error = match config.given(ON_CELL_ERROR) {
            Some(mode) => mode.eq_ignore_ascii_case("fail"),
            None => config.is_strict(),
        };
        Ok(Self {
            common: EventRules::new(connector, config)?,
            heartbeat_query: config.given("heartbeat.action.query").map(Into::into),
            tables: Filter::read(config, "table.include.list", "table.exclude.list")?,
            signals: SignalRules::new(config),
            includes_comments: config.is_on("include.schema.comments"),
            field_names: Adjustment::named(&config.chosen("field.name.adjustment.mode")),
            columns: Filter::read(config, "column.include.list", "column.exclude.list")?,
            key_columns: key_columns(config.given(KEY_COLUMNS).unwrap_or_default())?,
            masks: Masks::read(config)?,
            propagated_columns: Patterns::read(config, "column.propagate.source.type")?,
            propagated_types: Patterns::read(config, "datatype.propagate.source.type")?,
            modes: Modes::read(config, connector),
            skips_unchanged: config.is_on("skip.messages.without.change"),
            fails_on_cell_error,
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

    /// The source partition under which the offset is stored.
    pub fn partition(&self) -> Json {
        TopicNaming::partition(&self.prefix)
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
