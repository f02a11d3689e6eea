//! A buffered connection that notices when the server has gone silent.

use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use ferrule_sdk::runtime::{self, Level, Progress};
use ferrule_sdk::tcp::Connection;

use crate::endpoint::{Host, Timeouts};
use crate::error::{Fault, SqlError, SqlResult};
use crate::tls::Tls;
use crate::watch::{self, Activity, Session};

/// Until the login the peer may be anything, so its messages get a small limit.
const MAX_GREETING_BYTES: usize = 1 << 20;
/// The limit of both protocols.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
const READ_BYTES: u32 = 256 << 10;
const WRITE_BYTES: usize = 256 << 10;
/// The limit for writing `WRITE_BYTES`. A write that has timed out cannot be resumed, so the server is not probed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// After each silence of this length, the server is asked what the session is doing. A source and then its sink may
/// each take this long to notice one outage. It must exceed the five seconds between MySQL's heartbeats.
const PROBE_INTERVAL: Duration = Duration::from_secs(7);
/// An answer may have been on its way when the server called the session idle, and gets this long to arrive.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// A time in which an answer was due and nothing came.
struct Silence {
    since: Duration,
    next_check: Duration,
    /// What the server last said of the session.
    activity: Option<Activity>,
}

pub struct Stream {
    connection: Connection,
    pub host: Host,
    address: String,
    timeouts: Timeouts,
    is_logged_in: bool,
    session: Option<Rc<dyn Session>>,
    silence: Option<Silence>,
    reports_waits: bool,
    is_abandoned: bool,
    /// This is false while the server may have nothing to say, as in a replication stream.
    pub is_answer_due: bool,
    pub unread: BytesMut,
    pub is_encrypted: bool,
    /// Whether the last read took all that had come.
    pub is_drained: bool,
}

impl Drop for Stream {
    /// If another connection to the host has just died, this one's goodbye may not arrive either.
    fn drop(&mut self) {
        if let Some(session) = self.session.take().filter(|_| watch::has_abandoned(&self.host)) {
            watch::abandon(session);
        }
    }
}

impl Stream {
    pub fn connect((host, port): &Host, timeouts: Timeouts) -> SqlResult<Self> {
        Ok(Self {
            connection: Connection::connect(host, *port, timeouts.login)?,
            host: (host.clone(), *port),
            address: format!("{host}:{port}"),
            timeouts,
            is_logged_in: false,
            session: None,
            silence: None,
            reports_waits: false,
            is_abandoned: false,
            is_answer_due: true,
            unread: BytesMut::new(),
            is_encrypted: false,
            is_drained: false,
        })
    }

    /// Makes the stream report a long wait as the task's phase.
    pub fn reporting_waits(mut self) -> Self {
        self.reports_waits = true;
        self
    }

    pub fn mark_logged_in(&mut self) {
        self.is_logged_in = true;
    }

    /// From now on, the server is asked about this session when it is silent.
    pub fn watch(&mut self, session: Rc<dyn Session>) {
        self.session = Some(session);
    }

    fn timeout(&self) -> Duration {
        if self.is_logged_in { self.timeouts.query } else { self.timeouts.login }
    }

    fn outage(&self, what: &str) -> SqlError {
        SqlError::new(Fault::Outage, format!("{} {what}", self.address))
    }

    /// Reads until this many bytes are unread. Returns false after a silence of at most `wait`, or when the worker
    /// interrupts.
    #[inline(always)]
    pub fn try_fill(&mut self, len: usize, wait: Duration) -> SqlResult<bool> {
        if self.unread.len() >= len { Ok(true) } else { self.read_up_to(len, wait) }
    }

