//! A chunk of an incremental snapshot, while the stream catches up with the moment at which it was read.

use std::collections::HashMap;
use std::rc::Rc;

use super::{Row, Table};

pub type Chunk = Vec<(Rc<Table>, Row)>;

pub(super) struct Window {
    pub table: String,
    /// The last comes first. `None` where the stream has sent a change, which is at least as new.
    rows: Vec<Option<(Rc<Table>, Row)>>,
    places: HashMap<Vec<Vec<u8>>, usize>,
}

impl Window {
    pub fn new(table: &str, chunk: Chunk) -> Self {
        let keyed = chunk.iter().rev().enumerate().filter(|(_, (table, _))| table.has_unique_key);
        let places = keyed.map(|(at, (_, row))| (row.key.clone(), at)).collect();
        Self { table: table.into(), places, rows: chunk.into_iter().rev().map(Some).collect() }
    }

    /// With no key to tell rows apart, they must be sent before the stream goes on.
    pub fn can_wait(&self) -> bool {
        self.places.len() == self.rows.len()
    }

    pub fn evict(&mut self, row: &Row) {
        if let Some(at) = self.places.remove(&row.key).filter(|at| *at < self.rows.len()) {
            self.rows[at] = None;
        }
    }

    pub fn pop(&mut self) -> Option<Option<(Rc<Table>, Row)>> {
        self.rows.pop()
    }
}
