//! Editing the fields of the struct or map that a path leads to.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_model::config::Config;
use ferrule_model::{Alterations, DataError, Error, Field, Schema, SchemaRef, Type, Value};

use super::path::FieldPath;
use super::record::{Content, EditableRecord, Members, RecordContext, Side};
use super::structs::{self, DerivedSchemas, no_container, optional_if};
use super::transform::Transform;
use crate::values::REPLACE_NULL_KEY;
use ferrule_model::java_map::copy_capacity;

/// A change to the fields of one container, which is a struct or a schemaless map.
pub trait Edit: Send + 'static {
    /// See [`Transform::supports_map_rewrite`].
    const SUPPORTS_MAP_REWRITE: bool;

    fn edit_schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError>;

    /// Turns the values of the old schema into those of the new one.
    fn edit_struct(
        &self,
        old: &Schema,
        values: &mut Vec<Value>,
        context: &mut RecordContext<'_>,
    ) -> Result<(), DataError>;

    fn edit_map(&self, members: &mut Members<'_>, context: &mut RecordContext<'_>) -> Result<(), DataError>;

    /// Returns the initial capacity of the Java map that Connect puts the result in, which decides its order.
    fn map_capacity(&self, len: usize) -> usize {
        copy_capacity(len)
    }
}

/// What a transform does when the whole key or value is null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnNull {
    Pass,
    /// The value stays null, and its schema changes.
    ChangeSchema,
    Refuse,
}

/// A transform that applies edits to containers. An edit whose container is missing or null does nothing.
pub struct Editor<E> {
    side: Side,
    on_null: OnNull,
    with_defaults: bool,
    /// Inner containers come first, so that every path uses the old names.
    edits: Vec<ContainerEdit<E>>,
}

struct ContainerEdit<E> {
    path: Vec<String>,
    edit: E,
    schemas: DerivedSchemas,
}

impl<E: Edit> Editor<E> {
    /// The keys of `edits` are the paths of their containers.
    pub fn new(side: Side, on_null: OnNull, config: &Config, edits: BTreeMap<Vec<String>, E>) -> Result<Self, Error> {
        let edits =
            edits.into_iter().rev().map(|(path, edit)| ContainerEdit { path, edit, schemas: Default::default() });
        Ok(Self { side, on_null, with_defaults: config.get(REPLACE_NULL_KEY)?, edits: edits.collect() })
    }

    pub fn edits_mut(&mut self) -> impl Iterator<Item = &mut E> {
        self.edits.iter_mut().map(|at| &mut at.edit)
    }
}

impl<E: Edit> Transform for Editor<E> {
    fn supports_map_rewrite(&self) -> bool {
        E::SUPPORTS_MAP_REWRITE && self.side == Side::Value
    }

    fn apply(&mut self, record: &mut EditableRecord<'_>) -> Result<(), DataError> {
        let content = &mut record.contents[self.side];
        let context = &mut record.context;
        if content.is_null() && self.on_null == OnNull::Pass {
            return Ok(());
        }
        if content.members()?.is_some() {
            return self.edits.iter().try_for_each(|at| edit_map_at(content, &at.path, &at.edit, context));
        }
        let unpacked = content.unpacked()?;
        if unpacked.value != Value::Null || self.on_null == OnNull::Refuse {
            structs::require_container(unpacked)?;
        }
        // What has no schema and is not a map is a null, which stays as it is.
        let Some(schema) = &mut unpacked.schema else { return Ok(()) };
        for ContainerEdit { path, edit, schemas } in &mut self.edits {
            let new = schemas.get(schema, || edit_schema_at(schema, path, edit, context.alterations))?;
            edit_struct_at(&mut unpacked.value, (schema, &new), path, edit, self.with_defaults, context)?;
            *schema = new;
        }
        Ok(())
    }
}

fn edit_schema_at(
    old: &Schema,
    path: &[String],
    edit: &impl Edit,
    alterations: Alterations,
) -> Result<SchemaRef, DataError> {
    let Type::Struct(fields) = old.ty() else { return Err(no_container()) };
    let Some((first, rest)) = path.split_first() else { return Ok(edit.edit_schema(old, alterations)?.into()) };
    let mut fields = fields.clone();
    if let Some(field) = fields.iter_mut().find(|field| field.name() == first) {
        let inner = Arc::unwrap_or_clone(edit_schema_at(field.schema(), rest, edit, alterations)?);
        *field = Field::new(first, optional_if(field.schema().is_optional(), inner));
    }
    Ok(optional_if(old.is_optional(), structs::with_fields(old, fields)?).into())
}

fn edit_map_at(
    content: &mut Content<'_>,
    path: &[String],
    edit: &impl Edit,
    context: &mut RecordContext<'_>,
) -> Result<(), DataError> {
    if content.is_null() {
        return Ok(());
    }
    let members = content.members()?.ok_or_else(no_container)?;
    if let Some((first, rest)) = path.split_first() {
        let Some(inner) = members.get(first) else { return Ok(()) };
        return edit_map_at(inner, rest, edit, context);
    }
    let capacity = edit.map_capacity(members.0.len());
    edit.edit_map(members, context)?;
    members.sort_as_hash_map(capacity);
    Ok(())
}

fn edit_struct_at(
    value: &mut Value,
    (old, new): (&SchemaRef, &SchemaRef),
    path: &[String],
    edit: &impl Edit,
    with_defaults: bool,
    context: &mut RecordContext<'_>,
) -> Result<(), DataError> {
    let values = match value {
        Value::Null => return Ok(()),
        Value::Struct(values) => values,
        _ => return Err(no_container()),
    };
    if with_defaults {
        structs::fill_defaults(old, values);
    }
    let Some((first, rest)) = path.split_first() else {
        edit.edit_struct(old, values, context)?;
        return structs::check_required(new, values);
    };
    let Ok(at) = structs::field_index(old, first) else { return Ok(()) };
    let schemas = (old.fields()[at].schema(), new.fields()[at].schema());
    edit_struct_at(&mut values[at], schemas, rest, edit, with_defaults, context)
}

/// Groups what is configured for each field by the container that holds the field, and makes an edit of each group.
pub fn by_container<T, E>(
    items: impl IntoIterator<Item = (FieldPath, T)>,
    make_edit: impl Fn(Vec<(String, T)>) -> E,
) -> BTreeMap<Vec<String>, E> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (path, item) in items {
        groups.entry(path.parents).or_default().push((path.name, item));
    }
    groups.into_iter().map(|(parents, items)| (parents, make_edit(items))).collect()
}
