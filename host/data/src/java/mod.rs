//! Behaviour of Java's library that shows in what Connect writes.

pub mod date_format;
pub mod date_parse;

use std::ops::Range;

/// Of a `HashMap` that was made with this initial capacity and then given `len` entries.
pub fn bucket_mask(len: usize, initial_capacity: usize) -> u32 {
    let mut buckets = initial_capacity.next_power_of_two();
    while len > buckets * 3 / 4 {
        buckets *= 2;
    }
    buckets as u32 - 1
}

/// Orders entries as such a map would list them. They lie one after another in `bytes`, each with its key's hash.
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
