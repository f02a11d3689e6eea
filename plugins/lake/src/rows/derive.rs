//! Chooses the columns for a record's fields, and extends columns so that a record fits them.

use ferrule_lib_common::values::{Members, children, item};
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::columns::{Column, ColumnType, MAX_PRECISION};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    /// Connect's times stay in milliseconds, and a decimal has the precision that its schema gives.
    Confluent,
    Iceberg,
    /// As `Iceberg`, but Debezium's dates and instants also become dates and timestamps.
    Mirror,
}

#[derive(Clone, Copy)]
pub struct Deriver {
    pub typing: Typing,
    pub forces_optional: bool,
    pub ignores_case: bool,
}

fn debezium_type(schema: &Schema) -> Option<ColumnType> {
    Some(match schema.name()?.strip_prefix("io.debezium.")? {
        "time.Date" => ColumnType::Date,
        "time.Timestamp" | "time.MicroTimestamp" => ColumnType::Timestamp { has_zone: false },
        "time.ZonedTimestamp" => ColumnType::Timestamp { has_zone: true },
        // Each value has a scale of its own.
        "data.VariableScaleDecimal" => ColumnType::String,
        _ => return None,
    })
}

impl Deriver {
    pub fn is_named(self, column: &Column, name: &str) -> bool {
        column.name == name || self.ignores_case && column.name.to_lowercase() == name.to_lowercase()
    }

    fn decimal_type(self, schema: &Schema, scale: i32) -> ColumnType {
        let declared = schema.parameter("connect.decimal.precision").and_then(|digits| digits.parse().ok());
        let is_possible = (0..=MAX_PRECISION as i32).contains(&scale) && declared <= Some(MAX_PRECISION);
        match self.typing {
            Typing::Confluent if scale >= 0 => {
                ColumnType::Decimal { precision: declared.unwrap_or(64).max(scale as u32), scale }
            }
            _ if is_possible => ColumnType::Decimal { precision: MAX_PRECISION, scale },
            _ => ColumnType::String,
        }
    }

    fn type_of_schema(self, schema: &Schema) -> ColumnType {
        let is_confluent = self.typing == Typing::Confluent;
        if let Some(ty) = debezium_type(schema).filter(|_| self.typing == Typing::Mirror) {
            return ty;
        }
        match (schema.logical(), schema.ty()) {
            (Some(Logical::Decimal { scale }), _) => self.decimal_type(schema, scale),
            (Some(Logical::Date), _) => ColumnType::Date,
            (Some(Logical::Time), _) if is_confluent => ColumnType::TimeMillis,
            (Some(Logical::Time), _) => ColumnType::Time,
            (Some(Logical::Timestamp), _) if is_confluent => ColumnType::TimestampMillis,
            (Some(Logical::Timestamp), _) => ColumnType::Timestamp { has_zone: true },
            (_, Type::Boolean) => ColumnType::Boolean,
            (_, Type::Int8 | Type::Int16 | Type::Int32) => ColumnType::Int,
            (_, Type::Int64) => ColumnType::Long,
            (_, Type::Float32) => ColumnType::Float,
            (_, Type::Float64) => ColumnType::Double,
            (_, Type::String) if schema.name() == Some("uuid") && !is_confluent => ColumnType::Uuid,
            (_, Type::String) => ColumnType::String,
            (_, Type::Bytes) => ColumnType::Binary,
            (_, Type::Array(items)) => ColumnType::List(self.column_of_schema("element", items).into()),
            (_, Type::Map(keys, values)) => {
                let key = Column::new("key", true, self.type_of_schema(keys));
                ColumnType::Map([key, self.column_of_schema("value", values)].into())
            }
            // Parquet has no struct without fields.
            (_, Type::Struct(fields)) if fields.is_empty() => ColumnType::String,
            (_, Type::Struct(_)) => ColumnType::Struct(self.columns_of_schema(schema)),
        }
    }

