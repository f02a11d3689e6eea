//! What can be asked of a connector. Changes to one connector happen one at a time.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;

use ferrule_store::{Author, StoredConnector, TargetState};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::config::ConnectorConfig;
use crate::config::keys::{CLASS, PLUGIN_VERSION};
use crate::config::providers::Resolved;
use crate::deployment::Deployment;
use crate::lifecycle::Renew;
use crate::task::Task;
use crate::{ConnectorStatus, Result, Status, Worker, WorkerError};

pub const MAX_CONNECTORS: usize = 10_000;
const STARTUP_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Connector {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// `None` until the connector is stored, and once it is deleted.
    view: Mutex<Option<View>>,
}

/// What requests read, without waiting for a change in progress.
#[derive(Clone)]
pub struct View {
    pub stored: Arc<StoredConnector>,
    pub status: Status,
    /// What the tasks were last generated from.
    pub deployment: Option<Arc<Deployment>>,
    /// The config at the last attempt to start, if its placeholders could be read.
    pub resolved: Option<Arc<Resolved>>,
    pub tasks: Vec<Arc<Task>>,
    /// Counts attempts to start, so that a retry that was overtaken does nothing.
    pub generation: u64,
}

impl View {
    pub fn settings(&self) -> Settings {
        self.stored.config.clone().into_iter().collect()
    }
}

impl From<StoredConnector> for View {
    fn from(stored: StoredConnector) -> Self {
        Self {
            stored: stored.into(),
            status: Status::default(),
            deployment: None,
            resolved: None,
            tasks: Vec::new(),
            generation: 0,
        }
    }
}

impl From<StoredConnector> for Connector {
    fn from(stored: StoredConnector) -> Self {
        Self { turn: Arc::default(), view: Mutex::new(Some(stored.into())) }
    }
}

/// The right to change one connector.
pub struct Turn {
    pub worker: Arc<Worker>,
    pub name: String,
    connector: Arc<Connector>,
    _alone: OwnedMutexGuard<()>,
}

impl Turn {
    pub fn view(&self) -> Result<View> {
        self.connector.view.lock().clone().ok_or_else(|| not_found(&self.name))
    }

    pub fn update(&self, change: impl FnOnce(&mut View)) {
        self.connector.view.lock().as_mut().map(change);
    }

    pub async fn store(&self, config: ConnectorConfig, target: TargetState, author: Author) -> Result<()> {
        let stored = StoredConnector { name: self.name.clone(), config, target };
        self.worker.home.disk()?.put_connector(stored.clone(), author).await?;
        match &mut *self.connector.view.lock() {
            Some(view) => view.stored = stored.into(),
            none => *none = Some(stored.into()),
        }
        Ok(())
    }

    pub fn forget(&self) {
        *self.connector.view.lock() = None;
    }

    /// Stores a config, and says whether the connector is new.
    pub async fn put(
        &self,
        config: ConnectorConfig,
        initial_state: TargetState,
        author: Author,
    ) -> Result<(bool, ConnectorInfo)> {
        let target = self.view().ok().map(|view| view.stored.target);
        self.store(config, target.unwrap_or(initial_state), author).await?;
        self.reconcile(Renew::Plugin).await;
        Ok((target.is_none(), self.worker.describe(&self.view()?)))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut connectors = self.worker.connectors.write();
        let listed = connectors.get(&self.name).is_some_and(|listed| Arc::ptr_eq(listed, &self.connector));
        if listed && self.connector.view.lock().is_none() {
            connectors.remove(&self.name);
        }
    }
}

