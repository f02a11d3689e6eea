//! Snapshots that run beside the stream, one chunk at a time.
//!
//! A chunk is read when all that the stream has sent is visible. Its rows are held until the stream has reached the end
//! of the log as of that read, and those that changed meanwhile are left out. The key at which it ended is stored with
//! the checkpoint that follows its rows.

use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::job::{Job, JobState};
use super::queue::SnapshotQueue;

/// How often a chunk is tried before its job fails.
const MAX_ATTEMPTS: u32 = 3;
/// The pause before looking again at something that no message from the server announces.
const RECHECK_PAUSE: Duration = Duration::from_millis(20);

/// The outcome of an attempt to read a job's next chunk.
pub enum ChunkRead {
    /// The rows up to `end_key` are held. Until they are sent, each change in the stream must evict its row from them.
    Held { end_key: Vec<String> },
    /// The rows are held, but no key tells them apart. They are therefore sent before the stream goes on.
    HeldWithoutKey { end_key: Vec<String> },
    /// The read might not have seen all that the stream has sent.
    TooEarly,
    /// The collection has no rows.
    Empty,
    /// The collection no longer exists, or is no longer captured.
    Gone,
}

/// What one call has sent of the held chunk.
pub struct ChunkSent {
    /// The count includes evicted rows.
    pub rows: u64,
    pub is_complete: bool,
}

/// How a database reads, holds and sends chunks. It holds at most one.
pub trait Chunks {
    type LogPosition;

    fn queue(&mut self) -> &mut SnapshotQueue;

    /// For each captured collection that exists: its own name, and then any others by which a signal may name it.
    fn captured(&mut self) -> Result<Vec<Vec<String>>>;

    fn end_of_log(&mut self) -> Result<Self::LogPosition>;

    /// Whether the stream has sent all changes up to the position.
    fn has_passed(&mut self, position: &Self::LogPosition) -> Result<bool>;

    /// Reads the rows after the job's `sent_key`. It first calls [`Job::begin`], unless the job has begun by this key.
    fn read(&mut self, job: &mut Job) -> Result<ChunkRead>;

    /// False if the stream has discarded the chunk, as it does when the collection is truncated or altered.
    fn is_held(&mut self) -> bool;

    fn discard(&mut self);

    /// Adds the held rows until the batch is full.
    fn send(&mut self, out: &mut SourceBatch) -> Result<ChunkSent>;
}

struct HeldChunk {
    job: u64,
    end_key: Vec<String>,
    /// A chunk may take several batches.
    sent_rows: u64,
    blocks_stream: bool,
}

/// Runs the queue's jobs beside one stream. `P` is a position in the log.
pub struct IncrementalSnapshots<P> {
    /// The stream must pass this position before the next step.
    watermark: Option<P>,
    chunk: Option<HeldChunk>,
    /// A job was running at the last poll.
    is_active: bool,
    not_before: Duration,
    /// The attempts in a row that have failed.
    failures: u32,
}

impl<P> IncrementalSnapshots<P> {
    pub fn new() -> Self {
        Self { watermark: None, chunk: None, is_active: false, not_before: Duration::ZERO, failures: 0 }
    }

