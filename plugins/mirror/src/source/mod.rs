//! The connector that mirrors records.

mod connector;
mod offset_syncs;
mod partitions;
mod target_topics;
mod task;

pub use task::MirrorSource;
