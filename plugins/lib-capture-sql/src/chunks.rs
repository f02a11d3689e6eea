//! Gives the driver the chunks of an incremental snapshot, from a connector that runs the queries.

use ferrule_lib_capture_driver::{ChunkRead, ChunkSent, Chunks, Job, SnapshotQueue};
use ferrule_lib_capture_relational::{Chunk, Events};
use ferrule_lib_sql::Client;
use ferrule_sdk::prelude::*;

use crate::key_lookup::KeyLookup;
use crate::key_ranges::{KeyRanges, KeyedTable};

/// What a connector supplies for incremental snapshots, while it streams.
pub trait ChunkQueries {
    type LogPosition;

    fn events(&mut self) -> &mut Events;

    /// The names of the captured tables that exist.
    fn captured(&mut self) -> Result<Vec<String>>;

    /// The names of the tables of which this one is a partition. A signal for one of those applies to it too.
    fn parents(&mut self, _table: &str) -> Vec<String> {
        Vec::new()
    }

    /// `None` if the table is gone, or is not captured.
    fn describe(&mut self, table: &str) -> Result<Option<KeyedTable>>;

    fn client(&mut self) -> Result<&mut dyn Client>;

    /// Reads rows of the table that was last described. `clauses` follow WHERE.
    /// Returns `None` if it is not certain that the read would see all that the stream has sent.
    fn read(&mut self, table: &str, clauses: &str) -> Result<Option<Chunk>>;

    fn end_of_log(&mut self) -> Result<Self::LogPosition>;

    /// Whether the stream has sent all changes up to the position.
    fn has_passed(&mut self, position: &Self::LogPosition) -> Result<bool>;

    /// Makes the `source` block for a chunk's rows.
    fn source(&mut self, table: &str) -> Vec<u8>;
}

pub struct SqlChunks<Q>(pub Q);

impl<Q: ChunkQueries> SqlChunks<Q> {
    /// The table's own name, and then those of its parents.
    fn names(&mut self, table: &str) -> Vec<String> {
        [vec![table.into()], self.0.parents(table)].concat()
    }
}

impl<Q: ChunkQueries> Chunks for SqlChunks<Q> {
    type LogPosition = Q::LogPosition;

    fn queue(&mut self) -> &mut SnapshotQueue {
        &mut self.0.events().queue
    }

    fn captured(&mut self) -> Result<Vec<Vec<String>>> {
        Ok(self.0.captured()?.iter().map(|table| self.names(table)).collect())
    }

    fn end_of_log(&mut self) -> Result<Self::LogPosition> {
        self.0.end_of_log()
    }

    fn has_passed(&mut self, position: &Self::LogPosition) -> Result<bool> {
        self.0.has_passed(position)
    }

    fn read(&mut self, job: &mut Job) -> Result<ChunkRead> {
        let Some(table) = self.0.describe(&job.collection)? else { return Ok(ChunkRead::Gone) };
        if !job.only_keys.is_empty() {
            return Ok(match KeyLookup::new(&table)?.read(&mut self.0, &job.only_keys)? {
                Some(chunk) => self.0.events().hold_chunk(&job.collection, chunk, Vec::new()),
                None => ChunkRead::TooEarly,
            });
        }
        let ranges = KeyRanges::new(&table, job)?;
        if job.key_fields != ranges.key_names() {
            // A read of no rows shows whether the search for the last key would see all that the stream has sent.
            if self.0.read(&job.collection, "FALSE")?.is_none() {
                return Ok(ChunkRead::TooEarly);
            }
            let Some(last_key) = ranges.last_key(self.0.client()?)? else { return Ok(ChunkRead::Empty) };
            job.begin(ranges.key_names(), last_key, table.estimated_rows);
        }
        let names = self.names(&job.collection);
        let rules = self.0.events().rules.clone();
        job.has_hidden_key = job.key_fields.iter().any(|column| rules.restricts(&names, column));
        let end_key = ranges.chunk_end(self.0.client()?, job, rules.signals.chunk_size)?;
        match self.0.read(&job.collection, &ranges.chunk_clauses(&job.sent_key, &end_key))? {
            Some(chunk) => Ok(self.0.events().hold_chunk(&job.collection, chunk, end_key)),
            None => Ok(ChunkRead::TooEarly),
        }
    }

    fn is_held(&mut self) -> bool {
        self.0.events().chunk_table().is_some()
    }

    fn discard(&mut self) {
        self.0.events().forget_chunk(|_| true);
    }

    fn send(&mut self, out: &mut SourceBatch) -> Result<ChunkSent> {
        let table = self.0.events().chunk_table().expect("a chunk is held").to_owned();
        let source = self.0.source(&table);
        self.0.events().send_chunk(out, &source)
    }
}
