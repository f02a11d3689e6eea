//! The client for MySQL and MariaDB.

mod client;
mod errors;
mod session;

pub use client::MySqlClient;
pub use session::open;
