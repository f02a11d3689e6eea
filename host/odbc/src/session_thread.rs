//! A session's own thread, which makes all of its calls into the driver.

use std::sync::mpsc;
use std::time::Duration;

use ferrule_model::odbc::{Datum, Fault, Form, OdbcError};
use odbc_api::handles::StatementImpl;
use odbc_api::parameter::InputParameter;
use odbc_api::{Connection, ConnectionOptions, Cursor, CursorImpl, CursorRow, IntoParameter, Nullable};
use tokio::sync::oneshot;

use crate::connection_string::ConnectionStrings;
use crate::errors::classify;
use crate::manager;

const MAX_FETCH_BYTES: usize = 16 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
/// Drivers count milliseconds in 32 bits, so a longer timeout is passed as 0, which means no limit.
const MAX_TIMEOUT_SECONDS: u64 = 2_000_000;

type Result<T, E = OdbcError> = std::result::Result<T, E>;

pub enum Request {
    /// The SQL and its parameters.
    Execute(String, Vec<Datum>),
    /// The SQL, its parameters, and the form in which each column is fetched.
    Query(String, Vec<Datum>, Vec<Form>),
    Fetch {
        max_rows: u32,
        max_bytes: u32,
    },
    Begin,
    End {
        commit: bool,
    },
}

#[derive(Default)]
pub struct Reply {
    pub changed_rows: u64,
    /// The fetched rows' values, one row after another.
    pub values: Vec<Datum>,
}

pub struct Call {
    pub request: Request,
    pub timeout: Duration,
    pub reply: oneshot::Sender<Result<Reply>>,
}

/// Connects, and then serves calls until the session is closed.
pub fn run(
    connection_strings: &ConnectionStrings,
    login_timeout: Duration,
    connected: oneshot::Sender<Result<()>>,
    calls: mpsc::Receiver<Call>,
) {
    let connection = match connect(&connection_strings.strings, login_timeout) {
        Ok(connection) => connection,
        Err(error) => {
            let _ = connected.send(Err(error));
            return;
        }
    };
    let _ = connected.send(Ok(()));
    let mut query = OpenQuery::default();
    for Call { request, timeout, reply } in calls {
        let _ = reply.send(serve(&connection, &mut query, request, seconds(timeout) as usize));
    }
    drop(query);
    let _ = connection.rollback();
}

fn seconds(timeout: Duration) -> u32 {
    let seconds = (timeout.as_millis() as u64).div_ceil(1000).max(1);
    if seconds > MAX_TIMEOUT_SECONDS { 0 } else { seconds as u32 }
}

/// Only an outage moves on to the next address. The addresses share the timeout equally.
fn connect(connection_strings: &[String], timeout: Duration) -> Result<Connection<'static>> {
    let environment = manager::environment()?;
    let timeout_each = timeout / connection_strings.len().max(1) as u32;
    let options = ConnectionOptions { login_timeout_sec: Some(seconds(timeout_each)), ..Default::default() };
    let mut last_error = OdbcError::new(Fault::Outage, "the host has no address");
    for string in connection_strings {
        match environment.connect_with_connection_string(string, options).map_err(classify) {
            Err(error) if error.fault == Fault::Outage => last_error = error,
            result => return result,
        }
    }
    Err(last_error)
}

fn serve<'a>(
    connection: &'a Connection<'_>,
    query: &mut OpenQuery<'a>,
    request: Request,
    timeout_seconds: usize,
) -> Result<Reply> {
    if !matches!(request, Request::Fetch { .. }) {
        *query = OpenQuery::default();
    }
    let mut reply = Reply::default();
    match request {
        Request::Execute(sql, parameters) => {
            reply.changed_rows = execute(connection, &sql, parameters, timeout_seconds).map_err(classify)?;
        }
        Request::Query(sql, parameters, columns) => {
            if !(1..=u16::MAX.into()).contains(&columns.len()) {
                return Err(OdbcError::new(Fault::Other, "a query must fetch 1 to 65535 columns"));
            }
            query.cursor = connection.execute(&sql, &bind(parameters)[..], Some(timeout_seconds)).map_err(classify)?;
            query.columns = columns;
        }
        Request::Fetch { max_rows, max_bytes } => {
            reply.values = query.fetch(max_rows, MAX_FETCH_BYTES.min(max_bytes as usize))?;
        }
        Request::Begin => connection.set_autocommit(false).map_err(classify)?,
        Request::End { commit } => {
            let ended = if commit { connection.commit() } else { connection.rollback() };
            ended.map_err(classify)?;
            connection.set_autocommit(true).map_err(classify)?;
        }
    }
    Ok(reply)
}

