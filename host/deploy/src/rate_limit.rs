//! `rate.limit.records.per.second`.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A batch holds the records that are allowed in this time. An idle task saves up no more than that.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// A connector's tasks share one limit. A batch is charged after it is read, so one that is too large delays the next.
pub struct RateLimit {
    per_second: u32,
    next_batch_at: Mutex<Instant>,
}

impl RateLimit {
    pub(crate) fn new(per_second: u32) -> Self {
        Self { per_second, next_batch_at: Mutex::new(Instant::now()) }
    }

    /// Gives one task's part of the limit. Tasks that may run on different workers cannot share a whole one.
    pub(crate) fn divided_by(&self, tasks: usize) -> Self {
        Self::new((self.per_second / tasks as u32).max(1))
    }

    pub fn batch_size(&self) -> u32 {
        ((f64::from(self.per_second) * BATCH_TIME.as_secs_f64()) as u32).max(1)
    }

    /// A task that reads at over half its limit may be held back by it.
    pub fn is_reached(&self, records_per_second: f64) -> bool {
        records_per_second * 2.0 > f64::from(self.per_second)
    }

    pub fn charge(&self, records: usize) {
        let mut next_batch_at = self.next_batch_at.lock();
        let start = (*next_batch_at).max(Instant::now() - BATCH_TIME);
        *next_batch_at = start + Duration::from_secs(records as u64) / self.per_second;
    }

    /// Returns `None` if the next batch may be read now.
    pub fn blocked_until(&self) -> Option<Instant> {
        Some(*self.next_batch_at.lock()).filter(|until| *until > Instant::now())
    }
}
