//! `Cast`, `MaskField` and `TimestampConverter`: each gives some fields, or the whole part, a new value.

use std::sync::Arc;

use ferrule_model::calendar::DAY_MS;
use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{DataError, Decimal, Error, Field, Logical, Schema, Type, Value};

use super::fields::{self, Edit, Editor, OnNull, Path, SchemaCache, by_container, optional_if};
use super::record::{Facts, Member, Members, OpenRecord, Part, Side};
use super::values::{as_millis, cast};
use super::{Built, Transform};
use crate::java::date_format::DateFormat;

pub trait Change: Send + Sync + 'static {
    fn schema(&self, old: &Schema, is_whole: bool) -> Result<Schema, DataError>;

    /// Never given a null.
    fn value(&self, value: Value, altered: &mut u64) -> Result<Value, DataError>;

    fn apply(&self, value: &mut Value, altered: &mut u64) -> Result<(), DataError> {
        if !matches!(value, Value::Null) {
            *value = self.value(std::mem::replace(value, Value::Null), altered)?;
        }
        Ok(())
    }
}

struct Fields(Vec<(String, Arc<dyn Change>)>);

impl Fields {
    fn new(changes: Vec<(String, impl Change)>) -> Self {
        Self(changes.into_iter().map(|(name, change)| (name, Arc::new(change) as _)).collect())
    }

    fn of(&self, field: &Field) -> Option<&dyn Change> {
        self.0.iter().rfind(|(name, _)| name == field.name()).map(|(_, change)| &**change)
    }
}

impl Edit for Fields {
    const GOES_BY_NAMES: bool = true;

    fn schema(&self, old: &Schema) -> Result<Schema, DataError> {
        let changed = old.fields().iter().map(|field| match self.of(field) {
            Some(change) => Ok(Field::new(field.name(), change.schema(field.schema(), false)?)),
            None => Ok(field.clone()),
        });
        Ok(optional_if(old.is_optional(), fields::structure(old, changed.collect::<Result<_, DataError>>()?)?))
    }

    fn structure(&self, old: &Schema, values: &mut Vec<Value>, facts: &mut Facts<'_>) -> Result<(), DataError> {
        old.fields().iter().zip(values).try_for_each(|(field, value)| {
            let changed = self.of(field).map(|change| change.apply(value, &mut facts.altered));
            changed.unwrap_or(Ok(())).map_err(|error| error.in_field(field.name()))
        })
    }

    fn map(&self, members: &mut Members<'_>, facts: &mut Facts<'_>) -> Result<(), DataError> {
        self.0.iter().try_for_each(|(name, change)| {
            match members.get(name) {
                Some(Part::StandIn(value)) => value.note(change.clone()),
                Some(part) => {
                    change.apply(&mut part.tree()?.value, &mut facts.altered).map_err(|error| error.in_field(name))?
                }
                None => members.0.push(Member::new(name.clone().into(), Value::Null.into())),
            }
            Ok(())
        })
    }
}

struct Whole<C> {
    side: Side,
    on_null: OnNull,
    change: C,
    cache: SchemaCache,
}

impl<C: Change> Transform for Whole<C> {
    fn apply(&mut self, record: &mut OpenRecord<'_>) -> Result<bool, DataError> {
        let part = &mut record.parts[self.side as usize];
        if !(part.is_null() && self.on_null == OnNull::Pass) {
            let typed = part.tree()?;
            let new =
                typed.schema.as_ref().map(|old| self.cache.get(old, || Ok(self.change.schema(old, true)?.into())));
            self.change.apply(&mut typed.value, &mut record.facts.altered)?;
            typed.schema = new.transpose()?;
        }
        Ok(true)
    }
}

pub fn cast_keys() -> Vec<Key> {
    let spec = Key::new(
        "spec",
        KeyType::List,
        "Pairs of field:type, or one type for the whole. Types: int8 to int64, float32, float64, boolean, string.",
    );
    vec![spec.required().non_empty(), fields::defaults_key(), fields::syntax_key()]
}

pub fn build_cast(config: &Config, side: Side) -> Built {
    let target = |name: &str| {
        let types = [
            Type::Int8,
            Type::Int16,
            Type::Int32,
            Type::Int64,
            Type::Float32,
            Type::Float64,
            Type::Boolean,
            Type::String,
        ];
        let found = types.into_iter().find(|ty| format!("{ty:?}").eq_ignore_ascii_case(name.trim()));
        found.map(Cast).ok_or_else(|| Error::bad_config(format!("Invalid type found in casting spec: {name}")))
    };
    let specs = config.list("spec");
    if let [whole] = &specs[..]
        && !whole.contains(':')
    {
        return Ok(Box::new(Whole {
            side,
            on_null: OnNull::Pass,
            change: target(whole)?,
            cache: SchemaCache::default(),
        }));
    }
    let casts = specs.iter().map(|spec| {
        let (field, ty) = spec
            .split_once(':')
            .ok_or_else(|| Error::bad_config("A cast of the whole value must be the only one in its spec"))?;
        Ok((Path::new(field.trim(), config)?, target(ty)?))
    });
    Ok(Box::new(Editor::new(
        side,
        OnNull::Pass,
        config,
        by_container(casts.collect::<Result<Vec<_>, Error>>()?, Fields::new),
    )?))
}

struct Cast(Type);

