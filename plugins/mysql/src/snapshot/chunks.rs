//! Reads the chunks of an incremental snapshot.

use std::rc::Rc;

use ferrule_lib_capture_relational::{Chunk, Events, Marker, Row, Scanned, Table};
use ferrule_lib_capture_sql::{ChunkQueries, KeyColumn, KeyForm, KeyedTable, MySqlDialect};
use ferrule_lib_sql::{Client, MySqlQuoting, Quoting};
use ferrule_sdk::prelude::*;

use super::scan::{Scan, ScanQuery};
use crate::capture::Capture;
use crate::capture::source_block::SourceInfo;
use crate::columns::definition::{Column, Definition, Family, TableId};
use crate::offset::Offset;
use crate::server::Server;

/// What is kept from one chunk to the next.
#[derive(Default)]
pub struct ChunkState {
    session: Option<Server>,
    current: Option<CurrentTable>,
}

struct CurrentTable {
    id: TableId,
    definition: Rc<Definition>,
    table: Rc<Table>,
    estimated_rows: Option<u64>,
}

pub struct ChunkReader<'a> {
    pub capture: &'a mut Capture,
    pub state: &'a mut ChunkState,
    /// The stream's offset.
    pub offset: &'a Offset,
    /// Without a stream, no read can be too early.
    pub has_stream: bool,
}

fn key_column(column: &Column) -> KeyColumn {
    let form = match column.family {
        Family::Integer(_) | Family::Boolean | Family::Year | Family::Decimal => KeyForm::Number,
        Family::Float | Family::Double => KeyForm::Float,
        Family::Enum | Family::Set | Family::Bit => KeyForm::Ordinal,
        _ if column.is_binary() => KeyForm::Binary,
        _ => KeyForm::Text,
    };
    KeyColumn { name: column.name.clone(), form, is_optional: !column.is_required }
}

impl ChunkReader<'_> {
    fn server(&mut self) -> Result<&mut Server> {
        match &mut self.state.session {
            Some(server) => Ok(server),
            empty => {
                let mut server = Server::connect(&self.capture.settings)?;
                server.check_is(&self.capture.server)?;
                server.client.run("SET time_zone = '+00:00', autocommit = 1")?;
                server.client.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
                Ok(empty.insert(server))
            }
        }
    }

    /// A transaction is in the log a moment before queries see it. This returns the clause with which a query sees all
    /// that the stream has sent, or `None` if it is too early for that.
    fn ensure_visibility(&mut self) -> Result<Option<&'static str>> {
        let Self { offset, has_stream, .. } = *self;
        let rules = self.capture.settings.rules.clone();
        let server = self.server()?;
        if !has_stream {
            return Ok(Some(""));
        }
        let visible = if server.is_mariadb {
            server.client.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
            let visible = server.snapshot_offset()?;
            server.client.run("COMMIT")?;
            visible
        } else if offset.gtids.is_some() {
            Some(server.end_of_log()?).filter(|end| end.gtids.is_some())
        } else {
            None
        };
        // A transaction that is sent in part is not in the offset, so then the view must be past it.
        if let Some(visible) = visible {
            return Ok((visible.covers(offset) && (offset.sent.events == 0 || !offset.covers(&visible))).then_some(""));
        }
        let Some((database, table)) =
            rules.signals.table.as_ref().filter(|_| !rules.signals.is_read_only).and_then(|name| name.split_once('.'))
        else {
            if server.variable("version").starts_with("5.") {
                return Err(Error::fatal(
                    "MySQL 5.7 cannot read a chunk safely without GTIDs. Set gtid_mode=ON, or signal.data.collection",
                ));
            }
            // With NOWAIT the query never waits while it holds locks, so it cannot make another transaction the victim
            // of a deadlock.
            return Ok(Some(" FOR SHARE NOWAIT"));
        };
        // Transactions become visible in the order of the log, so a write of our own waits for all earlier ones.
        let table = TableId { database: database.into(), table: table.into() }.quoted();
        let id = server.client.value("SELECT CONCAT(UUID(), '-open')")?;
        let id = MySqlQuoting.literal(&id);
        server.client.run(&format!("INSERT INTO {table} VALUES ({id}, 'snapshot-window-open', NULL)"))?;
        if rules.signals.deletes_watermarks {
            server.client.run(&format!("DELETE FROM {table} WHERE id = {id}"))?;
        }
        Ok(Some(""))
    }

    fn scan(&mut self, clauses: &str) -> Result<Chunk> {
        let CurrentTable { id, definition, table, .. } = self.state.current.as_ref().expect("the table was described");
        let server = self.state.session.as_mut().expect("the session was just used");
        let mut scan =
            Scan::begin(self.capture, server, ScanQuery::Chunk(clauses), id, definition.clone(), table.clone())?;
        let mut chunk = Chunk::new();
        let mut row = Row::default();
        while let Scanned::Row(_) = scan.next(server, &self.capture.settings.type_mapping, &mut row, None)? {
            chunk.push((table.clone(), std::mem::take(&mut row)));
        }
        Ok(chunk)
    }
}

