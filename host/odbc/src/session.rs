//! The async handle of a session, and the limits on the number of sessions.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrule_model::odbc::{Fault, OdbcError, Target};
use tokio::sync::{Semaphore, oneshot};

use crate::connection_string::Drivers;
use crate::session_thread::{self, Call, Reply, Request};

const MAX_SESSIONS_PER_WORKER: usize = 1000;
const MAX_SESSIONS_PER_TASK: usize = 8;
/// Vendors' drivers expect as much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;

static WORKER_SESSIONS: Semaphore = Semaphore::const_new(MAX_SESSIONS_PER_WORKER);

/// Limits the sessions of one task. A session that was dropped still counts until its driver returns.
#[derive(Clone)]
pub struct SessionQuota(Arc<Semaphore>);

impl Default for SessionQuota {
    fn default() -> Self {
        Self(Semaphore::new(MAX_SESSIONS_PER_TASK).into())
    }
}

pub struct Session {
    /// This is `None` once the session is closed.
    calls: Option<mpsc::SyncSender<Call>>,
}

impl Session {
    /// Tries each of the host's addresses in turn. The caller has checked that they are granted.
    pub async fn connect(
        drivers: &Drivers,
        quota: &SessionQuota,
        target: &Target,
        addresses: &[SocketAddr],
        timeout: Duration,
    ) -> Result<Self, OdbcError> {
        let connection_strings = drivers.connection_strings(target, addresses)?;
        let task_permit = quota.0.clone().try_acquire_owned().map_err(|_| too_many_sessions())?;
        let worker_permit = WORKER_SESSIONS.try_acquire().map_err(|_| too_many_sessions())?;
        let (calls, call_receiver) = mpsc::sync_channel(1);
        let (connected_sender, connected) = oneshot::channel();
        let run = move || {
            let _permits = (task_permit, worker_permit);
            session_thread::run(&connection_strings, timeout, connected_sender, call_receiver);
        };
        let builder = std::thread::Builder::new().name("odbc".into()).stack_size(STACK_BYTES);
        builder.spawn(run).map_err(|error| OdbcError::new(Fault::Outage, error))?;
        connected.await.map_err(|_| closed())??;
        Ok(Self { calls: Some(calls) })
    }

    /// An outage closes the session, and so does cancelling this call.
    pub async fn ask(&mut self, request: Request, timeout: Duration) -> Result<Reply, OdbcError> {
        let calls = self.calls.take().ok_or_else(closed)?;
        let (reply, reply_receiver) = oneshot::channel();
        calls.send(Call { request, timeout, reply }).map_err(|_| closed())?;
        let result = reply_receiver.await.map_err(|_| closed())?;
        if !matches!(result, Err(OdbcError { fault: Fault::Outage, .. })) {
            self.calls = Some(calls);
        }
        result
    }
}

fn closed() -> OdbcError {
    OdbcError::new(Fault::Outage, "the session with the database is closed")
}

fn too_many_sessions() -> OdbcError {
    let limits = format!("{MAX_SESSIONS_PER_TASK} for a task, and {MAX_SESSIONS_PER_WORKER} for a worker");
    OdbcError::new(Fault::Outage, format!("too many ODBC sessions are open or still waiting. The limits are {limits}"))
}

#[cfg(test)]
mod tests {
    use ferrule_model::odbc::{Dialect, TlsMode};

    use super::*;

    #[tokio::test]
    async fn a_task_cannot_exceed_its_number_of_sessions() {
        let drivers = Drivers::new(&[("odbc.driver.db2".into(), "Absent".into())].into()).unwrap();
        let [host, database, user, password] = ["db.example", "shop", "me", "secret"].map(String::from);
        let tls = TlsMode::Disable;
        let target = Target { dialect: Dialect::Db2, host, port: 7, database, user, password, tls, roots: None };
        let quota = SessionQuota::default();
        let _in_use = quota.0.try_acquire_many(MAX_SESSIONS_PER_TASK as u32).unwrap();
        let refused = Session::connect(&drivers, &quota, &target, &[], Duration::ZERO).await;
        assert!(refused.is_err_and(|error| error.message.contains("too many ODBC sessions")));
    }
}
