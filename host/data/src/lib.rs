//! Converters, and the standard transforms. No I/O: what Avro needs from Schema Registry, the worker fetches.

pub mod converters;
mod java;
mod mapped;
mod shapes;
pub mod transforms;

pub use mapped::{Failure, Mapped, Stage};

/// The Kafka release whose behaviour Ferrule matches, and the version of every built-in plugin.
pub const KAFKA_VERSION: &str = "4.3.1";

fn altered_error() -> ferrule_model::DataError {
    ferrule_model::DataError::new(
        "a value would have to be changed to fit its type or encoding, and errors.strict is on",
    )
}
