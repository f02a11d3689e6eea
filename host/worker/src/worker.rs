//! The handle through which requests reach a worker.

use std::sync::Arc;

use ferrule_config::{ConnectorConfig, Result, SecretKeys};
use ferrule_control::{ConnectorLocks, ConnectorView, ControlPlane, Services};
use ferrule_deploy::Deployment;
use ferrule_topics::Kafka;

use crate::verification::Verifications;

#[derive(Clone)]
pub struct Worker {
    pub services: Arc<Services>,
    pub control: Arc<dyn ControlPlane>,
    /// This is `None` when the topics are embedded.
    pub(crate) kafka: Option<Arc<Kafka>>,
    /// A connector is locked here while its dead letters are being replayed.
    pub(crate) replays: ConnectorLocks,
    pub(crate) verifications: Arc<Verifications>,
}

impl Worker {
    /// Deploys a connector's config, so that a request can call its plugin.
    pub(crate) async fn deploy(&self, view: &ConnectorView) -> Result<Deployment> {
        let resolved = view.resolved(&self.services).await?;
        self.services.deployer.deploy_for_request(&resolved, &*self.control).await
    }

    /// Finds the keys of a config whose values must be hidden.
    pub async fn secret_keys(&self, config: &ConnectorConfig) -> SecretKeys {
        self.services.deployer.plugins.secret_keys(config, &*self.control).await
    }
}
