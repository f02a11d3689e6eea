//! A connector's status, and restarting or deleting it.

use std::time::Duration;

use ferrule_config::{Result, WorkerError};
use ferrule_control::{Changes, ConnectorStatus, ConnectorView, Connectors, Restart, run_detached};
use ferrule_model::plugin::PluginKind;
use tokio::time::timeout;

use super::dead_letters::{DeadLetterTopic, Handling};
use super::leftovers::{self, Leftovers};
use crate::verification;
use crate::worker::Worker;

/// An outage of Kafka holds up a deletion for no longer than this.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

pub fn status(connectors: &dyn Connectors, name: &str) -> Result<ConnectorStatus> {
    connectors.status(name).ok_or_else(|| WorkerError::NotFound(format!("No status found for connector {name}")))
}

pub async fn restart(changes: &dyn Changes, name: &str, restart: Restart) -> Result<ConnectorStatus> {
    changes.restart(name, restart).await?.ok_or_else(|| WorkerError::NotFound(format!("Unknown connector: {name}")))
}

/// The connector's offsets stay, and so does what it has made on its servers, which is returned.
pub async fn delete(worker: &Worker, name: &str) -> Result<Leftovers> {
    let view = worker.control.view(name)?;
    worker.control.require_plugins_of(&view.settings())?;
    worker.control.delete(name).await?;
    let worker = worker.clone();
    let name = name.to_owned();
    run_detached(async move {
        if worker.control.kind_of(&view) == Some(PluginKind::Sink) {
            let closed = timeout(CLOSING_TIMEOUT, close_sink(&worker, &view)).await;
            if let Err(error) = closed.unwrap_or_else(|_| Err(WorkerError::Unavailable("Kafka is slow".into()))) {
                tracing::warn!(
                    connector = name,
                    "a new sink of this name will get its dead letters and its verification: {error}"
                );
            }
        }
        Ok(leftovers::after_deletion(&worker, &name).await)
    })
    .await
}

/// Keeps a new sink of the same name from taking over what concerns the deleted one's target.
async fn close_sink(worker: &Worker, view: &ConnectorView) -> Result<()> {
    let name = &view.stored.name;
    verification::forget(worker, name).await?;
    let resolved = view.resolved(&worker.services).await?;
    let marked = DeadLetterTopic::new(worker, name, &resolved.settings).mark_all(Handling::Inherited).await;
    marked.map_err(|error| error.map_message(|text| resolved.secrets.redact(text)))
}
