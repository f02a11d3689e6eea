//! The SQL, HTTP and document sinks.

pub mod documents;
mod http;
pub mod sql;
