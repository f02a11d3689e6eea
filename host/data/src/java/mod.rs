//! Behaviour of Java's library that shows in what Connect writes.

pub mod date_format;
pub mod date_parse;
pub mod replacement;

use std::ops::Range;

use ferrule_model::Value;
use ferrule_model::json::hash_spread;

/// Of a `HashMap` that was made with this initial capacity and then given `len` entries.
fn bucket_mask(len: usize, initial_capacity: usize) -> u32 {
    let mut buckets = initial_capacity.next_power_of_two();
    while len > buckets * 3 / 4 {
        buckets *= 2;
    }
    buckets as u32 - 1
}

/// Orders entries as a `HashMap` would that was made with this initial capacity and given them in turn.
pub fn hash_order(entries: &mut [(Value, Value)], initial_capacity: usize) {
    let mask = bucket_mask(entries.len(), initial_capacity);
    entries.sort_by_cached_key(|(key, _)| match key {
        Value::String(name) => hash_spread(name) & mask,
        _ => 0,
    });
}

/// The same for entries that lie one after another in `bytes`, each with the hash of its key.
pub fn reorder_entries(bytes: &mut [u8], mut entries: Vec<(u32, Range<usize>)>, initial_capacity: usize) {
    let (mask, start) = (bucket_mask(entries.len(), initial_capacity), entries.first().map_or(0, |(_, at)| at.start));
    entries.sort_by_key(|(hash, _)| hash & mask);
    let ordered = entries.into_iter().map(|(_, at)| &bytes[at]).collect::<Vec<_>>().concat();
    bytes[start..start + ordered.len()].copy_from_slice(&ordered);
}

/// The initial capacity of a `HashMap` that copies one of `len` entries, from Java 19 on.
pub fn copy_capacity(len: usize) -> usize {
    if len == 0 { 16 } else { (len * 4).div_ceil(3) }
}
