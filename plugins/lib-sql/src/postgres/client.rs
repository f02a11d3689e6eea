//! PostgreSQL's protocol.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use postgres_protocol::types::{ArrayDimension, array_to_sql};

use super::errors::{self, Sent};
use crate::client::{Client, Row, Statement};
use crate::endpoint::Endpoint;
use crate::error::{Fault, SqlError, SqlResult};
use crate::stream::Stream;
use crate::tls::Tls;

const TEXT: u32 = 25;
const TEXT_ARRAY: u32 = 1009;
const BINARY: i16 = 1;
/// No answer is read until all statements of a pipeline are sent, so the answers must fit in the socket's buffers.
const PIPELINED_STATEMENTS: usize = 200;
/// The statements must fit too, or a slow one would block the sending of the others until that times out.
const PIPELINED_BYTES: usize = 128 << 10;
const COPY_BOTH: u8 = b'W';
const ERROR: u8 = b'E';
/// A message starts with its type and its length.
const HEADER_BYTES: usize = 5;

pub struct PostgresClient {
    pub(super) stream: Stream,
    /// The session's pid, as the server gave it at the login.
    pub(super) announced_pid: i32,
    is_replicating: bool,
    /// These statements go out with the next ones.
    held_back: BytesMut,
}

/// What the server has sent by the time it is ready for the next query.
#[derive(Default)]
struct Results {
    rows: Vec<Row>,
    /// How many rows the last command matched.
    count: u64,
}

fn negotiate_tls(stream: &mut Stream, tls: &Tls) -> SqlResult<()> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write(&request)?;
    stream.fill(1)?;
    let is_offered = match stream.unread.split_to(1)[0] {
        b'S' => true,
        b'N' => false,
        // A server that is starting, or has no room for a process, sends an error at once.
        ERROR => return Err(SqlError::new(Fault::Outage, "PostgreSQL takes no connection now")),
        _ => return Err(SqlError::protocol("it is not PostgreSQL's")),
    };
    if stream.agree_on_tls(tls, is_offered)? {
        stream.start_tls(tls)?;
    }
    Ok(())
}

fn encoding_error(error: std::io::Error) -> SqlError {
    SqlError::fatal(format!("a message for PostgreSQL cannot be made: {error}"))
}

impl PostgresClient {
    pub(super) fn log_in(mut stream: Stream, endpoint: &Endpoint) -> SqlResult<Self> {
        if endpoint.tls.is_wanted {
            negotiate_tls(&mut stream, &endpoint.tls)?;
        }
        let mut client = Self { stream, announced_pid: 0, is_replicating: false, held_back: BytesMut::new() };
        let fixed = [
            ("user", endpoint.user.as_str()),
            ("database", &endpoint.database),
            ("client_encoding", "UTF8"),
            ("TimeZone", "UTC"),
            ("application_name", "Ferrule"),
        ];
        let configured = endpoint.session.iter().map(|(name, value)| (*name, value.as_str()));
        client.send(|out| frontend::startup_message(fixed.into_iter().chain(configured), out))?;
        client.authenticate(endpoint.user.as_bytes(), endpoint.password.as_bytes())?;
        client.stream.mark_logged_in();
        Ok(client)
    }

    fn authenticate(&mut self, user: &[u8], password: &[u8]) -> SqlResult<()> {
        // While this is set, the server has yet to prove that it knows the password too.
        let mut scram = None;
        loop {
            match (self.next_message()?, &mut scram) {
                (Message::AuthenticationCleartextPassword, None) => {
                    self.send(|out| frontend::password_message(password, out))?;
                }
                (Message::AuthenticationMd5Password(body), None) => {
                    let hash = md5_hash(user, password, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (Message::AuthenticationSasl(_), None) => {
                    let exchange = ScramSha256::new(password, ChannelBinding::unsupported());
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out))?;
                    scram = Some(exchange);
                }
                (Message::AuthenticationSaslContinue(body), Some(exchange)) => {
                    exchange.update(body.data())?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out))?;
                }
                (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                    exchange.finish(body.data())?;
                    scram = None;
                }
                (Message::BackendKeyData(body), None) => self.announced_pid = body.process_id(),
                (Message::AuthenticationOk | Message::ParameterStatus(_) | Message::NoticeResponse(_), None) => {}
                (Message::ReadyForQuery(_), None) => return Ok(()),
                (Message::ErrorResponse(body), _) => return Err(errors::parse(&body, Sent::OnlySql)),
                _ => return Err(SqlError::fatal("PostgreSQL asks for a login that is not by password")),
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> SqlResult<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(encoding_error)?;
        self.stream.write(&out)
    }

    /// Sends a pipeline of statements, and returns how many rows the last one matched.
    fn sync(&mut self, mut statements: BytesMut, sent: Sent) -> SqlResult<u64> {
        frontend::sync(&mut statements);
        self.stream.write(&statements)?;
        Ok(self.read_results(sent)?.count)
    }

    /// The length of the next message, with its type. Its header must have been read.
    #[inline]
    fn message_len(&self) -> usize {
        let stated = self.stream.unread[1..HEADER_BYTES].iter().fold(0usize, |len, byte| len << 8 | usize::from(*byte));
        stated.saturating_add(1).max(HEADER_BYTES)
    }

