//! Makes a row of nothing but a key, for the delete of a row that only a copy has.

use ferrule_lib_events::{put, put_struct};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::table::{Row, Table};
use crate::types::{Cell, Column, Kind, Modes};

impl Table {
    fn key_columns(&self) -> Vec<&Column> {
        let mut key = Vec::from_iter(self.writers.iter().filter(|writer| writer.place_in_key.is_some()));
        key.sort_by_key(|writer| writer.place_in_key);
        key.into_iter().map(|writer| &writer.column).collect()
    }

    /// The names of the columns of the events' key, in its order.
    pub fn key_names(&self) -> Vec<String> {
        self.key_columns().into_iter().map(|column| column.name.clone()).collect()
    }

    /// `key` has the text of each of [`Self::key_names`].
    pub fn absent_row(&self, key: &[String]) -> Result<Row> {
        let mut cells = Vec::new();
        for (place, column) in self.key_columns().into_iter().enumerate() {
            // A rounded key would not find its row, and the row's copy would then be taken for an extra one.
            let is_roundable = matches!(column.kind, Kind::Temporal(_) | Kind::Decimal { .. } | Kind::VariableDecimal);
            let text = key.get(place).filter(|_| self.rules.is_strict || !is_roundable);
            let Some(cell) = text.and_then(|text| column.kind.parse_key(text)) else {
                return Err(Error::bad_record(format!("the copy's key does not give the value of {}", column.name)));
            };
            cells.push(cell);
        }
        self.row_with_key(cells)
    }

    /// Makes a row with a key of zeros, which shows where a table's deletes go while it is empty.
    pub fn any_absent_row(&self) -> Result<Row> {
        self.row_with_key(self.key_columns().into_iter().map(|column| column.kind.zero()).collect())
    }

    /// The other columns are null if they may be, and otherwise have their default or a zero.
    fn row_with_key(&self, key: Vec<Cell<'_>>) -> Result<Row> {
        let mut row = Row { is_absent: true, ..Row::default() };
        self.begin_row(&mut row);
        for (at, writer) in self.writers.iter().enumerate().filter(|(at, _)| self.needs(*at)) {
            let cell = match writer.place_in_key {
                Some(place) => key[place].clone(),
                None => stand_in(&writer.column, writer.modes),
            };
            self.add_cell(&mut row, at, Ok(cell)).map_err(|_| {
                Error::bad_record(format!("no delete can be made without a value for {}", writer.column.name))
            })?;
        }
        Ok(row)
    }
}

/// A required column needs a value even if its kind has no zero, as a geometry has none.
fn stand_in(column: &Column, modes: Modes) -> Cell<'static> {
    let has_no_zero = matches!(column.kind, Kind::Geometry | Kind::Geography | Kind::Point | Kind::Fixed(_));
    if column.is_optional || !has_no_zero {
        return Cell::Absent;
    }
    let mut packed = Vec::new();
    pack_empty(&column.kind.schema(modes), &mut packed);
    Cell::Packed(packed.into())
}

fn pack_empty(schema: &Schema, out: &mut Vec<u8>) {
    match schema.ty() {
        _ if schema.is_optional() => put(out, Item::Null),
        Type::Boolean => put(out, Item::Boolean(false)),
        Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => put(out, Item::Int64(0)),
        Type::Float32 => put(out, Item::Float32(0.0)),
        Type::Float64 => put(out, Item::Float64(0.0)),
        Type::String => put(out, Item::String("")),
        Type::Bytes => put(out, Item::Bytes(&[])),
        Type::Array(_) => put_struct(out, 0),
        Type::Map(..) => put(out, Item::Map { len: 0, keys: None, values: None }),
        Type::Struct(fields) => {
            put_struct(out, fields.len());
            fields.iter().for_each(|field| pack_empty(field.schema(), out));
        }
    }
}
