//! A source connector's offsets and plugin state, wherever they are kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_model::Error;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{Boundary, Checkpoint, Position, StateChange};
use ferrule_sandbox::PositionReader;
use ferrule_store::{PositionUpdate, Store, TargetState};
use ferrule_topics::TopicsError;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::{SharedPositions, in_time};
use crate::home::Home;
use crate::offsets::NO_PARTITION;
use crate::task::checkpoints::{self, Settled};
use crate::{Result, Worker, WorkerError, detached, flat_json};

#[derive(Clone)]
pub enum Positions {
    Stored { store: Store, connector: String },
    Shared(Arc<SharedPositions>),
}

/// All that is stored for one source partition, as it is exported.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionState {
    partition: Value,
    offset: Value,
    /// The values are Base64.
    #[serde(default)]
    state: BTreeMap<String, String>,
    #[serde(default)]
    stale: bool,
}

impl Positions {
    pub async fn offsets(&self) -> Result<BTreeMap<String, String>> {
        match self {
            Self::Stored { store, connector } => Ok(store.source_offsets(connector).await?),
            Self::Shared(shared) => in_time(shared.offsets()).await,
        }
    }

    pub async fn alter(&self, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        match self {
            Self::Stored { store, connector } => Ok(store.alter_source_offsets(connector, changes).await?),
            Self::Shared(shared) => in_time(shared.alter(changes)).await,
        }
    }

    async fn checkpoint(&self, updates: BTreeMap<String, PositionUpdate>) -> Result<()> {
        match self {
            Self::Stored { store, connector } => Ok(store.checkpoint(connector, updates).await?),
            Self::Shared(shared) => in_time(shared.checkpoint(&updates)).await,
        }
    }
}

#[async_trait]
impl PositionReader for Positions {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error> {
        let partition = if partition == NO_PARTITION {
            partition.into()
        } else {
            flat_json::respell(partition).map_err(Error::fatal)?
        };
        match self {
            Self::Stored { store, connector } => store.position(connector, &partition).await.map_err(Error::fatal),
            Self::Shared(shared) => shared.position(&partition).await.map_err(|error| match error {
                TopicsError::Invalid(reason) => Error::fatal(reason),
                outage => Error::retriable(outage),
            }),
        }
    }
}

impl Worker {
    pub(crate) fn positions(&self, connector: &str, config: &Settings) -> Positions {
        match &self.home {
            Home::Disk(store) => Positions::Stored { store: store.clone(), connector: connector.into() },
            Home::Cluster(cluster) => {
                Positions::Shared(SharedPositions::new(cluster.clone(), &self.config, connector, config).into())
            }
        }
    }

    /// The connector may be running: each partition's offset and state belong together.
    pub async fn export_positions(self: &Arc<Self>, name: &str) -> Result<(TargetState, Vec<PartitionState>)> {
        let view = self.view(name)?;
        let (positions, mut all) = (self.positions(name, &self.resolved(&view).await?.settings), Vec::new());
        for partition in positions.offsets().await?.into_keys() {
            let position =
                async { positions.position(&partition).await.map_err(|error| WorkerError::Internal(error.message)) };
            let Some(Position { offset, state, stale }) = in_time(position).await? else { continue };
            let [partition, offset] = [partition, offset].map(|text| serde_json::from_str(&text).unwrap_or_default());
            let state = state.into_iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect();
            all.push(PartitionState { partition, offset, state, stale });
        }
        Ok((view.stored.target, all))
    }

    /// Replaces all that is stored for a stopped connector. If it is cut short, it can be done again.
    pub async fn import_positions(self: &Arc<Self>, name: &str, partitions: Vec<PartitionState>) -> Result<()> {
        let (mut with_state, mut moved) = (Vec::new(), BTreeMap::new());
        for PartitionState { partition, offset, state, stale } in partitions {
            let partition = if partition.is_null() { Ok(NO_PARTITION.into()) } else { flat_json::canonical(partition) };
            let (partition, offset) =
                (partition.map_err(WorkerError::Invalid)?, flat_json::canonical(offset).map_err(WorkerError::Invalid)?);
            let change = |(key, text): (String, String)| match BASE64_STANDARD.decode(text) {
                Ok(value) => Ok(StateChange { key, value: Some(value) }),
                Err(_) => Err(WorkerError::Invalid(format!("The state entry {key:.200} is not Base64"))),
            };
            let state: Vec<_> = state.into_iter().map(change).collect::<Result<_>>()?;
            if stale || state.is_empty() {
                moved.insert(partition.clone(), Some(offset.clone()));
            }
            if !state.is_empty() {
                // State is stale when it was stored with another offset.
                let offset = if stale { "{}".into() } else { offset };
                with_state.push(Checkpoint { records: 0, partition, offset, state, boundary: Boundary::None });
            }
        }
        checkpoints::check(&mut with_state).map_err(WorkerError::Invalid)?;
        let mut settled = Settled::default();
        settled.add(with_state, 0);
        let (turn, view) = self.stopped(name).await?;
        let positions = self.positions(name, &self.resolved(&view).await?.settings);
        detached(async move {
            positions
                .alter(positions.offsets().await?.into_keys().map(|partition| (partition, None)).collect())
                .await?;
            positions.checkpoint(settled.updates).await?;
            positions.alter(moved).await?;
            turn.check_still_stopped().await
        })
        .await
    }
}
