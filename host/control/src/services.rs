//! The parts of a worker that are the same under either control plane.

use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{Loggers, Resolved, Result, WorkerConfig, WorkerError};
use ferrule_deploy::{Deployer, StartFailure};
use ferrule_model::config::Settings;
use ferrule_task::{Environment, TaskHost};
use ferrule_topics::Topics;
use tokio::sync::{Notify, SetOnce, watch};
use tokio_util::sync::CancellationToken;

use crate::locks::{ConnectorLock, ConnectorLocks};

/// How long a request waits for the worker to start.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Services {
    pub config: Arc<WorkerConfig>,
    /// The worker's `host:port`, as statuses give it.
    pub worker_id: String,
    pub deployer: Deployer,
    pub topics: Arc<dyn Topics>,
    pub loggers: Arc<Loggers>,
    pub locks: ConnectorLocks,
    /// This is set once the stored offsets are known to belong to these topics.
    pub kafka_cluster_id: SetOnce<String>,
    /// This is set once the worker takes requests.
    pub ready: SetOnce<()>,
    pub stopping: CancellationToken,
    /// This is notified when a secret file may have changed, or a connector that may use one has started.
    pub secrets_changed: Arc<Notify>,
    /// This is notified when a verification may be due, as when a connector starts on this worker.
    pub verification_due: Notify,
    /// This is marked when a source has stored offsets, on any worker of the cluster.
    pub offsets_stored: watch::Sender<()>,
}

impl Services {
    /// The URL at which other workers reach this one.
    pub fn url(&self) -> String {
        let rest = &self.config.rest;
        let scheme = if rest.listeners[rest.advertised_listener()].tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.worker_id)
    }

    /// Waits for the worker to start, but not for long.
    pub async fn await_ready(&self) -> Result<()> {
        match tokio::time::timeout(STARTUP_TIMEOUT, self.ready.wait()).await {
            Ok(()) => Ok(()),
            Err(_) => {
                Err(WorkerError::Unavailable("The worker is still starting. Its log says what it waits for".into()))
            }
        }
    }

    /// Locks a connector, unless the worker is starting or stopping.
    pub async fn lock_for_request(&self, name: &str) -> Result<ConnectorLock> {
        self.await_ready().await?;
        let lock = self.locks.lock(name).await;
        if self.stopping.is_cancelled() {
            return Err(WorkerError::Unavailable("The worker is shutting down".into()));
        }
        Ok(lock)
    }

    /// Fills in the placeholders of a config that is stored, or has been validated.
    pub async fn resolve(&self, config: Settings) -> Result<Arc<Resolved>> {
        Ok(self.deployer.resolve(config).await?)
    }

    /// Fills in the placeholders of a connector that is starting, and has its secret files watched.
    pub async fn resolve_to_start(&self, config: Settings) -> Result<Arc<Resolved>, StartFailure> {
        self.verification_due.notify_one();
        if self.config.providers.is_used_by(&config) {
            self.secrets_changed.notify_one();
        }
        self.deployer.resolve(config).await.map_err(|problem| StartFailure::Fatal(problem.message))
    }

    pub fn task_environment(&self, host: impl TaskHost + 'static) -> Environment {
        Environment {
            config: self.config.clone(),
            topics: self.topics.clone(),
            offsets_stored: self.offsets_stored.clone(),
            host: Arc::new(host),
        }
    }
}
