//! Writes a value as a document, and its schema as a mapping.

use ferrule_lib_common::values::{children, item};
use ferrule_sdk::model::calendar::DAY_MS;
use ferrule_sdk::model::json::Writer;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::text::write_integer;
use ferrule_sdk::prelude::*;

use crate::settings::Rules;

fn is_list_of_entries(rules: &Rules, keys: &Schema) -> bool {
    !rules.has_compact_maps || !matches!(keys.ty(), Type::String)
}

/// Whether a value of this schema differs from what the JSON converter writes.
fn is_special(rules: &Rules, schema: &Schema) -> bool {
    match schema.ty() {
        Type::Struct(fields) => fields.iter().any(|field| is_special(rules, field.schema())),
        Type::Array(items) => is_special(rules, items),
        Type::Map(keys, values) => is_list_of_entries(rules, keys) || is_special(rules, values),
        // A date field would take the days for milliseconds.
        _ => rules.is_strict && schema.logical() == Some(Logical::Date),
    }
}

pub fn write_text(text: &str, out: &mut Vec<u8>) -> Result<()> {
    Ok(Writer::default().write(Datum::text(text), None, out)?)
}

pub fn write(rules: &Rules, value: Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
    let Some(schema) = value.schema().filter(|schema| !value.is_null() && is_special(rules, schema)) else {
        let writer = Writer { numeric_decimals: true, replace_null_with_default: !rules.is_strict };
        return Ok(writer.write(value, value.schema(), out)?);
    };
    let parts = children(value)?;
    let (width, brackets) = match schema.ty() {
        Type::Struct(_) => (1, *b"{}"),
        Type::Array(_) => (1, *b"[]"),
        Type::Map(keys, _) => (2, if is_list_of_entries(rules, keys) { *b"[]" } else { *b"{}" }),
        _ => {
            write_integer(item(value)?.integer().unwrap_or_default() * DAY_MS, out);
            return Ok(());
        }
    };
    out.push(brackets[0]);
    for (index, part) in parts.chunks(width).enumerate() {
        out.extend((index > 0).then_some(b','));
        if let Some(field) = schema.fields().get(index) {
            write_text(field.name(), out)?;
            out.push(b':');
        }
        let [before, between, after]: [&[u8]; 3] =
            if brackets[0] == b'[' { [b"{\"key\":", b",\"value\":", b"}"] } else { [b"", b":", b""] };
        match *part {
            [key, value] => {
                out.extend_from_slice(before);
                write(rules, key, out)?;
                out.extend_from_slice(between);
                write(rules, value, out)?;
                out.extend_from_slice(after);
            }
            _ => write(rules, part[0], out)?,
        }
    }
    out.push(brackets[1]);
    Ok(())
}

pub fn check_is_object(value: Datum<'_>) -> Result<()> {
    match item(value)? {
        Item::Struct(_) | Item::Map { .. } => Ok(()),
        other => Err(Error::bad_record(format!(
            "the value is {}, and not a struct or a map. Check the converter",
            other.type_name()
        ))),
    }
}

pub fn mapping(rules: &Rules, schema: &Schema) -> Json {
    let kind = match (schema.logical(), schema.ty()) {
        (Some(Logical::Decimal { .. }), _) | (None, Type::Float64) => "double",
        (Some(_), _) => "date",
        (_, Type::Struct(fields)) => {
            return json!({ "properties": Json::from_iter(fields.iter().map(|field| (field.name(), mapping(rules, field.schema())))) });
        }
        (_, Type::Array(items)) => return mapping(rules, items),
        (_, Type::Map(keys, values)) if is_list_of_entries(rules, keys) => {
            return json!({ "properties": { "key": mapping(rules, keys), "value": mapping(rules, values) } });
        }
        (_, Type::String) => {
            return json!({ "type": "text", "fields": { "keyword": { "type": "keyword", "ignore_above": 256 } } });
        }
        (_, Type::Map(..)) => "object",
        (_, Type::Boolean) => "boolean",
        (_, Type::Int8) => "byte",
        (_, Type::Int16) => "short",
        (_, Type::Int32) => "integer",
        (_, Type::Int64) => "long",
        (_, Type::Float32) => "float",
        (_, Type::Bytes) => "binary",
    };
    json!({ "type": kind })
}
