//! Clients for PostgreSQL, MySQL and MariaDB, over the worker's TCP. Values come back as text.

mod client;
mod connect;
mod endpoint;
mod error;
mod mysql;
mod postgres;
mod quoting;
mod stream;
mod tls;
mod watch;

pub use client::{Client, Row, Statement};
pub use endpoint::{Endpoint, Protocol, Timeouts, is_security_or_session_parameter, url_grant};
pub use error::{Fault, RefusedLogin, SqlError, SqlResult};
pub use mysql::MySqlClient;
pub use postgres::PostgresClient;
pub use quoting::{MySqlQuoting, PostgresQuoting, Quoting, StandardQuoting};
pub use tls::{Tls, TlsFiles};
