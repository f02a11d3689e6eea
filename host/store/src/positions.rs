//! Source offsets, and the plugin state that is stored with them.

use std::collections::BTreeMap;

use ferrule_model::plugin::Position;
use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Result, Store, StoreError};

pub const MAX_STATE_KEY_BYTES: usize = 1024;
pub const MAX_STATE_VALUE_BYTES: usize = 256 << 10;
pub const MAX_CONNECTOR_BYTES: i64 = 256 << 20;

/// A partition's new offset, and the state entries to put or, for `None`, delete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PositionUpdate {
    pub offset: String,
    pub state: BTreeMap<String, Option<Vec<u8>>>,
}

#[derive(Serialize, Deserialize)]
struct OffsetRecord {
    partition: String,
    offset: String,
    /// The state was stored with this offset, and is stale if an operator has since moved `offset`.
    state_offset: String,
}

#[derive(Serialize, Deserialize)]
struct StateRecord {
    key: String,
    #[serde(with = "serde_bytes")]
    value: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Usage {
    bytes: i64,
}

impl OffsetRecord {
    fn size(&self) -> i64 {
        (self.partition.len() + self.offset.len() + self.state_offset.len()) as i64
    }
}

impl StateRecord {
    fn size(&self) -> i64 {
        (self.key.len() + self.value.len()) as i64
    }
}

/// Partitions and offsets are JSON texts, compared as they are, so callers must pass them in a canonical form.
impl Store {
    pub async fn position(&self, connector: &str, partition: &str) -> Result<Option<Position>> {
        let offset_key = Table::Offsets.key(&[connector, partition]);
        let state_prefix = Table::State.key(&[connector, partition]);
        let job = move |db: &mut Transaction<'_>| {
            let Some(stored) = db.get::<OffsetRecord>(&offset_key)? else { return Ok(None) };
            let state: Vec<_> = db.scan::<StateRecord>(&state_prefix)?.into_iter().map(|e| (e.key, e.value)).collect();
            let stale = !state.is_empty() && stored.state_offset != stored.offset;
            Ok(Some(Position { offset: stored.offset, state, stale }))
        };
        self.engine.run(job).await
    }

    /// Gives each source partition's offset.
    pub async fn source_offsets(&self, connector: &str) -> Result<BTreeMap<String, String>> {
        let prefix = Table::Offsets.key(&[connector]);
        let records = self.engine.run(move |db| db.scan::<OffsetRecord>(&prefix)).await?;
        Ok(records.into_iter().map(|record| (record.partition, record.offset)).collect())
    }

    /// Stores a task's checkpoints, all or nothing. Stale state is dropped first.
    pub async fn checkpoint(&self, connector: &str, updates: BTreeMap<String, PositionUpdate>) -> Result<()> {
        self.change_positions(connector, move |changes| {
            updates.into_iter().try_for_each(|(partition, update)| changes.checkpoint(partition, update))
        })
        .await
    }

    /// Applies an operator's changes. A moved offset keeps its state, which is then stale.
    pub async fn alter_source_offsets(&self, connector: &str, offsets: BTreeMap<String, Option<String>>) -> Result<()> {
        self.change_positions(connector, move |changes| {
            offsets.into_iter().try_for_each(|(partition, offset)| changes.alter(partition, offset))
        })
        .await
    }

    async fn change_positions(
        &self,
        connector: &str,
        change: impl FnOnce(&mut Changes<'_, '_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let connector = connector.to_owned();
        let job = move |db: &mut Transaction<'_>| {
            let mut changes = Changes { db, connector: &connector, growth: 0 };
            change(&mut changes)?;
            let growth = changes.growth;
            let key = Table::Usage.key(&[&connector]);
            let bytes = db.get::<Usage>(&key)?.unwrap_or_default().bytes + growth;
            match growth {
                0 => {}
                _ if bytes == 0 => db.delete(key),
                1.. if bytes > MAX_CONNECTOR_BYTES => {
                    return Err(StoreError::Refused(format!(
                        "a connector's offsets and state may take {MAX_CONNECTOR_BYTES} bytes. \
                         Delete the offsets of partitions that are no longer read"
                    )));
                }
                _ => db.put(key, &Usage { bytes })?,
            }
            Ok(())
        };
        self.engine.run(job).await
    }
}

struct Changes<'a, 'b> {
    db: &'a mut Transaction<'b>,
    connector: &'a str,
    growth: i64,
}

impl Changes<'_, '_> {
    fn checkpoint(&mut self, partition: String, PositionUpdate { offset, state }: PositionUpdate) -> Result<()> {
        let stale = self.take_offset(&partition)?.is_some_and(|old| old.state_offset != old.offset);
        if stale {
            self.clear_state(&partition)?;
        }
        for (name, value) in state {
            let key = Table::State.key(&[self.connector, &partition, &name]);
            if !stale {
                self.growth -= self.db.get::<StateRecord>(&key)?.map_or(0, |old| old.size());
            }
            match value.map(|value| StateRecord { key: name, value }) {
                Some(record) => {
                    self.growth += record.size();
                    self.db.put(key, &record)?;
                }
                None => self.db.delete(key),
            }
        }
        self.put_offset(OffsetRecord { partition, state_offset: offset.clone(), offset })
    }

    fn alter(&mut self, partition: String, offset: Option<String>) -> Result<()> {
        let old = self.take_offset(&partition)?;
        let Some(offset) = offset else { return self.clear_state(&partition) };
        let state_offset = old.map_or_else(|| offset.clone(), |old| old.state_offset);
        self.put_offset(OffsetRecord { partition, offset, state_offset })
    }

    fn take_offset(&mut self, partition: &str) -> Result<Option<OffsetRecord>> {
        let key = Table::Offsets.key(&[self.connector, partition]);
        let old = self.db.get::<OffsetRecord>(&key)?;
        self.growth -= old.as_ref().map_or(0, OffsetRecord::size);
        self.db.delete(key);
        Ok(old)
    }

    fn put_offset(&mut self, record: OffsetRecord) -> Result<()> {
        self.growth += record.size();
        self.db.put(Table::Offsets.key(&[self.connector, &record.partition]), &record)
    }

    fn clear_state(&mut self, partition: &str) -> Result<()> {
        for old in self.db.scan::<StateRecord>(&Table::State.key(&[self.connector, partition]))? {
            self.growth -= old.size();
            self.db.delete(Table::State.key(&[self.connector, partition, &old.key]));
        }
        Ok(())
    }
}
