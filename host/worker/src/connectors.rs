//! What can be asked of and done to a connector. Changes to one connector happen one at a time.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::config::{HIDDEN, KeyType, Settings};
use ferrule_model::plugin::PluginKind;

use ferrule_store::{StoredConnector, TargetState};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::config::keys::{self, CLASS, NAME, PLUGIN_VERSION};
use crate::config::providers::Resolved;
use crate::config::{ConnectorConfig, NewConnector, SentConfig};
use crate::deployment::Deployment;
use crate::lifecycle::Renew;
use crate::task::Task;
use crate::{ConnectorStatus, Result, State, Status, Worker, WorkerError, detached};

const MAX_CONNECTORS: usize = 10_000;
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

    async fn store(&self, config: ConnectorConfig, target: TargetState) -> Result<()> {
        let stored = StoredConnector { name: self.name.clone(), config, target };
        self.worker.store.put_connector(stored.clone()).await?;
        match &mut *self.connector.view.lock() {
            Some(view) => view.stored = stored.into(),
            none => *none = Some(stored.into()),
        }
        Ok(())
    }

    /// Stores a config, and says whether the connector is new.
    async fn put(&self, config: ConnectorConfig, initial_state: TargetState) -> Result<(bool, ConnectorInfo)> {
        let target = self.view().ok().map(|view| view.stored.target);
        self.store(config, target.unwrap_or(initial_state)).await?;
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

#[derive(Clone, Copy, Debug)]
pub struct Restart {
    pub include_tasks: bool,
    pub only_failed: bool,
}

fn not_found(name: &str) -> WorkerError {
    WorkerError::NotFound(format!("Connector {name} not found"))
}

impl Worker {
    pub fn connector_names(&self) -> Vec<String> {
        let connectors = self.connectors.read();
        connectors
            .iter()
            .filter(|(_, connector)| connector.view.lock().is_some())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(crate) fn view(&self, name: &str) -> Result<View> {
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

    fn describe(&self, view: &View) -> ConnectorInfo {
        let StoredConnector { name, config, .. } = (*view.stored).clone();
        ConnectorInfo { name, config, task_count: view.tasks.len(), kind: self.plugin_of(view).map(|(kind, _)| kind) }
    }

    pub fn info(&self, name: &str) -> Result<ConnectorInfo> {
        Ok(self.describe(&self.view(name)?))
    }

    pub fn status(&self, name: &str) -> Result<ConnectorStatus> {
        let view =
            self.view(name).map_err(|_| WorkerError::NotFound(format!("No status found for connector {name}")))?;
        let (kind, version) = self.plugin_of(&view).unzip();
        let tasks = view.tasks.iter().map(|task| task.status()).collect();
        Ok(ConnectorStatus { name: name.into(), kind, connector: Status { version, ..view.status }, tasks })
    }

    /// For those who may only read: hides the values of a config's password keys, and passwords in its URLs.
    pub async fn hide_passwords<'a>(&self, name: &str, config: impl IntoIterator<Item = (&'a String, &'a mut String)>) {
        let stored = self.view(name).map(|view| view.settings()).unwrap_or_default();
        let mut passwords = Vec::new();
        let transforms = stored.iter().filter_map(|(key, class)| {
            Some((key.strip_suffix("type").filter(|prefix| prefix.starts_with("transforms."))?, class))
        });
        for (prefix, class) in
            stored.get(CLASS).map(|class| ("", class)).into_iter().chain(transforms).collect::<Vec<_>>()
        {
            let defined = self.plugin_keys(class, "").await.unwrap_or_default().into_iter();
            passwords.extend(
                defined.filter(|key| key.key_type == KeyType::Password).map(|key| format!("{prefix}{}", key.name)),
            );
        }
        for (key, value) in config {
            let has_login =
                value.contains("://") && (value.contains('@') || value.to_ascii_lowercase().contains("password="));
            if has_login || keys::looks_secret(key) || passwords.contains(key) {
                *value = HIDDEN.into();
            }
        }
    }

    pub fn task_configs(&self, name: &str) -> Result<Vec<Settings>> {
        let view = self.view(name)?;
        Ok(view.tasks.iter().map(|task| task.shown_config()).collect())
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

    pub async fn create(self: &Arc<Self>, new: NewConnector) -> Result<ConnectorInfo> {
        let config = self.validated(new.config).await?;
        let turn = self.request_turn(&new.name).await?;
        if turn.view().is_ok() {
            return Err(WorkerError::Conflict(format!("Connector {} already exists", new.name)));
        }
        Ok(detached(async move { turn.put(config, new.initial_state).await }).await?.1)
    }

    /// Also says whether the connector is new.
    pub async fn put_config(self: &Arc<Self>, name: &str, config: SentConfig) -> Result<(bool, ConnectorInfo)> {
        let config = self.validated(config.named(name)?).await?;
        let turn = self.request_turn(name).await?;
        detached(async move { turn.put(config, TargetState::Started).await }).await
    }

    /// A connector file replaces the stored config of its name.
    pub(crate) async fn put_file(self: &Arc<Self>, new: NewConnector) -> Result<()> {
        let config = self.validated(new.config).await?;
        self.turn(&new.name).await?.put(config, new.initial_state).await.map(drop)
    }

    pub async fn patch_config(self: &Arc<Self>, name: &str, patch: SentConfig) -> Result<ConnectorInfo> {
        let turn = self.request_turn(name).await?;
        let mut merged = SentConfig::from(turn.view()?.stored.config.clone());
        let keeps_name = !patch.0.contains_key(NAME);
        merged.0.extend(patch.0);
        merged.0.retain(|_, value| value.is_some());
        let config = self.validated(if keeps_name { merged } else { merged.named(name)? }).await?;
        Ok(detached(async move { turn.put(config, TargetState::Started).await }).await?.1)
    }

    /// The connector's offsets stay.
    pub async fn delete(self: &Arc<Self>, name: &str) -> Result<()> {
        let turn = self.request_turn(name).await?;
        turn.view()?;
        detached(async move {
            turn.worker.store.delete_connector(&turn.name).await?;
            turn.remove_tasks().await;
            *turn.connector.view.lock() = None;
            tracing::info!(connector = turn.name, "deleted");
            Ok(())
        })
        .await
    }

    /// Returns once the target is stored, and for a stop once the tasks have stopped.
    pub async fn set_target(self: &Arc<Self>, name: &str, target: TargetState) -> Result<()> {
        let turn = self.request_turn(name).await?;
        let view = turn.view().map_err(|_| WorkerError::NotFound(format!("Unknown connector {name}")))?;
        if view.stored.target == target {
            return Ok(());
        }
        detached(async move {
            turn.store(view.stored.config.clone(), target).await?;
            if target == TargetState::Started {
                tokio::spawn(async move { turn.follow_target().await });
            } else {
                turn.follow_target().await;
            }
            Ok(())
        })
        .await
    }

    /// Restarts the connector alone, and waits for that.
    pub async fn restart_connector(self: &Arc<Self>, name: &str) -> Result<()> {
        let turn = self.request_turn(name).await?;
        turn.view()?;
        detached(async move {
            turn.reconcile(Renew::Connector).await;
            Ok(())
        })
        .await
    }

    /// Returns at once, with those that will be restarted marked so.
    pub async fn restart(self: &Arc<Self>, name: &str, restart: Restart) -> Result<ConnectorStatus> {
        let turn = self.request_turn(name).await?;
        let view = turn.view().map_err(|_| WorkerError::NotFound(format!("Unknown connector: {name}")))?;
        let chosen = |status: &Status| !restart.only_failed || status.state == State::Failed;
        let connector = chosen(&view.status);
        let tasks: Vec<_> =
            view.tasks.into_iter().filter(|task| restart.include_tasks && chosen(&task.status())).collect();
        tasks.iter().for_each(|task| task.mark_restarting());
        if connector {
            turn.update(|view| view.status.state = State::Restarting);
        }
        let status = self.status(name);
        tokio::spawn(async move {
            if connector {
                turn.reconcile(Renew::Connector).await;
            }
            turn.restart_tasks(&tasks).await;
        });
        status
    }

    pub async fn restart_task(self: &Arc<Self>, name: &str, id: i32) -> Result<()> {
        let turn = self.request_turn(name).await?;
        let task = usize::try_from(id).ok().and_then(|id| turn.view().ok()?.tasks.get(id).cloned());
        turn.view()?;
        let task = task.ok_or_else(|| WorkerError::NotFound(format!("Task {name}-{id} not found")))?;
        detached(async move {
            task.mark_restarting();
            turn.restart_tasks(&[task]).await;
            Ok(())
        })
        .await
    }
}
