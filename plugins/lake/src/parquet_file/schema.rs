//! The Parquet schema of columns, as Iceberg's specification gives it.

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use crate::rows::columns::{Column, ColumnType, MAX_PRECISION, decimal_bytes};

/// Gives the physical type, the logical type, and the length of a fixed one.
fn primitive(ty: &ColumnType) -> (Physical, Option<LogicalType>, usize) {
    match *ty {
        ColumnType::Boolean => (Physical::BOOLEAN, None, 0),
        ColumnType::Int => (Physical::INT32, None, 0),
        ColumnType::Long => (Physical::INT64, None, 0),
        ColumnType::Float => (Physical::FLOAT, None, 0),
        ColumnType::Double => (Physical::DOUBLE, None, 0),
        ColumnType::Decimal { precision, scale } => {
            let physical = match precision {
                ..=9 => Physical::INT32,
                10..=18 => Physical::INT64,
                19..=MAX_PRECISION => Physical::FIXED_LEN_BYTE_ARRAY,
                _ => Physical::BYTE_ARRAY,
            };
            (physical, Some(LogicalType::decimal(scale, precision as i32)), decimal_bytes(precision))
        }
        ColumnType::Date => (Physical::INT32, Some(LogicalType::Date), 0),
        ColumnType::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS)), 0),
        ColumnType::Timestamp { has_zone } => {
            (Physical::INT64, Some(LogicalType::timestamp(has_zone, TimeUnit::MICROS)), 0)
        }
        ColumnType::TimeMillis => (Physical::INT32, Some(LogicalType::time(true, TimeUnit::MILLIS)), 0),
        ColumnType::TimestampMillis => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS)), 0),
        ColumnType::String => (Physical::BYTE_ARRAY, Some(LogicalType::String), 0),
        ColumnType::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid), 16),
        ColumnType::Fixed(len) => (Physical::FIXED_LEN_BYTE_ARRAY, None, len),
        ColumnType::Binary | ColumnType::Struct(_) | ColumnType::List(_) | ColumnType::Map(_) => {
            (Physical::BYTE_ARRAY, None, 0)
        }
    }
}

fn fields(columns: &[Column]) -> Result<Vec<TypePtr>> {
    columns.iter().map(|column| Ok(field(column)?.into())).collect()
}

fn field(column: &Column) -> Result<Type> {
    let repetition = if column.is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let id = Some(column.id).filter(|id| *id != 0);
    let group = Type::group_type_builder(&column.name).with_repetition(repetition).with_id(id);
    let (logical, repeated_name) = match &column.ty {
        ColumnType::Struct(members) => return group.with_fields(fields(members)?).build(),
        ColumnType::List(_) => (LogicalType::List, "list"),
        ColumnType::Map(_) => (LogicalType::Map, "key_value"),
        ty => {
            let (physical, logical, len) = primitive(ty);
            let mut builder = Type::primitive_type_builder(&column.name, physical).with_logical_type(logical);
            if physical == Physical::FIXED_LEN_BYTE_ARRAY {
                builder = builder.with_length(len as i32);
            }
            if let ColumnType::Decimal { precision, scale } = *ty {
                builder = builder.with_precision(precision as i32).with_scale(scale);
            }
            return builder.with_repetition(repetition).with_id(id).build();
        }
    };
    let repeated = Type::group_type_builder(repeated_name).with_repetition(Repetition::REPEATED);
    let repeated = repeated.with_fields(fields(column.ty.children())?).build()?;
    group.with_logical_type(Some(logical)).with_fields(vec![repeated.into()]).build()
}

pub fn message(columns: &[Column]) -> Result<TypePtr> {
    Ok(Type::group_type_builder("table").with_fields(fields(columns)?).build()?.into())
}
