//! What `Cast`, `MaskField` and `TimestampConverter` share: each gives a new value to some fields, or to a whole key
//! or value.

use std::sync::Arc;

use ferrule_model::config::Config;
use ferrule_model::{Alterations, DataError, Field, Schema, Value};

use super::edit::{Edit, Editor, OnNull, by_container};
use super::near_miss;
use super::path::FieldPath;
use super::record::{Content, Member, Members, RecordContext, Side};
use super::structs::{self, DerivedSchemas, optional_if};
use super::transform::{BuildResult, per_record};

pub trait ValueChange: Send + Sync + 'static {
    /// Returns the new schema of a field.
    fn schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError>;

    /// Returns the new schema of a whole key or value.
    fn whole_schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError> {
        self.schema(old, alterations)
    }

    /// Whether the change hides a value, so that missing its field would be a leak.
    fn hides(&self) -> bool {
        false
    }

    /// Returns the new value. The old one is never null.
    fn value(&self, value: Value, alterations: &mut Alterations) -> Result<Value, DataError>;

    fn apply(&self, value: &mut Value, alterations: &mut Alterations) -> Result<(), DataError> {
        if !matches!(value, Value::Null) {
            *value = self.value(std::mem::replace(value, Value::Null), alterations)?;
        }
        Ok(())
    }
}

pub fn change_whole(side: Side, on_null: OnNull, change: impl ValueChange) -> BuildResult {
    let mut schemas = DerivedSchemas::default();
    per_record(move |record| {
        let content = &mut record.contents[side];
        if content.is_null() && on_null == OnNull::Pass {
            return Ok(());
        }
        let unpacked = content.unpacked()?;
        let alterations = record.context.alterations;
        change.apply(&mut unpacked.value, &mut record.context.alterations)?;
        if let Some(schema) = &mut unpacked.schema {
            *schema = schemas.get(schema, || Ok(change.whole_schema(schema, alterations)?.into()))?;
        }
        Ok(())
    })
}

pub fn change_fields<C: ValueChange>(
    side: Side,
    on_null: OnNull,
    config: &Config,
    changes: impl IntoIterator<Item = (FieldPath, C)>,
) -> BuildResult {
    let shared = changes.into_iter().map(|(path, change)| (path, Arc::new(change) as Arc<dyn ValueChange>));
    Ok(Box::new(Editor::new(side, on_null, config, by_container(shared, FieldChanges))?))
}

/// The changes to the fields of one container, each with its field's name.
struct FieldChanges(Vec<(String, Arc<dyn ValueChange>)>);

impl FieldChanges {
    fn hidden_names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(_, change)| change.hides()).map(|(name, _)| name)
    }

    fn for_field(&self, field: &Field) -> Option<&dyn ValueChange> {
        self.0.iter().rfind(|(name, _)| name == field.name()).map(|(_, change)| &**change)
    }
}

impl Edit for FieldChanges {
    const SUPPORTS_MAP_REWRITE: bool = true;

    fn edit_schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError> {
        self.hidden_names().try_for_each(|name| near_miss::check_schema(name, old, alterations))?;
        let mut fields = old.fields().to_vec();
        for field in &mut fields {
            if let Some(change) = self.for_field(field) {
                let schema =
                    change.schema(field.schema(), alterations).map_err(|error| error.in_field(field.name()))?;
                *field = Field::new(field.name(), schema);
            }
        }
        Ok(optional_if(old.is_optional(), structs::with_fields(old, fields)?))
    }

    fn edit_struct(
        &self,
        old: &Schema,
        values: &mut Vec<Value>,
        context: &mut RecordContext<'_>,
    ) -> Result<(), DataError> {
        for (field, value) in old.fields().iter().zip(values) {
            if let Some(change) = self.for_field(field) {
                change.apply(value, &mut context.alterations).map_err(|error| error.in_field(field.name()))?;
            }
        }
        Ok(())
    }

    fn edit_map(&self, members: &mut Members<'_>, context: &mut RecordContext<'_>) -> Result<(), DataError> {
        self.hidden_names().try_for_each(|name| near_miss::check_map(name, members, context.alterations))?;
        for (name, change) in &self.0 {
            match members.get(name) {
                Some(Content::Placeholder(placeholder)) => placeholder.add_change(change.clone()),
                Some(content) => {
                    let value = &mut content.unpacked()?.value;
                    change.apply(value, &mut context.alterations).map_err(|error| error.in_field(name))?;
                }
                // Connect adds a null, which a sink would write over the value that it holds.
                None if context.alterations.is_strict() => {}
                None => members.0.push(Member::new(name.clone().into(), Value::Null.into())),
            }
        }
        Ok(())
    }
}
