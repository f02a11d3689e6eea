//! All that differs between the databases.

use std::collections::BTreeSet;
use std::ops::Range;

use ferrule_lib_sql::{Client, Endpoint, Fault, Protocol, Quoting, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::columns::Column;

pub struct TableName {
    /// On MySQL this is the database.
    pub schema: String,
    pub name: String,
    /// JDBC's word for its kind, such as `TABLE` or `VIEW`.
    pub kind: String,
}

/// A row as the server sent it.
#[derive(Default)]
pub struct Row {
    pub bytes: bytes::BytesMut,
    /// A null has no range.
    pub cells: Vec<Option<Range<usize>>>,
}

impl Row {
    #[inline]
    pub fn cell(&self, index: usize) -> Option<&[u8]> {
        self.bytes.get(self.cells.get(index)?.clone()?)
    }
}

#[derive(PartialEq, Eq)]
pub enum Next {
    Row,
    /// No row came in time, or the worker has interrupted.
    Later,
    End,
}

/// What other sessions may be doing that could still add rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// The statements that have run for at least this long. They may not have begun their transactions yet.
    Statements(Duration),
    /// Only a transaction that has begun to write can have taken an id.
    Writers,
    /// Any transaction can write the time at which it began.
    Transactions,
}

pub trait Database {
    fn client(&mut self) -> &mut dyn Client;

    fn quoting(&self) -> &'static dyn Quoting;

    fn tables(&mut self) -> SqlResult<Vec<TableName>>;

    /// Returns the columns of a query that has no rows.
    fn describe(&mut self, sql: &str) -> SqlResult<Vec<Column>>;

    /// Starts a query, whose rows `next_row` then gives.
    fn start(&mut self, sql: &str) -> SqlResult<()>;

    fn next_row(&mut self, row: &mut Row, wait: Duration) -> SqlResult<Next>;

    /// Returns the server's time in whole seconds since 1970.
    fn clock(&mut self) -> SqlResult<i64>;

    /// Names each piece of such work. `None` says that the server must be asked again.
    fn open_work(&mut self, work: Work) -> SqlResult<Option<BTreeSet<String>>>;

    /// Gives the reasons why a late commit might go unnoticed on this server.
    fn blind_spots(&mut self, uses_ids: bool) -> SqlResult<Vec<String>>;
}

/// Tries each host in turn.
pub fn connect(endpoint: &Endpoint) -> SqlResult<Box<dyn Database>> {
    let mut endpoint = endpoint.clone();
    loop {
        let connected = match endpoint.protocol {
            Protocol::Postgres => crate::postgres::connect(&endpoint),
            Protocol::MySql => crate::mysql::connect(&endpoint),
        };
        match connected {
            Err(SqlError { fault: Fault::Outage, .. }) if endpoint.hosts.len() > 1 => drop(endpoint.hosts.remove(0)),
            outcome => return outcome,
        }
    }
}

/// Returns the first value of each row.
pub fn first_values<C: FromIterator<String>>(client: &mut dyn Client, sql: &str) -> SqlResult<C> {
    Ok(client.query(sql)?.into_iter().filter_map(|row| row.into_iter().next()?).collect())
}

pub fn table_names(rows: Vec<[String; 3]>) -> Vec<TableName> {
    rows.into_iter().map(|[schema, name, kind]| TableName { schema, name, kind }).collect()
}

pub fn cut_short() -> SqlError {
    SqlError::protocol("a message is cut short")
}
