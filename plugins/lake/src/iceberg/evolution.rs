//! Changes a table's schema so that a row fits it.

use ferrule_lib_common::values::Members;
use ferrule_lib_events::{former_names, initial_value};
use ferrule_sdk::prelude::*;

use super::catalog::{Catalog, Table};
use super::format::schema::{TableSchema, assign_ids};
use super::settings::SinkSettings;
use crate::rows::NULL;
use crate::rows::columns::Column;

const REPAIR: &str = "or set errors.strict=false. Then `ferrule verify --repair` fills the older rows";

pub struct Evolution<'a> {
    pub settings: &'a SinkSettings,
    /// The table has rows of a database's table, which a change of its columns has affected without any event.
    pub has_mirrored_rows: bool,
}

impl Evolution<'_> {
    /// Gives the schema that the row would fit, if that is another one.
    pub fn schema_for(&self, schema: &TableSchema, row: &Members<'_>) -> Result<Option<TableSchema>> {
        let converter = &self.settings.converter;
        let mut columns = schema.columns.clone();
        if self.has_mirrored_rows {
            follow_renames(&mut columns, row);
        }
        let names = Vec::from_iter(row.0.iter().map(|(name, _)| current_name(&columns, row, name).to_owned()));
        let row = Members(names.iter().zip(&row.0).map(|(name, (_, value))| (name.as_str(), *value)).collect());
        converter.deriver.extend(&mut columns, &row)?;
        columns.iter_mut().for_each(|column| column.is_required |= schema.identifier_ids.contains(&column.id));
        if columns == schema.columns {
            return Ok(None);
        }
        let (old, added) = columns.split_at_mut(schema.columns.len());
        for column in added.iter_mut().filter(|_| self.has_mirrored_rows) {
            self.refuse_likely_rename(old, column, &row)?;
            column.initial_value = self.initial_value(column, row.get(&column.name))?;
        }
        converter.row(&columns, &row, &mut Vec::new())?;
        Ok(Some(TableSchema { columns, ..schema.clone() }))
    }

    /// Only MySQL's events tell of a rename. Another's have a new field in the place of one of the same type.
    fn refuse_likely_rename(&self, columns: &[Column], added: &Column, row: &Members<'_>) -> Result<()> {
        let converter = &self.settings.converter;
        let position = |name: &str| columns.iter().position(|column| converter.deriver.is_named(column, name));
        let fields_before = row.0.iter().take_while(|(name, _)| *name != added.name);
        let place = fields_before.filter_map(|(name, _)| position(name)).last().map_or(0, |position| position + 1);
        let mut absent = columns[place..].iter().take_while(|column| converter.field(column, row).is_none());
        let Some(old) = absent.find(|column| column.ty == added.ty) else { return Ok(()) };
        Err(Error::bad_record(format!(
            "it has the new field '{}' in the place of '{}', so the source may have renamed that. Rename or add the \
             column with another engine, {REPAIR}",
            added.name, old.name
        )))
    }

    fn initial_value(&self, column: &Column, field: Datum<'_>) -> Result<Option<Box<[u8]>>> {
        let Some(schema) = field.schema else { return Ok(None) };
        let name = &column.name;
        let packed = initial_value::read(schema).ok_or_else(|| {
            Error::bad_record(format!(
                "the source has added the column '{name}', and no event has its values in the older rows. Add the \
                 column with another engine, {REPAIR}"
            ))
        })?;
        if packed == NULL {
            return Ok(None);
        }
        if self.settings.maintenance_percent == 0 {
            return Err(Error::bad_config(format!(
                "the source has added the column '{name}' with a value, which only compaction can give to the older \
                 rows. Set iceberg.maintenance.time.percent above 0"
            )));
        }
        let mut cell = Vec::new();
        let converted = self.settings.converter.value(column, Datum::msgpack(&packed).with_schema(schema), &mut cell);
        converted.map_err(|error| error.in_field(name))?;
        Ok(Some(cell.into()))
    }
}

/// Renames each column that a field names as its former self.
fn follow_renames(columns: &mut [Column], row: &Members<'_>) {
    for (name, value) in &row.0 {
        let is_known = |column: &Column| column.name == *name || column.former_names.iter().any(|own| own == name);
        if columns.iter().any(is_known) {
            continue;
        }
        let former = value.schema().map(former_names::read).unwrap_or_default();
        let position = former.iter().rev().find_map(|old| columns.iter().position(|column| column.name == *old));
        if let Some(position) = position {
            columns[position].name = (*name).into();
        }
    }
}

/// Gives the name that the column of an older record's field has today.
fn current_name<'a>(columns: &'a [Column], row: &Members<'_>, field: &'a str) -> &'a str {
    let had_name = |column: &&Column| column.former_names.iter().any(|name| name == field) && !row.has(&column.name);
    columns.iter().find(had_name).map_or(field, |column| &column.name)
}

/// Returns false if another writer has changed the schema meanwhile.
pub async fn commit_schema(catalog: &Catalog, table: &Table, mut schema: TableSchema) -> Result<bool> {
    let metadata = &table.metadata;
    let mut last_id = metadata.last_column_id;
    assign_ids(&mut schema.columns, &mut last_id);
    schema.id =
        1 + metadata.schemas.iter().filter_map(|schema| schema["schema-id"].as_i64()).max().unwrap_or_default() as i32;
    let requirements = vec![
        json!({ "type": "assert-current-schema-id", "current-schema-id": metadata.current_schema_id }),
        json!({ "type": "assert-last-assigned-field-id", "last-assigned-field-id": metadata.last_column_id }),
    ];
    let mut updates = vec![
        json!({ "action": "add-schema", "schema": schema.json(), "last-column-id": last_id }),
        json!({ "action": "set-current-schema", "schema-id": -1 }),
    ];
    let properties = schema.properties();
    if !properties.is_empty() {
        updates.push(json!({ "action": "set-properties", "updates": properties }));
    }
    catalog.commit(table, requirements, updates).await
}
