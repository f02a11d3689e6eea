//! Reading connectors. Nothing here waits for a change in progress.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::{ConnectorConfig, Resolved, Result, WorkerError};
use ferrule_deploy::Deployment;
use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::Plugin;
use ferrule_store::{DeletedConnector, History, StoredConnector, TargetState};
use ferrule_task::{Command, Status, Task};

use crate::services::Services;

pub const MAX_CONNECTORS: usize = 10_000;
/// The limit on pairs of a connector and a topic that it has used.
pub const MAX_TRACKED_TOPICS: usize = 500_000;

#[async_trait]
pub trait Connectors: Send + Sync {
    fn names(&self) -> Vec<String>;

    fn view(&self, name: &str) -> Result<ConnectorView>;

    /// Returns `None` if no worker has the connector's plugin.
    fn kind_of(&self, view: &ConnectorView) -> Option<PluginKind>;

    fn info(&self, name: &str) -> Result<ConnectorInfo>;

    /// Returns `None` if there is no such connector.
    fn status(&self, name: &str) -> Option<ConnectorStatus>;

    /// Secrets are shown as their placeholders.
    fn task_configs(&self, name: &str) -> Result<Vec<Settings>>;

    /// Returns the current config, and the stored revisions.
    async fn history(&self, name: &str) -> Result<(Option<ConnectorConfig>, History)>;

    /// Returns the last configs that are kept of deleted connectors.
    async fn deleted_configs(&self) -> Result<Vec<DeletedConnector>>;

    fn active_topics(&self, name: &str) -> Vec<String>;
}

/// A connector as it is now, with what runs of it on this worker.
#[derive(Clone)]
pub struct ConnectorView {
    pub stored: Arc<StoredConnector>,
    /// The deployment that the tasks were last generated from, if this worker keeps it.
    pub deployment: Option<Arc<Deployment>>,
    pub tasks: Vec<Arc<Task>>,
}

impl ConnectorView {
    /// Makes the view of a connector of which nothing runs.
    pub fn idle(stored: impl Into<Arc<StoredConnector>>) -> Self {
        Self { stored: stored.into(), deployment: None, tasks: Vec::new() }
    }

    pub fn settings(&self) -> Settings {
        self.stored.config.clone().into_iter().collect()
    }

    /// Returns the plugin that the connector runs, or would run on this worker.
    pub fn plugin(&self, services: &Services) -> Option<Arc<Plugin>> {
        let config = &self.stored.config;
        match &self.deployment {
            Some(deployment) => Some(deployment.plugin.clone()),
            None => services.deployer.plugins.loaded_connector(|key| config.get(key)),
        }
    }

    /// Returns the config that the connector's tasks run with, or would run with.
    pub async fn resolved(&self, services: &Services) -> Result<Arc<Resolved>> {
        match &self.deployment {
            Some(deployment) if deployment.resolved.written == self.settings() => Ok(deployment.resolved.clone()),
            _ => services.resolve(self.settings()).await,
        }
    }
}

pub struct ConnectorInfo {
    pub name: String,
    pub config: ConnectorConfig,
    pub task_count: usize,
    pub kind: Option<PluginKind>,
}

pub struct ConnectorStatus {
    pub name: String,
    pub kind: Option<PluginKind>,
    pub connector: Status,
    /// The index is the task's id.
    pub tasks: Vec<Status>,
}

/// What a connector's tasks are told to do. Those of a stopped connector stay paused until they are removed.
pub fn command_for(target: TargetState) -> Command {
    if target == TargetState::Started { Command::Run } else { Command::Pause }
}

pub fn not_found(name: &str) -> WorkerError {
    WorkerError::NotFound(format!("Connector {name} not found"))
}

/// Connect has these words for pausing, resuming or stopping a connector that does not exist.
pub fn unknown_connector(name: &str) -> WorkerError {
    WorkerError::NotFound(format!("Unknown connector {name}"))
}

pub fn task_not_found(name: &str, task: i32) -> WorkerError {
    WorkerError::NotFound(format!("Task {name}-{task} not found"))
}

pub fn already_exists(name: &str) -> WorkerError {
    WorkerError::Conflict(format!("Connector {name} already exists"))
}
