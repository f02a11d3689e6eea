//! The host's side of the interfaces that plugins import.
//!
//! Each import is one module with its own state and grants. It implements its generated `Host` trait on a
//! [`view::View`] of that state, so a test can call it with no guest.

pub mod aws;
pub mod console;
pub mod deliveries;
pub mod dns;
pub mod files;
pub mod http;
pub mod kafka;
pub mod odbc;
pub mod positions;
pub mod readers;
pub mod requests;
pub mod runtime;
pub mod schema_registry;
pub mod scratch;
pub mod sink_control;
pub mod subscription;
pub mod tcp;
pub mod wasi;
pub mod zstd;

// The imports above are built from these helpers.
mod addresses;
pub mod file_watcher;
pub mod guest_log;
mod http_client;
mod io;
mod kafka_grants;
pub mod socket;
mod stored_body;
#[cfg(test)]
mod testing;
mod tls;
pub mod view;
pub mod waiting;
