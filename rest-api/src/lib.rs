//! Kafka Connect's REST API, Ferrule's own routes under `/ferrule/v1/`, and the console.

mod access;
mod error;
mod extract;
mod headers;
mod peers;
mod protocol;
mod routes;
mod server;

pub use crate::server::Sockets;
