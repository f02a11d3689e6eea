//! Values as Java's `toString` writes them, which is what StringConverter and the file sink use.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::bytes::append;
use crate::calendar::{self, Calendar, DAY_MS, MONTHS, WEEKDAYS};
pub use crate::decimal::write as write_decimal;
use crate::msgpack::{Item, Reader, utf8};
use crate::{Alterations, DataError, Datum, MAX_DEPTH, Schema};

/// Appends the value as text. Bytes, for which Java prints an address, are written in base64.
pub fn write(datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), DataError> {
    write_with(Dates::Java, datum, out)
}

/// How dates, times and timestamps are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dates {
    /// The form of `java.util.Date`, which drops milliseconds and the era.
    Java,
    /// The same form, with any milliseconds and with the year of ISO 8601.
    Exact,
}

impl From<Alterations> for Dates {
    fn from(alterations: Alterations) -> Self {
        if alterations.is_strict() { Self::Exact } else { Self::Java }
    }
}

pub fn write_with(dates: Dates, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), DataError> {
    Reader::whole(datum, |reader| write_next(reader, datum.schema(), 0, dates, out))
}

/// Appends a value as text. It must not be a struct, which would need a schema.
pub fn write_scalar(value: &crate::Value, out: &mut Vec<u8>) -> Result<(), DataError> {
    let mut packed = Vec::new();
    value.pack(None, &mut packed)?;
    write(Datum::msgpack(&packed), out)
}

#[inline(always)]
fn write_next<'a>(
    reader: &mut Reader<'a>,
    schema: Option<&'a Schema>,
    depth: usize,
    dates: Dates,
    out: &mut Vec<u8>,
) -> Result<(), DataError> {
    match reader.next(schema, depth)? {
        Item::String(text) => append(out, text.as_bytes()),
        item => write_item(item, reader, depth, dates, out)?,
    }
    Ok(())
}

