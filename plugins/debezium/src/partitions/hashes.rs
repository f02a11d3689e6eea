//! The two hash functions of `PartitionRouting`. A row must get the partition that it had under Debezium.

use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::calendar::DAY_MS;
use ferrule_sdk::prelude::*;

fn combine(start: i32, hashes: impl IntoIterator<Item = i32>) -> i32 {
    hashes.into_iter().fold(start, |hash, next| hash.wrapping_mul(31).wrapping_add(next))
}

fn of_long(number: i64) -> i32 {
    (number ^ (number.cast_unsigned() >> 32).cast_signed()) as i32
}

fn of_decimal(Decimal { unscaled, scale }: &Decimal) -> i32 {
    let is_negative = unscaled.first().is_some_and(|first| *first >= 0x80);
    let mut magnitude = unscaled.clone();
    if is_negative {
        let mut carry = true;
        for byte in magnitude.iter_mut().rev() {
            (*byte, carry) = (!*byte).overflowing_add(carry.into());
        }
    }
    let words = magnitude.rchunks(4).rev().map(|word| word.iter().fold(0, |word, &byte| word << 8 | i32::from(byte)));
    let hash = combine(0, words);
    combine(if is_negative { hash.wrapping_neg() } else { hash }, [*scale])
}

/// Gives Java's `hashCode`. For a struct that differs from one JVM to the next, so its content is hashed.
pub fn java_hash(value: &Value) -> i32 {
    match value {
        Value::Null => 0,
        Value::Boolean(true) => 1231,
        Value::Boolean(false) => 1237,
        Value::Int8(number) => (*number).into(),
        Value::Int16(number) => (*number).into(),
        Value::Int32(number) => *number,
        Value::Int64(number) | Value::Timestamp(number) => of_long(*number),
        Value::Date(days) => of_long(i64::from(*days) * DAY_MS),
        Value::Time(millis) => of_long((*millis).into()),
        Value::Float32(number) => number.to_bits().cast_signed(),
        Value::Float64(number) => of_long(number.to_bits().cast_signed()),
        Value::String(text) => combine(0, text.encode_utf16().map(i32::from)),
        Value::Decimal(decimal) => of_decimal(decimal),
        // Connectors give a binary column as a ByteBuffer, which is hashed from its end.
        Value::Bytes(bytes) => combine(1, bytes.iter().rev().map(|byte| byte.cast_signed().into())),
        Value::Array(items) | Value::Struct(items) => combine(1, items.iter().map(java_hash)),
        Value::Map(entries) => {
            entries.iter().fold(0, |sum: i32, (key, item)| sum.wrapping_add(java_hash(key) ^ java_hash(item)))
        }
    }
}

pub fn murmur_hash(value: &Value) -> i32 {
    match value {
        Value::String(text) => murmur(text.as_bytes()),
        other => murmur(&java_hash(other).to_le_bytes()),
    }
}

/// Debezium has a draft of MurmurHash3, whose results no crate gives.
fn murmur(bytes: &[u8]) -> i32 {
    const SEED: u64 = 9001;
    let mut hashes = [0x9368_e53c_2f6a_f274 ^ SEED, 0x586d_cd20_8f7c_d3fd ^ SEED];
    let mut factors = [0x87c3_7b91_1142_53d5, 0x4cf5_ad43_2745_937f];
    for block in bytes.chunks(16) {
        // The bytes of an incomplete block count as signed.
        let widen = |byte: u8| if block.len() == 16 { byte.into() } else { i64::from(byte.cast_signed()) as u64 };
        let mut words = [0; 2];
        for (position, &byte) in block.iter().enumerate() {
            words[position / 8] ^= widen(byte) << (position % 8 * 8);
        }
        mix(&mut hashes, &mut factors, words);
    }
    let second = hashes[1] ^ bytes.len() as u64;
    let first = hashes[0].wrapping_add(second);
    let second = second.wrapping_add(first);
    (avalanche(first).wrapping_add(avalanche(second)) >> 32) as i32
}

fn mix([first, second]: &mut [u64; 2], [one, other]: &mut [u64; 2], words: [u64; 2]) {
    *first ^= words[0].wrapping_mul(*one).rotate_left(23).wrapping_mul(*other);
    *first = first.wrapping_add(*second);
    *second = second.rotate_left(41);
    *second ^= words[1].wrapping_mul(*other).rotate_left(23).wrapping_mul(*one);
    *second = second.wrapping_add(*first);
    *first = first.wrapping_mul(3).wrapping_add(0x52dc_e729);
    *second = second.wrapping_mul(3).wrapping_add(0x3849_5ab5);
    *one = one.wrapping_mul(5).wrapping_add(0x7b7d_159c);
    *other = other.wrapping_mul(5).wrapping_add(0x6bce_6396);
}

fn avalanche(hash: u64) -> u64 {
    let hash = (hash ^ hash >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    let hash = (hash ^ hash >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    hash ^ hash >> 33
}
