//! A task's converters, with the registries that they may have to ask.

use std::sync::Arc;

use ferrule_config::{WorkerConfig, converter_key};
use ferrule_data::StageOutput;
use ferrule_data::converters::{ConfiguredConverter, Converters, Direction, RecordPart};
use ferrule_deploy::{ConverterPlugin, Pipeline};
use ferrule_model::Batch;
use ferrule_model::config::Settings;

use crate::context::Context;
use crate::converter_plugin::PluginConverter;
use crate::error::{ConvertError, TaskError};
use crate::monitor::Monitor;
use crate::registry::RegistryClient;

pub struct Conversion {
    built_in: Converters,
    key_registry: Option<RegistryClient>,
    value_registry: Option<RegistryClient>,
    plugins: Vec<PluginConverter>,
}

/// What the converters are started for.
pub(crate) struct Setting<'a> {
    pub worker: &'a WorkerConfig,
    pub pipeline: &'a Pipeline,
    pub monitor: Arc<Monitor>,
    pub is_preview: bool,
}

impl<'a> Setting<'a> {
    fn of_task(context: &'a Context) -> Self {
        let monitor = context.monitor.clone();
        Self { worker: &context.env.config, pipeline: &context.pipeline, monitor, is_preview: false }
    }

    fn client_for(
        &self,
        part: RecordPart,
        converter: &mut ConfiguredConverter,
    ) -> Result<Option<RegistryClient>, TaskError> {
        let client =
            converter.registry().map(|registry| RegistryClient::new(registry, self.monitor.clone(), self.is_preview));
        client.transpose().map_err(|reason| TaskError::Fatal(format!("{}: {reason}", converter_key(part))))
    }

    async fn start(&self, config: &Settings, converter_plugins: &[ConverterPlugin]) -> Result<Conversion, TaskError> {
        let mut built_in = self.worker.converters(config)?;
        let mut plugins = Vec::new();
        for plugin in converter_plugins {
            plugins.push(PluginConverter::start(self, plugin).await?);
        }
        Ok(Conversion {
            key_registry: self.client_for(RecordPart::Key, &mut built_in.key)?,
            value_registry: self.client_for(RecordPart::Value, &mut built_in.value)?,
            built_in,
            plugins,
        })
    }

    async fn start_own(&self) -> Result<Conversion, TaskError> {
        self.start(self.pipeline.config(), &self.pipeline.converter_plugins).await
    }

    async fn start_other(&self, config: &Settings) -> Result<Conversion, TaskError> {
        let plugins = self.pipeline.other_converter_plugins(self.worker, config).await;
        self.start(config, &plugins.map_err(|problem| TaskError::Fatal(problem.message))?).await
    }
}

impl Conversion {
    pub(crate) async fn for_task(context: &Context) -> Result<Self, TaskError> {
        Setting::of_task(context).start_own().await
    }

    /// `config` names the converters of the side input's topics.
    pub(crate) async fn for_side_input(context: &Context, config: &Settings) -> Result<Self, TaskError> {
        Setting::of_task(context).start_other(config).await
    }

    /// This converts as a task does, so that a record gets the same bytes.
    pub async fn for_verification(worker: &WorkerConfig, pipeline: &Pipeline) -> Result<Self, TaskError> {
        Setting { worker, pipeline, monitor: Arc::default(), is_preview: false }.start_own().await
    }

    /// A preview registers no schema.
    pub async fn for_preview(worker: &WorkerConfig, pipeline: &Pipeline) -> Result<Self, TaskError> {
        Setting { worker, pipeline, monitor: Arc::default(), is_preview: true }.start_own().await
    }

    /// Whether a person can read this part on a topic only after a registry has been asked.
    pub fn uses_registry(&self, part: RecordPart) -> bool {
        let client = if part == RecordPart::Key { &self.key_registry } else { &self.value_registry };
        client.is_some() || self.plugins.iter().any(|plugin| plugin.uses_registry_for(part))
    }

    /// After an outage, call this again with the same batch.
    pub async fn apply(&mut self, direction: Direction, batch: &Batch) -> Result<StageOutput, ConvertError> {
        let mut converted = StageOutput::default();
        while let Some((part, request)) = self.built_in.convert_until_request(direction, batch, &mut converted) {
            let registry = if part == RecordPart::Key { &mut self.key_registry } else { &mut self.value_registry };
            let registry = registry.as_mut().expect("a converter that asks has a registry");
            let response = registry.send(&request).await?;
            self.built_in.respond(part, request, response);
        }
        for plugin in &mut self.plugins {
            plugin.fill_in(direction, batch, &mut converted).await?;
        }
        Ok(converted)
    }
}
