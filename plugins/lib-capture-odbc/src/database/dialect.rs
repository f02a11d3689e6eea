//! What differs from one kind of database to another.

use ferrule_lib_capture_relational::{Cell, CellError, Kind};
use ferrule_sdk::odbc::{self, Datum as Sql, Form};
use ferrule_sdk::prelude::*;

use super::cells;
use super::definition::ColumnDefinition;

/// The parts of a dialect that are constant.
pub struct DialectInfo {
    /// The connector's name in events.
    pub connector: &'static str,
    pub driver: odbc::Dialect,
    pub default_port: u16,
    pub needs_database: bool,
    /// The `database.sslmode` that the JDBC driver's flag for TLS stands for.
    pub flagged_tls_mode: &'static str,
    /// What the user needs, for the description of `database.user`.
    pub privileges: &'static str,
    /// These run in each new session.
    pub session_statements: &'static [&'static str],
    /// Gives each user table's schema, name and estimated rows, and 1 if other tables inherit from it.
    pub tables_query: &'static str,
}

/// The settings that bear on what a column is sent as.
#[derive(Clone, Copy)]
pub struct TypeOptions {
    /// `time.precision.mode` leaves the unit of a time to its column.
    pub adapts_times: bool,
    pub is_strict: bool,
}

pub trait Dialect {
    fn info(&self) -> &'static DialectInfo;

    /// The `database.sslmode` of a config that says nothing about TLS.
    fn default_tls_mode(&self, _config: &Config) -> &'static str {
        "disable"
    }

    /// A query that takes a schema, and then a table's name for each of the `markers`. It gives each column's table,
    /// name, type, length and scale, 1 if it may be null, and its place in the primary key.
    fn columns_query(&self, markers: &str) -> String;

    /// `None` for a type that cannot be read.
    fn kind(&self, column: &ColumnDefinition, options: TypeOptions) -> Option<Kind>;

    /// The expression that reads the column, whose quoted name is `name`, and the form in which it is fetched.
    fn select(&self, _column: &ColumnDefinition, name: &str, kind: &Kind) -> (String, Form) {
        (name.into(), cells::form(kind))
    }

    fn cell<'a>(&self, kind: &Kind, value: &'a Sql) -> Result<Cell<'a>, CellError> {
        cells::cell(kind, value)
    }
}
