//! The record that a task has failed on, and the records that an operator has told it to skip.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use ferrule_store::Cause;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Beyond this many, the oldest skip is forgotten, and its record would fail the task again.
const MAX_SKIPS: usize = 1000;

/// Both members are `None` for a task that has not failed.
#[derive(Clone, Default)]
pub struct Failure {
    pub record: Option<Cause>,
    pub restart_at: Option<SystemTime>,
}

struct Skip {
    record: Cause,
    /// A source's record has no offset, and is known only by its error. So each run may use the skip only once.
    is_used: bool,
}

impl Skip {
    fn matches(&self, failed: &Cause) -> bool {
        let own = &self.record;
        if own.offset.is_some() {
            return own.topic == failed.topic && own.partition == failed.partition && own.offset == failed.offset;
        }
        let has_same_error = own.stage == failed.stage && own.class == failed.class && own.message == failed.message;
        !self.is_used && own.task == failed.task && has_same_error
    }
}

#[derive(Default)]
pub struct Skips {
    failure: Mutex<Failure>,
    skips: Mutex<VecDeque<Skip>>,
    failed_record_skipped: Notify,
}

impl Skips {
    pub fn failure(&self) -> Failure {
        self.failure.lock().clone()
    }

    /// Notes a failure at once. The future resolves when its record is skipped, or after `restart_delay`.
    pub fn fail(&self, record: Option<Cause>, restart_delay: Option<Duration>) -> impl Future<Output = ()> {
        let skipped = self.failed_record_skipped.notified();
        *self.failure.lock() = Failure { record, restart_at: restart_delay.map(|delay| SystemTime::now() + delay) };
        async move {
            let _ = tokio::time::timeout(restart_delay.unwrap_or(Duration::MAX), skipped).await;
        }
    }

    /// If the task has failed on one of the records, this calls `before_restart` and then wakes the task.
    pub fn add(&self, task: u32, records: &[Cause], before_restart: impl FnOnce()) {
        let mut skips = self.skips.lock();
        // A sink's partitions may move between tasks, so each task takes all of a sink's records.
        let own = records.iter().filter(|record| record.offset.is_some() || record.task == task);
        skips.extend(own.map(|record| Skip { record: record.clone(), is_used: false }));
        let excess = skips.len().saturating_sub(MAX_SKIPS);
        skips.drain(..excess);
        let skipped = self.failure.lock().record.take_if(|failed| records.contains(failed));
        if skipped.is_some() {
            before_restart();
            self.failed_record_skipped.notify_waiters();
        }
    }

    pub fn run_starts(&self) {
        *self.failure.lock() = Failure::default();
        for skip in self.skips.lock().iter_mut() {
            skip.is_used = false;
        }
    }

    /// A source calls this when it has stored offsets. From then on, a used skip could match only a later record.
    pub fn forget_used(&self) {
        self.skips.lock().retain(|skip| !skip.is_used);
    }

    /// Whether a record is still to be skipped that fails at a stage which `is_stage` accepts.
    pub fn is_pending(&self, is_stage: impl Fn(&str) -> bool) -> bool {
        self.skips.lock().iter().any(|skip| !skip.is_used && is_stage(&skip.record.stage))
    }

    /// Counts how many of the failures, from the first on, may be skipped.
    pub fn count_skippable(&self, failures: impl Iterator<Item = Cause>) -> usize {
        matching(&self.skips.lock(), failures).len()
    }

    /// Counts as `count_skippable` does, and uses those skips up.
    pub fn use_for(&self, failures: impl Iterator<Item = Cause>) -> usize {
        let mut skips = self.skips.lock();
        let indices = matching(&skips, failures);
        for &index in &indices {
            skips[index].is_used = true;
        }
        indices.len()
    }
}

/// Finds a different skip for each failure, and stops at the first failure that has none.
fn matching(skips: &VecDeque<Skip>, failures: impl Iterator<Item = Cause>) -> Vec<usize> {
    let mut indices = Vec::new();
    for failure in failures {
        let found = (0..skips.len()).find(|index| !indices.contains(index) && skips[*index].matches(&failure));
        let Some(index) = found else { break };
        indices.push(index);
    }
    indices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sources_skip_serves_one_record_in_each_run_until_offsets_are_stored() {
        let skips = Skips::default();
        let failure = Cause { message: "too large".into(), ..Cause::default() };
        let twice = || [failure.clone(), failure.clone()].into_iter();
        skips.add(0, &[failure.clone(), Cause { task: 1, ..failure.clone() }], || ());
        assert_eq!(skips.count_skippable(twice()), 1);
        assert_eq!(skips.use_for(twice()), 1);
        assert_eq!(skips.use_for(twice()), 0);
        skips.run_starts();
        assert_eq!(skips.use_for([Cause::default(), failure.clone()].into_iter()), 0);
        assert_eq!(skips.use_for(twice()), 1);
        skips.forget_used();
        skips.run_starts();
        assert_eq!(skips.use_for(twice()), 0);
    }
}
