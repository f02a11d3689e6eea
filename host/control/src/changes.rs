//! Changing connectors.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::{ConnectorConfig, Level, Resolved, Result};
use ferrule_store::{Author, DeletedConnector, StoredConnector, TargetState};
use ferrule_task::{State, Status};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::connectors::{ConnectorInfo, ConnectorStatus};

#[async_trait]
pub trait Changes: Send + Sync {
    async fn put(&self, change: ConfigChange, if_exists: IfExists) -> Result<Saved>;

    /// Begins a change that depends on the current config.
    async fn edit<'a>(&'a self, name: &str) -> Result<Edit<'a>>;

    /// The connector's offsets stay, and its last config is kept among the deleted configs.
    async fn delete(&self, name: &str) -> Result<()>;

    /// Keeps a config that an edit has replaced among the deleted configs.
    async fn keep_replaced_config(&self, replaced: DeletedConnector) -> Result<()>;

    async fn forget_deleted_config(&self, name: &str, deleted_at_ms: i64) -> Result<()>;

    /// Returns once the target is stored. The tasks may follow later.
    async fn set_target(&self, name: &str, target: TargetState) -> Result<()>;

    /// Returns once no task of a stopped or deleted connector runs on any worker.
    async fn await_tasks_stopped(&self, name: &str) -> Result<()>;

    /// Restarts the connector without its tasks.
    async fn restart_connector(&self, name: &str) -> Result<()>;

    async fn restart_task(&self, name: &str, task: i32) -> Result<()>;

    /// Returns at once, with a status in which all that will be restarted is `RESTARTING`. Returns `None` if there is
    /// no such connector.
    async fn restart(&self, name: &str, restart: Restart) -> Result<Option<ConnectorStatus>>;

    async fn reset_active_topics(&self, name: &str) -> Result<()>;

    /// Sets a log level on the other workers that run now.
    async fn broadcast_log_level(&self, logger: &str, level: Level) -> Result<()>;

    /// Lists what this worker has started, or has tried to start.
    fn reloadable(&self) -> Vec<Reloadable>;
}

/// A config that has passed validation.
pub struct ConfigChange {
    pub name: String,
    pub config: ConnectorConfig,
    /// This applies only if the connector is new.
    pub initial_state: TargetState,
    pub author: Author,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Replace,
    Refuse,
}

pub struct Saved {
    pub is_new: bool,
    pub info: ConnectorInfo,
}

type Save<'a> = Box<dyn FnOnce(ConfigChange) -> BoxFuture<'a, Result<Saved>> + Send + 'a>;

/// `save` never overwrites a change that was made after `current` was read: either that change waits, or `save` fails.
pub struct Edit<'a> {
    pub current: StoredConnector,
    pub save: Save<'a>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub include_tasks: bool,
    pub only_failed: bool,
}

impl Restart {
    pub fn includes_connector(&self, status: &Status) -> bool {
        !self.only_failed || status.state == State::Failed
    }

    pub fn includes_task(&self, status: &Status) -> bool {
        self.include_tasks && self.includes_connector(status)
    }
}

/// A connector or task that is restarted when its secrets change.
pub struct Reloadable {
    pub stored: Arc<StoredConnector>,
    /// The config at the last attempt to start, if its placeholders could be read.
    pub resolved: Option<Arc<Resolved>>,
    pub restart: Box<dyn FnOnce() + Send>,
}
