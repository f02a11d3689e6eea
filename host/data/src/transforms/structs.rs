//! Checking structs, and deriving their schemas.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrule_model::{DataError, Field, Schema, SchemaRef, Type, Value};

use crate::values::SchemaAndValue;

pub fn no_container() -> DataError {
    DataError::new("the transform needs a struct, or a map without a schema")
}

pub fn require_container(content: &SchemaAndValue) -> Result<(), DataError> {
    match (&content.schema, &content.value) {
        (Some(_), Value::Struct(_)) | (None, Value::Map(_)) => Ok(()),
        _ => Err(no_container()),
    }
}

pub fn field_index(schema: &Schema, name: &str) -> Result<usize, DataError> {
    let found = schema.fields().iter().position(|field| field.name() == name);
    found.ok_or_else(|| DataError::new(format!("the schema has no field '{name}'")))
}

pub fn check_required(schema: &Schema, values: &[Value]) -> Result<(), DataError> {
    for (field, value) in schema.fields().iter().zip(values) {
        if matches!(value, Value::Null) && !field.schema().is_optional() {
            return Err(DataError::new(format!("the required field '{}' would be null", field.name())));
        }
    }
    Ok(())
}

/// Replaces each null among a struct's values with its field's default.
pub fn fill_defaults(schema: &Schema, values: &mut [Value]) {
    for (field, value) in schema.fields().iter().zip(values) {
        if matches!(value, Value::Null) {
            *value = field.schema().default_value();
        }
    }
}

/// Returns a required struct of these fields, with the name, version, doc and parameters of `old`.
pub fn with_fields(old: &Schema, fields: Vec<Field>) -> Result<Schema, DataError> {
    let mut names = BTreeSet::new();
    if let Some(repeated) = fields.iter().find(|field| !names.insert(field.name())) {
        return Err(DataError::new(format!("the result would have two fields named '{}'", repeated.name())));
    }
    Ok(old.with_type(Type::Struct(fields)))
}

pub fn optional_if(optional: bool, schema: Schema) -> Schema {
    if optional { schema.optional() } else { schema }
}

/// The schemas that a transform has met lately, each with the one that it derived from it.
#[derive(Default)]
pub struct DerivedSchemas(Vec<(SchemaRef, SchemaRef)>);

impl DerivedSchemas {
    const MAX_ENTRIES: usize = 1024;

    pub fn get(
        &mut self,
        old: &SchemaRef,
        derive: impl FnOnce() -> Result<SchemaRef, DataError>,
    ) -> Result<SchemaRef, DataError> {
        if let Some((_, new)) = self.0.iter().rfind(|(known, _)| Arc::ptr_eq(known, old)) {
            return Ok(new.clone());
        }
        if self.0.len() == Self::MAX_ENTRIES {
            self.0.clear();
        }
        let new = derive()?;
        self.0.push((old.clone(), new.clone()));
        Ok(new)
    }
}
