//! From a Connect schema to a JSON Schema, in the form that Confluent's converter gives it.

use ferrule_sdk::model::json::JSON_TEXT;
use ferrule_sdk::prelude::*;
use serde_json::Map;

use crate::settings::Settings;
use crate::shape::{ENUM, ONE_OF, is_object_key};

pub fn json_schema(schema: &Schema, settings: &Settings) -> Json {
    let mut json = of_type(schema, settings);
    let is_placeholder = matches!(schema.name(), Some(ONE_OF | JSON_TEXT));
    if settings.has_metadata && !is_placeholder {
        add_metadata(schema, settings, &mut json);
    }
    if !schema.is_optional() || schema.name() == Some(JSON_TEXT) {
        return json;
    }
    let branches = if schema.name() == Some(ONE_OF) { json["oneOf"].as_array().cloned() } else { None };
    let branches = std::iter::once(json!({ "type": "null" })).chain(branches.unwrap_or_else(|| vec![json]));
    json!({ "oneOf": Json::from_iter(branches) })
}

fn of_type(schema: &Schema, settings: &Settings) -> Json {
    let typed = |json_type: &str, connect_type: &str| json!({ "type": json_type, "connect.type": connect_type });
    match schema.ty() {
        Type::Boolean => json!({ "type": "boolean" }),
        ty @ (Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64) => typed("integer", ty.name()),
        Type::Float32 => typed("number", "float32"),
        Type::Float64 => typed("number", "float64"),
        Type::Bytes if schema.logical().is_some() => typed("number", "bytes"),
        Type::Bytes => typed("string", "bytes"),
        Type::String if schema.name() == Some(JSON_TEXT) => json!({}),
        Type::String if schema.parameter(ENUM).is_some() => {
            let symbols = schema.parameters().iter().filter(|(name, _)| name.starts_with(ENUM) && name != ENUM);
            json!({ "type": "string", "enum": Json::from_iter(symbols.map(|(_, symbol)| symbol.as_str())) })
        }
        Type::String => json!({ "type": "string" }),
        Type::Array(items) => json!({ "type": "array", "items": json_schema(items, settings) }),
        Type::Map(keys, values) if is_object_key(keys) => {
            json!({ "type": "object", "connect.type": "map", "additionalProperties": json_schema(values, settings) })
        }
        Type::Map(keys, values) => {
            let properties = json!({ "key": indexed(0, keys, settings), "value": indexed(1, values, settings) });
            json!({ "type": "array", "connect.type": "map", "items": { "type": "object", "properties": properties } })
        }
        Type::Struct(fields) if schema.name() == Some(ONE_OF) => {
            // Each field is optional only because another may be set.
            let branch = |schema: &Schema| json_schema(&schema.with_type(schema.ty().clone()), settings);
            json!({ "oneOf": Json::from_iter(fields.iter().map(|field| branch(field.schema()))) })
        }
        Type::Struct(fields) => {
            let properties = fields.iter().enumerate();
            let properties = properties.map(|(index, field)| (field.name(), indexed(index, field.schema(), settings)));
            let mut json = json!({ "type": "object", "properties": Json::from_iter(properties) });
            // An open object with no properties would stand for any object.
            if !settings.has_open_objects || fields.is_empty() {
                json["additionalProperties"] = false.into();
            }
            json
        }
    }
}

fn indexed(index: usize, schema: &Schema, settings: &Settings) -> Json {
    let mut json = json_schema(schema, settings);
    json["connect.index"] = index.into();
    json
}

fn add_metadata(schema: &Schema, settings: &Settings, json: &mut Json) {
    let parameters = schema.parameters().iter().filter(|(name, _)| !name.starts_with(ENUM));
    let parameters = Map::from_iter(parameters.map(|(name, value)| (name.clone(), value.as_str().into())));
    let members = [
        ("title", schema.name().map(Json::from)),
        ("description", schema.doc().map(Json::from)),
        ("default", default_of(schema, settings)),
        ("connect.version", schema.version().map(Json::from)),
        ("connect.parameters", (!parameters.is_empty()).then(|| parameters.into())),
    ];
    for (name, value) in members {
        if let Some(value) = value {
            json[name] = value;
        }
    }
}

fn default_of(schema: &Schema, settings: &Settings) -> Option<Json> {
    let value = Some(schema.default_value()).filter(|value| *value != Value::Null)?;
    let mut packed = Vec::new();
    value.pack(Some(schema), &mut packed).ok()?;
    let written = |numeric_decimals| {
        let writer = ferrule_sdk::model::json::Writer { numeric_decimals, ..settings.writer };
        let mut text = Vec::new();
        writer.write(Datum::msgpack(&packed), Some(schema), &mut text).ok()?;
        serde_json::from_slice::<Json>(&text).ok()
    };
    let json = written(settings.writer.numeric_decimals)?;
    // A JSON number here holds no more digits than a double, and base64 holds them all.
    let is_rounded = matches!(&value, Value::Decimal(exact) if json.is_number() && exact.unscaled.len() > 6);
    if is_rounded { written(false) } else { Some(json) }
}
