//! `Flatten`, which lifts the fields of nested structs and maps to the top.

use ferrule_model::config::{Config, Key, KeyType};
use ferrule_model::{Alterations, DataError, Field, Schema, Type, Value};

use super::record::{EditableRecord, Member, Members, Side};
use super::structs::{self, DerivedSchemas, optional_if};
use super::transform::{BuildResult, Transform};
use crate::values::{REPLACE_NULL_KEY, or_default};

pub fn keys() -> Vec<Key> {
    vec![
        Key::new("delimiter", KeyType::String, "Joins the names of nested fields.").default("."),
        Key::new(
            REPLACE_NULL_KEY,
            KeyType::Boolean,
            "Whether a null field is read as its default. Unset, it is only under errors.strict=false.",
        ),
    ]
}

pub fn build(config: &Config, side: Side) -> BuildResult {
    Ok(Box::new(Flatten {
        side,
        delimiter: config.get("delimiter")?,
        with_defaults: config.optional(REPLACE_NULL_KEY)?,
        schemas: DerivedSchemas::default(),
    }))
}

struct Flatten {
    side: Side,
    delimiter: String,
    /// Connect's transform has no such key and always reads defaults, so unset it follows `errors.strict`.
    with_defaults: Option<bool>,
    schemas: DerivedSchemas,
}

impl Transform for Flatten {
    fn supports_map_rewrite(&self) -> bool {
        self.side == Side::Value
    }

    fn apply(&mut self, record: &mut EditableRecord<'_>) -> Result<(), DataError> {
        let content = &mut record.contents[self.side];
        let delimiter = &self.delimiter;
        if content.is_null() {
            return Ok(());
        }
        if let Some(members) = content.members()? {
            let mut flat = Members(Vec::with_capacity(members.0.len() + 4));
            flatten_map(members, None, delimiter, &mut flat, &mut record.context.alterations)?;
            *members = flat;
            return Ok(());
        }
        let unpacked = content.unpacked()?;
        let value = std::mem::replace(&mut unpacked.value, Value::Null);
        let (Value::Struct(_), Some(old)) = (&value, unpacked.schema.clone()) else {
            return Err(structs::no_container());
        };
        unpacked.schema = Some(self.schemas.get(&old, || {
            let mut flat = Vec::new();
            flatten_schema(&old, "", delimiter, old.is_optional(), old.default_value(), &mut flat)?;
            Ok(structs::with_fields(&old, flat)?.into())
        })?);
        let mut flat = Vec::new();
        let with_defaults = self.with_defaults.unwrap_or(!record.context.alterations.is_strict());
        flatten_struct(value, &old, with_defaults, &mut flat);
        unpacked.value = Value::Struct(flat);
        Ok(())
    }
}

/// The recursion is bounded, because the depth was checked when the map was split into members.
fn flatten_map<'a>(
    members: &mut Members<'a>,
    prefix: Option<&str>,
    delimiter: &str,
    flat: &mut Members<'a>,
    alterations: &mut Alterations,
) -> Result<(), DataError> {
    let is_strict = alterations.is_strict();
    for mut member in members.0.drain(..) {
        if let Some(prefix) = prefix {
            member = Member::new([prefix, delimiter, &member.name].concat().into(), member.value);
        }
        // Connect drops an empty map, and leaves an empty name out of a path. Under `errors.strict` both are kept.
        match member.value.members()?.filter(|inner| !(is_strict && inner.0.is_empty())) {
            Some(inner) => {
                let prefix = Some(&*member.name).filter(|name| is_strict || !name.is_empty());
                flatten_map(inner, prefix, delimiter, flat, alterations)?;
            }
            // Only a name with the delimiter in it can collide with an earlier one.
            None if delimiter.bytes().next().is_none_or(|first| member.name.bytes().any(|byte| byte == first)) => {
                flat.put(member, alterations)?;
            }
            None => flat.0.push(member),
        }
    }
    Ok(())
}

/// Returns the values of a struct's fields, or nulls if the struct is null.
fn field_values(value: Value) -> impl Iterator<Item = Value> {
    let items = if let Value::Struct(items) = value { items } else { Vec::new() };
    items.into_iter().chain(std::iter::repeat(Value::Null))
}

/// `optional` and `default` are those of the struct, which its fields inherit.
fn flatten_schema(
    schema: &Schema,
    prefix: &str,
    delimiter: &str,
    optional: bool,
    default: Value,
    flat: &mut Vec<Field>,
) -> Result<(), DataError> {
    for (field, inherited) in schema.fields().iter().zip(field_values(default)) {
        let name = if prefix.is_empty() { field.name().into() } else { [prefix, delimiter, field.name()].concat() };
        let inner = field.schema();
        let optional = optional || inner.is_optional();
        let default = Some(inner.default_value()).filter(|own| *own != Value::Null).unwrap_or(inherited);
        match inner.ty() {
            Type::Struct(_) => flatten_schema(inner, &name, delimiter, optional, default, flat)?,
            Type::Map(..) => return Err(DataError::new("a map that has a schema cannot be flattened").in_field(&name)),
            ty => {
                let schema = optional_if(optional, inner.with_type(ty.clone())).with_default(&default)?;
                flat.push(Field::new(name, schema));
            }
        }
    }
    Ok(())
}

fn flatten_struct(value: Value, schema: &Schema, with_defaults: bool, flat: &mut Vec<Value>) {
    let is_present = value != Value::Null;
    for (field, value) in schema.fields().iter().zip(field_values(value)) {
        let value = if is_present && with_defaults { or_default(value, field.schema()) } else { value };
        if matches!(field.schema().ty(), Type::Struct(_)) {
            flatten_struct(value, field.schema(), with_defaults, flat)
        } else {
            flat.push(value)
        }
    }
}
