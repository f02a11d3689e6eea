//! Rows in the types of their columns, as they lie in spools between a record and a Parquet file.
//!
//! A row is MessagePack with few kinds of items. Text, UUIDs and unscaled decimals are bytes, and dates and times are
//! integers. A struct is an array in the order of its columns, which lacks those that were added since it was written.

pub mod columns;
pub mod convert;
pub mod derive;
mod scalars;
pub mod times;

use ferrule_sdk::model::DataError;
use ferrule_sdk::model::msgpack::{self, Item, Reader};
use ferrule_sdk::prelude::*;

/// This stands for a column's value that an update has left as it was.
pub const UNCHANGED: &[u8] = &[0xd4, 1, 0];
pub const NULL: &[u8] = &[msgpack::NIL];
/// The marker of an array of up to 15 items is this one plus its length.
const SHORT_ARRAY: u8 = 0x90;

#[inline(always)]
pub fn put(out: &mut Vec<u8>, item: Item<'_>) {
    msgpack::pack(item, true, out);
}

/// Begins a struct or a list, whose items must follow.
#[inline(always)]
pub fn put_array(out: &mut Vec<u8>, len: usize) {
    put(out, Item::Array { len, items: None });
}

pub fn reader(packed: &[u8]) -> Reader<'_> {
    Reader::new(Datum::msgpack(packed))
}

/// Gives the length of a struct or a list, and a reader of its values.
#[inline(always)]
pub fn open(packed: &[u8]) -> Result<Option<(usize, Reader<'_>)>, DataError> {
    // This spares most rows a call.
    if let [marker @ SHORT_ARRAY..=0x9f, values @ ..] = packed {
        return Ok(Some(((marker - SHORT_ARRAY).into(), reader(values))));
    }
    let mut reader = reader(packed);
    Ok(if let Item::Array { len, .. } = reader.next(None, 0)? { Some((len, reader)) } else { None })
}

#[inline(always)]
pub fn item(packed: &[u8]) -> Result<Item<'_>, DataError> {
    reader(packed).next(None, 0)
}

/// Gives each packed value of a struct or a list. A null has none.
pub fn cells(packed: &[u8]) -> Result<Vec<&[u8]>, DataError> {
    let Some((len, mut reader)) = open(packed)? else { return Ok(Vec::new()) };
    (0..len).map(|_| Ok(reader.delimited()?.bytes)).collect()
}

/// Gives the packed value at a path of positions within nested structs.
#[inline(always)]
pub fn cell_at<'a>(mut packed: &'a [u8], path: &[usize]) -> Result<&'a [u8], DataError> {
    for &position in path {
        let Some((_, mut reader)) = open(packed)?.filter(|(len, _)| position < *len) else { return Ok(NULL) };
        for _ in 0..=position {
            packed = reader.delimited()?.bytes;
        }
    }
    Ok(packed)
}

/// Reads a big-endian two's complement number of at most 16 bytes.
pub fn unscaled(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte))
}

/// Gives the shortest two's complement form, so that equal numbers have equal bytes.
pub fn with_unscaled_bytes<T>(number: i128, take: impl FnOnce(&[u8]) -> T) -> T {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    take(&number.to_be_bytes()[(sign_bits as usize - 1) / 8..])
}

pub fn put_decimal(out: &mut Vec<u8>, number: i128) {
    with_unscaled_bytes(number, |bytes| put(out, Item::Bytes(bytes)));
}