    fn column_of_schema(self, name: &str, schema: &Schema) -> Column {
        Column::new(name, !schema.is_optional() && !self.forces_optional, self.type_of_schema(schema))
    }

    pub fn columns_of_schema(self, schema: &Schema) -> Vec<Column> {
        schema.fields().iter().map(|field| self.column_of_schema(field.name(), field.schema())).collect()
    }

    /// Returns `None` for a value that has no schema and does not show its type, as a null does not.
    fn column_of(self, name: &str, value: Datum<'_>) -> Result<Option<Column>, DataError> {
        if let Some(schema) = value.schema() {
            return Ok(Some(self.column_of_schema(name, schema)));
        }
        let ty = match item(value)? {
            Item::Null | Item::Struct(_) => None,
            Item::Boolean(_) => Some(ColumnType::Boolean),
            Item::Int8(_) | Item::Int16(_) | Item::Int32(_) | Item::Int64(_) => Some(ColumnType::Long),
            Item::Float32(_) | Item::Float64(_) => Some(ColumnType::Double),
            Item::String(_) => Some(ColumnType::String),
            Item::Bytes(_) => Some(ColumnType::Binary),
            Item::Decimal { scale, .. } => Some(self.decimal_type(&Schema::new(Type::Bytes), scale)),
            Item::Date(_) => Some(ColumnType::Date),
            Item::Time(_) => Some(ColumnType::Time),
            Item::Timestamp(_) => Some(ColumnType::Timestamp { has_zone: true }),
            Item::Array { .. } => {
                let mut elements = Vec::new();
                for element in children(value)? {
                    self.extend(&mut elements, &Members(vec![("element", element)]))?;
                }
                elements.pop().map(|element| ColumnType::List(element.into()))
            }
            Item::Map { .. } => {
                let mut fields = Vec::new();
                self.extend(&mut fields, &Members::of(value)?)?;
                (!fields.is_empty()).then_some(ColumnType::Struct(fields))
            }
        };
        Ok(ty.map(|ty| Column::new(name, false, ty)))
    }

    pub fn columns_of(self, row: &Members<'_>) -> Result<Vec<Column>, DataError> {
        row.0.iter().filter_map(|(name, value)| self.column_of(name, *value).transpose()).collect()
    }

    /// Makes the changes that Iceberg allows, so that the row fits. New columns have the id 0.
    pub fn extend(self, columns: &mut Vec<Column>, row: &Members<'_>) -> Result<(), DataError> {
        for column in columns.iter_mut() {
            column.is_required &= row.0.iter().any(|(name, _)| self.is_named(column, name));
        }
        for (name, value) in &row.0 {
            match columns.iter_mut().find(|column| self.is_named(column, name)) {
                Some(column) => self.widen(column, *value)?,
                None => columns.extend(self.column_of(name, *value)?.map(|new| Column { is_required: false, ..new })),
            }
        }
        Ok(())
    }

    fn widen(self, column: &mut Column, value: Datum<'_>) -> Result<(), DataError> {
        let item = item(value)?;
        column.is_required &= !matches!(item, Item::Null);
        match (&mut column.ty, item) {
            (ty @ ColumnType::Int, Item::Int64(_)) => *ty = ColumnType::Long,
            (ty @ ColumnType::Float, Item::Float64(_)) => *ty = ColumnType::Double,
            (ColumnType::Struct(fields), Item::Struct(_) | Item::Map { .. }) => {
                self.extend(fields, &Members::of(value)?)?
            }
            (ColumnType::List(element), Item::Array { .. }) => {
                children(value)?.into_iter().try_for_each(|item| self.widen(element, item))?;
            }
            (ColumnType::Map(entry), Item::Map { .. }) => {
                children(value)?.into_iter().skip(1).step_by(2).try_for_each(|item| self.widen(&mut entry[1], item))?;
            }
            _ => {}
        }
        Ok(())
    }
}
