//! What requests can ask of a running sink: its lag, and that it take dead letters again.

use ferrule_model::plugin::{OffsetChanges, TopicPartition};
use ferrule_topics::{Fetched, Subscription};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::sink_lag::{LagMeter, SinkLag};

pub struct SinkHandle {
    /// Whether the plugin can tell that a replayed record is older than what it has written.
    pub keeps_positions: bool,
    pub(crate) subscription: Subscription,
    /// Each assigned partition has the offset after the last record that was put, once there is one.
    pub(crate) positions: Mutex<OffsetChanges>,
    pub(crate) lag_meter: LagMeter,
    pub(crate) replays: mpsc::Sender<Replay>,
}

/// Dead letters, restored to the records that they were.
pub struct Replay {
    pub records: Fetched,
    /// This gets the number of records that are dead letters again, once the others are durable.
    pub done: oneshot::Sender<usize>,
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
        self.lag_meter.measure(positions).await
    }

    /// Returns the positions once the records before them are durable, or `None` if the task did not get that far.
    pub async fn flush(&self) -> Option<OffsetChanges> {
        let positions = self.positions.lock().clone();
        // Every replay ends with a flush, even one of no records.
        self.replay(Fetched::default()).await?;
        Some(positions)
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
