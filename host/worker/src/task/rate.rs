use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Records go in portions that last about this long. Idle time is credited for no longer.
const STEP: Duration = Duration::from_millis(100);

/// Shared by a connector's tasks. Records are paid for afterwards, so a batch that is too large only delays the next.
pub struct RateLimit {
    per_second: u32,
    paid_until: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, paid_until: Mutex::new(Instant::now()) }
    }

    /// For one of several tasks that cannot share it, since they may run on different workers.
    pub fn share(self, tasks: usize) -> Self {
        Self::new((self.per_second / tasks as u32).max(1))
    }

    pub fn portion(&self) -> u32 {
        ((f64::from(self.per_second) * STEP.as_secs_f64()) as u32).max(1)
    }

    pub fn charge(&self, records: usize) {
        let mut paid_until = self.paid_until.lock();
        *paid_until = (*paid_until).max(Instant::now() - STEP) + Duration::from_secs(records as u64) / self.per_second;
    }

    /// `None` if the next portion may go now.
    pub fn held_until(&self) -> Option<Instant> {
        Some(*self.paid_until.lock()).filter(|until| *until > Instant::now())
    }
}
