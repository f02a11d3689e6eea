//! `Cast`.

use ferrule_model::config::{Config, Key, KeyType};
use ferrule_model::{Alterations, DataError, Error, Schema, Type, Value};

use super::change::{ValueChange, change_fields, change_whole};
use super::edit::OnNull;
use super::path::{FieldPath, defaults_key, syntax_key};
use super::record::Side;
use super::structs::optional_if;
use super::transform::BuildResult;
use crate::values::cast::cast;

pub fn keys() -> Vec<Key> {
    let spec = Key::new(
        "spec",
        KeyType::List,
        "Pairs of field:type, or one type for the whole. Types: int8 to int64, float32, float64, boolean, string.",
    );
    vec![spec.required().non_empty(), defaults_key(), syntax_key()]
}

pub fn build(config: &Config, side: Side) -> BuildResult {
    let specs = config.list("spec");
    if let [whole] = &specs[..]
        && !whole.contains(':')
    {
        return change_whole(side, OnNull::Pass, Cast::to(whole)?);
    }
    let mut casts = Vec::new();
    for spec in &specs {
        let Some((field, ty)) = spec.split_once(':') else {
            return Err(Error::bad_config("A cast of the whole value must be the only one in its spec"));
        };
        casts.push((FieldPath::new(field.trim(), config)?, Cast::to(ty)?));
    }
    change_fields(side, OnNull::Pass, config, casts)
}

struct Cast(Type);

impl Cast {
    fn to(name: &str) -> Result<Self, Error> {
        Ok(Self(match name.trim().to_ascii_lowercase().as_str() {
            "int8" => Type::Int8,
            "int16" => Type::Int16,
            "int32" => Type::Int32,
            "int64" => Type::Int64,
            "float32" => Type::Float32,
            "float64" => Type::Float64,
            "boolean" => Type::Boolean,
            "string" => Type::String,
            _ => return Err(Error::bad_config(format!("Invalid type found in casting spec: {name}"))),
        }))
    }

    /// Makes `new` optional if `old` is, and gives it the cast of the default of `old`.
    fn carry_over(&self, old: &Schema, new: Schema, mut alterations: Alterations) -> Result<Schema, DataError> {
        let default = match cast(old.default_value(), &self.0, &mut alterations) {
            // No record needs the default, so one that the type cannot hold is left out.
            Err(_) if alterations.is_strict() => Value::Null,
            cast => cast?,
        };
        optional_if(old.is_optional(), new).with_default(&default)
    }
}

impl ValueChange for Cast {
    fn schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError> {
        self.carry_over(old, Schema::new(self.0.clone()), alterations)
    }

    fn whole_schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError> {
        // Connect keeps the name of a whole value's schema, but a logical type's would no longer be true.
        if old.logical().is_some() {
            return self.schema(old, alterations);
        }
        self.carry_over(old, old.with_type(self.0.clone()), alterations)
    }

    fn value(&self, value: Value, alterations: &mut Alterations) -> Result<Value, DataError> {
        cast(value, &self.0, alterations)
    }
}
