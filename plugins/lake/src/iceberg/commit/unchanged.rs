//! Fills in the large values that updates have left as they were, from each key's previous row.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use crate::iceberg::batch::{Batch, RowHeader};
use crate::iceberg::catalog::Table;
use crate::iceberg::keys::{KeyHash, KeyIndex};
use crate::io::jobs;
use crate::io::spool::Spool;
use crate::rows::{self, NULL, UNCHANGED, put_array};

/// A record whose key has no previous row. It is noticed only at the commit, so the task restarts to reject it.
#[derive(Serialize, Deserialize)]
pub struct Unfillable {
    pub topic: String,
    pub partition: i32,
    pub offsets: Vec<i64>,
}

/// The versions of rows. A number of `None` is that of the row in the table.
#[derive(Default)]
struct Versions {
    places: BTreeMap<(KeyHash, Option<u32>), (u64, u32)>,
    rows: Spool,
}

impl Versions {
    fn add(&mut self, hash: KeyHash, number: Option<u32>, row: &[u8]) -> Result<()> {
        self.places.insert((hash, number), (self.rows.len(), row.len() as u32));
        self.rows.append(row)
    }

    fn before(&self, header: &RowHeader) -> Result<Option<Vec<u8>>> {
        let hash = header.key.hash;
        let place = self.places.range((hash, None)..(hash, Some(header.number))).next_back();
        place.map(|(_, (start, len))| self.rows.read(*start, *len as usize)).transpose()
    }
}

/// Moves the batch's incomplete rows to its complete ones, and returns those for which it cannot.
/// After an error the batch is as it was, unless it says that it `is_damaged`.
pub async fn fill(table: &Table, contents: &Contents, index: &KeyIndex, batch: &mut Batch) -> Result<Vec<Unfillable>> {
    if batch.incomplete.origins.is_empty() {
        return Ok(Vec::new());
    }
    let _memory = jobs::lock_memory().await;
    let keys = batch.incomplete.keys.clone().into_set();
    let mut versions = Versions::default();
    let mut places = BTreeMap::<Rc<str>, Vec<(u32, KeyHash)>>::new();
    if !batch.truncates {
        index
            .find(&keys, contents, |path, position, hash| {
                places.entry(path.clone()).or_default().push((position, *hash))
            })
            .await?;
    }
    for (path, places) in places {
        let mut reader = table.read_rows(&contents.data_files[&path], &batch.layout.schema.columns).await?;
        for (position, hash) in places {
            if let Some(row) = reader.row_at(position.into()).await? {
                versions.add(hash, None, row)?;
            }
        }
    }
    for spool in batch.rows.partitions.values() {
        let mut entries = spool.entries();
        while let Some((header, row)) = entries.next_entry()?.map(RowHeader::split) {
            if keys.numbers(&header.key.hash).next().is_some() {
                versions.add(header.key.hash, Some(header.number), row)?;
            }
        }
        jobs::pause().await;
    }

    batch.is_damaged = true;
    let incomplete = std::mem::take(&mut batch.incomplete);
    let mut entries = incomplete.rows.entries();
    let mut unfillable = BTreeMap::<_, Vec<_>>::new();
    for origin in &incomplete.origins {
        let (header, row) = RowHeader::split(entries.next_entry()?.expect("each origin has a row"));
        let Some(previous) = versions.before(&header)? else {
            unfillable.entry(&origin.partition).or_default().push(origin.offset);
            continue;
        };
        let (cells, previous) = (rows::cells(row)?, rows::cells(&previous)?);
        let mut filled = Vec::new();
        put_array(&mut filled, cells.len());
        for (position, (cell, column)) in cells.into_iter().zip(&batch.layout.schema.columns).enumerate() {
            let earlier = previous.get(position).copied().or(column.initial_value.as_deref());
            filled.extend_from_slice(if cell == UNCHANGED { earlier.unwrap_or(NULL) } else { cell });
        }
        versions.add(header.key.hash, Some(header.number), &filled)?;
        batch.rows.add(&batch.layout, Some(header), &filled)?;
        jobs::pause().await;
    }
    batch.is_damaged = false;
    let named = |(origin, offsets): (&Rc<TopicPartition>, _)| Unfillable {
        topic: origin.topic.clone(),
        partition: origin.partition,
        offsets,
    };
    Ok(unfillable.into_iter().map(named).collect())
}
