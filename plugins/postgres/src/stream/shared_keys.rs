//! Under a deferrable constraint, two rows may have one key until their transaction commits.
//!
//! A consumer holds one row for each key: the last that was sent. So when a row leaves a key that another row has too,
//! a delete would remove the wrong one. Only a key that the transaction has given to some row can be shared.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::capture::decoder::Decoder;
use crate::wire::Field;

/// Past this size, the table is queried for each key that is not remembered.
const MAX_BYTES: usize = 8 << 20;
const BYTES_PER_ENTRY: usize = 64;

/// What a key holds after a row has left it.
#[derive(Debug, PartialEq, Eq)]
pub enum Remainder {
    Nothing,
    /// The key holds the row that was last sent under it.
    LastSent,
    /// Only a query can tell what the key holds.
    Unknown,
}

#[derive(Default)]
pub struct SharedKeys {
    /// The keys that the transaction has given to a row. Each has a digest of the row that was last sent under it,
    /// while that row is known to be there.
    assigned: HashMap<Vec<u8>, Option<u64>>,
    bytes: usize,
    is_incomplete: bool,
}

fn key(decoder: &Decoder, row: &[Field<'_>]) -> Vec<u8> {
    let mut key = decoder.definition.info.oid.to_be_bytes().to_vec();
    for column in decoder.key_columns() {
        if let Field::Text(text) = row[column.index] {
            key.extend_from_slice(text);
        }
        // No text has this byte.
        key.push(0);
    }
    key
}

/// Returns `None` unless the log has the whole row.
fn digest(row: &[Field<'_>]) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for field in row {
        match field {
            Field::Text(text) => Some(text).hash(&mut hasher),
            Field::Null => None::<&[u8]>.hash(&mut hasher),
            Field::Unchanged | Field::Unlogged => return None,
        }
    }
    Some(hasher.finish())
}

impl SharedKeys {
    /// `is_resumed` says that the transaction's first changes will not be seen.
    pub fn begin_transaction(&mut self, is_resumed: bool) {
        if !self.assigned.is_empty() {
            *self = Self::default();
        }
        self.is_incomplete = is_resumed;
    }

    /// After a table is altered or emptied, the same row may look different.
    pub fn forget_rows(&mut self) {
        for digest in self.assigned.values_mut() {
            *digest = None;
        }
    }

    /// The row was inserted, or has come from another key.
    pub fn add_row(&mut self, decoder: &Decoder, row: &[Field<'_>]) {
        let key = key(decoder, row);
        if let Some(known) = self.assigned.get_mut(&key) {
            *known = digest(row);
        } else if self.bytes < MAX_BYTES {
            self.bytes += key.len() + BYTES_PER_ENTRY;
            self.assigned.insert(key, digest(row));
        } else {
            self.is_incomplete = true;
        }
    }

    /// The row was updated under its key.
    pub fn update_row(&mut self, decoder: &Decoder, row: &[Field<'_>]) {
        if let Some(known) = self.assigned.get_mut(&key(decoder, row)) {
            *known = None;
        }
    }

    pub fn remove_row(&mut self, decoder: &Decoder, row: &[Field<'_>]) -> Remainder {
        match self.assigned.get_mut(&key(decoder, row)) {
            Some(Some(last)) if digest(row).is_some_and(|leaving| leaving != *last) => Remainder::LastSent,
            Some(known) => {
                *known = None;
                Remainder::Unknown
            }
            None if self.is_incomplete => Remainder::Unknown,
            None => Remainder::Nothing,
        }
    }
}
