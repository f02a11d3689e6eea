//! The phases of change capture, for any kind of database.
//!
//! A connector implements [`Connector`] and [`Database`], and exports a [`CaptureSource`]. The driver then runs its
//! snapshots and its stream in turn, and takes care of checkpoints, retries, heartbeats, signals and incremental
//! snapshots. It knows nothing of SQL or columns. As in Debezium, a "collection" is a table or its equivalent.

mod driver;
mod events;
mod notifications;
mod settings;
mod snapshots;

pub use driver::{CaptureSource, Connector, Database, Phase, SnapshotStep, StreamStep};
pub use events::{Marker, SourceInfo, TableId, Topics, Transactions, block_schema, context_headers, new_run_id};
pub use notifications::initial::report_collection;
pub use settings::version_1::is_old_key;
pub use settings::{
    EventRules, FailureHandling, Filter, NEW_SNAPSHOT, Patterns, SnapshotMode, TopicNaming, keys, split_patterns,
};
pub use snapshots::{
    ChunkRead, ChunkSent, Chunks, FilterCheck, Job, ResendRequest, SnapshotQueue, SnapshotRequest, catch_up_signal,
    unquoted,
};
