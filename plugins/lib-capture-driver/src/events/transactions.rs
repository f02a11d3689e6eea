//! Transaction metadata: the records on its topic, and the block in each event.

use ferrule_lib_events::{logical, optional, put, put_struct};
use ferrule_sdk::model::json::hash_spread;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

/// The schema of an event's `transaction` field.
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
    /// The id of the open transaction.
    id: Option<String>,
    total: i64,
    /// Each table's number of events, in the order of their first events.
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
        self.id = Some(id);
        self.total = 0;
        self.counts.clear();
    }

    pub fn rename(&mut self, id: String) {
        if let Some(open) = &mut self.id {
            *open = id;
        }
    }

    pub fn end(&mut self) {
        self.id = None;
    }

    /// Counts an event, and appends its block.
    pub fn put_block(&mut self, table: &str, out: &mut Vec<u8>) {
        let Some(id) = &self.id else { return put(out, Item::Null) };
        let at = match self.counts.iter().rposition(|(known, _)| known == table) {
            Some(at) => at,
            None => {
                self.counts.push((table.into(), 0));
                self.counts.len() - 1
            }
        };
        self.total += 1;
        self.counts[at].1 += 1;
        put_struct(out, 3);
        put(out, Item::String(id));
        put(out, Item::Int64(self.total));
        put(out, Item::Int64(self.counts[at].1));
    }

    pub fn send_begin(&self, out: &mut SourceBatch, micros: i64) -> Result<()> {
        self.send(out, "BEGIN", Value::Null, Value::Null, micros)
    }

    pub fn send_end(&self, out: &mut SourceBatch, micros: i64) -> Result<()> {
        // Debezium lists the tables in the order of Java's hash map.
        let mut counts = Vec::from_iter(&self.counts);
        let buckets = (self.counts.len() * 4).div_ceil(3).next_power_of_two().max(16);
        counts.sort_by_key(|(table, _)| hash_spread(table) as usize % buckets);
        let counts = counts.iter().map(|(table, count)| Value::Struct(vec![table.as_str().into(), (*count).into()]));
        self.send(out, "END", self.total.into(), Value::Array(counts.collect()), micros)
    }

    fn send(&self, out: &mut SourceBatch, status: &str, total: Value, counts: Value, micros: i64) -> Result<()> {
        let Some(id) = self.id.as_deref() else { return Ok(()) };
        let key = Value::Struct(vec![id.into()]);
        let value = Value::Struct(vec![status.into(), id.into(), total, counts, (micros / 1000).into()]);
        out.push(&self.topic, (&self.key, &key), (&self.value, &value))?;
        Ok(())
    }
}
