//! The calls that a plugin can make into the worker. In a native test the standard library serves them, with no grants.

// One piece of code calls both back ends, and only the generated bindings have types that need converting.
#![cfg_attr(not(target_arch = "wasm32"), allow(clippy::useless_conversion))]

pub mod aws;
pub mod console;
pub mod deliveries;
pub mod dns;
pub mod files;
pub mod http;
pub mod kafka;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) mod native;
pub mod odbc;
pub mod requests;
pub mod runtime;
pub mod schema_registry;
pub mod scratch;
pub mod sink_control;
pub mod subscription;
pub mod tcp;
mod types;
#[cfg(target_arch = "wasm32")]
pub(crate) mod wasm;
pub mod zstd;

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use native as backend;
#[cfg(target_arch = "wasm32")]
pub(crate) use wasm as backend;

pub use self::types::{Answer, IoError, IoErrorKind};
pub(crate) use self::types::{millis, parse_json};
