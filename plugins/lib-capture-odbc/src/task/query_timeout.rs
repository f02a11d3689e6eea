//! How long a statement may go unanswered.
//!
//! An ODBC driver cannot tell a dead connection from a slow statement. So the first session gives up early, and each
//! later one waits longer.

use ferrule_lib_capture_sql::connection::DEFAULT_QUERY_TIMEOUT;
use ferrule_sdk::prelude::*;

const SHORTEST: Duration = Duration::from_secs(25);
const MAX_DOUBLINGS: u32 = 16;

pub struct QueryTimeout {
    longest: Duration,
    /// The operator has set the timeout, so every session gets `longest`.
    is_fixed: bool,
    /// The sessions in a row that have timed out.
    timeouts: u32,
}

impl QueryTimeout {
    pub fn new(configured: Duration) -> Self {
        Self { longest: configured, is_fixed: configured != DEFAULT_QUERY_TIMEOUT, timeouts: 0 }
    }

    /// The first timeout is taken for a dead connection, and does not raise the limit.
    pub fn limit(&self) -> Duration {
        let doubled = SHORTEST * (1 << self.timeouts.saturating_sub(1).min(MAX_DOUBLINGS));
        if self.is_fixed { self.longest } else { doubled.min(self.longest) }
    }

    /// A step has failed after running for this long.
    pub fn note_failure(&mut self, spent: Duration) {
        if spent >= self.limit() {
            self.timeouts = self.timeouts.saturating_add(1);
        }
    }

    pub fn note_success(&mut self) {
        self.timeouts = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_statement_gets_ever_longer_up_to_the_limit() {
        let mut timeout = QueryTimeout::new(Duration::from_secs(600));
        let limits = [(); 8].map(|()| {
            let limit = timeout.limit();
            timeout.note_failure(Duration::from_secs(1));
            timeout.note_failure(limit);
            limit.as_secs()
        });
        assert_eq!(limits, [25, 25, 50, 100, 200, 400, 600, 600]);
        assert_eq!(QueryTimeout::new(Duration::from_secs(90)).limit().as_secs(), 90);
    }
}
