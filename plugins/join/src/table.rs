//! The dimension's rows in memory. Every change is a step, so that restoring is the same as applying.

use std::borrow::Cow;

use ferrule_sdk::prelude::*;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde_bytes::Bytes;
use smallvec::SmallVec;

use crate::columns::Columns;
use crate::settings::{DIMENSION_KEY, JoinSettings, MAX_BYTES};
use crate::steps::{Entry, Row, Step, Truncate, damaged};

/// What a row takes in the map, and with the allocator, besides its bytes.
const ROW_OVERHEAD: usize = 112;
/// Partitions are read at different speeds, so even a unique key can be held by several rows for a while.
const MAX_ROWS_PER_KEY: usize = 1000;

/// Estimates the memory that a row takes.
fn row_bytes(id: &[u8], row: &Row) -> u64 {
    let in_index = if row.key.is_empty() { 0 } else { ROW_OVERHEAD + 2 * row.key.len() + id.len() };
    (ROW_OVERHEAD + id.len() + row.values.len() + in_index) as u64
}

pub struct Table {
    pub columns: Columns,
    pub key_types: Vec<(String, Option<String>)>,
    pub was_loaded: bool,
    pub last_truncate: Option<Truncate>,
    /// The rows, by the ids that their records' keys give. A short id is stored inline, which spares a cache miss.
    rows: IndexMap<SmallVec<[u8; 12]>, Row, RandomState>,
    /// For each join key that is not an id, the ids of its rows.
    ids_by_key: HashMap<Box<[u8]>, Vec<Box<[u8]>>>,
    bytes: u64,
    max_bytes: u64,
    /// How many rows the present dump has written.
    dumped: usize,
}

impl Table {
    pub fn new(settings: &JoinSettings) -> Self {
        Self {
            columns: Columns::new(settings),
            key_types: Vec::new(),
            was_loaded: false,
            last_truncate: None,
            rows: IndexMap::default(),
            ids_by_key: HashMap::default(),
            bytes: 0,
            max_bytes: settings.max_bytes,
            dumped: 0,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn row(&self, id: &[u8]) -> Option<&Row> {
        self.rows.get(id)
    }

    /// Returns the row with this join key that changed last, and whether others have the key too.
    pub fn find(&self, key: &[u8]) -> Option<(&Row, bool)> {
        self.rows.get(key).map(|row| (row, false)).or_else(|| {
            let ids = self.ids_by_key.get(key)?;
            let newest = ids.iter().map(|id| (&self.rows[&**id], id)).max_by_key(|(row, id)| (row.moment.millis, *id));
            newest.map(|(row, _)| (row, ids.len() > 1))
        })
    }

    pub fn save_and_apply(&mut self, step: Step<'_>, entry: &mut Entry) -> Result<()> {
        entry.add(&step);
        self.apply(step)
    }

    pub fn apply(&mut self, step: Step<'_>) -> Result<()> {
        match step {
            Step::Put(id, row) => self.put(id, row.into_owned())?,
            Step::Remove(id) => self.remove(id),
            Step::Truncate(truncate) => self.truncate(truncate),
            Step::Layout(layout) => self.columns.add(layout)?,
            Step::KeyTypes(types) => self.key_types = types,
            Step::Seen(column) => self.columns.mark_seen(column)?,
            Step::Loaded => self.was_loaded = true,
        }
        Ok(())
    }

    fn truncate(&mut self, truncate: Truncate) {
        for index in (0..self.rows.len()).rev() {
            let (id, row) = self.rows.get_index(index).expect("only later rows have moved");
            if row.partition == truncate.partition || row.moment.is_before(truncate.moment) {
                self.remove(&id.clone());
            }
        }
        // Another partition may have brought a later truncate already.
        self.last_truncate =
            self.last_truncate.filter(|last| truncate.moment.is_before(last.moment)).or(Some(truncate));
    }

    fn put(&mut self, id: &[u8], row: Row) -> Result<()> {
        if usize::from(row.layout) >= self.columns.layout_count() {
            return Err(damaged("a row names no layout"));
        }
        let size = row_bytes(id, &row);
        let key = row.key.clone();
        if let Some(old) = self.rows.insert(id.into(), row) {
            self.unindex(id, &old);
        }
        self.bytes += size;
        if !key.is_empty() {
            let ids = self.ids_by_key.entry(key).or_insert_with(|| Vec::with_capacity(1));
            ids.push(id.into());
            if ids.len() > MAX_ROWS_PER_KEY {
                return Err(Error::bad_config(format!(
                    "more than {MAX_ROWS_PER_KEY} rows have the same {DIMENSION_KEY}. Choose columns that are unique"
                )));
            }
        }
        if self.bytes > self.max_bytes {
            return Err(Error::bad_config(format!(
                "the table's {} rows take more than {MAX_BYTES}={}. Join fewer fields, or raise it, and keep \
                 sandbox.memory.bytes 1.5 times as large",
                self.rows.len(),
                self.max_bytes
            )));
        }
        Ok(())
    }

    fn remove(&mut self, id: &[u8]) {
        if let Some(old) = self.rows.swap_remove(id) {
            self.unindex(id, &old);
        }
    }

    fn unindex(&mut self, id: &[u8], old: &Row) {
        self.bytes -= row_bytes(id, old);
        if let Some(ids) = self.ids_by_key.get_mut(&old.key) {
            ids.retain(|other| **other != *id);
            if ids.is_empty() {
                self.ids_by_key.remove(&old.key);
            }
        }
    }

    /// Returns an entry of a dump of the whole table, or `None` after the last. They are asked for in order, from 0.
    pub fn dump(&mut self, number: u32) -> Option<Entry> {
        let mut entry = Entry::default();
        if number == 0 {
            self.dumped = 0;
            let steps = self.columns.steps().chain([Step::KeyTypes(self.key_types.clone())]);
            for step in
                steps.chain(self.last_truncate.map(Step::Truncate)).chain(self.was_loaded.then_some(Step::Loaded))
            {
                entry.add(&step);
            }
        } else if self.dumped >= self.rows.len() {
            return None;
        }
        while let Some((id, row)) = self.rows.get_index(self.dumped).filter(|_| !entry.is_full()) {
            entry.add(&Step::Put(Bytes::new(id), Cow::Borrowed(row)));
            self.dumped += 1;
        }
        Some(entry)
    }
}
