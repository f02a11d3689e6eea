//! The trait of a sink, and the batch that it gets.

use std::cell::RefCell;
use std::ops::Deref;

use ferrule_model::Batch;
use ferrule_model::batch::Record;
use ferrule_model::config::{Config, Settings};
use ferrule_model::plugin::{OffsetChanges, Offsets, Origins, Rejection, TopicPartition};

use crate::verification::RowChecker;
use crate::{Plugin, Result};

/// Writes to an outside system. Each task is one value of the type.
pub trait Sink: Plugin + Sized + 'static {
    /// Splits the work into at most `max_tasks` tasks. The default is that many equal ones.
    fn task_configs(config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        Ok(vec![config; max_tasks as usize])
    }

    /// `group` is the task's consumer group.
    fn start(config: &Config, group: &str) -> Result<Self>;

    /// Return true if the task stores the offset that it last wrote for each key, even a deleted one, and ignores a
    /// replayed record that is older. Otherwise the operator must confirm a replay.
    fn keeps_positions(&self) -> bool {
        false
    }

    /// These partitions are now assigned to the task. It may return offsets to read them from.
    fn open(&mut self, _partitions: &[TopicPartition]) -> Result<Offsets> {
        Ok(Offsets::new())
    }

    /// After a retriable error the same records come again.
    fn put(&mut self, batch: &SinkBatch) -> Result<()>;

    /// Makes the records from `put` durable, and returns the offsets to commit, which are usually `current`.
    fn flush(&mut self, current: Offsets) -> Result<Offsets>;

    /// These partitions are no longer assigned to the task.
    fn close(&mut self, _partitions: &[TopicPartition]) -> Result<()> {
        Ok(())
    }

    /// The worker calls this every few seconds while the task is paused.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    fn stop(self) {}

    /// This is called on an instance that runs no task. `None` says that the sink cannot be verified.
    fn start_row_checker(_config: &Config) -> Result<Option<Box<dyn RowChecker>>> {
        Ok(None)
    }

    /// An error refuses the operator's change. Return true if no offsets are kept elsewhere, or those were changed too.
    fn alter_offsets(_config: &Config, _changes: &OffsetChanges) -> Result<bool> {
        Ok(false)
    }
}

/// The records of one `put`.
pub struct SinkBatch {
    batch: Batch,
    origins: Origins,
    rejections: RefCell<Vec<Rejection>>,
}

impl SinkBatch {
    pub(crate) fn new(batch: Batch, origins: Origins) -> Self {
        Self { batch, origins, rejections: RefCell::default() }
    }

    pub(crate) fn put_into(sink: &mut impl Sink, batch: Batch, origins: Origins) -> Result<Vec<Rejection>> {
        let batch = Self::new(batch, origins);
        sink.put(&batch)?;
        Ok(batch.rejections.into_inner())
    }

    pub fn len(&self) -> usize {
        self.batch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = SinkRecord<'_>> {
        self.batch.iter().enumerate().map(|(index, record)| SinkRecord { record, index, batch: self })
    }
}

/// A [`Record`] that also knows where it was read.
#[derive(Clone, Copy)]
pub struct SinkRecord<'a> {
    record: Record<'a>,
    index: usize,
    batch: &'a SinkBatch,
}

impl<'a> SinkRecord<'a> {
    /// Returns the topic that the record was read from, before any transform.
    pub fn original_topic(&self) -> &'a str {
        &self.batch.batch.topics[self.batch.origins.topics[self.index] as usize]
    }

    pub fn original_partition(&self) -> i32 {
        self.batch.origins.partitions[self.index]
    }

    pub fn offset(&self) -> i64 {
        self.batch.origins.offsets[self.index]
    }

    /// Says whether the record is a dead letter that is being replayed. If so, newer records may have come before it.
    /// Its partition may not be open, and the next `flush` must make it durable.
    pub fn is_replayed(&self) -> bool {
        self.batch.origins.replayed
    }

    /// Says that this record can never be written. The connector's error handling decides what follows.
    pub fn reject(&self, reason: impl ToString) {
        self.batch.rejections.borrow_mut().push(Rejection { index: self.index as u32, message: reason.to_string() });
    }
}

impl<'a> Deref for SinkRecord<'a> {
    type Target = Record<'a>;

    fn deref(&self) -> &Record<'a> {
        &self.record
    }
}
