//! Values as a connector decodes them, before the handling modes apply.

use std::borrow::Cow;

use jiff::civil::DateTime;

/// A column's value in one row.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// No value can be had, as with MySQL's zero date. Null is sent if allowed, else the default, else the type's zero.
    Absent,
    Int(i64),
    Float(f64),
    /// Digits with no exponent, or `NaN`, `Infinity` or `-Infinity`.
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A date is given as its midnight, and an instant in UTC.
    DateTime(DateTime),
    /// A time outside the years 0 to 9999. It lies this many cycles of 400 years after the given one.
    Distant(DateTime, i32),
    /// An infinite date or timestamp: true for `infinity`, and false for `-infinity`.
    Infinite(bool),
    /// A time of day, or a duration.
    Micros(i64),
    Geometry {
        srid: i32,
        wkb: Cow<'a, [u8]>,
    },
    Floats(Vec<f32>),
    Array(Vec<Cell<'a>>),
    /// MessagePack that fits the column's schema.
    Packed(Cow<'a, [u8]>),
}

impl Cell<'_> {
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Absent => Cell::Absent,
            Self::Int(number) => Cell::Int(number),
            Self::Float(number) => Cell::Float(number),
            Self::Decimal(text) => Cell::Decimal(text.into_owned().into()),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Cell::Bytes(bytes.into_owned().into()),
            Self::DateTime(at) => Cell::DateTime(at),
            Self::Distant(at, cycles) => Cell::Distant(at, cycles),
            Self::Infinite(is_positive) => Cell::Infinite(is_positive),
            Self::Micros(micros) => Cell::Micros(micros),
            Self::Geometry { srid, wkb } => Cell::Geometry { srid, wkb: wkb.into_owned().into() },
            Self::Floats(numbers) => Cell::Floats(numbers),
            Self::Array(cells) => Cell::Array(cells.into_iter().map(Cell::into_owned).collect()),
            Self::Packed(packed) => Cell::Packed(packed.into_owned().into()),
        }
    }
}

/// Why a value cannot be represented. It never quotes the value.
pub type CellError = &'static str;

pub const WRONG_TYPE: CellError = "it is not of its column's type";
