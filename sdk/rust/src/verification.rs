//! What a source and a sink implement so that `ferrule verify` can compare their rows. Neither may change anything.

pub use ferrule_model::verification::{Destination, Finding, Keys, Verdict};
use serde_json::Value as Json;

use crate::{Result, SinkBatch, SourceBatch};

/// What a source knows of a collection besides its sample records.
pub struct Sample {
    pub is_empty: bool,
    pub estimated_rows: Option<u64>,
    /// The collection's cursors hold values that the config hides, so they are not stored.
    pub has_secret_cursors: bool,
}

/// Makes the records that the task would send for rows as they are now.
///
/// [`Error::bad_record`](ferrule_model::Error::bad_record) says why one collection, or its keys, cannot be verified.
pub trait RowReader {
    fn collections(&mut self) -> Result<Vec<String>>;

    /// Adds a few rows to `as_read`, and the same rows to `as_changed`, as if they had been updated at another time.
    /// If there are no rows, it adds the delete of any key to both.
    fn sample(&mut self, collection: &str, as_read: &mut SourceBatch, as_changed: &mut SourceBatch) -> Result<Sample>;

    /// Adds about `max_rows` rows after the cursor. It returns the next cursor, or `None` at the end.
    fn read(
        &mut self,
        collection: &str,
        cursor: Option<&str>,
        max_rows: u32,
        out: &mut SourceBatch,
    ) -> Result<Option<String>>;

    /// Returns the indices of the keys that may have no row. The keys are those of the copy.
    fn unknown_keys(&mut self, collection: &str, keys: &Keys) -> Result<Vec<u32>>;

    /// Adds the rows that have these keys, and a delete for each key that has no row.
    fn look_up(&mut self, collection: &str, keys: &Keys, out: &mut SourceBatch) -> Result<()>;

    /// The signal makes the task send what `look_up` would add, but never over a newer change.
    fn resend_signal(&mut self, collection: &str, keys: &Keys) -> Result<Json>;

    /// The task refuses the signal with a retriable error, until it has done all that earlier signals asked and has
    /// sent every change from before the signal first came.
    fn catch_up_signal(&self, id: &str) -> Json;
}

/// Compares records with the rows that the task would have written for them.
///
/// [`Error::bad_record`](ferrule_model::Error::bad_record) says why one table cannot be verified.
pub trait RowChecker {
    /// The records stand for one row. Later comparisons must leave out the columns in which they differ.
    /// It returns `None` if the sink would write nothing for them.
    fn learn(&mut self, batch: &SinkBatch) -> Result<Option<Destination>>;

    /// Only with `all` does it report the records that are [`Verdict::Same`] or [`Verdict::Absent`].
    fn compare(&mut self, batch: &SinkBatch, all: bool) -> Result<Vec<Finding>>;

    /// Lists keys of a table that `learn` has named. They follow the key `after`, unless that is empty.
    fn list_keys(&mut self, table: &str, after: &[String], max_keys: u32) -> Result<Keys>;
}
