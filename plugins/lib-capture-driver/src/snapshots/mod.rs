//! Snapshots that are asked for while the connector runs: the signals, their queue, and incremental snapshots.

mod catch_up;
mod incremental;
mod job;
mod queue;
mod signal;

pub use catch_up::CatchUps;
pub use incremental::{ChunkRead, ChunkSent, Chunks, IncrementalSnapshots};
pub use job::{Job, JobState};
pub use queue::SnapshotQueue;
pub use signal::{FilterCheck, ResendRequest, SnapshotRequest, catch_up_id, catch_up_signal, unquoted};
