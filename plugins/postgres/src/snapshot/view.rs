//! A transaction that sees the data as of one place in the WAL.

use ferrule_plugin_lib::sql::{Client, Fault, SqlError};
use ferrule_sdk::prelude::*;

use crate::catalogue::Listed;
use crate::offset::{Lsn, Offset};
use crate::server::{Server, quoted};
use crate::settings::Settings;
use crate::slot::Slot;

pub struct View {
    pub server: Server,
    pub at: Offset,
}

/// DDL has come since the view was opened. The next attempt has the new definition.
pub fn retry_if_altered(error: SqlError) -> Error {
    if error.fault == Fault::Shape { Error::retriable(error.message) } else { error.into() }
}

impl View {
    /// Only a new slot gives a view that fits a position. So where ours exists, a temporary one is made.
    pub fn open(settings: &Settings, has_slot: bool) -> Result<Self> {
        let mut server = Server::connect(settings)?;
        let export = settings.snapshot.mode.streams.then(|| Slot::create(settings, has_slot)).transpose()?;
        let resume: Lsn = export.as_ref().map_or_else(|| server.end_of_log(), |export| Ok(export.at))?;
        server.client.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        if let Some(export) = &export {
            server.client.query(&format!("SET TRANSACTION SNAPSHOT {}", quoted(&export.name)))?;
        }
        // Otherwise a scan starts wherever another is, and the rows come in another order each time.
        server.client.query(&format!(
            "SET lock_timeout = {}; SET synchronize_seqscans = off",
            settings.lock_timeout.as_millis().min(i32::MAX as u128)
        ))?;
        let xid = server.visibility()?.next;
        Ok(Self { server, at: Offset { xid, ..Offset::at(resume) } })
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
