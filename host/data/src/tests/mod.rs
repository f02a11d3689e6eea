//! A value is carried exactly, or its record is bad.

mod avro;
mod converters;
mod transforms;

use ferrule_model::config::Settings;
use ferrule_model::{Batch, Datum};
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use crate::StageOutput;
use crate::converters::{CLASSES, Converters, Direction, RecordPart};

/// From pairs such as `a=1;b=2`.
pub fn settings(pairs: &str) -> Settings {
    pairs.split(';').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

/// `class` converts the values.
fn converters(class: &str, options: &str, strict: bool) -> Converters {
    let configure = |class: &str, part, options| {
        let class = CLASSES.iter().rfind(|known| known.name.ends_with(&format!(".{class}Converter"))).unwrap();
        class.configure(part, settings(options), strict).unwrap()
    };
    Converters {
        key: configure("Json", RecordPart::Key, "schemas.enable=false"),
        value: configure(class, RecordPart::Value, options),
        header: configure("SimpleHeader", RecordPart::Header, ""),
    }
}

/// The same message three times, so that the fast paths are both built and used.
fn three_records(message: impl AsRef<[u8]>) -> Batch {
    let mut batch = Batch::default();
    for _ in 0..3 {
        let value = batch.add_datum(Datum::bytes(message.as_ref()));
        batch.push("t", Default::default(), value);
    }
    batch
}

/// The error that all three records have, or else their batch.
fn outcome(mapped: StageOutput) -> Result<Batch, String> {
    let Some(first) = mapped.failures.first() else { return Ok(mapped.batch) };
    assert_eq!(Vec::from_iter(mapped.failures.iter().map(|failure| &failure.message)), [&first.message; 3]);
    Err(first.message.clone())
}

/// An envelope for a struct with the one field `f`.
fn row(schema: &str, value: &str) -> String {
    format!(r#"{{"schema":{{"type":"struct","fields":[{{"field":"f",{schema}}}]}},"payload":{{"f":{value}}}}}"#)
}

fn read_json(message: &str, options: &str, strict: bool) -> Result<Batch, String> {
    let options = format!("schemas.enable={};{options}", message.starts_with(r#"{"schema""#));
    outcome(converters("Json", &options, strict).convert(Direction::FromTopic, &three_records(message)))
}

/// The value that all three records have.
fn same_value(batch: &Batch) -> String {
    let values = Vec::from_iter(batch.iter().map(|record| record.value().bytes));
    assert_eq!(values, [values[0]; 3]);
    String::from_utf8_lossy(values[0]).into()
}

fn write_json(batch: &Batch, options: &str) -> Result<String, String> {
    let mut json = converters("Json", &format!("schemas.enable=false;{options}"), true);
    outcome(json.convert(Direction::ToTopic, batch)).map(|batch| same_value(&batch))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, String>, words: &str) -> String {
    let message = result.expect_err(words);
    assert!(message.contains(words), "{message}");
    message
}

/// A JSON schema, and a value of it.
pub fn typed() -> impl Strategy<Value = (Json, Json)> {
    fn of(ty: &'static str, value: impl Strategy<Value: Into<Json>>) -> impl Strategy<Value = (Json, Json)> {
        value.prop_map(move |value| (json!({ "type": ty }), value.into()))
    }
    let scalar = prop_oneof![
        of("boolean", any::<bool>()),
        of("int8", any::<i8>()),
        of("int16", any::<i16>()),
        of("int32", any::<i32>()),
        of("int64", any::<i64>()),
        of("double", -1e9..1e9),
        of("string", ".{0,70}"),
    ];
    scalar.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            (inner.clone(), any::<bool>()).prop_map(|((mut schema, value), is_null)| {
                schema["optional"] = true.into();
                (schema, if is_null { Json::Null } else { value })
            }),
            (inner.clone(), 0..3usize).prop_map(|((items, item), len)| (json!({ "type": "array", "items": items }), vec![item; len].into())),
            inner.clone().prop_map(|(values, value)| {
                (json!({ "type": "map", "keys": { "type": "string" }, "values": values }), json!({ "k": value }))
            }),
            prop::collection::vec(inner, 0..4).prop_map(|mut fields| {
                fields.iter_mut().enumerate().for_each(|(at, (schema, _))| schema["field"] = format!("f{at}").into());
                let value = fields.iter().enumerate().map(|(at, (_, value))| (format!("f{at}"), value.clone())).collect();
                (json!({ "type": "struct", "fields": fields.into_iter().map(|(schema, _)| schema).collect::<Json>() }), value)
            }),
        ]
    })
}
