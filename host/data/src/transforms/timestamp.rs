//! `TimestampConverter`.

use std::sync::Arc;

use ferrule_model::calendar::DAY_MS;
use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{Alterations, DataError, Error, Logical, Schema, Type, Value};

use super::change::{ValueChange, change_fields, change_whole};
use super::edit::OnNull;
use super::path::{FieldPath, defaults_key, syntax_key};
use super::record::Side;
use super::structs::optional_if;
use super::transform::BuildResult;
use crate::java::date_format::{DateFormat, Instant, MILLISECOND_NS};
use crate::values::as_millis;

pub fn keys() -> Vec<Key> {
    vec![
        Key::new("field", KeyType::String, "The field to convert. Empty is the whole value.")
            .default("")
            .importance(Importance::High),
        Key::new("target.type", KeyType::String, "The type to convert to.").required().one_of(&[
            "string",
            "unix",
            "Date",
            "Time",
            "Timestamp",
        ]),
        Key::new("format", KeyType::String, "A Java SimpleDateFormat pattern, for reading and writing text in UTC.")
            .default(""),
        Key::new("unix.precision", KeyType::String, "The unit of a Unix time.")
            .default("milliseconds")
            .one_of(&["nanoseconds", "microseconds", "milliseconds", "seconds"])
            .importance(Importance::Low),
        defaults_key(),
        syntax_key(),
    ]
}

pub fn build(config: &Config, side: Side) -> BuildResult {
    let format = config.text("format").filter(|pattern| !pattern.is_empty()).map(DateFormat::new).transpose();
    let format = format.map_err(|reason| Error::bad_config(format!("format: {reason}")))?.map(Arc::new);
    let target = match config.text("target.type") {
        Some("string") => {
            Target::Text(format.clone().ok_or_else(|| Error::bad_config("target.type=string needs a format"))?)
        }
        Some("unix") => Target::Unix,
        Some("Date") => Target::Logical(Logical::Date),
        Some("Time") => Target::Logical(Logical::Time),
        _ => Target::Logical(Logical::Timestamp),
    };
    let unit_ns = match config.text("unix.precision") {
        Some("nanoseconds") => 1,
        Some("microseconds") => 1000,
        Some("seconds") => 1_000_000_000,
        _ => MILLISECOND_NS,
    };
    let change = TimestampConverter { target, format, unit_ns };
    match config.text("field").filter(|field| !field.is_empty()) {
        Some(field) => change_fields(side, OnNull::ChangeSchema, config, [(FieldPath::new(field, config)?, change)]),
        None => change_whole(side, OnNull::ChangeSchema, change),
    }
}

const OUT_OF_RANGE: &str = "the time does not fit an int64. Check unix.precision";

enum Target {
    Text(Arc<DateFormat>),
    Unix,
    Logical(Logical),
}

struct TimestampConverter {
    target: Target,
    format: Option<Arc<DateFormat>>,
    /// The nanoseconds in one unit of a Unix time.
    unit_ns: i64,
}

/// Converts as Java's `TimeUnit` does, which rounds toward zero and saturates.
fn in_unit(count: i64, from_ns: i64, to_ns: i64) -> i64 {
    if from_ns >= to_ns { count.saturating_mul(from_ns / to_ns) } else { count / (to_ns / from_ns) }
}

fn no_timestamp() -> DataError {
    DataError::new("a timestamp must be text, an int64, a Date, a Time or a Timestamp")
}

impl TimestampConverter {
    fn parse(&self, text: &str, alterations: &mut Alterations) -> Result<Instant, DataError> {
        let mismatch = || DataError::new("the text does not match the transform's format");
        let format = self.format.as_ref().ok_or_else(mismatch)?;
        let exact = format.parse_exactly(text);
        if let Some(instant) = exact.filter(|_| alterations.is_strict()) {
            return Ok(instant);
        }
        let lenient = Instant::from(format.parse_leniently(text).ok_or_else(mismatch)?);
        if exact != Some(lenient) {
            alterations.allow("the text is no real date or time in the transform's format. Correct the format")?;
        }
        Ok(lenient)
    }

    fn read_unix(&self, count: i64, alterations: &mut Alterations) -> Result<Instant, DataError> {
        let ns = i128::from(count) * i128::from(self.unit_ns);
        match i64::try_from(ns.div_euclid(MILLISECOND_NS.into())) {
            Ok(ms) if alterations.is_strict() => {
                return Ok(Instant { ms, ns: ns.rem_euclid(MILLISECOND_NS.into()) as i64 });
            }
            Ok(_) => {}
            Err(_) => alterations.allow(OUT_OF_RANGE)?,
        }
        Ok(in_unit(count, self.unit_ns, MILLISECOND_NS).into())
    }

    fn write_unix(&self, Instant { ms, ns }: Instant, alterations: &mut Alterations) -> Result<i64, DataError> {
        let ns = i128::from(ms) * i128::from(MILLISECOND_NS) + i128::from(ns);
        match i64::try_from(ns.div_euclid(self.unit_ns.into())) {
            Ok(count) if alterations.is_strict() => return Ok(count),
            Ok(_) => {}
            Err(_) => alterations.allow(OUT_OF_RANGE)?,
        }
        Ok(in_unit(ms, MILLISECOND_NS, self.unit_ns))
    }
}

impl ValueChange for TimestampConverter {
    fn schema(&self, old: &Schema, _: Alterations) -> Result<Schema, DataError> {
        if !matches!((old.ty(), old.logical()), (Type::String | Type::Int64, _) | (Type::Int32, Some(_))) {
            return Err(no_timestamp());
        }
        let new = match self.target {
            Target::Text(_) => Schema::new(Type::String),
            Target::Unix => Schema::new(Type::Int64),
            Target::Logical(logical) => Schema::of(logical),
        };
        Ok(optional_if(old.is_optional(), new))
    }

    fn value(&self, value: Value, alterations: &mut Alterations) -> Result<Value, DataError> {
        let instant = match &value {
            Value::Int64(count) => self.read_unix(*count, alterations)?,
            Value::String(text) => self.parse(text, alterations)?,
            other => as_millis(other).ok_or_else(no_timestamp)?.into(),
        };
        let ms = instant.ms;
        Ok(match &self.target {
            Target::Text(format) => format.format(instant, *alterations).into(),
            Target::Unix => self.write_unix(instant, alterations)?.into(),
            Target::Logical(Logical::Date) => {
                Value::Date(ms.div_euclid(DAY_MS).try_into().map_err(|_| DataError::new("the date is out of range"))?)
            }
            Target::Logical(Logical::Time) => Value::Time(ms.rem_euclid(DAY_MS) as i32),
            Target::Logical(_) => Value::Timestamp(ms),
        })
    }
}
