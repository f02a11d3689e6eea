//! How far the first snapshot has read each collection. It is stored with the offset, so that the snapshot resumes.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_bson::{Bson, Document, Item, Raw};
use ferrule_sdk::prelude::*;
use ferrule_sdk::{NewCheckpoint, Position};

const STATE_PREFIX: &str = "scan:";

#[derive(Clone, Default)]
pub struct ScanPosition {
    pub last_id: Option<Bson>,
    pub done: u64,
    pub is_complete: bool,
}

#[derive(Default)]
pub struct Scans {
    /// Each value is a BSON document, to which a field may be added.
    stored: BTreeMap<String, Vec<u8>>,
    changed: BTreeSet<String>,
}

impl Scans {
    pub fn load(position: &Position) -> Self {
        let own = position.state.iter().filter(|_| !position.stale);
        let own = own.filter_map(|(key, value)| Some((key.strip_prefix(STATE_PREFIX)?.into(), value.clone())));
        Self { stored: own.collect(), changed: BTreeSet::new() }
    }

    pub fn get(&self, namespace: &str) -> Result<ScanPosition> {
        let Some(stored) = self.stored.get(namespace) else { return Ok(ScanPosition::default()) };
        let stored = Raw::new(stored)?;
        Ok(ScanPosition {
            last_id: stored.get("id").map(Bson::read).transpose()?,
            done: stored.get("done").and_then(Item::integer).unwrap_or(0) as u64,
            is_complete: stored.is_true("complete"),
        })
    }

    pub fn set(&mut self, namespace: &str, position: ScanPosition) -> Result<()> {
        let mut stored = Document::of("done", position.done as i64).with("complete", position.is_complete);
        stored.extend(position.last_id.map(|id| ("id".into(), id)));
        self.stored.insert(namespace.into(), stored.to_bytes()?);
        self.changed.insert(namespace.into());
        Ok(())
    }

    pub fn clear(&mut self) {
        self.changed.extend(std::mem::take(&mut self.stored).into_keys());
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn store_changes<'a>(&mut self, mut checkpoint: NewCheckpoint<'a>) -> NewCheckpoint<'a> {
        for namespace in std::mem::take(&mut self.changed) {
            let key = format!("{STATE_PREFIX}{namespace}");
            checkpoint = match self.stored.get(&namespace) {
                Some(value) => checkpoint.put(&key, value.clone()),
                None => checkpoint.delete(&key),
            };
        }
        checkpoint
    }
}
