//! The state that is stored with the offset: each table's definition at that offset.
//!
//! Each table is an entry of its own, so no DDL is replayed at a start.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;

use crate::columns::definition::{Definition, TableId};

const FORMAT_KEY: &str = "format";
const FORMAT: &[u8] = b"1";
const DROPPED_PREFIX: &str = "dropped:";
/// Beyond this many, the name that sorts first is forgotten.
const MAX_DROPPED_TABLES: usize = 20_000;

#[derive(Default)]
pub struct SchemaHistory {
    /// The default character set of each database.
    databases: BTreeMap<String, String>,
    /// A table that exists, but whose definition is not known, has `None`.
    tables: BTreeMap<TableId, Option<Rc<Definition>>>,
    /// Captured tables that were dropped, and whose rows are still in their topics.
    dropped: BTreeSet<TableId>,
    /// What the next checkpoint must store.
    changed_dropped: BTreeSet<TableId>,
    changed_databases: BTreeSet<String>,
    changed_tables: BTreeSet<TableId>,
    is_stored: bool,
}

impl SchemaHistory {
    /// Returns `None` if the state has no history.
    pub fn load(state: &BTreeMap<String, Vec<u8>>) -> Result<Option<Self>> {
        let unreadable =
            || Error::fatal("the stored schema history is from a newer release. Run that, or reset the offsets");
        match state.get(FORMAT_KEY) {
            None => return Ok(None),
            Some(format) if format != FORMAT => return Err(unreadable()),
            Some(_) => {}
        }
        let mut history = Self { is_stored: true, ..Self::default() };
        for (key, value) in state.iter().filter(|(key, _)| key.starts_with('[')) {
            match serde_json::from_str::<Vec<String>>(key).as_deref() {
                Ok([database]) => {
                    history.databases.insert(database.clone(), String::from_utf8_lossy(value).into());
                }
                Ok([database, table]) => {
                    let definition = serde_json::from_slice(value).map_err(|_| unreadable())?;
                    history.tables.insert(TableId { database: database.clone(), table: table.clone() }, definition);
                }
                _ => return Err(unreadable()),
            }
        }
        for name in state.keys().filter_map(|key| key.strip_prefix(DROPPED_PREFIX)) {
            let [database, table] = serde_json::from_str(name).map_err(|_| unreadable())?;
            history.dropped.insert(TableId { database, table });
        }
        Ok(Some(history))
    }

    pub fn has_changes(&self) -> bool {
        let has_changed_tables = !self.changed_tables.is_empty() || !self.changed_dropped.is_empty();
        !self.is_stored || !self.changed_databases.is_empty() || has_changed_tables
    }

    pub fn store_changes(&mut self, mut checkpoint: NewCheckpoint<'_>) {
        if !self.is_stored {
            checkpoint = checkpoint.put(FORMAT_KEY, FORMAT.to_vec());
            self.is_stored = true;
        }
        for name in std::mem::take(&mut self.changed_databases) {
            let key = json!([name]).to_string();
            checkpoint = match self.databases.get(&name) {
                Some(charset) => checkpoint.put(&key, charset.clone()),
                None => checkpoint.delete(&key),
            };
        }
        for id in std::mem::take(&mut self.changed_dropped) {
            let key = format!("{DROPPED_PREFIX}{}", json!([id.database, id.table]));
            checkpoint = match self.dropped.contains(&id) {
                true => checkpoint.put(&key, "true"),
                false => checkpoint.delete(&key),
            };
        }
        for id in std::mem::take(&mut self.changed_tables) {
            let key = json!([id.database, id.table]).to_string();
            checkpoint = match self.tables.get(&id) {
                Some(definition) => checkpoint.put(&key, serde_json::to_vec(definition).expect("its keys are strings")),
                None => checkpoint.delete(&key),
            };
        }
    }

    pub fn charset(&self, database: &str) -> Option<&str> {
        self.databases.get(database).map(String::as_str)
    }

    pub fn set_charset(&mut self, database: &str, charset: Option<String>) {
        match charset {
            Some(charset) => self.databases.insert(database.into(), charset),
            None => self.databases.remove(database),
        };
        self.changed_databases.insert(database.into());
    }

    pub fn ids(&self) -> impl Iterator<Item = &TableId> {
        self.tables.keys()
    }

    pub fn has(&self, id: &TableId) -> bool {
        self.tables.contains_key(id)
    }

    pub fn get(&self, id: &TableId) -> Option<&Rc<Definition>> {
        self.tables.get(id)?.as_ref()
    }

    pub fn set(&mut self, id: &TableId, definition: Option<Rc<Definition>>) {
        self.tables.insert(id.clone(), definition);
        self.changed_tables.insert(id.clone());
    }

    pub fn remove(&mut self, id: &TableId) -> Option<Rc<Definition>> {
        self.changed_tables.insert(id.clone());
        self.tables.remove(id).flatten()
    }

    pub fn was_dropped(&self, id: &TableId) -> bool {
        self.dropped.contains(id)
    }

    pub fn remember_dropped(&mut self, id: TableId) {
        if self.dropped.len() == MAX_DROPPED_TABLES {
            self.changed_dropped.extend(self.dropped.pop_first());
        }
        self.changed_dropped.insert(id.clone());
        self.dropped.insert(id);
    }

    pub fn forget_dropped(&mut self, id: &TableId) {
        self.changed_dropped.extend(self.dropped.take(id));
    }

    pub fn drop_database(&mut self, database: &str) {
        self.set_charset(database, None);
        self.changed_tables.extend(self.tables.extract_if(.., |id, _| id.database == database).map(|(id, _)| id));
    }

    /// This always counts as a change, so the poll that starts a snapshot ends with a checkpoint.
    pub fn clear(&mut self) {
        self.is_stored = false;
        self.changed_databases.extend(std::mem::take(&mut self.databases).into_keys());
        self.changed_tables.extend(std::mem::take(&mut self.tables).into_keys());
    }
}
