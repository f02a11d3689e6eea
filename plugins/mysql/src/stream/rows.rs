//! The entries that map a table, and those that hold its rows.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use ferrule_plugin_lib::capture::{Change, put};
use ferrule_plugin_lib::tally;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::Stream;
use crate::binlog::{Decoder, Operation, TableMap};
use crate::capture::{Capture, SourceBlock};
use crate::definition::TableId;
use crate::gtids::Gtid;
use crate::wire::{Input, Malformed};

pub enum Mapped {
    Captured(Rc<Decoder>),
    Undecodable(TableId, String),
    Ignored,
}

/// The rest of one event's rows.
pub struct Rows {
    decoder: Rc<Decoder>,
    operation: Operation,
    bytes: Bytes,
    next: u64,
    source: SourceBlock,
}

impl Stream {
    pub(super) fn map(&mut self, capture: &mut Capture, body: &[u8]) -> Result<Option<TableId>> {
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

    pub(super) fn begin_rows(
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
    pub(super) fn send_rows(&mut self, capture: &mut Capture, out: &mut SourceBatch, mut rows: Rows) -> Result<()> {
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
}
