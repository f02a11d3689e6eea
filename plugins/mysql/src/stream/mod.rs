//! Turns binlog events into change events, and keeps the schema history in step with them.

mod recreated;
mod rows;
pub mod statements;
mod table_maps;
mod unlogged;

use std::collections::HashMap;

use ferrule_lib_common::counters;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use self::rows::RowSender;
use self::statements::{apply_ddl, decode_statement, send_truncate, statement_logged_change};
use self::table_maps::{RowHandling, TableMaps};
use self::unlogged::UnloggedChanges;
use crate::binlog::{BinlogReader, Event, Operation, QueryEvent, RowsEvent};
use crate::capture::Capture;
use crate::capture::schema_change::SchemaChange;
use crate::capture::source_block::SourceInfo;
use crate::columns::definition::TableId;
use crate::ddl::{Action, Statement, Tokens};
use crate::offset::Offset;
use crate::offset::gtids::Gtid;
use crate::settings::Settings;

/// A poll ends after this many bytes, so that a log with nothing to capture still gives checkpoints.
pub const BYTES_PER_POLL: usize = 4 << 20;
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// A savepoint past this number is taken to lie at its transaction's start.
const MAX_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamStatus {
    Continue,
    ReachedGoal,
    /// A table's definition has changed or must be recovered, so the stream must be opened again.
    Reopen,
}

pub struct Stream {
    reader: BinlogReader,
    tables: TableMaps,
    unlogged: UnloggedChanges,
    rows: RowSender,
    /// The statement behind the current rows, if the config asks for it.
    query: Option<String>,
    /// The last event of the open transaction that changed a captured table, counting from its BEGIN.
    last_change: Option<u64>,
    /// The open transaction's savepoints, each with the number of events before it.
    savepoints: HashMap<String, u64>,
    is_caught_up: bool,
}

impl Stream {
    pub fn open(capture: &mut Capture, from: &Offset, goal: Option<Offset>) -> Result<Self> {
        capture.events.forget_transaction();
        let captured = capture.history.ids().filter(|id| capture.settings.captures(id));
        capture.events.assign_topics(captured.map(|id| (id.database.as_str(), id.table.as_str())))?;
        Ok(Self {
            reader: BinlogReader::open(&capture.settings, &capture.server, from, goal)?,
            tables: TableMaps::default(),
            unlogged: UnloggedChanges::default(),
            rows: RowSender::default(),
            query: None,
            last_change: None,
            savepoints: HashMap::new(),
            is_caught_up: false,
        })
    }

    pub fn offset(&self) -> &Offset {
        &self.reader.offset
    }

    pub fn lag_ms(&self) -> u64 {
        if self.is_caught_up { 0 } else { (runtime::now_ms() - self.reader.offset.seconds * 1000).max(0) as u64 }
    }

    /// The task's offset follows the records even if the poll fails.
    pub fn poll(&mut self, capture: &mut Capture, out: &mut SourceBatch, max_wait: Duration) -> Result<StreamStatus> {
        let status = self.read(capture, out, max_wait);
        capture.offset = Some(self.reader.offset.clone());
        status
    }

    fn read(&mut self, capture: &mut Capture, out: &mut SourceBatch, mut wait: Duration) -> Result<StreamStatus> {
        self.reader.bytes_read = 0;
        self.is_caught_up = false;
        capture.events.read_clock();
        while !out.is_full() && self.reader.bytes_read < BYTES_PER_POLL {
            let status = if self.rows.has_pending() {
                self.rows.send_pending(capture, out, &mut self.reader)?
            } else if self.reader.has_reached_goal() {
                StreamStatus::ReachedGoal
            } else if let Some(event) = self.reader.next(wait)? {
                if !wait.is_zero() {
                    capture.events.read_clock();
                }
                capture.events.is_repeating = self.reader.is_repeat();
                self.handle(capture, out, event)?
            } else {
                self.is_caught_up = !wait.is_zero();
                break;
            };
            if status != StreamStatus::Continue {
                return Ok(status);
            }
            wait = Duration::ZERO;
            if !self.rows.has_pending() {
                self.reader.event_done();
            }
        }
        Ok(StreamStatus::Continue)
    }

