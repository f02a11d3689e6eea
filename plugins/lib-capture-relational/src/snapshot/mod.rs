//! Sends the rows of a snapshot, each with the marker that says where in the snapshot it stands.

pub mod parallel;
mod progress;
mod rows;
mod writer;

pub use rows::{SnapshotRows, TableScanner};
pub use writer::{Scanned, SnapshotWriter};
