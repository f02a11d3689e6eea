//! Gives each column Confluent's type, and turns its text into that.

use std::str::FromStr;

use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::msgpack::{self, Item};
use ferrule_sdk::prelude::*;
use jiff::tz::TimeZone;

use crate::times::{self, DAY};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    /// One bit, sent as a byte.
    Bit,
    /// It has this many bits, and a sign.
    Integer(u8),
    Float32,
    /// The server writes only six of its digits, unless it is asked for a double.
    ShortenedFloat,
    Float64,
    Decimal {
        precision: i32,
        scale: i32,
    },
    /// Only this kind of decimal follows `numeric.mapping`. Its precision is 0 if it has none.
    Numeric {
        precision: i32,
        scale: i32,
    },
    Text,
    Bytes,
    HexBytes,
    Date,
    Year,
    Time,
    LocalTimestamp,
    Instant,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_optional: bool,
    pub is_generated_id: bool,
}

/// How a timestamp is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Granularity {
    Logical,
    /// A microsecond has this many of the unit.
    Number(i64),
    NumberAsText(i64),
    /// The text has this many digits of fraction.
    Iso(usize),
}

pub struct Types {
    pub numeric_mapping: String,
    pub granularity: Granularity,
    /// The zone of timestamps that have none, unless that is UTC.
    pub zone: Option<TimeZone>,
    pub has_null_for_zero_dates: bool,
    /// Whether the digits that Connect's times have no room for are sent in headers.
    pub sends_extra_micros: bool,
}

#[inline]
fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

impl Types {
    /// Applies `numeric.mapping`.
    pub fn mapped(&self, kind: Kind) -> Kind {
        let Kind::Numeric { precision, scale } = kind else { return kind };
        let integer = Kind::Integer(
            [(2, 8), (4, 16), (9, 32)]
                .into_iter()
                .find(|(digits, _)| precision - scale <= *digits)
                .map_or(64, |(_, bits)| bits),
        );
        let is_small = precision > 0 && precision - scale.min(0) < 19;
        match self.numeric_mapping.as_str() {
            "precision_only" if is_small && scale == 0 => integer,
            "best_fit" | "best_fit_eager_double" if is_small && scale <= 0 => integer,
            "best_fit" if is_small => Kind::Float64,
            "best_fit_eager_double" if scale > 0 => Kind::Float64,
            _ => Kind::Decimal { precision, scale },
        }
    }

    pub fn zone_of(&self, kind: Kind) -> Option<&TimeZone> {
        self.zone.as_ref().filter(|_| kind == Kind::LocalTimestamp)
    }

    pub fn schema(&self, column: &Column) -> Schema {
        let schema = match column.kind {
            Kind::Boolean => Schema::new(Type::Boolean),
            Kind::Bit | Kind::Integer(8) => Schema::new(Type::Int8),
            Kind::Integer(16) => Schema::new(Type::Int16),
            Kind::Integer(32) => Schema::new(Type::Int32),
            Kind::Integer(_) => Schema::new(Type::Int64),
            Kind::Float32 | Kind::ShortenedFloat => Schema::new(Type::Float32),
            Kind::Float64 => Schema::new(Type::Float64),
            Kind::Decimal { precision, scale } | Kind::Numeric { precision, scale } => {
                Schema::of(Logical::Decimal { scale })
                    .with_parameter("connect.decimal.precision", precision.to_string())
            }
            Kind::Text => Schema::new(Type::String),
            Kind::Bytes | Kind::HexBytes => Schema::new(Type::Bytes),
            Kind::Date | Kind::Year => Schema::of(Logical::Date),
            Kind::Time => Schema::of(Logical::Time),
            Kind::LocalTimestamp | Kind::Instant => match self.granularity {
                Granularity::Logical => Schema::of(Logical::Timestamp),
                Granularity::Number(_) => Schema::new(Type::Int64),
                Granularity::NumberAsText(_) | Granularity::Iso(_) => Schema::new(Type::String),
            },
        };
        let is_date = matches!(column.kind, Kind::Date | Kind::Year | Kind::LocalTimestamp | Kind::Instant);
        if column.is_optional || (is_date && self.has_null_for_zero_dates) { schema.optional() } else { schema }
    }

