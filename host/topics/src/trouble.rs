use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// librdkafka repeats an error that lasts every 30 s.
const RECENT: Duration = Duration::from_secs(45);

/// Why some clients cannot reach Kafka, as far as they have said. Clones share it.
#[derive(Clone, Default)]
pub struct Trouble(Arc<Mutex<Option<(Instant, String)>>>);

impl Trouble {
    pub fn recent(&self) -> Option<String> {
        self.0.lock().clone().filter(|(at, _)| at.elapsed() < RECENT).map(|(_, reason)| reason)
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    pub(crate) fn note(&self, reason: &str) {
        *self.0.lock() = Some((Instant::now(), reason.into()));
    }
}
