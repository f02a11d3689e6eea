//! Decodes values as the binlog stores them.

pub mod charset;
pub mod fast_path;
pub mod field_type;
mod json;

use std::net::{Ipv4Addr, Ipv6Addr};

use ferrule_lib_capture_relational::temporal::EPOCH;
use ferrule_lib_capture_relational::{Cell, CellError};
use jiff::SignedDuration;

use self::charset::Charset;
use crate::columns;
use crate::columns::TypeMapping;
use crate::columns::definition::{Column, Family};
use crate::wire::{Input, Malformed, Parsed, big, integer, little};

const DAMAGED: CellError = "its bytes do not fit its type";
pub const UNSURE_LABEL: CellError = "its label may have an emoji";
/// The bytes that a decimal needs for a group of up to nine digits.
pub const DIGIT_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// How a column's values are stored in a row event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// This and the next two have their size in bytes.
    Integer(u8),
    Enum(u8),
    Set(u8),
    Year,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// This and the next two have the digits of their fraction.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Bits(u8),
    /// This and the next two have the size of their length prefix.
    String(u8),
    Json(u8),
    Geometry(u8),
    /// A form that cannot be read, such as the times of MySQL 5.5 or MariaDB's compressed columns.
    Unknown,
}

impl Storage {
    /// `code` is the column's type in a table map, and `details` is the map's metadata.
    pub fn read(code: u8, details: &mut Input<'_>) -> Parsed<Self> {
        let prefixed = |longest: u64| Self::String(if longest > 255 { 2 } else { 1 });
        let mut at_most =
            |limit: u8| details.byte().and_then(|number| if number <= limit { Ok(number) } else { Err(Malformed) });
        Ok(match code {
            field_type::TINY => Self::Integer(1),
            field_type::SHORT => Self::Integer(2),
            field_type::INT24 => Self::Integer(3),
            field_type::LONG => Self::Integer(4),
            field_type::LONG_LONG => Self::Integer(8),
            field_type::FLOAT => at_most(4).and(Ok(Self::Float))?,
            field_type::DOUBLE => at_most(8).and(Ok(Self::Double))?,
            field_type::DATE | field_type::NEW_DATE => Self::Date,
            field_type::YEAR => Self::Year,
            field_type::VARCHAR | field_type::VAR_STRING => prefixed(details.number(2)?),
            field_type::BIT => Self::Bits(at_most(7)? + 8 * at_most(8)?),
            field_type::TIMESTAMP2 => Self::Timestamp(at_most(6)?),
            field_type::DATETIME2 => Self::DateTime(at_most(6)?),
            field_type::TIME2 => Self::Time(at_most(6)?),
            field_type::VECTOR | field_type::BLOB => Self::String(at_most(4)?),
            field_type::JSON => Self::Json(at_most(4)?),
            field_type::NEW_DECIMAL => {
                let precision = at_most(65)?;
                Self::Decimal { precision, scale: at_most(precision)? }
            }
            field_type::STRING => match (details.byte()?, details.byte()?) {
                (field_type::ENUM, len @ ..=2) => Self::Enum(len),
                (field_type::SET, len @ ..=8) => Self::Set(len),
                // Two bits of the length are kept, inverted, in the type's byte.
                (real, len) => prefixed(u64::from(!real & 0x30) << 4 | u64::from(len)),
            },
            field_type::GEOMETRY => Self::Geometry(at_most(4)?),
            _ => Self::Unknown,
        })
    }

    #[inline]
    pub fn take<'a>(self, input: &mut Input<'a>) -> Parsed<&'a [u8]> {
        let len = match self {
            Self::Integer(len) | Self::Enum(len) | Self::Set(len) => len.into(),
            Self::Year => 1,
            Self::Date => 3,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => [precision - scale, scale]
                .iter()
                .map(|digits| usize::from(digits / 9) * 4 + DIGIT_BYTES[usize::from(digits % 9)])
                .sum(),
            Self::Time(digits) => 3 + usize::from(digits).div_ceil(2),
            Self::Timestamp(digits) => 4 + usize::from(digits).div_ceil(2),
            Self::DateTime(digits) => 5 + usize::from(digits).div_ceil(2),
            Self::Bits(bits) => usize::from(bits).div_ceil(8),
            Self::String(prefix) | Self::Json(prefix) | Self::Geometry(prefix) => return input.counted(prefix.into()),
            Self::Unknown => return Err(Malformed),
        };
        input.take(len)
    }
}

