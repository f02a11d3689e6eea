//! A chunk of an incremental snapshot, while the stream catches up with the moment at which it was read.

use std::collections::HashMap;
use std::rc::Rc;

use super::table::{Row, Table};

/// The rows of a chunk, in the order of their keys.
pub type Chunk = Vec<(Rc<Table>, Row)>;

pub struct HeldChunk {
    pub table: String,
    /// The rows that are left to send, the next one last. A row is `None` once the stream has sent a change to it, since
    /// that change is at least as new.
    pub rows: Vec<Option<(Rc<Table>, Row)>>,
    index_by_key: HashMap<Vec<Vec<u8>>, usize>,
}

impl HeldChunk {
    pub fn new(table: &str, chunk: Chunk) -> Self {
        let keyed = chunk.iter().rev().enumerate().filter(|(_, (table, _))| table.has_unique_key);
        let index_by_key = keyed.map(|(at, (_, row))| (row.key.clone(), at)).collect();
        Self { table: table.into(), index_by_key, rows: chunk.into_iter().rev().map(Some).collect() }
    }

    /// Whether each row has a key of its own, by which a change can evict it.
    pub fn has_unique_keys(&self) -> bool {
        self.index_by_key.len() == self.rows.len()
    }

    pub fn evict(&mut self, row: &Row) {
        if let Some(held) = self.index_by_key.remove(&row.key).and_then(|at| self.rows.get_mut(at)) {
            *held = None;
        }
    }
}
