//! Turns the fields of one table's rows, as the server sends them, into the rows of events.

use std::rc::Rc;

use ferrule_lib_capture_relational::{Cell, Kind, Row, Table};
use ferrule_lib_common::counters;
use ferrule_lib_sql::{PostgresQuoting, Quoting, SqlError};
use ferrule_sdk::model::msgpack::utf8;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::Capture;
use crate::catalogue::{Definition, ReplicaIdentity};
use crate::columns::definition::Attribute;
use crate::columns::{UnknownTypes, fallbacks};
use crate::settings::AS_TEXT;
use crate::values::{Codec, has_null_item, is_flat_array};
use crate::wire::Field;

/// A column that is in the value or the key of the events.
pub struct DecodedColumn {
    pub name: String,
    /// The column's index in the server's rows.
    pub index: usize,
    pub is_in_key: bool,
    /// What is sent for an unchanged large value, if the type has room for it.
    pub placeholder: Option<Cell<'static>>,
    index_in_table: usize,
    codec: Codec,
    /// What is sent where the log does not have the value.
    unlogged_value: Cell<'static>,
    is_required: bool,
    forbids_null_items: bool,
    /// The column is an array, and a value with other dimensions or bounds would lose them.
    forbids_reshaping: bool,
}

impl DecodedColumn {
    #[inline]
    fn fits_schema(&self, field: Field<'_>) -> bool {
        match field {
            Field::Null => !self.is_required,
            Field::Text(text) => !(self.forbids_null_items && has_null_item(text)),
            Field::Unchanged | Field::Unlogged => true,
        }
    }
}

pub struct Decoder {
    pub definition: Definition,
    pub table: Rc<Table>,
    pub columns: Vec<DecodedColumn>,
    /// A deferrable constraint lets two rows share the events' key within a transaction.
    pub may_share_keys: bool,
    /// The indices in `columns` of those whose schema can refuse a null. Only these are checked for each row.
    non_null_columns: Vec<usize>,
}

/// Chooses the columns of a table's events, and their schemas.
struct TableBuilder<'a> {
    capture: &'a Capture,
    definition: &'a Definition,
    /// The names of the parents and partitions, whose column rules apply too.
    aliases: Vec<String>,
}

impl<'a> TableBuilder<'a> {
    fn is_sent_as_text(&self, attribute: &Attribute) -> bool {
        let patterns = &self.capture.settings.text_columns;
        let is_listed = |table: &String| patterns.matches(&format!("{table}.{}", attribute.name));
        !patterns.is_empty() && (is_listed(&self.definition.info.name()) || self.aliases.iter().any(is_listed))
    }

    /// Returns the attributes that get a field, and counts those that are left out for their type.
    fn attributes(&self) -> Vec<&'a Attribute> {
        let mapping = &self.capture.settings.type_mapping;
        let info = &self.definition.info;
        let mut kept = Vec::new();
        for attribute in self.definition.attributes.iter().filter(|attribute| !attribute.is_left_out) {
            if mapping.unknown != UnknownTypes::LeftOut
                || mapping.knows(attribute)
                || info.key.contains(&attribute.name)
                || self.is_sent_as_text(attribute)
            {
                kept.push(attribute);
                continue;
            }
            let reason = format!(
                "{}.{} is left out, since its type {} is unknown. See include.unknown.datatypes",
                info.name(),
                attribute.name,
                attribute.data_type.name
            );
            counters::add("columns_left_out", 1, Level::Warn, reason);
        }
        kept
    }

    fn build(
        &self,
        attributes: &[&Attribute],
        is_in_key: &dyn Fn(usize) -> bool,
    ) -> Result<(Table, Vec<DecodedColumn>)> {
        let settings = &self.capture.settings;
        let Definition { info, money_scale, .. } = self.definition;
        // Without REPLICA IDENTITY FULL an old row has only its key, so every other field must allow a null.
        let only_key_is_required = settings.is_strict && info.identity != ReplicaIdentity::Full;
        let mut columns = Vec::new();
        let mut decoded = Vec::new();
        for (at, attribute) in attributes.iter().enumerate() {
            let is_text = self.is_sent_as_text(attribute);
            let (mut column, codec) = settings.type_mapping.column(attribute, *money_scale, is_text);
            column.is_optional |= only_key_is_required && !is_in_key(at);
            let placeholder = fallbacks::placeholder(&settings.rules, &column.kind, &codec, &settings.placeholder);
            // A generated value may have changed, so a consumer must not be told to keep the one it has.
            let placeholder = placeholder.filter(|_| !attribute.is_unpublished);
            decoded.push(DecodedColumn {
                name: attribute.name.clone(),
                index: attribute.index,
                is_in_key: is_in_key(at),
                placeholder: placeholder.and_then(|cell| settings.rules.packed(&column.kind, &cell)),
                index_in_table: at,
                unlogged_value: fallbacks::unlogged_value(&settings.rules, &column, &codec),
                is_required: !column.is_optional,
                forbids_null_items: matches!(column.kind, Kind::Array { has_nulls: false, .. }),
                forbids_reshaping: settings.is_strict && matches!(codec, Codec::Array(_)),
                codec,
            });
            columns.push(column);
        }
        let table =
            Table::with_aliases(&self.capture.events, &info.schema, &info.table, &self.aliases, columns, &info.key)?;
        decoded.retain(|column| table.needs(column.index_in_table));
        Ok((table, decoded))
    }
}

