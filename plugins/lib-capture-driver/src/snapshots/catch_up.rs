//! Tells a verification when the stream has sent all that was in the log at an earlier moment.

use std::collections::VecDeque;

use ferrule_sdk::prelude::*;

use super::incremental::Chunks;

/// This many verifications may wait at once. The oldest starts its wait again if more come.
const MAX_WAITING: usize = 100;

/// `P` is a position in the log.
pub struct CatchUps<P> {
    /// Each signal's id has the end of the log as of its first arrival.
    waiting: VecDeque<(String, P)>,
}

impl<P> CatchUps<P> {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new() }
    }

    /// Fails with a retriable error until the stream has passed the signal's position, and no snapshot is left.
    pub fn check(&mut self, id: &str, chunks: &mut dyn Chunks<LogPosition = P>) -> Result<()> {
        if !self.waiting.iter().any(|(known, _)| known == id) {
            if self.waiting.len() == MAX_WAITING {
                self.waiting.pop_front();
            }
            self.waiting.push_back((id.into(), chunks.end_of_log()?));
        }
        if !chunks.queue().is_empty() {
            return Err(Error::retriable("it has an incremental snapshot to finish"));
        }
        for (_, position) in self.waiting.iter().filter(|(known, _)| known == id) {
            if !chunks.has_passed(position)? {
                return Err(Error::retriable("it is behind its database's log"));
            }
        }
        chunks.queue().request_checkpoint();
        Ok(())
    }
}
