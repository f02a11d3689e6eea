//! `MaskField`.

use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{Alterations, DataError, Decimal, Schema, Type, Value};

use super::change::{ValueChange, change_fields};
use super::edit::OnNull;
use super::path::{FieldPath, defaults_key, syntax_key};
use super::record::Side;
use super::transform::BuildResult;
use crate::values::cast::cast;

pub fn keys() -> Vec<Key> {
    vec![
        Key::new("fields", KeyType::List, "The fields to mask.").required().non_empty(),
        Key::new("replacement", KeyType::String, "What strings and numbers become, in place of \"\" and 0.")
            .non_empty()
            .importance(Importance::Low),
        defaults_key(),
        syntax_key(),
    ]
}

pub fn build(config: &Config, side: Side) -> BuildResult {
    let replacement: Option<String> = config.optional("replacement")?;
    let masks =
        FieldPath::list("fields", config)?.into_iter().map(|path| (path, Mask { replacement: replacement.clone() }));
    change_fields(side, OnNull::Refuse, config, masks)
}

struct Mask {
    replacement: Option<String>,
}

impl ValueChange for Mask {
    fn schema(&self, old: &Schema, _: Alterations) -> Result<Schema, DataError> {
        Ok(old.clone())
    }

    fn hides(&self) -> bool {
        true
    }

    fn value(&self, value: Value, alterations: &mut Alterations) -> Result<Value, DataError> {
        let number = || self.replacement.as_deref().unwrap_or("0").parse::<Decimal>();
        let mut numeric = |ty| {
            cast(number()?.into(), &ty, alterations)
                .map_err(|_| DataError::new("the field's type cannot hold the replacement. Choose another"))
        };
        let refused = || DataError::new("a value of this type cannot be masked, or not with this replacement");
        match (value, &self.replacement) {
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
