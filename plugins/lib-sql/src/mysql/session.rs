//! Finds our session in MySQL's process list.

use std::rc::Rc;

use super::client::MySqlClient;
use crate::client::Client;
use crate::endpoint::{Endpoint, Host};
use crate::error::SqlResult;
use crate::stream::Stream;
use crate::watch::{self, Session};

/// A proxy announces ids of its own making. Behind one, any statement of our user that is this old may be ours.
const MIN_SECONDS_BEHIND_PROXY: u64 = 5;
/// A session whose state has one of these words waits for its client.
const WAITING_STATES: [&str; 5] = ["to client", "from client", "to net", "from net", "has sent all binlog"];

struct Process {
    id: String,
    user: String,
    address: String,
    command: String,
    seconds: u64,
    state: String,
}

/// On MySQL 9, `information_schema.processlist` fails while any statement in it has an emoji.
fn list_processes(client: &mut dyn Client) -> SqlResult<Vec<Process>> {
    let mut processes = Vec::new();
    for row in client.query("SHOW PROCESSLIST")? {
        let column = |at: usize| row.get(at).cloned().flatten().unwrap_or_default();
        processes.push(Process {
            id: column(0),
            user: column(1),
            address: column(2),
            command: column(4),
            seconds: column(5).parse().unwrap_or(0),
            state: column(6),
        });
    }
    Ok(processes)
}

impl Process {
    fn is_working(&self) -> bool {
        let state = self.state.to_lowercase();
        self.command != "Sleep" && !WAITING_STATES.iter().any(|words| state.contains(words))
    }
}

struct MySqlSession {
    endpoint: Endpoint,
    id: String,
    /// The user and our address, as the server sees them. There is no address behind a proxy.
    user: String,
    client_address: Option<String>,
}

/// Logs in, and has the stream watch the session.
pub fn open(stream: Stream, endpoint: &Endpoint) -> SqlResult<MySqlClient> {
    let host = stream.host.clone();
    let mut client = MySqlClient::log_in(stream, endpoint)?;
    let [id, user] = client.rows("SELECT CONNECTION_ID(), SUBSTRING_INDEX(USER(), '@', 1)")?.pop().unwrap_or_default();
    let is_direct = id == client.announced_id.to_string();
    let own = list_processes(&mut client)?.into_iter().find(|process| is_direct && process.id == id);
    let client_address = own.map(|process| process.address);
    let endpoint = watch::probe_endpoint(endpoint, &host);
    client.stream.watch(Rc::new(MySqlSession { endpoint, id, user, client_address }));
    watch::terminate_abandoned(&host, &mut client);
    client.stream.mark_logged_in();
    Ok(client)
}

impl MySqlSession {
    fn may_be(&self, process: &Process) -> bool {
        match &self.client_address {
            Some(address) => process.id == self.id && process.address == *address,
            None => process.user == self.user && process.seconds >= MIN_SECONDS_BEHIND_PROXY,
        }
    }
}

impl Session for MySqlSession {
    fn host(&self) -> &Host {
        &self.endpoint.hosts[0]
    }

    fn probe(&self) -> SqlResult<String> {
        let stream = Stream::connect(self.host(), self.endpoint.timeouts)?;
        let processes = list_processes(&mut MySqlClient::log_in(stream, &self.endpoint)?)?;
        let working = processes.iter().find(|process| self.may_be(process) && process.is_working());
        Ok(working.map(|process| format!("work: {}", process.state)).unwrap_or_default())
    }

    fn terminate(&self, client: &mut dyn Client) -> SqlResult<()> {
        // Behind a proxy, the server's session may be serving another client by now.
        if self.client_address.is_none() {
            return Ok(());
        }
        // A server that has restarted may have given the id to this very connection.
        let is_this_connection = client.value("SELECT CONNECTION_ID()")? == self.id;
        if !is_this_connection && list_processes(client)?.iter().any(|process| self.may_be(process)) {
            client.run(&format!("KILL CONNECTION {}", self.id))?;
        }
        Ok(())
    }
}
