//! Avro's schemas and binary encoding, mapped to Connect's as Confluent's converter maps them.
//!
//! This crate does no I/O, and builds for the host and for WebAssembly.

mod decode;
pub mod encode;
pub mod from_connect;
mod names;
mod options;
mod plan;
pub mod schema;
mod to_connect;

pub use decode::Decoder;
pub use encode::Encoder;
pub use names::scrubbed;
pub use options::MappingOptions;
pub use plan::EncodingPlan;

/// The `Anything` record has a field each for boolean, bytes, double, float, int, long, string, array and map.
const ANYTHING_FIELD_COUNT: usize = 9;
