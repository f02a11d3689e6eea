//! Removes a connector with all that is its own: its offsets, its consumer group, and what it has on its server.

use ferrule_config::{Result, WorkerError, keys};
use ferrule_control::run_detached;
use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_store::TargetState;
use serde::Serialize;

use super::connectors;
use super::dead_letters::DeadLetterTopic;
use super::leftovers::{self, Leftovers};
use super::offsets::{self, OffsetsRequest};
use super::sink_offsets::SinkOffsets;
use crate::worker::Worker;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Purge {
    /// Whether the connector itself exists, or did until this purge.
    exists: bool,
    /// How many partitions have a source offset. Their plugin state goes with them.
    source_offsets: usize,
    /// A sink's consumer group, if it has offsets.
    group: Option<String>,
    /// Another connector that uses that group, which therefore stays.
    group_shared_with: Option<String>,
    #[serde(flatten)]
    leftovers: Leftovers,
    /// The topics that it has written to. They stay, since others may read them.
    kept_topics: Vec<String>,
}

/// Returns the config with its placeholders filled in. A deleted connector whose config is gone gets an empty one.
async fn resolved_config(worker: &Worker, name: &str) -> Result<Settings> {
    let written = match worker.control.view(name) {
        Ok(view) => view.settings(),
        Err(_) => leftovers::last_config(worker, name).await?.unwrap_or_default(),
    };
    worker.control.require_plugins_of(&written)?;
    Ok(worker.services.resolve(written).await?.settings.clone())
}

async fn other_user_of(worker: &Worker, group: &str, name: &str) -> Option<String> {
    for other in worker.control.names().into_iter().filter(|other| other != name) {
        let Ok(view) = worker.control.view(&other) else { continue };
        let config = view
            .resolved(&worker.services)
            .await
            .map_or_else(|_| view.settings(), |resolved| resolved.settings.clone());
        let is_source = worker.control.kind_of(&view) == Some(PluginKind::Source);
        if !is_source && worker.services.config.consumer_group(&other, &config) == group {
            return Some(other);
        }
    }
    None
}

/// Lists what a purge would remove, for a connector that exists or was deleted. It changes nothing.
pub async fn plan(worker: &Worker, name: &str) -> Result<Purge> {
    let view = worker.control.view(name).ok();
    let config = resolved_config(worker, name).await?;
    let kind = view.as_ref().and_then(|view| worker.control.kind_of(view));
    let has_group = !SinkOffsets::new(&worker.services, name, &config).committed().await?.is_empty();
    let group = worker.services.config.consumer_group(name, &config);
    let mut kept_topics =
        if kind == Some(PluginKind::Source) { worker.control.active_topics(name) } else { Vec::new() };
    if !DeadLetterTopic::new(worker, name, &config).end_offsets().await?.is_empty() {
        kept_topics.push(keys::dead_letter_topic(name, &config));
    }
    Ok(Purge {
        exists: view.is_some(),
        source_offsets: worker.control.source_positions(name, &config).offsets().await?.len(),
        group_shared_with: other_user_of(worker, &group, name).await,
        group: has_group.then_some(group),
        leftovers: leftovers::once_deleted(worker, name, view.map(|view| view.settings())).await?,
        kept_topics,
    })
}

/// Returns what was removed. After an error the purge can be asked for again, and does what is left.
pub async fn purge(worker: &Worker, name: &str) -> Result<Purge> {
    let planned = plan(worker, name).await?;
    let config = resolved_config(worker, name).await?;
    let worker = worker.clone();
    let name = name.to_owned();
    run_detached(async move {
        let owns_group = planned.group_shared_with.is_none();
        if planned.exists {
            let is_sink = worker.control.kind_of(&worker.control.view(&name)?) == Some(PluginKind::Sink);
            worker.control.set_target(&name, TargetState::Stopped).await?;
            // Only the sink's plugin can remove the positions that it keeps in its target.
            if is_sink && owns_group {
                offsets::change(&worker, &name, OffsetsRequest::Reset).await?;
            }
            connectors::delete(&worker, &name).await?;
        }
        remove_offsets(&worker, &name, &config, owns_group).await?;
        Ok(Purge { leftovers: leftovers::remove(&worker, &name).await?, ..planned })
    })
    .await
}

async fn remove_offsets(worker: &Worker, name: &str, config: &Settings, owns_group: bool) -> Result<()> {
    let _lock = worker.services.lock_for_request(name).await?;
    if worker.control.view(name).is_ok() {
        return Err(WorkerError::Conflict(format!("{name} was created again, so its offsets stay")));
    }
    worker.control.await_tasks_stopped(name).await?;
    let positions = worker.control.source_positions(name, config);
    let partitions = positions.offsets().await?.into_keys();
    if partitions.len() > 0 {
        positions.alter_offsets(partitions.map(|partition| (partition, None)).collect()).await?;
    }
    let group = SinkOffsets::new(&worker.services, name, config);
    if owns_group && !group.committed().await?.is_empty() {
        group.delete_group().await?;
    }
    Ok(())
}
