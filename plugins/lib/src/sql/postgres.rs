//! PostgreSQL's protocol.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::types::{ArrayDimension, array_to_sql};

use super::stream::Stream;
use super::{Client, Endpoint, Fault, Row, SqlError, SqlResult, Statement};

const TEXT: u32 = 25;
const TEXT_ARRAY: u32 = 1009;
const BINARY: i16 = 1;
/// Their answers must fit in the socket's buffers, since none is read until all are sent.
const PIPELINED_STATEMENTS: usize = 200;

pub struct Postgres(Stream);

impl From<std::io::Error> for SqlError {
    fn from(error: std::io::Error) -> Self {
        Self::protocol(error)
    }
}

/// The detail is left out, because it quotes the row.
fn server_error(body: &ErrorResponseBody) -> SqlError {
    let field = |wanted: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == wanted)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
    };
    let code = field(b'C');
    let fault = match (code.get(..2).unwrap_or_default(), code.as_str()) {
        ("21" | "22" | "23" | "44" | "P0", _) | (_, "54000") => Fault::Row,
        ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "55P03" | "55006") => Fault::Outage,
        (_, "42P01" | "42703" | "42804") => Fault::Shape,
        (_, "42501") => Fault::Denied,
        _ => Fault::Other,
    };
    SqlError::new(fault, format!("PostgreSQL: {} (SQLSTATE {code})", field(b'M')))
}

pub fn log_in(mut stream: Stream, endpoint: &Endpoint) -> SqlResult<Postgres> {
    if endpoint.tls.is_wanted {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        stream.write(&request)?;
        stream.fill(1)?;
        let is_offered = match stream.unread.split_to(1)[0] {
            answer @ (b'S' | b'N') => answer == b'S',
            // An error instead, which a server that is starting or has no room for a process sends unasked.
            b'E' => return Err(SqlError::new(Fault::Outage, "PostgreSQL takes no connection now")),
            _ => return Err(SqlError::protocol("it is not PostgreSQL's")),
        };
        if stream.agree_on_tls(&endpoint.tls, is_offered)? {
            stream.start_tls(&endpoint.tls)?;
        }
    }
    let (mut client, Endpoint { user, password, database, session, .. }) = (Postgres(stream), endpoint);
    let fixed = [
        ("user", user.as_str()),
        ("database", database),
        ("client_encoding", "UTF8"),
        ("TimeZone", "UTC"),
        ("application_name", "Ferrule"),
    ];
    client.send(|out| {
        frontend::startup_message(
            fixed.into_iter().chain(session.iter().map(|(name, value)| (*name, value.as_str()))),
            out,
        )
    })?;
    let mut scram = None;
    loop {
        match (client.next()?, &mut scram) {
            (Message::AuthenticationCleartextPassword, None) => {
                client.send(|out| frontend::password_message(password.as_bytes(), out))?
            }
            (Message::AuthenticationMd5Password(body), None) => {
                client.send(|out| {
                    frontend::password_message(
                        md5_hash(user.as_bytes(), password.as_bytes(), body.salt()).as_bytes(),
                        out,
                    )
                })?;
            }
            (Message::AuthenticationSasl(_), none @ None) => {
                let scram = none.insert(ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported()));
                client.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
            }
            (Message::AuthenticationSaslContinue(body), Some(scram)) => {
                scram.update(body.data())?;
                client.send(|out| frontend::sasl_response(scram.message(), out))?;
            }
            (Message::AuthenticationSaslFinal(body), Some(begun)) => {
                scram = begun.finish(body.data()).map(|()| None)?
            }
            (
                Message::AuthenticationOk
                | Message::ParameterStatus(_)
                | Message::BackendKeyData(_)
                | Message::NoticeResponse(_),
                None,
            ) => {}
            (Message::ReadyForQuery(_), None) => break,
            (Message::ErrorResponse(body), _) => return Err(server_error(&body)),
            _ => return Err(SqlError::new(Fault::Other, "PostgreSQL asks for a login that is not by password")),
        }
    }
    client.0.logged_in();
    Ok(client)
}