#[derive(Clone, Debug)]
pub struct ConnectorInfo {
    pub name: String,
    pub config: ConnectorConfig,
    pub task_count: usize,
    pub kind: Option<PluginKind>,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Restart {
    pub include_tasks: bool,
    pub only_failed: bool,
}

pub fn not_found(name: &str) -> WorkerError {
    WorkerError::NotFound(format!("Connector {name} not found"))
}

impl Worker {
    pub fn connector_names(&self) -> Vec<String> {
        if let Some(cluster) = self.cluster() {
            return cluster.connector_names();
        }
        let connectors = self.connectors.read();
        connectors
            .iter()
            .filter(|(_, connector)| connector.view.lock().is_some())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(crate) fn view(&self, name: &str) -> Result<View> {
        if let Some(cluster) = self.cluster() {
            return cluster.view(name).ok_or_else(|| not_found(name));
        }
        self.connectors
            .read()
            .get(name)
            .and_then(|connector| connector.view.lock().clone())
            .ok_or_else(|| not_found(name))
    }

    /// The kind and version of the plugin that the connector runs, or would.
    pub(crate) fn plugin_of(&self, view: &View) -> Option<(PluginKind, String)> {
        let config = &view.stored.config;
        let running = view.deployment.as_ref().map(|deployment| deployment.plugin.clone());
        let plugin = running.or_else(|| self.find_connector(config.get(CLASS), config.get(PLUGIN_VERSION)).ok())?;
        Some((plugin.kind, plugin.version.to_string()))
    }

    pub(crate) fn kind_of(&self, view: &View) -> Option<PluginKind> {
        self.plugin_of(view).map(|(kind, _)| kind).or_else(|| self.cluster()?.kind_of(&view.stored))
    }

    fn describe(&self, view: &View) -> ConnectorInfo {
        let StoredConnector { name, config, .. } = (*view.stored).clone();
        let task_count = self.cluster().map_or(view.tasks.len(), |cluster| cluster.task_count(&name));
        ConnectorInfo { name, config, task_count, kind: self.kind_of(view) }
    }

    pub fn info(&self, name: &str) -> Result<ConnectorInfo> {
        Ok(self.describe(&self.view(name)?))
    }

    pub fn status(&self, name: &str) -> Result<ConnectorStatus> {
        let view =
            self.view(name).map_err(|_| WorkerError::NotFound(format!("No status found for connector {name}")))?;
        if let Some((connector, tasks)) = self.cluster().map(|cluster| cluster.statuses(name)) {
            return Ok(ConnectorStatus { name: name.into(), kind: self.kind_of(&view), connector, tasks });
        }
        let (kind, version) = self.plugin_of(&view).unzip();
        let tasks = view.tasks.iter().map(|task| task.status()).collect();
        Ok(ConnectorStatus { name: name.into(), kind, connector: Status { version, ..view.status }, tasks })
    }

    pub fn task_configs(&self, name: &str) -> Result<Vec<Settings>> {
        let view = self.view(name)?;
        let own = || view.tasks.iter().map(|task| task.deployment.shown(&task.config)).collect();
        Ok(self.cluster().map_or_else(own, |cluster| cluster.task_configs(name)))
    }

    pub(crate) async fn turn(self: &Arc<Self>, name: &str) -> Result<Turn> {
        loop {
            let connector = {
                let mut connectors = self.connectors.write();
                if connectors.len() >= MAX_CONNECTORS && !connectors.contains_key(name) {
                    return Err(WorkerError::Invalid(format!("A worker runs at most {MAX_CONNECTORS} connectors")));
                }
                connectors.entry(name.into()).or_default().clone()
            };
            let alone = connector.turn.clone().lock_owned().await;
            // It may have been deleted while this waited.
            if self.connectors.read().get(name).is_some_and(|listed| Arc::ptr_eq(listed, &connector)) {
                return Ok(Turn { worker: self.clone(), name: name.into(), connector, _alone: alone });
            }
        }
    }

    /// A turn for a request, which waits for the worker's start.
    pub(crate) async fn request_turn(self: &Arc<Self>, name: &str) -> Result<Turn> {
        if !self.is_ready(STARTUP_WAIT).await {
            return Err(WorkerError::Unavailable(
                "The worker is still starting. Its log says what it waits for".into(),
            ));
        }
        let turn = self.turn(name).await?;
        if self.stopping.is_cancelled() {
            return Err(WorkerError::Unavailable("The worker is shutting down".into()));
        }
        Ok(turn)
    }
}
