//! One connection, which has at most one command under way. It cannot be used again after an error that has no code.

use std::rc::Rc;

use ferrule_lib_bson::{Document, Item, Raw};
use ferrule_sdk::prelude::*;
use ferrule_sdk::tcp;

use super::endpoint::{Endpoint, Host};
use super::error::{MongoError, MongoResult};

const OP_MSG: u32 = 2013;
/// A message starts with its length, two ids, its kind, its flags, and the kind of its first section.
const HEADER_BYTES: usize = 21;
const HAS_CHECKSUM: u8 = 1;
const MAX_MESSAGE_BYTES: usize = 48_000_000;
const READ_BYTES: usize = 1 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// After each silence of this length, another connection checks that the server is there.
const PROBE_INTERVAL: Duration = Duration::from_secs(7);

/// The answer to a command that has succeeded.
pub struct Reply(Vec<u8>);

impl Reply {
    pub fn body(&self) -> Raw<'_> {
        Raw::new(&self.0[HEADER_BYTES..]).unwrap_or(Raw::EMPTY)
    }

    /// Returns the newest time that the server knows of.
    pub fn cluster_time(&self) -> Option<u64> {
        self.body().nested("$clusterTime").get("clusterTime").and_then(Item::timestamp)
    }
}

pub struct Connection {
    tcp: tcp::Connection,
    pub(super) endpoint: Rc<Endpoint>,
    pub(super) host: Host,
    /// What each command says about the members that may answer it.
    pub(super) read_preference: Option<Document>,
    unread: Vec<u8>,
    /// When the server last sent anything, or was sent a command.
    silent_since: Duration,
    probed_at: Duration,
    /// Until the server has answered once, a silence ends at the connect timeout.
    has_answered: bool,
}

impl Connection {
    pub(super) fn open(endpoint: &Rc<Endpoint>, host: &Host) -> MongoResult<Self> {
        let mut tcp = tcp::Connection::connect(&host.0, host.1, endpoint.connect_timeout)?;
        if endpoint.uses_tls {
            tcp.start_tls(endpoint.tls.clone(), endpoint.connect_timeout)?;
        }
        Ok(Self {
            tcp,
            endpoint: endpoint.clone(),
            host: host.clone(),
            read_preference: None,
            unread: Vec::new(),
            silent_since: Duration::ZERO,
            probed_at: Duration::ZERO,
            has_answered: false,
        })
    }

    pub fn run(&mut self, database: &str, command: Document) -> MongoResult<Reply> {
        self.send(database, command, None)?;
        self.receive()
    }

    /// Describes the server. Every version takes this name of the command.
    pub fn hello(&mut self) -> MongoResult<Reply> {
        self.run("admin", Document::of("isMaster", 1))
    }

    /// `sequence` is a further member of the command: its name, and its documents one after another.
    pub fn send(&mut self, database: &str, command: Document, sequence: Option<(&str, &[u8])>) -> MongoResult<()> {
        let mut command = command.with("$db", database);
        command.extend(self.read_preference.clone().map(|preference| ("$readPreference".into(), preference.into())));
        let mut message = [0, 0, 0, OP_MSG, 0].map(u32::to_le_bytes).concat();
        message.push(0);
        command.write(&mut message).map_err(Error::from)?;
        if let Some((name, documents)) = sequence {
            message.push(1);
            message.extend(((4 + name.len() + 1 + documents.len()) as u32).to_le_bytes());
            message.extend([name.as_bytes(), &[0], documents].concat());
        }
        let len = message.len() as u32;
        message[..4].copy_from_slice(&len.to_le_bytes());
        message.chunks(READ_BYTES).try_for_each(|chunk| self.tcp.write(chunk, WRITE_TIMEOUT))?;
        self.silent_since = runtime::monotonic();
        Ok(())
    }

    pub fn receive(&mut self) -> MongoResult<Reply> {
        loop {
            if let Some(reply) = self.try_receive(PROBE_INTERVAL)? {
                return Ok(reply);
            }
            if runtime::is_stopping() {
                return Err(self.outage("did not answer in time"));
            }
        }
    }

