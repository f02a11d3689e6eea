//! Makes the records of a topic readable, if their schemas are in a registry that the worker or a connector names.

use std::time::Duration;

use ferrule_config::{Result, WorkerError, converter_key};
use ferrule_data::converters::registry::{apicurio, confluent};
use ferrule_data::converters::{APICURIO_AVRO, AVRO, Direction, EXT_JSON, PROTOBUF, RecordPart};
use ferrule_model::batch::{Record, Slot};
use ferrule_model::config::{Settings, with_prefix};
use ferrule_model::{Batch, Datum};
use ferrule_task::samples::to_json;
use ferrule_task::{Conversion, ConvertError};

use crate::worker::Worker;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Only this many registries are asked about one page.
const MAX_REGISTRIES: usize = 8;
const MAX_DECODED_BYTES: usize = 64 << 20;
const JSON_SCHEMA: &str = "io.confluent.connect.json.JsonSchemaConverter";
const BYTES: &str = "org.apache.kafka.connect.converters.ByteArrayConverter";

/// The JSON of each key and value that could be decoded.
#[derive(Default)]
pub struct Decoded {
    pub keys: Vec<Option<String>>,
    pub values: Vec<Option<String>>,
    /// Why something that looks as if a registry knew it has stayed as it was.
    pub error: Option<String>,
}

/// A converter's class, and its options as they were written.
type Decoder = (String, Settings);

fn part_of(record: Record<'_>, part: RecordPart) -> Datum<'_> {
    if part == RecordPart::Key { record.key() } else { record.value() }
}

/// A schema's id follows a zero byte, or is in one of Apicurio's headers.
fn has_schema_id(record: Record<'_>, part: RecordPart) -> bool {
    let header = format!("apicurio.{}.", part.name());
    matches!(part_of(record, part).bytes, [0, _, _, _, _, ..])
        || !part_of(record, part).is_null() && record.headers().any(|(name, _)| name.starts_with(header.as_bytes()))
}

/// The converters of the connectors that use the topic come first, then the worker's, and then the others.
fn decoders(worker: &Worker, topic: &str, part: RecordPart) -> Vec<Decoder> {
    let (users, others): (Vec<_>, Vec<_>) = worker
        .control
        .names()
        .into_iter()
        .partition(|name| worker.control.active_topics(name).iter().any(|used| used == topic));
    let configs_of =
        |names: Vec<String>| names.into_iter().filter_map(|name| Some(worker.control.view(&name).ok()?.settings()));
    let configs = configs_of(users).chain([worker.services.config.settings.clone()]).chain(configs_of(others));
    let keys = [part, RecordPart::Value, RecordPart::Key].map(converter_key);
    let named = configs.flat_map(|config| {
        keys.clone().map(|key| (config.get(&key).cloned(), with_prefix(&config, &format!("{key}."))))
    });
    let mut registries = Vec::new();
    let mut decoders = Vec::new();
    for (class, mut options) in named.filter_map(|(class, options)| Some((class?, options))) {
        let (url, same_registry) = match (options.get(confluent::URL_KEY), options.get(apicurio::URL_KEY)) {
            (Some(url), _) => (url.clone(), vec![AVRO.name, PROTOBUF.name, JSON_SCHEMA]),
            (_, Some(url)) => (url.clone(), vec![APICURIO_AVRO.name, EXT_JSON.name]),
            _ => continue,
        };
        if registries.contains(&url) || registries.len() == MAX_REGISTRIES {
            continue;
        }
        registries.push(url);
        // A record is shown as it was written.
        options.remove("use.latest.version");
        decoders.push((class.clone(), options.clone()));
        options.retain(|key, _| confluent::is_registry_key(key) || key.starts_with("apicurio."));
        decoders.extend(
            same_registry.into_iter().filter(|other| *other != class).map(|other| (other.into(), options.clone())),
        );
    }
    decoders
}

/// Decodes the records at `indexes`, and returns the JSON or the reason for each.
async fn decode_with(
    worker: &Worker,
    (class, options): &Decoder,
    part: RecordPart,
    records: &Batch,
    indexes: &[usize],
) -> Result<Vec<Result<String, String>>> {
    let key = converter_key(part);
    let mut config = Settings::from(RecordPart::ALL.map(|part| (converter_key(part), BYTES.into())));
    config.extend(options.iter().map(|(name, value)| (format!("{key}.{name}"), value.clone())));
    config.extend([(key, class.clone()), ("errors.strict".into(), "false".into())]);
    let pipeline = worker.services.deployer.pipeline_for_decoding(config).await?;
    let failed = |reason: String| WorkerError::Unavailable(pipeline.redact(&reason));
    let mut conversion = Conversion::for_preview(&worker.services.config, &pipeline)
        .await
        .map_err(|error| failed(error.into_trace()))?;
    let mut input = Batch::default();
    for &index in indexes {
        let copy = input.push_copy(records.record(index));
        *(if part == RecordPart::Key { &mut copy.value } else { &mut copy.key }) = Slot::default();
    }
    let output = conversion.apply(Direction::FromTopic, &input).await.map_err(|error| match error {
        ConvertError::Outage(cause) => failed(cause),
        ConvertError::Task(error) => failed(error.into_trace()),
    })?;
    let mut results =
        vec![Err(format!("a page may have {MAX_DECODED_BYTES} bytes. Ask for fewer records")); indexes.len()];
    let mut bytes = 0;
    for (record, input) in output.batch.iter().zip(output.inputs) {
        let json = to_json(part_of(record, part)).ok_or_else(|| "a value does not fit its schema".into());
        bytes += json.as_ref().map_or(0, Vec::len);
        if bytes > MAX_DECODED_BYTES {
            break;
        }
        results[input as usize] = json.map(|json| String::from_utf8_lossy(&json).into());
    }
    for failure in output.failures {
        results[failure.input as usize] = Err(pipeline.redact(&failure.message));
    }
    Ok(results)
}

async fn decode_part(worker: &Worker, topic: &str, records: &Batch, part: RecordPart, decoded: &mut Decoded) {
    let mut left = Vec::from_iter((0..records.len()).filter(|&index| has_schema_id(records.record(index), part)));
    if left.is_empty() {
        return;
    }
    let shown = if part == RecordPart::Key { &mut decoded.keys } else { &mut decoded.values };
    let mut first_error = None;
    for decoder in decoders(worker, topic, part) {
        let results = decode_with(worker, &decoder, part, records, &left).await;
        let results = results.unwrap_or_else(|error| vec![Err(error.to_string()); left.len()]);
        for (&index, result) in left.iter().zip(results) {
            match result {
                Ok(json) => shown[index] = Some(json),
                Err(reason) => drop(first_error.get_or_insert(reason)),
            }
        }
        left.retain(|&index| shown[index].is_none());
        if left.is_empty() {
            return;
        }
    }
    decoded.error = decoded.error.take().or(first_error);
}

pub async fn decode(worker: &Worker, topic: &str, records: &Batch) -> Decoded {
    let mut decoded = Decoded { keys: vec![None; records.len()], values: vec![None; records.len()], error: None };
    let both = async {
        for part in [RecordPart::Value, RecordPart::Key] {
            decode_part(worker, topic, records, part, &mut decoded).await;
        }
    };
    if tokio::time::timeout(TIMEOUT, both).await.is_err() {
        decoded.error = Some(format!("Schema Registry has not answered in {} s", TIMEOUT.as_secs()));
    }
    decoded
}
