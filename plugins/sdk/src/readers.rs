//! Further instances of a source, which read for it on other cores.

// Only the imports' types need converting, and those of a native test do not.
#![cfg_attr(not(target_arch = "wasm32"), allow(clippy::useless_conversion, clippy::needless_question_mark))]

use std::time::Duration;

use ferrule_model::Error;

use crate::host::{backend, millis};
use crate::{Result, SourceBatch, runtime};

/// What [`Source::start_reader`](crate::Source::start_reader) makes. It shares no memory with its task.
pub trait Reader {
    /// Adds records, and returns a note for the task. Checkpoints are the task's to make.
    fn read(&mut self, order: &[u8], out: &mut SourceBatch) -> Result<Vec<u8>>;
}

pub struct Answer {
    pub reader: u32,
    /// How many records came with it.
    pub records: u32,
    pub note: Vec<u8>,
}

/// A task's readers, numbered from 0. Dropping this kills them. A native test has none.
pub struct Readers(u32);

impl Readers {
    pub const MAX: u32 = 32;

    /// Any earlier ones must have been dropped.
    pub fn open(count: u32) -> Result<Self> {
        backend::readers::open(count)?;
        Ok(Self(count))
    }

    pub fn numbers(&self) -> std::ops::Range<u32> {
        0..self.0
    }

    /// Returns at once. The reader's batch is full when `like` would be. Its last answer must have been taken.
    pub fn ask(&mut self, reader: u32, order: &[u8], like: &SourceBatch) -> Result<()> {
        Ok(backend::readers::ask(reader, order, like.max_records as u32)?)
    }

    /// The oldest answer, whose records become the first of `out`. That must be empty, and have no checkpoint.
    /// `None` after the time limit, or when the worker has news.
    pub fn take(&mut self, out: &mut SourceBatch, timeout: Duration) -> Result<Option<Answer>> {
        if !out.is_empty() || !out.checkpoints.is_empty() {
            return Err(Error::fatal("a reader's records can only begin a batch"));
        }
        let answer = backend::readers::take(millis(timeout))?.map(Answer::from);
        out.taken = answer.as_ref().map_or(0, |answer| answer.records as usize);
        Ok(answer)
    }

    /// Gives each an order that makes no records, and waits until all have carried it out.
    pub fn tell_all(&mut self, order: &[u8]) -> Result<()> {
        self.numbers().try_for_each(|reader| backend::readers::ask(reader, order, 0))?;
        for _ in self.numbers() {
            while backend::readers::take(u32::MAX)?.is_none() {
                if runtime::is_stopping() {
                    return Err(Error::retriable("the task is stopping"));
                }
            }
        }
        Ok(())
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        backend::readers::close();
    }
}