    /// Returns `None` after a silence of at most `wait`, or when the worker interrupts.
    pub fn try_receive(&mut self, wait: Duration) -> MongoResult<Option<Reply>> {
        while let missing @ 1.. = self.message_len()? - self.unread.len() {
            let wait = wait.min(self.silence_limit().unwrap_or(wait)).min(PROBE_INTERVAL);
            let wanted = if self.unread.is_empty() { READ_BYTES } else { missing.min(READ_BYTES) };
            match self.tcp.read(wanted as u32, wait)? {
                None => return self.check_silence().map(|()| None),
                Some(bytes) if bytes.is_empty() => return Err(self.outage("closed the connection")),
                Some(bytes) if self.unread.is_empty() => self.unread = bytes,
                Some(bytes) => {
                    self.unread.reserve_exact(missing);
                    self.unread.extend(bytes);
                }
            }
            self.silent_since = runtime::monotonic();
        }
        self.has_answered = true;
        parse(std::mem::take(&mut self.unread)).map(Some)
    }

    /// The result is at least the number of unread bytes.
    fn message_len(&self) -> MongoResult<usize> {
        let Some(len) = self.unread.first_chunk().map(|len| u32::from_le_bytes(*len) as usize) else {
            return Ok(HEADER_BYTES);
        };
        if !(HEADER_BYTES.max(self.unread.len())..=MAX_MESSAGE_BYTES).contains(&len) {
            return Err(MongoError::protocol(format!("a message of {len} bytes")));
        }
        Ok(len)
    }

    fn silence_limit(&self) -> Option<Duration> {
        if self.has_answered { self.endpoint.socket_timeout } else { Some(self.endpoint.connect_timeout) }
    }

    fn check_silence(&mut self) -> MongoResult<()> {
        let now = runtime::monotonic();
        let silence = now - self.silent_since;
        if self.silence_limit().is_some_and(|limit| silence >= limit) {
            return Err(self.outage(&format!("has been silent for {} s, which is the time limit", silence.as_secs())));
        }
        if self.has_answered && now >= self.silent_since.max(self.probed_at) + PROBE_INTERVAL {
            if Self::open(&self.endpoint, &self.host).and_then(|mut probe| probe.hello()).is_err() {
                return Err(
                    self.outage(&format!("has been silent for {} s, and answers no new connection", silence.as_secs()))
                );
            }
            self.probed_at = runtime::monotonic();
        }
        Ok(())
    }

    fn outage(&self, what: &str) -> MongoError {
        Error::retriable(format!("{}:{} {what}", self.host.0, self.host.1)).into()
    }
}

fn parse(mut message: Vec<u8>) -> MongoResult<Reply> {
    if message[12..16] != OP_MSG.to_le_bytes() {
        return Err(MongoError::protocol("a message of an unknown kind"));
    }
    if message[16] & HAS_CHECKSUM != 0 {
        message.truncate(HEADER_BYTES.max(message.len() - 4));
    }
    let body = Raw::new(&message[HEADER_BYTES..])?;
    if body.integer("ok") == Some(1) || body.is_true("ok") {
        Ok(Reply(message))
    } else {
        Err(MongoError::from_server(body))
    }
}

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::serve_tcp;

    use super::*;

    #[test]
    fn damaged_answers_are_errors_or_replies() {
        let body = Document::of("ok", 1.0).with("text", "words").to_bytes().unwrap();
        let header = [(HEADER_BYTES + body.len()) as u32, 0, 0, OP_MSG, 0].map(u32::to_le_bytes).concat();
        let whole = [&header[..], &[0], &body].concat();
        let endpoint = Rc::new(Endpoint::parse("mongodb://h").unwrap());
        let ask = |answer: Vec<u8>| {
            serve_tcp(move || {
                let answer = answer.clone();
                move |written: &[u8]| if written.is_empty() { Vec::new() } else { answer.clone() }
            });
            let mut connection = Connection::open(&endpoint, &endpoint.seeds[0]).unwrap();
            connection.send("admin", Document::of("ping", 1), None).unwrap();
            connection
                .try_receive(Duration::ZERO)
                .ok()
                .flatten()
                .map(|reply| reply.body().text("text").map(String::from))
        };
        assert_eq!(ask(whole.clone()), Some(Some("words".into())));
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..2000 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            refused += usize::from(ask(damaged).is_none());
        }
        assert!(refused > 500);
    }
}
