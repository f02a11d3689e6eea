//! The worker's start and end.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::config::trim;
use ferrule_sandbox::Catalog;
use ferrule_store::Store;
use ferrule_topics::{Embedded, Kafka, Topics, TopicsError};
use futures_util::future::join_all;

use crate::backoff::Backoff;
use crate::config::{NewConnector, RestConfig, WorkerConfig};
use crate::lifecycle::Renew;
use crate::{Loggers, Worker, java_offsets};

const KAFKA: &str = "Kafka";
const EMBEDDED: &str = "embedded";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Worker(String),
    #[error("connector {name}: {reason}")]
    ConnectorFile { name: String, reason: String },
}

fn unusable(error: impl ToString) -> StartError {
    StartError::Worker(error.to_string())
}

impl Worker {
    /// Comes before binding the listeners, so that a worker started twice hears about its data and not its port.
    pub async fn lock_data(config: &WorkerConfig) -> Result<Store, StartError> {
        let data_dir = config.data_dir.clone();
        tokio::task::spawn_blocking(move || Store::open(&data_dir)).await.map_err(unusable)?.map_err(unusable)
    }

    /// Touches only the local disk, and starts no connector. `listeners` are the addresses that were bound.
    pub async fn open(
        config: WorkerConfig,
        store: Store,
        listeners: Vec<SocketAddr>,
        bundled_plugins: &[&'static [u8]],
        loggers: Arc<Loggers>,
    ) -> Result<Arc<Self>, StartError> {
        loggers.hide(None, &config.secrets);
        let known_cluster =
            store.claim_mode(if config.embedded.is_some() { EMBEDDED } else { KAFKA }).await.map_err(unusable)?;
        let (topics, kafka): (Arc<dyn Topics>, _) = match config.embedded {
            Some(options) => {
                let folder = config.data_dir.join("topics");
                (Arc::new(Embedded::open(folder, options, store.clone()).await.map_err(unusable)?), None)
            }
            None => {
                let kafka = Arc::new(Kafka::new(config.admin_client()));
                (kafka.clone(), Some(kafka))
            }
        };
        // The cluster is recorded after this, and before any task starts.
        let java_file = config.settings.get("offset.storage.file.filename").filter(|_| known_cluster.is_none());
        if let Some(file) = java_file {
            java_offsets::import(Path::new(trim(file)), &store).await.map_err(unusable)?;
        }
        let stored = store.connectors().await.map_err(unusable)?;
        let connectors = stored.into_iter().map(|stored| (stored.name.clone(), Arc::new(stored.into())));
        Ok(Arc::new(Self {
            id: worker_id(&config.rest, &listeners),
            catalog: Catalog::start(bundled_plugins, config.plugin_path.clone(), config.cache_dir.clone())
                .map_err(unusable)?,
            policy: config.policy(listeners).into(),
            config,
            topics,
            loggers,
            kafka,
            store,
            connectors: parking_lot::RwLock::new(connectors.collect()),
            active_topics: Default::default(),
            cluster_id: Default::default(),
            ready: Default::default(),
            plugins_loaded: Default::default(),
            secrets_changed: Default::default(),
            stopping: Default::default(),
        }))
    }

    /// Waits for Kafka, starts the connectors, and then returns only if the worker cannot go on.
    pub async fn run(self: &Arc<Self>, connector_files: Vec<NewConnector>) -> StartError {
        match self.start(connector_files).await {
            Ok(()) => unusable(self.store.failure().await),
            Err(StartError::Worker(reason)) => StartError::Worker(self.config.secrets.redact(&reason)),
            Err(error) => error,
        }
    }

    async fn start(self: &Arc<Self>, connector_files: Vec<NewConnector>) -> Result<(), StartError> {
        let (mode, cluster_id) = match &self.kafka {
            Some(kafka) => (KAFKA, await_cluster(kafka).await?),
            None => (EMBEDDED, EMBEDDED.into()),
        };
        self.store.claim_cluster(mode, cluster_id.clone()).await.map_err(unusable)?;
        let _ = self.cluster_id.set(cluster_id);
        for name in self.connector_names().iter().filter(|name| connector_files.iter().all(|file| file.name != **name))
        {
            let turn = self.turn(name).await.map_err(unusable)?;
            tokio::spawn(async move { turn.reconcile(Renew::Plugin).await });
        }
        for file in connector_files {
            let name = file.name.clone();
            self.put_file(file).await.map_err(|error| StartError::ConnectorFile { name, reason: error.to_string() })?;
        }
        let _ = self.ready.set(());
        tokio::spawn(self.clone().follow_secrets());
        let is_https = self.config.rest.listeners[self.config.rest.advertised_listener()].tls.is_some();
        tracing::info!(
            "ready at {}://{}, with {mode} topics and its data in {}",
            if is_https { "https" } else { "http" },
            self.id,
            self.config.data_dir.display()
        );
        Ok(())
    }

    pub async fn is_ready(&self, patience: Duration) -> bool {
        tokio::time::timeout(patience, self.ready.wait()).await.is_ok()
    }

    /// `None` while Kafka has not answered.
    pub async fn cluster_id(&self, patience: Duration) -> Option<&str> {
        tokio::time::timeout(patience, self.cluster_id.wait()).await.ok().map(String::as_str)
    }

    /// Stops every task, each with time to store its offsets.
    pub async fn shut_down(self: &Arc<Self>) {
        self.stopping.cancel();
        let stop = async |name: String| {
            if let Ok(turn) = self.turn(&name).await {
                turn.remove_tasks().await;
            }
        };
        let all = join_all(self.connector_names().into_iter().map(stop));
        // A change in progress may hold its connector for as long as a stop takes.
        let _ = tokio::time::timeout(self.config.stop_timeout * 2, all).await;
    }
}

async fn await_cluster(kafka: &Kafka) -> Result<String, StartError> {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    loop {
        match kafka.cluster_id().await {
            Ok(id) => return Ok(id),
            Err(TopicsError::Invalid(reason)) => return Err(StartError::Worker(reason)),
            Err(error) => tracing::warn!("waiting for bootstrap.servers. {error}"),
        }
        tokio::time::sleep(backoff.next()).await;
    }
}

fn worker_id(config: &RestConfig, bound: &[SocketAddr]) -> String {
    let (listener, bound) = (&config.listeners[config.advertised_listener()], bound[config.advertised_listener()]);
    let host = match (&config.advertised_host, &listener.host) {
        (Some(advertised), _) => advertised.clone(),
        _ if bound.ip().is_unspecified() => rustix::system::uname().nodename().to_string_lossy().into(),
        (_, host) if host.contains(':') => format!("[{host}]"),
        (_, host) => host.clone(),
    };
    format!("{host}:{}", config.advertised_port.unwrap_or(bound.port()))
}
