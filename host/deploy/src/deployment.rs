//! A connector's config, resolved into what its tasks run with, and the calls to its plugins outside any task.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use ferrule_config::keys::{self, MAX_TASKS};
use ferrule_config::{Secrets, WorkerError};
use ferrule_model::config::{Problem, Settings};
use ferrule_model::plugin::PluginKind;
use ferrule_model::{Error, ErrorKind};
use ferrule_sandbox::{Environment, Fault, Grants, Instance, Plugin, PositionReader, Usage};
use tracing::Span;

use crate::converters::ConverterPlugin;
use crate::grants::Granted;
use crate::pipeline::{Pipeline, Transform};
use crate::transforms::TransformKind;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const ADVICE_TIMEOUT: Duration = Duration::from_secs(10);
const TASK_CLASS: &str = "task.class";

/// Limits a call outside any task, which may wait on a network while a request waits for it.
pub async fn within_call_timeout<T>(call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(result) => result,
        Err(_) => Err(Error::retriable(format!("the plugin gave no answer in {} s", CALL_TIMEOUT.as_secs())).into()),
    }
}

/// Why a connector or a task could not be started.
pub enum StartFailure {
    /// Another attempt may succeed once the plugin folders have changed.
    MissingPlugin(String),
    Retriable(String),
    Fatal(String),
}

impl StartFailure {
    pub fn message(&self) -> &str {
        let (Self::MissingPlugin(message) | Self::Retriable(message) | Self::Fatal(message)) = self;
        message
    }
}

pub struct Deployment {
    pub pipeline: Arc<Pipeline>,
    pub plugin: Arc<Plugin>,
    /// The part of the config that the plugin may see.
    pub guest_config: Settings,
    pub(crate) grants: Arc<Grants>,
    /// Instances outside a task read stored offsets through this.
    pub(crate) positions: Arc<dyn PositionReader>,
}

impl Deref for Deployment {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

/// The connector's plugin, a transform's or a converter's, with the settings that it may see.
struct ConfiguredPlugin<'a> {
    /// The prefix of its keys in the connector's config. The connector's own plugin has none.
    prefix: String,
    plugin: &'a Plugin,
    grants: &'a Arc<Grants>,
    settings: Settings,
}

