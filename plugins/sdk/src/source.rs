use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_model::batch::Span;
use ferrule_model::config::{Config, Settings};
use ferrule_model::plugin::{Boundary, Checkpoint, StateChange, TransactionSupport};
use ferrule_model::{Batch, Error};
use serde_json::Value as Json;

use crate::host::backend;
use crate::{CommonHeaders, IntoDatum, NewRecord, Plugin, Reader, Result};

/// Reads an outside system. One value of the type is one task.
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

    /// The offset is on disk, so whatever lies before it may be released upstream.
    fn durable(&mut self, _partition: &Json, _offset: &Json) -> Result<()> {
        Ok(())
    }

    /// Called every few seconds in place of `poll` while the task is paused or held back.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    /// An operator's order. The next checkpoint should hold what is left to do for it.
    fn signal(&mut self, _signal: &Json) -> Result<()> {
        Err(Error::bad_config("this connector takes no signals"))
    }

    fn stop(self) {}

    /// Called in each of the instances that [`Readers::open`](crate::Readers::open) starts, with the task's config.
    fn start_reader(_config: &Config) -> Result<Box<dyn Reader>> {
        Err(Error::fatal("this source has no readers"))
    }

    /// Asked when a config requires exactly-once delivery, or leaves the boundaries to the connector.
    fn transaction_support(_config: &Config) -> TransactionSupport {
        TransactionSupport::default()
    }

    /// May refuse an operator's change. True says that no offsets are kept elsewhere, or that they were changed too.
    fn alter_offsets(_config: &Config, _changes: &[OffsetChange]) -> Result<bool> {
        Ok(false)
    }
}

/// A change that an operator asks for. No offset means that the partition is forgotten.
pub struct OffsetChange {
    pub partition: Option<Json>,
    pub offset: Option<Json>,
}

/// What a partition's last stored checkpoint said.
pub struct Position {
    pub offset: Json,
    pub state: BTreeMap<String, Vec<u8>>,
    /// The offset was changed from outside, so the state may not belong to it. The partition's
    /// next checkpoint starts from an empty state.
    pub stale: bool,
}

/// Where a partition stands, if it was ever checkpointed.
pub fn position(partition: &Json) -> Result<Option<Position>> {
    let Some(stored) = backend::position(&partition.to_string())? else { return Ok(None) };
    Ok(Some(Position {
        offset: parse(&stored.offset)?,
        state: stored.state.into_iter().collect(),
        stale: stored.stale,
    }))
}

pub(crate) fn parse(flat_json: &str) -> Result<Json> {
    serde_json::from_str(flat_json).map_err(Error::fatal)
}

const FULL_BYTES: usize = 1 << 20;

/// The records and checkpoints of one poll.
pub struct SourceBatch {
    pub(crate) max_records: usize,
    /// A reader's records, which the worker holds and puts first.
    pub(crate) taken: usize,
    pub(crate) batch: Batch,
    pub(crate) checkpoints: Vec<Checkpoint>,
    /// The last that were added, and where they are.
    common: Option<(CommonHeaders, Span)>,
}

impl SourceBatch {
    pub(crate) fn new(max_records: u32) -> Self {
        Self {
            max_records: max_records as usize,
            taken: 0,
            batch: Batch::default(),
            checkpoints: Vec::new(),
            common: None,
        }
    }

    #[inline]
    pub fn push(&mut self, topic: &str, key: impl IntoDatum, value: impl IntoDatum) -> Result<NewRecord<'_>> {
        NewRecord::push(&mut self.batch, topic, key, value)
    }

    /// As `push`, and much cheaper than adding each header.
    #[inline]
    pub fn push_with(
        &mut self,
        topic: &str,
        key: impl IntoDatum,
        value: impl IntoDatum,
        headers: &CommonHeaders,
    ) -> Result<NewRecord<'_>> {
        let mut record = NewRecord::push(&mut self.batch, topic, key, value)?;
        match &self.common {
            Some((known, span)) if Rc::ptr_eq(&known.0, &headers.0) => *record.header_span() = *span,
            _ => {
                record = record.headers(headers)?;
                self.common = Some((headers.clone(), *record.header_span()));
            }
        }
        Ok(record)
    }

    /// Says that after the records so far, `partition` stands at `offset`. Both are JSON objects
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
        self.taken + self.batch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The batch is large enough, or holds what a rate limit allows: checkpoint and return.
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

/// A source with the error that it met after it had already added to a batch.
pub(crate) struct Running<S> {
    pub(crate) source: S,
    deferred: Option<Error>,
}

impl<S: Source> Running<S> {
    pub(crate) fn start(settings: Settings) -> Result<Self> {
        Ok(Self { source: S::start(&Config::new(&S::keys(), settings)?)?, deferred: None })
    }

    /// The source has moved past what it added, so an error must not take that with it.
    pub(crate) fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        match self.deferred.take().map_or_else(|| self.source.poll(out), Err) {
            Err(error) if !out.is_empty() || !out.checkpoints.is_empty() => self.deferred = Some(error),
            result => result?,
        }
        Ok(())
    }
}
