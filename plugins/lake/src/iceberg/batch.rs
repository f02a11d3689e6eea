//! The changes to one table that the next commit is to make.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::keys::{KeyDigest, KeyList, KeySet};
use super::layout::Layout;
use super::offsets::TopicIds;
use crate::io::spool::Spool;
use crate::staged::Origin;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    Append,
    Upsert,
    /// This upsert has left a large value as it was.
    Incomplete,
    /// The row has only the key's columns.
    Delete,
    Truncate,
}

/// The offsets of one partition that a batch covers.
pub struct Span {
    /// What the table must have stored for the batch to follow it.
    pub stored: Option<i64>,
    pub first: i64,
    pub next: i64,
}

/// In a mirror, each row in a spool follows its key's digest and number.
pub struct RowHeader {
    pub key: KeyDigest,
    pub number: u32,
}

impl RowHeader {
    pub fn append_to(&self, spool: &mut Spool, row: &[u8]) -> Result<()> {
        let mut header = [0; 28];
        header[..16].copy_from_slice(&self.key.hash);
        header[16..24].copy_from_slice(&self.key.rank.to_le_bytes());
        header[24..].copy_from_slice(&self.number.to_le_bytes());
        spool.push_entry(&[&header, row])
    }

    pub fn split(entry: &[u8]) -> (Self, &[u8]) {
        let split = || {
            let (hash, rest) = entry.split_first_chunk()?;
            let (rank, rest) = rest.split_first_chunk()?;
            let (number, row) = rest.split_first_chunk()?;
            Some((
                Self {
                    key: KeyDigest { hash: *hash, rank: u64::from_le_bytes(*rank) },
                    number: u32::from_le_bytes(*number),
                },
                row,
            ))
        };
        split().expect("the entry has a header")
    }
}

#[derive(Default)]
pub struct Rows {
    pub partitions: BTreeMap<Rc<[u8]>, Spool>,
    partition: Vec<u8>,
}

impl Rows {
    pub fn add(&mut self, layout: &Layout, header: Option<RowHeader>, row: &[u8]) -> Result<()> {
        let is_unpartitioned = layout.spec.columns.is_empty();
        let spool = match self.partitions.values_mut().next().filter(|_| is_unpartitioned) {
            Some(only) => only,
            None => {
                layout.spec.partition_of(row, &mut self.partition)?;
                match self.partitions.get_mut(&self.partition[..]) {
                    Some(spool) => spool,
                    None => self.partitions.entry(self.partition[..].into()).or_default(),
                }
            }
        };
        match header {
            Some(header) => header.append_to(spool, row),
            None => spool.push_entry(&[row]),
        }
    }
}

/// The upserts that still need values from earlier rows.
#[derive(Default)]
pub struct IncompleteRows {
    pub rows: Spool,
    pub origins: Vec<Origin>,
    pub keys: KeyList,
}

pub struct Batch {
    pub layout: Rc<Layout>,
    pub topic_ids: Rc<TopicIds>,
    pub spans: BTreeMap<Rc<TopicPartition>, Span>,
    pub rows: Rows,
    pub incomplete: IncompleteRows,
    keys: KeyList,
    /// This takes the place of `keys` once the commit has begun.
    key_set: Option<Rc<KeySet>>,
    pub truncates: bool,
    pub has_replayed: bool,
    /// Work on it has failed halfway, so its records must be read again.
    pub is_damaged: bool,
    pub bytes: u64,
    pub due_at: Duration,
    key: Vec<u8>,
}

impl Batch {
    pub fn new(layout: Rc<Layout>, topic_ids: Rc<TopicIds>, due_at: Duration) -> Self {
        let (spans, rows, incomplete, keys, key) = Default::default();
        Self {
            layout,
            topic_ids,
            spans,
            rows,
            incomplete,
            keys,
            key_set: None,
            truncates: false,
            has_replayed: false,
            is_damaged: false,
            bytes: 0,
            due_at,
            key,
        }
    }

    /// Counts what takes memory, in units of one key.
    pub fn weight(&self) -> usize {
        self.keys.len() + 5 * self.incomplete.origins.len() + 200 * self.rows.partitions.len()
    }

    pub fn key_set(&mut self) -> Rc<KeySet> {
        self.key_set.get_or_insert_with(|| std::mem::take(&mut self.keys).into_set().into()).clone()
    }

    pub fn add(&mut self, origin: &Origin, kind: RowKind, row: &[u8]) -> Result<()> {
        self.bytes += row.len() as u64;
        self.has_replayed |= origin.is_replayed;
        match kind {
            RowKind::Append => return self.rows.add(&self.layout, None, row),
            RowKind::Delete => _ = self.keys.push(KeyDigest::of(row)),
            RowKind::Truncate => {
                (self.rows, self.incomplete, self.keys) = Default::default();
                self.truncates = true;
            }
            RowKind::Upsert | RowKind::Incomplete => {
                self.key.clear();
                self.layout.key_of_row(row, &mut self.key)?;
                let key = KeyDigest::of(&self.key);
                let header = RowHeader { key, number: self.keys.push(key) };
                if kind == RowKind::Upsert {
                    return self.rows.add(&self.layout, Some(header), row);
                }
                header.append_to(&mut self.incomplete.rows, row)?;
                self.incomplete.origins.push(origin.clone());
                self.incomplete.keys.push(key);
            }
        }
        Ok(())
    }
}
