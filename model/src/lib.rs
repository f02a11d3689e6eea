//! What the worker and its plugins both need: schemas, values, batches and config definitions.
//!
//! This crate does no I/O, and builds for the host and for WebAssembly.

mod alterations;
pub mod batch;
mod bindings;
pub mod bytes;
pub mod calendar;
pub mod config;
mod decimal;
mod error;
mod escape;
pub mod java_map;
pub mod json;
pub mod msgpack;
pub mod odbc;
pub mod plugin;
mod replacement;
mod schema;
#[cfg(test)]
mod tests;
pub mod text;
mod value;
pub mod verification;
pub mod wire;

pub use alterations::Alterations;
pub use batch::{Batch, Datum};
pub use decimal::Decimal;
pub use error::{DataError, Error, ErrorKind};
pub use replacement::Replacement;
pub use schema::{Field, Logical, Schema, SchemaRef, Type};
pub use value::Value;

/// How deep values and schemas may nest.
pub const MAX_DEPTH: usize = 100;
