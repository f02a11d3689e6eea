//! The converters and Kafka's standard transforms. This crate does no I/O: the worker sends its requests to Schema
//! Registry.

pub mod converters;
mod expressions;
mod fast_paths;
mod java;
mod stage;
#[cfg(test)]
mod tests;
pub mod transforms;
mod values;

pub use stage::{Failure, Stage, StageOutput};

/// The Kafka release whose behaviour Ferrule matches, and the version of every built-in plugin.
pub const KAFKA_VERSION: &str = "4.3.1";