impl Change for Cast {
    fn schema(&self, old: &Schema, is_whole: bool) -> Result<Schema, DataError> {
        // Connect keeps the name of a whole value's schema, but a logical type's would no longer be true.
        let new = if is_whole && old.logical().is_none() {
            old.with_type(self.0.clone())
        } else {
            Schema::new(self.0.clone())
        };
        optional_if(old.is_optional(), new).with_default(&cast(old.default_value(), &self.0, &mut 0)?)
    }

    fn value(&self, value: Value, altered: &mut u64) -> Result<Value, DataError> {
        cast(value, &self.0, altered)
    }
}

pub fn mask_keys() -> Vec<Key> {
    vec![
        Key::new("fields", KeyType::List, "The fields to mask.").required().non_empty(),
        Key::new("replacement", KeyType::String, "What strings and numbers become, in place of \"\" and 0.")
            .non_empty()
            .importance(Importance::Low),
        fields::defaults_key(),
        fields::syntax_key(),
    ]
}

pub fn build_mask(config: &Config, side: Side) -> Built {
    let replacement: Option<String> = config.optional("replacement")?;
    let masks = Path::list("fields", config)?.into_iter().map(|path| (path, Mask(replacement.clone())));
    Ok(Box::new(Editor::new(side, OnNull::Refuse, config, by_container(masks, Fields::new))?))
}

struct Mask(Option<String>);

impl Change for Mask {
    fn schema(&self, old: &Schema, _: bool) -> Result<Schema, DataError> {
        Ok(old.clone())
    }

    fn value(&self, value: Value, _: &mut u64) -> Result<Value, DataError> {
        let number = || self.0.as_deref().unwrap_or("0").parse::<Decimal>();
        let numeric = |ty| cast(number()?.into(), &ty, &mut 0);
        let refused = || DataError::new("a value of this type cannot be masked so");
        match (value, &self.0) {
            (Value::String(_), replacement) => Ok(replacement.clone().unwrap_or_default().into()),
            (Value::Int8(_), _) => numeric(Type::Int8),
            (Value::Int16(_), _) => numeric(Type::Int16),
            (Value::Int32(_), _) => numeric(Type::Int32),
            (Value::Int64(_), _) => numeric(Type::Int64),
            (Value::Float32(_), _) => numeric(Type::Float32),
            (Value::Float64(_), _) => numeric(Type::Float64),
            (Value::Decimal(old), _) => number()?.rescale(old.scale).map(Value::from).ok_or_else(refused),
            (Value::Boolean(_), None) => Ok(false.into()),
            (Value::Date(_), None) => Ok(Value::Date(0)),
            (Value::Time(_), None) => Ok(Value::Time(0)),
            (Value::Timestamp(_), None) => Ok(Value::Timestamp(0)),
            (Value::Array(_), None) => Ok(Value::Array(Vec::new())),
            (Value::Map(_), None) => Ok(Value::Map(Vec::new())),
            _ => Err(refused()),
        }
    }
}

pub fn timestamp_keys() -> Vec<Key> {
    vec![
        Key::new("field", KeyType::String, "The field to convert. Empty is the whole value.")
            .default("")
            .importance(Importance::High),
        Key::new("target.type", KeyType::String, "What it becomes.").required().one_of(&[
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
        fields::defaults_key(),
        fields::syntax_key(),
    ]
}

pub fn build_timestamp(config: &Config, side: Side) -> Built {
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
    let (change, on_null) = (Timestamp { target, format, unit_ns }, OnNull::ChangeSchema);
    Ok(match config.text("field").filter(|field| !field.is_empty()) {
        Some(field) => Box::new(Editor::new(
            side,
            on_null,
            config,
            by_container([(Path::new(field, config)?, change)], Fields::new),
        )?),
        None => Box::new(Whole { side, on_null, change, cache: SchemaCache::default() }),
    })
}

const MILLISECOND_NS: i64 = 1_000_000;

enum Target {
    Text(Arc<DateFormat>),
    Unix,
    Logical(Logical),
}

struct Timestamp {
    target: Target,
    format: Option<Arc<DateFormat>>,
    unit_ns: i64,
}

/// Rounds toward zero, and saturates.
fn in_unit(count: i64, from_ns: i64, to_ns: i64) -> i64 {
    if from_ns >= to_ns { count.saturating_mul(from_ns / to_ns) } else { count / (to_ns / from_ns) }
}

fn no_timestamp() -> DataError {
    DataError::new("a timestamp must be text, an int64, a Date, a Time or a Timestamp")
}

impl Change for Timestamp {
    fn schema(&self, old: &Schema, _: bool) -> Result<Schema, DataError> {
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

    fn value(&self, value: Value, _: &mut u64) -> Result<Value, DataError> {
        let ms = match &value {
            Value::Int64(count) => in_unit(*count, self.unit_ns, MILLISECOND_NS),
            Value::String(text) => (self.format.as_ref().and_then(|format| format.parse(text)))
                .ok_or_else(|| DataError::new("the text does not match the transform's format"))?,
            other => as_millis(other).ok_or_else(no_timestamp)?,
        };
        Ok(match &self.target {
            Target::Text(format) => format.format(ms).into(),
            Target::Unix => in_unit(ms, MILLISECOND_NS, self.unit_ns).into(),
            Target::Logical(Logical::Date) => {
                Value::Date(ms.div_euclid(DAY_MS).try_into().map_err(|_| DataError::new("the date is out of range"))?)
            }
            Target::Logical(Logical::Time) => Value::Time(ms.rem_euclid(DAY_MS) as i32),
            Target::Logical(_) => Value::Timestamp(ms),
        })
    }
}
