//! Asks plugins about taking over from their Java classes, and about handing back to them.

use ferrule_config::{Result, SentConfig, WorkerError};
use ferrule_deploy::within_call_timeout;
use ferrule_model::plugin::HandBackPlan;
use ferrule_store::TargetState;

use super::stopped::StoppedConnector;
use crate::worker::Worker;

/// Lists what consumers may see change when a Java connector moves here.
pub async fn differences(worker: &Worker, config: SentConfig, java_version: Option<&str>) -> Result<Vec<String>> {
    worker.services.deployer.differences(&config, java_version, &*worker.control).await
}

/// Returns the settings with which the Java connector can continue from this one's offsets.
pub async fn hand_back(worker: &Worker, name: &str) -> Result<HandBackPlan> {
    if worker.control.view(name)?.stored.target != TargetState::Stopped {
        return Err(WorkerError::Conflict(format!("Stop {name} first, so that its offsets stand still")));
    }
    let stopped = StoppedConnector::lock(worker, name).await?;
    let deployment = worker.deploy(&stopped.view).await?;
    let call = async { deployment.instantiate().await?.hand_back(&deployment.guest_config).await };
    within_call_timeout(call).await.map_err(|fault| deployment.plugin_error(fault))
}
