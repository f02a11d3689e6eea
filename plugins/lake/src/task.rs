//! What both sinks do in `put` and `flush`: hold records, let jobs write them, and report what is durable.

use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;
use ferrule_sdk::sink_control::{self, FlushReason};

use crate::io::jobs::Slice;
use crate::staged::Staged;

const BUSY_SLICE: Duration = Duration::from_secs(1);
/// A task that is behind, or whose store is failing, waits this long for its jobs in each call.
const WAITING_SLICE: Duration = Duration::from_secs(2);
/// By default the worker gives a task 5 s to stop.
const ENDING_SLICE: Duration = Duration::from_millis(3500);
/// By default a call may take 10 s of CPU time.
const REPLAY_SLICE: Duration = Duration::from_secs(7);
/// While no records come, jobs get their responses at this interval.
const JOB_INTERVAL: Duration = Duration::from_millis(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backlog {
    Small,
    /// The task waits for its jobs before it takes more.
    Large,
    /// The task takes no more.
    Full,
}

pub trait Writer {
    type Item;

    fn begin_batch(&mut self);

    /// Converts a record, and adds what it has become to `staged`. It must hold nothing of the record itself.
    fn prepare(&mut self, record: SinkRecord<'_>, staged: &mut Staged<Self::Item>) -> Result<()>;

    fn hold(&mut self, staged: &Staged<Self::Item>) -> Result<()>;

    /// Starts the jobs that are due. With `is_ending`, all that is held is due.
    fn start_jobs(&mut self, is_ending: bool);

    /// Returns whether a job has ended within the slice. An error that can be retried only becomes the `failure`.
    fn run_jobs(&mut self, slice: Slice) -> Result<bool>;

    fn has_jobs(&self) -> bool;

    fn failure(&self) -> Option<Error>;

    fn backlog(&self) -> Backlog;

    /// Gives the time until a job is due, even if no record comes.
    fn next_due(&self) -> Option<Duration>;

    /// Gives the first offset of each partition that is held and not yet durable.
    fn first_held(&self) -> impl Iterator<Item = (&TopicPartition, i64)>;

    fn holds_replayed(&self) -> bool;
}

pub struct Task<W: Writer> {
    pub writer: W,
    pub staged: Staged<W::Item>,
}

/// A record may be held in part after such an error, so it cannot simply be put again.
fn restart_if_retriable(error: Error) -> Error {
    if is_retriable(&error) { sink_control::restart(error.message, "") } else { error }
}

pub fn is_retriable(error: &Error) -> bool {
    error.kind == ferrule_sdk::model::ErrorKind::Retriable
}

impl<W: Writer> Task<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, staged: Staged::default() }
    }

    fn hold_staged(&mut self) -> Result<()> {
        let held = self.writer.hold(&self.staged);
        self.staged.clear();
        held.map_err(restart_if_retriable)
    }

    fn work(&mut self, slice: Slice, is_ending: bool) -> Result<()> {
        self.writer.start_jobs(is_ending);
        while self.writer.run_jobs(slice)? {
            self.writer.start_jobs(is_ending);
            if !is_ending && slice.waits() && !self.is_troubled() {
                break;
            }
        }
        Ok(())
    }

    fn is_troubled(&self) -> bool {
        self.writer.failure().is_some() || self.writer.backlog() > Backlog::Small
    }

    fn usual_slice(&self) -> Slice {
        if self.is_troubled() { Slice::waiting(WAITING_SLICE) } else { Slice::busy(BUSY_SLICE) }
    }

    fn request_flush(&self) {
        let due = match self.writer.failure() {
            Some(_) => Some(RETRY_INTERVAL),
            None if self.writer.has_jobs() => Some(JOB_INTERVAL),
            None => self.writer.next_due(),
        };
        due.into_iter().for_each(sink_control::request_flush);
    }

    pub fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        // The worker would not go on if a record of the last batch had failed the task.
        self.hold_staged()?;
        self.work(self.usual_slice(), false)?;
        self.request_flush();
        if let Some(failure) = self.writer.failure() {
            return Err(failure);
        }
        if self.writer.backlog() == Backlog::Full {
            runtime::retry_after(Duration::ZERO);
            return Err(Error::retriable("the store takes the records more slowly than they come"));
        }
        self.writer.begin_batch();
        for record in batch.iter() {
            let len = self.staged.len();
            let prepared = self.writer.prepare(record, &mut self.staged);
            prepared.or_else(|error| self.staged.reject(record, error, len)).inspect_err(|_| self.staged.clear())?;
        }
        if !self.staged.has_rejections {
            self.hold_staged()?;
        }
        self.writer.start_jobs(false);
        self.request_flush();
        Ok(())
    }

    pub fn flush(&mut self, mut current: Offsets) -> Result<Offsets> {
        self.staged.keep_before(&current);
        self.hold_staged()?;
        let reason = sink_control::flush_reason();
        match reason {
            FlushReason::Scheduled => self.work(self.usual_slice(), false)?,
            FlushReason::Ending => self.work(Slice::waiting(ENDING_SLICE), true)?,
            FlushReason::Replay => self.work(Slice::waiting(REPLAY_SLICE), true)?,
        }
        self.request_flush();
        if let Some(failure) = self.writer.failure() {
            return Err(failure);
        }
        if reason == FlushReason::Replay && self.writer.holds_replayed() {
            return Err(Error::retriable("the replayed records are still being written"));
        }
        for (partition, first) in self.writer.first_held() {
            if let Some(offset) = current.get_mut(partition) {
                *offset = first.min(*offset);
            }
        }
        Ok(current)
    }
}
