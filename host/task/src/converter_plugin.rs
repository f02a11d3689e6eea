//! Runs a converter that is a plugin, and serves it its registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::converter_key;
use ferrule_data::converters::registry::SchemaRegistry;
use ferrule_data::converters::{Direction, RecordPart};
use ferrule_data::{Failure, StageOutput};
use ferrule_deploy::ConverterPlugin;
use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{Batch, Datum, Error};
use ferrule_sandbox::{Converted, ConverterGuest, SchemaQuery};
use tokio::sync::Mutex;

use crate::convert::Setting;
use crate::error::{ConvertError, TaskError, retry_reason};
use crate::registry::RegistryClient;

pub struct PluginConverter {
    part: RecordPart,
    class: String,
    guest: ConverterGuest,
    registry: Option<Arc<ServedRegistry>>,
}

struct ServedRegistry(Mutex<RegistryState>);

struct RegistryState {
    schemas: SchemaRegistry,
    client: RegistryClient,
    /// A plugin may turn an outage into a bad record, so the worker remembers it.
    failure: Option<ConvertError>,
}

#[async_trait]
impl ferrule_sandbox::SchemaRegistry for ServedRegistry {
    async fn find(&self, query: SchemaQuery) -> Result<RegisteredSchema, Error> {
        let RegistryState { schemas, client, failure } = &mut *self.0.lock().await;
        while failure.is_none() {
            let found = match &query {
                SchemaQuery::Writer { topic, record_name, format, text } => {
                    schemas.writer_schema(topic, record_name.as_deref(), format, text)
                }
                SchemaQuery::ById(id) => schemas.by_id(*id),
                SchemaQuery::Reader { topic, record_name, id } => {
                    schemas.reader_schema(topic, record_name.as_deref(), *id)
                }
            };
            let Some(request) = schemas.take_request() else {
                return found.map_err(|error| Error::bad_record(error.to_string()));
            };
            match client.send(&request).await {
                Ok(response) => schemas.respond(request, response),
                Err(error) => *failure = Some(error),
            }
        }
        Err(Error::retriable("Schema Registry has not answered"))
    }
}

/// A topic holds text as it holds any bytes.
fn as_bytes(datum: Datum<'_>) -> Datum<'_> {
    if datum.encoding == Encoding::Null { Datum::NULL } else { Datum::bytes(datum.bytes) }
}

impl PluginConverter {
    pub(crate) async fn start(setting: &Setting<'_>, converter: &ConverterPlugin) -> Result<Self, TaskError> {
        let ConverterPlugin { spec, grants, guest_settings, .. } = converter;
        let part = spec.config.part;
        let key = converter_key(part);
        let mut registry = None;
        if let Some(schemas) = spec.registry()? {
            let client = RegistryClient::new(&schemas, setting.monitor.clone(), setting.is_preview);
            let client = client.map_err(|reason| TaskError::Fatal(format!("{key}: {reason}")))?;
            registry = Some(Arc::new(ServedRegistry(Mutex::new(RegistryState { schemas, client, failure: None }))));
        }
        let usage = setting.monitor.usage.clone();
        let environment = setting.pipeline.environment(&spec.plugin, grants, usage, tracing::Span::current());
        let mut guest = ConverterGuest::new(spec.plugin.instantiate(environment).await?)?;
        let served = registry.clone().map(|registry| registry as _);
        let started = guest.start(guest_settings, part == RecordPart::Key, served).await;
        started.map_err(|fault| TaskError::from(fault).prefixed(&key))?;
        Ok(Self { part, class: spec.plugin.class.clone(), guest, registry })
    }

    pub fn uses_registry_for(&self, part: RecordPart) -> bool {
        self.part == part && self.registry.is_some()
    }

    /// `converted` is what the built-in converters have made of `original`. This puts the plugin's part into it.
    pub async fn fill_in(
        &mut self,
        direction: Direction,
        original: &Batch,
        converted: &mut StageOutput,
    ) -> Result<(), ConvertError> {
        if converted.batch.is_empty() {
            return Ok(());
        }
        let mut input = self.input(direction, original, converted);
        let mut output = self.call(direction, &mut input).await?;
        if direction == Direction::ToTopic && !output.rejections.is_empty() && self.forget_latest_schemas().await {
            output = self.call(direction, &mut input).await?;
        }
        self.merge(direction, output, converted);
        Ok(())
    }

    /// A newer version may have been registered since the latest was cached, and a rejected record may fit that one.
    async fn forget_latest_schemas(&mut self) -> bool {
        let Some(registry) = &self.registry else { return false };
        let schemas = &mut registry.0.lock().await.schemas;
        if schemas.writes_latest() {
            schemas.forget_responses();
        }
        schemas.writes_latest()
    }

    fn input(&self, direction: Direction, original: &Batch, converted: &StageOutput) -> Batch {
        let mut input = Batch::default();
        for (&index, converted) in converted.inputs.iter().zip(converted.batch.iter()) {
            let record = original.record(index as usize);
            let value = input.add_datum(if self.part == RecordPart::Key { record.key() } else { record.value() });
            input.push(record.topic(), Slot::default(), value);
            let on_topic = if direction == Direction::ToTopic { converted } else { record };
            for (name, value) in on_topic.headers() {
                let value = input.add_datum(value);
                input.push_header(String::from_utf8_lossy(name).as_bytes(), value);
            }
        }
        input
    }

    async fn call(&mut self, direction: Direction, input: &mut Batch) -> Result<Converted, ConvertError> {
        let result = match direction {
            Direction::ToTopic => self.guest.write(input).await,
            Direction::FromTopic => self.guest.read(input).await,
        };
        let mut failure = None;
        if let Some(registry) = &self.registry {
            let mut state = registry.0.lock().await;
            state.schemas.forget_stale_responses();
            failure = state.failure.take();
        }
        match (result, failure) {
            (Ok(_) | Err(ferrule_sandbox::Fault::Plugin(_)), Some(failure)) => Err(failure),
            (Ok(converted), None) => Ok(converted),
            (Err(fault), _) => {
                let reason = retry_reason(fault).map_err(|error| error.prefixed(&self.class))?;
                Err(ConvertError::Outage(format!("{}: {reason}", self.class)))
            }
        }
    }

    fn merge(&self, direction: Direction, Converted { batch, rejections }: Converted, converted: &mut StageOutput) {
        let mut rejections = BTreeMap::from_iter(rejections.into_iter().map(|one| (one.index, one.message)));
        let mut outputs = batch.iter();
        let records = std::mem::take(&mut converted.batch.records);
        let inputs = std::mem::take(&mut converted.inputs);
        for (index, (mut record, input)) in (0..).zip(records.into_iter().zip(inputs)) {
            if let Some(message) = rejections.remove(&index) {
                converted.failures.push(Failure {
                    input,
                    stage: self.part.stage(),
                    class: self.class.clone(),
                    message,
                });
                continue;
            }
            let output = outputs.next().expect("the sandbox has counted the outputs");
            let is_for_topic = direction == Direction::ToTopic;
            let slot = if self.part == RecordPart::Key { &mut record.key } else { &mut record.value };
            *slot = converted.batch.add_datum(if is_for_topic { as_bytes(output.value()) } else { output.value() });
            converted.batch.records.push(record);
            converted.inputs.push(input);
            for (name, value) in output.headers().filter(|_| is_for_topic) {
                let value = converted.batch.add_datum(as_bytes(value));
                converted.batch.push_header(name, value);
            }
        }
    }
}
