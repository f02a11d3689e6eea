//! What the driver needs of one kind of database.

use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;

use crate::settings::TopicNaming;
use crate::snapshots::{Chunks, SnapshotQueue};

/// What a task is doing.
pub enum Phase<D: Database> {
    /// The next poll calls [`Database::plan`].
    Planning,
    Snapshot(D::Snapshot),
    Streaming(D::Stream),
    /// Nothing is left to do. The task's progress shows this word, such as `finished`.
    Finished(&'static str),
}

/// How one poll of a snapshot ended.
pub enum SnapshotStep {
    Continue,
    /// Every record is in a batch. The next plan follows after `streaming.delay.ms`.
    Complete,
    /// The snapshot ends here without being complete, and the next poll plans again.
    Replan,
}

/// How one poll of the stream ended.
pub enum StreamStep {
    /// The stream is this far behind the database, and may be polled again at once.
    Continue { lag_ms: u64 },
    /// There was nothing to read, and the stream cannot wait for changes. The driver pauses for at most this long.
    Idle { pause: Duration },
    /// The stream ends here, and the next poll plans again.
    Replan,
}

/// One task's view of its database: its connections, its offset and the state that is stored with the offset.
pub trait Database: Sized + 'static {
    type Snapshot;
    type Stream;
    /// A position in the log, for which a chunk of an incremental snapshot waits. It is `()` if there are none.
    type LogPosition;

    /// Whether a checkpoint that stores something new starts the count of `errors.max.retries` again.
    /// A successful poll of the stream always does.
    const CHECKPOINTS_RESET_RETRIES: bool = true;

    /// The source partition under which the connector with this `topic.prefix` stores its offset.
    fn partition(prefix: &str) -> Json {
        TopicNaming::partition(prefix)
    }

    /// Connects, checks that the offset still fits the database, and begins the next phase. It is called at the start,
    /// after each phase and after each error. With `repeats_snapshot`, a snapshot is due whatever the offset says.
    fn plan(&mut self, repeats_snapshot: bool) -> Result<Phase<Self>>;

    fn poll_snapshot(&mut self, snapshot: &mut Self::Snapshot, out: &mut SourceBatch) -> Result<SnapshotStep>;

    /// Runs the periodic checks that are due before a poll of the stream. True ends the stream.
    fn needs_new_plan(&mut self, stream: &mut Self::Stream) -> Result<bool>;

    /// Adds the next changes. If there are none, it may wait for them for up to `max_wait`.
    fn poll_stream(
        &mut self,
        stream: &mut Self::Stream,
        out: &mut SourceBatch,
        max_wait: Duration,
    ) -> Result<StreamStep>;

    /// Called after each heartbeat record, to run `heartbeat.action.query`.
    fn after_heartbeat(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called after any error, once the phase has been dropped. It must close the remaining connections.
    /// It returns the error to report, or `Ok` to plan again at once.
    fn recover(&mut self, error: Error) -> Result<()>;

    /// The offset after all records that have been added. `None` before the first snapshot.
    fn offset(&self) -> Option<Json>;

    /// False while the state that belongs with the offset is not yet known.
    fn can_checkpoint(&self) -> bool {
        true
    }

    /// Whether a checkpoint is needed even if the offset has not moved.
    fn has_state_changes(&self) -> bool;

    fn store_state_changes(&mut self, checkpoint: NewCheckpoint<'_>);

    /// The worker has stored this offset.
    fn durable(&mut self, phase: &mut Phase<Self>, offset: &Json) -> Result<()>;

    /// Called every few seconds in place of a poll, while the task is paused or held back.
    fn keep_alive(&mut self, _phase: &mut Phase<Self>) {}

    /// Called when the task stops, once the phase has been dropped.
    fn stop(self) {}

    /// The snapshots that signals have asked for, which the driver stores. `None` if the connector takes no signals.
    fn snapshot_queue(&mut self) -> Option<&mut SnapshotQueue> {
        None
    }

    /// Reads incremental snapshots beside this stream. `None` if the connector takes no signals.
    fn chunks<'a>(
        &'a mut self,
        _stream: &'a mut Self::Stream,
    ) -> Option<Box<dyn Chunks<LogPosition = Self::LogPosition> + 'a>> {
        None
    }
}
