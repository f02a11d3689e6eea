//! The value that a table's rows got when a column was added. No event has it, so a sink needs it for its older rows.
//!
//! It is usually the field's default. Where a source knows otherwise, it says so in the field's schema.

use ferrule_sdk::model::json::{Document, ValueReader, Writer};
use ferrule_sdk::model::msgpack::NIL;
use ferrule_sdk::prelude::*;

/// Its value is JSON, or [`UNKNOWN`].
const PARAMETER: &str = "__ferrule.initial.value";
const UNKNOWN: &str = "unknown";
const NULL: &str = "null";

/// Debezium gives a default that the server computes, such as `now()`, as the zero of its type.
fn is_computed_default(schema: &Schema, default: &Value) -> bool {
    let name = schema.name().unwrap_or_default();
    let is_time = name.contains("Time") || name.ends_with("Date");
    match default {
        Value::String(text) if name.ends_with(".Uuid") => text.bytes().all(|byte| matches!(byte, b'0' | b'-')),
        Value::String(text) => is_time && text.starts_with("1970-01-01"),
        _ => is_time && [Value::Int32(0), Value::Int64(0), Value::Date(0), Value::Timestamp(0)].contains(default),
    }
}

fn from_default(schema: &Schema) -> Option<Vec<u8>> {
    let default = schema.default_value();
    if default == Value::Null {
        return schema.is_optional().then(|| vec![NIL]);
    }
    let mut packed = Vec::new();
    default.pack(Some(schema), &mut packed).ok()?;
    (!is_computed_default(schema, &default)).then_some(packed)
}

fn to_json(schema: &Schema, packed: Option<&[u8]>) -> Option<String> {
    if packed? == [NIL] {
        return Some(NULL.into());
    }
    let mut json = Vec::new();
    Writer::default().write(Datum::msgpack(packed?), Some(schema), &mut json).ok()?;
    String::from_utf8(json).ok()
}

/// `packed` is the value as MessagePack, or `None` if each row got a value of its own.
pub fn add(schema: Schema, packed: Option<&[u8]>) -> Schema {
    let json = to_json(&schema, packed);
    if json == to_json(&schema, from_default(&schema).as_deref()) {
        return schema;
    }
    schema.with_parameter(PARAMETER, json.as_deref().unwrap_or(UNKNOWN))
}

/// Returns the value as MessagePack, or `None` if it is not known.
pub fn read(schema: &Schema) -> Option<Vec<u8>> {
    match schema.parameter(PARAMETER) {
        None => from_default(schema),
        Some(UNKNOWN) => None,
        Some(NULL) => Some(vec![NIL]),
        Some(json) => {
            let mut document = Document::default();
            let mut packed = Vec::new();
            ValueReader::exact().read(document.parse(json).ok()??, Some(schema), &mut packed).ok()?;
            Some(packed)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameter_is_added_only_where_the_default_would_mislead() {
        let seven = Schema::new(Type::Int32).with_default(&Value::Int32(7)).unwrap();
        let now = Schema::of(Logical::Timestamp).with_default(&Value::Timestamp(0)).unwrap();
        let cases = [
            (Schema::new(Type::Int32).optional(), Some(Value::Null), None),
            (Schema::new(Type::Int32), None, None),
            (Schema::new(Type::String), Some("unknown".into()), Some("\"unknown\"")),
            (seven.clone(), Some(Value::Int32(7)), None),
            (seven.clone(), Some(Value::Int32(8)), Some("8")),
            (seven.clone().optional(), Some(Value::Null), Some("null")),
            (seven, None, Some("unknown")),
            (now.clone(), None, None),
            (now, Some(Value::Timestamp(0)), Some("0")),
        ];
        for (schema, value, parameter) in cases {
            let mut packed = Vec::new();
            value.iter().for_each(|value| value.pack(Some(&schema), &mut packed).unwrap());
            let schema = SchemaRef::from(add(schema, value.as_ref().map(|_| &packed[..])));
            assert_eq!(schema.parameter(PARAMETER), parameter);
            assert_eq!(read(&schema).map(|read| Datum::msgpack(&read).with_schema(&schema).to_value().unwrap()), value);
        }
    }
}
