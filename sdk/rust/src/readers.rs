//! Further instances of a source, which read for it on other cores.

// Only the generated bindings have types that need converting, and a native test does not use them.
#![cfg_attr(not(target_arch = "wasm32"), allow(clippy::useless_conversion, clippy::needless_question_mark))]

use std::time::Duration;

use ferrule_model::Error;

use crate::host::{Answer, backend, millis};
use crate::{Result, SourceBatch, runtime};

/// [`Source::start_reader`](crate::Source::start_reader) makes one of these. It shares no memory with its task.
pub trait Reader {
    /// Adds records, and returns a note for the task. Only the task may make checkpoints.
    fn read(&mut self, order: &[u8], out: &mut SourceBatch) -> Result<Vec<u8>>;
}

/// A task's readers, numbered from 0. Dropping this kills them. A native test has none.
pub struct Readers(u32);

impl Readers {
    pub const MAX: u32 = 32;

    /// Any earlier readers must have been dropped.
    pub fn open(count: u32) -> Result<Self> {
        backend::readers::open(count)?;
        Ok(Self(count))
    }

    pub fn numbers(&self) -> std::ops::Range<u32> {
        0..self.0
    }

    /// Sends an order and returns at once. The reader's last answer must have been taken. Its batch gets the same
    /// limit on records as `like`.
    pub fn ask(&mut self, reader: u32, order: &[u8], like: &SourceBatch) -> Result<()> {
        Ok(backend::readers::ask(reader, order, like.max_records as u32)?)
    }

    /// Returns the oldest answer, and puts its records at the start of `out`, which must have no records or
    /// checkpoints yet. It returns `None` after the timeout, or if the worker interrupts the task.
    pub fn take(&mut self, out: &mut SourceBatch, timeout: Duration) -> Result<Option<Answer>> {
        if !out.is_empty() || !out.checkpoints.is_empty() {
            return Err(Error::fatal("a reader's records can only begin a batch"));
        }
        let answer = backend::readers::take(millis(timeout))?.map(Answer::from);
        out.reader_records = answer.as_ref().map_or(0, |answer| answer.records as usize);
        Ok(answer)
    }

    /// Gives each reader an order that makes no records, and waits until all have carried it out.
    pub fn tell_all(&mut self, order: &[u8]) -> Result<()> {
        for reader in self.numbers() {
            backend::readers::ask(reader, order, 0)?;
        }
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