impl Postgres {
    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> SqlResult<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(|error| {
            SqlError::new(Fault::Other, format!("a message for PostgreSQL cannot be made: {error}"))
        })?;
        self.0.write(&out)
    }

    /// Of the next message, whose first five bytes are there.
    #[inline]
    fn message_len(&self) -> usize {
        (self.0.unread[1..5].iter().fold(0usize, |len, byte| len << 8 | usize::from(*byte))).saturating_add(1).max(5)
    }

    /// Whether every whole message that had come by the last read has been taken.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.0.is_drained && (self.0.unread.len() < 5 || self.0.unread.len() < self.message_len())
    }

    /// Its answer is then read message by message.
    pub fn send_query(&mut self, sql: &str) -> SqlResult<()> {
        self.send(|out| frontend::query(sql, out))
    }

    pub fn send_copy_data(&mut self, data: &[u8]) -> SqlResult<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out)))
    }

    /// A message's type and body. `None` after a silence of `wait`, or sooner. An error leaves the connection of no use.
    #[inline]
    pub fn try_read(&mut self, wait: Duration) -> SqlResult<Option<(u8, BytesMut)>> {
        if !self.0.try_fill(5, wait)? || !self.0.try_fill(self.message_len(), wait)? {
            return Ok(None);
        }
        let mut message = self.0.unread.split_to(self.message_len());
        if message[0] == b'E'
            && let Some(Message::ErrorResponse(body)) = Message::parse(&mut message)?
        {
            return Err(server_error(&body));
        }
        let kind = message[0];
        message.advance(5);
        Ok(Some((kind, message)))
    }

    /// As `try_read`, but it waits as long as for any answer.
    pub fn read(&mut self) -> SqlResult<(u8, BytesMut)> {
        self.await_message()?;
        Ok(self.try_read(Duration::ZERO)?.expect("the message is there"))
    }

    fn await_message(&mut self) -> SqlResult<()> {
        self.0.fill(5)?;
        self.0.fill(self.message_len())
    }

    fn next(&mut self) -> SqlResult<Message> {
        self.await_message()?;
        Message::parse(&mut self.0.unread)?.ok_or_else(|| SqlError::protocol("a message is cut short"))
    }

    /// Reads until the server is ready again. Returns the rows, and the last command's count.
    fn answers(&mut self) -> SqlResult<(Vec<Row>, u64)> {
        let (mut rows, mut count, mut failure) = (Vec::new(), 0, None);
        loop {
            // A server that closes the connection has said why.
            let closed = |error: SqlError| {
                failure.clone().map_or(error, |said: SqlError| SqlError { fault: Fault::Outage, ..said })
            };
            match self.next().map_err(closed)? {
                Message::DataRow(body) => {
                    let text =
                        |range: std::ops::Range<usize>| String::from_utf8_lossy(&body.buffer()[range]).into_owned();
                    rows.push(body.ranges().map(|range| Ok(range.map(text))).collect()?);
                }
                Message::CommandComplete(body) => {
                    count = body.tag()?.rsplit(' ').next().and_then(|last| last.parse().ok()).unwrap_or(0)
                }
                Message::ErrorResponse(body) => _ = failure.get_or_insert(server_error(&body)),
                Message::ReadyForQuery(_) => return failure.map_or(Ok((rows, count)), Err),
                _ => {}
            }
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.send(|out| (frontend::terminate(out), Ok(())).1);
    }
}

fn write_statement(Statement { sql, arrays }: &Statement<'_>, out: &mut BytesMut) -> std::io::Result<()> {
    frontend::parse("", sql, arrays.iter().map(|_| TEXT_ARRAY), out)?;
    let write_array = |texts: &Vec<Option<&str>>, out: &mut BytesMut| {
        let write_text = |text: &Option<&str>, out: &mut BytesMut| {
            Ok(text.map(|text| out.extend_from_slice(text.as_bytes())).map_or(IsNull::Yes, |()| IsNull::No))
        };
        array_to_sql([ArrayDimension { len: texts.len() as i32, lower_bound: 1 }], TEXT, texts, write_text, out)
            .map(|()| IsNull::No)
    };
    frontend::bind("", "", [BINARY], arrays, write_array, [], out)
        .map_err(|_| std::io::Error::other("it is too large"))?;
    frontend::execute("", 0, out)
}

impl Client for Postgres {
    fn query(&mut self, sql: &str) -> SqlResult<Vec<Row>> {
        self.send_query(sql)?;
        Ok(self.answers()?.0)
    }

    fn execute(&mut self, statements: &[Statement<'_>]) -> SqlResult<u64> {
        statements.chunks(PIPELINED_STATEMENTS).try_fold(0, |_, statements| {
            self.send(|out| {
                statements
                    .iter()
                    .try_for_each(|statement| write_statement(statement, out))
                    .map(|()| frontend::sync(out))
            })?;
            Ok(self.answers()?.1)
        })
    }
}