impl ChunkQueries for ChunkReader<'_> {
    type LogPosition = Offset;

    fn events(&mut self) -> &mut Events {
        &mut self.capture.events
    }

    fn captured(&mut self) -> Result<Vec<String>> {
        Ok(self.capture.captured_tables())
    }

    fn describe(&mut self, name: &str) -> Result<Option<KeyedTable>> {
        let history = &self.capture.history;
        let is_valid = |current: &CurrentTable| {
            current.table.name == name
                && history.get(&current.id).is_some_and(|now| Rc::ptr_eq(now, &current.definition))
        };
        if !self.state.current.as_ref().is_some_and(is_valid) {
            let Some(id) =
                history.ids().find(|id| id.to_string() == name && self.capture.settings.captures(id)).cloned()
            else {
                return Ok(None);
            };
            let definition = history.get(&id).cloned().ok_or_else(|| Error::fatal("its definition is not known"))?;
            let [database, table] = [&id.database, &id.table].map(|name| MySqlQuoting.literal(name));
            let sql = format!(
                "SELECT table_rows FROM information_schema.tables WHERE table_schema = {database} AND table_name = {table}"
            );
            let estimated_rows = self.server()?.client.value(&sql)?.parse().ok();
            let table = self.capture.table(&id, &definition)?.into();
            self.state.current = Some(CurrentTable { id, definition, table, estimated_rows });
        }
        Ok(self.state.current.as_ref().map(|CurrentTable { id, definition, table, estimated_rows }| KeyedTable {
            dialect: &MySqlDialect,
            relation: id.quoted(),
            columns: definition.columns.iter().map(key_column).collect(),
            key: definition.key.clone(),
            events: table.clone(),
            estimated_rows: *estimated_rows,
        }))
    }

    fn client(&mut self) -> Result<&mut dyn Client> {
        Ok(&mut self.server()?.client)
    }

    fn read(&mut self, _: &str, clauses: &str) -> Result<Option<Chunk>> {
        let Some(locking) = self.ensure_visibility()? else { return Ok(None) };
        match self.scan(&format!("{clauses}{locking}")) {
            Err(error) if error.message.contains("NOWAIT is set") => Ok(None),
            Err(error) => {
                // The result may be half read, so the session cannot be used again.
                self.state.session = None;
                Err(error)
            }
            Ok(chunk) => Ok(Some(chunk)),
        }
    }

    fn end_of_log(&mut self) -> Result<Offset> {
        // Only the coordinates count, since the GTIDs of sources that are filtered out would never be reached.
        let end = self.server()?.end_of_log().inspect_err(|_| self.state.session = None)?;
        Ok(Offset { gtids: None, ..end })
    }

    fn has_passed(&mut self, position: &Offset) -> Result<bool> {
        Ok(self.offset.covers(position))
    }

    fn source(&mut self, _: &str) -> Vec<u8> {
        let id = &self.state.current.as_ref().expect("a chunk was read").id;
        let source = SourceInfo {
            micros: runtime::now_ms() * 1000,
            ..SourceInfo::of_snapshot(self.offset, Marker::Incremental)
        };
        source.encode(&self.capture.events, &id.database, Some(&id.table))
    }
}
