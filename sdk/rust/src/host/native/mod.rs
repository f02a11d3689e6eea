//! In a native test, a fake host serves the host calls. Each test thread has its own.

mod bulk;
pub(crate) mod kafka;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use ferrule_model::Error;
use ferrule_model::odbc::{Datum, Fault, Form, OdbcError, Target};
use ferrule_model::plugin::{Part, Position, Progress, RegisteredSchema};

pub(crate) use self::bulk::{ScratchFile, requests, sign, start_request, zstd};
use super::files::{FileStatus, Mode};
use super::http::{Request, Response};
use super::runtime::Level;
use super::tcp::TlsOptions;
use super::types::{IoError, IoErrorKind, IoResult, parse_json};

pub(crate) const GROUP: &str = "connect-test";
const NO_TLS: &str = "TLS is done by the worker, so a native test cannot use it";

#[derive(Default)]
pub(crate) struct FakeHost {
    pub(crate) positions: BTreeMap<String, Position>,
    pub(crate) counters: BTreeMap<String, u64>,
    pub(crate) topic_identities: BTreeMap<String, String>,
    /// The id of each is one more than its index.
    pub(crate) schemas: Vec<RegisteredSchema>,
    pub(crate) http: Option<HttpHandler>,
    pub(crate) tcp: Option<Box<dyn FnMut() -> Peer>>,
    /// The requests that were answered, but not yet taken.
    responses: BTreeMap<u64, IoResult<Response>>,
    last_request: u64,
    /// This is the monotonic clock, which moves only when the plugin waits.
    waited_ms: u64,
}

type HttpHandler = Box<dyn FnMut(&Request) -> Response>;
pub(crate) type Peer = Box<dyn FnMut(&[u8]) -> Vec<u8>>;

thread_local! {
    pub(crate) static FAKE_HOST: RefCell<FakeHost> = RefCell::default();
}

/// Sorts a partition's members, so that equal partitions have equal text.
pub(crate) fn canonical(partition: &str) -> Result<String, Error> {
    let mut partition = parse_json(partition)?;
    partition.sort_all_objects();
    Ok(partition.to_string())
}

pub(crate) fn position(partition: &str) -> Result<Option<Position>, Error> {
    let partition = canonical(partition)?;
    Ok(FAKE_HOST.with_borrow(|host| host.positions.get(&partition).cloned()))
}

pub(crate) fn take_deliveries() -> Vec<(String, String, i64)> {
    Vec::new()
}

/// In a native test, no name has such records.
pub(crate) mod dns {
    use super::IoResult;

    pub(crate) fn services(_name: &str, _timeout_ms: u32) -> IoResult<Vec<(String, u16)>> {
        Ok(Vec::new())
    }

    pub(crate) fn texts(_name: &str, _timeout_ms: u32) -> IoResult<Vec<String>> {
        Ok(Vec::new())
    }
}

pub(crate) fn group() -> Option<String> {
    Some(GROUP.into())
}

pub(crate) fn topic_identity(topic: &str) -> Option<String> {
    FAKE_HOST.with_borrow(|host| host.topic_identities.get(topic).cloned())
}

/// In a native test, every topic has one partition.
pub(crate) fn partition_count(_: &str) -> Option<u32> {
    Some(1)
}

/// In a native test, every schema is registered, and there are no subjects.
pub(crate) fn writer_schema(_: &str, _: Option<&str>, format: &str, text: &str) -> Result<RegisteredSchema, Error> {
    FAKE_HOST.with_borrow_mut(|host| {
        if let Some(known) = host.schemas.iter().find(|known| known.text == text) {
            return Ok(known.clone());
        }
        let id = host.schemas.len() as i64 + 1;
        let schema = RegisteredSchema { id, format: format.into(), text: text.into(), ..Default::default() };
        Ok(host.schemas.push_mut(schema).clone())
    })
}

