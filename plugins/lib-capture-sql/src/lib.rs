//! What change capture needs of SQL: the settings of a connection, and the queries that cut a table into ranges.

mod chunks;
pub mod connection;
mod dialect;
mod key_ranges;
mod split;

pub use chunks::{ChunkQueries, SqlChunks};
pub use connection::{Connection, HOST, USER, driver_parameter};
pub use dialect::{Dialect, MySqlDialect, PostgresDialect};
pub use key_ranges::{KeyColumn, KeyForm, KeyedTable};
pub use split::ranges;
