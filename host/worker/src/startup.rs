//! Makes a worker with the control plane that its config asks for, starts it, and stops it.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ferrule_cluster::ClusterControlPlane;
use ferrule_config::{Loggers, NewConnector, RestConfig, WorkerConfig};
use ferrule_control::{ControlPlane, Services};
use ferrule_deploy::Deployer;
use ferrule_sandbox::{Bundled, Catalog};
use ferrule_standalone::Standalone;
use ferrule_store::Store;
use ferrule_task::Backoff;
use ferrule_topics::{Embedded, Kafka, Topics, TopicsError};

use crate::worker::Worker;
use crate::{api, secret_files, verification};

/// Above this, no default depends on a limit of memory.
const SMALL_MEMORY_BYTES: usize = 4 << 30;
/// This stands for the Kafka cluster's id when the topics are embedded.
const EMBEDDED_CLUSTER_ID: &str = "embedded";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Worker(String),
    #[error("connector {name}: {reason}")]
    ConnectorFile { name: String, reason: String },
}

fn cannot_start(error: impl ToString) -> StartError {
    StartError::Worker(error.to_string())
}

/// Opens a standalone worker's store. A worker in a cluster has none.
///
/// Call this before binding the listeners, so that a worker which is started twice is told about its data, not its
/// port.
pub async fn lock_data_dir(config: &WorkerConfig) -> Result<Option<Store>, StartError> {
    if config.cluster.is_some() {
        return Ok(None);
    }
    let data_dir = config.data_dir.clone();
    let opened = tokio::task::spawn_blocking(move || Store::open(&data_dir)).await.map_err(cannot_start)?;
    Ok(Some(opened.map_err(cannot_start)?))
}

/// Touches only the local disk and the registries of `plugin.artifacts`, and starts no connector.
/// `listeners` are the addresses that were bound.
pub async fn open(
    config: WorkerConfig,
    store: Option<Store>,
    listeners: Vec<SocketAddr>,
    bundled_plugins: &[Bundled],
    loggers: Arc<Loggers>,
) -> Result<Worker, StartError> {
    let config = Arc::new(config);
    loggers.add_secrets(None, &config.secrets);
    if let Some(limit) = ferrule_machine::memory_limit().filter(|limit| *limit < SMALL_MEMORY_BYTES) {
        let per_task = config.limits.memory_bytes >> 20;
        tracing::info!("memory is limited to {} MiB, of which a task's plugin may have {per_task} MiB", limit >> 20);
    }
    let connectors = match &store {
        Some(store) => ferrule_standalone::load_connectors(&config, store).await.map_err(cannot_start)?,
        None => Vec::new(),
    };
    let kafka = Arc::new(Kafka::new(config.admin_client()));
    let topics: Arc<dyn Topics> = match config.embedded.zip(store.clone()) {
        Some((options, store)) => {
            Arc::new(Embedded::open(config.data_dir.join("topics"), options, store).await.map_err(cannot_start)?)
        }
        None => kafka.clone(),
    };
    let mut plugin_path = config.plugin_path.clone();
    let fetched =
        ferrule_artifacts::fetch_all(&config.plugin_artifacts, &config.cache_dirs.own.join("artifacts")).await;
    plugin_path.extend(fetched.map_err(|reason| cannot_start(format!("plugin.artifacts: {reason}")))?);
    let catalog = Catalog::start(bundled_plugins, plugin_path, config.cache_dirs.clone()).map_err(cannot_start)?;
    let services = Arc::new(Services {
        config: config.clone(),
        worker_id: worker_id(&config.rest, &listeners),
        deployer: Deployer::new(config.clone(), catalog, config.policy(listeners).into(), loggers.clone()),
        topics,
        loggers,
        locks: Default::default(),
        kafka_cluster_id: Default::default(),
        ready: Default::default(),
        stopping: Default::default(),
        secrets_changed: Default::default(),
        verification_due: Default::default(),
        offsets_stored: Default::default(),
    });
    services
        .deployer
        .check_default_converters()
        .await
        .map_err(|reason| cannot_start(config.secrets.redact(&reason)))?;
    let control: Arc<dyn ControlPlane> = match (config.cluster.clone(), store) {
        (Some(cluster), _) => {
            Arc::new(ClusterControlPlane::new(services.clone(), cluster, kafka.clone()).map_err(cannot_start)?)
        }
        (None, Some(store)) => Arc::new(Standalone::new(services.clone(), store, connectors)),
        (None, None) => return Err(cannot_start("a standalone worker needs its data.dir")),
    };
    Ok(Worker {
        services,
        control,
        kafka: config.embedded.is_none().then_some(kafka),
        replays: Default::default(),
        verifications: Default::default(),
    })
}

/// Waits for Kafka, starts the connectors, and then returns only if the worker cannot continue.
pub async fn run(worker: &Worker, connector_files: Vec<NewConnector>) -> StartError {
    let error = tokio::select! {
        Err(error) = start(worker, connector_files) => error,
        reason = worker.control.failure() => StartError::Worker(reason),
    };
    match error {
        StartError::Worker(reason) => StartError::Worker(worker.services.config.secrets.redact(&reason)),
        error => error,
    }
}

async fn start(worker: &Worker, connector_files: Vec<NewConnector>) -> Result<(), StartError> {
    let kafka_cluster_id = match &worker.kafka {
        Some(kafka) => await_cluster_id(kafka).await?,
        None => EMBEDDED_CLUSTER_ID.into(),
    };
    let replaced = Vec::from_iter(connector_files.iter().map(|file| file.name.clone()));
    worker.control.start(kafka_cluster_id, &replaced).await.map_err(StartError::Worker)?;
    for file in connector_files {
        let name = file.name.clone();
        let stored = api::configs::put_file(worker, file).await;
        stored.map_err(|error| StartError::ConnectorFile { name, reason: error.to_string() })?;
    }
    let _ = worker.services.ready.set(());
    tokio::spawn(secret_files::keep_watching(worker.services.clone(), worker.control.clone()));
    tokio::spawn(verification::keep_schedule(worker.clone()));
    tokio::task::spawn_blocking(ferrule_sandbox::release_free_memory);
    tokio::spawn(ferrule_sandbox::release_after_bursts());
    tracing::info!("ready at {}, {}", worker.services.url(), worker.control.describe());
    Ok(())
}

/// Stops every task, each with time to store its offsets.
pub async fn shut_down(worker: &Worker) {
    worker.services.stopping.cancel();
    worker.control.shut_down().await;
}

async fn await_cluster_id(kafka: &Kafka) -> Result<String, StartError> {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    loop {
        match kafka.cluster_id().await {
            Ok(id) => return Ok(id),
            Err(TopicsError::Invalid(reason)) => return Err(StartError::Worker(reason)),
            Err(error) => tracing::warn!("waiting for bootstrap.servers. {error}"),
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

fn worker_id(config: &RestConfig, bound: &[SocketAddr]) -> String {
    let listener = &config.listeners[config.advertised_listener()];
    let bound = bound[config.advertised_listener()];
    let host = match &config.advertised_host {
        Some(advertised) => advertised.clone(),
        None if bound.ip().is_unspecified() => ferrule_machine::host_name(),
        None => listener.host.clone(),
    };
    let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
    format!("{host}:{}", config.advertised_port.unwrap_or(bound.port()))
}
