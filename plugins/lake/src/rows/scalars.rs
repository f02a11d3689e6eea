//! Converts a value to a primitive column's type, if that keeps it as it is.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_common::values::{decimal, json, plain_text};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::{DataError, Decimal};
use ferrule_sdk::prelude::*;

use super::columns::{ColumnType, MAX_PRECISION};
use super::{put, put_decimal, times, unscaled};

fn number(item: Item<'_>, value: Datum<'_>) -> Option<Decimal> {
    match item {
        Item::Decimal { .. } | Item::Struct(_) => decimal(value),
        Item::String(text) => text.parse().ok(),
        Item::Float32(number) => number.to_string().parse().ok(),
        Item::Float64(number) => number.to_string().parse().ok(),
        other => Some(Decimal { unscaled: other.integer()?.to_be_bytes().into(), scale: 0 }),
    }
}

fn integer(item: Item<'_>, value: Datum<'_>) -> Option<i64> {
    item.integer().or_else(|| {
        number(item, value)
            .map(|number| number.wrapping_integer())
            .filter(|(_, is_exact)| *is_exact)
            .map(|(whole, _)| whole)
    })
}

/// A number fits if the shortest text of its double is that number.
fn double(item: Item<'_>, value: Datum<'_>) -> Option<f64> {
    match item {
        Item::Float64(number) => Some(number),
        Item::Float32(number) => Some(number.into()),
        Item::String(text @ ("NaN" | "Infinity" | "-Infinity")) => text.parse().ok(),
        _ => {
            let exact = number(item, value)?;
            let double: f64 = exact.to_string().parse().ok()?;
            let shortest = double.to_string().parse::<Decimal>().ok()?.rescale(exact.scale)?;
            (shortest == exact.rescale(exact.scale)?).then_some(double)
        }
    }
}

fn float(item: Item<'_>, value: Datum<'_>) -> Option<f32> {
    let double = double(item, value)?;
    let float = double as f32;
    // JSON with no schema gives a float as the double that is nearest to its text.
    let is_its_text = || value.schema.is_none() && float.to_string().parse() == Ok(double);
    (f64::from(float) == double || double.is_nan() || is_its_text()).then_some(float)
}

fn put_exact_decimal(item: Item<'_>, value: Datum<'_>, precision: u32, scale: i32, out: &mut Vec<u8>) -> Option<()> {
    let rescaled;
    let bytes = match item {
        Item::Decimal { unscaled, scale: own } if own == scale => unscaled,
        _ => {
            rescaled = number(item, value)?.rescale(scale)?;
            &rescaled.unscaled
        }
    };
    if bytes.len() > 16 {
        let digits = Decimal { unscaled: bytes.into(), scale: 0 }.to_string().trim_start_matches('-').len();
        return (precision > MAX_PRECISION && digits <= precision as usize).then(|| put(out, Item::Bytes(bytes)));
    }
    let number = unscaled(bytes);
    10_u128.checked_pow(precision).is_none_or(|limit| number.unsigned_abs() < limit).then(|| put_decimal(out, number))
}

fn text(item: Item<'_>, value: Datum<'_>) -> Option<String> {
    match item {
        Item::Struct(_) | Item::Map { .. } | Item::Array { .. } => {
            decimal(value).map(|number| number.to_string()).or_else(|| json(value).ok())
        }
        _ => plain_text(value).ok(),
    }
}

fn put_bytes(item: Item<'_>, len: Option<usize>, out: &mut Vec<u8>) -> Option<()> {
    let decoded;
    let bytes = match item {
        Item::Bytes(bytes) => bytes,
        Item::String(text) => {
            decoded = BASE64_STANDARD.decode(text).ok()?;
            &decoded
        }
        _ => return None,
    };
    len.is_none_or(|len| len == bytes.len()).then(|| put(out, Item::Bytes(bytes)))
}

#[inline]
fn try_convert(ty: &ColumnType, item: Item<'_>, value: Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    let converted = match (ty, item) {
        (ColumnType::String, Item::String(text)) => Item::Bytes(text.as_bytes()),
        (ColumnType::String, _) => return text(item, value).map(|text| put(out, Item::Bytes(text.as_bytes()))),
        (ColumnType::Boolean, Item::Boolean(_)) => item,
        (ColumnType::Boolean, Item::String(text)) => Item::Boolean(text.to_ascii_lowercase().parse().ok()?),
        (ColumnType::Boolean, _) => Item::Boolean(item.integer().filter(|bit| matches!(bit, 0 | 1))? == 1),
        (ColumnType::Int, _) => Item::Int32(integer(item, value)?.try_into().ok()?),
        (ColumnType::Long, _) => Item::Int64(integer(item, value)?),
        (ColumnType::Float, _) => Item::Float32(float(item, value)?),
        (ColumnType::Double, _) => Item::Float64(double(item, value)?),
        (ColumnType::Decimal { precision, scale }, _) => {
            return put_exact_decimal(item, value, *precision, *scale, out);
        }
        (ColumnType::Date, _) => Item::Int32(times::days(item, value)?),
        (ColumnType::Time, _) => Item::Int64(times::micros_of_day(item, value)?),
        (ColumnType::Timestamp { has_zone }, _) => Item::Int64(times::micros(item, value, *has_zone)?),
        (ColumnType::TimeMillis | ColumnType::TimestampMillis, _) => Item::Int64(item.integer()?),
        (ColumnType::Uuid, Item::String(text)) => {
            return text.parse::<uuid::Uuid>().ok().map(|uuid| put(out, Item::Bytes(uuid.as_bytes())));
        }
        (ColumnType::Uuid, _) => return put_bytes(item, Some(16), out),
        (ColumnType::Fixed(len), _) => return put_bytes(item, Some(*len), out),
        (ColumnType::Binary, _) => return put_bytes(item, None, out),
        (ColumnType::Struct(_) | ColumnType::List(_) | ColumnType::Map(_), _) => return None,
    };
    put(out, converted);
    Some(())
}

#[inline]
pub fn convert(ty: &ColumnType, item: Item<'_>, value: Datum<'_>, out: &mut Vec<u8>) -> Result<(), DataError> {
    try_convert(ty, item, value, out).ok_or_else(|| {
        let (own, column) = (item.type_name(), ty.name());
        DataError::new(format!(
            "a column of the type {column} cannot hold this {own} as it is. Use a wider type, or a transform"
        ))
    })
}