    /// Whether every whole message that had come by the last read has been taken.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.stream.is_drained
            && (self.stream.unread.len() < HEADER_BYTES || self.stream.unread.len() < self.message_len())
    }

    /// Sends a query, whose answer the caller reads message by message.
    pub fn send_query(&mut self, sql: &str) -> SqlResult<()> {
        if !self.held_back.is_empty() {
            self.execute(&[])?;
        }
        self.send(|out| frontend::query(sql, out))
    }

    pub fn send_copy_data(&mut self, data: &[u8]) -> SqlResult<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out)))
    }

    /// Notes that the server was just asked for a reply, in a replication stream that may otherwise stay silent.
    /// `try_read` then fails if none comes and the server is not busy with this session.
    pub fn expect_answer(&mut self) {
        self.stream.is_answer_due = true;
    }

    /// Returns the next message's type and body, or `None` after a silence of at most `wait`.
    /// The connection cannot be used after an error.
    #[inline]
    pub fn try_read(&mut self, wait: Duration) -> SqlResult<Option<(u8, BytesMut)>> {
        if !self.stream.try_fill(HEADER_BYTES, wait)? || !self.stream.try_fill(self.message_len(), wait)? {
            return Ok(None);
        }
        let mut message = self.stream.unread.split_to(self.message_len());
        if message[0] == ERROR
            && let Some(Message::ErrorResponse(body)) = Message::parse(&mut message)?
        {
            return Err(errors::parse(&body, Sent::OnlySql));
        }
        let kind = message[0];
        self.is_replicating |= kind == COPY_BOTH;
        self.stream.is_answer_due = !self.is_replicating;
        message.advance(HEADER_BYTES);
        Ok(Some((kind, message)))
    }

    /// Works like `try_read`, but waits as long as for the answer to a query.
    pub fn read(&mut self) -> SqlResult<(u8, BytesMut)> {
        self.await_message()?;
        Ok(self.try_read(Duration::ZERO)?.expect("the message is there"))
    }

    fn await_message(&mut self) -> SqlResult<()> {
        self.stream.fill(HEADER_BYTES)?;
        self.stream.fill(self.message_len())
    }

    fn next_message(&mut self) -> SqlResult<Message> {
        self.await_message()?;
        Message::parse(&mut self.stream.unread)?.ok_or_else(|| SqlError::protocol("a message is cut short"))
    }

    fn read_results(&mut self, sent: Sent) -> SqlResult<Results> {
        let mut results = Results::default();
        let mut failure = None;
        loop {
            let message = match (self.next_message(), &failure) {
                // The server has said why before it closed the connection.
                (Err(_), Some(SqlError { message, .. })) => return Err(SqlError::new(Fault::Outage, message)),
                (message, _) => message?,
            };
            match message {
                Message::DataRow(body) => {
                    let text = |range: Range<usize>| String::from_utf8_lossy(&body.buffer()[range]).into_owned();
                    results.rows.push(body.ranges().map(|range| Ok(range.map(text))).collect()?);
                }
                Message::CommandComplete(body) => {
                    results.count = body.tag()?.rsplit(' ').next().and_then(|last| last.parse().ok()).unwrap_or(0);
                }
                Message::ErrorResponse(body) if failure.is_none() => failure = Some(errors::parse(&body, sent)),
                Message::ReadyForQuery(_) => return failure.map_or(Ok(results), Err),
                _ => {}
            }
        }
    }
}

impl Drop for PostgresClient {
    fn drop(&mut self) {
        let mut goodbye = BytesMut::new();
        frontend::terminate(&mut goodbye);
        let _ = self.stream.write(&goodbye);
    }
}

fn write_statement(Statement { sql, arrays }: &Statement<'_>, out: &mut BytesMut) -> std::io::Result<()> {
    frontend::parse("", sql, arrays.iter().map(|_| TEXT_ARRAY), out)?;
    let write_array = |texts: &Vec<Option<&str>>, out: &mut BytesMut| {
        let write_text = |text: &Option<&str>, out: &mut BytesMut| {
            let Some(text) = text else { return Ok(IsNull::Yes) };
            out.extend_from_slice(text.as_bytes());
            Ok(IsNull::No)
        };
        array_to_sql([ArrayDimension { len: texts.len() as i32, lower_bound: 1 }], TEXT, texts, write_text, out)?;
        Ok(IsNull::No)
    };
    frontend::bind("", "", [BINARY], arrays, write_array, [], out)
        .map_err(|_| std::io::Error::other("it is too large"))?;
    frontend::execute("", 0, out)
}

impl Client for PostgresClient {
    fn query(&mut self, sql: &str) -> SqlResult<Vec<Row>> {
        self.send_query(sql)?;
        Ok(self.read_results(Sent::OnlySql)?.rows)
    }

    fn execute(&mut self, statements: &[Statement<'_>]) -> SqlResult<u64> {
        // A commit runs deferred triggers, whose errors may quote a row.
        let has_values = statements.iter().any(|statement| !statement.arrays.is_empty() || statement.sql == "COMMIT");
        let sent = if has_values { Sent::RowValues } else { Sent::OnlySql };
        let mut out = std::mem::take(&mut self.held_back);
        let mut pipelined = 0;
        for statement in statements {
            let start = out.len();
            write_statement(statement, &mut out).map_err(encoding_error)?;
            if pipelined == PIPELINED_STATEMENTS || (pipelined > 0 && out.len() > PIPELINED_BYTES) {
                self.sync(out.split_to(start), sent)?;
                pipelined = 0;
            }
            pipelined += 1;
        }
        if out.is_empty() { Ok(0) } else { self.sync(out, sent) }
    }

    fn execute_with_next(&mut self, statements: &[Statement<'_>]) -> SqlResult<()> {
        statements.iter().try_for_each(|one| write_statement(one, &mut self.held_back)).map_err(encoding_error)
    }
}
