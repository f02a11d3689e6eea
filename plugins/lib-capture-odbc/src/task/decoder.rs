//! Reads one table's columns, and makes rows of their values.

use std::rc::Rc;

use ferrule_lib_capture_relational::{Cell, CellError, Column, Events, Kind, Marker, Row, Table};
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::odbc::{Datum as Sql, Form, Session};
use ferrule_sdk::prelude::*;

use crate::database::{ColumnDefinition, TableDefinition, Values, first_rows, quoted};
use crate::settings::PollingSettings;

pub struct Decoder {
    pub definition: TableDefinition,
    pub table: Rc<Table>,
    /// The columns that are read, each with its index in the definition.
    columns: Vec<(usize, Kind)>,
    settings: Rc<PollingSettings>,
}

/// A column whose type cannot be read has no `kind`, and must then be excluded.
fn event_column(column: &ColumnDefinition, kind: Option<Kind>) -> Column {
    Column {
        name: column.name.clone(),
        former_names: Vec::new(),
        kind: kind.unwrap_or(Kind::Bytes),
        is_optional: column.is_optional,
        default: Cell::Null,
        initial_value: None,
        comment: None,
        type_name: column.type_name.clone(),
        length: column.length,
        scale: column.scale.and_then(|scale| scale.try_into().ok()),
    }
}

impl Decoder {
    pub fn new(settings: &Rc<PollingSettings>, events: &Events, definition: TableDefinition) -> Result<Rc<Self>> {
        let kind = |column: &ColumnDefinition| settings.dialect.kind(column, settings.types);
        let event_columns = definition.columns.iter().map(|column| event_column(column, kind(column))).collect();
        let table = Table::new(events, &definition.schema, &definition.table, event_columns, &definition.key())?;
        let mut columns = Vec::new();
        for (at, column) in definition.columns.iter().enumerate() {
            if !table.needs(at) && !column.is_in_key() {
                continue;
            }
            let Some(kind) = kind(column) else {
                return Err(Error::bad_config(format!(
                    "{}.{} has the type {}, which cannot be read. Add it to column.exclude.list",
                    table.name, column.name, column.type_name
                )));
            };
            columns.push((at, kind));
        }
        Ok(Rc::new(Self { definition, table: table.into(), columns, settings: settings.clone() }))
    }

    /// The table's name, as the include lists have it.
    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// The columns that are read: those that are sent, and those of the events' key and of the primary key.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&ColumnDefinition, &Kind)> {
        self.columns.iter().map(|(at, kind)| (&self.definition.columns[*at], kind))
    }

    /// The expression and the form of each of [`Self::columns`].
    pub fn select(&self) -> (Vec<String>, Vec<Form>) {
        self.columns().map(|(column, kind)| self.settings.dialect.select(column, &quoted(&column.name), kind)).unzip()
    }

    /// The row that has this primary key now. The key and the row are both in the order of [`Self::columns`].
    pub fn fetch(&self, session: &mut Session, key: &[Sql]) -> Result<Option<Values>> {
        let (columns, forms) = self.select();
        let key_columns = self.columns().filter(|(column, _)| column.is_in_key());
        let conditions = Vec::from_iter(key_columns.map(|(column, _)| format!("{} = ?", quoted(&column.name))));
        let table = self.definition.own_rows();
        let sql = format!("SELECT {} FROM {table} WHERE {}", columns.join(", "), conditions.join(" AND "));
        let (mut rows, _) = first_rows(session, &sql, key, &forms, 1)?;
        Ok(rows.pop())
    }

    pub fn cell<'a>(&self, kind: &Kind, value: &'a Sql) -> Result<Cell<'a>, CellError> {
        self.settings.dialect.cell(kind, value)
    }

    /// Makes a row of values that are in the order of [`Self::columns`].
    pub fn decode(&self, values: &[Sql], row: &mut Row) -> Result<()> {
        self.decode_with(row, |index, kind| self.cell(kind, &values[index]))
    }

    /// Makes a row of what `cell` gives for each index into [`Self::columns`].
    pub fn decode_with<'a>(
        &self,
        row: &mut Row,
        mut cell: impl FnMut(usize, &Kind) -> Result<Cell<'a>, CellError>,
    ) -> Result<()> {
        self.table.begin_row(row);
        for (index, (at, kind)) in self.columns.iter().enumerate() {
            if self.table.needs(*at) {
                self.table.add_cell(row, *at, cell(index, kind))?;
            }
        }
        Ok(())
    }

    /// Replaces `block` with the `source` block up to the table's name. The connector's own fields must follow.
    pub fn begin_source(&self, events: &Events, block: &mut Vec<u8>, micros: i64, marker: Option<Marker>) {
        events.source.begin(block, &self.settings.database, micros, marker, None);
        put(block, Item::String(&self.definition.schema));
        put(block, Item::String(&self.definition.table));
    }
}
