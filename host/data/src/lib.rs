//! Converters between records and the bytes on a topic. No I/O.

pub mod converters;
mod mapped;

pub use mapped::{Failure, Mapped, Stage};

/// The Kafka release whose behaviour Ferrule matches, and the version of every built-in plugin.
pub const KAFKA_VERSION: &str = "4.3.1";
