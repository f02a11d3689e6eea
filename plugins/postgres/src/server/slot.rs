//! The replication slot, which keeps the WAL until we confirm it.

use ferrule_lib_sql::{Client, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use serde::Deserialize;

use super::Server;
use super::timeline::TimelineHistory;
use crate::offset::{Lsn, Offset, Timeline};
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
    /// The id of the server process that reads the slot.
    reader: Option<i32>,
    fails_over: Option<bool>,
    /// It is, or was, a standby's copy of the primary's slot.
    is_copy: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotKind {
    /// The connector's own slot.
    Permanent,
    /// A slot that only exports a snapshot, and ends with its connection.
    Temporary,
}

/// A new slot, with a snapshot of the data at its first position. The snapshot can be imported until this is dropped.
pub struct NewSlot {
    pub snapshot_name: String,
    pub lsn: Lsn,
    pub timeline: Timeline,
    _connection: Server,
}

impl NewSlot {
    pub fn offset(&self) -> Offset {
        Offset::at(self.lsn, Some(self.timeline))
    }
}

impl Slot {
    /// The error is retriable if the slot has no position yet.
    pub fn find(server: &mut Server, settings: &Settings) -> Result<Option<Self>> {
        match Self::find_even_if_unfinished(server, settings)? {
            Some(Self { confirmed: None, is_lost: false, .. }) => {
                Err(Error::retriable(format!("the slot {} is still being created", settings.slot)))
            }
            slot => Ok(slot),
        }
    }

    pub fn find_even_if_unfinished(server: &mut Server, settings: &Settings) -> Result<Option<Self>> {
        let name = &settings.slot;
        let mut found: Vec<Self> = server.select(&format!(
            "SELECT plugin, database, database = current_database() AS is_here, restart_lsn AS restart, confirmed_flush_lsn AS confirmed, \
               coalesce(wal_status = 'lost', false) AS is_lost, catalog_xmin::text::int8 AS xmin, active_pid AS reader, \
               to_jsonb(s) -> 'failover' AS fails_over, to_jsonb(s) -> 'synced' AS is_copy \
             FROM pg_replication_slots s WHERE slot_name = '{name}'"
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
            slot => Ok(slot),
        }
    }

    pub fn confirmed(&self) -> SqlResult<Lsn> {
        Lsn::parse(self.confirmed.as_deref().unwrap_or("0/0"))
    }

    pub fn has_passed(&self, offset: &Offset) -> SqlResult<bool> {
        let restart = Lsn::parse(self.restart.as_deref().unwrap_or("0/0"))?;
        // Until its first commit, Debezium knows only a change's LSN, which may lie before the slot's first position.
        Ok(if offset.resume.is_none() { restart > offset.lsn() } else { self.confirmed()? > offset.resume })
    }

    /// Both errors are retriable, since a standby may be promoted and another reader may end.
    pub fn check_available(&self, settings: &Settings, server: &Server, offset: Option<Offset>) -> Result<()> {
        let name = &settings.slot;
        if server.is_standby && self.is_copy == Some(true) {
            return Err(Error::retriable(format!(
                "the slot {name} is a standby's copy, and can be read once that server is promoted"
            )));
        }
        if let Some(process) = self.reader
            && offset.is_none()
        {
            return Err(Error::retriable(format!(
                "the slot {name} is being read by the server's process {process}. Give each connector its own {SLOT}"
            )));
        }
        Ok(())
    }

    /// A slot that was created before `slot.failover` was set does not have the option yet.
    pub fn enable_failover(&self, replica: &mut Server, settings: &Settings) -> SqlResult<()> {
        if settings.slot_fails_over && self.fails_over == Some(false) {
            replica.client.query(&format!("ALTER_REPLICATION_SLOT \"{}\" (FAILOVER true)", settings.slot))?;
        }
        Ok(())
    }

    /// The server first waits for the transactions that are running.
    pub fn create(settings: &Settings, kind: SlotKind) -> SqlResult<NewSlot> {
        let mut replica = Server::connect_as_replica(settings)?;
        let slot = match kind {
            SlotKind::Permanent => format!("\"{}\"", settings.slot),
            SlotKind::Temporary => {
                format!("ferrule_snapshot_{} TEMPORARY", replica.client.value("SELECT pg_backend_pid()")?)
            }
        };
        let timeline = TimelineHistory::read(&mut replica)?.current;
        runtime::log(Level::Info, format!("creating the slot {slot}, which waits for the transactions that are open"));
        let fails_over = settings.slot_fails_over && kind == SlotKind::Permanent;
        let options = if fails_over { "(SNAPSHOT 'export', FAILOVER)" } else { "EXPORT_SNAPSHOT" };
        let answer = replica.client.rows(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput {options}"))?.pop();
        let [_, lsn, snapshot_name] = answer.ok_or_else(|| SqlError::protocol("a new slot has no position"))?;
        Ok(NewSlot { snapshot_name, lsn: Lsn::parse(&lsn)?, timeline, _connection: replica })
    }

    /// The server first waits for the slot's reader to end.
    pub fn remove(settings: &Settings) -> SqlResult<()> {
        Server::connect_as_replica(settings)?
            .client
            .query(&format!("DROP_REPLICATION_SLOT \"{}\" WAIT", settings.slot))
            .map(drop)
    }
}
