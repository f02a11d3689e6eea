//! Records that show that a quiet source is alive.

use ferrule_lib_events::logical;
use ferrule_sdk::prelude::*;

use crate::settings::TopicNaming;

pub struct Heartbeat {
    topic: String,
    key_schema: SchemaRef,
    key: Value,
    value_schema: SchemaRef,
    interval: Duration,
    due_at: Duration,
}

impl Heartbeat {
    /// `None` if the interval is zero, which turns heartbeats off.
    pub fn new(naming: &TopicNaming, interval: Duration) -> Option<Self> {
        let schema = |name, field, ty| {
            logical(&format!("connector.common.{name}"), Schema::structure([(field, Schema::new(ty))])).into()
        };
        (!interval.is_zero()).then(|| Self {
            topic: naming.heartbeat_topic.clone(),
            key_schema: schema("ServerNameKey", "serverName", Type::String),
            key: Value::Struct(vec![naming.prefix.as_str().into()]),
            value_schema: schema("Heartbeat", "ts_ms", Type::Int64),
            interval,
            due_at: Duration::ZERO,
        })
    }

    pub fn due_in(&self) -> Duration {
        self.due_at.saturating_sub(runtime::monotonic())
    }

    pub fn send(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.due_at = runtime::monotonic() + self.interval;
        let value = Value::Struct(vec![runtime::now_ms().into()]);
        out.push(&self.topic, (&self.key_schema, &self.key), (&self.value_schema, &value))?.partition(0);
        Ok(())
    }
}