fn write_item<'a>(
    item: Item<'a>,
    reader: &mut Reader<'a>,
    depth: usize,
    dates: Dates,
    out: &mut Vec<u8>,
) -> Result<(), DataError> {
    match item {
        Item::Null => out.extend_from_slice(b"null"),
        Item::Boolean(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Item::Int8(n) => write_integer(n, out),
        Item::Int16(n) => write_integer(n, out),
        Item::Int32(n) => write_integer(n, out),
        Item::Int64(n) => write_integer(n, out),
        Item::Float32(n) => write_float(n, out),
        Item::Float64(n) => write_float(n, out),
        Item::String(text) => append(out, text.as_bytes()),
        Item::Bytes(bytes) => write_base64(bytes, out),
        Item::Decimal { unscaled, scale } => write_decimal(unscaled, scale, out),
        Item::Date(days) => write_date(i64::from(days) * DAY_MS, dates, out),
        Item::Time(ms) => write_date(ms.into(), dates, out),
        Item::Timestamp(ms) => write_date(ms, dates, out),
        Item::Array { len, items } => {
            out.push(b'[');
            for index in 0..len {
                separate(index, out);
                write_next(reader, items, depth + 1, dates, out)?;
            }
            out.push(b']');
        }
        Item::Map { len, keys: None, values: None } if depth < MAX_DEPTH => {
            write_schemaless_map(len, reader, depth + 1, dates, out)?
        }
        Item::Map { len, keys, values } => {
            out.push(b'{');
            for index in 0..len {
                separate(index, out);
                write_next(reader, keys, depth + 1, dates, out)?;
                out.push(b'=');
                write_next(reader, values, depth + 1, dates, out)?;
            }
            out.push(b'}');
        }
        Item::Struct(fields) => {
            out.extend_from_slice(b"Struct{");
            let start = out.len();
            for field in fields {
                let item = reader.next(Some(field.schema()), depth + 1).map_err(|e| e.in_field(field.name()))?;
                if !matches!(item, Item::Null) {
                    if out.len() > start {
                        out.push(b',');
                    }
                    append(out, field.name().as_bytes());
                    out.push(b'=');
                    write_item(item, reader, depth + 1, dates, out).map_err(|e| e.in_field(field.name()))?;
                }
                check_size(out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

/// Such a map has many short strings, so their UTF-8 is checked in one pass after they are written.
fn write_schemaless_map(
    len: usize,
    reader: &mut Reader<'_>,
    depth: usize,
    dates: Dates,
    out: &mut Vec<u8>,
) -> Result<(), DataError> {
    let start = out.len();
    out.push(b'{');
    for index in 0..len {
        separate(index, out);
        for is_key in [true, false] {
            match reader.short_text(|_| true) {
                Some(text) => append(out, text),
                None => write_item(reader.next(None, depth)?, reader, depth, dates, out)?,
            }
            if is_key {
                out.push(b'=');
            }
        }
    }
    out.push(b'}');
    utf8(&out[start..]).map(drop)
}

#[inline]
fn separate(index: usize, out: &mut Vec<u8>) {
    if index > 0 {
        out.extend_from_slice(b", ");
    }
}

/// Field names and defaults are repeated for every struct, so a small value can expand to a huge text.
#[inline]
pub(crate) fn check_size(out: &[u8]) -> Result<(), DataError> {
    const MAX_OUTPUT: usize = 512 << 20;
    if out.len() > MAX_OUTPUT {
        return Err(DataError::new(format!("the converted data would pass {MAX_OUTPUT} bytes")));
    }
    Ok(())
}

#[inline]
pub fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    append(out, itoa::Buffer::new().format(number).as_bytes());
}

pub fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("the space was just made");
}

/// Appends a float as Java does: with at least one decimal, and with an exponent below 0.001 and from 10⁷ up.
pub fn write_float<F: Into<f64> + Copy + zmij::Float + std::fmt::UpperExp>(number: F, out: &mut Vec<u8>) {
    let double: f64 = number.into();
    if double.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if double.is_infinite() {
        out.extend_from_slice(if double < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else if double == 0.0 || (1e-3..1e7).contains(&double.abs()) {
        append(out, zmij::Buffer::new().format_finite(number).as_bytes());
    } else {
        write_scientific(number, out);
    }
}

/// The standard library's digits differ from Java's where two are equally near, so these are `zmij`'s.
fn write_scientific<F: Copy + zmij::Float + std::fmt::UpperExp>(number: F, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(number);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let digits = mantissa.trim_matches(['-', '0', '.']);
    if digits.len() == 1 {
        // Java writes at least two digits, as in 4.9E-324.
        let _ = write!(out, "{number:.1E}");
        return;
    }
    let point = mantissa.find('.').unwrap_or(mantissa.len()) as i32;
    let first_digit = (mantissa.len() - mantissa.trim_start_matches(['-', '0', '.']).len()) as i32;
    let shift = if first_digit < point { point - first_digit - 1 } else { point - first_digit };
    if text.starts_with('-') {
        out.push(b'-');
    }
    out.extend([digits.as_bytes()[0], b'.']);
    out.extend(digits.bytes().skip(1).filter(u8::is_ascii_digit));
    out.push(b'E');
    write_integer(exponent.parse::<i32>().unwrap_or(0) + shift, out);
}

fn write_date(ms: i64, dates: Dates, out: &mut Vec<u8>) {
    let days = ms.div_euclid(DAY_MS);
    let (year, month, day) = match dates {
        Dates::Java => Calendar::JAVA.date(days),
        Dates::Exact => Calendar::ISO.date(days),
    };
    let year = if dates == Dates::Java && year <= 0 { 1 - year } else { year };
    let weekday = WEEKDAYS[calendar::weekday(days) as usize];
    let month = MONTHS[month as usize - 1];
    let seconds = ms.rem_euclid(DAY_MS) / 1000;
    let _ = write!(
        out,
        "{weekday:.3} {month:.3} {day:02} {:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    if dates == Dates::Exact && ms % 1000 != 0 {
        let _ = write!(out, ".{:03}", ms.rem_euclid(1000));
    }
    let _ = write!(out, " UTC {year}");
}
