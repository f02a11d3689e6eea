//! Where the JSON of a Connect schema's values differs from that of Kafka's JsonConverter.

use ferrule_sdk::model::json::JSON_TEXT;
use ferrule_sdk::prelude::*;

/// Confluent's name for a struct of which one field is set.
pub const ONE_OF: &str = "io.confluent.connect.json.OneOf";
pub const ENUM: &str = "io.confluent.connect.json.Enum";

pub enum Shape {
    /// Nothing differs, here or below.
    Plain,
    /// A string that holds JSON of any form.
    JsonText,
    Struct(Vec<Shape>),
    OneOf(Vec<Shape>),
    Array(Box<Shape>),
    /// A map that is written as an object. The shape is that of its values.
    Object(Box<Shape>),
    /// A map that is written as an array of objects, each with a key and a value.
    Entries(Box<[Shape; 2]>),
}

pub fn is_object_key(keys: &Schema) -> bool {
    matches!(keys.ty(), Type::String) && !keys.is_optional()
}

impl Shape {
    pub fn of(schema: &Schema) -> Self {
        let shape = match schema.ty() {
            Type::String if schema.name() == Some(JSON_TEXT) => Self::JsonText,
            Type::Struct(fields) => {
                let shapes = fields.iter().map(|field| Self::of(field.schema())).collect();
                if schema.name() == Some(ONE_OF) { Self::OneOf(shapes) } else { Self::Struct(shapes) }
            }
            Type::Array(items) => Self::Array(Self::of(items).into()),
            Type::Map(keys, values) if is_object_key(keys) => Self::Object(Self::of(values).into()),
            Type::Map(keys, values) => Self::Entries([Self::of(keys), Self::of(values)].into()),
            _ => Self::Plain,
        };
        match &shape {
            Self::Struct(fields) if fields.iter().all(Self::is_plain) => Self::Plain,
            Self::Array(inner) | Self::Object(inner) if inner.is_plain() => Self::Plain,
            _ => shape,
        }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain)
    }
}
