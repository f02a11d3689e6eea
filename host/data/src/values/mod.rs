//! Operations on one value that converters and transforms share.

pub mod cast;
pub mod header_parse;
pub mod header_write;
pub mod members;

use ferrule_model::calendar::DAY_MS;
use ferrule_model::{Alterations, Schema, SchemaRef, Value};

use crate::java::date_format::{ISO_DATE, ISO_TIME, ISO_TIMESTAMP};

/// The key that asks a converter or transform to read a null as its schema's default.
pub const REPLACE_NULL_KEY: &str = "replace.null.with.default";

#[derive(Clone, Debug)]
pub struct SchemaAndValue {
    pub schema: Option<SchemaRef>,
    pub value: Value,
}

impl SchemaAndValue {
    pub const NULL: Self = Self { schema: None, value: Value::Null };
}

pub fn or_default(value: Value, schema: &Schema) -> Value {
    if matches!(value, Value::Null) { schema.default_value() } else { value }
}

/// Returns `None` unless the value is a date, a time or a timestamp.
pub fn as_millis(value: &Value) -> Option<i64> {
    match *value {
        Value::Date(days) => Some(i64::from(days) * DAY_MS),
        Value::Time(ms) => Some(ms.into()),
        Value::Timestamp(ms) => Some(ms),
        _ => None,
    }
}

/// Returns a date, a time or a timestamp as text.
pub fn as_iso(value: &Value, alterations: Alterations) -> Option<String> {
    let ms = as_millis(value)?;
    let format = match (alterations.is_strict(), value) {
        (true, Value::Time(_)) if (0..DAY_MS).contains(&ms) => &ISO_TIME,
        (true, Value::Date(_)) => &ISO_DATE,
        (true, _) => &ISO_TIMESTAMP,
        // Connect picks the form by the value and not by its type, and so drops any date before 1970.
        (false, _) if ms < DAY_MS => &ISO_TIME,
        (false, _) if ms % DAY_MS == 0 => &ISO_DATE,
        (false, _) => &ISO_TIMESTAMP,
    };
    Some(format.format(ms.into(), alterations))
}
