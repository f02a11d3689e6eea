//! Turns the log's entries into events, and keeps the history in step.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use ferrule_plugin_lib::capture::{Change, Row, put};
use ferrule_plugin_lib::tally;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::binlog::{Decoder, Entry, Operation, Query, Reader, TableMap};
use crate::capture::{Capture, Origin, SourceBlock};
use crate::ddl::{self, Action, Statement, Tokens};
use crate::definition::TableId;
use crate::gtids::Gtid;
use crate::notices::Notice;
use crate::offset::Offset;
use crate::wire::{Input, Malformed};

/// So that a log with nothing to capture still gives checkpoints, and no call runs long.
pub const BYTES_PER_POLL: usize = 4 << 20;
pub const IDLE: Duration = Duration::from_secs(60);
/// Past these, tables are mapped anew, and savepoints are taken to lie at their transaction's start.
const MAX_MAPPED_TABLES: usize = 2000;
const MAX_SAVEPOINTS: usize = 100_000;

pub enum Pause {
    /// Poll again.
    Yield,
    AtGoal,
    /// The history must first learn of this table.
    Undefined(TableId),
}

enum Mapped {
    Captured(Rc<Decoder>),
    Undecodable(TableId, String),
    Ignored,
}

/// The rest of one event's rows.
struct Rows {
    decoder: Rc<Decoder>,
    operation: Operation,
    bytes: Bytes,
    next: u64,
    source: SourceBlock,
}

pub struct Stream {
    pub reader: Reader,
    /// By their numbers in the log, each with the event that mapped it.
    tables: HashMap<u64, (Vec<u8>, Mapped)>,
    rows: Option<Rows>,
    images: [Row; 2],
    last_row: u64,
    query: Option<String>,
    /// Counting the open transaction's events.
    last_change: Option<u64>,
    savepoints: HashMap<String, u64>,
    pub is_caught_up: bool,
}

impl Stream {
    pub fn open(capture: &mut Capture, from: &Offset, goal: Option<Offset>) -> Result<Self> {
        capture.events.forget_transaction();
        let reader = Reader::open(&capture.settings, from, goal)?;
        Ok(Self {
            reader,
            tables: HashMap::new(),
            rows: None,
            images: Default::default(),
            last_row: 0,
            query: None,
            last_change: None,
            savepoints: HashMap::new(),
            is_caught_up: false,
        })
    }

    pub fn poll(&mut self, capture: &mut Capture, out: &mut SourceBatch, wait: Duration) -> Result<Pause> {
        let pause = self.read(capture, out, wait);
        capture.offset = Some(self.reader.offset.clone());
        pause
    }

    fn read(&mut self, capture: &mut Capture, out: &mut SourceBatch, mut wait: Duration) -> Result<Pause> {
        (self.reader.bytes_read, self.is_caught_up) = (0, false);
        capture.events.read_clock();
        while !out.is_full() && self.reader.bytes_read < BYTES_PER_POLL {
            if let Some(rows) = self.rows.take() {
                self.send_rows(capture, out, rows)?;
                wait = Duration::ZERO;
            } else if self.reader.has_reached_goal() {
                return Ok(Pause::AtGoal);
            } else {
                let Some(entry) = self.reader.next(wait)? else {
                    self.is_caught_up = !wait.is_zero();
                    break;
                };
                if !std::mem::take(&mut wait).is_zero() {
                    capture.events.read_clock();
                }
                capture.events.is_repeating = self.reader.is_repeat();
                if let Some(undefined) = self.handle(capture, out, entry)? {
                    return Ok(Pause::Undefined(undefined));
                }
            }
            if self.rows.is_none() {
                self.reader.done();
            }
        }
        Ok(Pause::Yield)
    }

