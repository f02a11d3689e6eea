//! A session's own thread, which makes all of its calls into the driver.

use std::sync::mpsc;
use std::time::Duration;

use ferrule_model::odbc::{Datum, Fault, Form, OdbcError};
use odbc_api::handles::StatementImpl;
use odbc_api::parameter::InputParameter;
use odbc_api::{Connection, ConnectionOptions, Cursor, CursorImpl, CursorRow, IntoParameter, Nullable};
use tokio::sync::oneshot;

use crate::address::Login;
use crate::errors::classify;
use crate::{Call, Reply, Request, Result, manager};

const MAX_FETCH_BYTES: usize = 16 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
/// Drivers count time in 32 bits of milliseconds. A longer limit is none.
const MAX_TIMEOUT_SECONDS: u64 = 2_000_000;

fn seconds(timeout: Duration) -> u32 {
    let seconds = (timeout.as_millis() as u64).div_ceil(1000).max(1);
    if seconds > MAX_TIMEOUT_SECONDS { 0 } else { seconds as u32 }
}

fn connect(login: &Login, timeout: Duration) -> Result<Connection<'static>> {
    let (environment, mut failure) =
        (manager::environment()?, OdbcError::new(Fault::Outage, "the host has no address"));
    let options = ConnectionOptions {
        login_timeout_sec: Some(seconds(timeout / login.strings.len().max(1) as u32)),
        ..Default::default()
    };
    for string in &login.strings {
        match environment.connect_with_connection_string(string, options).map_err(classify) {
            Err(error) if error.fault == Fault::Outage => failure = error,
            settled => return settled,
        }
    }
    Err(failure)
}

pub fn run(login: &Login, timeout: Duration, connected: oneshot::Sender<Result<()>>, calls: mpsc::Receiver<Call>) {
    let connection = match connect(login, timeout) {
        Ok(connection) => connection,
        Err(error) => return drop(connected.send(Err(error))),
    };
    let (_, mut open) = (connected.send(Ok(())), Rows::default());
    for Call { request, timeout, reply } in calls {
        let _ = reply.send(answer(&connection, &mut open, request, seconds(timeout) as usize));
    }
    drop(open);
    let _ = connection.rollback();
}

#[derive(Default)]
struct Rows<'a> {
    /// `None` past the last row.
    cursor: Option<CursorImpl<StatementImpl<'a>>>,
    columns: Vec<Form>,
    text: Vec<u16>,
    bytes: Vec<u8>,
}

impl Drop for Rows<'_> {
    fn drop(&mut self) {
        // Freeing the statement closes it too, and does not panic if the connection is lost.
        self.cursor.take().map(CursorImpl::into_stmt);
    }
}

fn bind(parameters: Vec<Datum>) -> Vec<Box<dyn InputParameter>> {
    let one = |parameter| -> Box<dyn InputParameter> {
        match parameter {
            Datum::Null => Box::new(None::<String>.into_parameter()),
            Datum::Integer(number) => Box::new(number),
            Datum::Float(number) => Box::new(number),
            Datum::Text(text) => Box::new(text.into_parameter()),
            Datum::Bytes(bytes) => Box::new(bytes.into_parameter()),
        }
    };
    parameters.into_iter().map(one).collect()
}

fn answer<'a>(connection: &'a Connection<'_>, open: &mut Rows<'a>, request: Request, timeout: usize) -> Result<Reply> {
    if !matches!(request, Request::Fetch { .. }) {
        *open = Rows::default();
    }
    let mut reply = Reply::default();
    let done = match request {
        Request::Execute(sql, parameters) => connection.preallocate().and_then(|mut statement| {
            statement.set_query_timeout_sec(timeout)?;
            statement.execute(&sql, &bind(parameters)[..])?.map(CursorImpl::into_stmt);
            statement.row_count().map(|count| reply.changed_rows = count.unwrap_or(0) as u64)
        }),
        Request::Query(_, _, columns) if !(1..=u16::MAX.into()).contains(&columns.len()) => {
            return Err(OdbcError::new(Fault::Other, "a query must fetch 1 to 65535 columns"));
        }
        Request::Query(sql, parameters, columns) => connection
            .execute(&sql, &bind(parameters)[..], Some(timeout))
            .map(|cursor| (open.cursor, open.columns) = (cursor, columns)),
        Request::Fetch { max_rows, max_bytes } => {
            return open
                .fetch(max_rows, MAX_FETCH_BYTES.min(max_bytes as usize))
                .map(|values| Reply { values, ..reply });
        }
        Request::Begin => connection.set_autocommit(false),
        Request::End { commit } => if commit { connection.commit() } else { connection.rollback() }
            .and_then(|()| connection.set_autocommit(true)),
    };
    done.map(|()| reply).map_err(classify)
}

fn read(row: &mut CursorRow<'_>, column: u16, form: Form, text: &mut Vec<u16>, bytes: &mut Vec<u8>) -> Result<Datum> {
    let value = match form {
        Form::Integer => {
            let mut number = Nullable::<i64>::null();
            row.get_data(column, &mut number).map(|()| number.into_opt().map(Datum::Integer))
        }
        Form::Float => {
            let mut number = Nullable::<f64>::null();
            row.get_data(column, &mut number).map(|()| number.into_opt().map(Datum::Float))
        }
        Form::Bytes => row.get_binary(column, bytes).map(|is_set| is_set.then(|| Datum::Bytes(bytes.clone()))),
        // UTF-16 is the one encoding that does not depend on the driver or the locale.
        Form::Text if row.get_wide_text(column, text).map_err(classify)? => {
            let broken = |_| OdbcError::new(Fault::Data, format!("the text in column {column} is not valid Unicode"));
            return String::from_utf16(text).map(Datum::Text).map_err(broken);
        }
        Form::Text => Ok(None),
    };
    value.map(Option::unwrap_or_default).map_err(classify)
}

impl Rows<'_> {
    fn fetch(&mut self, max_rows: u32, max_bytes: usize) -> Result<Vec<Datum>> {
        let (mut values, mut size) = (Vec::new(), 0);
        for _ in 0..max_rows.max(1) {
            let row = self.cursor.as_mut().map(Cursor::next_row).transpose().map_err(classify)?;
            let Some(mut row) = row.flatten() else {
                // An open cursor may hold a transaction open.
                *self = Self::default();
                break;
            };
            let before = size;
            for (column, form) in (1..=u16::MAX).zip(&self.columns) {
                size += values.push_mut(read(&mut row, column, *form, &mut self.text, &mut self.bytes)?).weight();
                if size - before > MAX_ROW_BYTES {
                    return Err(OdbcError::new(
                        Fault::Data,
                        format!("a row has more than {MAX_ROW_BYTES} bytes. Leave its largest column out"),
                    ));
                }
            }
            if size >= max_bytes {
                break;
            }
        }
        Ok(values)
    }
}
