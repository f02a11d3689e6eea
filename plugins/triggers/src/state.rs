//! What is stored beside the offset: how far each table's snapshot has come, and which partitions it has.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_capture_odbc::{StoredPosition, store_format, table_key};
use ferrule_lib_capture_relational::Events;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;

use crate::partitions::Partitions;

const PARTITIONS_PREFIX: &str = "partitions:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableState {
    /// The snapshot under this generation of triggers is complete.
    Complete(i64),
    /// Rows may have been sent, but the table still needs a snapshot.
    Incomplete,
    /// Rows that were sent may be gone from the table, so its next snapshot must follow a truncate.
    LostRows,
}

impl TableState {
    fn parse(stored: &[u8]) -> Self {
        match serde_json::from_slice(stored) {
            Ok(generation @ 1..) => Self::Complete(generation),
            Ok(-1) => Self::LostRows,
            _ => Self::Incomplete,
        }
    }

    fn to_stored(self) -> i64 {
        match self {
            Self::Complete(generation) => generation,
            Self::Incomplete => 0,
            Self::LostRows => -1,
        }
    }
}

pub struct State {
    tables: BTreeMap<String, TableState>,
    /// It is false if an operator has set the offset, until a plan has decided what that means for each table.
    pub is_known: bool,
    /// The tables that the next checkpoint must store.
    changed: BTreeSet<String>,
    partitions: BTreeMap<String, Partitions>,
    /// The tables whose partitions the next checkpoint must store.
    changed_partitions: BTreeSet<String>,
    has_checkpoint: bool,
}

impl State {
    pub fn load(stored: &StoredPosition) -> Self {
        let tables = stored.tables.iter().flatten().map(|(name, value)| (name.clone(), TableState::parse(value)));
        let partitions = stored.others.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(PARTITIONS_PREFIX)?.to_owned(), serde_json::from_slice(value).ok()?))
        });
        Self {
            tables: tables.collect(),
            is_known: stored.tables.is_some() || stored.offset.is_none(),
            changed: BTreeSet::new(),
            partitions: partitions.collect(),
            changed_partitions: BTreeSet::new(),
            has_checkpoint: stored.offset.is_some(),
        }
    }

    /// `None` if nothing has been sent of the table.
    pub fn get(&self, table: &str) -> Option<TableState> {
        self.tables.get(table).copied()
    }

    /// A table that has lost rows stays so until a snapshot of it is complete.
    pub fn set(&mut self, table: &str, new: TableState) {
        let old = self.get(table);
        let keeps_loss = old == Some(TableState::LostRows) && new == TableState::Incomplete;
        if old != Some(new) && !keeps_loss {
            self.tables.insert(table.into(), new);
            self.changed.insert(table.into());
        }
    }

    pub fn retain(&mut self, has_triggers: impl Fn(&str) -> bool) {
        for (name, _) in self.tables.extract_if(.., |name, _| !has_triggers(name)) {
            self.changed.insert(name);
        }
    }

    pub fn tables_with_lost_rows(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().filter(|(_, state)| **state == TableState::LostRows).map(|(name, _)| name)
    }

    pub fn partitions(&self, table: &str) -> Option<&Partitions> {
        self.partitions.get(table)
    }

    pub fn set_partitions(&mut self, current: &BTreeMap<String, Partitions>) {
        let tables = self.partitions.keys().chain(current.keys());
        let changed = tables.filter(|table| self.partitions.get(*table) != current.get(*table));
        self.changed_partitions.extend(changed.cloned());
        self.partitions = current.clone();
    }

    pub fn has_changes(&self, events: &Events) -> bool {
        !self.changed.is_empty() || !self.changed_partitions.is_empty() || events.has_new_topics()
    }

    pub fn store_changes(&mut self, events: &mut Events, mut checkpoint: NewCheckpoint<'_>) {
        if !self.has_checkpoint || self.has_changes(events) {
            checkpoint = store_format(events.store_topics(checkpoint));
        }
        self.has_checkpoint = true;
        for name in std::mem::take(&mut self.changed) {
            checkpoint = match self.get(&name) {
                Some(state) => checkpoint.put(&table_key(&name), state.to_stored().to_string()),
                None => checkpoint.delete(&table_key(&name)),
            };
        }
        for name in std::mem::take(&mut self.changed_partitions) {
            let key = format!("{PARTITIONS_PREFIX}{name}");
            checkpoint = match self.partitions(&name) {
                Some(partitions) => checkpoint.put(&key, json!(partitions).to_string()),
                None => checkpoint.delete(&key),
            };
        }
    }
}
