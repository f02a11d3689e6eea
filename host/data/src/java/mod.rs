//! Behaviour of Java's library that shows in what Connect writes.

pub mod date_format;
pub mod date_parse;
pub mod replacement;

use ferrule_model::Value;
use ferrule_model::json::hash_spread;

/// Orders entries as a `HashMap` would that was made with this initial capacity and given them in turn.
pub fn hash_order(entries: &mut [(Value, Value)], initial_capacity: usize) {
    let mut buckets = initial_capacity.next_power_of_two();
    while entries.len() > buckets * 3 / 4 {
        buckets *= 2;
    }
    entries.sort_by_cached_key(|(key, _)| match key {
        Value::String(name) => hash_spread(name) as usize & (buckets - 1),
        _ => 0,
    });
}

/// The initial capacity of a `HashMap` that copies one of `len` entries, from Java 19 on.
pub fn copy_capacity(len: usize) -> usize {
    if len == 0 { 16 } else { (len * 4).div_ceil(3) }
}
