//! The settings that decide which events are sent and what they hold. Every relational connector takes their keys.

mod event;
mod masks;
mod migration;
mod signals;
mod snapshot;
mod unsupported;

pub use event::Rules;
pub use masks::Mask;
pub use migration::note_columns;
pub use signals::SignalRules;
pub use snapshot::{PlannedTable, SnapshotPlan, SnapshotRules};
