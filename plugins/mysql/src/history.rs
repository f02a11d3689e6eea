//! Every table's definition at the offset. It is stored with the offset, one entry a table, so it never needs replaying.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;

use crate::definition::{Definition, TableId};

const FORMAT_KEY: &str = "format";
const FORMAT: &[u8] = b"1";

#[derive(Default)]
pub struct History {
    /// With their character sets.
    databases: BTreeMap<String, String>,
    /// `None` for a table that is there, but whose definition is not known.
    tables: BTreeMap<TableId, Option<Rc<Definition>>>,
    /// What the next checkpoint must store.
    changed_databases: BTreeSet<String>,
    changed_tables: BTreeSet<TableId>,
    is_stored: bool,
}

impl History {
    /// `None` if the state holds none.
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
                Ok([database]) => _ = history.databases.insert(database.clone(), String::from_utf8_lossy(value).into()),
                Ok([database, table]) => {
                    let definition = serde_json::from_slice(value).map_err(|_| unreadable())?;
                    history.tables.insert(TableId { database: database.clone(), table: table.clone() }, definition);
                }
                _ => return Err(unreadable()),
            }
        }
        Ok(Some(history))
    }

    pub fn has_changes(&self) -> bool {
        !self.is_stored || !self.changed_databases.is_empty() || !self.changed_tables.is_empty()
    }

    pub fn store_changes(&mut self, checkpoint: NewCheckpoint<'_>) {
        let format =
            (!std::mem::replace(&mut self.is_stored, true)).then(|| (FORMAT_KEY.to_owned(), Some(FORMAT.to_vec())));
        let databases = std::mem::take(&mut self.changed_databases)
            .into_iter()
            .map(|name| (json!([name]).to_string(), self.databases.get(&name).cloned().map(Into::into)));
        let tables = std::mem::take(&mut self.changed_tables).into_iter().map(|id| {
            let definition =
                self.tables.get(&id).map(|definition| serde_json::to_vec(definition).expect("its keys are strings"));
            (json!([id.database, id.table]).to_string(), definition)
        });
        format.into_iter().chain(databases).chain(tables).fold(checkpoint, |checkpoint, (key, value)| match value {
            Some(value) => checkpoint.put(&key, value),
            None => checkpoint.delete(&key),
        });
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

    pub fn drop_database(&mut self, database: &str) {
        self.set_charset(database, None);
        self.changed_tables.extend(self.tables.extract_if(.., |id, _| id.database == database).map(|(id, _)| id));
    }

    pub fn clear(&mut self) {
        self.changed_databases.extend(std::mem::take(&mut self.databases).into_keys());
        self.changed_tables.extend(std::mem::take(&mut self.tables).into_keys());
    }
}
