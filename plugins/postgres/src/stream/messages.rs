//! Sends the messages that `pg_logical_emit_message` wrote.

use ferrule_lib_capture_relational::{Cell, Events, Kind, block_schema};
use ferrule_lib_common::counters;
use ferrule_lib_events::{logical, names, optional, put, put_struct};
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::capture::source_block::SourceInfo;

pub struct LogicalMessages {
    topic: String,
    key: SchemaRef,
    value: SchemaRef,
}

impl LogicalMessages {
    pub fn new(Events { rules, source, .. }: &Events) -> Self {
        let named = |name: &str, schema| logical(&format!("connector.postgresql.{name}"), schema);
        let message =
            Schema::structure([("prefix", optional(Type::String)), ("content", rules.schema(&Kind::Bytes).optional())]);
        let fields = vec![
            Field::new("op", Schema::new(Type::String)),
            Field::new("ts_ms", optional(Type::Int64)),
            Field::new("source", source.schema.clone()),
            Field::new("transaction", block_schema()),
            Field::new("message", named("Message", message)),
        ];
        Self {
            topic: names::topic(&[&rules.prefix, "message"], "."),
            key: named("MessageKey", Schema::structure([("prefix", optional(Type::String))])).into(),
            value: named("MessageValue", Schema::new(Type::Struct(fields))).into(),
        }
    }

    pub fn send(
        &self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        source: &SourceInfo<'_>,
        prefix: &str,
        content: &[u8],
    ) -> Result<()> {
        if !capture.settings.message_prefixes.keeps(prefix) {
            counters::add("messages_skipped", 1, Level::Info, "the lists of prefixes leave out a logical message");
            return Ok(());
        }
        let Some(Cell::Packed(content)) = capture.settings.rules.packed(&Kind::Bytes, &Cell::Bytes(content.into()))
        else {
            unreachable!("any bytes can be sent");
        };
        let mut value = Vec::new();
        put_struct(&mut value, self.value.fields().len());
        put(&mut value, Item::String("m"));
        put(&mut value, Item::Int64(runtime::now_ms()));
        value.extend(source.encode(capture, None));
        capture.events.put_transaction_block("message", &mut value);
        put_struct(&mut value, 2);
        put(&mut value, Item::String(prefix));
        value.extend_from_slice(&content);
        if capture.events.is_repeating {
            return Ok(());
        }
        let key = Value::Struct(vec![prefix.into()]);
        out.push(&self.topic, (&self.key, &key), Datum::msgpack(&value).with_schema(&self.value)).map(drop)
    }
}
