//! A plugin under test, with the config and the grants that it runs under.

use std::sync::Arc;
use std::time::Duration;

use ferrule_config::keys;
use ferrule_model::config::{Config, Key, Settings};
use ferrule_sandbox::{Environment, Fault, Grants, Instance, Limits, Plugin, Policy, PositionReader};

use crate::verdict::{Outcome, Verdict};

/// These are a worker's defaults.
const LIMITS: Limits = Limits { memory_bytes: 256 << 20, call_time: Duration::from_secs(10) };

pub struct TestedPlugin {
    pub connector_config: Settings,
    /// The config of the connector's one task, or that of the transform.
    pub task_config: Settings,
    pub plugin: Arc<Plugin>,
    grants: Arc<Grants>,
}

impl TestedPlugin {
    pub async fn new(
        plugin: Arc<Plugin>,
        policy: Arc<Policy>,
        keys: &[Key],
        written: Settings,
    ) -> Result<Self, Verdict> {
        let unusable = |reason: &str| Verdict::NotRun(format!("{reason} Give a connector file for this plugin"));
        Config::new(keys, written.clone()).map_err(|error| unusable(&error.message))?;
        let grants = Grants::derive(policy, keys, &keys::for_grants(&written, plugin.kind));
        let grants = grants.map_err(|problem| unusable(&problem.message))?.into();
        let config = keys::for_guest(&written);
        let mut tested = Self { connector_config: config.clone(), task_config: config, plugin, grants };
        if let Some(problem) = tested.instantiate(None).await?.validate(&tested.connector_config).await?.first() {
            return Err(unusable(&format!("The plugin objects to {}: {}.", problem.key, problem.message)));
        }
        if tested.plugin.kind.is_connector() {
            let configs = tested.instantiate(None).await?.task_configs(&tested.connector_config, 1).await?;
            let not_one = |all: Vec<_>| Verdict::Failed(format!("with tasks.max=1 it asks for {} tasks", all.len()));
            [tested.task_config] = configs.try_into().map_err(not_one)?;
        }
        Ok(tested)
    }

    pub async fn gives_warnings(&self) -> Outcome {
        let warnings = self.instantiate(None).await?.warnings(&self.connector_config).await?;
        Ok(format!("it has {} for this config", warnings.len()))
    }

    pub async fn instantiate(&self, positions: Option<Arc<dyn PositionReader>>) -> Result<Instance, Fault> {
        let grants = self.grants.clone();
        let log = Arc::new(|_, _: &str| ());
        self.plugin.instantiate(Environment { grants, limits: LIMITS, log, usage: Arc::default(), positions }).await
    }
}
