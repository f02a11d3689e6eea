//! The `source` block of an event. Its first fields are the same for all databases, and each connector adds its own.

use ferrule_lib_common::values::{Members, item};
use ferrule_lib_events::{logical, optional, put, put_struct};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::settings::EventRules;

/// The release of Debezium whose events these are. Consumers choose their parser by it.
const VERSION: &str = "3.7.1.Final";

/// Where in a snapshot a record stands, as the block's `snapshot` field says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Within,
    First,
    FirstInTable,
    LastInTable,
    Last,
    Incremental,
}

impl Marker {
    /// Those of a snapshot that is not incremental, in the order of their discriminants.
    pub const ALL: [Self; 5] = [Self::Within, Self::First, Self::FirstInTable, Self::LastInTable, Self::Last];
    const NAMES: [&str; 6] =
        ["true", "first", "first_in_data_collection", "last_in_data_collection", "last", "incremental"];
}

pub struct SourceInfo {
    pub schema: SchemaRef,
    /// The packed fields before `ts_ms`, which are the same in every event.
    start: Vec<u8>,
    /// What a streamed event has for `snapshot`.
    no_marker: Item<'static>,
}

impl SourceInfo {
    /// `package` is the connector's part of the schema's name.
    pub fn new(rules: &EventRules, package: &str, own_fields: Vec<(&str, Schema)>) -> Self {
        let markers = logical("data.Enum", optional(Type::String))
            .with_parameter("allowed", Marker::NAMES[..5].join(",") + ",false,incremental");
        let shared = [
            ("version", Schema::new(Type::String)),
            ("connector", Schema::new(Type::String)),
            ("name", Schema::new(Type::String)),
            ("ts_ms", Schema::new(Type::Int64)),
            ("snapshot", markers.with_default(&"false".into()).expect("a string fits")),
            ("db", Schema::new(Type::String)),
            ("sequence", optional(Type::String)),
            ("ts_us", optional(Type::Int64)),
            ("ts_ns", optional(Type::Int64)),
        ];
        let schema =
            logical(&format!("connector.{package}.Source"), Schema::structure(shared.into_iter().chain(own_fields)));
        let mut start = Vec::new();
        put_struct(&mut start, schema.fields().len());
        [VERSION, rules.connector, &rules.prefix].into_iter().for_each(|text| put(&mut start, Item::String(text)));
        // Debezium leaves it null, for a converter to put the default in its place.
        let no_marker = if rules.is_strict { Item::String("false") } else { Item::Null };
        Self { schema: schema.into(), start, no_marker }
    }

    /// Returns the block with another value in each field that can differ between two events of one table.
    pub fn at_another_position(&self, block: &[u8], time_ms: i64) -> Result<Vec<u8>> {
        const FIXED: [&str; 5] = ["connector", "name", "db", "schema", "table"];
        let members = Members::of(Datum::msgpack(block).with_schema(&self.schema))?;
        let mut other = Vec::new();
        put_struct(&mut other, members.0.len());
        for (name, value) in members.0 {
            let changed = match value.schema().map(Schema::ty) {
                _ if FIXED.contains(&name) => item(value)?,
                Some(Type::Int64) => Item::Int64(time_ms),
                Some(Type::Int32) => Item::Int32(1),
                _ => Item::String("false"),
            };
            put(&mut other, changed);
        }
        Ok(other)
    }

    /// Replaces `block` with the shared fields, after which the connector must put its own. Returns where `sequence` ends.
    pub fn begin(
        &self,
        block: &mut Vec<u8>,
        database: &str,
        micros: i64,
        marker: Option<Marker>,
        sequence: Option<&str>,
    ) -> usize {
        block.clear();
        block.extend_from_slice(&self.start);
        let marker = marker.map_or(self.no_marker, |marker| Item::String(Marker::NAMES[marker as usize]));
        let items =
            [Item::Int64(micros / 1000), marker, Item::String(database), sequence.map_or(Item::Null, Item::String)];
        items.into_iter().for_each(|item| put(block, item));
        let end = block.len();
        [micros, micros.saturating_mul(1000)].into_iter().for_each(|time| put(block, Item::Int64(time)));
        end
    }
}
