use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// librdkafka repeats an error that lasts every 30 s.
const RECENT: Duration = Duration::from_secs(45);

/// The last reason that some clients gave for not reaching their topics. Clones share it.
#[derive(Clone, Default)]
pub struct LastError(Arc<Mutex<Option<(Instant, String)>>>);

impl LastError {
    pub fn recent(&self) -> Option<String> {
        self.0.lock().clone().filter(|(at, _)| at.elapsed() < RECENT).map(|(_, reason)| reason)
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    pub(crate) fn set(&self, reason: &str) {
        *self.0.lock() = Some((Instant::now(), reason.into()));
    }
}
