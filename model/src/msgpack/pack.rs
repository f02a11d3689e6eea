//! Writing items. The most common ones are written inline, since each call in a guest also checks wasmtime's epoch.

use rmp::encode;

use super::{
    BIN_8, EXT_DATE, EXT_DECIMAL, EXT_INT8, EXT_INT16, EXT_INT32, EXT_TIME, EXT_TIMESTAMP, FIX_ARRAY, FIX_STR,
    FLOAT_64, Item, NIL, STR_8, UINT_8, UINT_16, UINT_32, UINT_64,
};
use crate::bytes::append;

/// Appends one item. With no schema, a narrow or logical type is written as a MessagePack extension.
#[inline(always)]
pub fn pack(item: Item<'_>, has_schema: bool, out: &mut Vec<u8>) {
    match item {
        Item::String(text) if text.len() < 32 => {
            out.push(FIX_STR + text.len() as u8);
            append(out, text.as_bytes());
        }
        Item::String(text) if text.len() < 256 => {
            out.extend_from_slice(&[STR_8, text.len() as u8]);
            out.extend_from_slice(text.as_bytes());
        }
        Item::Bytes(bytes) if bytes.len() < 256 => {
            out.extend_from_slice(&[BIN_8, bytes.len() as u8]);
            append(out, bytes);
        }
        Item::Int64(number @ 0..0x80) => out.push(number as u8),
        Item::Int64(number @ 0x80..0x100) => out.extend_from_slice(&[UINT_8, number as u8]),
        Item::Int64(number @ 0x100..0x1_0000) => push_marked(UINT_16, (number as u16).to_be_bytes(), out),
        Item::Int64(number @ 0x1_0000..0x1_0000_0000) => push_marked(UINT_32, (number as u32).to_be_bytes(), out),
        Item::Int64(number @ 0x1_0000_0000..) => push_marked(UINT_64, number.to_be_bytes(), out),
        Item::Float64(number) => push_marked(FLOAT_64, number.to_be_bytes(), out),
        Item::Array { len: len @ ..16, .. } => out.push(FIX_ARRAY + len as u8),
        Item::Null => out.push(NIL),
        _ => pack_with_library(item, has_schema, out),
    }
}

#[inline(always)]
fn push_marked<const N: usize>(marker: u8, bytes: [u8; N], out: &mut Vec<u8>) {
    out.push(marker);
    out.extend_from_slice(&bytes);
}

fn pack_with_library(item: Item<'_>, has_schema: bool, out: &mut Vec<u8>) {
    let mut buffer = encode::ByteBuf::from_vec(std::mem::take(out));
    let mut extension = |kind: i8, parts: &[&[u8]]| {
        let _ = encode::write_ext_meta(&mut buffer, parts.iter().map(|part| part.len() as u32).sum(), kind);
        for part in parts {
            buffer.as_mut_vec().extend_from_slice(part);
        }
    };
    // Writes to a `ByteBuf` cannot fail.
    match (item, has_schema) {
        (Item::Int8(n), false) => extension(EXT_INT8, &[&n.to_be_bytes()]),
        (Item::Int16(n), false) => extension(EXT_INT16, &[&n.to_be_bytes()]),
        (Item::Int32(n), false) => extension(EXT_INT32, &[&n.to_be_bytes()]),
        (Item::Date(n), false) => extension(EXT_DATE, &[&n.to_be_bytes()]),
        (Item::Time(n), false) => extension(EXT_TIME, &[&n.to_be_bytes()]),
        (Item::Timestamp(n), false) => extension(EXT_TIMESTAMP, &[&n.to_be_bytes()]),
        (Item::Decimal { unscaled, scale }, false) => extension(EXT_DECIMAL, &[&scale.to_be_bytes(), unscaled]),
        (Item::Null, _) => _ = encode::write_nil(&mut buffer),
        (Item::Boolean(flag), _) => _ = encode::write_bool(&mut buffer, flag),
        (Item::Int8(n), true) => _ = encode::write_sint(&mut buffer, n.into()),
        (Item::Int16(n), true) => _ = encode::write_sint(&mut buffer, n.into()),
        (Item::Int32(n) | Item::Date(n) | Item::Time(n), true) => _ = encode::write_sint(&mut buffer, n.into()),
        (Item::Int64(n), _) | (Item::Timestamp(n), true) => _ = encode::write_sint(&mut buffer, n),
        (Item::Float32(n), _) => _ = encode::write_f32(&mut buffer, n),
        (Item::Float64(n), _) => _ = encode::write_f64(&mut buffer, n),
        (Item::String(text), _) => _ = encode::write_str(&mut buffer, text),
        (Item::Bytes(bytes), _) | (Item::Decimal { unscaled: bytes, .. }, true) => {
            _ = encode::write_bin(&mut buffer, bytes);
        }
        (Item::Array { len, .. }, _) => _ = encode::write_array_len(&mut buffer, len as u32),
        (Item::Struct(fields), _) => _ = encode::write_array_len(&mut buffer, fields.len() as u32),
        (Item::Map { len, .. }, _) => _ = encode::write_map_len(&mut buffer, len as u32),
    }
    *out = buffer.into_vec();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_items_are_packed_as_the_library_packs_them() {
        let text = "x".repeat(300);
        let edges = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), -(1 << bit) - 1]).map(Item::Int64);
        let sized = (0..300).flat_map(|len| [Item::String(&text[..len]), Item::Array { len, items: None }]);
        for item in edges.chain(sized).chain([Item::Null, Item::Float64(-1.5)]) {
            let mut ours = Vec::new();
            let mut theirs = Vec::new();
            pack(item, true, &mut ours);
            pack_with_library(item, true, &mut theirs);
            assert_eq!(ours, theirs, "{item:?}");
        }
    }
}