    fn handle(&mut self, capture: &mut Capture, out: &mut SourceBatch, event: Event) -> Result<StreamStatus> {
        match event {
            Event::Begin => capture.events.begin_transaction(out, || self.transaction_id(), self.reader.micros())?,
            Event::Commit => self.end_transaction(capture, out)?,
            Event::Rollback => {
                self.check_rollback(capture, 0)?;
                self.end_transaction(capture, out)?;
            }
            Event::Statement(query) => self.handle_statement(capture, out, &query)?,
            Event::TableMap(body) => self.tables.add(capture, &mut self.unlogged, &body)?,
            Event::Rows(event) => self.handle_rows(capture, event)?,
            Event::Annotation(sql) if capture.settings.includes_query => {
                self.query = Some(String::from_utf8_lossy(&sql).into())
            }
            Event::Unreadable(problem) => self.bad_event(capture, &problem)?,
            Event::Annotation(_) | Event::Ignored => {}
        }
        Ok(if capture.undefined_table.is_some() { StreamStatus::Reopen } else { StreamStatus::Continue })
    }

    fn transaction_id(&self) -> String {
        let start = &self.reader.header.start;
        match self.reader.gtid {
            Some(gtid) => gtid.to_string(),
            None => format!("file={},pos={}", start.file, start.position),
        }
    }

