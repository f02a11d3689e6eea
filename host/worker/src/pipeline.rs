//! The part of a connector's config that lies between its plugin and its topics, resolved.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::config::{HIDDEN, KeyType, Problem, Settings, trim};
use ferrule_sandbox::{Environment, Grants, Limits, Log, Plugin, Usage};
use tracing::Level;

use crate::Worker;
use crate::config::keys;
use crate::config::providers::Resolved;
use crate::config::transforms::{TransformKind, TransformSpec};
use crate::loggers::PLUGIN_TARGET;
use crate::secrets::Secrets;

pub struct Pipeline {
    pub name: String,
    pub resolved: Arc<Resolved>,
    /// Each with what it is granted by its own keys.
    pub transforms: Vec<(TransformSpec, Arc<Grants>)>,
    /// What providers gave, and the values of password keys.
    secrets: Arc<Secrets>,
    limits: Limits,
}

impl Worker {
    /// Also adds the plugin's passwords to `secrets`.
    pub(crate) async fn grants(
        &self,
        plugin: &Plugin,
        config: Settings,
        secrets: &mut Secrets,
    ) -> Result<Grants, Problem> {
        let broken = |error: &dyn std::fmt::Display| Problem::new(keys::CLASS, error.to_string());
        let (policy, keys) = (self.policy.clone(), plugin.keys().await.map_err(|fault| broken(&fault))?.to_vec());
        let passwords =
            keys.iter().filter(|key| key.key_type == KeyType::Password).filter_map(|key| config.get(&key.name));
        passwords.for_each(|password| secrets.add(password, HIDDEN));
        tokio::task::spawn_blocking(move || Grants::derive(policy, &keys, &config))
            .await
            .map_err(|error| broken(&error))?
    }

    /// The config has passed its definitions. `passwords` are those of the connector's plugin.
    pub(crate) async fn pipeline(&self, resolved: Arc<Resolved>, passwords: &Secrets) -> Result<Pipeline, Problem> {
        let (config, mut secrets, mut transforms) = (&resolved.settings, resolved.secrets.clone(), Vec::new());
        secrets.include(passwords);
        secrets.include(&self.config.secrets);
        for spec in self.transform_specs(config).await? {
            let own = match &spec.kind {
                TransformKind::Standard(_) => Grants::none(self.policy.clone()),
                TransformKind::Plugin(plugin) => (self.grants(plugin, spec.settings.clone(), &mut secrets).await)
                    .map_err(|Problem { key, message }| Problem::new(format!("{}{key}", spec.prefix), message))?,
            };
            transforms.push((spec, own.into()));
        }
        let bounded = |name: &str, default: u64, max: u64| {
            let key = format!("sandbox.{name}");
            match config.get(&key).and_then(|value| trim(value).parse::<u64>().ok()) {
                Some(value) if value > max => {
                    Err(Problem::invalid(&key, &value.to_string(), format!("The worker's sandbox.max.{name} is {max}")))
                }
                value => Ok(value.unwrap_or(default.min(max))),
            }
        };
        let (default, max) = (self.config.limits, self.config.max_limits);
        let memory_bytes = bounded("memory.bytes", default.memory_bytes as u64, max.memory_bytes as u64)? as usize;
        let call_ms =
            bounded("call.timeout.ms", default.call_time.as_millis() as u64, max.call_time.as_millis() as u64)?;
        let (name, secrets) = (config.get(keys::NAME).cloned().unwrap_or_default(), Arc::new(secrets));
        self.loggers.hide(Some(&name), &secrets);
        let limits = Limits { memory_bytes, call_time: Duration::from_millis(call_ms) };
        Ok(Pipeline { name, resolved, transforms, secrets, limits })
    }
}

impl Pipeline {
    pub fn config(&self) -> &Settings {
        &self.resolved.settings
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.config().get(key).map(|value| trim(value))
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// For text from a plugin or a server, which should hold no secret but may.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.redact(text)
    }

    /// Its log lines go under `span`.
    pub fn environment(
        &self,
        worker: &Worker,
        plugin: &Plugin,
        grants: &Arc<Grants>,
        usage: Arc<Usage>,
        span: tracing::Span,
    ) -> Environment {
        let (loggers, logger) = (worker.loggers.clone(), plugin.class.clone());
        let log: Log = Arc::new(move |level, message| match level {
            _ if !loggers.is_enabled(&logger, level) => {}
            Level::ERROR => tracing::error!(target: PLUGIN_TARGET, parent: &span, logger, "{message}"),
            Level::WARN => tracing::warn!(target: PLUGIN_TARGET, parent: &span, logger, "{message}"),
            Level::INFO => tracing::info!(target: PLUGIN_TARGET, parent: &span, logger, "{message}"),
            Level::DEBUG => tracing::debug!(target: PLUGIN_TARGET, parent: &span, logger, "{message}"),
            Level::TRACE => tracing::trace!(target: PLUGIN_TARGET, parent: &span, logger, "{message}"),
        });
        Environment { grants: grants.clone(), limits: self.limits, log, usage, positions: None }
    }

    /// For what happens outside a task.
    pub fn span(&self) -> tracing::Span {
        tracing::info_span!("connector", connector = self.name)
    }
}
