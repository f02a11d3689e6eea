//! Which tables a snapshot reads, in what order, and by which queries.

use std::collections::{BTreeMap, VecDeque};

use ferrule_lib_capture_driver::{Patterns, SnapshotMode, SnapshotRequest, keys, unquoted};
use ferrule_lib_common::settings::{ConfigExt, choice, text};
use ferrule_sdk::prelude::*;

use super::event::Rules;
use super::signals::{OVERRIDES, is_same_name};

const INCLUDE_LIST: &str = "snapshot.include.collection.list";
const ORDER: &str = "snapshot.tables.order.by.row.count";

pub struct SnapshotRules {
    pub mode: SnapshotMode,
    included: Patterns,
    /// The query of each table that has one of its own.
    overrides: BTreeMap<String, String>,
    /// Tables are sorted by their estimated rows times this: 1, -1 or 0.
    size_order: i64,
}

/// `T` is the connector's own description of a table.
pub struct PlannedTable<T> {
    pub table: T,
    pub name: String,
    pub estimated_rows: u64,
    /// The user's query, if it is to be used in place of reading all rows.
    pub query: Option<String>,
}

pub struct SnapshotPlan<T> {
    /// The tables in the order in which they are read.
    pub tables: VecDeque<PlannedTable<T>>,
    /// The names of the tables that are left to incremental snapshots.
    pub chunked: Vec<String>,
}

fn read_overrides(config: &Config) -> Result<BTreeMap<String, String>, Problem> {
    let mut overrides = BTreeMap::new();
    for table in config.list(OVERRIDES).into_iter().filter(|table| !table.is_empty()) {
        let Some(query) = config.given(&format!("{OVERRIDES}.{table}")) else {
            let message = format!("{OVERRIDES} names {table}, so set {OVERRIDES}.{table} to its query");
            return Err(Problem::new(OVERRIDES, message));
        };
        overrides.insert(unquoted(&table), query.into());
    }
    Ok(overrides)
}

fn check_queries_are_listed(config: &Config) -> Result<(), Problem> {
    let prefix = format!("{OVERRIDES}.");
    let listed = config.list(OVERRIDES);
    let is_unlisted = |table: &str| !listed.iter().any(|listed| listed == table);
    match config.settings().keys().find(|key| key.strip_prefix(&prefix).is_some_and(is_unlisted)) {
        Some(key) => {
            Err(Problem::new(OVERRIDES, format!("{key} has no effect. Add its table to {OVERRIDES}, or remove it")))
        }
        None => Ok(()),
    }
}

impl SnapshotRules {
    pub fn keys() -> Vec<Key> {
        let own = vec![
            keys::snapshot_mode(),
            text(INCLUDE_LIST, "Regular expressions for the captured tables that a snapshot reads. By default all."),
            Key::new(
                OVERRIDES,
                KeyType::List,
                "Tables that a snapshot reads by a query of their own. Its key is this one, a dot and the table's name.",
            ),
            choice(
                ORDER,
                &["disabled", "ascending", "descending"],
                "Whether tables are read in the order of their estimated size.",
            ),
        ];
        [own, keys::snapshot_details()].concat()
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        check_queries_are_listed(config)?;
        Ok(Self {
            mode: SnapshotMode::read(config),
            included: Patterns::read(config, INCLUDE_LIST)?,
            overrides: read_overrides(config)?,
            size_order: match config.chosen(ORDER).as_str() {
                "ascending" => 1,
                "descending" => -1,
                _ => 0,
            },
        })
    }

    /// Refuses a query for a table that is not among the `captured`. A mistyped name would leave the rows unfiltered.
    pub fn check_overrides(&self, captured: &[String]) -> Result<()> {
        match self.overrides.keys().find(|table| !captured.iter().any(|name| is_same_name(table, name))) {
            Some(table) if self.mode.sends_rows => Err(Error::bad_config(format!(
                "{OVERRIDES} names {table}, which is no captured table. Write it as the include lists do, or remove it"
            ))),
            _ => Ok(()),
        }
    }

    fn query(&self, name: &str) -> Option<&str> {
        let in_any_case = || self.overrides.iter().find(|(table, _)| is_same_name(table, name)).map(|(_, query)| query);
        self.overrides.get(name).or_else(in_any_case).map(String::as_str)
    }

    /// The table's place in the order of the include list, or `None` if the initial snapshot does not read it.
    fn initial_rank(&self, rules: &Rules, name: &str) -> Option<usize> {
        let is_read = self.mode.sends_rows && (self.included.is_empty() || self.included.matches(name));
        is_read.then(|| rules.tables.rank(name).unwrap_or(usize::MAX))
    }

    /// Plans the initial snapshot, or with a `request` a blocking one. Each of the captured `tables` comes with its
    /// name, its estimated rows and whether it has a key.
    pub fn plan<T>(
        &self,
        rules: &Rules,
        request: Option<&SnapshotRequest>,
        tables: impl IntoIterator<Item = (T, String, u64, bool)>,
    ) -> SnapshotPlan<T> {
        let requested = request.map(SnapshotRequest::collections);
        let may_chunk = rules.signals.chunks_first_snapshot && self.mode.streams && request.is_none();
        let mut whole = Vec::new();
        let mut chunked = Vec::new();
        for (table, name, estimated_rows, has_key) in tables {
            let rank = match &requested {
                Some(requested) => requested.position(&name),
                None => self.initial_rank(rules, &name),
            };
            let Some(rank) = rank else { continue };
            let sort_key = (estimated_rows as i64 * self.size_order, rank, name.clone());
            let query = request.and_then(|request| request.filter(&name)).or(self.query(&name)).map(String::from);
            if may_chunk && has_key && query.is_none() {
                chunked.push(sort_key);
            } else {
                whole.push((sort_key, PlannedTable { table, name, estimated_rows, query }));
            }
        }
        whole.sort_by(|a, b| a.0.cmp(&b.0));
        chunked.sort();
        SnapshotPlan {
            tables: whole.into_iter().map(|(_, planned)| planned).collect(),
            chunked: chunked.into_iter().map(|(.., name)| name).collect(),
        }
    }
}
