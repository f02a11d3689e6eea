//! One source connector's offsets and plugin state, in the store.

use std::collections::BTreeMap;

use async_trait::async_trait;
use ferrule_config::Result;
use ferrule_control::{SourcePositions, canonical_partition};
use ferrule_model::Error;
use ferrule_model::plugin::Position;
use ferrule_sandbox::PositionReader;
use ferrule_store::{PositionUpdate, Store};
use ferrule_task::{OffsetReader, OffsetStore, TaskError};

pub struct DiskPositions {
    pub store: Store,
    pub connector: String,
}

#[async_trait]
impl PositionReader for DiskPositions {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error> {
        let partition = canonical_partition(partition).map_err(Error::fatal)?;
        self.store.position(&self.connector, &partition).await.map_err(Error::fatal)
    }
}

#[async_trait]
impl OffsetReader for DiskPositions {
    async fn offsets(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.store.source_offsets(&self.connector).await?)
    }
}

#[async_trait]
impl OffsetStore for DiskPositions {
    async fn store(&mut self, updates: &BTreeMap<String, PositionUpdate>) -> Result<(), TaskError> {
        let stored = self.store.checkpoint(&self.connector, updates.clone()).await;
        stored.map_err(|error| TaskError::Fatal(format!("cannot store the offsets: {error}")))
    }
}

#[async_trait]
impl SourcePositions for DiskPositions {
    async fn alter_offsets(&self, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        Ok(self.store.alter_source_offsets(&self.connector, changes).await?)
    }

    async fn checkpoint(&self, updates: BTreeMap<String, PositionUpdate>) -> Result<()> {
        Ok(self.store.checkpoint(&self.connector, updates).await?)
    }
}
