//! How changes become a table's rows, and the creation of tables so that they can.

use ferrule_lib_common::values::{Members, item};
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::bytes::{append, strip_prefix};
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::catalog::{Catalog, NewTable, Table, TableName};
use super::changes::Change;
use super::format::partitions::{Spec, new_spec};
use super::format::schema::{TableSchema, assign_ids};
use super::settings::SinkSettings;
use crate::rows::columns::{Column, ColumnType, is_extension};
use crate::rows::{self, NULL, UNCHANGED, put_array};

const NO_KEY: &str = "Set iceberg.tables.default-id-columns, or give the records a key with fields";

pub struct Layout {
    pub table_uuid: String,
    pub schema: TableSchema,
    pub spec: Spec,
    /// The positions of a mirror's key columns.
    pub key: Vec<usize>,
}

/// Gives the names of the key's columns that the config has, or else those that the record's key has.
fn key_names(settings: &SinkSettings, table: &TableName, has_identifier: bool, key: Datum<'_>) -> Result<Vec<String>> {
    let configured = settings.list_of_table(table, "id-columns");
    if !configured.is_empty() || has_identifier || !settings.is_mirror {
        return Ok(configured);
    }
    Ok(Members::of(key)?.0.iter().map(|(name, _)| (*name).into()).collect())
}

fn key_positions(
    settings: &SinkSettings,
    table: &TableName,
    columns: &[Column],
    names: &[String],
) -> Result<Vec<usize>> {
    let position = |name: &String| {
        let position = columns.iter().position(|column| settings.converter.deriver.is_named(column, name));
        let is_usable = |at: &usize| {
            !columns[*at].ty.is_nested() && !matches!(columns[*at].ty, ColumnType::Float | ColumnType::Double)
        };
        let remedy = "A key's columns are at the top level, and are not nested or floating-point. Check id-columns";
        position
            .filter(is_usable)
            .ok_or_else(|| Error::bad_record(format!("{table} has no column '{name}' for its key. {remedy}")))
    };
    names.iter().map(position).collect()
}

pub async fn create_table(
    catalog: &Catalog,
    settings: &SinkSettings,
    name: &TableName,
    row: &Members<'_>,
    key: Datum<'_>,
) -> Result<()> {
    let mut columns = settings.converter.deriver.columns_of(row)?;
    let key = key_positions(settings, name, &columns, &key_names(settings, name, false, key)?)?;
    if columns.is_empty() || settings.is_mirror && key.is_empty() {
        return Err(Error::bad_record(format!(
            "{name} cannot be made from a record that has no fields or no key. {NO_KEY}"
        )));
    }
    let mut last_column_id = 0;
    assign_ids(&mut columns, &mut last_column_id);
    key.iter().for_each(|position| columns[*position].is_required = true);
    let spec = new_spec(&settings.list_of_table(name, "partition-by"), &columns);
    let spec =
        spec.map_err(|reason| Error::bad_config(format!("{name} cannot be created: {reason}. Check partition-by")))?;
    let defaults = [
        ("format-version", "2"),
        ("write.metadata.delete-after-commit.enabled", "true"),
        ("write.parquet.compression-codec", "zstd"),
    ];
    let mut properties = super::Properties::from_iter(defaults.map(|(name, value)| (name.into(), value.into())));
    properties.extend(with_prefix(settings.config.settings(), "iceberg.tables.auto-create-props."));
    let identifier_ids = key.iter().map(|position| columns[*position].id).collect();
    catalog
        .create(
            name,
            NewTable { schema: TableSchema { id: 0, columns, identifier_ids }, last_column_id, spec, properties },
        )
        .await
}

impl Layout {
    /// `key` is any record's key, whose fields serve if nothing else names the table's.
    pub fn new(table: &Table, settings: &SinkSettings, key: Datum<'_>) -> Result<Self> {
        let TableSchema { columns, identifier_ids, .. } = &table.schema;
        let mut names = key_names(settings, &table.name, !identifier_ids.is_empty(), key)?;
        if names.is_empty() {
            let name = |id: &i32| {
                columns.iter().find(|column| column.id == *id).map_or(format!("#{id}"), |column| column.name.clone())
            };
            names = identifier_ids.iter().map(name).collect();
        }
        let key = if settings.is_mirror { key_positions(settings, &table.name, columns, &names)? } else { Vec::new() };
        if settings.is_mirror && key.is_empty() {
            return Err(Error::bad_record(format!("{} has no key. {NO_KEY}", table.name)));
        }
        let spec = table.spec(table.metadata.default_spec_id)?;
        Ok(Self { table_uuid: table.metadata.table_uuid.clone(), schema: table.schema.clone(), spec, key })
    }

    /// Returns the layout for a later state of the table, unless rows of this one would not fit that.
    pub fn followed_by(&self, table: &Table) -> Result<Option<Self>> {
        let metadata = &table.metadata;
        let fits = metadata.table_uuid == self.table_uuid
            && metadata.default_spec_id == self.spec.json.spec_id
            && is_extension(&table.schema.columns, &self.schema.columns);
        let later = |spec| Self {
            table_uuid: self.table_uuid.clone(),
            schema: table.schema.clone(),
            spec,
            key: self.key.clone(),
        };
        fits.then(|| table.spec(metadata.default_spec_id).map(later)).transpose()
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|position| &self.schema.columns[*position])
    }

    /// Appends a row that has only the key's columns.
    pub fn key_of_row(&self, row: &[u8], out: &mut Vec<u8>) -> Result<(), DataError> {
        put_array(out, self.key.len());
        for position in &self.key {
            let cell = rows::cell_at(row, &[*position])?;
            if [NULL, UNCHANGED].iter().any(|absent| strip_prefix(cell, absent).is_some()) {
                return Err(
                    DataError::new("a key cannot be null or left out").in_field(&self.schema.columns[*position].name)
                );
            }
            append(out, cell);
        }
        Ok(())
    }

    /// Does what [`Layout::key_of_row`] does for a record's fields. It returns false if they lack a part of the key.
    pub fn key_of_fields(
        &self,
        settings: &SinkSettings,
        fields: &Members<'_>,
        out: &mut Vec<u8>,
    ) -> Result<bool, DataError> {
        let is_given = |value: &Datum<'_>| !matches!(item(*value), Ok(Item::Null));
        let values = self.key_columns().map(|column| settings.converter.field(column, fields).filter(is_given));
        let Some(values) = values.collect::<Option<Vec<_>>>() else { return Ok(false) };
        put_array(out, values.len());
        for (column, value) in self.key_columns().zip(values) {
            settings.converter.value(column, value, out).map_err(|error| error.in_field(&column.name))?;
        }
        Ok(true)
    }

    pub fn key_of_delete(
        &self,
        settings: &SinkSettings,
        change: &Change<'_>,
        old: Option<&Members<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let plain_key = match (item(change.record.key())?, &self.key[..]) {
            (Item::Struct(_) | Item::Map { .. }, _) => None,
            (_, [only]) => Some(Members(vec![(&*self.schema.columns[*only].name, change.record.key())])),
            _ => None,
        };
        for fields in [Some(&Members::of(change.record.key())?), old, plain_key.as_ref()].into_iter().flatten() {
            if self.key_of_fields(settings, fields, out)? {
                return Ok(());
            }
        }
        Err(Error::bad_record("neither the key nor the old row of this delete has the table's key. Check id-columns"))
    }
}
