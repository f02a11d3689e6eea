//! Turns a document into a struct, whose schema follows from the document's own values.

use std::collections::BTreeMap;

use ferrule_lib_bson::{Bson, Document, Item, JsonWriter, Layout, Mode};
use ferrule_lib_events::names::Adjustment;
use ferrule_lib_events::optional;
use ferrule_sdk::model::Field;
use ferrule_sdk::prelude::*;

const MAX_CACHED: usize = 4096;
const CANONICAL: JsonWriter = JsonWriter { mode: Mode::Canonical, layout: Layout::Spaced, has_java_faults: false };

/// What a schema must be to hold a value, or all the items of an array.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    /// Only nulls have been seen.
    Unknown,
    Boolean,
    Int32,
    Int64,
    Float64,
    Text,
    Bytes,
    Timestamp,
    Regex,
    /// Extended JSON, for a value that no other shape keeps whole.
    Json,
    Array(Box<Shape>),
    Struct(Vec<(String, Shape)>),
}

pub struct Structs {
    /// An array becomes a struct with the fields `_0`, `_1` and so on.
    pub has_numbered_fields: bool,
    pub names: Adjustment,
    pub is_strict: bool,
    schemas: BTreeMap<(Option<String>, Shape), SchemaRef>,
}

impl Shape {
    /// Where Debezium would fail on values of several types, numbers widen and anything else becomes JSON.
    fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, only) | (only, Self::Unknown) => only,
            (Self::Int32, wider @ (Self::Int64 | Self::Float64))
            | (wider @ (Self::Int64 | Self::Float64), Self::Int32) => wider,
            (Self::Array(one), Self::Array(other)) => Self::Array(one.merge(*other).into()),
            (Self::Struct(mut fields), Self::Struct(others)) => {
                for (name, shape) in others {
                    match fields.iter_mut().find(|(known, _)| *known == name) {
                        Some((_, known)) => *known = std::mem::replace(known, Self::Unknown).merge(shape),
                        None => fields.push((name, shape)),
                    }
                }
                Self::Struct(fields)
            }
            (one, other) if one == other => one,
            _ => Self::Json,
        }
    }
}

fn numbered(items: &[Bson]) -> Document {
    items.iter().enumerate().map(|(index, item)| (format!("_{index}"), item.clone())).collect()
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into_owned().into()
}

impl Structs {
    pub fn new(has_numbered_fields: bool, names: Adjustment, is_strict: bool) -> Self {
        Self { has_numbered_fields, names, is_strict, schemas: BTreeMap::new() }
    }

    /// Documents of one shape get the very same schema.
    pub fn convert(&mut self, name: Option<&str>, document: Document) -> Result<(SchemaRef, Value)> {
        let document = Bson::from(document);
        let shape = self.shape(&document);
        let value = self.value(&shape, &document)?;
        let key = (name.map(String::from), shape);
        if !self.schemas.contains_key(&key) {
            if self.schemas.len() >= MAX_CACHED {
                self.schemas.clear();
            }
            let schema = self.schema(&key.1, name.unwrap_or("null"))?;
            let schema = name.into_iter().fold(Schema::new(schema.ty().clone()), Schema::named);
            self.schemas.insert(key.clone(), schema.into());
        }
        Ok((self.schemas[&key].clone(), value))
    }

    fn shape(&self, value: &Bson) -> Shape {
        match (value, value.item()) {
            (Bson::Document(document), _) => {
                Shape::Struct(document.iter().map(|(name, value)| (name.clone(), self.shape(value))).collect())
            }
            (Bson::Array(items), _) if self.has_numbered_fields => self.shape(&numbered(items).into()),
            (Bson::Array(items), _) => {
                Shape::Array(items.iter().map(|item| self.shape(item)).fold(Shape::Unknown, Shape::merge).into())
            }
            (_, Some(Item::Null | Item::Undefined)) => Shape::Unknown,
            (_, Some(Item::Boolean(_))) => Shape::Boolean,
            (_, Some(Item::Int32(_))) => Shape::Int32,
            (_, Some(Item::Int64(_))) => Shape::Int64,
            (_, Some(Item::Double(_))) => Shape::Float64,
            (_, Some(Item::String(_) | Item::Code(_) | Item::Symbol(_) | Item::ObjectId(_) | Item::Decimal(_))) => {
                Shape::Text
            }
            (_, Some(Item::Binary { .. })) => Shape::Bytes,
            (_, Some(Item::DateTime(_) | Item::Timestamp(_))) => Shape::Timestamp,
            (_, Some(Item::Regex { .. })) => Shape::Regex,
            _ => Shape::Json,
        }
    }

