//! What requests can ask of a running sink: its lag, and that it take dead letters again.

use std::sync::Arc;
use std::time::SystemTime;

use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use ferrule_topics::{Fetched, LagGauge, Subscription};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub struct SinkHandle {
    /// Whether the plugin can tell that a replayed record is older than what it has written.
    pub keeps_positions: bool,
    pub(crate) subscription: Subscription,
    /// Each assigned partition has the offset after the last record that was put, once there is one.
    pub(crate) positions: Mutex<OffsetChanges>,
    /// The timestamp of the last record that was put.
    pub(crate) last_timestamp: Mutex<Option<i64>>,
    pub(crate) gauge: Arc<dyn LagGauge>,
    pub(crate) replays: mpsc::Sender<Replay>,
}

/// Dead letters, restored to the records that they were.
pub struct Replay {
    pub records: Fetched,
    /// This gets the number of records that are dead letters again, once the others are durable.
    pub done: oneshot::Sender<usize>,
}

pub struct SinkLag {
    /// How many records each assigned partition has left to read.
    pub by_partition: Offsets,
    /// The age of the last record that was put, or 0 if there is nothing left to read.
    pub ms: Option<u64>,
}

impl SinkHandle {
    /// A task takes the dead letters of its own partitions, and those of topics that the sink no longer reads.
    pub fn accepts(&self, origin: &TopicPartition) -> bool {
        self.positions.lock().contains_key(origin) || !self.subscription.matches(&origin.topic)
    }

    /// Returns `None` if the task has no partitions, or if the broker does not answer.
    pub async fn lag(&self) -> Option<SinkLag> {
        let positions = self.positions.lock().clone();
        if positions.is_empty() {
            return None;
        }
        let last_timestamp = *self.last_timestamp.lock();
        let by_partition = self.gauge.lag(positions).await.ok()?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let is_behind = by_partition.values().any(|lag| *lag > 0);
        let ms = if is_behind { last_timestamp.map(|ms| now.saturating_sub(ms as u64)) } else { Some(0) };
        Some(SinkLag { by_partition, ms })
    }

    pub(crate) fn has_waiting_replay(&self) -> bool {
        self.replays.capacity() < self.replays.max_capacity()
    }

    /// Returns how many of the records are dead letters again, or `None` if the task did not finish the replay.
    pub async fn replay(&self, records: Fetched) -> Option<usize> {
        let (done, answer) = oneshot::channel();
        self.replays.send(Replay { records, done }).await.ok()?;
        answer.await.ok()
    }
}
