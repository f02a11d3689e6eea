//! The replication connection: WAL comes in, and our position goes out.

use ferrule_plugin_lib::sql::{Dialect, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::offset::Lsn;
use crate::server::Server;
use crate::settings::Settings;
use crate::wire::EPOCH_MICROS;

pub struct Link {
    pub server: Server,
    reported: Lsn,
    next_report: Duration,
    /// When the server was asked for an answer, if nothing has come since.
    pub asked_at: Option<Duration>,
}

impl Link {
    /// Transactions come if they commit at `start` or later.
    pub fn open(settings: &Settings, start: Lsn) -> SqlResult<Self> {
        let mut server = Server::connect_as_replica(settings)?;
        let publication = Dialect::Postgres.name(&settings.publication).replace('\'', "''");
        let messages = if server.version >= 14 { ", messages 'true'" } else { "" };
        let origin = if settings.is_local_only { ", origin 'none'" } else { "" };
        server.client.send_query(&format!(
            "START_REPLICATION SLOT \"{}\" LOGICAL {start} (proto_version '1', publication_names '{publication}'{messages}{origin})",
            settings.slot
        ))?;
        while server.client.read()?.0 != b'W' {}
        Ok(Self { server, reported: Lsn(0), next_report: Duration::ZERO, asked_at: None })
    }

    /// The slot moves only by `durable`. `received` spares us keepalives that have no news.
    pub fn report(&mut self, settings: &Settings, received: Lsn, durable: Lsn, wants_answer: bool) -> SqlResult<()> {
        let flushed = if settings.confirms { durable } else { Lsn(0) };
        let numbers = [received.0, flushed.0, flushed.0, (runtime::now_ms() * 1000 - EPOCH_MICROS) as u64];
        self.server
            .client
            .send_copy_data(&[b"r", numbers.map(u64::to_be_bytes).as_flattened(), &[wants_answer.into()]].concat())?;
        (self.reported, self.next_report) = (durable, runtime::monotonic() + settings.status_interval);
        Ok(())
    }

    /// The server drops a replica that it does not hear from, and we a server that does not answer.
    pub fn report_if_due(&mut self, settings: &Settings, received: Lsn, durable: Lsn) -> SqlResult<()> {
        let now = runtime::monotonic();
        if now < self.next_report {
            return if durable > self.reported { self.report(settings, received, durable, false) } else { Ok(()) };
        } else if now - *self.asked_at.get_or_insert(now) > settings.connection.endpoint.timeouts.query {
            return Err(SqlError::new(Fault::Outage, "PostgreSQL's stream has fallen silent"));
        }
        self.report(settings, received, durable, true)
    }
}
