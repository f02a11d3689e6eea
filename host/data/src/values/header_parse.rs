//! Infers the type of a header from its text, as Connect's `Values.parseString` does.

use std::sync::LazyLock;

use ferrule_model::calendar::DAY_MS;
use ferrule_model::{Alterations, Decimal, Logical, MAX_DEPTH, Schema, SchemaRef, Type, Value};

use super::SchemaAndValue;
use super::cast::cast;
use super::header_write::HeaderWriter;
use crate::java::date_format::{ISO_DATE, ISO_TIME, ISO_TIMESTAMP};

const DELIMITERS: [char; 7] = [':', ',', '{', '}', '[', ']', '"'];

/// The numbers come first, from the narrowest to the widest.
static SCALAR_SCHEMAS: LazyLock<Vec<SchemaRef>> = LazyLock::new(|| {
    use Type::{Boolean, Bytes, Float32, Float64, Int8, Int16, Int32, Int64, String};
    let plain = [Int8, Int16, Int32, Int64, Float32, Float64, Boolean, String, Bytes].map(Schema::new);
    let logical = [Logical::Time, Logical::Date, Logical::Timestamp].map(Schema::of);
    plain.into_iter().chain(logical).map(SchemaRef::new).collect()
});
const WIDEST_NUMBER: usize = 5;

/// Returns an index into `SCALAR_SCHEMAS`.
fn schema_index(value: &Value) -> Option<usize> {
    Some(match value {
        Value::Int8(_) => 0,
        Value::Int16(_) => 1,
        Value::Int32(_) => 2,
        Value::Int64(_) => 3,
        Value::Float32(_) => 4,
        Value::Float64(_) => WIDEST_NUMBER,
        Value::Boolean(_) => 6,
        Value::String(_) => 7,
        Value::Bytes(_) => 8,
        Value::Time(_) => 9,
        Value::Date(_) => 10,
        Value::Timestamp(_) => 11,
        _ => return None,
    })
}

/// Gives a scalar the schema of its type.
pub fn scalar(value: Value) -> SchemaAndValue {
    let schema = match &value {
        Value::Decimal(decimal) => Some(Schema::of(Logical::Decimal { scale: decimal.scale }).into()),
        other => schema_index(other).map(|index| SCALAR_SCHEMAS[index].clone()),
    };
    SchemaAndValue { schema, value }
}

/// As in Connect, whatever follows a number, a date or a container is dropped.
pub fn parse_leniently(text: &str) -> SchemaAndValue {
    let mut rest = text;
    let parsed = keyword(text.trim()).or_else(|| unquoted(&mut rest, 0));
    parsed.unwrap_or_else(|| scalar(text.into()))
}

/// Returns what Connect infers, if that is written as the same text again. Otherwise the text stays a string.
pub fn parse_exactly(text: &str) -> SchemaAndValue {
    let parsed = parse_leniently(text);
    let is_exact = match &parsed.value {
        Value::String(_) => true,
        Value::Null => false,
        value => {
            let writer = HeaderWriter { alterations: Alterations::REFUSED, with_defaults: false };
            let mut written = Vec::with_capacity(text.len());
            let result = writer.write(value.clone(), parsed.schema.as_deref(), &mut written);
            result.is_ok() && written == text.as_bytes()
        }
    };
    if is_exact { parsed } else { scalar(text.into()) }
}

fn keyword(word: &str) -> Option<SchemaAndValue> {
    match word {
        "null" => Some(SchemaAndValue::NULL),
        "true" | "false" => Some(scalar((word == "true").into())),
        _ => None,
    }
}

/// Takes the delimiter if it comes next, after any white space.
fn take(text: &mut &str, delimiter: char) -> bool {
    let Some(rest) = text.trim_start().strip_prefix(delimiter) else { return false };
    *text = rest;
    true
}

/// Takes the text up to the first of `stops` that has no backslash before it.
fn take_until<'a>(text: &mut &'a str, stops: &[char]) -> &'a str {
    let mut escaped = false;
    let end = text.find(|character: char| {
        let was_escaped = escaped;
        escaped = character == '\\' && !was_escaped;
        !was_escaped && stops.contains(&character)
    });
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    *text = rest;
    word
}

/// Takes an item of an array, or a key or value of a map.
fn item(text: &mut &str, depth: usize) -> Option<SchemaAndValue> {
    if take(text, '"') {
        let content = take_until(text, &['"']);
        take(text, '"');
        return Some(scalar(temporal(content).unwrap_or_else(|| content.into())));
    }
    let mut rest = *text;
    if let Some(keyword) = keyword(take_until(&mut rest, &DELIMITERS).trim()) {
        *text = rest;
        return Some(keyword);
    }
    unquoted(text, depth)
}