impl Deployment {
    /// The connector's own plugin comes first.
    fn all_plugins(&self) -> Vec<ConfiguredPlugin<'_>> {
        let settings = self.guest_config.clone();
        let mut all =
            vec![ConfiguredPlugin { prefix: String::new(), plugin: &self.plugin, grants: &self.grants, settings }];
        for Transform { spec, grants } in &self.transforms {
            if let TransformKind::Plugin(plugin) = &spec.kind {
                all.push(ConfiguredPlugin {
                    prefix: spec.prefix.clone(),
                    plugin,
                    grants,
                    settings: spec.guest_settings(),
                });
            }
        }
        for ConverterPlugin { spec, grants, guest_settings, .. } in &self.converter_plugins {
            let settings = guest_settings.clone();
            all.push(ConfiguredPlugin { prefix: spec.prefix(), plugin: &spec.plugin, grants, settings });
        }
        all
    }

    /// Lists what the connector's plugin, its transforms and its converters may reach.
    pub fn granted(&self) -> Vec<Granted> {
        let mut granted = Vec::new();
        for ConfiguredPlugin { plugin, grants, .. } in self.all_plugins() {
            for (kind, target) in grants.list() {
                let target = target.map(|target| self.redact(&target));
                granted.push(Granted { plugin: plugin.class.clone(), kind, target });
            }
        }
        granted
    }

    /// Lists the `host:port` patterns that the connector's plugin may reach.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.grants.list().filter(|(kind, _)| *kind == "host").filter_map(|(_, host)| host)
    }

    /// Makes an instance of the connector's plugin for a call outside any task.
    pub async fn instantiate(&self) -> Result<Instance, Fault> {
        self.instantiate_with(self.positions.clone(), Arc::default(), self.span()).await
    }

    /// Only a source gets to read `positions`.
    pub async fn instantiate_with(
        &self,
        positions: Arc<dyn PositionReader>,
        usage: Arc<Usage>,
        span: Span,
    ) -> Result<Instance, Fault> {
        let positions = (self.plugin.kind == PluginKind::Source).then_some(positions);
        let environment = Environment { positions, ..self.environment(&self.plugin, &self.grants, usage, span) };
        self.plugin.instantiate(environment).await
    }

    async fn instantiate_one(
        &self,
        ConfiguredPlugin { plugin, grants, .. }: &ConfiguredPlugin<'_>,
    ) -> Result<Instance, Fault> {
        if plugin.kind.is_connector() {
            return self.instantiate().await;
        }
        plugin.instantiate(self.environment(plugin, grants, Arc::default(), self.span())).await
    }

    /// Turns a failed call into a request's error. An error that the plugin itself returned blames the request.
    pub fn plugin_error(&self, fault: Fault) -> WorkerError {
        match fault {
            Fault::Plugin(error) => WorkerError::Invalid(self.redact(&error.message)),
            other => WorkerError::Internal(self.redact(&other.to_string())),
        }
    }

    /// Asks each plugin what is wrong with its settings.
    pub(crate) async fn validate_with_plugins(&self) -> Result<Vec<Problem>, Fault> {
        let mut problems = Vec::new();
        for one in self.all_plugins() {
            let found = self.instantiate_one(&one).await?.validate(&one.settings).await?;
            problems.extend(found.into_iter().map(|problem| self.under_prefix(&one.prefix, problem)));
        }
        Ok(problems)
    }

    fn under_prefix(&self, prefix: &str, Problem { key, message }: Problem) -> Problem {
        Problem::new(format!("{prefix}{key}"), self.redact(&message))
    }

    /// Advice is not worth failing a request for, so a plugin that crashes or is slow gives none.
    pub(crate) async fn plugin_warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for one in self.all_plugins() {
            let ask = async { self.instantiate_one(&one).await?.warnings(&one.settings).await };
            let found = tokio::time::timeout(ADVICE_TIMEOUT, ask).await.ok().and_then(Result::ok).unwrap_or_default();
            warnings.extend(found.into_iter().map(|warning| self.under_prefix(&one.prefix, warning)));
        }
        warnings
    }

    /// Asks a source whether it supports the transactions that its config requires.
    pub(crate) async fn validate_transactions(&self) -> Result<Vec<Problem>, Fault> {
        let needs_exactly_once = self.has_value(keys::EXACTLY_ONCE, "required");
        let needs_boundaries = self.has_value(keys::BOUNDARY, "connector");
        if self.plugin.kind != PluginKind::Source || !(needs_exactly_once || needs_boundaries) {
            return Ok(Vec::new());
        }
        let support = self.instantiate().await?.transaction_support(&self.guest_config).await?;
        let mut problems = Vec::new();
        if needs_exactly_once && !support.exactly_once {
            let message = "The connector does not support exactly-once semantics with the provided configuration.";
            problems.push(Problem::new(keys::EXACTLY_ONCE, self.redact(message)));
        }
        if needs_boundaries && !support.boundaries {
            let message = "The connector does not support connector-defined transaction boundaries with the given configuration. Use poll or interval";
            problems.push(Problem::new(keys::BOUNDARY, self.redact(message)));
        }
        Ok(problems)
    }

    /// Asks each plugin how it differs from its Java class in that version.
    pub(crate) async fn plugin_differences(&self, java_version: Option<&str>) -> Result<Vec<String>, Fault> {
        let mut differences = Vec::new();
        for one in self.all_plugins() {
            let prefix = &one.prefix;
            let label = if prefix.is_empty() { String::new() } else { format!("{}: ", prefix.trim_end_matches('.')) };
            for difference in self.instantiate_one(&one).await?.differences(&one.settings, java_version).await? {
                differences.push(format!("{label}{}", self.redact(&difference)));
            }
        }
        Ok(differences)
    }

    pub async fn task_configs(&self) -> Result<Vec<Settings>, StartFailure> {
        let max: u32 = self.number("tasks.max").unwrap_or(1);
        let ask = async { self.instantiate().await?.task_configs(&self.guest_config, max).await };
        let configs = within_call_timeout(ask).await.map_err(|fault| match fault {
            Fault::Plugin(Error { kind: ErrorKind::Retriable, message }) => {
                StartFailure::Retriable(self.redact(&message))
            }
            other => StartFailure::Fatal(self.redact(&other.to_string())),
        })?;
        if configs.len() > max as usize {
            let is_enforced = self.get("tasks.max.enforce").is_none_or(|value| value.eq_ignore_ascii_case("true"));
            let message = format!("The connector asks for {} tasks, but tasks.max is {max}", configs.len());
            if is_enforced || configs.len() > MAX_TASKS as usize {
                return Err(StartFailure::Fatal(format!("{message}. Raise tasks.max")));
            }
            tracing::warn!(connector = self.name, "{message}");
        }
        Ok(configs)
    }

    fn secrets_given_to_plugin(&self) -> Secrets {
        self.resolved.secrets.used_in(&self.guest_config)
    }

    /// Gives a task's config as it is shown and stored. That has placeholders in place of provided values, and also the
    /// keys that Connect shows there but that never reach a plugin.
    pub fn hide_secrets(&self, task_config: &Settings) -> Settings {
        let secrets = self.secrets_given_to_plugin();
        let mut shown = self.resolved.written.clone();
        shown.retain(|key, _| keys::is_hidden_from_plugin(key) || key == keys::TOPICS || key == keys::TOPICS_REGEX);
        for (key, value) in task_config {
            let value = match self.resolved.written.get(key) {
                Some(written) if self.config().get(key) == Some(value) => written.clone(),
                // The plugin may have copied a provided value to a key of its own.
                _ => secrets.redact(value),
            };
            shown.insert(key.clone(), value);
        }
        let class = &self.plugin.class;
        shown.insert(TASK_CLASS.into(), format!("{}Task", class.strip_suffix("Connector").unwrap_or(class)));
        shown
    }

    /// Undoes `hide_secrets`. Only secrets that the plugin was given are filled in. Otherwise it could make up a
    /// placeholder to read any secret.
    pub fn restore_secrets(&self, shown: &Settings) -> Settings {
        let secrets = self.secrets_given_to_plugin();
        let mut task_config = keys::for_guest(shown);
        task_config.remove(TASK_CLASS);
        for (key, value) in &mut task_config {
            *value = match self.config().get(key) {
                Some(provided) if self.resolved.written.get(key) == Some(value) => provided.clone(),
                _ => secrets.reveal(value),
            };
        }
        task_config
    }
}
