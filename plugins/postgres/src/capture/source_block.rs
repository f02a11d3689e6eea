//! The `source` block of an event.

use std::ops::Range;

use ferrule_lib_capture_relational::Marker;
use ferrule_lib_events::{optional, put};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::Capture;
use crate::catalogue::TableInfo;
use crate::offset::Lsn;

/// What the block says besides the table. Zero stands for an unknown id or LSN.
#[derive(Clone, Copy, Default)]
pub struct SourceInfo<'a> {
    pub micros: i64,
    pub marker: Option<Marker>,
    pub xid: u64,
    pub last_commit: Lsn,
    pub lsn: Lsn,
    pub xmin: Option<i64>,
    /// The replication origin and its LSN, if replication applied the transaction.
    pub origin: Option<(&'a str, Lsn)>,
}

/// The two spans of a block that hold the LSN.
#[derive(Default)]
struct LsnSpans {
    in_sequence: Range<usize>,
    number: Range<usize>,
}

/// The fields that follow those which every connector has.
pub fn fields() -> Vec<(&'static str, Schema)> {
    vec![
        ("schema", Schema::new(Type::String)),
        ("table", Schema::new(Type::String)),
        ("txId", optional(Type::Int64)),
        ("lsn", optional(Type::Int64)),
        ("xmin", optional(Type::Int64)),
        ("origin", optional(Type::String)),
        ("origin_lsn", optional(Type::Int64)),
    ]
}

impl SourceInfo<'_> {
    /// A logical message has no table.
    pub fn encode(&self, capture: &Capture, table: Option<&TableInfo>) -> Vec<u8> {
        let mut block = Vec::new();
        self.encode_into(&mut block, capture, table);
        block
    }

    /// Returns a JSON array of the last commit's LSN and the event's, each as text.
    fn sequence(&self) -> String {
        let mut sequence = String::with_capacity(48);
        for (separator, lsn) in [("[", self.last_commit), (",", self.lsn)] {
            sequence.push_str(separator);
            if lsn.is_none() {
                sequence.push_str("null");
            } else {
                sequence.extend(["\"", itoa::Buffer::new().format(lsn.0), "\""]);
            }
        }
        sequence.push(']');
        sequence
    }

    fn encode_into(&self, block: &mut Vec<u8>, capture: &Capture, table: Option<&TableInfo>) -> LsnSpans {
        let database = &capture.settings.connection.endpoint.database;
        let sequence_end =
            capture.events.source.begin(block, database, self.micros, self.marker, Some(&self.sequence()));
        let digits_end = sequence_end - "\"]".len();
        let digits_start = digits_end - itoa::Buffer::new().format(self.lsn.0).len();
        // The rows of an incremental snapshot belong to no transaction and to no position.
        let is_incremental = self.marker == Some(Marker::Incremental);
        let id_or_null = |id: u64| if id == 0 || is_incremental { Item::Null } else { Item::Int64(id as i64) };
        put(block, Item::String(table.map_or("", |table| &table.schema)));
        put(block, Item::String(table.map_or("", |table| &table.table)));
        put(block, id_or_null(self.xid));
        let number_start = block.len();
        put(block, id_or_null(self.lsn.0));
        let number = number_start..block.len();
        put(block, self.xmin.map_or(Item::Null, Item::Int64));
        put(block, self.origin.map_or(Item::Null, |(name, _)| Item::String(name)));
        put(block, self.origin.map_or(Item::Null, |(_, lsn)| Item::Int64(lsn.0 as i64)));
        LsnSpans { in_sequence: digits_start..digits_end, number }
    }
}

/// The rows of one table in one transaction differ only in their LSN, so their block is patched and not rebuilt.
#[derive(Default)]
pub struct CachedSourceBlock {
    pub bytes: Vec<u8>,
    /// The table and the `xmin` that it was made for.
    made_for: Option<(u32, Option<i64>)>,
    spans: LsnSpans,
    packed_lsn: Vec<u8>,
}

impl CachedSourceBlock {
    /// Call this after any message that is not a change.
    pub fn invalidate(&mut self) {
        self.made_for = None;
    }

    #[inline]
    pub fn update(&mut self, capture: &Capture, oid: u32, table: &TableInfo, source: &SourceInfo<'_>) {
        if self.made_for == Some((oid, source.xmin)) && !source.lsn.is_none() {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(source.lsn.0).as_bytes();
            let LsnSpans { in_sequence, number } = &self.spans;
            self.packed_lsn.clear();
            put(&mut self.packed_lsn, Item::Int64(source.lsn.0 as i64));
            if digits.len() == in_sequence.len() && self.packed_lsn.len() == number.len() {
                self.bytes[in_sequence.clone()].copy_from_slice(digits);
                self.bytes[number.clone()].copy_from_slice(&self.packed_lsn);
                return;
            }
        }
        self.spans = source.encode_into(&mut self.bytes, capture, Some(table));
        self.made_for = (!source.lsn.is_none()).then_some((oid, source.xmin));
    }
}
