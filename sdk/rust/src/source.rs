//! The trait of a source, and the batch that it fills.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_model::batch::Span;
use ferrule_model::config::{Config, Settings};
use ferrule_model::plugin::{Boundary, Checkpoint, StateChange, TransactionSupport};
use ferrule_model::{Batch, Error};
use serde_json::Value as Json;

use crate::host::{backend, parse_json};
use crate::plugin::read_config;
use crate::verification::RowReader;
use crate::{CommonHeaders, IntoDatum, NewRecord, Plugin, Reader, Result};

/// Reads an outside system. Each task is one value of the type.
pub trait Source: Plugin + Sized + 'static {
    /// Splits the work into at most `max_tasks` tasks. The default is one task.
    fn task_configs(config: Settings, _max_tasks: u32) -> Result<Vec<Settings>> {
        Ok(vec![config])
    }

    /// Call [`position`] to learn where to resume.
    fn start(config: &Config) -> Result<Self>;

    /// Adds records and checkpoints. With nothing to add, wait in a host call, then return.
    /// What was added before an error is still delivered.
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()>;

    /// The offset is stored, so the source system may discard what lies before it.
    fn durable(&mut self, _partition: &Json, _offset: &Json) -> Result<()> {
        Ok(())
    }

    /// The worker calls this every few seconds in place of `poll` during a pause or backpressure.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    /// Handles a signal from the operator. The next checkpoint should store any work that is left to do for it.
    fn signal(&mut self, _signal: &Json) -> Result<()> {
        Err(Error::bad_config("this connector takes no signals"))
    }

    fn stop(self) {}

    /// This is called in each instance that [`Readers::open`](crate::Readers::open) starts, with the task's config.
    fn start_reader(_config: &Config) -> Result<Box<dyn Reader>> {
        Err(Error::fatal("this source has no readers"))
    }

    /// This is called on an instance that runs no task. `None` says that the source cannot be verified.
    fn start_row_reader(_config: &Config) -> Result<Option<Box<dyn RowReader>>> {
        Ok(None)
    }

    /// The worker asks this when a config requires exactly-once, or lets the connector end its transactions.
    fn transaction_support(_config: &Config) -> TransactionSupport {
        TransactionSupport::default()
    }

    /// An error refuses the operator's change. Return true if no offsets are kept elsewhere, or those were changed too.
    fn alter_offsets(_config: &Config, _changes: &[OffsetChange]) -> Result<bool> {
        Ok(false)
    }
}

/// A change that an operator asks for. No offset means that the partition is forgotten.
pub struct OffsetChange {
    pub partition: Option<Json>,
    pub offset: Option<Json>,
}

/// A partition's stored offset and state.
pub struct Position {
    pub offset: Json,
    pub state: BTreeMap<String, Vec<u8>>,
    /// The offset was changed from outside, so the state may not belong to it. The partition's
    /// next checkpoint starts from an empty state.
    pub stale: bool,
}

/// Returns a partition's stored offset and state, if it has any.
pub fn position(partition: &Json) -> Result<Option<Position>> {
    let Some(stored) = backend::position(&partition.to_string())? else { return Ok(None) };
    Ok(Some(Position {
        offset: parse_json(&stored.offset)?,
        state: stored.state.into_iter().collect(),
        stale: stored.stale,
    }))
}

const FULL_BYTES: usize = 1 << 20;

/// The records and checkpoints of one poll.
pub struct SourceBatch {
    pub(crate) max_records: usize,
    /// The number of a reader's records that the worker holds, and will put in front of `batch`.
    pub(crate) reader_records: usize,
    pub(crate) batch: Batch,
    pub(crate) checkpoints: Vec<Checkpoint>,
    /// The common headers that were added last, and their place in the batch.
    last_headers: Option<(CommonHeaders, Span)>,
}

impl SourceBatch {
    pub(crate) fn new(max_records: u32) -> Self {
        Self {
            max_records: max_records as usize,
            reader_records: 0,
            batch: Batch::default(),
            checkpoints: Vec::new(),
            last_headers: None,
        }
    }

    #[inline]
    pub fn push(&mut self, topic: &str, key: impl IntoDatum, value: impl IntoDatum) -> Result<NewRecord<'_>> {
        NewRecord::push(&mut self.batch, topic, key, value)
    }

    /// Pushes a record with headers that many records share, which is much cheaper than adding each header.
    #[inline]
    pub fn push_with(
        &mut self,
        topic: &str,
        key: impl IntoDatum,
        value: impl IntoDatum,
        headers: &CommonHeaders,
    ) -> Result<NewRecord<'_>> {
        let mut record = NewRecord::push(&mut self.batch, topic, key, value)?;
        match &self.last_headers {
            Some((known, span)) if Rc::ptr_eq(&known.0, &headers.0) => *record.header_span() = *span,
            _ => {
                record = record.headers(headers)?;
                self.last_headers = Some((headers.clone(), *record.header_span()));
            }
        }
        Ok(record)
    }

    /// Marks `offset` as the offset of `partition` after the records so far. Both are JSON objects
    /// with no nested values. One checkpoint at the end of a poll is enough.
    pub fn checkpoint(&mut self, partition: &Json, offset: &Json) -> NewCheckpoint<'_> {
        NewCheckpoint(self.checkpoints.push_mut(Checkpoint {
            records: self.batch.len() as u32,
            partition: partition.to_string(),
            offset: offset.to_string(),
            state: Vec::new(),
            boundary: Boundary::None,
        }))
    }

    pub fn len(&self) -> usize {
        self.reader_records + self.batch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Says whether the batch has reached its size or the rate limit. If so, add a checkpoint and return.
    pub fn is_full(&self) -> bool {
        self.batch.weight() >= FULL_BYTES || self.len() >= self.max_records
    }
}

/// The checkpoint that was just added. Its state changes are stored together with its offset.
pub struct NewCheckpoint<'a>(&'a mut Checkpoint);

impl NewCheckpoint<'_> {
    /// A value has at most 256 KiB.
    pub fn put(self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.0.state.push(StateChange { key: key.into(), value: Some(value.into()) });
        self
    }

    pub fn delete(self, key: &str) -> Self {
        self.0.state.push(StateChange { key: key.into(), value: None });
        self
    }

    /// Asks to commit or abort the Kafka transaction here, if the connector decides its boundaries.
    pub fn boundary(self, boundary: Boundary) -> Self {
        self.0.boundary = boundary;
        self
    }
}

/// Wraps a source so that an error in a poll does not lose the records that the poll has already added.
pub(crate) struct RunningSource<S> {
    pub(crate) source: S,
    deferred_error: Option<Error>,
}

impl<S: Source> RunningSource<S> {
    pub(crate) fn start(settings: Settings) -> Result<Self> {
        Ok(Self { source: S::start(&read_config::<S>(settings)?)?, deferred_error: None })
    }

    pub(crate) fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        if let Some(error) = self.deferred_error.take() {
            return Err(error);
        }
        match self.source.poll(out) {
            // The source has moved past what it added, so that is delivered now, and the next poll fails.
            Err(error) if !out.is_empty() || !out.checkpoints.is_empty() => {
                self.deferred_error = Some(error);
                Ok(())
            }
            result => result,
        }
    }
}
