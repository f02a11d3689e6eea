//! A connector's config, resolved into what its tasks run with.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::Error;
use ferrule_model::config::{HIDDEN, KeyType, Problem, Settings, trim};
use ferrule_model::plugin::{PluginKind, Position};
use ferrule_sandbox::{Environment, Fault, Grants, Instance, Limits, Log, Plugin, PositionReader, Usage};
use ferrule_store::Store;
use tracing::Level;

use crate::config::keys;
use crate::config::transforms::{TransformKind, TransformSpec};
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
    /// Each with what it is granted by its own keys.
    pub transforms: Vec<(TransformSpec, Arc<Grants>)>,
    pub grants: Arc<Grants>,
    /// The values of password keys.
    secrets: Arc<[String]>,
    limits: Limits,
}

impl Worker {
    /// Also adds the plugin's passwords to `secrets`.
    async fn grants(&self, plugin: &Plugin, config: Settings, secrets: &mut Vec<String>) -> Result<Grants, Problem> {
        let broken = |error: &dyn std::fmt::Display| Problem::new(keys::CLASS, error.to_string());
        let (policy, keys) = (self.policy.clone(), plugin.keys().await.map_err(|fault| broken(&fault))?.to_vec());
        let passwords =
            keys.iter().filter(|key| key.key_type == KeyType::Password).filter_map(|key| config.get(&key.name));
        secrets.extend(passwords.map(|password| trim(password).to_owned()).filter(|password| !password.is_empty()));
        tokio::task::spawn_blocking(move || Grants::derive(policy, &keys, &config))
            .await
            .map_err(|error| broken(&error))?
    }

    /// The config has passed its definitions.
    pub(crate) async fn deploy(&self, plugin: Arc<Plugin>, config: Settings) -> Result<Deployment, Problem> {
        let mut secrets = Vec::new();
        let mut grants = self.grants(&plugin, keys::for_grants(&config, plugin.kind), &mut secrets).await?;
        let mut transforms = Vec::new();
        for spec in self.transform_specs(&config).await? {
            let own = match &spec.kind {
                TransformKind::Standard(_) => Grants::none(self.policy.clone()),
                TransformKind::Plugin(plugin) => (self.grants(plugin, spec.settings.clone(), &mut secrets).await)
                    .map_err(|Problem { key, message }| Problem::new(format!("{}{key}", spec.prefix), message))?,
            };
            transforms.push((spec, own.into()));
        }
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
            transforms,
            grants: grants.into(),
            secrets: secrets.into(),
            limits: Limits { memory_bytes, call_time: Duration::from_millis(call_ms) },
            config,
        })
    }
}

impl Deployment {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(|value| trim(value))
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn dead_letter_topic(&self) -> Option<&str> {
        self.get(keys::DEAD_LETTER_TOPIC).filter(|topic| !topic.is_empty())
    }

    /// For text from a plugin, which should hold no password but may.
    pub fn redact(&self, text: &str) -> String {
        redact(&self.secrets, text)
    }

    /// An instance for a call outside any task.
    pub async fn instantiate(&self, worker: &Worker) -> Result<Instance, Fault> {
        self.instantiate_plugin(worker, &self.plugin, &self.grants).await
    }

    async fn instantiate_plugin(
        &self,
        worker: &Worker,
        plugin: &Plugin,
        grants: &Arc<Grants>,
    ) -> Result<Instance, Fault> {
        let span = tracing::info_span!("connector", name = %self.name);
        plugin.instantiate(self.environment(worker, plugin, grants, Arc::default(), span)).await
    }

    /// What the connector's plugin and its transforms' find wrong with their settings.
    pub async fn objections(&self, worker: &Worker) -> Result<Vec<Problem>, Fault> {
        let mut problems = self.instantiate(worker).await?.validate(&self.guest_config).await?;
        for (spec, grants) in &self.transforms {
            if let TransformKind::Plugin(plugin) = &spec.kind {
                let own =
                    self.instantiate_plugin(worker, plugin, grants).await?.validate(&spec.guest_settings()).await?;
                problems.extend(
                    own.into_iter()
                        .map(|Problem { key, message }| Problem::new(format!("{}{key}", spec.prefix), message)),
                );
            }
        }
        problems.iter_mut().for_each(|problem| problem.message = self.redact(&problem.message));
        Ok(problems)
    }

    pub fn environment(
        &self,
        worker: &Worker,
        plugin: &Plugin,
        grants: &Arc<Grants>,
        usage: Arc<Usage>,
        span: tracing::Span,
    ) -> Environment {
        let (loggers, class, secrets) = (worker.loggers.clone(), plugin.class.clone(), self.secrets.clone());
        let log: Log = Arc::new(move |level, message| {
            if !loggers.is_enabled(&class, level) {
                return;
            }
            // Indented, so that a plugin cannot pass its text off as a line of the worker's.
            let message = redact(&secrets, message).replace('\r', "").replace('\n', "\n\t");
            match level {
                Level::ERROR => tracing::error!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::WARN => tracing::warn!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::INFO => tracing::info!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::DEBUG => tracing::debug!(target: PLUGIN_TARGET, parent: &span, "{message}"),
                Level::TRACE => tracing::trace!(target: PLUGIN_TARGET, parent: &span, "{message}"),
            }
        });
        let positions = Arc::new(StoredPositions { store: worker.store.clone(), connector: self.name.clone() });
        let positions = (plugin.kind == PluginKind::Source).then_some(positions as _);
        Environment { grants: grants.clone(), limits: self.limits, log, usage, positions }
    }
}

fn redact(secrets: &[String], text: &str) -> String {
    secrets.iter().fold(text.into(), |text: String, secret| text.replace(secret, HIDDEN))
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
