//! A transaction that sees the data as of one place in the WAL.

use ferrule_plugin_lib::capture::Marker;
use ferrule_plugin_lib::sql::{Client, Fault, SqlError};
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::scan::Scan;
use crate::capture::{Capture, Origin};
use crate::catalogue::Listed;
use crate::decoder::Decoder;
use crate::offset::{Lsn, Offset};
use crate::server::{Server, quoted};
use crate::settings::Settings;
use crate::slot::Slot;

pub struct View {
    pub server: Server,
    pub at: Offset,
}

/// What another connection needs to see the same. It holds while the view is open.
#[derive(Serialize, Deserialize)]
pub struct Exported {
    name: String,
    offset: Json,
    /// To be locked at once, or DDL that waits for the task would hold the reader up.
    locked: Vec<Listed>,
}

fn begin_transaction(server: &mut Server, settings: &Settings, exported: Option<&str>) -> Result<()> {
    server.client.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
    if let Some(name) = exported {
        server.client.query(&format!("SET TRANSACTION SNAPSHOT {}", quoted(name)))?;
    }
    // Otherwise a scan starts wherever another is, and the rows come in another order each time.
    server.client.query(&format!(
        "SET lock_timeout = {}; SET synchronize_seqscans = off",
        settings.lock_timeout.as_millis().min(i32::MAX as u128)
    ))?;
    Ok(())
}

/// DDL has come since the view was opened. The next attempt has the new definition.
fn retry_if_altered(error: SqlError) -> Error {
    if error.fault == Fault::Shape { Error::retriable(error.message) } else { error.into() }
}

impl View {
    /// Only a new slot gives a view that fits a position. So where ours exists, a temporary one is made.
    pub fn open(settings: &Settings, has_slot: bool) -> Result<Self> {
        let mut server = Server::connect(settings)?;
        let export = settings.snapshot.mode.streams.then(|| Slot::create(settings, has_slot)).transpose()?;
        let resume: Lsn = export.as_ref().map_or_else(|| server.end_of_log(), |export| Ok(export.at))?;
        begin_transaction(&mut server, settings, export.as_ref().map(|export| export.name.as_str()))?;
        let xid = server.visibility()?.next;
        Ok(Self { server, at: Offset { xid, ..Offset::at(resume) } })
    }

    pub fn export(&mut self, locked: Vec<Listed>) -> Result<Exported> {
        Ok(Exported {
            name: self.server.client.value("SELECT pg_export_snapshot()")?,
            offset: self.at.to_json(),
            locked,
        })
    }

    /// On a connection that has no transaction yet.
    pub fn join(&mut self, settings: &Settings, Exported { name, offset, locked }: Exported) -> Result<()> {
        begin_transaction(&mut self.server, settings, Some(&name))?;
        self.at = Offset::parse(&offset)?;
        locked.iter().try_for_each(|table| self.lock(table))
    }

    /// Locks the table too.
    pub fn decoder(&mut self, capture: &Capture, table: &Listed) -> Result<Decoder> {
        self.lock(table)?;
        Decoder::new(capture, self.server.define(&capture.settings, table)?)
    }

    pub fn source(&self, capture: &Capture, table: &Listed, marker: Marker) -> Vec<u8> {
        let Offset { resume, xid, micros, .. } = self.at;
        capture.source(Some(table), Origin { micros, marker: Some(marker), xid, lsn: resume, ..Origin::default() })
    }

    /// By the user's query, or else of the rows that meet the condition, if there is one.
    pub fn scan(&mut self, decoder: Decoder, query: Option<&str>, condition: Option<String>) -> Result<Scan> {
        let sql = decoder.select() + &condition.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        match query {
            Some(own) => Ok(Scan::begin(&mut self.server.client, decoder, own, true)?),
            None => Scan::begin(&mut self.server.client, decoder, &sql, false).map_err(retry_if_altered),
        }
    }

    /// It holds until the view is closed. A table that has been rewritten since would look empty.
    pub fn lock(&mut self, table: &Listed) -> Result<()> {
        let sql = format!(
            "SELECT FROM {relation} LIMIT 0; SELECT to_regclass({name})::oid IS NOT DISTINCT FROM {oid} AND NOT EXISTS (SELECT FROM pg_class \
             WHERE oid IN (SELECT {oid} UNION SELECT relid FROM pg_partition_tree({oid})) AND relfilenode <> pg_relation_filenode(oid))",
            relation = table.relation(),
            name = quoted(&table.quoted()),
            oid = table.oid
        );
        match self.server.client.value(&sql).map_err(retry_if_altered)?.as_str() {
            "t" => Ok(()),
            _ => Err(Error::retriable(format!(
                "{} was rewritten or replaced during the snapshot, which starts again. snapshot.locking.mode=shared prevents that",
                table.name()
            ))),
        }
    }
}
