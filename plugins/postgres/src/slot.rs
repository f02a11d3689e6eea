//! The replication slot, which keeps the WAL until we confirm it.

use ferrule_plugin_lib::sql::{Client, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use serde::Deserialize;

use crate::offset::{Lsn, Offset};
use crate::server::Server;
use crate::settings::{SLOT, Settings};

#[derive(Deserialize)]
pub struct Slot {
    plugin: Option<String>,
    database: Option<String>,
    is_here: Option<bool>,
    restart: Option<String>,
    confirmed: Option<String>,
    /// The server has removed WAL that it needs.
    pub is_lost: bool,
    pub xmin: Option<i64>,
}

/// The view of the data at a new slot's first position. It lasts while this does.
pub struct Export {
    pub at: Lsn,
    pub name: String,
    _holder: Server,
}

/// Why a stream cannot go on from an offset.
pub enum Gap {
    /// With the slot's position.
    Passed(Lsn),
    Other(String),
}

impl Slot {
    pub fn find(server: &mut Server, settings: &Settings) -> Result<Option<Self>> {
        let name = &settings.slot;
        let mut found: Vec<Self> = server.select(&format!(
            "SELECT plugin, database, database = current_database() AS is_here, restart_lsn AS restart, confirmed_flush_lsn AS confirmed, \
               coalesce(wal_status = 'lost', false) AS is_lost, catalog_xmin::text::int8 AS xmin FROM pg_replication_slots WHERE slot_name = '{name}'"
        ))?;
        let refuse = |what: String| Err(Error::bad_config(format!("the slot {name} is {what}. Choose another {SLOT}")));
        match found.pop() {
            Some(Self { database: None, .. }) => refuse("a physical one".into()),
            Some(Self { database: Some(other), is_here: Some(false), .. }) => {
                refuse(format!("for the database {other}"))
            }
            Some(Self { plugin: Some(other), .. }) if other != "pgoutput" => {
                refuse(format!("for {other}, not for pgoutput"))
            }
            Some(Self { confirmed: None, is_lost: false, .. }) => {
                Err(Error::retriable(format!("the slot {name} is still being created")))
            }
            slot => Ok(slot),
        }
    }

    pub fn confirmed(&self) -> SqlResult<Lsn> {
        Lsn::parse(self.confirmed.as_deref().unwrap_or("0/0"))
    }

    pub fn gap(&self, server: &mut Server, offset: &Offset) -> SqlResult<Option<Gap>> {
        let (confirmed, restart, end) =
            (self.confirmed()?, Lsn::parse(self.restart.as_deref().unwrap_or("0/0"))?, server.end_of_log()?);
        // Until its first commit, Debezium knows only a change's LSN, which may lie before the slot's first position.
        let is_passed = if offset.resume.is_none() { restart > offset.lsn() } else { confirmed > offset.resume };
        Ok(match () {
            () if self.is_lost => {
                Some(Gap::Other(format!("stands at {confirmed}, but the server has removed its WAL")))
            }
            () if is_passed => Some(Gap::Passed(confirmed)),
            () if offset.resume > end => {
                Some(Gap::Other(format!("stands at {confirmed} on a server whose WAL ends at {end}")))
            }
            () => None,
        })
    }

    /// It waits for the transactions that are running.
    pub fn create(settings: &Settings, is_temporary: bool) -> SqlResult<Export> {
        let mut holder = Server::connect_as_replica(settings)?;
        let kind = match is_temporary {
            true => format!("ferrule_snapshot_{} TEMPORARY", holder.client.value("SELECT pg_backend_pid()")?),
            false => format!("\"{}\"", settings.slot),
        };
        let fails_over = settings.slot_fails_over && !is_temporary && holder.version >= 17;
        if settings.slot_fails_over && holder.version < 17 {
            runtime::log(Level::Warn, "slot.failover has no effect before PostgreSQL 17");
        }
        runtime::log(Level::Info, format!("creating the slot {kind}, which waits for the transactions that are open"));
        let options = if fails_over { "(SNAPSHOT 'export', FAILOVER)" } else { "EXPORT_SNAPSHOT" };
        let answer = holder.client.rows(&format!("CREATE_REPLICATION_SLOT {kind} LOGICAL pgoutput {options}"))?.pop();
        let [_, at, name] = answer.ok_or_else(|| SqlError::protocol("a new slot has no position"))?;
        Ok(Export { at: Lsn::parse(&at)?, name, _holder: holder })
    }

    /// It waits for whoever uses the slot.
    pub fn remove(settings: &Settings) -> SqlResult<()> {
        Server::connect_as_replica(settings)?
            .client
            .query(&format!("DROP_REPLICATION_SLOT \"{}\" WAIT", settings.slot))
            .map(drop)
    }
}
