//! A connector's config, resolved into what its tasks run with.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::Error;
use ferrule_model::config::{Problem, Settings, trim};
use ferrule_model::plugin::Position;
use ferrule_sandbox::{Environment, Fault, Grants, Instance, Limits, Log, Plugin, PositionReader, Usage};
use ferrule_store::Store;
use tracing::Level;

use crate::config::keys;
use crate::loggers::PLUGIN_TARGET;
use crate::{Worker, flat_json};

/// For calls outside a task, which may wait on a network but keep a request waiting.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Deployment {
    pub name: String,
    pub plugin: Arc<Plugin>,
    pub config: Settings,
    pub guest_config: Settings,
    pub restart_limit: u32,
    grants: Arc<Grants>,
    limits: Limits,
}

impl Worker {
    /// The config has passed its definitions.
    pub(crate) async fn deploy(&self, plugin: Arc<Plugin>, config: Settings) -> Result<Deployment, Problem> {
        let broken = |error: &dyn std::fmt::Display| Problem::new(keys::CLASS, error.to_string());
        let plugin_keys = plugin.keys().await.map_err(|fault| broken(&fault))?.to_vec();
        let (policy, granting) = (self.policy.clone(), keys::for_grants(&config, plugin.kind));
        let derived = tokio::task::spawn_blocking(move || Grants::derive(policy, &plugin_keys, &granting)).await;
        let mut grants = derived.map_err(|error| broken(&error))??;
        // The bundled file connectors fall back to the console, as Kafka's do.
        grants.console |= plugin.file.is_none() && !config.contains_key("sandbox.console");

        let number = |key: &str| config.get(key).and_then(|value| trim(value).parse::<u64>().ok());
        let bounded = |name: &str, default: u64, max: u64| match number(&format!("sandbox.{name}")) {
            Some(value) if value > max => {
                let reason = format!("The worker's sandbox.max.{name} is {max}");
                Err(Problem::invalid(&format!("sandbox.{name}"), &value.to_string(), reason))
            }
            value => Ok(value.unwrap_or(default.min(max))),
        };
        let (default, max) = (self.config.limits, self.config.max_limits);
        let memory_bytes = bounded("memory.bytes", default.memory_bytes as u64, max.memory_bytes as u64)? as usize;
        let call_ms =
            bounded("call.timeout.ms", default.call_time.as_millis() as u64, max.call_time.as_millis() as u64)?;
        Ok(Deployment {
            name: config.get(keys::NAME).cloned().unwrap_or_default(),
            plugin,
            guest_config: keys::for_guest(&config),
            restart_limit: number("sandbox.restart.limit").map_or(self.config.restart_limit, |limit| limit as u32),
            grants: grants.into(),
            limits: Limits { memory_bytes, call_time: Duration::from_millis(call_ms) },
            config,
        })
    }
}

impl Deployment {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(|value| trim(value))
    }

    /// An instance for a call outside any task.
    pub async fn instantiate(&self, worker: &Worker) -> Result<Instance, Fault> {
        let span = tracing::info_span!("connector", name = %self.name);
        self.plugin.instantiate(self.environment(worker, Arc::default(), span)).await
    }

    pub fn environment(&self, worker: &Worker, usage: Arc<Usage>, span: tracing::Span) -> Environment {
        let (loggers, class) = (worker.loggers.clone(), self.plugin.class.clone());
        let log: Log = Arc::new(move |level, message| {
            if !loggers.is_enabled(&class, level) {
                return;
            }
            // Indented, so that a plugin cannot pass its text off as a line of the worker's.
            let message = message.replace('\r', "").replace('\n', "\n\t");
            match level {
                Level::ERROR => tracing::error!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::WARN => tracing::warn!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::INFO => tracing::info!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::DEBUG => tracing::debug!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::TRACE => tracing::trace!(target: PLUGIN_TARGET, parent: &span, "{message}"),
            }
        });
        let positions = Arc::new(StoredPositions { store: worker.store.clone(), connector: self.name.clone() });
        Environment { grants: self.grants.clone(), limits: self.limits, log, usage, positions: Some(positions) }
    }
}

pub async fn within_call_timeout<T>(call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = || Error::retriable(format!("the plugin gave no answer in {} s", CALL_TIMEOUT.as_secs()));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| late())?
}

struct StoredPositions {
    store: Store,
    connector: String,
}

#[async_trait]
impl PositionReader for StoredPositions {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error> {
        let partition = flat_json::respell(partition).map_err(Error::fatal)?;
        self.store.position(&self.connector, &partition).await.map_err(Error::fatal)
    }
}
