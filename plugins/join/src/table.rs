//! The dimension's rows in memory. Every change is a step, so that restoring is the same as applying.

use std::borrow::Cow;

use ferrule_plugin_lib::changes::Moment;
use ferrule_sdk::prelude::*;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use smallvec::SmallVec;

use crate::columns::Columns;
use crate::settings::{DIMENSION_KEY, MAX_BYTES, Rules};
use crate::steps::{Entry, Step, Truncate, damaged};

/// What a row takes in the map, and with the allocator, besides its bytes.
const ROW_OVERHEAD: usize = 112;
/// Partitions are read at different speeds, so even a unique key can be held by several rows for a while.
const MAX_HOLDERS: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    /// The join key. Empty if that is the row's id.
    #[serde(rename = "k", with = "serde_bytes")]
    pub key: Box<[u8]>,
    /// One in MessagePack for each joined field. Where the source has left one out, it is the placeholder.
    #[serde(rename = "v", with = "serde_bytes")]
    pub values: Box<[u8]>,
    #[serde(rename = "l")]
    pub layout: u16,
    #[serde(rename = "x")]
    pub has_placeholder: bool,
    #[serde(rename = "p")]
    pub partition: i32,
    #[serde(rename = "m")]
    pub moment: Moment,
}

impl Row {
    fn size(&self, id: &[u8]) -> u64 {
        let as_holder = if self.key.is_empty() { 0 } else { ROW_OVERHEAD + 2 * self.key.len() + id.len() };
        (ROW_OVERHEAD + id.len() + self.values.len() + as_holder) as u64
    }
}

pub struct Table {
    pub columns: Columns,
    pub key_types: Vec<(String, Option<String>)>,
    pub was_whole: bool,
    pub last_truncate: Option<Truncate>,
    /// By the id that their records' keys give. A short one lies in the map, which saves a lookup a miss of the cache.
    rows: IndexMap<SmallVec<[u8; 12]>, Row, RandomState>,
    /// For each join key that is not an id, the ids of its rows.
    holders: HashMap<Box<[u8]>, Vec<Box<[u8]>>>,
    bytes: u64,
    max_bytes: u64,
    /// How many rows the dump has passed.
    dumped: usize,
}

impl Table {
    pub fn new(rules: &Rules) -> Self {
        let (key_types, was_whole, last_truncate, rows, holders, bytes, dumped) = Default::default();
        let (columns, max_bytes) = (Columns::new(rules), rules.max_bytes);
        Self { columns, key_types, was_whole, last_truncate, rows, holders, bytes, max_bytes, dumped }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn row(&self, id: &[u8]) -> Option<&Row> {
        self.rows.get(id)
    }

    /// The row that changed last, and whether others have the key too.
    pub fn find(&self, key: &[u8]) -> Option<(&Row, bool)> {
        self.rows.get(key).map(|row| (row, false)).or_else(|| {
            let ids = self.holders.get(key)?;
            let newest = ids.iter().map(|id| (&self.rows[&**id], id)).max_by_key(|(row, id)| (row.moment.millis, *id));
            newest.map(|(row, _)| (row, ids.len() > 1))
        })
    }

    pub fn record(&mut self, step: Step<'_>, entry: &mut Entry) -> Result<()> {
        entry.add(&step);
        self.apply(step)
    }

    pub fn apply(&mut self, step: Step<'_>) -> Result<()> {
        match step {
            Step::Put(id, row) => self.put(id, row.into_owned())?,
            Step::Remove(id) => self.remove(id),
            Step::Truncate(truncate) => {
                for at in (0..self.rows.len()).rev() {
                    let (id, row) = self.rows.get_index(at).expect("only later rows have moved");
                    if row.partition == truncate.partition || row.moment.is_before(truncate.moment) {
                        self.remove(&id.clone());
                    }
                }
                // Another partition may have brought a later one already.
                self.last_truncate =
                    self.last_truncate.filter(|last| truncate.moment.is_before(last.moment)).or(Some(truncate));
            }
            Step::Layout(layout) => self.columns.add(layout)?,
            Step::KeyTypes(types) => self.key_types = types,
            Step::Seen(column) => self.columns.see(column)?,
            Step::Whole => self.was_whole = true,
        }
        Ok(())
    }

    fn put(&mut self, id: &[u8], row: Row) -> Result<()> {
        if usize::from(row.layout) >= self.columns.layout_count() {
            return Err(damaged("a row names no layout"));
        }
        let (size, key) = (row.size(id), row.key.clone());
        if let Some(old) = self.rows.insert(id.into(), row) {
            self.release(id, &old);
        }
        self.bytes += size;
        if !key.is_empty() {
            let ids = self.holders.entry(key).or_insert_with(|| Vec::with_capacity(1));
            ids.push(id.into());
            if ids.len() > MAX_HOLDERS {
                return Err(Error::bad_config(format!(
                    "more than {MAX_HOLDERS} rows have the same {DIMENSION_KEY}. Choose columns that are unique"
                )));
            }
        }
        if self.bytes > self.max_bytes {
            return Err(Error::bad_config(format!(
                "the table's {} rows take more than {MAX_BYTES}={}. Join fewer fields, or raise it, and keep \
                 sandbox.memory.bytes half as large again",
                self.rows.len(),
                self.max_bytes
            )));
        }
        Ok(())
    }

    fn remove(&mut self, id: &[u8]) {
        if let Some(old) = self.rows.swap_remove(id) {
            self.release(id, &old);
        }
    }

    fn release(&mut self, id: &[u8], old: &Row) {
        self.bytes -= old.size(id);
        if let Some(ids) = self.holders.get_mut(&old.key) {
            ids.retain(|holder| **holder != *id);
            if ids.is_empty() {
                self.holders.remove(&old.key);
            }
        }
    }

    /// The next part of the whole table.
    pub fn dump(&mut self, is_first: bool) -> Option<Entry> {
        let mut entry = Entry::default();
        if is_first {
            self.dumped = 0;
            let rest = [self.last_truncate.map(Step::Truncate), self.was_whole.then_some(Step::Whole)];
            let steps = self.columns.steps().chain([Step::KeyTypes(self.key_types.clone())]);
            steps.chain(rest.into_iter().flatten()).for_each(|step| entry.add(&step));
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
