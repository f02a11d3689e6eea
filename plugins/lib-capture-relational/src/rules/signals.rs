//! The settings of the signal table and of incremental snapshots.

use ferrule_lib_capture_driver::unquoted;
use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_sdk::prelude::*;

const STRATEGY: &str = "incremental.snapshot.watermarking.strategy";
const CHUNK_SIZE: &str = "incremental.snapshot.chunk.size";
pub(super) const OVERRIDES: &str = "snapshot.select.statement.overrides";

pub struct SignalRules {
    /// The table whose new rows are signals, if there is one.
    pub table: Option<String>,
    /// Unless `signal.enabled.channels` lists `source`, the table only takes watermarks.
    pub(crate) reads_table: bool,
    pub is_read_only: bool,
    pub deletes_watermarks: bool,
    pub chunk_size: u32,
    /// The initial snapshot leaves the tables that have a key to incremental snapshots.
    pub chunks_first_snapshot: bool,
    /// A table that becomes captured gets a snapshot.
    pub(crate) snapshots_new_tables: bool,
    /// The tables that have a snapshot query of their own.
    overridden: Vec<String>,
}

/// Compares tables' names as the include lists do.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

impl SignalRules {
    pub fn keys() -> Vec<Key> {
        vec![
            text("signal.data.collection", "The qualified name of a table whose new rows are signals."),
            Key::new(CHUNK_SIZE, KeyType::Int, "The rows that an incremental snapshot reads at once.")
                .default(1024)
                .between(1, 1_000_000),
            flag("read.only", false, "Whether an incremental snapshot must not write to the signal table."),
            choice(
                STRATEGY,
                &["insert_insert", "insert_delete"],
                "With insert_delete, each row that an incremental snapshot writes to the signal table is deleted again.",
            ),
            flag(
                "incremental.snapshot.initial",
                false,
                "Whether the first snapshot is incremental, and so resumes where it stopped.",
            ),
            flag(
                "incremental.snapshot.new.tables",
                false,
                "Whether a table that becomes captured gets an incremental snapshot.",
            ),
        ]
    }

    pub(super) fn new(config: &Config) -> Self {
        let channels = config.list("signal.enabled.channels");
        Self {
            table: config.given("signal.data.collection").map(unquoted),
            reads_table: channels.is_empty() || channels.iter().any(|channel| channel.eq_ignore_ascii_case("source")),
            is_read_only: config.is_on("read.only"),
            deletes_watermarks: config.is(STRATEGY, "insert_delete"),
            chunk_size: config.get(CHUNK_SIZE).unwrap_or(1),
            chunks_first_snapshot: config.is_on("incremental.snapshot.initial"),
            snapshots_new_tables: config.is_on("incremental.snapshot.new.tables"),
            overridden: config.list(OVERRIDES).iter().map(|table| unquoted(table)).collect(),
        }
    }

    /// Whether the table has a snapshot query of its own.
    pub fn has_override(&self, name: &str) -> bool {
        self.overridden.iter().any(|table| is_same_name(table, name))
    }

    /// Whether this is the signal table.
    pub fn is_table(&self, name: &str) -> bool {
        self.table.as_ref().is_some_and(|table| table.eq_ignore_ascii_case(name))
    }
}
