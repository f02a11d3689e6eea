//! When a snapshot is taken, of which tables, and how its rows are marked.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_sdk::model::plugin::Progress;
use ferrule_sdk::prelude::*;

use super::patterns::Patterns;
use super::{Change, Events, Marker, Row, Rules, Table};
use crate::settings::{Read, choice, flag, millis, text};

const MODE: &str = "snapshot.mode";
const OVERRIDES: &str = "snapshot.select.statement.overrides";
const ORDER: &str = "snapshot.tables.order.by.row.count";

#[derive(Clone, Copy, Default)]
pub struct SnapshotMode {
    pub sends_definitions: bool,
    pub sends_rows: bool,
    pub streams: bool,
    /// At each start of the task.
    pub is_repeated: bool,
    /// When the log no longer reaches back to the offset.
    pub replaces_lost_log: bool,
    /// Definitions that do not fit the log are read again.
    pub is_recovery: bool,
}

pub struct SnapshotRules {
    pub mode: SnapshotMode,
    pub delay: Duration,
    pub streaming_delay: Duration,
    collections: Patterns,
    /// By table.
    overrides: BTreeMap<String, String>,
    /// What a table's number of rows is multiplied by to sort it.
    size_order: i64,
}

impl SnapshotMode {
    fn read(config: &Config) -> Self {
        let initial = Self { sends_definitions: true, sends_rows: true, streams: true, ..Self::default() };
        let configured = |name| config.is_on(&format!("{MODE}.configuration.based.{name}"));
        match config.chosen(MODE).as_str() {
            "always" => Self { is_repeated: true, replaces_lost_log: true, ..initial },
            "when_needed" => Self { replaces_lost_log: true, ..initial },
            "initial_only" => Self { streams: false, ..initial },
            "no_data" | "schema_only" => Self { sends_rows: false, ..initial },
            "recovery" | "schema_only_recovery" => Self { sends_rows: false, is_recovery: true, ..initial },
            "never" => Self { streams: true, ..Self::default() },
            "configuration_based" => Self {
                sends_definitions: configured("snapshot.schema") || configured("snapshot.data"),
                sends_rows: configured("snapshot.data"),
                streams: configured("start.stream"),
                is_repeated: configured("snapshot.data"),
                replaces_lost_log: configured("snapshot.on.data.error"),
                is_recovery: false,
            },
            _ => initial,
        }
    }
}

impl SnapshotRules {
    pub fn keys() -> Vec<Key> {
        let modes = "initial always initial_only no_data when_needed recovery configuration_based never schema_only schema_only_recovery";
        let mut keys = vec![
            choice(MODE, &modes.split(' ').collect::<Vec<_>>(), "When the tables are read whole."),
            text(
                "snapshot.include.collection.list",
                "Regular expressions for the captured tables that a snapshot reads. By default all.",
            ),
            Key::new(
                OVERRIDES,
                KeyType::List,
                "Tables that have a query of their own, under this key's name, a dot and theirs.",
            ),
            choice(
                ORDER,
                &["disabled", "ascending", "descending"],
                "Whether tables are read in the order of their estimated size.",
            ),
            millis("snapshot.delay.ms", 0, "A wait before a snapshot."),
            millis("streaming.delay.ms", 0, "A wait after a snapshot."),
        ];
        let parts = ["snapshot.data", "snapshot.schema", "start.stream", "snapshot.on.data.error"];
        keys.extend(parts.map(|part| {
            flag(&format!("{MODE}.configuration.based.{part}"), false, "A part of snapshot.mode=configuration_based.")
        }));
        keys
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        let query = |table: String| match config.given(&format!("{OVERRIDES}.{table}")) {
            Some(query) => Ok((table.replace(['"', '`'], ""), query.into())),
            None => Err(Problem::new(
                OVERRIDES,
                format!("{OVERRIDES} names {table}, so set {OVERRIDES}.{table} to its query"),
            )),
        };
        Ok(Self {
            mode: SnapshotMode::read(config),
            delay: config.duration("snapshot.delay.ms"),
            streaming_delay: config.duration("streaming.delay.ms"),
            collections: Patterns::read(config, "snapshot.include.collection.list")?,
            overrides: config
                .list(OVERRIDES)
                .into_iter()
                .filter(|table| !table.is_empty())
                .map(query)
                .collect::<Result<_, _>>()?,
            size_order: i64::from(config.is(ORDER, "ascending")) - i64::from(config.is(ORDER, "descending")),
        })
    }

    /// What to sort a captured table by, if its rows are read.
    pub fn rank(&self, rules: &Rules, table: &str, estimated_rows: u64) -> Option<(i64, usize, String)> {
        let is_read = self.mode.sends_rows && (self.collections.is_empty() || self.collections.matches(table));
        Some((estimated_rows as i64 * self.size_order, rules.tables.rank(table).filter(|_| is_read)?, table.into()))
    }

    pub fn own_query(&self, table: &str) -> Option<&str> {
        self.overrides.get(table).map(String::as_str)
    }
}

/// A table with its `source` block under each marker.
struct Section {
    table: Rc<Table>,
    sources: [Vec<u8>; 5],
    is_first: bool,
}

/// Holds each row back until the next shows whether it was the last.
#[derive(Default)]
pub struct SnapshotWriter {
    current: Option<Rc<Section>>,
    /// The held row's table, and whether it is the first there.
    held: Option<(Rc<Section>, bool)>,
    row: Row,
    done: u64,
}

impl SnapshotWriter {
    pub fn begin_table(&mut self, table: Rc<Table>, source: impl Fn(Marker) -> Vec<u8>) {
        self.current =
            Some(Section { table, sources: Marker::ALL.map(source), is_first: self.current.is_none() }.into());
    }

    /// Leaves another row's buffers in `row`.
    pub fn add(&mut self, events: &mut Events, out: &mut SourceBatch, row: &mut Row) -> Result<()> {
        let current = self.current.clone().expect("a table was begun");
        let is_same_table = self.held.as_ref().is_some_and(|(section, _)| Rc::ptr_eq(section, &current));
        self.release(events, out, if is_same_table { Marker::Within } else { Marker::LastInTable })?;
        std::mem::swap(&mut self.row, row);
        self.held = Some((current, !is_same_table));
        Ok(())
    }

    pub fn finish(&mut self, events: &mut Events, out: &mut SourceBatch) -> Result<()> {
        self.release(events, out, Marker::Last)
    }

    pub fn report(&self, estimated_total: u64) {
        runtime::report(Progress {
            phase: "snapshot".into(),
            done: Some(self.done),
            total: Some(estimated_total.max(self.done)),
            lag_ms: None,
        });
    }

    fn release(&mut self, events: &mut Events, out: &mut SourceBatch, by_what_follows: Marker) -> Result<()> {
        let Some((section, is_first)) = self.held.take() else { return Ok(()) };
        let marker = match by_what_follows {
            Marker::Within | Marker::LastInTable if is_first && section.is_first => Marker::First,
            Marker::Within if is_first => Marker::FirstInTable,
            marker => marker,
        };
        self.done += 1;
        events.send(out, &section.table, Change::Read(&self.row), &[&section.sources[marker as usize]])
    }
}
