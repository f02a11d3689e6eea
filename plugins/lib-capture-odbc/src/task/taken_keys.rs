//! Detects rows that share a key for a moment.
//!
//! A database that checks keys at the end of a statement or a transaction logs `SET id = id + 1` as rows that take keys
//! which other rows have yet to leave. Downstream, the delete for the row that leaves would remove the row that came.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use ferrule_lib_capture_relational::{Row, Table};

/// Beyond this many keys, any key is assumed to be taken.
const MAX_KEYS: usize = 200_000;

/// The keys that rows have taken. At first they are not known, since the task may resume inside a transaction.
#[derive(Default)]
pub struct TakenKeys {
    digests: HashSet<u64>,
    knows_all: bool,
}

fn digest(transaction: i64, table: &Table, row: &Row) -> u64 {
    let mut hasher = DefaultHasher::new();
    (transaction, &table.name, row.key()).hash(&mut hasher);
    hasher.finish()
}

impl TakenKeys {
    /// Call it when no transaction is partly sent.
    pub fn clear(&mut self) {
        self.digests.clear();
        self.knows_all = true;
    }

    pub fn add(&mut self, transaction: i64, table: &Table, row: &Row) {
        self.knows_all &= self.digests.len() < MAX_KEYS;
        if self.knows_all {
            self.digests.insert(digest(transaction, table, row));
        }
    }

    /// Whether another row may have taken the key that this one leaves. If so, the caller must look in the table.
    pub fn may_be_taken(&self, transaction: i64, table: &Table, row: &Row) -> bool {
        let is_known_taken = || !self.digests.is_empty() && self.digests.contains(&digest(transaction, table, row));
        table.has_unique_key && (!self.knows_all || is_known_taken())
    }
}