/// Returns the number of rows that were changed.
fn execute(
    connection: &Connection<'_>,
    sql: &str,
    parameters: Vec<Datum>,
    timeout_seconds: usize,
) -> Result<u64, odbc_api::Error> {
    let mut statement = connection.preallocate()?;
    statement.set_query_timeout_sec(timeout_seconds)?;
    if let Some(cursor) = statement.execute(sql, &bind(parameters)[..])? {
        // Dropping the cursor itself would panic if the connection is lost.
        let _ = cursor.into_stmt();
    }
    Ok(statement.row_count()?.unwrap_or(0) as u64)
}

fn bind(parameters: Vec<Datum>) -> Vec<Box<dyn InputParameter>> {
    let to_parameter = |datum| -> Box<dyn InputParameter> {
        match datum {
            Datum::Null => Box::new(None::<String>.into_parameter()),
            Datum::Integer(number) => Box::new(number),
            Datum::Float(number) => Box::new(number),
            Datum::Text(text) => Box::new(text.into_parameter()),
            Datum::Bytes(bytes) => Box::new(bytes.into_parameter()),
        }
    };
    parameters.into_iter().map(to_parameter).collect()
}

#[derive(Default)]
struct OpenQuery<'a> {
    /// This is `None` if no query is open, or its last row has been read.
    cursor: Option<CursorImpl<StatementImpl<'a>>>,
    columns: Vec<Form>,
    buffers: Buffers,
}

impl OpenQuery<'_> {
    fn fetch(&mut self, max_rows: u32, max_bytes: usize) -> Result<Vec<Datum>> {
        let mut values = Vec::new();
        let mut total_bytes = 0;
        for _ in 0..max_rows.max(1) {
            let row = self.cursor.as_mut().map(Cursor::next_row).transpose().map_err(classify)?;
            let Some(mut row) = row.flatten() else {
                // The cursor is closed now, because it may hold a transaction open.
                *self = Self::default();
                break;
            };
            let mut row_bytes = 0;
            for (column, form) in (1..=u16::MAX).zip(&self.columns) {
                let value = self.buffers.read_column(&mut row, column, *form)?;
                row_bytes += value.weight();
                if row_bytes > MAX_ROW_BYTES {
                    let message = format!("a row has more than {MAX_ROW_BYTES} bytes. Leave its largest column out");
                    return Err(OdbcError::new(Fault::Data, message));
                }
                values.push(value);
            }
            total_bytes += row_bytes;
            if total_bytes >= max_bytes {
                break;
            }
        }
        Ok(values)
    }
}

impl Drop for OpenQuery<'_> {
    fn drop(&mut self) {
        // Dropping the cursor itself would panic if the connection is lost. Freeing its statement closes it too.
        if let Some(cursor) = self.cursor.take() {
            drop(cursor.into_stmt());
        }
    }
}

/// The driver writes each long value into one of these, which are reused.
#[derive(Default)]
struct Buffers {
    text: Vec<u16>,
    bytes: Vec<u8>,
}

impl Buffers {
    fn read_column(&mut self, row: &mut CursorRow<'_>, column: u16, form: Form) -> Result<Datum> {
        match form {
            Form::Integer => {
                let mut number = Nullable::<i64>::null();
                row.get_data(column, &mut number).map_err(classify)?;
                Ok(number.into_opt().map_or(Datum::Null, Datum::Integer))
            }
            Form::Float => {
                let mut number = Nullable::<f64>::null();
                row.get_data(column, &mut number).map_err(classify)?;
                Ok(number.into_opt().map_or(Datum::Null, Datum::Float))
            }
            Form::Bytes => {
                let has_value = row.get_binary(column, &mut self.bytes).map_err(classify)?;
                Ok(if has_value { Datum::Bytes(self.bytes.clone()) } else { Datum::Null })
            }
            Form::Text => {
                // UTF-16 is the one encoding that does not depend on the driver or the locale.
                let has_value = row.get_wide_text(column, &mut self.text).map_err(classify)?;
                if !has_value {
                    return Ok(Datum::Null);
                }
                let invalid =
                    |_| OdbcError::new(Fault::Data, format!("the text in column {column} is not valid Unicode"));
                String::from_utf16(&self.text).map(Datum::Text).map_err(invalid)
            }
        }
    }
}
