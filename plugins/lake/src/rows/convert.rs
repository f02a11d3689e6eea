//! Turns a record's fields into a row of given columns. A value that would be altered is an error.

use ferrule_lib_common::values::{Members, children, item};
use ferrule_lib_events::{Placeholder, extra_micros};
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::bytes::is_same;
use ferrule_sdk::model::msgpack::{Item, Reader};
use ferrule_sdk::prelude::*;

use super::columns::{Column, ColumnType};
use super::derive::Deriver;
use super::{UNCHANGED, put, put_array, scalars};

pub struct RowConverter {
    pub deriver: Deriver,
    pub unknown_fields: UnknownFields,
    pub replaces_null_with_default: bool,
    /// With this, a value that an update has left alone becomes [`UNCHANGED`].
    pub placeholder: Option<Placeholder>,
}

/// What becomes of a field that has no column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownFields {
    /// It is an error unless it is null.
    Refused,
    Dropped,
    /// It is an error if a column can be made for it, so that the caller adds one.
    Added,
}

/// Whether the value is null, or has nothing in it but such values.
fn is_void(value: Datum<'_>) -> Result<bool, DataError> {
    let (first, step) = match item(value)? {
        Item::Null => return Ok(true),
        Item::Array { .. } => (0, 1),
        Item::Map { .. } => (1, 2),
        _ => return Ok(false),
    };
    children(value)?.into_iter().skip(first).step_by(step).try_fold(true, |all, child| Ok(all && is_void(child)?))
}

impl RowConverter {
    /// Returns whether the row has an unchanged value.
    pub fn row(&self, columns: &[Column], row: &Members<'_>, out: &mut Vec<u8>) -> Result<bool, DataError> {
        self.structure(columns, row, self.placeholder.as_ref(), out)
    }

    pub fn field<'a>(&self, column: &Column, row: &Members<'a>) -> Option<Datum<'a>> {
        let exact = row.0.iter().find(|(name, _)| column.name == *name);
        let alike = || row.0.iter().find(|(name, _)| self.deriver.is_named(column, name));
        let former = || row.0.iter().find(|(name, _)| column.former_names.iter().any(|former| former == name));
        exact.or_else(alike).or_else(former).map(|(_, value)| *value)
    }

    fn structure(
        &self,
        columns: &[Column],
        row: &Members<'_>,
        placeholder: Option<&Placeholder>,
        out: &mut Vec<u8>,
    ) -> Result<bool, DataError> {
        put_array(out, columns.len());
        let mut used = 0;
        let mut has_unchanged = false;
        for column in columns {
            // Fields nearly always come in the order of their columns.
            let next = row.0.get(used).filter(|(name, _)| is_same(name, &column.name));
            let value = next.map(|(_, value)| *value).or_else(|| self.field(column, row));
            used += usize::from(value.is_some());
            if let (None, Some(initial_value)) = (value, &column.initial_value) {
                out.extend_from_slice(initial_value);
                continue;
            }
            let value = value.unwrap_or(Datum::NULL);
            if placeholder.is_some_and(|placeholder| placeholder.matches(value)) {
                has_unchanged = true;
                out.extend_from_slice(UNCHANGED);
                continue;
            }
            // Most values have their column's own type, and for those the call would cost more than the work.
            match (&column.ty, Reader::new(value).next(value.schema(), 0)) {
                (ColumnType::String, Ok(Item::String(text))) => put(out, Item::Bytes(text.as_bytes())),
                (ColumnType::Long, Ok(Item::Int64(number))) => put(out, Item::Int64(number)),
                (ColumnType::Double, Ok(Item::Float64(number))) => put(out, Item::Float64(number)),
                _ => self.value(column, value, out).map_err(|error| error.in_field(&column.name))?,
            }
        }
        if used < row.0.len() && self.unknown_fields != UnknownFields::Dropped {
            self.refuse_unknown(columns, row)?;
        }
        Ok(has_unchanged)
    }

    fn refuse_unknown(&self, columns: &[Column], row: &Members<'_>) -> Result<(), DataError> {
        for (name, value) in &row.0 {
            let is_used = |column| self.field(column, row).is_some_and(|used| std::ptr::eq(used.bytes, value.bytes));
            let shows_its_type = value.schema.is_some() && self.unknown_fields == UnknownFields::Added;
            if !columns.iter().any(is_used) && (shows_its_type || !is_void(*value)?) {
                let remedy =
                    "Add one, or set iceberg.tables.evolve-schema-enabled: true adds it, and false drops the field";
                return Err(DataError::new(format!("the table has no column for it. {remedy}")).in_field(name));
            }
        }
        Ok(())
    }

    pub fn value(&self, column: &Column, value: Datum<'_>, out: &mut Vec<u8>) -> Result<(), DataError> {
        match (&column.ty, item(value)?) {
            (_, Item::Null) => return self.null(column, value, out),
            (ColumnType::Struct(fields), Item::Struct(_) | Item::Map { .. }) => {
                self.structure(fields, &Members::of(value)?, None, out)?;
            }
            (ColumnType::List(element), Item::Array { len, .. }) => {
                put_array(out, len);
                children(value)?.into_iter().try_for_each(|item| self.value(element, item, out))?;
            }
            (ColumnType::Map(entry), Item::Map { len, .. }) => {
                put(out, Item::Map { len, keys: None, values: None });
                let parts = entry.iter().cycle().zip(children(value)?);
                parts.into_iter().try_for_each(|(column, part)| self.value(column, part, out))?;
            }
            (ty, item) => scalars::convert(ty, item, value, out)?,
        }
        Ok(())
    }

    /// Adds the microseconds that the JDBC source has sent in headers to the row that fills `out` from `start` on.
    pub fn add_extra_micros(
        &self,
        columns: &[Column],
        record: Record<'_>,
        out: &mut Vec<u8>,
        start: usize,
    ) -> Result<(), DataError> {
        let extras = Vec::from_iter(extra_micros::read(record));
        if extras.is_empty() {
            return Ok(());
        }
        let row = out.split_off(start);
        put_array(out, columns.len());
        for (column, cell) in columns.iter().zip(super::cells(&row)?) {
            let is_time = matches!(column.ty, ColumnType::Time | ColumnType::Timestamp { .. });
            let extra = extras.iter().find(|(name, _)| is_time && self.deriver.is_named(column, name));
            match (extra, super::item(cell)) {
                (Some((_, extra)), Ok(Item::Int64(micros))) => put(out, Item::Int64(micros.saturating_add(*extra))),
                _ => out.extend_from_slice(cell),
            }
        }
        Ok(())
    }

    fn null(&self, column: &Column, value: Datum<'_>, out: &mut Vec<u8>) -> Result<(), DataError> {
        let schema =
            value.schema.filter(|schema| self.replaces_null_with_default && schema.default_value() != Value::Null);
        if let Some(schema) = schema {
            let mut packed = Vec::new();
            schema.default_value().pack(Some(schema), &mut packed)?;
            return self.value(column, Datum::msgpack(&packed).with_schema(schema), out);
        }
        if column.is_required {
            return Err(DataError::new("it is null or missing, and its column is required. Make the column optional"));
        }
        put(out, Item::Null);
        Ok(())
    }
}
