//! Keys and records in the one sled tree. A record is MessagePack with named fields and a format version.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::{Result, StoreError};

const FORMAT: u32 = 1;

/// The first byte of a key.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Table {
    Identity = b'i',
    Connectors = b'c',
    Revisions = b'h',
    DeletedConnector = b'd',
    Offsets = b'o',
    State = b's',
    Usage = b'u',
    Groups = b'g',
    Notes = b'n',
    Replays = b'r',
    Verifications = b'v',
}

impl Table {
    /// Each part is preceded by its length, so the first parts of a key are a prefix of it and of no other.
    pub fn key(self, parts: &[&str]) -> Vec<u8> {
        let mut key = vec![self as u8];
        for part in parts {
            key.extend_from_slice(&(part.len() as u32).to_be_bytes());
            key.extend_from_slice(part.as_bytes());
        }
        key
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    record: T,
}

/// Reads what is stored, and gathers writes. It does not see its own writes.
pub struct Transaction<'a> {
    db: &'a sled::Db,
    writes: Option<sled::Batch>,
}

impl<'a> Transaction<'a> {
    pub fn new(db: &'a sled::Db) -> Self {
        Self { db, writes: None }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.db.get(key).map_err(StoreError::broken)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub fn scan<T: DeserializeOwned>(&self, prefix: &[u8]) -> Result<Vec<T>> {
        self.db.scan_prefix(prefix).values().map(|bytes| decode(&bytes.map_err(StoreError::broken)?)).collect()
    }

    pub fn range<T: DeserializeOwned>(&self, keys: std::ops::Range<Vec<u8>>) -> Result<Vec<T>> {
        self.db.range(keys).values().map(|bytes| decode(&bytes.map_err(StoreError::broken)?)).collect()
    }

    pub fn put(&mut self, key: Vec<u8>, record: &impl Serialize) -> Result<()> {
        let bytes = rmp_serde::to_vec_named(&Versioned { format: FORMAT, record }).map_err(StoreError::broken)?;
        self.writes.get_or_insert_default().insert(key, bytes);
        Ok(())
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.writes.get_or_insert_default().remove(key);
    }

    pub fn discard(&mut self) {
        self.writes = None;
    }

    /// Says whether there was anything to write.
    pub fn apply(self) -> Result<bool> {
        let applied = self.writes.map(|batch| self.db.apply_batch(batch)).transpose();
        Ok(applied.map_err(StoreError::broken)?.is_some())
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let Versioned { format, record: IgnoredAny } = rmp_serde::from_slice(bytes).map_err(StoreError::broken)?;
    if format != FORMAT {
        return Err(StoreError::broken(format!("it holds records of format {format}. Run a newer Ferrule")));
    }
    Ok(rmp_serde::from_slice::<Versioned<T>>(bytes).map_err(StoreError::broken)?.record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_a_newer_format_is_refused_whatever_it_holds() {
        let newer = rmp_serde::to_vec_named(&Versioned { format: FORMAT + 1, record: "no number" }).unwrap();
        assert!(decode::<u32>(&newer).unwrap_err().to_string().ends_with("format 2. Run a newer Ferrule"));
    }
}
