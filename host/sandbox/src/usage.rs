use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ferrule_model::plugin::{Part, Progress};
use indexmap::IndexMap;
use parking_lot::Mutex;

const MAX_COUNTERS: usize = 100;
const MAX_NAME_BYTES: usize = 100;
const MAX_PARTS: usize = 10_000;
const MAX_PART_TEXT_BYTES: usize = 600;

/// What a task's instances have used and reported. It outlives them.
#[derive(Default)]
pub struct Usage {
    pub cpu_ns: AtomicU64,
    /// The part of that which was used on the readers' tokio tasks.
    pub readers_cpu_ns: AtomicU64,
    /// Of the instances that are alive.
    pub memory_bytes: AtomicU64,
    pub counters: Mutex<BTreeMap<String, u64>>,
    pub progress: Mutex<Option<Progress>>,
    pub parts: Mutex<IndexMap<String, Part>>,
    /// What a sink has asked for in place of the next back-off.
    pub retry_after: Mutex<Option<Duration>>,
}

impl Usage {
    pub fn report_part(&self, mut part: Part) {
        for text in [&mut part.name, &mut part.state] {
            text.truncate(text.floor_char_boundary(MAX_PART_TEXT_BYTES));
            text.shrink_to_fit();
        }
        let mut parts = self.parts.lock();
        parts.insert(part.name.clone(), part);
        if parts.len() > MAX_PARTS {
            parts.shift_remove_index(0);
        }
    }

    /// Past the limits, the amount goes to `other`.
    pub fn count(&self, name: &str, amount: u64) {
        let mut counters = self.counters.lock();
        let fits = name.len() <= MAX_NAME_BYTES && (counters.len() < MAX_COUNTERS || counters.contains_key(name));
        let counter = counters.entry(if fits { name } else { "other" }.into()).or_default();
        *counter = counter.saturating_add(amount);
    }
}