    fn schema(&self, shape: &Shape, path: &str) -> Result<Schema> {
        Ok(match shape {
            Shape::Unknown | Shape::Text | Shape::Json => optional(Type::String),
            Shape::Boolean => optional(Type::Boolean),
            Shape::Int32 => optional(Type::Int32),
            Shape::Int64 => optional(Type::Int64),
            Shape::Float64 => optional(Type::Float64),
            Shape::Bytes => optional(Type::Bytes),
            Shape::Timestamp => Schema::of(Logical::Timestamp).optional(),
            Shape::Regex => Schema::structure(["regex", "options"].map(|name| (name, optional(Type::String))))
                .optional()
                .named("io.debezium.mongodb.regex"),
            Shape::Array(items) => optional(Type::Array(self.schema(items, path)?.into())),
            Shape::Struct(fields) if fields.is_empty() => optional(Type::Struct(Vec::new())),
            Shape::Struct(fields) => {
                let field = |(name, shape): &(String, Shape)| {
                    let name = self.names.field(name);
                    Ok(Field::new(&name, self.schema(shape, &format!("{path}.{name}"))?))
                };
                let schema = optional(Type::Struct(fields.iter().map(field).collect::<Result<_>>()?)).named(path);
                if let Some(name) = crate::envelope::repeated_name(&schema) {
                    return Err(Error::bad_record(format!(
                        "two fields would be named {name}. Set field.name.adjustment.mode=avro_unicode"
                    )));
                }
                schema
            }
        })
    }

    fn value(&self, shape: &Shape, value: &Bson) -> Result<Value> {
        Ok(match (shape, value, value.item()) {
            (_, _, Some(Item::Null | Item::Undefined)) => Value::Null,
            (Shape::Json, ..) => CANONICAL.to_text(value)?.into(),
            (Shape::Struct(fields), Bson::Document(document), _) => {
                let field =
                    |(name, shape): &(String, Shape)| self.value(shape, document.get(name).unwrap_or(&Bson::NULL));
                Value::Struct(fields.iter().map(field).collect::<Result<_>>()?)
            }
            (Shape::Struct(_), Bson::Array(items), _) => self.value(shape, &numbered(items).into())?,
            // Debezium sends null for an empty array whenever it adjusts names.
            (_, Bson::Array(items), _) if items.is_empty() && self.names != Adjustment::None && !self.is_strict => {
                Value::Null
            }
            (Shape::Array(shape), Bson::Array(items), _) => {
                Value::Array(items.iter().map(|item| self.value(shape, item)).collect::<Result<_>>()?)
            }
            (Shape::Float64, _, Some(Item::Int32(number))) => Value::Float64(number.into()),
            (Shape::Int64, _, Some(Item::Int32(number))) => Value::Int64(number.into()),
            (.., Some(Item::Int32(number))) => Value::Int32(number),
            (.., Some(Item::Int64(number))) => Value::Int64(number),
            (.., Some(Item::Double(number))) => Value::Float64(number),
            (.., Some(Item::Boolean(flag))) => Value::Boolean(flag),
            (.., Some(Item::String(bytes) | Item::Code(bytes) | Item::Symbol(bytes))) => text(bytes),
            (.., Some(Item::ObjectId(id))) => hex::encode(id).into(),
            (.., Some(Item::Decimal(number))) => number.to_string().into(),
            (.., Some(Item::Binary { bytes, .. })) => Value::Bytes(bytes.into()),
            (.., Some(Item::DateTime(millis))) => Value::Timestamp(millis),
            (.., Some(Item::Timestamp(time))) => Value::Timestamp((time >> 32) as i64 * 1000),
            (.., Some(Item::Regex { pattern, options })) => Value::Struct(vec![text(pattern), text(options)]),
            _ => return Err(Error::bad_record("a document has a value that does not fit its own schema")),
        })
    }
}
