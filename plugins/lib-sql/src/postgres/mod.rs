//! The client for PostgreSQL.

mod client;
mod errors;
mod session;

pub use client::PostgresClient;
pub use session::open;
