//! Exports and imports a source's offsets together with its plugin's state.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_config::{Result, WorkerError};
use ferrule_control::{partition_key, run_detached};
use ferrule_model::plugin::{Boundary, Checkpoint, Position, StateChange};
use ferrule_store::TargetState;
use ferrule_task::{checkpoints, flat_json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::stopped::StoppedConnector;
use crate::worker::Worker;

/// All that is stored for one source partition.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionState {
    partition: Value,
    offset: Value,
    /// The values are Base64.
    #[serde(default)]
    state: BTreeMap<String, String>,
    /// Whether the state was stored with another offset.
    #[serde(default)]
    stale: bool,
}

/// The connector may be running. Each partition's offset and state still belong together.
pub async fn export(worker: &Worker, name: &str) -> Result<(TargetState, Vec<PartitionState>)> {
    let view = worker.control.view(name)?;
    let resolved = view.resolved(&worker.services).await?;
    let positions = worker.control.source_positions(name, &resolved.settings);
    let mut partitions = Vec::new();
    for partition in positions.offsets().await?.into_keys() {
        let Some(Position { offset, state, stale }) = positions.position_for_request(&partition).await? else {
            continue;
        };
        partitions.push(PartitionState {
            partition: serde_json::from_str(&partition).unwrap_or_default(),
            offset: serde_json::from_str(&offset).unwrap_or_default(),
            state: state.into_iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect(),
            stale,
        });
    }
    Ok((view.stored.target, partitions))
}

/// Replaces all that is stored for a stopped connector. An import that is cut short can be run again.
pub async fn import(worker: &Worker, name: &str, partitions: Vec<PartitionState>) -> Result<()> {
    let mut with_state = Vec::new();
    let mut offsets_alone = BTreeMap::new();
    for PartitionState { partition, offset, state, stale } in partitions {
        let partition = partition_key(partition).map_err(WorkerError::Invalid)?;
        let offset = flat_json::canonical(offset).map_err(WorkerError::Invalid)?;
        let state: Vec<_> = state.into_iter().map(decode_entry).collect::<Result<_>>()?;
        if stale || state.is_empty() {
            offsets_alone.insert(partition.clone(), Some(offset.clone()));
        }
        if !state.is_empty() {
            // Stale state is stored with an empty offset. Setting the real offset afterwards makes it stale again.
            let offset = if stale { "{}".into() } else { offset };
            with_state.push(Checkpoint { records: 0, partition, offset, state, boundary: Boundary::None });
        }
    }
    checkpoints::normalize(&mut with_state).map_err(WorkerError::Invalid)?;
    let mut merged = checkpoints::Merged::default();
    merged.add(with_state);

    let stopped = StoppedConnector::lock(worker, name).await?;
    let resolved = stopped.view.resolved(&worker.services).await?;
    let positions = worker.control.source_positions(name, &resolved.settings);
    run_detached(async move {
        let forget_all = positions.offsets().await?.into_keys().map(|partition| (partition, None)).collect();
        positions.alter_offsets(forget_all).await?;
        positions.checkpoint(merged.updates).await?;
        positions.alter_offsets(offsets_alone).await?;
        stopped.check_still_stopped().await
    })
    .await
}

fn decode_entry((key, text): (String, String)) -> Result<StateChange> {
    match BASE64_STANDARD.decode(text) {
        Ok(value) => Ok(StateChange { key, value: Some(value) }),
        Err(_) => Err(WorkerError::Invalid(format!("The state entry {key:.200} is not Base64"))),
    }
}
