//! Reads one query's rows into records.
//!
//! Rows that share a position are sent together, since an offset cannot lie between them.

use ferrule_lib_events::extra_micros::HEADER as MICROS_HEADER;
use ferrule_sdk::model::msgpack::{self, Item};
use ferrule_sdk::prelude::*;

use crate::cursor::Position;
use crate::database::{Database, Next, Row};
use crate::settings::SourceSettings;
use crate::tables::{Layout, Table};

const MAX_WAIT: Duration = Duration::from_secs(5);
/// More rows of one position than this are sent without a checkpoint, and may be repeated after an error.
const MAX_HELD_BYTES: usize = 16 << 20;

/// The microseconds beyond the last millisecond of one held value.
struct ExtraMicros {
    row: usize,
    column: usize,
    micros: i64,
}

pub struct Reading {
    layout: Layout,
    /// The name of each column's header.
    header_names: Vec<String>,
    row: Row,
    /// The packed rows of the newest position, and where each ends.
    held: Vec<u8>,
    held_ends: Vec<usize>,
    held_micros: Vec<ExtraMicros>,
    held_position: Position,
    /// A limit may end the query among the rows of one position, so those of the last position are not sent.
    is_limited: bool,
    /// A limited query has met more rows of one position than can be held, and the rest of its rows are left unsent.
    is_discarding: bool,
    /// The position up to which all rows are sent, unless a part of the next one is too.
    pub sent: Option<Position>,
}

impl Reading {
    pub fn new(layout: Layout, is_limited: bool) -> Self {
        Self {
            header_names: layout.columns.iter().map(|column| format!("{MICROS_HEADER}{}", column.name)).collect(),
            layout,
            row: Row::default(),
            held: Vec::new(),
            held_ends: Vec::new(),
            held_micros: Vec::new(),
            held_position: Position::default(),
            is_limited,
            is_discarding: false,
            sent: None,
        }
    }

    /// Returns true at the end of the rows.
    pub fn poll(
        &mut self,
        settings: &SourceSettings,
        database: &mut dyn Database,
        table: &Table,
        out: &mut SourceBatch,
    ) -> Result<bool> {
        while !out.is_full() {
            let wait = if out.is_empty() { MAX_WAIT } else { Duration::from_millis(20) };
            match database.next_row(&mut self.row, wait)? {
                Next::Later => break,
                Next::End if self.is_limited => return Ok(true),
                Next::End => return self.send_held(table, out).map(|()| true),
                Next::Row if self.is_discarding => return Ok(false),
                Next::Row => {}
            }
            let position = self.layout.cursor.of_row(&self.row)?;
            if position != self.held_position || settings.is_bulk() {
                self.send_held(table, out)?;
            } else if self.held.len() > MAX_HELD_BYTES && self.is_limited {
                self.is_discarding = true;
                return Ok(false);
            } else if self.held.len() > MAX_HELD_BYTES {
                // The offset so far needs its checkpoint first.
                if self.sent.is_none() {
                    self.send_held(table, out)?;
                    self.sent = None;
                }
                return self.hold(settings, table, position).map(|()| false);
            }
            self.hold(settings, table, position)?;
        }
        Ok(false)
    }

    /// Returns the position whose rows a limited query has left unsent at its end.
    pub fn unfinished(&self) -> Option<Position> {
        (!self.held_ends.is_empty()).then_some(self.held_position)
    }

    fn hold(&mut self, settings: &SourceSettings, table: &Table, position: Position) -> Result<()> {
        msgpack::pack(Item::Array { len: self.layout.columns.len(), items: None }, true, &mut self.held);
        for (index, column) in self.layout.columns.iter().enumerate() {
            let micros = settings.types.pack(column.kind, self.row.cell(index), &mut self.held).ok_or_else(|| {
                Error::fatal(format!(
                    "the column {} of {} has a value that its type in Connect cannot hold, such as NaN, infinity or a zero date. \
                     Correct the row, or cast the column to text in a view or a query",
                    column.name, table.name
                ))
            })?;
            if micros != 0 && settings.types.sends_extra_micros {
                self.held_micros.push(ExtraMicros { row: self.held_ends.len(), column: index, micros });
            }
        }
        self.held_ends.push(self.held.len());
        self.held_position = position;
        Ok(())
    }

    fn send_held(&mut self, table: &Table, out: &mut SourceBatch) -> Result<()> {
        let mut start = 0;
        let mut extras = self.held_micros.drain(..).peekable();
        for (row, end) in self.held_ends.drain(..).enumerate() {
            let value = Datum::msgpack(&self.held[start..end]).with_schema(&self.layout.schema);
            let mut record = out.push(&table.topic, (), value)?;
            while let Some(extra) = extras.next_if(|extra| extra.row == row) {
                record = record.header(&self.header_names[extra.column], &Value::Int64(extra.micros))?;
            }
            self.sent = Some(self.held_position);
            start = end;
        }
        self.held.clear();
        Ok(())
    }
}
