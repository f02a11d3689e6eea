//! The order in which Java's `HashMap` lists its entries.

use std::ops::Range;

pub const DEFAULT_CAPACITY: usize = 16;

/// Returns the mask that takes a hash to its bucket, in a map of this initial capacity that was given `len` entries.
pub fn bucket_mask(len: usize, initial_capacity: usize) -> u32 {
    let mut buckets = initial_capacity.next_power_of_two();
    while len > buckets * 3 / 4 {
        buckets *= 2;
    }
    buckets as u32 - 1
}

/// Reorders entries that lie one after another in `bytes`. Each is given as its key's hash and its range.
pub fn reorder_entries(bytes: &mut [u8], mut entries: Vec<(u32, Range<usize>)>, initial_capacity: usize) {
    let mask = bucket_mask(entries.len(), initial_capacity);
    let start = entries.first().map_or(0, |(_, at)| at.start);
    entries.sort_by_key(|(hash, _)| hash & mask);
    let ordered = entries.into_iter().map(|(_, at)| &bytes[at]).collect::<Vec<_>>().concat();
    bytes[start..start + ordered.len()].copy_from_slice(&ordered);
}

/// Returns the initial capacity of a copy of a map with `len` entries, from Java 19 on.
pub fn copy_capacity(len: usize) -> usize {
    if len == 0 { DEFAULT_CAPACITY } else { (len * 4).div_ceil(3) }
}
