//! All that lies between a connector's plugin and its topics: transforms, converters, error handling and limits.

use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{Loggers, PLUGIN_TARGET, Resolved, Secrets, WorkerConfig, keys};
use ferrule_data::converters::RecordPart;
use ferrule_model::config::{Problem, Settings, trim};
use ferrule_sandbox::{Environment, Grants, Limits, Log, Plugin, Policy, Usage};
use tracing::{Level, Span};

use crate::converters::{ConverterPlugin, ConverterSpec};
use crate::grants::grants_and_passwords;
use crate::plugins::Plugins;
use crate::rate_limit::RateLimit;
use crate::transforms::{TransformKind, TransformSpec};

pub struct Transform {
    pub spec: TransformSpec,
    /// A transform is granted only what its own keys name.
    pub grants: Arc<Grants>,
}

pub struct Pipeline {
    /// The connector's name.
    pub name: String,
    pub resolved: Arc<Resolved>,
    pub transforms: Vec<Transform>,
    /// Those of its converters that are not built in.
    pub converter_plugins: Vec<ConverterPlugin>,
    pub rate_limit: Option<RateLimit>,
    /// The values that providers supplied, and those of password keys.
    secrets: Arc<Secrets>,
    limits: Limits,
    loggers: Arc<Loggers>,
    plugins: Plugins,
    policy: Arc<Policy>,
}

async fn converter_plugins(
    worker: &WorkerConfig,
    plugins: &Plugins,
    policy: &Arc<Policy>,
    config: &Settings,
) -> Result<Vec<ConverterPlugin>, Problem> {
    let mut granted = Vec::new();
    for part in RecordPart::ALL {
        if let Some(spec) = ConverterSpec::find(worker, plugins, part, config).await? {
            granted.push(spec.grant(policy, config).await?);
        }
    }
    Ok(granted)
}

impl Pipeline {
    /// The config must be valid. `passwords` are those of the connector's plugin.
    pub(crate) async fn new(
        worker: &WorkerConfig,
        policy: &Arc<Policy>,
        loggers: &Arc<Loggers>,
        plugins: &Plugins,
        resolved: Arc<Resolved>,
        passwords: &Secrets,
    ) -> Result<Self, Problem> {
        let config = &resolved.settings;
        let mut secrets = resolved.secrets.clone();
        secrets.add_all(passwords);
        secrets.add_all(&worker.secrets);
        let mut transforms = Vec::new();
        for spec in TransformSpec::all(plugins, config).await? {
            let (grants, passwords) = match &spec.kind {
                TransformKind::Standard(_) => (Grants::none(policy.clone()), Secrets::default()),
                TransformKind::Plugin(plugin) => grants_and_passwords(policy, plugin, spec.settings.clone())
                    .await
                    .map_err(|Problem { key, message }| Problem::new(format!("{}{key}", spec.prefix), message))?,
            };
            secrets.add_all(&passwords);
            transforms.push(Transform { spec, grants: grants.into() });
        }
        let converter_plugins = converter_plugins(worker, plugins, policy, config).await?;
        for converter in &converter_plugins {
            secrets.add_all(&converter.passwords);
        }
        let limits = limits(worker, config)?;
        let rate_limit = config.get(keys::RATE_LIMIT).and_then(|rate| trim(rate).parse().ok()).map(RateLimit::new);
        let name = config.get(keys::NAME).cloned().unwrap_or_default();
        let secrets = Arc::new(secrets);
        loggers.add_secrets(Some(&name), &secrets);
        Ok(Self {
            name,
            resolved,
            transforms,
            converter_plugins,
            rate_limit,
            secrets,
            limits,
            loggers: loggers.clone(),
            plugins: plugins.clone(),
            policy: policy.clone(),
        })
    }

    /// Finds the plugins among the converters of another config, such as that of a side input.
    pub async fn other_converter_plugins(
        &self,
        worker: &WorkerConfig,
        config: &Settings,
    ) -> Result<Vec<ConverterPlugin>, Problem> {
        converter_plugins(worker, &self.plugins, &self.policy, config).await
    }

    pub fn config(&self) -> &Settings {
        &self.resolved.settings
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.config().get(key).map(|value| trim(value))
    }

    /// Returns `None` if the key is not set, or if its value does not fit `T`.
    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    /// Whether the key has this value, in any letter case.
    pub fn has_value(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.has_value(key, "true")
    }

    /// Hides secrets in text from a plugin or a server.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.redact(text)
    }

    /// Makes the sandbox for an instance of `plugin`, whose log lines go under `span`.
    pub fn environment(&self, plugin: &Plugin, grants: &Arc<Grants>, usage: Arc<Usage>, span: Span) -> Environment {
        let loggers = self.loggers.clone();
        let logger = plugin.class.clone();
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

    /// Makes the log span for work outside a task.
    pub fn span(&self) -> Span {
        tracing::info_span!("connector", connector = self.name)
    }
}

/// A connector's own limits replace the worker's defaults, up to the worker's maximums.
fn limits(worker: &WorkerConfig, config: &Settings) -> Result<Limits, Problem> {
    let limit = |name: &str, of: fn(&Limits) -> u64| {
        let key = format!("sandbox.{name}");
        let max = of(&worker.max_limits);
        match config.get(&key).and_then(|value| trim(value).parse::<u64>().ok()) {
            Some(value) if value > max => {
                Err(Problem::invalid(&key, &value.to_string(), format!("The worker's sandbox.max.{name} is {max}")))
            }
            Some(value) => Ok(value),
            None => Ok(of(&worker.limits).min(max)),
        }
    };
    Ok(Limits {
        memory_bytes: limit("memory.bytes", |limits| limits.memory_bytes as u64)? as usize,
        call_time: Duration::from_millis(limit("call.timeout.ms", |limits| limits.call_time.as_millis() as u64)?),
    })
}
