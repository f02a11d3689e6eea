//! The control plane's traits, implemented on the cluster's parts.

mod changes;
mod connectors;
mod membership;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_config::{ClusterConfig, Result, WorkerError};
use ferrule_control::{ControlPlane, Services};
use ferrule_deploy::DeployHost;
use ferrule_model::config::Settings;
use ferrule_sandbox::PositionReader;
use ferrule_topics::Kafka;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::Cluster;
use crate::group::has_left;
use crate::participation::{LEAVE_TIMEOUT, participate};
use crate::runner::Runner;
use crate::runners::Runners;

/// After a change, a connector or task has no worker for a moment. A request waits this long for one.
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(5);
const ASSIGNMENT_POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct ClusterControlPlane {
    cluster: Arc<Cluster>,
    runners: Runners,
    /// This is set to the reason, once the worker has left its cluster for good.
    ended: Arc<SetOnce<String>>,
}

impl ClusterControlPlane {
    /// Connects to nothing yet.
    pub fn new(services: Arc<Services>, config: ClusterConfig, kafka: Arc<Kafka>) -> Result<Self, String> {
        let cluster = Arc::new(Cluster::new(services, config, kafka)?);
        Ok(Self { cluster, runners: Runners::default(), ended: Arc::default() })
    }

    /// Fails with the member to ask, unless the connector or task runs here.
    async fn local_runner(&self, name: &str, task: Option<usize>) -> Result<Arc<Runner>> {
        let deadline = Instant::now() + ASSIGNMENT_TIMEOUT;
        loop {
            let owner = self.cluster.log.state.lock().members.owner(name, task).cloned();
            if let Some((unit, member)) = owner {
                if !self.cluster.group.is_this_worker(&member) {
                    return Err(WorkerError::Elsewhere(member));
                }
                if let Some(runner) = self.runners.get(&unit) {
                    return Ok(runner);
                }
            }
            if Instant::now() >= deadline {
                return Err(WorkerError::Conflict(format!(
                    "No worker has this part of {name} now, as during a rebalance. Ask again"
                )));
            }
            sleep(ASSIGNMENT_POLL_INTERVAL).await;
        }
    }
}

#[async_trait]
impl ControlPlane for ClusterControlPlane {
    /// Returns once this worker has its first assignment. Connector files then change configs as requests would.
    async fn start(&self, kafka_cluster_id: String, _replaced: &[String]) -> Result<(), String> {
        let cluster = self.cluster.clone();
        let _ = cluster.services.kafka_cluster_id.set(kafka_cluster_id);
        let participation = tokio::spawn(participate(cluster.clone(), self.runners.clone()));
        let ended = self.ended.clone();
        tokio::spawn(async move {
            let reason = match participation.await {
                Ok(result) => result.err().unwrap_or_else(has_left).to_string(),
                Err(panic) => panic.to_string(),
            };
            let _ = ended.set(reason);
        });
        cluster.services.ready.wait().await;
        tokio::spawn(async move { cluster.peers.keep_probing(&cluster.group).await });
        Ok(())
    }

    async fn failure(&self) -> String {
        self.ended.wait().await.clone()
    }

    async fn shut_down(&self) {
        let services = &self.cluster.services;
        let has_started = services.kafka_cluster_id.initialized();
        if has_started {
            let _ = timeout(services.config.stop_timeout * 2 + LEAVE_TIMEOUT, self.ended.wait()).await;
        }
    }

    fn describe(&self) -> String {
        format!("in the cluster {}", self.cluster.log.config.group)
    }
}

impl DeployHost for ClusterControlPlane {
    fn positions(&self, connector: &str, config: &Settings) -> Arc<dyn PositionReader> {
        self.cluster.positions(connector, config)
    }

    fn require_plugins_of(&self, config: &Settings) -> Result<()> {
        self.cluster.require_plugins_of(config)
    }

    fn require_plugin(&self, name: &str) -> Result<()> {
        self.cluster.require_plugin(name)
    }
}
