//! Starting and stopping the control plane, and reading from it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::{ConnectorConfig, Result, WorkerConfig};
use ferrule_control::{
    ConnectorInfo, ConnectorStatus, ConnectorView, Connectors, ControlPlane, Services, SourcePositions, Storage,
};
use ferrule_deploy::DeployHost;
use ferrule_model::config::{Settings, trim};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::PositionReader;
use ferrule_store::{DeadLetterPartition, DeletedConnector, HandledLetters, History, Note, Store, StoredConnector};
use futures_util::future::join_all;

use crate::java_offsets;
use crate::lifecycle::{LockedConnector, PluginLookup};
use crate::registry::Registry;

pub struct Standalone {
    pub(crate) registry: Arc<Registry>,
}

/// The store records this name, so that its offsets are never used with the other kind of topics.
fn topics_kind(config: &WorkerConfig) -> &'static str {
    if config.embedded.is_some() { "embedded" } else { "Kafka" }
}

/// Checks that the store belongs to this kind of topics, and returns its connectors.
pub async fn load_connectors(config: &WorkerConfig, store: &Store) -> Result<Vec<StoredConnector>, String> {
    let known_cluster = store.claim_mode(topics_kind(config)).await.map_err(|error| error.to_string())?;
    // The Kafka cluster is recorded after this and before any task starts, so the import happens only once.
    if let Some(file) = config.settings.get("offset.storage.file.filename").filter(|_| known_cluster.is_none()) {
        java_offsets::import(Path::new(trim(file)), store).await?;
    }
    store.connectors().await.map_err(|error| error.to_string())
}

impl Standalone {
    pub fn new(services: Arc<Services>, store: Store, connectors: Vec<StoredConnector>) -> Self {
        let registry = Arc::new(Registry::new(services, store, connectors));
        let weak = Arc::downgrade(&registry);
        let groups = move || weak.upgrade().map(|registry| registry.consumer_groups()).unwrap_or_default();
        registry.services.topics.set_groups_in_use(Box::new(groups));
        Self { registry }
    }
}

#[async_trait]
impl ControlPlane for Standalone {
    async fn start(&self, kafka_cluster_id: String, replaced: &[String]) -> Result<(), String> {
        let Registry { services, store, .. } = &*self.registry;
        let claimed = store.claim_cluster(topics_kind(&services.config), kafka_cluster_id.clone()).await;
        claimed.map_err(|error| error.to_string())?;
        let _ = services.kafka_cluster_id.set(kafka_cluster_id);
        for name in self.names().iter().filter(|name| !replaced.contains(name)) {
            let connector = LockedConnector::lock(&self.registry, name).await;
            tokio::spawn(async move { connector.reconcile(PluginLookup::ForAllTasks).await });
        }
        Ok(())
    }

    async fn failure(&self) -> String {
        self.registry.store.failure().await.to_string()
    }

    async fn shut_down(&self) {
        let stop =
            |name: String| async move { LockedConnector::lock(&self.registry, &name).await.remove_tasks().await };
        let stop_all = join_all(self.names().into_iter().map(stop));
        // A change in progress may hold its connector's lock for as long as a stop takes.
        let _ = tokio::time::timeout(self.registry.services.config.stop_timeout * 2, stop_all).await;
    }

    fn describe(&self) -> String {
        let config = &self.registry.services.config;
        format!("with {} topics and its data in {}", topics_kind(config), config.data_dir.display())
    }
}

#[async_trait]
impl Connectors for Standalone {
    fn names(&self) -> Vec<String> {
        self.registry.names()
    }

    fn view(&self, name: &str) -> Result<ConnectorView> {
        Ok(self.registry.get(name)?.view)
    }

    fn kind_of(&self, view: &ConnectorView) -> Option<PluginKind> {
        view.plugin(&self.registry.services).map(|plugin| plugin.kind)
    }

    fn info(&self, name: &str) -> Result<ConnectorInfo> {
        self.registry.info(name)
    }

    fn status(&self, name: &str) -> Option<ConnectorStatus> {
        self.registry.status(name)
    }

    fn task_configs(&self, name: &str) -> Result<Vec<Settings>> {
        Ok(self.view(name)?.tasks.iter().map(|task| task.deployment.hide_secrets(&task.config)).collect())
    }

    async fn history(&self, name: &str) -> Result<(Option<ConnectorConfig>, History)> {
        Ok(self.registry.store.history(name).await?)
    }

    async fn deleted_configs(&self) -> Result<Vec<DeletedConnector>> {
        Ok(self.registry.store.deleted_connectors().await?)
    }

    fn active_topics(&self, name: &str) -> Vec<String> {
        let active = self.registry.active_topics.lock();
        let own = active.range((name.into(), String::new())..).take_while(|(connector, _)| connector == name);
        own.map(|(_, topic)| topic.clone()).collect()
    }
}

#[async_trait]
impl Storage for Standalone {
    fn source_positions(&self, connector: &str, _: &Settings) -> Box<dyn SourcePositions> {
        Box::new(self.registry.disk_positions(connector))
    }

    async fn dead_letter_notes(&self, dlq: &DeadLetterPartition, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>> {
        Ok(self.registry.store.notes(dlq, offsets).await?)
    }

    async fn handled_letters(&self, dlq: &DeadLetterPartition) -> Result<HandledLetters> {
        Ok(self.registry.store.handled_letters(dlq).await?)
    }

    async fn set_handled_letters(&self, dlq: DeadLetterPartition, handled: HandledLetters) -> Result<()> {
        Ok(self.registry.store.set_handled_letters(dlq, handled).await?)
    }

    async fn verification(&self, sink: &str) -> Result<Option<String>> {
        Ok(self.registry.store.verification(sink).await?)
    }

    async fn set_verification(&self, sink: &str, json: Option<String>) -> Result<()> {
        Ok(self.registry.store.set_verification(sink, json).await?)
    }

    fn keeps_secrets_in(&self, _topic: &str) -> bool {
        false
    }
}

impl DeployHost for Standalone {
    fn positions(&self, connector: &str, config: &Settings) -> Arc<dyn PositionReader> {
        self.registry.positions(connector, config)
    }
}