pub(crate) fn by_id(id: i64) -> Result<RegisteredSchema, Error> {
    let known = FAKE_HOST.with_borrow(|host| host.schemas.iter().find(|known| known.id == id).cloned());
    known.ok_or_else(|| Error::bad_record(format!("Schema Registry has no schema {id}")))
}

pub(crate) fn reader_schema(_: &str, _: Option<&str>, id: i64) -> Result<RegisteredSchema, Error> {
    by_id(id)
}

pub(crate) fn log(level: Level, message: &str) {
    eprintln!("{level:?}: {message}");
}

pub(crate) fn count(name: &str, amount: u64) {
    FAKE_HOST.with_borrow_mut(|host| *host.counters.entry(name.into()).or_default() += amount);
}

pub(crate) fn set_gauge(name: &str, subject: &str, value: f64) {
    eprintln!("{name} of {subject}: {value}");
}

pub(crate) fn report_part(part: Part) {
    eprintln!("{part:?}");
}

pub(crate) fn report(progress: Progress) {
    eprintln!("{progress:?}");
}

pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

pub(crate) fn monotonic_ns() -> u64 {
    FAKE_HOST.with_borrow(|host| host.waited_ms * 1_000_000)
}

pub(crate) fn wait(ms: u32) {
    FAKE_HOST.with_borrow_mut(|host| host.waited_ms += u64::from(ms));
}

pub(crate) fn retry_after(ms: u32) {
    wait(ms);
}

pub(crate) fn is_stopping() -> bool {
    false
}

pub(crate) fn read_key_store(_store: &[u8], _password: Option<&str>, _identity: bool) -> io::Result<String> {
    Err(io::Error::other(NO_TLS))
}

pub(crate) fn send(request: &Request, _timeout_ms: u32) -> IoResult<Response> {
    let response = FAKE_HOST.with_borrow_mut(|host| host.http.as_mut().map(|answer| answer(request)));
    response.ok_or_else(|| io::Error::other("call testing::serve_http first").into())
}

impl From<io::Error> for IoError {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => IoErrorKind::NotFound,
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => IoErrorKind::TimedOut,
            io::ErrorKind::Other | io::ErrorKind::PermissionDenied => IoErrorKind::Other,
            _ => IoErrorKind::Unavailable,
        };
        Self { kind, message: error.to_string() }
    }
}

pub(crate) struct File(std::fs::File);

impl File {
    pub(crate) fn open(path: &str, mode: Mode) -> io::Result<Self> {
        let append = mode == Mode::Append;
        std::fs::File::options().read(true).append(append).create(append).open(path).map(Self)
    }

    pub(crate) fn read(&self, position: u64, len: u32) -> io::Result<Vec<u8>> {
        let mut data = vec![0; self.status()?.size.saturating_sub(position).min(len.into()) as usize];
        self.0.read_exact_at(&mut data, position)?;
        Ok(data)
    }

    pub(crate) fn append(&self, data: &[u8], if_size: Option<u64>) -> io::Result<bool> {
        let size = self.status()?.size;
        if if_size.is_some_and(|expected| expected != size) {
            return Ok(false);
        }
        (&self.0).write_all(data)?;
        Ok(true)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    pub(crate) fn status(&self) -> io::Result<FileStatus> {
        self.0.metadata().map(file_status)
    }
}

fn file_status(metadata: std::fs::Metadata) -> FileStatus {
    FileStatus { size: metadata.len(), identity: (metadata.dev(), metadata.ino()) }
}

pub(crate) fn status(path: &str) -> io::Result<FileStatus> {
    std::fs::metadata(path).map(file_status)
}

pub(crate) fn wait_for_change(_path: &str, timeout_ms: u32) -> io::Result<()> {
    wait(timeout_ms);
    Ok(())
}

pub(crate) mod console {
    use std::io::{self, Write};

    /// A test has no input.
    pub(crate) fn read(_timeout_ms: u32) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    pub(crate) fn write(data: &[u8]) -> io::Result<()> {
        io::stdout().write_all(data)
    }
}

/// In a native test, every flush is the last.
pub(crate) mod sink_control {
    use crate::sink_control::FlushReason;