impl Decoder {
    pub fn new(capture: &Capture, definition: Definition) -> Result<Self> {
        let info = &definition.info;
        let is_published = |name: &String| definition.attributes.iter().any(|attribute| attribute.name == *name);
        if let Some(column) = info.key.iter().find(|name| !is_published(name)) {
            return Err(Error::bad_config(format!(
                "the publication leaves out {}.{column}, which is part of the key. Publish that column",
                info.name()
            )));
        }
        let aliases = [&info.parents[..], &info.selection.partitions].concat();
        let builder = TableBuilder { capture, definition: &definition, aliases };
        let attributes = builder.attributes();
        let is_in_own_key = |at: usize| info.key.contains(&attributes[at].name);
        let (mut table, mut columns) = builder.build(&attributes, &is_in_own_key)?;
        // `message.key.columns` may have chosen another key.
        if (0..attributes.len()).any(|at| table.is_in_key(at) != is_in_own_key(at)) {
            (table, columns) = builder.build(&attributes, &|at| table.is_in_key(at))?;
        }
        let key = Vec::from_iter(columns.iter().filter(|column| column.is_in_key));
        let may_share_keys = !key.is_empty() && key.iter().all(|column| info.deferrable.contains(&column.name));
        let non_null_columns =
            (0..columns.len()).filter(|at| columns[*at].is_required || columns[*at].forbids_null_items).collect();
        Ok(Self { definition, table: table.into(), columns, may_share_keys, non_null_columns })
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &DecodedColumn> {
        self.columns.iter().filter(|column| column.is_in_key)
    }

    /// Returns a decoder for the same rows, whose events have no fields for the columns at these indices.
    pub fn without(&self, capture: &Capture, indices: &[usize]) -> Result<Self> {
        let mut definition = self.definition.clone();
        for attribute in &mut definition.attributes {
            attribute.is_left_out |= indices.contains(&attribute.index);
        }
        Self::new(capture, definition)
    }

    /// Returns a select list that gives rows of the stream's shape, with nulls for the columns that are not decoded.
    pub fn select_list(&self) -> String {
        let mut names = vec!["NULL".to_owned(); self.definition.attributes.len()];
        for column in &self.columns {
            names[column.index] = PostgresQuoting.identifier(&column.name);
        }
        names.join(", ")
    }

    /// Returns a query for the published rows that meet the condition.
    pub fn select_where(&self, condition: Option<&str>) -> String {
        let info = &self.definition.info;
        let [selected, condition] = [info.selection.condition.as_deref(), condition].map(|part| part.unwrap_or("true"));
        format!("SELECT {} FROM {} WHERE ({selected}) AND ({condition})", self.select_list(), info.relation())
    }

    /// Makes fields and array items optional where the row has a null. The catalogue may be newer than the row, and does
    /// not say whether an array has null items.
    #[inline]
    pub fn widen_schema_for(&mut self, capture: &Capture, tuple: &[Field<'_>]) -> Result<()> {
        if tuple.len() != self.definition.attributes.len() {
            return Err(SqlError::protocol(format!("a row of {} has {} columns", self.table.name, tuple.len())).into());
        }
        loop {
            let mut columns = self.non_null_columns.iter().map(|at| &self.columns[*at]);
            let Some(column) = columns.find(|column| !column.fits_schema(tuple[column.index])) else { return Ok(()) };
            *self = self.widened(capture, column.index, tuple[column.index])?;
        }
    }

    #[cold]
    fn widened(&self, capture: &Capture, index: usize, field: Field<'_>) -> Result<Self> {
        let mut definition = self.definition.clone();
        for attribute in definition.attributes.iter_mut().filter(|attribute| attribute.index == index) {
            if field == Field::Null {
                attribute.is_required = false;
            } else {
                attribute.has_null_items = true;
            }
        }
        Self::new(capture, definition)
    }

    /// The schema must have been widened for the tuple.
    #[inline]
    pub fn decode(&self, row: &mut Row, tuple: &[Field<'_>]) -> Result<()> {
        self.table.begin_row(row);
        for column in &self.columns {
            let field = tuple[column.index];
            if let Field::Text(text) = field
                && self
                    .table
                    .add_fast(row, column.index_in_table, |encoding, out| column.codec.put_fast(text, encoding, out))
            {
                continue;
            }
            self.add_cell(row, column, field)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn add_cell(&self, row: &mut Row, column: &DecodedColumn, field: Field<'_>) -> Result<()> {
        let cell = match field {
            Field::Text(bytes) if column.forbids_reshaping && !is_flat_array(bytes) => {
                Err("the array has several dimensions, or does not begin at 1")
            }
            Field::Text(bytes) => {
                utf8(bytes).map_err(|_| "its bytes are not text").and_then(|text| column.codec.cell(text))
            }
            Field::Null => Ok(Cell::Null),
            Field::Unlogged => Ok(column.unlogged_value.clone()),
            Field::Unchanged => Ok(column.placeholder.clone().unwrap_or_else(|| self.unavailable_value(column))),
        };
        self.table.add_cell(row, column.index_in_table, cell).map_err(|error| Error {
            message: format!("{}. To send the server's text for the column, add it to {AS_TEXT}", error.message),
            ..error
        })
    }

    #[cold]
    fn unavailable_value(&self, column: &DecodedColumn) -> Cell<'static> {
        let what = format!(
            "an unchanged value of {}.{} is in neither the log nor the table. Set REPLICA IDENTITY FULL",
            self.table.name, column.name
        );
        counters::add("values_nulled", 1, Level::Warn, what);
        column.unlogged_value.clone()
    }
}
