//! Asks plugins what a deleted connector has left, and whether a connector that still exists uses it.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrule_config::keys::PLUGIN_VERSION;
use ferrule_config::{Result, WorkerError};
use ferrule_deploy::Deployment;
use ferrule_model::config::Settings;
use ferrule_sandbox::{Fault, Leftover};
use ferrule_store::DeletedConnector;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use crate::worker::Worker;

/// The servers of this many connectors are asked at a time.
pub const CONCURRENT_SERVERS: usize = 16;

/// What one deleted connector has left.
pub struct Survey {
    pub deployment: Deployment,
    /// No other connector is known to use these.
    pub unused: Vec<Leftover>,
    /// This is set if a connector on the same server could not be asked, so that it may use some of them.
    pub uncertainty: Option<String>,
}

pub fn settings(deleted: &DeletedConnector) -> Settings {
    deleted.config.clone().into_iter().collect()
}

pub fn server_error(deployment: &Deployment, fault: Fault) -> WorkerError {
    WorkerError::Unavailable(deployment.redact(&fault.to_string()))
}

/// The server has `timeout` to answer, and then the servers of the other connectors have as long again.
pub async fn survey(worker: &Worker, deleted: &DeletedConnector, timeout: Duration) -> Result<Survey> {
    survey_among(worker, settings(deleted), worker.control.names(), timeout).await
}

/// `others` are the connectors that may use what this config has on its server.
pub async fn survey_among(worker: &Worker, config: Settings, others: Vec<String>, timeout: Duration) -> Result<Survey> {
    let deployment = deploy(worker, config).await?;
    let mut unused = find(&deployment, Instant::now() + timeout).await?;
    let mut uncertainty = None;
    let deadline = Instant::now() + timeout;
    let others = if unused.is_empty() { Vec::new() } else { others };
    for names in others.chunks(CONCURRENT_SERVERS) {
        let answers = join_all(names.iter().map(|name| used_by(worker, name, &deployment, deadline))).await;
        for (name, answer) in names.iter().zip(answers) {
            match answer {
                Ok(used) => unused.retain(|leftover| !used.contains(leftover)),
                Err(error) => {
                    uncertainty = Some(format!("The connector {name} may use them too, and cannot tell: {error}"));
                }
            }
        }
    }
    Ok(Survey { deployment, unused, uncertainty })
}

/// Describes what a config would share with other connectors on its server, such as a replication slot.
pub async fn shared_with_others(worker: &Worker, name: &str, config: Settings, timeout: Duration) -> Vec<String> {
    let mut others = worker.control.names();
    others.retain(|other| other != name);
    let mut warnings = Vec::new();
    if others.is_empty() {
        return warnings;
    }
    let deadline = Instant::now() + timeout;
    let Ok(deployment) = deploy(worker, config).await else { return warnings };
    let own = find(&deployment, deadline).await.unwrap_or_default();
    for names in others.chunks(CONCURRENT_SERVERS).take_while(|_| !own.is_empty()) {
        let answers = join_all(names.iter().map(|other| used_by(worker, other, &deployment, deadline))).await;
        for (other, used) in names.iter().zip(answers) {
            let used = used.unwrap_or_default();
            if let Some(Leftover { kind, name, .. }) = own.iter().find(|leftover| used.contains(leftover)) {
                let warning = format!(
                    "The connector {other} uses the {kind} {name} too. While both run, they may stall or take each \
                     other's changes. Give each its own"
                );
                warnings.push(deployment.redact(&warning));
            }
        }
    }
    warnings
}

pub async fn deploy(worker: &Worker, config: Settings) -> Result<Deployment> {
    let resolved = worker.services.resolve(config).await?;
    worker.services.deployer.deploy_for_request(&resolved, &*worker.control).await
}

async fn find(deployment: &Deployment, deadline: Instant) -> Result<Vec<Leftover>> {
    let call = async { deployment.instantiate().await?.find_leftovers(&deployment.guest_config).await };
    match timeout_at(deadline, call).await {
        Ok(found) => found.map_err(|fault| server_error(deployment, fault)),
        Err(_) => Err(WorkerError::Unavailable("its server gave no answer in time".into())),
    }
}

/// Returns what the named connector would leave, if it has the class of the deleted one.
async fn used_by(worker: &Worker, name: &str, deleted: &Deployment, deadline: Instant) -> Result<BTreeSet<Leftover>> {
    let Ok(config) = worker.control.view(name).map(|view| view.settings()) else { return Ok(BTreeSet::new()) };
    let plugin =
        worker.services.deployer.plugins.loaded_connector(|key| config.get(key).filter(|_| key != PLUGIN_VERSION));
    if plugin.is_none_or(|plugin| plugin.class != deleted.plugin.class) {
        return Ok(BTreeSet::new());
    }
    let other = deploy(worker, config).await?;
    let shares_server = other.hosts().any(|host| deleted.hosts().any(|own| own == host));
    match find(&other, deadline).await {
        Err(error) if shares_server => Err(error),
        found => Ok(found.unwrap_or_default().into_iter().collect()),
    }
}
