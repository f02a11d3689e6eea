//! The converters, as a task uses them.

use ferrule_data::StageOutput;
use ferrule_data::converters::{CLASSES, ConfiguredConverter, Converters, Direction, RecordPart};
use ferrule_model::batch::Slot;
use ferrule_model::{Batch, Datum};
use serde::de::IgnoredAny;
use serde_json::json;

fn configure(class: &str, part: RecordPart, settings: &[(&str, &str)]) -> ConfiguredConverter {
    let class = CLASSES.iter().rfind(|known| known.name.ends_with(class)).unwrap();
    let settings = settings.iter().map(|&(key, value)| (key.into(), value.into()));
    class.configure(part, settings.collect(), false).unwrap()
}

/// `class` converts the values.
pub fn converters(class: &str, settings: &[(&str, &str)]) -> Converters {
    Converters {
        key: configure("StringConverter", RecordPart::Key, &[]),
        value: configure(class, RecordPart::Value, settings),
        header: configure("SimpleHeaderConverter", RecordPart::Header, &[]),
    }
}

pub fn flag(choice: u8, bit: u8) -> &'static str {
    if choice >> bit & 1 == 1 { "true" } else { "false" }
}

pub fn json(choice: u8) -> Converters {
    let decimals = if choice & 4 == 0 { "BASE64" } else { "NUMERIC" };
    let settings = [
        ("schemas.enable", flag(choice, 0)),
        ("replace.null.with.default", flag(choice, 1)),
        ("decimal.format", decimals),
    ];
    converters("JsonConverter", &settings)
}

/// Returns a batch with these values, as it would come from a topic.
pub fn messages(values: &[&[u8]]) -> Batch {
    let mut batch = Batch::default();
    for value in values {
        let value = batch.add_datum(Datum::bytes(value));
        batch.push("t", Slot::default(), value);
    }
    batch
}

/// Schema Registry has `schemas` under the ids from 1, and the last is the latest. No record may go missing.
pub fn convert(converters: &mut Converters, direction: Direction, batch: &Batch, schemas: &[&[u8]]) -> StageOutput {
    let registered = |id: usize| {
        let text = schemas.get(id.wrapping_sub(1)).ok_or("not found")?;
        let format = if text.starts_with(b"syntax") { "PROTOBUF" } else { "AVRO" };
        Ok(json!({ "id": id, "schemaType": format, "schema": String::from_utf8_lossy(text) }))
    };
    let mut mapped = StageOutput::default();
    while let Some((part, request)) = converters.convert_until_request(direction, batch, &mut mapped) {
        let response = match request.path.strip_prefix("/schemas/ids/") {
            Some(id) => registered(id.parse().unwrap_or(0)),
            None if request.body.is_some() => Ok(json!({ "id": 1, "version": 1 })),
            None => registered(schemas.len()),
        };
        converters.respond(part, request, response);
    }
    let mut inputs = mapped.inputs.clone();
    inputs.extend(mapped.failures.iter().map(|failure| failure.input));
    inputs.sort_unstable();
    assert!(inputs.into_iter().eq(0..batch.len() as u32));
    assert_eq!(mapped.inputs.len(), mapped.batch.len());
    mapped
}

/// Writes the batch with the JSON converter, and checks that each value is valid JSON.
pub fn write_json(choice: u8, batch: &Batch) -> StageOutput {
    let written = convert(&mut json(choice), Direction::ToTopic, batch, &[]);
    for value in written.batch.iter().map(|record| record.value()).filter(|value| !value.is_null()) {
        let text = str::from_utf8(value.bytes).unwrap();
        serde_json::from_str::<IgnoredAny>(text).unwrap_or_else(|error| panic!("{error} in {text}"));
    }
    written
}