    pub(crate) fn reason() -> FlushReason {
        FlushReason::Ending
    }

    pub(crate) fn request_flush(_within_ms: u32) {}

    pub(crate) fn request_restart(_note: &str) {}

    pub(crate) fn restart_note() -> Option<String> {
        None
    }
}

pub(crate) mod readers {
    use ferrule_model::Error;

    use crate::host::types::Answer;

    const NO_READERS: &str = "readers are run by the worker, so a native test cannot use them";

    pub(crate) fn open(_count: u32) -> Result<(), Error> {
        Err(Error::fatal(NO_READERS))
    }

    pub(crate) fn ask(_reader: u32, _order: &[u8], _max_records: u32) -> Result<(), Error> {
        Err(Error::fatal(NO_READERS))
    }

    pub(crate) fn take(_timeout_ms: u32) -> Result<Option<Answer>, Error> {
        Err(Error::fatal(NO_READERS))
    }

    pub(crate) fn close() {}
}

pub(crate) enum Connection {
    Real(TcpStream),
    /// `unread` holds the bytes that the test's peer has sent, and the plugin has not yet read.
    Served {
        peer: RefCell<Peer>,
        unread: RefCell<Vec<u8>>,
    },
}

impl Connection {
    pub(crate) fn connect(host: &str, port: u16, _timeout_ms: u32) -> io::Result<Self> {
        let Some(mut peer) = FAKE_HOST.with_borrow_mut(|fake| fake.tcp.as_mut().map(|accept| accept())) else {
            return TcpStream::connect((host, port)).map(Self::Real);
        };
        let greeting = peer(&[]);
        Ok(Self::Served { peer: peer.into(), unread: greeting.into() })
    }

    pub(crate) fn start_tls(&self, _options: &TlsOptions, _timeout_ms: u32) -> io::Result<()> {
        Err(io::Error::other(NO_TLS))
    }

    pub(crate) fn read(&self, len: u32, timeout_ms: u32) -> io::Result<Vec<u8>> {
        let mut stream = match self {
            Self::Real(stream) => stream,
            Self::Served { unread, .. } => {
                let mut unread = unread.borrow_mut();
                let len = unread.len().min(len as usize);
                return Ok(unread.drain(..len).collect());
            }
        };
        stream.set_read_timeout(Some(Duration::from_millis(timeout_ms.max(1).into())))?;
        let mut data = vec![0; len as usize];
        let len = stream.read(&mut data)?;
        data.truncate(len);
        Ok(data)
    }

    pub(crate) fn write(&self, data: &[u8], _timeout_ms: u32) -> io::Result<()> {
        match self {
            Self::Real(stream) => (&*stream).write_all(data),
            Self::Served { peer, unread } => {
                let response = peer.borrow_mut()(data);
                unread.borrow_mut().write_all(&response)
            }
        }
    }
}

/// A native test cannot open a session, so this type has no values.
pub(crate) enum Session {}

impl Session {
    pub(crate) fn connect(_: &Target, _: u32) -> Result<Self, OdbcError> {
        Err(OdbcError::new(Fault::Setup, "ODBC is done by the worker, so a native test cannot use it"))
    }

    pub(crate) fn execute(&self, _: &str, _: &[Datum], _: u32) -> Result<u64, OdbcError> {
        match *self {}
    }

    pub(crate) fn query(&self, _: &str, _: &[Datum], _: &[Form], _: u32) -> Result<(), OdbcError> {
        match *self {}
    }

    pub(crate) fn fetch(&self, _: u32, _: u32, _: u32) -> Result<Vec<Datum>, OdbcError> {
        match *self {}
    }

    pub(crate) fn begin(&self, _: u32) -> Result<(), OdbcError> {
        match *self {}
    }

    pub(crate) fn end(&self, _: bool, _: u32) -> Result<(), OdbcError> {
        match *self {}
    }
}
