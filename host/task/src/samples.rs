//! Records as people write and read them: in JSON.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_data::StageOutput;
use ferrule_data::converters::{Converters, Direction, JSON, RecordPart};
use ferrule_model::batch::{Encoding, Record};
use ferrule_model::config::Settings;
use ferrule_model::json::Writer;
use ferrule_model::{Batch, Datum, text};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

/// A key or value as the user wrote it. A missing one is null.
type Written = Option<Box<RawValue>>;

/// A record, in the form in which topics are shown. Every member may be left out.
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    topic: Option<String>,
    partition: Option<u16>,
    offset: Option<u64>,
    timestamp: Option<u64>,
    #[schema(value_type = Option<serde_json::Value>)]
    key: Written,
    #[schema(value_type = Option<serde_json::Value>)]
    value: Written,
    #[serde(default)]
    headers: Vec<SampleHeader>,
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct SampleHeader {
    key: String,
    #[schema(value_type = Option<serde_json::Value>)]
    value: Written,
}

/// A sample that gives no offset has its index as its offset.
pub fn offsets(samples: &[Sample]) -> Vec<i64> {
    (0..).zip(samples).map(|(index, sample)| sample.offset.map_or(index, |offset| offset as i64)).collect()
}

fn to_batch(
    samples: &[Sample],
    default_topic: &str,
    default_partition: i32,
    encode: impl Fn(&RawValue) -> Result<Vec<u8>, String>,
) -> Result<Batch, String> {
    let mut batch = Batch::default();
    for sample in samples {
        let add = |batch: &mut Batch, written: &Written| {
            Ok::<_, String>(batch.add_datum(written.as_deref().map(&encode).transpose()?.as_deref().into()))
        };
        let key = add(&mut batch, &sample.key)?;
        let value = add(&mut batch, &sample.value)?;
        let record = batch.push(sample.topic.as_deref().unwrap_or(default_topic), key, value);
        record.partition = sample.partition.map_or(default_partition, Into::into);
        record.timestamp = sample.timestamp.map_or(-1, |ms| ms as i64);
        for header in &sample.headers {
            let value = add(&mut batch, &header.value)?;
            batch.push_header(header.key.as_bytes(), value);
        }
    }
    Ok(batch)
}

/// Makes records as a sink would read them. A string stands for its text, `{"base64": ...}` for its bytes, and any other
/// JSON for itself.
pub fn on_topic(samples: &[Sample], topic: &str) -> Result<Batch, String> {
    to_batch(samples, topic, 0, |written| match serde_json::from_str(written.get()).unwrap_or_default() {
        Json::String(text) => Ok(text.into()),
        Json::Object(members) if members.keys().eq(["base64"]) => {
            let decoded = members["base64"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            decoded.ok_or_else(|| "'base64' must be a string in padded base64".into())
        }
        _ => Ok(written.get().into()),
    })
}

/// Makes records as a source would. `{"schema": ..., "payload": ...}` has that schema, and any other JSON has none.
pub fn typed(samples: &[Sample], topic: &str) -> Result<StageOutput, String> {
    let enveloped =
        to_batch(samples, topic, -1, |written| match serde_json::from_str(written.get()).unwrap_or_default() {
            Json::Object(members)
                if members.len() == 2 && members.contains_key("schema") && members.contains_key("payload") =>
            {
                Ok(written.get().into())
            }
            _ => Ok(format!(r#"{{"schema":null,"payload":{written}}}"#).into()),
        })?;
    let json = |part| JSON.configure(part, Settings::new(), true).map_err(|error| error.message);
    let mut converters =
        Converters { key: json(RecordPart::Key)?, value: json(RecordPart::Value)?, header: json(RecordPart::Header)? };
    Ok(converters.convert(Direction::FromTopic, &enveloped))
}

/// Returns `None` if the value does not fit its schema.
pub fn to_json(datum: Datum<'_>) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let writer = Writer { numeric_decimals: true, replace_null_with_default: false };
    if writer.write(datum, datum.schema(), &mut out).is_ok() {
        return Some(out);
    }
    // JSON has no form for a date or a decimal that has no schema.
    out.clear();
    text::write(datum, &mut out).ok()?;
    serde_json::to_vec(&String::from_utf8_lossy(&out)).ok()
}

/// Encodes a value with no converter. Text and bytes stay as they are. Anything else becomes JSON if it can, and
/// otherwise stays MessagePack.
pub(crate) fn plain_bytes(datum: Datum<'_>) -> Option<Cow<'_, [u8]>> {
    if datum.is_null() {
        return None;
    }
    if datum.encoding == Encoding::Msgpack
        && let Some(json) = to_json(datum)
    {
        return Some(json.into());
    }
    Some(datum.bytes.into())
}

/// A key or value on a topic is null, a string if it is UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Serialize, utoipa::ToSchema)]
pub struct ShownRecord {
    partition: Option<i32>,
    timestamp: Option<i64>,
    pub key: serde_json::Value,
    pub value: serde_json::Value,
    headers: Vec<ShownHeader>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct ShownHeader {
    key: String,
    value: serde_json::Value,
}

fn show(record: Record<'_>, show_datum: impl Fn(Datum<'_>) -> Json) -> ShownRecord {
    let headers = record
        .headers()
        .map(|(name, value)| ShownHeader { key: String::from_utf8_lossy(name).into(), value: show_datum(value) });
    ShownRecord {
        partition: record.partition(),
        timestamp: record.timestamp(),
        key: show_datum(record.key()),
        value: show_datum(record.value()),
        headers: headers.collect(),
    }
}

/// Bytes are shown as text where they are UTF-8.
pub fn show_bytes(record: Record<'_>) -> ShownRecord {
    show(record, |datum| match std::str::from_utf8(datum.bytes) {
        _ if datum.encoding == Encoding::Null => Json::Null,
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(datum.bytes) }),
    })
}

/// Shows a record that is not converted to bytes, with the schemas of its key and value.
pub fn show_typed(record: Record<'_>) -> Json {
    let parse = |json: &[u8]| serde_json::from_slice(json).unwrap_or_default();
    let show_datum =
        |datum: Datum<'_>| if datum.is_null() { Json::Null } else { parse(&to_json(datum).unwrap_or_default()) };
    let mut shown = json!(show(record, show_datum));
    for (name, datum) in [("key_schema", record.key()), ("value_schema", record.value())] {
        shown[name] = datum.schema.map(|schema| parse(schema.json().as_bytes())).unwrap_or_default();
    }
    shown
}
