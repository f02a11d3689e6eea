//! A transaction that sees the data as of one position in the WAL.

use ferrule_lib_capture_relational::Marker;
use ferrule_lib_sql::{Client, Fault, PostgresQuoting, Quoting, SqlError};
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::scan::Scan;
use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::capture::source_block::SourceInfo;
use crate::catalogue::{TableInfo, define_table};
use crate::offset::Offset;
use crate::server::Server;
use crate::server::slot::{Slot, SlotKind};
use crate::settings::Settings;

pub struct View {
    pub server: Server,
    pub offset: Offset,
}

/// What another connection needs to see the same data. It is valid while the view is open.
#[derive(Serialize, Deserialize)]
pub struct ExportedView {
    name: String,
    offset: Json,
    /// The reader must lock these at once, or DDL that waits for the task would block it.
    locked: Vec<TableInfo>,
}

fn begin_transaction(server: &mut Server, settings: &Settings, exported: Option<&str>) -> Result<()> {
    server.client.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
    if let Some(name) = exported {
        server.client.query(&format!("SET TRANSACTION SNAPSHOT {}", PostgresQuoting.literal(name)))?;
    }
    // Otherwise a scan starts wherever another is, and the rows come in another order each time.
    server.client.query(&format!(
        "SET lock_timeout = {}; SET synchronize_seqscans = off",
        settings.lock_timeout.as_millis().min(i32::MAX as u128)
    ))?;
    Ok(())
}

/// Such an error means that DDL has run since the view was opened. The next attempt reads the new definition.
fn retry_if_altered(error: SqlError) -> Error {
    if error.fault == Fault::Schema { Error::retriable(error.message) } else { error.into() }
}

/// Returns a query for the rows of a user's query that meet the condition.
pub fn restrict_query(query: &str, condition: &str) -> String {
    // The user's query ends a line, since it may end in a comment.
    format!("SELECT * FROM ({}\n) own WHERE {condition}", query.trim_end().trim_end_matches(';'))
}

impl View {
    pub fn open(settings: &Settings, slot_kind: SlotKind) -> Result<Self> {
        let mut server = Server::connect(settings)?;
        let slot = if settings.snapshot.mode.streams { Some(Slot::create(settings, slot_kind)?) } else { None };
        let resume = match &slot {
            Some(slot) => slot.lsn,
            None => server.end_of_log()?,
        };
        begin_transaction(&mut server, settings, slot.as_ref().map(|slot| slot.snapshot_name.as_str()))?;
        let xid = server.visibility()?.next;
        Ok(Self { server, offset: Offset { xid, ..Offset::at(resume, slot.map(|slot| slot.timeline)) } })
    }

    pub fn export(&mut self, locked: Vec<TableInfo>) -> Result<ExportedView> {
        Ok(ExportedView {
            name: self.server.client.value("SELECT pg_export_snapshot()")?,
            offset: self.offset.to_json(),
            locked,
        })
    }

    /// The connection must not have a transaction yet.
    pub fn join(&mut self, settings: &Settings, ExportedView { name, offset, locked }: ExportedView) -> Result<()> {
        begin_transaction(&mut self.server, settings, Some(&name))?;
        self.offset = Offset::parse(&offset)?;
        for table in &locked {
            self.lock(table)?;
        }
        Ok(())
    }

    pub fn lock_and_define(&mut self, capture: &Capture, table: &TableInfo) -> Result<Decoder> {
        self.lock(table)?;
        Decoder::new(capture, define_table(&mut self.server, table)?)
    }

    pub fn source(&self, capture: &Capture, table: &TableInfo, marker: Option<Marker>) -> Vec<u8> {
        let Offset { resume, xid, micros, .. } = self.offset;
        SourceInfo { micros, marker, xid, lsn: resume, ..SourceInfo::default() }.encode(capture, Some(table))
    }

    /// Starts the user's query, or else reads the range or the whole table. The publication's row filter applies to
    /// all.
    pub fn scan(
        &mut self,
        capture: &Capture,
        decoder: Decoder,
        query: Option<&str>,
        range: Option<String>,
    ) -> Result<Scan> {
        let client = &mut self.server.client;
        let Some(user_query) = query else {
            let sql = decoder.select_where(range.as_deref());
            return Scan::begin(client, decoder, &sql).map_err(retry_if_altered);
        };
        let sql = match &decoder.definition.info.selection.row_filters[..] {
            [] | [None] => user_query.into(),
            [Some(filter)] => restrict_query(user_query, filter),
            _ => {
                return Err(Error::bad_config(format!(
                    "{} has a snapshot query of its own, which cannot be held to the different row filters of its \
                     partitions. Remove the query, or capture the partitions",
                    decoder.table.name
                )));
            }
        };
        let mut scan = Scan::begin_override(client, decoder, &sql)?;
        if capture.settings.is_strict {
            scan.leave_out_unselected(capture)?;
        }
        Ok(scan)
    }

    /// Locks the table until the view is closed. It fails if the table has been rewritten, since it would look empty.
    pub fn lock(&mut self, table: &TableInfo) -> Result<()> {
        let sql = format!(
            "SELECT FROM {relation} LIMIT 0; SELECT to_regclass({name})::oid IS NOT DISTINCT FROM {oid} AND NOT EXISTS (SELECT FROM pg_class \
             WHERE oid IN (SELECT {oid} UNION SELECT relid FROM pg_partition_tree({oid})) AND relfilenode <> pg_relation_filenode(oid))",
            relation = table.relation(),
            name = PostgresQuoting.literal(&table.quoted()),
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
