//! The `source` block of an event.

use ferrule_lib_capture_relational::{Events, Marker};
use ferrule_lib_events::{optional, put};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::offset::gtids::Gtid;
use crate::offset::{Coordinates, Offset};

/// What the block says besides the database and the table.
#[derive(Clone, Copy)]
pub struct SourceInfo<'a> {
    pub coordinates: &'a Coordinates,
    pub micros: i64,
    pub marker: Option<Marker>,
    pub server_id: u32,
    pub gtid: Option<Gtid>,
    /// The row's number in its binlog event. For a record that is no row, Debezium repeats the last number.
    pub row: u64,
    pub thread: Option<u32>,
    pub query: Option<&'a str>,
}

/// The rows of one binlog event differ only in their number, so the rest of their block is encoded once.
pub struct SplitSourceBlock {
    pub before_row: Vec<u8>,
    pub after_row: Vec<u8>,
}

/// The fields that follow those which every connector has.
pub fn fields() -> Vec<(&'static str, Schema)> {
    vec![
        ("table", optional(Type::String)),
        ("server_id", Schema::new(Type::Int64)),
        ("gtid", optional(Type::String)),
        ("file", Schema::new(Type::String)),
        ("pos", Schema::new(Type::Int64)),
        ("row", Schema::new(Type::Int32)),
        ("thread", optional(Type::Int64)),
        ("query", optional(Type::String)),
    ]
}

impl<'a> SourceInfo<'a> {
    pub fn of_snapshot(offset: &'a Offset, marker: Marker) -> Self {
        Self {
            coordinates: &offset.coordinates,
            micros: offset.seconds.saturating_mul(1_000_000),
            marker: Some(marker),
            server_id: 0,
            gtid: None,
            row: 0,
            thread: None,
            query: None,
        }
    }

    pub fn encode(&self, events: &Events, database: &str, table: Option<&str>) -> Vec<u8> {
        let SplitSourceBlock { before_row: mut block, after_row } = self.encode_split(events, database, table);
        put(&mut block, Item::Int64(self.row as i64));
        block.extend(after_row);
        block
    }

    pub fn encode_split(&self, events: &Events, database: &str, table: Option<&str>) -> SplitSourceBlock {
        let gtid = self.gtid.map(|gtid| gtid.to_string());
        let mut before_row = Vec::with_capacity(256);
        events.source.begin(&mut before_row, database, self.micros, self.marker, None);
        put(&mut before_row, table.map_or(Item::Null, Item::String));
        put(&mut before_row, Item::Int64(self.server_id.into()));
        put(&mut before_row, gtid.as_deref().map_or(Item::Null, Item::String));
        put(&mut before_row, Item::String(&self.coordinates.file));
        put(&mut before_row, Item::Int64(self.coordinates.position as i64));
        let mut after_row = Vec::new();
        put(&mut after_row, self.thread.map_or(Item::Null, |thread| Item::Int64(thread.into())));
        put(&mut after_row, self.query.map_or(Item::Null, Item::String));
        SplitSourceBlock { before_row, after_row }
    }
}
