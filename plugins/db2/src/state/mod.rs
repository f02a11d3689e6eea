//! What is stored beside the offset.

mod last_changes;

use std::collections::BTreeMap;

use ferrule_lib_capture_odbc::{StoredPosition, store_format, table_key};
use ferrule_lib_capture_relational::Events;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;

pub use self::last_changes::{ChangeFingerprint, LastChanges};
use crate::offset::Lsn;

/// For each table that is followed, where Capture began with it.
pub type Starts = BTreeMap<String, Lsn>;

pub struct State {
    /// As it is stored. It is `None` if the offset is not ours, which is then taken to have followed every table.
    starts: Option<Starts>,
    /// What the next checkpoint must store in its place.
    new_starts: Option<Starts>,
    pub last_changes: LastChanges,
}

impl State {
    pub fn load(stored: &StoredPosition) -> Result<Self> {
        let parse = |(name, value): (&String, &Vec<u8>)| {
            Ok((name.clone(), Lsn::parse("commit_lsn", &String::from_utf8_lossy(value))?))
        };
        let starts =
            stored.tables.as_ref().map(|tables| tables.iter().map(parse).collect::<Result<_>>()).transpose()?;
        Ok(Self { starts, new_starts: None, last_changes: LastChanges::load(&stored.others)? })
    }

    /// Whether this connector has stored which tables it follows.
    pub fn knows_tables(&self) -> bool {
        self.starts.is_some()
    }

    /// Since when the table is followed, or `None` if it is new to the offset.
    pub fn start_of(&self, table: &str) -> Option<Lsn> {
        match &self.starts {
            Some(starts) => starts.get(table).copied(),
            None => Some(Lsn::default()),
        }
    }

    /// New topics are only stored together with the tables.
    pub fn set_starts(&mut self, starts: Starts, events: &Events) {
        if self.new_starts.is_some() || self.starts.as_ref() != Some(&starts) || events.has_new_topics() {
            self.new_starts = Some(starts);
        }
    }

    pub fn has_changes(&self) -> bool {
        self.new_starts.is_some() || self.last_changes.has_changes()
    }

    pub fn store_changes(&mut self, events: &mut Events, mut checkpoint: NewCheckpoint<'_>) {
        if let Some(new) = self.new_starts.take() {
            let old = self.starts.take().unwrap_or_default();
            for name in old.keys().filter(|name| !new.contains_key(*name)) {
                checkpoint = checkpoint.delete(&table_key(name));
            }
            for (name, start) in new.iter().filter(|(name, start)| old.get(*name) != Some(start)) {
                checkpoint = checkpoint.put(&table_key(name), start.to_string());
            }
            checkpoint = store_format(events.store_topics(checkpoint));
            self.starts = Some(new);
        }
        // Without the tables, these would make a state that follows none.
        if self.knows_tables() {
            self.last_changes.store_changes(checkpoint);
        }
    }
}