/// A decimal is stored in groups of nine digits, with the leftover digits at both outer ends. The first bit is set
/// unless it is negative, in which case all other bits are inverted.
pub fn decimal(bytes: &[u8], precision: u8, scale: u8) -> Parsed<String> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(Malformed)?);
    let scale = usize::from(scale);
    let is_negative = bytes.first().ok_or(Malformed)? & 0x80 == 0;
    let groups = [whole % 9]
        .into_iter()
        .chain(std::iter::repeat_n(9, whole / 9 + scale / 9))
        .chain([scale % 9])
        .filter(|digits| *digits > 0);
    let mut input = Input(bytes);
    let mut digits = Vec::with_capacity(whole + scale + 3);
    // Room for a sign and a zero.
    digits.extend(b"00");
    for (at, len) in groups.enumerate() {
        let bits = 8 * DIGIT_BYTES[len];
        let flipped = if is_negative { (1 << bits) - 1 } else { 0 } ^ if at == 0 { 1 << (bits - 1) } else { 0 };
        let mut number = (big(input.take(bits / 8)?) ^ flipped) as u32;
        let start = digits.len();
        digits.resize(start + len, 0);
        for digit in digits[start..].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
    }
    let first = digits[..whole + 1].iter().position(|digit| *digit != b'0').unwrap_or(whole + 1);
    if scale > 0 {
        digits.insert(whole + 2, b'.');
    }
    digits[first - 1] = b'-';
    digits.drain(..first - usize::from(is_negative));
    String::from_utf8(digits).map_err(|_| Malformed)
}

/// Returns year to microsecond from the server's packed form, which lacks the fraction.
pub fn date_time_parts(packed: u64, micros: u32) -> [u32; 7] {
    let months = (packed >> 22) as u32;
    let [day, hour, minute, second] =
        [(17, 31), (12, 31), (6, 63), (0, 63)].map(|(shift, mask)| (packed >> shift) as u32 & mask);
    [months / 13, months % 13, day, hour, minute, second, micros]
}

/// Each byte of a fraction holds two digits.
pub fn fraction_micros(fraction: u64, bytes: usize) -> u32 {
    fraction as u32 * [1_000_000, 10_000, 100, 1][bytes]
}

fn time(bytes: &[u8]) -> i64 {
    let fraction_bits = 8 * (bytes.len() - 3);
    let signed = big(bytes) as i64 - (0x80_0000 << fraction_bits);
    let clock = signed.abs() >> fraction_bits;
    let fraction = signed.unsigned_abs() & ((1 << fraction_bits) - 1);
    let seconds = (clock >> 12) * 3600 + (clock >> 6 & 63) * 60 + (clock & 63);
    signed.signum() * (seconds * 1_000_000 + i64::from(fraction_micros(fraction, bytes.len() - 3)))
}

/// The log leaves out the padding of a value of fixed length.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

