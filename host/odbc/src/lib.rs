//! ODBC sessions for plugins. A driver's calls block, so each session has a thread.

mod address;
mod errors;
mod manager;
mod thread;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use address::Drivers;
use ferrule_model::odbc::{Datum, Fault, Form, OdbcError, Target};
use tokio::sync::{Semaphore, oneshot};

type Result<T> = std::result::Result<T, OdbcError>;

const MAX_SESSIONS: usize = 1000;
const MAX_SESSIONS_PER_INSTANCE: usize = 8;
/// Vendors' drivers expect the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

static WORKERS_SESSIONS: Semaphore = Semaphore::const_new(MAX_SESSIONS);

/// One instance's share. A session that was given up counts until its driver returns.
#[derive(Clone)]
pub struct Allowance(Arc<Semaphore>);

impl Default for Allowance {
    fn default() -> Self {
        Self(Semaphore::new(MAX_SESSIONS_PER_INSTANCE).into())
    }
}

pub enum Request {
    Execute(String, Vec<Datum>),
    Query(String, Vec<Datum>, Vec<Form>),
    Fetch { max_rows: u32, max_bytes: u32 },
    Begin,
    End { commit: bool },
}

#[derive(Default)]
pub struct Reply {
    pub changed_rows: u64,
    pub values: Vec<Datum>,
}

struct Call {
    request: Request,
    timeout: Duration,
    reply: oneshot::Sender<Result<Reply>>,
}

/// `None` once it is closed.
pub struct Session(Option<mpsc::SyncSender<Call>>);

fn closed() -> OdbcError {
    OdbcError::new(Fault::Outage, "the session with the database is closed")
}

impl Session {
    /// `addresses` are the host's, and are all granted. Each is tried in turn.
    pub async fn connect(
        drivers: &Drivers,
        allowance: &Allowance,
        target: &Target,
        addresses: &[SocketAddr],
        timeout: Duration,
    ) -> Result<Self> {
        let login = drivers.login(target, addresses)?;
        let permits = allowance.0.clone().try_acquire_owned().ok().zip(WORKERS_SESSIONS.try_acquire().ok());
        let permits = permits.ok_or_else(|| {
            let limits = format!("{MAX_SESSIONS_PER_INSTANCE} for a task, and {MAX_SESSIONS} for a worker");
            OdbcError::new(
                Fault::Outage,
                format!("too many ODBC sessions are open or still waiting. The limits are {limits}"),
            )
        })?;
        let ((calls, queue), (connected, outcome)) = (mpsc::sync_channel(1), oneshot::channel());
        let serve = move || {
            let _permits = permits;
            thread::run(&login, timeout, connected, queue);
        };
        let spawned = std::thread::Builder::new().name("odbc".into()).stack_size(STACK_BYTES).spawn(serve);
        spawned.map_err(|error| OdbcError::new(Fault::Outage, error))?;
        outcome.await.map_err(|_| closed())?.map(|()| Self(Some(calls)))
    }

    /// Cancelling it closes the session, as an outage does.
    pub async fn ask(&mut self, request: Request, timeout: Duration) -> Result<Reply> {
        let (calls, (reply, answer)) = (self.0.take().ok_or_else(closed)?, oneshot::channel());
        calls.send(Call { request, timeout, reply }).map_err(|_| closed())?;
        let answer = answer.await.map_err(|_| closed())?;
        self.0 = answer.as_ref().err().is_none_or(|error| error.fault != Fault::Outage).then_some(calls);
        answer
    }
}