/// Takes a container, a date, a time or a number.
fn unquoted(text: &mut &str, depth: usize) -> Option<SchemaAndValue> {
    if depth + 1 >= MAX_DEPTH {
        return None;
    }
    if take(text, '[') {
        return array(text, depth + 1);
    }
    if take(text, '{') {
        return map(text, depth + 1);
    }
    let start = text.trim_start();
    let word = take_until(text, &DELIMITERS).trim();
    // A time has two colons in it, which are delimiters elsewhere.
    let mut rest = *text;
    let mut take_colon_and_word = || take(&mut rest, ':') && !take_until(&mut rest, &DELIMITERS).is_empty();
    if (0..2).all(|_| take_colon_and_word())
        && let Some(time) = temporal(&start[..start.len() - rest.len()])
    {
        *text = rest;
        return Some(scalar(time));
    }
    temporal(word).or_else(|| number(word)).map(scalar)
}

fn array(text: &mut &str, depth: usize) -> Option<SchemaAndValue> {
    let mut items = Vec::new();
    while !take(text, ']') {
        items.push(item(text, depth)?);
        if !take(text, ',') && !text.trim_start().starts_with(']') {
            return None;
        }
    }
    let (item_schema, items) = unify(items)?;
    let schema = item_schema.map(|items| Schema::new(Type::Array(items)).into());
    Some(SchemaAndValue { schema, value: Value::Array(items) })
}

fn map(text: &mut &str, depth: usize) -> Option<SchemaAndValue> {
    let mut keys = Vec::new();
    let mut values = Vec::new();
    while !take(text, '}') {
        let key = item(text, depth)?;
        if key.value == Value::Null || !take(text, ':') {
            return None;
        }
        keys.push(key);
        values.push(item(text, depth)?);
        take(text, ',');
    }
    let (key_schema, keys) = unify(keys)?;
    let (value_schema, values) = unify(values)?;
    let schema = key_schema.zip(value_schema).map(|(keys, values)| Schema::new(Type::Map(keys, values)).into());
    Some(SchemaAndValue { schema, value: Value::Map(keys.into_iter().zip(values).collect()) })
}

/// Finds one schema for all the items, and casts numbers to the widest among them. There is no schema if the types
/// differ in any other way. Returns `None` if there is a schema and an item is null.
fn unify(items: Vec<SchemaAndValue>) -> Option<(Option<SchemaRef>, Vec<Value>)> {
    let present = || items.iter().filter(|item| item.value != Value::Null);
    let widest_number = present()
        .map(|item| schema_index(&item.value).filter(|index| *index <= WIDEST_NUMBER))
        .try_fold(0, |widest, index| Some(index?.max(widest)));
    let first = present().next().and_then(|item| item.schema.clone());
    let common = match widest_number {
        Some(index) => first.map(|_| SCALAR_SCHEMAS[index].clone()),
        None => first.filter(|first| present().all(|item| item.schema.as_ref() == Some(first))),
    };
    let values = items.into_iter().map(|SchemaAndValue { value, .. }| match &common {
        Some(_) if value == Value::Null => None,
        Some(schema) if widest_number.is_some() => cast(value, schema.ty(), &mut Alterations::new(false)).ok(),
        _ => Some(value),
    });
    let values = values.collect::<Option<_>>()?;
    Some((common, values))
}

/// Connect tells a time, a date and a timestamp apart by the length of the text.
fn temporal(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let text = text.replace("\\:", ":");
    match text.len() {
        13 => Some(Value::Time(ISO_TIME.parse_leniently(&text)?.try_into().ok()?)),
        10 => Some(Value::Date((ISO_DATE.parse_leniently(&text)? / DAY_MS).try_into().ok()?)),
        24 => Some(Value::Timestamp(ISO_TIMESTAMP.parse_leniently(&text)?)),
        _ => None,
    }
}

/// Returns the number in the narrowest type whose range holds it.
fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-".contains(first)) {
        return None;
    }
    let decimal: Decimal = text.parse().ok()?;
    let (whole, is_whole) = decimal.wrapping_integer();
    Some(match is_whole {
        true if let Ok(narrow) = i8::try_from(whole) => narrow.into(),
        true if let Ok(narrow) = i16::try_from(whole) => narrow.into(),
        true if let Ok(narrow) = i32::try_from(whole) => narrow.into(),
        true => whole.into(),
        false if decimal.scale == 0 => decimal.into(),
        false if let Some(float) = text.parse::<f32>().ok().filter(|float| float.is_finite()) => float.into(),
        false if let Some(float) = text.parse::<f64>().ok().filter(|float| float.is_finite()) => float.into(),
        false => decimal.into(),
    })
}
