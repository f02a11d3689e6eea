//! What brings a failed task back: leave to skip its record, or its own restart.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use ferrule_store::Cause;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backoff::Backoff;
use crate::config::keys::{RESTART, RESTART_DELAY, RESTART_MAX_DELAY};
use crate::pipeline::Pipeline;

/// Past this the oldest is forgotten, and its record would fail the task again.
const MAX_PASSES: usize = 1000;

#[derive(Clone, Default)]
pub struct Failed {
    pub record: Option<Cause>,
    pub restart_at: Option<SystemTime>,
}

/// Leave to skip one record.
struct Pass {
    record: Cause,
    /// A source's record has no offset and is known only by its failure, so each instance may use the pass once.
    is_used: bool,
}

#[derive(Default)]
pub struct Revival {
    failed: Mutex<Failed>,
    passes: Mutex<VecDeque<Pass>>,
    skipped: Notify,
}

impl Pass {
    fn covers(&self, failure: &Cause) -> bool {
        let own = &self.record;
        match own.offset {
            Some(_) => (&own.topic, own.partition, own.offset) == (&failure.topic, failure.partition, failure.offset),
            None => {
                !self.is_used
                    && (own.task, &own.stage, &own.class, &own.message)
                        == (failure.task, &failure.stage, &failure.class, &failure.message)
            }
        }
    }
}

/// `None` unless the connector restarts its failed tasks.
pub fn restart_delays(pipeline: &Pipeline) -> Option<Backoff> {
    let millis =
        |(key, default)| Duration::from_millis(pipeline.get(key).map_or(Ok(default), str::parse).unwrap_or(default));
    pipeline.is_set(RESTART).then(|| Backoff::new(millis(RESTART_DELAY), millis(RESTART_MAX_DELAY)))
}

impl Revival {
    pub fn failed(&self) -> Failed {
        self.failed.lock().clone()
    }

    /// Resolves when the task is to run again.
    pub fn wait(&self, record: Option<Cause>, delay: Option<Duration>) -> impl Future<Output = ()> {
        let skipped = self.skipped.notified();
        *self.failed.lock() = Failed { record, restart_at: delay.map(|delay| SystemTime::now() + delay) };
        async move {
            let _ = tokio::time::timeout(delay.unwrap_or(Duration::MAX), skipped).await;
        }
    }

    /// If the task has failed on one of the records, calls `restarting` and wakes it.
    pub fn skip(&self, task: u32, records: &[Cause], restarting: impl FnOnce()) {
        let mut passes = self.passes.lock();
        let own = records.iter().filter(|record| record.offset.is_some() || record.task == task);
        passes.extend(own.map(|record| Pass { record: record.clone(), is_used: false }));
        let excess = passes.len().saturating_sub(MAX_PASSES);
        passes.drain(..excess);
        if self.failed.lock().record.take_if(|own| records.contains(own)).is_some() {
            restarting();
            self.skipped.notify_waiters();
        }
    }

    pub fn instance_starts(&self) {
        *self.failed.lock() = Failed::default();
        self.passes.lock().iter_mut().for_each(|pass| pass.is_used = false);
    }

    /// A source has stored offsets. Its used passes could from now on be mistaken for later records'.
    pub fn moved_on(&self) {
        self.passes.lock().retain(|pass| !pass.is_used);
    }

    /// Whether a source's next batch may hold a record to skip that fails at a stage which `is_stage` accepts.
    pub fn expects(&self, is_stage: impl Fn(&str) -> bool) -> bool {
        self.passes.lock().iter().any(|pass| !pass.is_used && is_stage(&pass.record.stage))
    }

    /// How many of the failures, from the first on, may be skipped. With `is_final`, that uses up their passes.
    pub fn excuse(&self, failures: impl Iterator<Item = Cause>, is_final: bool) -> usize {
        let (mut passes, mut taken) = (self.passes.lock(), Vec::new());
        for failure in failures {
            let free = (0..passes.len()).find(|index| !taken.contains(index) && passes[*index].covers(&failure));
            let Some(index) = free else { break };
            taken.push(index);
        }
        taken.iter().filter(|_| is_final).for_each(|index| passes[*index].is_used = true);
        taken.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sources_pass_serves_one_record_until_the_offsets_move_on() {
        let (revival, failure) = (Revival::default(), Cause { message: "too large".into(), ..Cause::default() });
        let twice = || [failure.clone(), failure.clone()].into_iter();
        revival.skip(0, &[failure.clone(), Cause { task: 1, ..failure.clone() }], || ());
        assert_eq!([false, true, true].map(|is_final| revival.excuse(twice(), is_final)), [1, 1, 0]);
        revival.instance_starts();
        assert_eq!(revival.excuse([Cause::default(), failure.clone()].into_iter(), true), 0);
        assert_eq!(revival.excuse(twice(), true), 1);
        revival.moved_on();
        revival.instance_starts();
        assert_eq!(revival.excuse(twice(), true), 0);
    }
}
