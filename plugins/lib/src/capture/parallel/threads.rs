//! How many readers a snapshot has, and into how many ranges it cuts a table.

use std::collections::BTreeMap;

use ferrule_sdk::Readers;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::prelude::*;

use crate::settings::{Read, flag};

const THREADS: &str = "snapshot.max.threads";
const MULTIPLIER: &str = "snapshot.max.threads.multiplier";
const WHOLE_TABLES: &str = "legacy.snapshot.max.threads";
const MAX_MULTIPLIER: u32 = 1000;

#[derive(Clone)]
pub struct Threads {
    pub(super) count: u32,
    splits_tables: bool,
    multiplier: u32,
    /// By table.
    multipliers: BTreeMap<String, u32>,
}

impl Threads {
    pub fn keys() -> Vec<Key> {
        let number = |name, max: u32, about| Key::new(name, KeyType::Int, about).default(1).between(1, max.into());
        vec![
            number(THREADS, Readers::MAX, "How many connections read a snapshot's rows at once."),
            number(
                MULTIPLIER,
                MAX_MULTIPLIER,
                "A large table is cut into this many ranges for each of them. For one table, add a dot and its name.",
            ),
            flag(WHOLE_TABLES, false, "Whether each table is read whole by one of them."),
        ]
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        let multiplier = |(table, text): (String, String)| match text.trim().parse() {
            Ok(number @ 1..=MAX_MULTIPLIER) => Ok((table, number)),
            _ => Err(Problem::invalid(
                &format!("{MULTIPLIER}.{table}"),
                &text,
                format!("Give a number from 1 to {MAX_MULTIPLIER}"),
            )),
        };
        let by_table = with_prefix(config.settings(), &format!("{MULTIPLIER}."));
        Ok(Self {
            count: config.get(THREADS).unwrap_or(1),
            splits_tables: !config.is_on(WHOLE_TABLES),
            multiplier: config.get(MULTIPLIER).unwrap_or(1),
            multipliers: by_table.into_iter().map(multiplier).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn max_ranges(&self, table: &str) -> u32 {
        if self.splits_tables { self.count * self.multipliers.get(table).unwrap_or(&self.multiplier) } else { 1 }
    }
}

/// SQL conditions that cut `span` into at most `max` equal parts of at least `min_len`, or none if it is too short.
/// The outer two are open-ended, so every value meets exactly one, even if the span is wrong.
pub fn ranges(
    column: &str,
    span: std::ops::Range<i128>,
    min_len: i128,
    max: u32,
    literal: impl Fn(i128) -> String,
) -> Vec<String> {
    let len = span.end - span.start;
    let count = (len / min_len).min(max.into());
    let bound = |at: i128| literal(span.start + len * at / count);
    let condition = |at: i128| match at {
        0 => format!("{column} < {}", bound(1)),
        _ if at == count - 1 => format!("{column} >= {}", bound(at)),
        _ => format!("{column} >= {} AND {column} < {}", bound(at), bound(at + 1)),
    };
    (0..count).filter(|_| count > 1).map(condition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_meet_and_leave_both_ends_open() {
        let cut = |span, max| ranges("k", span, 10, max, |number| number.to_string());
        assert_eq!(cut(-10..21, 8), ["k < 0", "k >= 0 AND k < 10", "k >= 10"]);
        assert_eq!(cut(0..1 << 64, 2), ["k < 9223372036854775808", "k >= 9223372036854775808"]);
        assert!(cut(0..19, 8).is_empty() && cut(0..1000, 1).is_empty() && cut(0..0, 8).is_empty());
    }
}
