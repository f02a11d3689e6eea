//! Transaction metadata: the records on its topic, and the block in each event.

use ferrule_sdk::model::json::hash_spread;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::{logical, optional, put, put_struct};

pub fn block_schema() -> Schema {
    let fields = [
        ("id", Schema::new(Type::String)),
        ("total_order", Schema::new(Type::Int64)),
        ("data_collection_order", Schema::new(Type::Int64)),
    ];
    Schema::structure(fields).optional().named("event.block").with_version(1)
}

pub struct Transactions {
    topic: String,
    key: SchemaRef,
    value: SchemaRef,
    /// Of the open one.
    id: Option<String>,
    total: i64,
    /// By table, in the order of their first events.
    counts: Vec<(String, i64)>,
}

impl Transactions {
    pub fn new(topic: String) -> Self {
        let count = Schema::structure([
            ("data_collection", Schema::new(Type::String)),
            ("event_count", Schema::new(Type::Int64)),
        ]);
        let value = Schema::structure([
            ("status", Schema::new(Type::String)),
            ("id", Schema::new(Type::String)),
            ("event_count", optional(Type::Int64)),
            (
                "data_collections",
                optional(Type::Array(count.optional().named("event.collection").with_version(1).into())),
            ),
            ("ts_ms", Schema::new(Type::Int64)),
        ]);
        let key =
            logical("connector.common.TransactionMetadataKey", Schema::structure([("id", Schema::new(Type::String))]))
                .into();
        Self {
            topic,
            key,
            value: logical("connector.common.TransactionMetadataValue", value).into(),
            id: None,
            total: 0,
            counts: Vec::new(),
        }
    }

    pub fn begin(&mut self, id: String) {
        (self.id, self.total) = (Some(id), 0);
        self.counts.clear();
    }

    pub fn rename(&mut self, id: String) {
        self.id = self.id.take().and(Some(id));
    }

    pub fn end(&mut self) {
        self.id = None;
    }

    /// Counts an event, and appends its block.
    pub fn put_block(&mut self, table: &str, out: &mut Vec<u8>) {
        let Some(id) = &self.id else { return put(out, Item::Null) };
        let at = self
            .counts
            .iter()
            .rposition(|(known, _)| known == table)
            .unwrap_or_else(|| (self.counts.len(), self.counts.push((table.into(), 0))).0);
        self.total += 1;
        self.counts[at].1 += 1;
        put_struct(out, 3);
        [Item::String(id), Item::Int64(self.total), Item::Int64(self.counts[at].1)]
            .into_iter()
            .for_each(|item| put(out, item));
    }

    pub fn report(&self, out: &mut SourceBatch, is_end: bool, micros: i64) -> Result<()> {
        let Some(id) = self.id.as_deref() else { return Ok(()) };
        // In the order of Java's hash map.
        let (mut counts, buckets) =
            (Vec::from_iter(&self.counts), (self.counts.len() * 4).div_ceil(3).next_power_of_two().max(16));
        counts.sort_by_key(|(table, _)| hash_spread(table) as usize % buckets);
        let counts = || {
            Value::Array(
                counts
                    .iter()
                    .map(|(table, count)| Value::Struct(vec![table.as_str().into(), (*count).into()]))
                    .collect(),
            )
        };
        let (status, total, counts) =
            if is_end { ("END", self.total.into(), counts()) } else { ("BEGIN", Value::Null, Value::Null) };
        let value = Value::Struct(vec![status.into(), id.into(), total, counts, (micros / 1000).into()]);
        out.push(&self.topic, (&self.key, &Value::Struct(vec![id.into()])), (&self.value, &value)).map(drop)
    }
}
