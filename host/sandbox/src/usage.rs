//! What a task's plugins have used and reported.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ferrule_model::plugin::{Part, Progress};
use indexmap::IndexMap;
use parking_lot::Mutex;

const MAX_COUNTERS: usize = 100;
const MAX_NAME_BYTES: usize = 100;
const MAX_GAUGES: usize = 10_000;
const MAX_PARTS: usize = 10_000;
const MAX_PART_TEXT_BYTES: usize = 600;

/// All instances of a task add to one of these, which outlives them.
#[derive(Default)]
pub struct Usage {
    pub cpu_ns: AtomicU64,
    /// The share of `cpu_ns` that readers used, on their own tokio tasks.
    pub readers_cpu_ns: AtomicU64,
    /// This counts only the instances that are alive.
    pub memory_bytes: AtomicU64,
    pub counters: Mutex<BTreeMap<String, u64>>,
    /// The key is a gauge's name and its subject.
    pub gauges: Mutex<IndexMap<(String, String), f64>>,
    pub progress: Mutex<Option<Progress>>,
    pub parts: Mutex<IndexMap<String, Part>>,
    /// The delay that a sink has asked for, which replaces the next back-off.
    pub retry_after: Mutex<Option<Duration>>,
}

impl Usage {
    /// Past the limit, the oldest part is forgotten.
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

    /// Past the limit, the oldest gauge is forgotten. JSON has only finite numbers, so others are left out.
    pub fn set_gauge(&self, name: &str, subject: &str, value: f64) {
        if !value.is_finite() {
            return;
        }
        let cut = |text: &str, max| text[..text.floor_char_boundary(max)].to_owned();
        let mut gauges = self.gauges.lock();
        gauges.insert((cut(name, MAX_NAME_BYTES), cut(subject, MAX_PART_TEXT_BYTES)), value);
        if gauges.len() > MAX_GAUGES {
            gauges.shift_remove_index(0);
        }
    }

    /// If the name is too long, or there are too many names, the amount goes to the counter `other`.
    pub fn count(&self, name: &str, amount: u64) {
        let mut counters = self.counters.lock();
        let fits = name.len() <= MAX_NAME_BYTES && (counters.len() < MAX_COUNTERS || counters.contains_key(name));
        let counter = counters.entry(if fits { name } else { "other" }.into()).or_default();
        *counter = counter.saturating_add(amount);
    }
}