    fn end_transaction(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<()> {
        capture.events.end_transaction(out, self.reader.micros())?;
        self.query = None;
        self.last_change = None;
        self.savepoints.clear();
        self.tables.clear_if_full();
        Ok(())
    }

    /// The server logs changes that were rolled back, if their transaction also changed a non-transactional table.
    fn check_rollback(&self, capture: &Capture, to_event: u64) -> Result<()> {
        if self.last_change.is_some_and(|event| event >= to_event) {
            let problem = "changes that were already sent are rolled back, in a transaction that mixes storage engines";
            self.bad_event(capture, problem)?;
        }
        Ok(())
    }

    fn handle_rows(&mut self, capture: &Capture, event: RowsEvent) -> Result<()> {
        // An event with no rows only ends a statement.
        if event.rows.is_empty() {
            return Ok(());
        }
        let start = &self.reader.header.start;
        let Some(mapped) = self.tables.get(event.table) else {
            return Err(Error::fatal(format!(
                "the rows at {start} have no table. Set the offset to the start of a transaction"
            )));
        };
        let is_repeat = self.reader.is_repeat();
        if let Some(parent) = &mapped.cascade_parent
            && !is_repeat
            && self.filtered_source(&capture.settings).is_none()
        {
            parent.check(&event, start)?;
        }
        let decoder = match &mapped.handling {
            RowHandling::Decode(decoder) => decoder.clone(),
            RowHandling::Undecodable(id, reason) if !is_repeat => return capture.bad_schema(id, reason),
            RowHandling::Undecodable(..) | RowHandling::Ignore => return Ok(()),
        };
        if let Some(source) = self.filtered_source(&capture.settings) {
            counters::add(
                "events_of_other_sources",
                1,
                Level::Info,
                format_args!("the GTID lists leave out rows from {source}"),
            );
            return Ok(());
        }
        if let Some(problem) = self.why_not_capturable(&event, &decoder.id) {
            return self.bad_event(capture, &problem);
        }
        self.last_change = Some(self.events_in_transaction());
        if !is_repeat || capture.events.reports_transactions() {
            let source =
                self.source_info().encode_split(&capture.events, &decoder.id.database, Some(&decoder.id.table));
            self.rows.begin(decoder, event, source);
        }
        Ok(())
    }

    fn why_not_capturable(&self, event: &RowsEvent, id: &TableId) -> Option<String> {
        if !event.has_all_columns {
            Some(format!("a change to {id} lacks columns. Every session must have binlog_row_image=FULL"))
        } else if event.operation == Operation::PartialUpdate {
            Some(format!(
                "an update of {id} is logged as partial JSON. Every session must have binlog_row_value_options=''"
            ))
        } else if self.reader.transaction.as_ref().is_some_and(|open| open.is_xa) {
            Some(format!("an XA transaction changes {id}, and may yet be rolled back. Such tables cannot be captured"))
        } else {
            None
        }
    }

    fn handle_statement(&mut self, capture: &mut Capture, out: &mut SourceBatch, query: &QueryEvent) -> Result<()> {
        let (sql, session) = decode_statement(capture, query)?;
        let tokens = Tokens::new(&sql, session.sql_mode);
        match Statement::parse(&tokens, &session) {
            Statement::Savepoint(name) if self.savepoints.len() < MAX_SAVEPOINTS => {
                self.savepoints.insert(name, self.events_in_transaction());
            }
            Statement::RollbackTo(name) => {
                self.check_rollback(capture, self.savepoints.get(&name).copied().unwrap_or(0))?
            }
            Statement::Changes(ref changes) if let [(Action::Truncate(id), _)] = &changes[..] => {
                send_truncate(capture, out, id, &self.source_info())?;
            }
            Statement::Changes(changes) if !self.reader.is_repeat() => {
                // All are checked first, so that the history still fits the offset if the task stops here.
                for (action, _) in &changes {
                    self.unlogged.check_ddl(capture, action, &tokens, &self.reader.header.start)?;
                }
                for (action, _) in &changes {
                    recreated::remember_drops(capture, action, &tokens);
                }
                let applied = apply_ddl(capture, &changes, &session);
                if applied.iter().any(|action| action.has_changed_definition) {
                    self.tables.clear();
                    capture.recovered.clear();
                    capture.events.forget_chunk(|_| true);
                }
                for action in &applied {
                    recreated::truncate_if_recreated(capture, out, action, &self.source_info())?;
                }
                if capture.settings.sends_schema_changes {
                    let source = SourceInfo { micros: self.reader.micros() / 1000 * 1000, ..self.source_info() };
                    for change in SchemaChange::for_statement(capture, &session.database, &applied) {
                        change.send(capture, out, &source)?;
                    }
                }
            }
            other => {
                if let Some(problem) = statement_logged_change(capture, &other) {
                    self.bad_event(capture, &problem)?;
                }
            }
        }
        Ok(())
    }

    fn source_info(&self) -> SourceInfo<'_> {
        let reader = &self.reader;
        SourceInfo {
            coordinates: &reader.header.start,
            micros: reader.micros(),
            marker: None,
            server_id: reader.header.server_id,
            gtid: reader.gtid,
            row: self.rows.last_row,
            thread: reader.transaction.as_ref().and_then(|open| open.thread),
            query: self.query.as_deref(),
        }
    }

    fn events_in_transaction(&self) -> u64 {
        self.reader.transaction.as_ref().map_or(0, |open| open.events)
    }

    /// Returns the source of the open transaction, if the GTID lists leave it out.
    fn filtered_source(&self, settings: &Settings) -> Option<String> {
        let source = self.reader.gtid.filter(|_| settings.filters_by_gtid).map(Gtid::source);
        source.filter(|source| !settings.gtid_sources.keeps(source))
    }

    /// Stops the task, or counts the loss, for changes that cannot be captured.
    fn bad_event(&self, capture: &Capture, problem: &str) -> Result<()> {
        if self.reader.is_repeat() {
            return Ok(());
        }
        capture.settings.on_bad_event.handle(format!("at {}, {problem}", self.reader.header.start))
    }
}