    /// Appends the value, and returns the microseconds beyond its last millisecond if its type has no room for them.
    /// Returns `None` if its type in Connect cannot hold it at all.
    #[inline]
    pub fn pack(&self, kind: Kind, text: Option<&[u8]>, out: &mut Vec<u8>) -> Option<i64> {
        let mut extra_micros = 0;
        let mut put = |item: Item<'_>| msgpack::pack(item, true, out);
        match (kind, text) {
            (_, None) => put(Item::Null),
            (Kind::Text, Some(text)) => put(Item::String(msgpack::utf8(text).ok()?)),
            (Kind::Integer(_), Some(text)) => put(Item::Int64(parse(text)?)),
            (Kind::Boolean, Some(text)) => put(Item::Boolean(text == b"t")),
            (Kind::Bit, Some(bytes)) => put(Item::Int8((bytes == [1]).into())),
            (Kind::Float32, Some(text)) => put(Item::Float32(parse(text)?)),
            (Kind::ShortenedFloat, Some(text)) => put(Item::Float32(parse::<f64>(text)? as f32)),
            (Kind::Float64, Some(text)) => put(Item::Float64(parse(text)?)),
            (Kind::Decimal { scale, .. } | Kind::Numeric { scale, .. }, Some(text)) => match small_decimal(text, scale)
            {
                Some(unscaled) => put(Item::Decimal { unscaled: shortest(&unscaled.to_be_bytes()), scale }),
                None => put(Item::Decimal { unscaled: &parse::<Decimal>(text)?.rescale(scale)?.unscaled, scale }),
            },
            (Kind::Bytes, Some(bytes)) => put(Item::Bytes(bytes)),
            (Kind::HexBytes, Some(text)) => put(Item::Bytes(&hex::decode(text.get(2..)?).ok()?)),
            (Kind::Time, Some(text)) => {
                let has_offset = text[1.min(text.len())..].iter().any(|byte| b"+-".contains(byte));
                let micros = times::time(text).map(|micros| if has_offset { micros.rem_euclid(DAY) } else { micros });
                let micros = micros.filter(|micros| *micros <= DAY)?;
                extra_micros = micros % 1000;
                put(Item::Time((micros / 1000) as i32));
            }
            (_, Some(text)) if self.has_null_for_zero_dates && text.starts_with(b"0000") => put(Item::Null),
            (Kind::Date, Some(text)) => put(Item::Date(times::date(text)? as i32)),
            (Kind::Year, Some(text)) => put(Item::Date(times::date(&[text, b"-01-01"].concat())? as i32)),
            (Kind::LocalTimestamp | Kind::Instant, Some(text)) => {
                let micros = times::timestamp(text, self.zone_of(kind))?;
                match self.granularity {
                    Granularity::Logical => {
                        extra_micros = micros.rem_euclid(1000);
                        put(Item::Timestamp(micros.div_euclid(1000)));
                    }
                    Granularity::Number(unit) => put(Item::Int64(micros.checked_mul(unit)?)),
                    Granularity::NumberAsText(unit) => {
                        put(Item::String(&(i128::from(micros) * i128::from(unit)).to_string()))
                    }
                    Granularity::Iso(digits) => {
                        let text = times::to_text(micros, self.zone.as_ref())?.replace(' ', "T");
                        put(Item::String(&(text + &"000"[..digits - 6])));
                    }
                }
            }
        }
        Some(extra_micros)
    }
}

/// Reads a number that has exactly `scale` digits of fraction and fits 64 bits, as most do.
#[inline]
fn small_decimal(text: &[u8], scale: i32) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let point = digits
        .len()
        .checked_sub(usize::try_from(scale).ok()? + 1)
        .filter(|point| digits.len() < 19 && digits[*point] == b'.')?;
    let step = |number: i64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'));
    let number = digits[..point].iter().chain(&digits[point + 1..]).try_fold(0, step)?;
    Some(if digits.len() < text.len() { -number } else { number })
}

/// Drops the sign bytes that Java leaves out.
fn shortest(mut bytes: &[u8]) -> &[u8] {
    while let [0x00, 0x00..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    bytes
}
