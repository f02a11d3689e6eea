//! A connection that is read in whole messages.

use std::time::Duration;

use bytes::BytesMut;
use ferrule_sdk::runtime;
use ferrule_sdk::tcp::Connection;

use super::{Fault, SqlError, SqlResult, Tls};

/// Until the login, the peer may be anything.
const MAX_GREETING_BYTES: usize = 1 << 20;
/// The limit of both protocols.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
const READ_BYTES: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub login: Duration,
    /// How long the server may be silent after a statement.
    pub query: Duration,
}

pub struct Stream {
    connection: Connection,
    address: String,
    timeouts: Timeouts,
    is_logged_in: bool,
    pub unread: BytesMut,
    pub is_encrypted: bool,
    /// The last read took all that had come.
    pub is_drained: bool,
}

impl Stream {
    pub fn connect(host: &str, port: u16, timeouts: Timeouts) -> SqlResult<Self> {
        let (connection, address) = (Connection::connect(host, port, timeouts.login)?, format!("{host}:{port}"));
        Ok(Self {
            connection,
            address,
            timeouts,
            is_logged_in: false,
            unread: BytesMut::new(),
            is_encrypted: false,
            is_drained: false,
        })
    }

    pub fn logged_in(&mut self) {
        self.is_logged_in = true;
    }

    fn timeout(&self) -> Duration {
        if self.is_logged_in { self.timeouts.query } else { self.timeouts.login }
    }

    fn outage(&self, what: &str) -> SqlError {
        SqlError::new(Fault::Outage, format!("{} {what}", self.address))
    }

    /// Reads until this many bytes are unread. False after a silence of `wait`, or when the worker has news.
    #[inline(always)]
    pub fn try_fill(&mut self, len: usize, wait: Duration) -> SqlResult<bool> {
        if self.unread.len() >= len { Ok(true) } else { self.read_up_to(len, wait) }
    }

    fn read_up_to(&mut self, len: usize, wait: Duration) -> SqlResult<bool> {
        while self.unread.len() < len {
            if len > if self.is_logged_in { MAX_MESSAGE_BYTES } else { MAX_GREETING_BYTES } {
                return Err(SqlError::protocol(format!("a message of {len} bytes")));
            }
            match self.connection.read(READ_BYTES, wait)? {
                Some(bytes) if bytes.is_empty() => return Err(self.outage("closed the connection")),
                Some(bytes) => {
                    self.is_drained = bytes.len() < READ_BYTES as usize;
                    self.unread.extend_from_slice(&bytes);
                }
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// As `try_fill`, but only a stop or the time limit ends it early.
    pub fn fill(&mut self, len: usize) -> SqlResult<()> {
        let mut silent_since = None;
        while self.unread.len() < len {
            let (before, asked) = (self.unread.len(), runtime::monotonic());
            let deadline = *silent_since.get_or_insert(asked) + self.timeout();
            if asked >= deadline || runtime::is_stopping() {
                return Err(self.outage("did not answer in time"));
            }
            self.try_fill(len, deadline - asked)?;
            silent_since = silent_since.filter(|_| self.unread.len() == before);
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> SqlResult<()> {
        Ok(self.connection.write(bytes, self.timeout())?)
    }

    /// Takes the server's word on whether it offers TLS, and says whether to start it.
    pub fn agree_on_tls(&self, tls: &Tls, is_offered: bool) -> SqlResult<bool> {
        if tls.is_required && !is_offered {
            return Err(SqlError::new(
                Fault::Other,
                format!("{} offers no TLS, which the config requires", self.address),
            ));
        }
        Ok(is_offered && tls.is_wanted)
    }

    pub fn start_tls(&mut self, tls: &Tls) -> SqlResult<()> {
        // They would be taken for bytes that came encrypted.
        if !self.unread.is_empty() {
            return Err(SqlError::protocol("bytes came before the TLS handshake"));
        }
        self.connection.start_tls(tls.options()?, self.timeout())?;
        self.is_encrypted = true;
        Ok(())
    }
}
