//! A connector's status, and restarting or deleting it.

use ferrule_config::{Result, WorkerError};
use ferrule_control::{Changes, ConnectorStatus, Connectors, Restart, run_detached};

use super::leftovers::{self, Leftovers};
use crate::worker::Worker;

pub fn status(connectors: &dyn Connectors, name: &str) -> Result<ConnectorStatus> {
    connectors.status(name).ok_or_else(|| WorkerError::NotFound(format!("No status found for connector {name}")))
}

pub async fn restart(changes: &dyn Changes, name: &str, restart: Restart) -> Result<ConnectorStatus> {
    changes.restart(name, restart).await?.ok_or_else(|| WorkerError::NotFound(format!("Unknown connector: {name}")))
}

/// The connector's offsets stay, and so does what it has made on its servers, which is returned.
pub async fn delete(worker: &Worker, name: &str) -> Result<Leftovers> {
    worker.control.require_plugins_of(&worker.control.view(name)?.settings())?;
    worker.control.delete(name).await?;
    let worker = worker.clone();
    let name = name.to_owned();
    run_detached(async move { Ok(leftovers::after_deletion(&worker, &name).await) }).await
}
