//! Snapshots that are asked for while the connector runs: the signals, their queue, and incremental snapshots.

mod incremental;
mod job;
mod queue;
mod signal;

pub use incremental::{ChunkRead, ChunkSent, Chunks, IncrementalSnapshots};
pub use job::Job;
pub use queue::SnapshotQueue;
pub use signal::{FilterCheck, SnapshotRequest, unquoted};
