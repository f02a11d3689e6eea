//! How far a sink has come in each partition, how much of that is committed, and when to commit next.

use std::time::Duration;

use ferrule_model::plugin::{Offsets, TopicPartition};
use ferrule_topics::Fetched;
use tokio::time::Instant;

use crate::backoff::Backoff;

/// A sink that has had no records for this long commits without waiting for its interval.
const IDLE_COMMIT_DELAY: Duration = Duration::from_secs(1);

pub struct SinkOffsets {
    /// These lie past every record that was put.
    current: Offsets,
    committed: Offsets,
    interval: Duration,
    commit_by: Option<Instant>,
    idle_at: Option<Instant>,
    backoff: Backoff,
}

impl SinkOffsets {
    pub fn new(commit_interval: Duration) -> Self {
        Self {
            current: Offsets::new(),
            committed: Offsets::new(),
            interval: commit_interval,
            commit_by: None,
            idle_at: None,
            backoff: Backoff::default(),
        }
    }

    pub fn current(&self) -> &Offsets {
        &self.current
    }

    pub fn next_commit(&self) -> Option<Instant> {
        self.commit_by.into_iter().chain(self.idle_at).min()
    }

    /// Moves the current offsets, and schedules their commit.
    pub fn advance(&mut self, offsets: Offsets) {
        self.current.extend(offsets);
        self.commit_by.get_or_insert_with(|| Instant::now() + self.interval);
        self.idle_at = Some(Instant::now() + IDLE_COMMIT_DELAY);
    }

    /// Makes sure that nothing more is committed, after a plugin has failed and may have lost what it held.
    pub fn discard_uncommitted(&mut self) {
        self.current.clone_from(&self.committed);
    }

    pub fn forget(&mut self, partitions: &[TopicPartition]) {
        self.current.retain(|partition, _| !partitions.contains(partition));
        self.committed.retain(|partition, _| !partitions.contains(partition));
    }

    pub fn cancel_scheduled_commit(&mut self) {
        self.commit_by = None;
        self.idle_at = None;
    }

    pub fn is_all_committed(&self) -> bool {
        self.current == self.committed
    }

    pub fn without_committed(&self, mut offsets: Offsets) -> Offsets {
        offsets.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        offsets
    }

    /// Schedules another commit if the plugin still holds records that it has not made durable.
    pub fn commit_succeeded(&mut self, offsets: Offsets) {
        self.committed.extend(offsets);
        self.backoff = Backoff::default();
        if !self.is_all_committed() {
            self.commit_by = Some(Instant::now() + self.interval.max(IDLE_COMMIT_DELAY));
        }
    }

    /// Schedules another attempt. Nothing is lost meanwhile: at worst the records are read again.
    pub fn commit_failed(&mut self, reason: &str) {
        tracing::warn!("offsets were not committed: {reason}");
        self.commit_by = Some(Instant::now() + self.backoff.next_delay());
    }
}

/// Gives the offset that follows the first `count` records in each of their partitions.
pub fn offsets_after(Fetched { batch, offsets }: &Fetched, count: usize) -> Offsets {
    let mut after = Offsets::new();
    let mut end = 0;
    for run in batch.records[..count].chunk_by(|a, b| a.topic == b.topic && a.partition == b.partition) {
        end += run.len();
        let topic = batch.topics[run[0].topic as usize].clone();
        after.insert(TopicPartition { topic, partition: run[0].partition }, offsets[end - 1] + 1);
    }
    after
}
