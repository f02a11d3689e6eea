//! The loop that every capture task runs, and the traits by which a connector takes part in it.

mod database;
mod heartbeat;
mod phases;
mod source;
#[cfg(test)]
mod tests;

pub use database::{Database, Phase, SnapshotStep, StreamStep};
pub use source::{CaptureSource, Connector};
