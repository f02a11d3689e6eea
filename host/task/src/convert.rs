//! A task's converters, with the Schema Registry that they may have to ask.

use std::sync::Arc;

use ferrule_config::{WorkerConfig, converter_key};
use ferrule_data::StageOutput;
use ferrule_data::converters::{Converters, Direction, RecordPart, RegistryResponse};
use ferrule_model::config::Settings;
use ferrule_model::{Batch, Error};
use serde_json::json;

use crate::error::TaskError;
use crate::monitor::{Monitor, Wait};
use crate::registry::{Registry, RegistryError};

pub struct Conversion {
    converters: Converters,
    key_registry: Option<Registry>,
    value_registry: Option<Registry>,
    monitor: Arc<Monitor>,
    is_preview: bool,
}

fn registry(worker: &WorkerConfig, part: RecordPart, connector: &Settings) -> Result<Option<Registry>, Error> {
    let client = worker.converter(part, connector)?.registry()?.map(Registry::new).transpose();
    client.map_err(|error| Error::bad_config(format!("{}: {error}", converter_key(part))))
}

impl Conversion {
    pub(crate) fn new(worker: &WorkerConfig, connector: &Settings, monitor: Arc<Monitor>) -> Result<Self, TaskError> {
        Ok(Self {
            key_registry: registry(worker, RecordPart::Key, connector)?,
            value_registry: registry(worker, RecordPart::Value, connector)?,
            converters: worker.converters(connector)?,
            monitor,
            is_preview: false,
        })
    }

    /// This converts as a task does, so that a record gets the same bytes.
    pub fn for_verification(worker: &WorkerConfig, connector: &Settings) -> Result<Self, TaskError> {
        Self::new(worker, connector, Arc::default())
    }

    /// A preview registers no schema, and writes the id 0 instead.
    pub fn for_preview(worker: &WorkerConfig, connector: &Settings) -> Result<Self, TaskError> {
        Ok(Self { is_preview: true, ..Self::new(worker, connector, Arc::default())? })
    }

    /// After an outage, call this again with the same batch.
    pub async fn apply(&mut self, direction: Direction, batch: &Batch) -> Result<StageOutput, RegistryError> {
        let mut converted = StageOutput::default();
        while let Some((part, request)) = self.converters.convert_until_request(direction, batch, &mut converted) {
            let registry = if part == RecordPart::Key { &mut self.key_registry } else { &mut self.value_registry };
            let registry = registry.as_mut().expect("a converter that asks has a registry");
            let response = if self.is_preview && request.registers {
                RegistryResponse::Ok(json!({ "id": 0 }))
            } else {
                self.monitor.during(Wait::SchemaRegistry, registry.send(&request)).await?
            };
            self.converters.respond(part, request, response);
        }
        Ok(converted)
    }
}
