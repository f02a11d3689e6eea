//! Encodes the commonest values straight from the binlog's bytes, without making a cell.

use ferrule_lib_capture_relational::fast_path::{Encoding, put_moment, put_text, put_unscaled};
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;

use super::charset::Charset;
use super::{DIGIT_BYTES, Storage, date_time_parts, fraction_micros};
use crate::columns::definition::{Column, Family};
use crate::wire::{Input, big, little, within_int64};

/// Reads a [decimal](super::decimal) of at most 18 digits, without its point.
#[inline(always)]
pub fn unscaled(bytes: &[u8], precision: u8, scale: u8) -> Option<i64> {
    const POWERS: [u64; 10] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
    let whole = precision.checked_sub(scale).filter(|_| precision <= 18)?;
    let mut input = Input(bytes);
    let mut number = 0;
    let mut sign_bit = 1;
    let is_negative = bytes.first()? & 0x80 == 0;
    let full = whole / 9 + scale / 9;
    for digits in [whole % 9, 9 * u8::from(full > 0), 9 * u8::from(full > 1), scale % 9].map(usize::from) {
        if digits > 0 {
            let bits = 8 * DIGIT_BYTES[digits];
            let flipped = if is_negative { (1 << bits) - 1 } else { 0 } ^ std::mem::take(&mut sign_bit) << (bits - 1);
            let group = Some(big(input.take(bits / 8).ok()?) ^ flipped).filter(|group| *group < POWERS[digits])?;
            number = number * POWERS[digits] + group;
        }
    }
    Some(if is_negative { -(number as i64) } else { number as i64 })
}

/// `bytes` are the value's, without a length prefix.
#[inline(always)]
pub fn put_fast(
    storage: Storage,
    bytes: &[u8],
    column: &Column,
    charset: &Charset,
    encoding: Encoding,
    out: &mut Vec<u8>,
) -> Option<()> {
    match (storage, encoding) {
        (Storage::Integer(_), Encoding::Integer) => put(out, Item::Int64(within_int64(bytes, column.is_unsigned)?)),
        (Storage::Double, Encoding::Float64) => put(out, Item::Float64(f64::from_bits(little(bytes)))),
        (Storage::String(_), Encoding::Text)
            if matches!((column.family, charset), (Family::Char | Family::Text, Charset::Utf8)) =>
        {
            put_text(out, bytes)?
        }
        (Storage::Decimal { precision, scale }, Encoding::Unscaled(sent)) if sent == i32::from(scale) => {
            put_unscaled(out, unscaled(bytes, precision, scale)?)
        }
        (Storage::Date, _) => {
            let packed = little(bytes) as u32;
            put_moment(out, encoding, [packed >> 9, packed >> 5 & 15, packed & 31, 0, 0, 0, 0])?
        }
        (Storage::DateTime(_), _) => {
            let (packed, fraction) = bytes.split_at(5);
            put_moment(
                out,
                encoding,
                date_time_parts(big(packed) & !(1 << 39), fraction_micros(big(fraction), fraction.len())),
            )?
        }
        _ => return None,
    }
    Some(())
}
