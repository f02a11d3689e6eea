//! Ties the offset to the history in which it was taken.
//!
//! A restored or different database hands out the same sequence numbers for other changes. So for each change table, the
//! newest row up to the offset is remembered. As long as that row is not pruned, it must still be the newest.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_capture_odbc::Decoder;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::odbc::Datum as Sql;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::offset::{LogPosition, Lsn};

const DATABASE_KEY: &str = "database";
const TABLE_PREFIX: &str = "mark:";

/// Identifies one row of a change table. It is stored, so a field may be added but never renamed.
/// The sequence numbers are text, which sorts as they do.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeFingerprint {
    commit: String,
    intent: String,
    key_columns: Vec<String>,
    /// A digest of the operation and the key. It is too short to give a masked key away.
    digest: u16,
}

impl ChangeFingerprint {
    /// `key` is in the order of the table's columns.
    pub fn new<'a>(
        decoder: &Decoder,
        position: LogPosition,
        operation: &str,
        key: impl Iterator<Item = &'a Sql>,
    ) -> Self {
        let mut digest = Sha256::new_with_prefix(operation);
        for part in key {
            match part {
                Sql::Null => {}
                Sql::Integer(number) => digest.update(number.to_le_bytes()),
                Sql::Float(number) => digest.update(number.to_le_bytes()),
                Sql::Text(text) => digest.update(text),
                Sql::Bytes(bytes) => digest.update(bytes),
            }
        }
        let digest = digest.finalize();
        Self {
            commit: position.commit.to_string(),
            intent: position.intent.to_string(),
            key_columns: decoder.definition.key(),
            digest: u16::from_le_bytes([digest[0], digest[1]]),
        }
    }

    /// Whether `newest` is this row, or an earlier one of its commit: pruning may be halfway through that commit.
    fn agrees_with(&self, newest: &Self) -> bool {
        let is_same_row = self.key_columns != newest.key_columns || self.digest == newest.digest;
        self.commit == newest.commit && (newest.intent < self.intent || (newest.intent == self.intent && is_same_row))
    }
}

#[derive(Default)]
pub struct LastChanges {
    /// It is `None` for an offset that came without state, which is taken to belong to the database as it is now.
    database: Option<String>,
    /// A table has `None` if its change table had no row up to the offset.
    tables: BTreeMap<String, Option<ChangeFingerprint>>,
    /// The keys of the state that the next checkpoint must store.
    changed: BTreeSet<String>,
}

impl LastChanges {
    pub fn load(state: &BTreeMap<String, Vec<u8>>) -> Result<Self> {
        let unreadable = |_| Error::fatal("the stored state is from a newer release. Run that, or reset the offsets");
        let mut loaded = Self::default();
        for (key, value) in state {
            if key == DATABASE_KEY {
                loaded.database = serde_json::from_slice(value).map_err(unreadable)?;
            } else if let Some(table) = key.strip_prefix(TABLE_PREFIX) {
                loaded.tables.insert(table.into(), serde_json::from_slice(value).map_err(unreadable)?);
            }
        }
        Ok(loaded)
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn store_changes(&mut self, mut checkpoint: NewCheckpoint<'_>) {
        for key in std::mem::take(&mut self.changed) {
            let value = match key.strip_prefix(TABLE_PREFIX) {
                Some(table) => self.tables.get(table).map(|last| json!(last)),
                None => Some(json!(self.database)),
            };
            checkpoint = match value {
                Some(value) => checkpoint.put(&key, value.to_string()),
                None => checkpoint.delete(&key),
            };
        }
    }

    pub fn knows_database(&self) -> bool {
        self.database.is_some()
    }

    pub fn knows(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    pub fn set(&mut self, table: &str, last: Option<ChangeFingerprint>) {
        if self.tables.get(table) != Some(&last) {
            self.tables.insert(table.into(), last);
            self.changed.insert(format!("{TABLE_PREFIX}{table}"));
        }
    }

    pub fn retain(&mut self, is_followed: impl Fn(&str) -> bool) {
        for (table, _) in self.tables.extract_if(.., |table, _| !is_followed(table)) {
            self.changed.insert(format!("{TABLE_PREFIX}{table}"));
        }
    }

    pub fn clear(&mut self) {
        self.retain(|_| false);
        self.database = None;
    }

    /// The database to which the offset belongs. If none is known yet, it is `current` from now on.
    pub fn database(&mut self, current: &str) -> &str {
        if self.database.is_none() {
            self.changed.insert(DATABASE_KEY.into());
        }
        self.database.get_or_insert_with(|| current.into())
    }

    /// Whether the table's history is the one that was sent, given its `newest` row up to the offset and the register's
    /// `last_commit` for it. If nothing is known of the table yet, that row is remembered.
    pub fn confirm(&mut self, table: &str, newest: Option<ChangeFingerprint>, last_commit: Lsn) -> bool {
        match (self.tables.get(table), newest) {
            (None, newest) => {
                self.set(table, newest);
                true
            }
            (Some(Some(known)), Some(newest)) => known.agrees_with(&newest),
            (Some(Some(known)), None) => last_commit.is_none() || last_commit.to_string() >= known.commit,
            (Some(None), newest) => newest.is_none(),
        }
    }
}
