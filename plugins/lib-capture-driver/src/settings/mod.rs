//! The settings that every capture connector has.

mod event_rules;
mod failure_handling;
pub mod keys;
mod patterns;
mod snapshot_mode;
mod topic_naming;
pub mod version_1;

pub use event_rules::EventRules;
pub use failure_handling::{FailureHandling, NEW_SNAPSHOT};
pub use patterns::{Filter, Patterns, split_patterns};
pub use snapshot_mode::SnapshotMode;
pub use topic_naming::TopicNaming;
