//! The worker's connectors in memory, and the store behind them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrule_config::{Resolved, Result, keys};
use ferrule_control::{ConnectorInfo, ConnectorStatus, ConnectorView, MAX_CONNECTORS, Services, not_found};
use ferrule_deploy::DeployHost;
use ferrule_model::config::Settings;
use ferrule_sandbox::PositionReader;
use ferrule_store::{Store, StoredConnector};
use ferrule_task::Status;
use ferrule_topics::Subscription;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::positions::DiskPositions;

pub struct Registry {
    pub services: Arc<Services>,
    pub store: Store,
    /// Only the holder of a connector's lock changes its entry.
    pub connectors: RwLock<BTreeMap<String, Connector>>,
    /// This has a permit for each connector that may still be created.
    pub free_slots: Semaphore,
    /// Each pair is a connector and a topic that it has used.
    pub active_topics: Mutex<BTreeSet<(String, String)>>,
}

#[derive(Clone)]
pub struct Connector {
    pub view: ConnectorView,
    pub status: Status,
    /// The config at the last attempt to start, if its placeholders could be read.
    pub resolved: Option<Arc<Resolved>>,
    /// This counts the attempts to start, so that a retry does nothing after a later attempt.
    pub attempts: u64,
}

impl Connector {
    pub fn new(stored: StoredConnector) -> Self {
        Self { view: ConnectorView::idle(stored), status: Status::default(), resolved: None, attempts: 0 }
    }
}

impl Registry {
    pub fn new(services: Arc<Services>, store: Store, stored: Vec<StoredConnector>) -> Self {
        let free_slots = Semaphore::new(MAX_CONNECTORS.saturating_sub(stored.len()));
        let connectors = stored.into_iter().map(|stored| (stored.name.clone(), Connector::new(stored))).collect();
        Self { services, store, connectors: RwLock::new(connectors), free_slots, active_topics: Mutex::default() }
    }

    pub fn names(&self) -> Vec<String> {
        self.connectors.read().keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Connector> {
        self.connectors.read().get(name).cloned().ok_or_else(|| not_found(name))
    }

    pub fn info(&self, name: &str) -> Result<ConnectorInfo> {
        let view = self.get(name)?.view;
        let kind = view.plugin(&self.services).map(|plugin| plugin.kind);
        Ok(ConnectorInfo { name: name.into(), config: view.stored.config.clone(), task_count: view.tasks.len(), kind })
    }

    pub fn status(&self, name: &str) -> Option<ConnectorStatus> {
        let Connector { view, status, .. } = self.get(name).ok()?;
        let plugin = view.plugin(&self.services);
        Some(ConnectorStatus {
            name: name.into(),
            kind: plugin.as_ref().map(|plugin| plugin.kind),
            connector: Status { version: plugin.map(|plugin| plugin.version.to_string()), ..status },
            tasks: view.tasks.iter().map(|task| task.status()).collect(),
        })
    }

    pub fn disk_positions(&self, connector: &str) -> DiskPositions {
        DiskPositions { store: self.store.clone(), connector: connector.into() }
    }

    /// Lists the consumer groups for which embedded topics must keep records, each with its subscription if that is
    /// known.
    pub fn consumer_groups(&self) -> Vec<(String, Option<Subscription>)> {
        let group = |Connector { view, resolved, .. }: Connector| {
            let written = view.settings();
            let resolved = resolved.filter(|resolved| resolved.written == written);
            let has_placeholder = |key| written.get(key).is_some_and(|value| value.contains("${"));
            let is_unknown = resolved.is_none() && [keys::TOPICS, keys::TOPICS_REGEX].into_iter().any(has_placeholder);
            let config = resolved.as_ref().map_or(&written, |resolved| &resolved.settings);
            let subscription = keys::subscription(config).ok().filter(|_| !is_unknown);
            (self.services.config.consumer_group(&view.stored.name, config), subscription)
        };
        let connectors = Vec::from_iter(self.connectors.read().values().cloned());
        connectors.into_iter().map(group).collect()
    }
}

impl DeployHost for Registry {
    fn positions(&self, connector: &str, _: &Settings) -> Arc<dyn PositionReader> {
        Arc::new(self.disk_positions(connector))
    }
}
