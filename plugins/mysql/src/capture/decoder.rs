//! Turns one table's rows in the binlog into the rows of events.

use std::rc::Rc;

use ferrule_lib_capture_relational::{Cell, Row, Table};
use ferrule_sdk::prelude::*;

use super::Capture;
use crate::columns::TypeMapping;
use crate::columns::definition::{Column, Definition, Family, TableId};
use crate::values::charset::Charset;
use crate::values::fast_path::put_fast;
use crate::values::{Storage, UNSURE_LABEL, decode_cell};
use crate::wire::{Input, bit};

pub struct Decoder {
    pub id: TableId,
    pub table: Table,
    definition: Rc<Definition>,
    /// MariaDB's hidden hash columns come after those of the definition.
    layout: Vec<Storage>,
    charsets: Vec<Rc<Charset>>,
}

fn fits(column: &Column, storage: Storage) -> bool {
    let length = column.length.unwrap_or(0);
    match (column.family, storage) {
        (Family::Integer(declared), Storage::Integer(logged)) => declared == logged,
        (Family::Decimal, Storage::Decimal { precision, scale }) => {
            (length, column.scale) == (precision.into(), Some(scale.into()))
        }
        (Family::Time, Storage::Time(digits))
        | (Family::DateTime, Storage::DateTime(digits))
        | (Family::Timestamp, Storage::Timestamp(digits)) => length == u32::from(digits),
        (Family::Bit, Storage::Bits(bits)) => length == u32::from(bits),
        (Family::Boolean, Storage::Integer(1))
        | (Family::Year, Storage::Year)
        | (Family::Float, Storage::Float)
        | (Family::Double, Storage::Double)
        | (Family::Date, Storage::Date)
        | (Family::Enum, Storage::Enum(_))
        | (Family::Set, Storage::Set(_))
        | (Family::Json, Storage::Json(_))
        | (Family::Point | Family::Geometry, Storage::Geometry(_))
        | (
            Family::Char | Family::Text | Family::Json | Family::Vector | Family::Uuid | Family::Address(_),
            Storage::String(_),
        ) => true,
        _ => false,
    }
}

impl Decoder {
    /// Returns the reason if rows with this layout cannot be decoded with this definition.
    pub fn mismatch(definition: &Definition, layout: &[Storage], is_mariadb: bool) -> Option<String> {
        let declared = definition.columns.len();
        let logged = layout.len();
        let is_hash = |hidden: &[Storage]| {
            is_mariadb && hidden.len() <= definition.hashed_keys && hidden.iter().all(|one| *one == Storage::Integer(8))
        };
        if !layout.get(declared..).is_some_and(|hidden| hidden.is_empty() || is_hash(hidden)) {
            return Some(format!("the binlog has {logged} columns where its definition has {declared}"));
        }
        let (column, storage) =
            definition.columns.iter().zip(layout).find(|(column, storage)| !fits(column, **storage))?;
        Some(format!("its column {} is defined as {}, but the binlog has {storage:?}", column.name, column.type_name))
    }

    pub fn new(capture: &mut Capture, id: TableId, definition: Rc<Definition>, layout: Vec<Storage>) -> Result<Self> {
        let charset =
            |column: &Column| capture.charsets.get(&capture.settings, column.charset.as_deref().unwrap_or("utf8"));
        let charsets = definition.columns.iter().map(charset).collect::<Result<_>>()?;
        Ok(Self { table: capture.table(&id, &definition)?, id, definition, layout, charsets })
    }

    /// Stops at a column whose label must first be read from the server, and returns that column's name.
    pub fn decode(&self, type_mapping: &TypeMapping, input: &mut Input<'_>, row: &mut Row) -> Result<Option<&str>> {
        let nulls = input.take(self.layout.len().div_ceil(8))?;
        self.table.begin_row(row);
        for (at, storage) in self.layout.iter().enumerate() {
            let bytes = if bit(nulls, at) { None } else { Some(storage.take(input)?) };
            if let Some(column) = self.definition.columns.get(at).filter(|_| self.table.needs(at)) {
                let fast =
                    |encoding, out: &mut _| put_fast(*storage, bytes?, column, &self.charsets[at], encoding, out);
                if self.table.add_fast(row, at, fast) {
                    continue;
                }
                let cell = bytes.map_or(Ok(Cell::Null), |bytes| {
                    decode_cell(*storage, bytes, column, &self.charsets[at], type_mapping)
                });
                if matches!(cell, Err(UNSURE_LABEL)) {
                    return Ok(Some(&column.name));
                }
                let cell = if self.table.is_in_key(at) { type_mapping.check_key_cell(column, cell) } else { cell };
                self.table.add_cell(row, at, cell)?;
            }
        }
        Ok(None)
    }
}