    fn read_up_to(&mut self, len: usize, wait: Duration) -> SqlResult<bool> {
        while self.unread.len() < len {
            let limit = if self.is_logged_in { MAX_MESSAGE_BYTES } else { MAX_GREETING_BYTES };
            if len > limit {
                return Err(SqlError::protocol(format!("a message of {len} bytes")));
            }
            if self.is_abandoned {
                return Err(self.outage("was given up"));
            }
            let asked = runtime::monotonic();
            let until_check = self.silence.as_ref().map(|silence| silence.next_check.saturating_sub(asked));
            let first_check = PROBE_INTERVAL.min(self.timeout());
            let wait = if self.is_answer_due { wait.min(until_check.unwrap_or(first_check)) } else { wait };
            match self.connection.read(READ_BYTES, wait)? {
                Some(bytes) if bytes.is_empty() => return Err(self.outage("closed the connection")),
                Some(bytes) => {
                    self.is_drained = bytes.len() < READ_BYTES as usize;
                    self.unread.extend_from_slice(&bytes);
                    self.end_silence();
                }
                None if self.is_answer_due => {
                    self.silence.get_or_insert(Silence {
                        since: asked,
                        next_check: asked + first_check,
                        activity: None,
                    });
                    self.check_silence()?;
                    return Ok(false);
                }
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    fn end_silence(&mut self) {
        if self.silence.take().is_some_and(|silence| silence.activity.is_some()) {
            self.report("writing");
        }
    }

    fn report(&self, phase: &str) {
        if self.reports_waits {
            runtime::report(Progress { phase: phase.into(), ..Progress::default() });
        }
    }

    fn abandon(&mut self) {
        self.is_abandoned = true;
        self.end_silence();
        if let Some(session) = self.session.take() {
            watch::abandon(session);
        }
    }

    fn check_silence(&mut self) -> SqlResult<()> {
        let now = runtime::monotonic();
        let due = self.silence.as_ref().filter(|silence| now >= silence.next_check);
        let Some(&Silence { since, activity: earlier, .. }) = due else { return Ok(()) };
        let seconds = (now - since).as_secs();
        let deadline = since + self.timeout();
        let cause = match earlier {
            Some(Activity::Idle) => Some(", and the server is not working for this connection"),
            Some(Activity::Unreachable) => Some(", nor does it answer a new connection"),
            _ => (now >= deadline).then_some(", which is the time limit"),
        };
        if let Some(cause) = cause {
            self.abandon();
            return Err(self.outage(&format!("did not answer in time: it has been silent for {seconds} s{cause}")));
        }
        let activity = self.session.as_deref().map(Activity::of);
        let (phase, pause) = match activity {
            Some(Activity::Idle | Activity::Unreachable) => ("no_answer", GRACE_PERIOD),
            Some(Activity::WaitingForLock) => ("waiting_for_lock", PROBE_INTERVAL),
            Some(Activity::Working) => ("slow_statement", PROBE_INTERVAL),
            Some(Activity::Unknown) | None => ("no_answer", PROBE_INTERVAL),
        };
        if activity != earlier {
            runtime::log(Level::Warn, format!("{} has been silent for {seconds} s: {phase}", self.address));
            self.report(phase);
        }
        self.silence = Some(Silence { since, next_check: deadline.min(runtime::monotonic() + pause), activity });
        Ok(())
    }

    /// Works like `try_fill`, but only a stop, a dead connection or the time limit ends it early.
    pub fn fill(&mut self, len: usize) -> SqlResult<()> {
        self.is_answer_due = true;
        while self.unread.len() < len {
            if runtime::is_stopping() {
                return Err(self.outage("did not answer in time"));
            }
            self.read_up_to(len, Timeouts::UNLIMITED)?;
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> SqlResult<()> {
        if self.is_abandoned {
            return Err(self.outage("was given up"));
        }
        let timeout = self.timeout().min(WRITE_TIMEOUT);
        for chunk in bytes.chunks(WRITE_BYTES) {
            if let Err(error) = self.connection.write(chunk, timeout) {
                self.abandon();
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Returns whether to start TLS. Fails if TLS is required and the server does not offer it.
    pub fn agree_on_tls(&self, tls: &Tls, is_offered: bool) -> SqlResult<bool> {
        if tls.is_required && !is_offered {
            return Err(SqlError::fatal(format!("{} offers no TLS, which the config requires", self.address)));
        }
        Ok(is_offered && tls.is_wanted)
    }

    pub fn start_tls(&mut self, tls: &Tls) -> SqlResult<()> {
        // Unread bytes would be mistaken for bytes that came encrypted.
        if !self.unread.is_empty() {
            return Err(SqlError::protocol("bytes came before the TLS handshake"));
        }
        self.connection.start_tls(tls.options()?, self.timeout())?;
        self.is_encrypted = true;
        Ok(())
    }
}
