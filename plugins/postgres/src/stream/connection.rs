//! The replication connection, which receives the WAL and reports our position.

use ferrule_lib_sql::{Client, Fault, PostgresQuoting, Quoting, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::offset::{Lsn, Timeline};
use crate::server::Server;
use crate::server::timeline::TimelineHistory;
use crate::settings::Settings;
use crate::wire::EPOCH_MICROS;

/// A worker that has frozen or lost its network holds the slot until the server gives up on it, by default after a minute.
const SHORTEN_TIMEOUT: &str =
    "SELECT set_config(name, '20s', false) FROM pg_settings WHERE name = 'wal_sender_timeout' AND source = 'default'";

const COPY_BOTH_RESPONSE: u8 = b'W';

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    NotRequested,
    Requested,
}

pub struct ReplicationConnection {
    pub server: Server,
    reported: Lsn,
    next_report: Duration,
    /// A second connection to a standby, which may change its timeline while it streams.
    timeline_probe: Option<Server>,
}

/// The address may lead to another server than it did a moment ago.
fn connect(settings: &Settings, timeline: Option<Timeline>) -> SqlResult<Server> {
    let mut server = Server::connect_as_replica(settings)?;
    if Some(TimelineHistory::read(&mut server)?.current) != timeline {
        return Err(SqlError::new(Fault::Outage, "the server or its timeline has changed"));
    }
    Ok(server)
}

impl ReplicationConnection {
    /// The server sends the transactions that commit at `start` or later.
    pub fn open(settings: &Settings, start: Lsn, timeline: Option<Timeline>) -> SqlResult<Self> {
        let mut server = connect(settings, timeline)?;
        server.client.query(SHORTEN_TIMEOUT)?;
        let timeline_probe = if server.is_standby { Some(connect(settings, timeline)?) } else { None };
        let publication = PostgresQuoting.identifier(&settings.publication).replace('\'', "''");
        let messages = if server.version >= 14 { ", messages 'true'" } else { "" };
        let origin = if settings.is_local_only { ", origin 'none'" } else { "" };
        server.client.send_query(&format!(
            "START_REPLICATION SLOT \"{}\" LOGICAL {start} (proto_version '1', publication_names '{publication}'{messages}{origin})",
            settings.slot
        ))?;
        while server.client.read()?.0 != COPY_BOTH_RESPONSE {}
        Ok(Self { server, reported: Lsn(0), next_report: Duration::ZERO, timeline_probe })
    }

    /// Returns the server's current timeline, or `None` if that cannot have changed.
    pub fn timeline(&mut self) -> SqlResult<Option<Timeline>> {
        self.timeline_probe
            .as_mut()
            .map(|timeline_probe| Ok(TimelineHistory::read(timeline_probe)?.current))
            .transpose()
    }

    /// Only `durable` moves the slot. `received` keeps the server from sending keepalives for WAL that we have seen.
    pub fn send_status(&mut self, settings: &Settings, received: Lsn, durable: Lsn, reply: Reply) -> SqlResult<()> {
        let flushed = if settings.confirms_lsn { durable } else { Lsn(0) };
        let now = runtime::now_ms() * 1000 - EPOCH_MICROS;
        let numbers = [received.0, flushed.0, flushed.0, now as u64].map(u64::to_be_bytes);
        let message = [b"r", numbers.as_flattened(), &[u8::from(reply == Reply::Requested)]].concat();
        self.server.client.send_copy_data(&message)?;
        self.reported = durable;
        Ok(())
    }

    /// The server drops a replica that it does not hear from, and we drop a server that does not reply.
    pub fn send_status_if_due(&mut self, settings: &Settings, received: Lsn, durable: Lsn) -> SqlResult<()> {
        if runtime::monotonic() >= self.next_report {
            self.next_report = runtime::monotonic() + settings.status_interval;
            self.send_status(settings, received, durable, Reply::Requested)?;
            self.server.client.expect_answer();
        } else if durable > self.reported {
            self.send_status(settings, received, durable, Reply::NotRequested)?;
        }
        Ok(())
    }
}
