//! `ExtractField`, `HoistField`, `ValueToKey` and the header transforms: each moves values between a record's parts.

use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{DataError, Error, Field, Schema, SchemaRef, Type, Value};

use super::path::{FieldPath, defaults_key, syntax_key};
use super::record::{Content, Member, Members, Side};
use super::reshape;
use super::structs::{DerivedSchemas, check_required, require_container};
use super::transform::{BuildResult, Transform, per_record};
use crate::values::header_parse::{parse_exactly, parse_leniently};
use crate::values::{REPLACE_NULL_KEY, SchemaAndValue};
use ferrule_model::java_map::copy_capacity;

fn field_key() -> Key {
    Key::new("field", KeyType::String, "The field's name.").required().importance(Importance::Medium)
}

fn list_key(name: &str, documentation: &str) -> Key {
    Key::new(name, KeyType::List, documentation).required().non_empty()
}

/// Gives a value that was found at the path its schema.
fn with_schema(path: &FieldPath, from: &SchemaAndValue, value: Value) -> Result<SchemaAndValue, DataError> {
    let schema = from.schema.as_ref().map(|schema| path.schema_in(schema).cloned()).transpose()?;
    Ok(SchemaAndValue { schema, value })
}

pub fn extract_keys() -> Vec<Key> {
    vec![field_key(), defaults_key(), syntax_key()]
}

pub fn build_extract(config: &Config, side: Side) -> BuildResult {
    let path = FieldPath::new(&config.get::<String>("field")?, config)?;
    let with_default = config.get(REPLACE_NULL_KEY)?;
    per_record(move |record| {
        let unpacked = record.contents[side].unpacked()?;
        let value = path.required_in(unpacked, with_default, &mut record.context.alterations)?;
        *unpacked = with_schema(&path, unpacked, value)?;
        Ok(())
    })
}

pub fn hoist_keys() -> Vec<Key> {
    vec![field_key(), syntax_key()]
}

pub fn build_hoist(config: &Config, side: Side) -> BuildResult {
    let path = FieldPath::new(&config.get::<String>("field")?, config)?;
    let mut schemas = DerivedSchemas::default();
    per_record(move |record| {
        let SchemaAndValue { schema, value } = record.contents[side].unpacked()?;
        let inner = std::mem::replace(value, Value::Null);
        let Some(old) = schema.clone() else {
            *value = path.names().rfold(inner, |inner, name| Value::Map(vec![(name.as_str().into(), inner)]));
            return Ok(());
        };
        let wrap = |inner: SchemaRef, name: &String| Schema::new(Type::Struct(vec![Field::new(name, inner)])).into();
        *schema = Some(schemas.get(&old, || Ok(path.names().rfold(old.clone(), wrap)))?);
        *value = path.names().rfold(inner, |inner, _| Value::Struct(vec![inner]));
        Ok(())
    })
}

pub fn value_to_key_keys() -> Vec<Key> {
    vec![list_key("fields", "The value's fields that make the key."), defaults_key(), syntax_key()]
}

pub fn build_value_to_key(config: &Config, _: Side) -> BuildResult {
    let paths = FieldPath::list("fields", config)?;
    let with_default = config.get(REPLACE_NULL_KEY)?;
    for (at, path) in paths.iter().enumerate() {
        if paths[..at].iter().any(|earlier| earlier.name == path.name) {
            return Err(Error::bad_config(format!("The key would have two fields named '{}'", path.name)));
        }
    }
    let mut schemas = DerivedSchemas::default();
    per_record(move |record| {
        let from = record.contents[Side::Value].unpacked()?;
        require_container(from)?;
        let values = paths.iter().map(|path| path.required_in(from, with_default, &mut record.context.alterations));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let key = match &from.schema {
            Some(old) => {
                let field = |path: &FieldPath| path.schema_in(old).map(|schema| Field::new(&path.name, schema.clone()));
                let schema = schemas.get(old, || {
                    Ok(Schema::new(Type::Struct(paths.iter().map(field).collect::<Result<_, _>>()?)).into())
                })?;
                check_required(&schema, &values)?;
                Content::Unpacked(SchemaAndValue { schema: Some(schema), value: Value::Struct(values) })
            }
            None => {
                let member = |(path, value): (&FieldPath, Value)| Member::new(path.name.clone().into(), value.into());
                let mut members = Members(paths.iter().zip(values).map(member).collect());
                members.sort_as_hash_map(paths.len());
                Content::Members(members)
            }
        };
        record.contents[Side::Key] = key;
        Ok(())
    })
}

pub fn header_from_keys() -> Vec<Key> {
    vec![
        list_key("fields", "The fields that become headers."),
        list_key("headers", "The name of the header for each field."),
        Key::new("operation", KeyType::String, "Whether the fields are removed once they are headers.")
            .required()
            .one_of(&["move", "copy"]),
        defaults_key(),
        syntax_key(),
    ]
}

pub fn build_header_from(config: &Config, side: Side) -> BuildResult {
    let paths = FieldPath::list("fields", config)?;
    let names = config.list("headers");
    let with_default = config.get(REPLACE_NULL_KEY)?;
    if paths.len() != names.len() {
        return Err(Error::bad_config("'fields' config must have the same number of elements as 'headers' config."));
    }
    let is_move = config.text("operation") == Some("move");
    let mut remover = if is_move { Some(reshape::remover(&paths, config, side)?) } else { None };
    per_record(move |record| {
        let from = record.contents[side].unpacked()?;
        require_container(from)?;
        for (path, name) in paths.iter().zip(&names) {
            let value = path.value_in(from, with_default)?.unwrap_or(Value::Null);
            record.headers.push((name.clone().into_bytes().into(), Content::Unpacked(with_schema(path, from, value)?)));
        }
        if let Some(remover) = &mut remover {
            remover.apply(record)?;
        } else if let Some(members) = record.contents[side].members()? {
            // Connect copies the map even if it removes nothing, which can change its order.
            members.sort_as_hash_map(copy_capacity(members.0.len()));
        }
        Ok(())
    })
}

pub fn insert_header_keys() -> Vec<Key> {
    vec![
        Key::new("header", KeyType::String, "The header's name.").required(),
        Key::new("value.literal", KeyType::String, "The header's value, whose type is inferred from the text.")
            .required(),
    ]
}

pub fn build_insert_header(config: &Config, _: Side) -> BuildResult {
    let name: String = config.get("header")?;
    let literal: String = config.get("value.literal")?;
    let exact = parse_exactly(&literal);
    let as_in_connect = parse_leniently(&literal);
    per_record(move |record| {
        let value = if record.context.alterations.is_strict() { &exact } else { &as_in_connect };
        record.headers.push((name.clone().into_bytes().into(), Content::Unpacked(value.clone())));
        Ok(())
    })
}

pub fn drop_headers_keys() -> Vec<Key> {
    vec![list_key("headers", "The names of the headers to drop.")]
}

pub fn build_drop_headers(config: &Config, _: Side) -> BuildResult {
    let names = config.list("headers");
    per_record(move |record| {
        record.headers.retain(|(name, _)| names.iter().all(|dropped| dropped.as_bytes() != &**name));
        Ok(())
    })
}
