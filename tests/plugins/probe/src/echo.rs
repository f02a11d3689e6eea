//! A source of typed records, and a sink that describes what it gets. They behave like those in `tests/java`.

use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::model::batch::Encoding;
use ferrule_sdk::model::json::{self, Document, Unpacker, Writer};
use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;

pub struct EchoSource(Option<Config>);

impl Plugin for EchoSource {
    const CLASS: &str = "EchoSource";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![Key::new("file", KeyType::String, "Made once every record is settled.").grants(Grant::WritePath)]
    }
}

/// Converts JSON with a schema envelope to a schema and MessagePack.
fn parse_envelope(envelope: &Json) -> Result<(Option<SchemaRef>, Vec<u8>)> {
    let schema = Some(&envelope["schema"]).filter(|schema| !schema.is_null());
    let schema = schema.map(|schema| json::parse_schema(&schema.to_string())).transpose()?;
    let payload = envelope["payload"].to_string();
    let mut document = Document::default();
    let mut packed = Vec::new();
    Unpacker { replace_null_with_default: false, altered: 0 }.read(
        document.parse(&payload)?.unwrap(),
        schema.as_ref(),
        &mut packed,
    )?;
    Ok((schema.map(Into::into), packed))
}

fn datum((schema, packed): &(Option<SchemaRef>, Vec<u8>)) -> Datum<'_> {
    Datum { schema: schema.as_ref(), ..Datum::msgpack(packed) }
}

impl Source for EchoSource {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self(Some(config.clone())))
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let Some(config) = self.0.take() else {
            runtime::wait(Duration::MAX);
            return Ok(());
        };
        for record in config.get::<Json>("records")?.as_array().unwrap() {
            let pushed = out.push(
                config.text("topic").unwrap(),
                datum(&parse_envelope(&record["key"])?),
                datum(&parse_envelope(&record["value"])?),
            )?;
            let mut pushed = pushed.timestamp(record["timestamp"].as_i64().unwrap());
            for (name, value) in record["headers"].as_object().into_iter().flatten() {
                pushed = pushed.header(name, datum(&parse_envelope(value)?))?;
            }
        }
        out.checkpoint(&json!({}), &json!({ "file": config.text("file") }));
        Ok(())
    }

    fn durable(&mut self, _: &Json, offset: &Json) -> Result<()> {
        File::open(offset["file"].as_str().unwrap(), Mode::Append)?;
        Ok(())
    }
}

pub struct EchoSink(File);

impl Plugin for EchoSink {
    const CLASS: &str = "EchoSink";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![Key::new("file", KeyType::String, "Gets a line for each part of each record.").grants(Grant::WritePath)]
    }
}

fn describe(label: &str, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
    out.extend(format!("{label}: ").bytes());
    text::write(datum, out)?;
    let is_container = matches!(datum.to_value()?, Value::Array(_) | Value::Map(_));
    if !(label.starts_with("header") && is_container) && (datum.schema.is_some() || datum.encoding != Encoding::Null) {
        let writer = Writer { numeric_decimals: true, replace_null_with_default: false };
        let mut payload = Vec::new();
        if writer.write(datum, datum.schema(), &mut payload).is_ok() {
            let schema = datum.schema().map_or("null".into(), |schema| json::schema_text(schema, writer));
            out.extend(format!(" = {{\"schema\":{schema},\"payload\":{}}}", String::from_utf8_lossy(&payload)).bytes());
        }
    }
    out.push(b'\n');
    Ok(())
}

impl Sink for EchoSink {
    fn start(config: &Config, _: &str) -> Result<Self> {
        Ok(Self(File::open(config.text("file").unwrap(), Mode::Append)?))
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        for record in batch.iter() {
            let mut out =
                format!("{} of {} in {}\n", record.offset(), record.original_topic(), record.topic()).into_bytes();
            if record.key().schema.is_some() || !record.key().is_null() {
                describe("key", record.key(), &mut out)?;
            }
            describe("value", record.value(), &mut out)?;
            for (name, value) in record.headers() {
                describe(&format!("header {}", String::from_utf8_lossy(name)), value, &mut out)?;
            }
            self.0.append(&out)?;
        }
        Ok(())
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }
}
