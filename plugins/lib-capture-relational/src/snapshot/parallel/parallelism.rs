//! How many readers a snapshot has, and into how many ranges it cuts a table.

use std::collections::BTreeMap;

use ferrule_lib_common::settings::{ConfigExt, flag};
use ferrule_sdk::Readers;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::prelude::*;

const THREADS: &str = "snapshot.max.threads";
const MULTIPLIER: &str = "snapshot.max.threads.multiplier";
const WHOLE_TABLES: &str = "legacy.snapshot.max.threads";
const MAX_MULTIPLIER: u32 = 1000;

#[derive(Clone)]
pub struct Parallelism {
    pub(super) readers: u32,
    splits_tables: bool,
    multiplier: u32,
    /// The tables that have a multiplier of their own.
    multipliers: BTreeMap<String, u32>,
}

impl Parallelism {
    pub fn keys() -> Vec<Key> {
        let number = |name, max: u32, about| Key::new(name, KeyType::Int, about).default(1).between(1, max.into());
        vec![
            number(THREADS, Readers::MAX, "How many connections read a snapshot's rows at once."),
            number(
                MULTIPLIER,
                MAX_MULTIPLIER,
                "A large table is cut into this many ranges for each connection. To set it for one table, add a dot and the table's name to the key.",
            ),
            flag(WHOLE_TABLES, false, "Whether each table is read whole by one connection."),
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
            readers: config.get(THREADS).unwrap_or(1),
            splits_tables: !config.is_on(WHOLE_TABLES),
            multiplier: config.get(MULTIPLIER).unwrap_or(1),
            multipliers: by_table.into_iter().map(multiplier).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn max_ranges(&self, table: &str) -> u32 {
        if self.splits_tables { self.readers * self.multipliers.get(table).unwrap_or(&self.multiplier) } else { 1 }
    }
}
