//! Reads the chunks of an incremental snapshot. Nothing is written to the database.

use ferrule_lib_capture_relational::{Chunk, Events, Marker, Row, Scanned};
use ferrule_lib_capture_sql::{ChunkQueries, KeyColumn, KeyForm, KeyedTable, PostgresDialect};
use ferrule_lib_sql::{Client, PostgresClient, PostgresQuoting, Quoting};
use ferrule_sdk::prelude::*;

use super::scan::Scan;
use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::capture::source_block::SourceInfo;
use crate::catalogue::{TableInfo, define_table, list_tables};
use crate::offset::{Lsn, Offset};

/// What is kept from one chunk to the next, so that their schemas are made once.
#[derive(Default)]
pub struct ChunkState {
    decoder: Option<Decoder>,
}

pub struct ChunkReader<'a> {
    pub capture: &'a mut Capture,
    /// The stream's offset, and the position up to which it has read.
    pub offset: Offset,
    pub reached: Lsn,
    pub state: &'a mut ChunkState,
}

impl ChunkReader<'_> {
    fn scan(&mut self, client: &mut PostgresClient, clauses: &str) -> Result<Chunk> {
        let decoder = self.state.decoder.take().expect("the table was described");
        let sql =
            format!("SELECT {} FROM {} WHERE {clauses}", decoder.select_list(), decoder.definition.selected_rows());
        let mut scan = Scan::begin(client, decoder, &sql)?;
        let mut chunk = Chunk::new();
        let mut row = Row::default();
        while let Scanned::Row(table) = scan.next(client, self.capture, &mut row, None)? {
            chunk.push((table.clone(), std::mem::take(&mut row)));
        }
        self.state.decoder = Some(scan.decoder);
        Ok(chunk)
    }
}

impl ChunkQueries for ChunkReader<'_> {
    type LogPosition = Lsn;

    fn events(&mut self) -> &mut Events {
        &mut self.capture.events
    }

    fn captured(&mut self) -> Result<Vec<String>> {
        self.capture.refresh_routing()?;
        Ok(self.capture.routing.names())
    }

    fn parents(&mut self, name: &str) -> Vec<String> {
        let table = self.capture.routing.table_named(name).filter(|table| !table.ancestors.is_empty());
        table.filter(|_| self.capture.settings.is_strict).map(|table| table.parents.clone()).unwrap_or_default()
    }

    fn describe(&mut self, name: &str) -> Result<Option<KeyedTable>> {
        let settings = self.capture.settings.clone();
        let server = self.capture.server()?;
        // The schema's name or the table's may have a dot in it.
        let splits = name.match_indices('.').map(|(at, _)| {
            format!(
                "n.nspname = {} AND c.relname = {}",
                PostgresQuoting.literal(&name[..at]),
                PostgresQuoting.literal(&name[at + 1..])
            )
        });
        let found = list_tables(server, &format!("({})", Vec::from_iter(splits.chain(["false".into()])).join(" OR ")))?;
        let Some(current) = found.into_iter().find(|info| info.is_captured(&settings)) else { return Ok(None) };
        if !self.capture.routing.tables.contains_key(&current.oid) {
            self.capture.refresh_routing()?;
        }
        let Some(known) = self.capture.routing.tables.get(&current.oid) else { return Ok(None) };
        let info = TableInfo { selection: known.selection.clone(), parents: known.parents.clone(), ..current };
        let definition = define_table(self.capture.server()?, &info)?;
        let decoder = match self.state.decoder.take().filter(|decoder| decoder.definition == definition) {
            Some(decoder) => decoder,
            None => Decoder::new(self.capture, definition)?,
        };
        let Decoder { definition, table, .. } = self.state.decoder.insert(decoder);
        let columns = definition.attributes.iter().map(|attribute| KeyColumn {
            name: attribute.name.clone(),
            form: KeyForm::Text,
            is_optional: !attribute.is_required,
        });
        let estimated_rows = Some(info.estimated_rows).filter(|rows| *rows > 0);
        Ok(Some(KeyedTable {
            dialect: &PostgresDialect,
            relation: definition.selected_rows(),
            columns: columns.collect(),
            key: info.key,
            events: table.clone(),
            estimated_rows,
        }))
    }

    fn client(&mut self) -> Result<&mut dyn Client> {
        Ok(&mut self.capture.server()?.client)
    }

    fn read(&mut self, _: &str, clauses: &str) -> Result<Option<Chunk>> {
        let xid_horizon = self.capture.xid_horizon;
        if !self.capture.are_streamed_changes_visible()?
            || (xid_horizon > 0 && self.capture.server()?.visibility()?.oldest_running < xid_horizon)
        {
            return Ok(None);
        }
        // After an error the answer may be half read, so the session is not put back.
        let mut server = self.capture.session.take().expect("it was just used");
        let chunk = self.scan(&mut server.client, clauses)?;
        self.capture.session = Some(server);
        self.capture.xid_horizon = 0;
        Ok(Some(chunk))
    }

    fn end_of_log(&mut self) -> Result<Lsn> {
        Ok(self.capture.server()?.end_of_log()?)
    }

    fn has_passed(&mut self, position: &Lsn) -> Result<bool> {
        Ok(self.reached >= *position)
    }

    fn source(&mut self, _: &str) -> Vec<u8> {
        let offset = self.offset;
        let micros = runtime::now_ms() * 1000;
        let source = SourceInfo {
            micros,
            marker: Some(Marker::Incremental),
            last_commit: offset.last_commit,
            lsn: offset.lsn(),
            ..SourceInfo::default()
        };
        source.encode(self.capture, self.state.decoder.as_ref().map(|decoder| &decoder.definition.info))
    }
}