    fn origin(&self) -> Origin<'_> {
        let (reader, thread) = (&self.reader, self.reader.transaction.as_ref().and_then(|open| open.thread));
        Origin {
            place: &reader.header.start,
            micros: reader.micros(),
            marker: None,
            server_id: reader.header.server_id,
            gtid: reader.gtid,
            row: self.last_row,
            thread,
            query: self.query.as_deref(),
        }
    }

    fn events_done(&self) -> u64 {
        self.reader.transaction.as_ref().map_or(0, |open| open.events)
    }

    fn bad_event(&self, capture: &Capture, what: &str) -> Result<()> {
        if self.reader.is_repeat() { Ok(()) } else { capture.bad_event(&self.reader.header.start, what) }
    }

    /// Returns a table that must be defined before the entry can be handled.
    fn handle(&mut self, capture: &mut Capture, out: &mut SourceBatch, entry: Entry) -> Result<Option<TableId>> {
        match entry {
            Entry::Begin => {
                let start = &self.reader.header.start;
                let id = || {
                    self.reader
                        .gtid
                        .map_or_else(|| format!("file={},pos={}", start.file, start.position), |gtid| gtid.to_string())
                };
                capture.events.begin_transaction(out, id, self.reader.micros())?;
            }
            Entry::Commit | Entry::Rollback => {
                if matches!(entry, Entry::Rollback) {
                    self.check_rollback(capture, 0)?;
                }
                capture.events.end_transaction(out, self.reader.micros())?;
                (self.query, self.last_change) = (None, None);
                self.savepoints.clear();
                if self.tables.len() > MAX_MAPPED_TABLES {
                    self.tables.clear();
                }
            }
            Entry::Statement(query) => return self.statement(capture, out, &query),
            Entry::TableMap(body) => return self.map(capture, &body),
            Entry::Rows { table, operation, has_all_columns, rows } => {
                self.begin_rows(capture, table, operation, has_all_columns, rows)?
            }
            Entry::Annotation(sql) if capture.settings.includes_query => {
                self.query = Some(String::from_utf8_lossy(&sql).into())
            }
            Entry::Unreadable(what) => self.bad_event(capture, &what)?,
            Entry::Annotation(_) | Entry::Nothing => {}
        }
        Ok(None)
    }

    /// The server logs what was rolled back if the transaction has also changed a table that has no transactions.
    fn check_rollback(&self, capture: &Capture, to_event: u64) -> Result<()> {
        match self.last_change.is_some_and(|event| event >= to_event) {
            true => self.bad_event(
                capture,
                "changes that were already sent are rolled back, in a transaction that mixes storage engines",
            ),
            false => Ok(()),
        }
    }

    fn map(&mut self, capture: &mut Capture, body: &[u8]) -> Result<Option<TableId>> {
        let map = TableMap::new(body)?;
        if self.tables.get(&map.number).is_some_and(|(known, _)| known == body) {
            return Ok(None);
        }
        let (number, (id, layout)) = (map.number, map.read(capture.folds_names)?);
        let definition = capture.history.get(&id).cloned();
        let misfit =
            definition.as_ref().and_then(|definition| Decoder::misfit(definition, &layout, capture.is_mariadb));
        let mapped = match (definition, misfit, capture.recovered.get(&id)) {
            _ if !capture.settings.captures(&id) => Mapped::Ignored,
            (Some(definition), None, _) => {
                capture.events.queue.remember(&id.to_string(), &[]);
                Mapped::Captured(Decoder::new(capture, id, definition, layout)?.into())
            }
            (None, _, None) => return Ok(Some(id)),
            (None, _, Some(reason)) => {
                Mapped::Undecodable(id, format!("its definition is not in the history, and {reason}"))
            }
            (Some(_), Some(_), None) if capture.settings.snapshot.mode.is_recovery => {
                capture.history.set(&id, None);
                return Ok(Some(id));
            }
            (Some(_), Some(misfit), _) => Mapped::Undecodable(
                id,
                format!(
                    "{misfit}. If DDL was kept out of the binlog, snapshot.mode=recovery reads the definition again"
                ),
            ),
        };
        self.tables.insert(number, (body.into(), mapped));
        Ok(None)
    }

    fn begin_rows(
        &mut self,
        capture: &Capture,
        table: u64,
        operation: Operation,
        has_all_columns: bool,
        bytes: Bytes,
    ) -> Result<()> {
        let decoder = match self.tables.get(&table) {
            // It only ends a statement.
            _ if bytes.is_empty() => return Ok(()),
            None => {
                return Err(Error::fatal(format!(
                    "the rows at {} have no table. Set the offset to the start of a transaction",
                    self.reader.header.start
                )));
            }
            Some((_, Mapped::Ignored)) => return Ok(()),
            Some((_, Mapped::Undecodable(..))) if self.reader.is_repeat() => return Ok(()),
            Some((_, Mapped::Undecodable(id, reason))) => return capture.bad_schema(id, reason),
            Some((_, Mapped::Captured(decoder))) => decoder.clone(),
        };
        let (id, settings) = (&decoder.id, &capture.settings);
        if settings.filters_by_gtid
            && let Some(source) = self.reader.gtid.map(Gtid::source)
            && !settings.gtid_sources.keeps(&source)
        {
            tally::add(
                "events_of_other_sources",
                1,
                Level::Info,
                format_args!("the GTID lists leave out rows from {source}"),
            );
        } else if !has_all_columns {
            self.bad_event(
                capture,
                &format!("a change to {id} lacks columns. Every session must have binlog_row_image=FULL"),
            )?;
        } else if operation == Operation::PartialUpdate {
            self.bad_event(
                capture,
                &format!(
                    "an update of {id} is logged as partial JSON. Every session must have binlog_row_value_options=''"
                ),
            )?;
        } else if self.reader.transaction.as_ref().is_some_and(|open| open.is_xa) {
            self.bad_event(
                capture,
                &format!("an XA transaction changes {id}, and may yet be rolled back. Such tables cannot be captured"),
            )?;
        } else {
            self.last_change = Some(self.events_done());
            if !self.reader.is_repeat() || capture.events.reports_transactions() {
                let source = capture.source(&id.database, Some(&id.table), self.origin());
                self.rows = Some(Rows { decoder, operation, bytes, next: 0, source });
            }
        }
        Ok(())
    }

    /// Puts back what does not fit into the batch.
    fn send_rows(&mut self, capture: &mut Capture, out: &mut SourceBatch, mut rows: Rows) -> Result<()> {
        let (mut input, mut number, [first, second]) = (Input(&rows.bytes), Vec::new(), &mut self.images);
        while !input.0.is_empty() && !out.is_full() {
            let before = input.0.len();
            rows.decoder.read_row(&capture.settings.typing, &mut input, first)?;
            let change = match rows.operation {
                _ if input.0.len() == before => return Err(Malformed.into()),
                Operation::Insert => Change::Create(first),
                Operation::Delete => Change::Delete(first),
                Operation::Update | Operation::PartialUpdate => {
                    rows.decoder.read_row(&capture.settings.typing, &mut input, second)?;
                    Change::Update { before: first, after: second }
                }
            };
            number.clear();
            put(&mut number, Item::Int64(rows.next as i64));
            capture.events.is_repeating = self.reader.is_repeated_row(rows.next);
            capture.events.send(out, &rows.decoder.table, change, &[&rows.source.0, &number, &rows.source.1])?;
            self.reader.row_done(rows.next);
            (self.last_row, rows.next) = (rows.next, rows.next + 1);
        }
        rows.bytes.advance(rows.bytes.len() - input.0.len());
        self.rows = Some(rows).filter(|rows| !rows.bytes.is_empty());
        Ok(())
    }

    fn statement(&mut self, capture: &mut Capture, out: &mut SourceBatch, query: &Query) -> Result<Option<TableId>> {
        let (sql, session) = query.decode(capture)?;
        let tokens = Tokens::new(&sql, session.sql_mode);
        match Statement::parse(&tokens, &session) {
            Statement::Savepoint(name) if self.savepoints.len() < MAX_SAVEPOINTS => {
                _ = self.savepoints.insert(name, self.events_done())
            }
            Statement::RollbackTo(name) => {
                self.check_rollback(capture, self.savepoints.get(&name).copied().unwrap_or(0))?
            }
            Statement::Dml(tables) => {
                let is_captured =
                    |id: &&TableId| (tables.len() == 1 || capture.history.has(id)) && capture.settings.captures(id);
                if let Some(id) = tables.iter().find(is_captured) {
                    self.bad_event(
                        capture,
                        &format!(
                            "a change to {id} is logged as a statement. Every session must have binlog_format=ROW"
                        ),
                    )?;
                }
            }
            Statement::Changes(ref changes) if let [(Action::Truncate(id), _)] = &changes[..] => {
                return self.truncate(capture, out, id);
            }
            Statement::Changes(changes) if !self.reader.is_repeat() => {
                let applied: Vec<_> = changes
                    .iter()
                    .map(|(action, ddl)| (action, ddl.as_str(), ddl::apply(&mut capture.history, action, &session)))
                    .collect();
                if applied.iter().any(|(.., changed)| *changed) {
                    self.tables.clear();
                    capture.recovered.clear();
                    capture.events.forget_chunk(|_| true);
                }
                let origin = Origin { micros: self.reader.micros() / 1000 * 1000, ..self.origin() };
                let notices = capture
                    .settings
                    .sends_schema_changes
                    .then(|| Notice::for_statement(capture, &session.database, &applied));
                notices.into_iter().flatten().try_for_each(|notice| notice.send(capture, out, origin))?;
            }
            _ => {}
        }
        Ok(None)
    }

    fn truncate(&self, capture: &mut Capture, out: &mut SourceBatch, id: &TableId) -> Result<Option<TableId>> {
        capture.events.forget_chunk(|table| table == id.to_string());
        match (capture.history.get(id), capture.recovered.get(id)) {
            _ if !capture.settings.captures(id) || capture.events.skips("t") => {}
            (Some(definition), _) => {
                let (table, source) = (
                    capture.table(id, definition)?,
                    capture.whole_source(&id.database, Some(&id.table), self.origin()),
                );
                capture.events.send(out, &table, Change::Truncate, &[&source])?;
            }
            (None, Some(reason)) => capture.bad_schema(id, reason)?,
            (None, None) => return Ok(Some(id.clone())),
        }
        Ok(None)
    }
}
