//! A row as a trigger has copied it. Its values are found by name, since the table may have been altered since.

use ferrule_lib_capture_odbc::{ColumnDefinition, Decoder};
use ferrule_lib_capture_relational::{Cell, Row};
use ferrule_lib_common::counters;
use ferrule_sdk::odbc::Datum as Sql;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

pub struct Image<'a> {
    /// The columns of its generation.
    pub columns: &'a [ColumnDefinition],
    /// Each value comes with its column's name.
    pub values: Vec<(String, Sql)>,
    /// The table has a later generation. A snapshot then follows, and supplies what this image lacks.
    pub is_superseded: bool,
}

impl Image<'_> {
    fn value_named(&self, name: &str) -> Option<&Sql> {
        self.values.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// The value of a column that is at index `at` of the decoder's. Unless the table was altered, it is there here too.
    fn find(&self, decoder: &Decoder, at: usize, column: &ColumnDefinition) -> Option<&Sql> {
        match self.values.get(at) {
            Some((name, value)) if *name == column.name => Some(value),
            _ => self.value_named(&column.name).or_else(|| self.find_renamed_key(decoder, column)),
        }
    }

    /// A column of the primary key is also recognised under an earlier name, by its place in the key.
    fn find_renamed_key(&self, decoder: &Decoder, column: &ColumnDefinition) -> Option<&Sql> {
        let old = self.columns.iter().find(|old| old.is_in_key() && old.place_in_key == column.place_in_key)?;
        self.value_named(&old.name).filter(|_| decoder.definition.column(&old.name).is_none())
    }

    /// Whether the image has a valid value for each of the decoder's columns.
    pub fn fits(&self, decoder: &Decoder) -> bool {
        decoder.columns().enumerate().all(|(at, (column, kind))| {
            let cell = self.find(decoder, at, column).map(|value| decoder.cell(kind, value));
            matches!(cell, Some(Ok(cell)) if column.is_optional || cell != Cell::Null)
        })
    }

    /// The primary key, in the order of the decoder's columns.
    pub fn key(&self, decoder: &Decoder) -> Vec<Sql> {
        let parts = decoder.columns().enumerate().filter(|(_, (column, _))| column.is_in_key());
        parts.map(|(at, (column, _))| self.find(decoder, at, column).cloned().unwrap_or_default()).collect()
    }

    pub fn decode(&self, decoder: &Decoder, row: &mut Row) -> Result<()> {
        let columns = Vec::from_iter(decoder.columns().map(|(column, _)| column));
        decoder.decode_with(row, |at, kind| {
            let value = self.find(decoder, at, columns[at]);
            let cell = value.map_or(Err("the change does not hold it"), |value| decoder.cell(kind, value));
            let may_be_absent = self.is_superseded && !columns[at].is_in_key();
            if !may_be_absent || !matches!(cell, Err(_) | Ok(Cell::Null)) {
                return cell;
            }
            if value != Some(&Sql::Null) {
                let reason = format_args!("a change lacks a value, since {} was altered", decoder.name());
                counters::add("values_left_to_snapshot", 1, Level::Info, reason);
            }
            Ok(Cell::Absent)
        })
    }
}
