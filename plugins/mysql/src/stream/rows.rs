//! Turns inserts, updates and deletes into events.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use ferrule_lib_capture_driver::NEW_SNAPSHOT;
use ferrule_lib_capture_relational::{Change, Row};
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::StreamStatus;
use crate::binlog::{BinlogReader, Operation, RowsEvent};
use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::capture::source_block::SplitSourceBlock;
use crate::catalogue::labels;
use crate::columns::definition::TableId;
use crate::wire::{Input, Malformed};

/// Sends the rows of one binlog event after another. Its buffers are reused from row to row.
#[derive(Default)]
pub struct RowSender {
    pending: Option<PendingRows>,
    images: [Row; 2],
    /// The number, in its event, of the last row that was sent.
    pub last_row: u64,
}

/// The rows of one event that have yet to be sent.
struct PendingRows {
    decoder: Rc<Decoder>,
    operation: Operation,
    bytes: Bytes,
    next_row: u64,
    source: SplitSourceBlock,
}

impl RowSender {
    pub fn begin(&mut self, decoder: Rc<Decoder>, event: RowsEvent, source: SplitSourceBlock) {
        self.pending =
            Some(PendingRows { decoder, operation: event.operation, bytes: event.rows, next_row: 0, source });
    }

    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// The rows that do not fit into the batch stay pending.
    pub fn send_pending(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        reader: &mut BinlogReader,
    ) -> Result<StreamStatus> {
        let Some(mut rows) = self.pending.take() else { return Ok(StreamStatus::Continue) };
        let decoder = &*rows.decoder;
        let mut input = Input(&rows.bytes);
        let mut row_number = Vec::new();
        let [first, second] = &mut self.images;
        while !input.0.is_empty() && !out.is_full() {
            let bytes_left = input.0.len();
            if let Some(column) = decoder.decode(&capture.settings.type_mapping, &mut input, first)? {
                return resolve_labels(capture, &decoder.id, column);
            }
            if input.0.len() == bytes_left {
                return Err(Malformed.into());
            }
            let change = match rows.operation {
                Operation::Insert => Change::Create(first),
                Operation::Delete => Change::Delete(first),
                Operation::Update | Operation::PartialUpdate => {
                    if let Some(column) = decoder.decode(&capture.settings.type_mapping, &mut input, second)? {
                        return resolve_labels(capture, &decoder.id, column);
                    }
                    Change::Update { before: first, after: second }
                }
            };
            row_number.clear();
            put(&mut row_number, Item::Int64(rows.next_row as i64));
            capture.events.is_repeating = reader.is_repeated_row(rows.next_row);
            capture.events.send(
                out,
                &decoder.table,
                change,
                &[&rows.source.before_row, &row_number, &rows.source.after_row],
            )?;
            reader.row_done(rows.next_row);
            self.last_row = rows.next_row;
            rows.next_row += 1;
        }
        if !input.0.is_empty() {
            rows.bytes.advance(rows.bytes.len() - input.0.len());
            self.pending = Some(rows);
        }
        Ok(StreamStatus::Continue)
    }
}

#[cold]
fn resolve_labels(capture: &mut Capture, id: &TableId, column: &str) -> Result<StreamStatus> {
    if let Some(definition) = capture.history.get(id)
        && let Some(resolved) = labels::resolve(&capture.settings, id, definition)?
    {
        capture.history.set(id, Some(resolved.into()));
        return Ok(StreamStatus::Reopen);
    }
    Err(Error::fatal(format!(
        "the server shows a label of {id}.{column} with a ?, which may stand for an emoji, and no row has that label now. \
         Grant the user CREATE TEMPORARY TABLES and restart the task. If the column has changed since, {NEW_SNAPSHOT}"
    )))
}
