//! What change capture needs of SQL: the settings of a connection, and the queries that cut a table into ranges.

mod advice;
mod chunks;
pub mod connection;
mod dialect;
mod key_lookup;
mod key_ranges;
mod row_reader;
mod split;

pub use advice::keyless_warning;
pub use chunks::{ChunkQueries, SqlChunks};
pub use connection::{Connection, HOST, USER, connection_problem, driver_parameter};
pub use dialect::{Dialect, MySqlDialect, PostgresDialect};
pub use key_ranges::{KeyColumn, KeyForm, KeyedTable};
pub use row_reader::{ChunkSource, SqlRowReader};
pub use split::ranges;