#[inline]
pub fn decode_cell<'a>(
    storage: Storage,
    bytes: &'a [u8],
    column: &'a Column,
    charset: &Charset,
    type_mapping: &TypeMapping,
) -> Result<Cell<'a>, CellError> {
    let label = |index: usize| match column.labels.get(index) {
        _ if type_mapping.is_strict && column.is_unsure_of_label(index) => Err(UNSURE_LABEL),
        label => label.map(String::as_str).ok_or("its label is not in the column's definition"),
    };
    Ok(match (storage, column.family) {
        (Storage::Integer(_), Family::Boolean) if type_mapping.is_strict && bytes[0] > 1 => {
            return Err("a BOOLEAN holds neither 0 nor 1. After a new snapshot the column is sent as a number");
        }
        (Storage::Integer(_), _) => type_mapping.integer(integer(bytes, column.is_unsigned), column.is_unsigned)?,
        (Storage::Year, _) => Cell::Int(if bytes[0] == 0 { 0 } else { 1900 + i64::from(bytes[0]) }),
        (Storage::Bits(_), _) => Cell::Int(big(bytes) as i64),
        (Storage::Float, _) => Cell::Float(f32::from_bits(little(bytes) as u32).into()),
        (Storage::Double, _) => Cell::Float(f64::from_bits(little(bytes))),
        (Storage::Decimal { precision, scale }, _) => {
            Cell::Decimal(decimal(bytes, precision, scale).map_err(|_| DAMAGED)?.into())
        }
        (Storage::Date, _) => {
            let packed = little(bytes) as u32;
            type_mapping.date_time([packed >> 9, packed >> 5 & 15, packed & 31, 0, 0, 0, 0])?
        }
        (Storage::DateTime(_), _) => type_mapping.date_time(date_time_parts(
            big(&bytes[..5]) & !(1 << 39),
            fraction_micros(big(&bytes[5..]), bytes.len() - 5),
        ))?,
        (Storage::Timestamp(_), _) if big(bytes) == 0 => Cell::Absent,
        (Storage::Timestamp(_), _) => Cell::DateTime(
            EPOCH
                + SignedDuration::from_micros(
                    big(&bytes[..4]) as i64 * 1_000_000 + i64::from(fraction_micros(big(&bytes[4..]), bytes.len() - 4)),
                ),
        ),
        (Storage::Time(_), _) => Cell::Micros(time(bytes)),
        (Storage::Enum(_), _) => match (little(bytes) as usize).checked_sub(1) {
            Some(index) => Cell::Text(label(index)?.into()),
            None => Cell::Text("".into()),
        },
        (Storage::Set(_), _) => {
            let labels = (0..64).filter(|index| little(bytes) >> index & 1 == 1).map(label);
            Cell::Text(labels.collect::<Result<Vec<_>, _>>()?.join(",").into())
        }
        (Storage::Json(_), _) => Cell::Text(json::to_text(bytes).map_err(|_| DAMAGED)?.into()),
        (Storage::Geometry(_), _) => columns::geometry(bytes)?,
        (_, Family::Vector) => columns::vector(bytes),
        (_, Family::Uuid) => Cell::Text(uuid::Uuid::from_bytes(padded(bytes)).to_string().into()),
        (_, Family::Address(4)) => Cell::Text(Ipv4Addr::from(padded::<4>(bytes)).to_string().into()),
        (_, Family::Address(_)) => Cell::Text(Ipv6Addr::from(padded::<16>(bytes)).to_string().into()),
        (_, Family::Char) if column.is_binary() => {
            Cell::Bytes(padded::<255>(bytes)[..column.length.unwrap_or(1).min(255) as usize].to_vec().into())
        }
        _ if column.is_binary() => Cell::Bytes(bytes.into()),
        _ => Cell::Text(charset.decode(bytes)?),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encode(digits: &str, whole: usize, is_negative: bool) -> Vec<u8> {
        let (head, tail) = digits.as_bytes().split_at(whole);
        let groups = head.rchunks(9).rev().chain(tail.chunks(9));
        let group = |group: &[u8]| {
            str::from_utf8(group).unwrap().parse::<u32>().unwrap().to_be_bytes()[4 - DIGIT_BYTES[group.len()]..]
                .to_vec()
        };
        let mut bytes: Vec<_> = groups.flat_map(group).map(|byte| if is_negative { !byte } else { byte }).collect();
        bytes[0] ^= 0x80;
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_decimal_comes_back_with_all_its_digits(head in "0{0,12}[0-9]{0,23}", tail in "[0-9]{0,30}", is_negative: bool) {
            prop_assume!(head.len() + tail.len() > 0);
            let bytes = encode(&(head.clone() + &tail), head.len(), is_negative);
            let precision = (head.len() + tail.len()) as u8;
            let scale = tail.len() as u8;
            prop_assert_eq!(Storage::Decimal { precision, scale }.take(&mut Input(&bytes)), Ok(&bytes[..]));
            let expected = format!("{}{:0>1}.{tail}", if is_negative { "-" } else { "" }, head.trim_start_matches('0'));
            prop_assert_eq!(decimal(&bytes, precision, scale), Ok(expected.trim_end_matches('.').into()));
            let short = expected.replace('.', "").parse().ok().filter(|_| precision <= 18);
            prop_assert_eq!(fast_path::unscaled(&bytes, precision, scale), short);
        }

        #[test]
        fn a_value_takes_no_more_than_its_bytes_whatever_they_are(code: u8, details: [u8; 2], small: bool, bytes: Vec<u8>) {
            let details = details.map(|detail| if small { detail % 7 } else { detail });
            let mut input = Input(&bytes);
            if let Ok(storage) = Storage::read(code, &mut Input(&details)) && let Ok(value) = storage.take(&mut input) {
                let type_mapping = TypeMapping { unsigned: crate::columns::Unsigned::Checked, is_strict: true, adjusts_years: true, booleans: Vec::new() };
                let _ = decode_cell(storage, value, &Column::default(), &Charset::Utf8, &type_mapping);
                prop_assert!(value.len() + input.0.len() <= bytes.len());
            }
        }
    }
}
