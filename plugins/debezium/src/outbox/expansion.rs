//! Turns a payload of JSON text into a value with a schema.

use std::collections::BTreeSet;

use ferrule_lib_events::names::Adjustment;
use ferrule_lib_events::{optional, put, put_struct};
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

/// The error says why the payload stays text.
type Expandable<T> = Result<T, &'static str>;

/// The type of a JSON value, from which its schema is made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    /// A null that is kept. Its field is optional bytes.
    Null,
    /// The items of an empty array, which are strings unless another array shows what they are.
    Unknown,
    Boolean,
    Int32,
    Int64,
    Float,
    Text,
    Array(Box<Self>),
    Struct(Vec<(String, Self)>),
}

pub struct Expansion {
    pub is_strict: bool,
    pub keeps_nulls: bool,
    pub keeps_empty_arrays: bool,
    pub names: Adjustment,
}

/// Returns the digits without the sign, the point, the exponent and the zeros at either end.
fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}

fn is_exact(number: &str) -> bool {
    number.parse::<i64>().is_ok()
        || number
            .parse::<f64>()
            .is_ok_and(|float| significant_digits(&format!("{float:e}")) == significant_digits(number))
}

fn count_members(json: &Json) -> usize {
    match json {
        Json::Array(items) => items.iter().map(count_members).sum(),
        Json::Object(members) => members.len() + members.values().map(count_members).sum::<usize>(),
        _ => 0,
    }
}

/// Parsing rounds long numbers and keeps one of two members of a name, and only the text still shows that.
fn check_lossless(text: &str, json: &Json) -> Expandable<()> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let mut members = 0;
    // This splits at all but the numbers outside strings, and counts the members by their colons on the way.
    let unquoted = text.split(|character| {
        let was_quoted = is_quoted;
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        members += usize::from(character == ':' && !is_quoted);
        was_quoted || !matches!(character, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    });
    if !unquoted.filter(|word| word.ends_with(|last: char| last.is_ascii_digit())).all(is_exact) {
        return Err("a number has more digits than a float64 holds");
    }
    if members == count_members(json) { Ok(()) } else { Err("an object has two members of one name") }
}

impl Expansion {
    pub fn parse(&self, text: &str) -> Expandable<(Shape, Json)> {
        let json = Some(text).filter(|text| text.starts_with('{')).and_then(|text| text.parse::<Json>().ok());
        let json = json.ok_or("it is no JSON object")?;
        let shape = self.shape(&json)?.ok_or("it is empty")?;
        if !self.has_distinct_names(&shape) {
            return Err("two members would get one name. Set field.name.adjustment.mode=avro_unicode");
        }
        if self.is_strict {
            check_lossless(text, &json)?;
        }
        Ok((shape, json))
    }

    /// Returns `None` for what is left out.
    fn shape(&self, json: &Json) -> Expandable<Option<Shape>> {
        Ok(Some(match json {
            Json::Null => return Ok(self.keeps_nulls.then_some(Shape::Null)),
            Json::Bool(_) => Shape::Boolean,
            Json::String(_) => Shape::Text,
            Json::Number(number) if number.is_f64() => Shape::Float,
            Json::Number(number) => match number.as_i64().map(i32::try_from) {
                Some(Ok(_)) => Shape::Int32,
                Some(Err(_)) => Shape::Int64,
                None => return Err("a number is too large"),
            },
            Json::Array(items) if items.is_empty() => {
                return Ok(self.keeps_empty_arrays.then(|| Shape::Array(Shape::Unknown.into())));
            }
            Json::Array(items) => {
                let mut shapes = items.iter().filter_map(|item| self.shape(item).transpose());
                let first = shapes.next().ok_or("an array's items have no type")??;
                Shape::Array(shapes.try_fold(first, |all, next| all.merge(next?))?.into())
            }
            Json::Object(members) => {
                let shapes = members.iter().filter_map(|(name, member)| {
                    self.shape(member).map(|shape| Some((name.clone(), shape?))).transpose()
                });
                Shape::Struct(shapes.collect::<Expandable<_>>()?)
            }
        }))
    }

    /// Whether name adjustment leaves the fields of each struct apart.
    fn has_distinct_names(&self, shape: &Shape) -> bool {
        match shape {
            _ if self.names == Adjustment::None => true,
            Shape::Array(item) => self.has_distinct_names(item),
            Shape::Struct(members) => {
                let names = BTreeSet::from_iter(members.iter().map(|(name, _)| self.names.field(name)));
                names.len() == members.len() && members.iter().all(|(_, shape)| self.has_distinct_names(shape))
            }
            _ => true,
        }
    }

    /// A struct is named by its path.
    pub fn schema(&self, shape: &Shape, path: &str) -> Schema {
        optional(match shape {
            Shape::Null => Type::Bytes,
            Shape::Boolean => Type::Boolean,
            Shape::Int32 => Type::Int32,
            Shape::Int64 => Type::Int64,
            Shape::Float => Type::Float64,
            Shape::Text | Shape::Unknown => Type::String,
            Shape::Array(item) => Type::Array(self.schema(item, path).into()),
            Shape::Struct(members) => {
                let field = |(name, shape): &(String, Shape)| {
                    let name = self.names.field(name);
                    Field::new(&name, self.schema(shape, &format!("{path}.{name}")))
                };
                return optional(Type::Struct(members.iter().map(field).collect())).named(path);
            }
        })
    }
}

impl Shape {
    fn merge(self, other: Self) -> Expandable<Self> {
        match (self, other) {
            (Self::Null, shape) | (shape, Self::Null) => Ok(shape),
            (Self::Unknown, shape) | (shape, Self::Unknown) => Ok(shape),
            (Self::Array(one), Self::Array(other)) => Ok(Self::Array(one.merge(*other)?.into())),
            (Self::Struct(mut members), Self::Struct(more)) => {
                for (name, shape) in more {
                    match members.iter_mut().find(|(known, _)| *known == name) {
                        Some((_, known)) => *known = std::mem::replace(known, Self::Null).merge(shape)?,
                        None => members.push((name, shape)),
                    }
                }
                Ok(Self::Struct(members))
            }
            (one, other) if one == other => Ok(one),
            _ => Err("an array's items are of different types"),
        }
    }

    /// Writes JSON that has this shape as MessagePack.
    pub fn pack(&self, json: &Json, out: &mut Vec<u8>) {
        match (self, json) {
            (Self::Array(item), Json::Array(items)) => {
                put_struct(out, items.len());
                for json in items {
                    item.pack(json, out);
                }
            }
            (Self::Struct(members), Json::Object(_)) => {
                put_struct(out, members.len());
                for (name, shape) in members {
                    shape.pack(&json[name], out);
                }
            }
            (_, Json::Bool(flag)) => put(out, Item::Boolean(*flag)),
            (_, Json::String(text)) => put(out, Item::String(text)),
            _ => put(out, json.as_i64().map(Item::Int64).or(json.as_f64().map(Item::Float64)).unwrap_or(Item::Null)),
        }
    }
}
