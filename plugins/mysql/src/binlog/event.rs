//! Binlog events, as far as capture tells them apart.

use bytes::Bytes;

use super::connection::inflate;
use super::event_type;
use super::query::QueryEvent;
use crate::offset::{Coordinates, EventMark};
use crate::wire::{Input, Parsed, bit};

#[derive(Clone, Default)]
pub struct EventHeader {
    /// One of the codes in [`event_type`].
    pub kind: u8,
    pub flags: u16,
    pub seconds: u32,
    pub server_id: u32,
    /// For an event in a compressed transaction, this is the start of the whole transaction.
    pub start: Coordinates,
    /// Where the next event starts. It is `None` if the server made this one up for the connection.
    pub end: Option<Coordinates>,
    pub is_compressed: bool,
    /// With the server's checksums off, only an event that can end a transaction has one.
    pub checksum: u32,
}

impl EventHeader {
    pub fn mark(&self) -> EventMark {
        EventMark { position: self.start.position, checksum: self.checksum }
    }
}

pub enum Event {
    Begin,
    Commit,
    Rollback,
    Statement(QueryEvent),
    TableMap(Bytes),
    Rows(RowsEvent),
    /// The statement behind the rows that follow.
    Annotation(Bytes),
    /// The event may stand for changes, and the text says why they cannot be read.
    Unreadable(String),
    Ignored,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    /// An update that logs only the changed parts of a JSON value.
    PartialUpdate,
}

impl Operation {
    /// Returns `None` for an event that has no rows.
    pub fn of_event(kind: u8) -> Option<Self> {
        match kind {
            event_type::WRITE_ROWS_V1 | event_type::WRITE_ROWS | event_type::COMPRESSED_WRITE_ROWS => {
                Some(Self::Insert)
            }
            event_type::UPDATE_ROWS_V1 | event_type::UPDATE_ROWS | event_type::COMPRESSED_UPDATE_ROWS => {
                Some(Self::Update)
            }
            event_type::DELETE_ROWS_V1 | event_type::DELETE_ROWS | event_type::COMPRESSED_DELETE_ROWS => {
                Some(Self::Delete)
            }
            event_type::PARTIAL_UPDATE_ROWS => Some(Self::PartialUpdate),
            _ => None,
        }
    }
}

pub struct RowsEvent {
    /// The number that a table map has given the table.
    pub table: u64,
    pub operation: Operation,
    pub has_all_columns: bool,
    pub checks_foreign_keys: bool,
    pub rows: Bytes,
}

impl RowsEvent {
    pub fn parse(kind: u8, operation: Operation, body: &Bytes) -> Parsed<Self> {
        const NO_FOREIGN_KEY_CHECKS: u64 = 2;
        let mut input = Input(body);
        let table = input.number(6)?;
        let checks_foreign_keys = input.number(2)? & NO_FOREIGN_KEY_CHECKS == 0;
        if (event_type::WRITE_ROWS..=event_type::PARTIAL_UPDATE_ROWS).contains(&kind) {
            // The length of the extra data counts its own two bytes.
            let extra_len = input.number(2)?.saturating_sub(2);
            input.take(extra_len as usize)?;
        }
        let columns = input.packed()? as usize;
        let images_per_row = if matches!(operation, Operation::Insert | Operation::Delete) { 1 } else { 2 };
        let mut has_all_columns = true;
        for _ in 0..images_per_row {
            let present = input.take(columns.div_ceil(8))?;
            has_all_columns &= (0..columns).all(|column| bit(present, column));
        }
        let is_compressed = kind >= event_type::COMPRESSED_WRITE_ROWS;
        let rows = if is_compressed { inflate(input.0)?.into() } else { body.slice_ref(input.0) };
        Ok(Self { table, operation, has_all_columns, checks_foreign_keys, rows })
    }
}