    /// Takes one step before a poll of the stream. Returns how long that poll may wait, or `None` if it must be skipped.
    pub fn poll(
        &mut self,
        chunks: &mut dyn Chunks<LogPosition = P>,
        out: &mut SourceBatch,
    ) -> Result<Option<Duration>> {
        if chunks.queue().has_requests() {
            let captured = chunks.captured()?;
            chunks.queue().apply_requests(&captured);
        }
        let current = chunks.queue().current_job();
        if self.chunk.as_ref().is_some_and(|chunk| Some(chunk.job) != current || !chunks.is_held()) {
            self.chunk = None;
            chunks.discard();
        }
        let Some(job) = current else {
            self.is_active = false;
            return Ok(Some(Duration::MAX));
        };
        if !self.is_active {
            // The stream catches up before the first chunk is read.
            self.is_active = true;
            self.watermark = Some(chunks.end_of_log()?);
        }
        if self.chunk.is_none() && self.is_ready(chunks)? {
            match self.read(chunks, job) {
                Ok(()) => self.failures = 0,
                Err(error) if error.kind == ErrorKind::Retriable => return Err(error),
                Err(error) => self.retry_or_fail(chunks, job, &error)?,
            }
        }
        if !self.is_ready(chunks)? {
            return Ok(Some(RECHECK_PAUSE));
        }
        self.send(chunks, out)?;
        let is_stream_blocked = self.chunk.as_ref().is_some_and(|chunk| chunk.blocks_stream);
        Ok(if is_stream_blocked { None } else { Some(Duration::ZERO) })
    }

    fn is_ready(&mut self, chunks: &mut dyn Chunks<LogPosition = P>) -> Result<bool> {
        if let Some(watermark) = &self.watermark
            && chunks.has_passed(watermark)?
        {
            self.watermark = None;
        }
        Ok(self.watermark.is_none() && runtime::monotonic() >= self.not_before)
    }

    fn read(&mut self, chunks: &mut dyn Chunks<LogPosition = P>, number: u64) -> Result<()> {
        let mut job = chunks.queue().job(number).clone();
        let read = chunks.read(&mut job);
        if job != *chunks.queue().job(number) {
            *chunks.queue().job_mut(number) = job;
        }
        match read? {
            ChunkRead::Held { end_key } => {
                self.watermark = Some(chunks.end_of_log()?);
                self.chunk = Some(HeldChunk { job: number, end_key, sent_rows: 0, blocks_stream: false });
            }
            ChunkRead::HeldWithoutKey { end_key } => {
                self.chunk = Some(HeldChunk { job: number, end_key, sent_rows: 0, blocks_stream: true });
            }
            ChunkRead::TooEarly => self.not_before = runtime::monotonic() + RECHECK_PAUSE,
            ChunkRead::Empty => chunks.queue().end_job(number, JobState::Complete),
            ChunkRead::Gone => chunks.queue().end_job(number, JobState::Stopped),
        }
        Ok(())
    }

    /// The error may come from a schema change that the stream has yet to reach, so the next attempt waits for it.
    fn retry_or_fail(&mut self, chunks: &mut dyn Chunks<LogPosition = P>, number: u64, error: &Error) -> Result<()> {
        chunks.discard();
        self.failures += 1;
        if self.failures < MAX_ATTEMPTS {
            self.watermark = Some(chunks.end_of_log()?);
            return Ok(());
        }
        let job = chunks.queue().job(number);
        let message = format!("the incremental snapshot of {} cannot go on: {error}", job.collection);
        if job.is_required {
            return Err(Error::fatal(format!("{message}. To go on without it, exclude the table")));
        }
        runtime::log(Level::Error, message);
        runtime::count("snapshots_failed", 1);
        chunks.queue().end_job(number, JobState::Failed);
        self.failures = 0;
        Ok(())
    }

    fn send(&mut self, chunks: &mut dyn Chunks<LogPosition = P>, out: &mut SourceBatch) -> Result<()> {
        let Some(mut chunk) = self.chunk.take() else { return Ok(()) };
        let sent = chunks.send(out)?;
        chunk.sent_rows += sent.rows;
        if !sent.is_complete {
            self.chunk = Some(chunk);
            return Ok(());
        }
        let job = chunks.queue().job_mut(chunk.job);
        job.sent_key = chunk.end_key;
        job.done += chunk.sent_rows;
        job.report(JobState::Running);
        let is_complete = job.sent_key == job.last_key;
        chunks.queue().announce_chunk(chunk.job);
        if is_complete {
            chunks.queue().end_job(chunk.job, JobState::Complete);
        }
        Ok(())
    }
}
