//! ODBC sessions for plugins. A driver's calls block, so each session has a thread.

mod connection_string;
mod errors;
mod manager;
mod session;
mod session_thread;

pub use connection_string::Drivers;
pub use session::{Session, SessionQuota};
pub use session_thread::{Reply, Request};
