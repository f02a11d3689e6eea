//! Tells a slow statement from a dead connection, by asking the server about the session over a second connection.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use ferrule_sdk::runtime::{self, Level};

use crate::client::Client;
use crate::endpoint::{Endpoint, Host, Timeouts};
use crate::error::SqlResult;

/// The limit for each step of the second connection.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ABANDONED: usize = 16;

thread_local!(static ABANDONED: RefCell<Vec<Rc<dyn Session>>> = RefCell::default());

/// The server's side of one of our connections.
///
/// It is found by more than its number, which could be another session's after a restart or a failover.
pub trait Session {
    fn host(&self) -> &Host;

    /// Asks over a new connection what the session is busy with. The answer is empty if it is idle or gone.
    fn probe(&self) -> SqlResult<String>;

    /// Ends the session, over another connection to the same server.
    fn terminate(&self, client: &mut dyn Client) -> SqlResult<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Working,
    WaitingForLock,
    /// The server waits for us or has no such session, so the connection loses what is sent.
    Idle,
    Unreachable,
    /// The server is up but does not say, as when it has no room for a connection.
    Unknown,
}

impl Activity {
    pub fn of(session: &dyn Session) -> Self {
        match session.probe() {
            Ok(work) if work.is_empty() => Self::Idle,
            Ok(work) if work.to_ascii_lowercase().contains("lock") => Self::WaitingForLock,
            Ok(_) => Self::Working,
            Err(error) if error.is_from_server() => Self::Unknown,
            Err(_) => Self::Unreachable,
        }
    }
}

/// The endpoint through which a session on `host` is probed.
pub fn probe_endpoint(endpoint: &Endpoint, host: &Host) -> Endpoint {
    let mut endpoint = endpoint.clone();
    endpoint.hosts = vec![host.clone()];
    endpoint.timeouts = Timeouts { login: PROBE_TIMEOUT, query: PROBE_TIMEOUT };
    endpoint.session.retain(|(name, _)| *name != "replication");
    endpoint
}

/// Remembers the session of a dead connection, so that the next connection can end it.
/// The server may never notice by itself, and would keep the session's locks and replication slot.
pub fn abandon(session: Rc<dyn Session>) {
    ABANDONED.with_borrow_mut(|all| {
        all.truncate(MAX_ABANDONED - 1);
        all.insert(0, session);
    });
}

pub fn has_abandoned(host: &Host) -> bool {
    ABANDONED.with_borrow(|all| all.iter().any(|session| session.host() == host))
}

/// Ends the sessions that were abandoned on `host`, to which `client` is connected.
pub fn terminate_abandoned(host: &Host, client: &mut dyn Client) {
    let abandoned: Vec<_> = ABANDONED.with_borrow_mut(|all| all.extract_if(.., |one| one.host() == host).collect());
    for session in abandoned {
        if let Err(error) = session.terminate(client) {
            runtime::log(Level::Warn, format!("the session of a dead connection was not ended: {}", error.message));
            if !error.is_from_server() {
                abandon(session);
            }
        }
    }
}
