//! Finds our session in `pg_stat_activity`.

use std::rc::Rc;
use std::time::Duration;

use ferrule_sdk::runtime;

use super::client::PostgresClient;
use crate::client::Client;
use crate::endpoint::{Endpoint, Host};
use crate::error::SqlResult;
use crate::stream::Stream;
use crate::watch::{self, Session};

struct PostgresSession {
    endpoint: Endpoint,
    pid: i32,
    logged_in_at: Duration,
}

/// Logs in, and has the stream watch the session.
pub fn open(stream: Stream, endpoint: &Endpoint) -> SqlResult<PostgresClient> {
    let host = stream.host.clone();
    let mut client = PostgresClient::log_in(stream, endpoint)?;
    client.stream.watch(Rc::new(PostgresSession {
        endpoint: watch::probe_endpoint(endpoint, &host),
        pid: client.announced_pid,
        logged_in_at: runtime::monotonic(),
    }));
    watch::terminate_abandoned(&host, &mut client);
    Ok(client)
}

impl PostgresSession {
    fn condition(&self) -> String {
        let pid = self.pid;
        let age = (runtime::monotonic() - self.logged_in_at).as_secs();
        format!(
            "pid = {pid} AND usename = session_user \
             AND abs(extract(epoch FROM clock_timestamp() - backend_start) - {age}) < 60 + {age} / 1000"
        )
    }
}

impl Session for PostgresSession {
    fn host(&self) -> &Host {
        &self.endpoint.hosts[0]
    }

    fn probe(&self) -> SqlResult<String> {
        let stream = Stream::connect(self.host(), self.endpoint.timeouts)?;
        let condition = self.condition();
        let mut client = PostgresClient::log_in(stream, &self.endpoint)?;
        let announced_pid = client.announced_pid;
        // A pooler announces pids of its own making. Behind one, any statement that is old enough may be ours.
        client.value(&format!(
            "SELECT CASE wait_event_type WHEN 'Lock' THEN 'lock' ELSE 'work' END FROM pg_stat_activity \
             WHERE coalesce(wait_event_type, '') NOT IN ('Client', 'Activity') AND ({condition} \
             OR pg_backend_pid() <> {announced_pid} AND usename = session_user AND query_start < now() - interval '5 s')"
        ))
    }

    fn terminate(&self, client: &mut dyn Client) -> SqlResult<()> {
        let others = "pg_stat_activity WHERE pid <> pg_backend_pid()";
        // A backend whose socket is full blocks while it reports the first signal, and ends only at the second.
        let twice = "pg_terminate_backend(pid), pg_sleep(0.1), pg_terminate_backend(pid)";
        client.query(&format!("SELECT {twice} FROM {others} AND {}", self.condition()))?;
        Ok(())
    }
}
