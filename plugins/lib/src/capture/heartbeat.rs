//! Records that show that a quiet source is alive.

use ferrule_sdk::prelude::*;

use super::{Rules, logical};

pub struct Heartbeat {
    topic: String,
    key: (SchemaRef, Value),
    value: SchemaRef,
    interval: Duration,
    next: Duration,
}

impl Heartbeat {
    /// `None` if they are off.
    pub fn new(rules: &Rules) -> Option<Self> {
        let schema = |name, field, ty| {
            logical(&format!("connector.common.{name}"), Schema::structure([(field, Schema::new(ty))])).into()
        };
        (!rules.heartbeat_interval.is_zero()).then(|| Self {
            topic: rules.heartbeat_topic.clone(),
            key: (
                schema("ServerNameKey", "serverName", Type::String),
                Value::Struct(vec![rules.prefix.as_str().into()]),
            ),
            value: schema("Heartbeat", "ts_ms", Type::Int64),
            interval: rules.heartbeat_interval,
            next: Duration::ZERO,
        })
    }

    /// How long the stream may wait for its log.
    pub fn patience(heartbeat: Option<&Self>, longest: Duration) -> Duration {
        heartbeat.map_or(longest, |heartbeat| heartbeat.due_in().max(Duration::from_millis(1)).min(longest))
    }

    pub fn due_in(&self) -> Duration {
        self.next.saturating_sub(runtime::monotonic())
    }

    pub fn send(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.next = runtime::monotonic() + self.interval;
        out.push(
            &self.topic,
            (&self.key.0, &self.key.1),
            (&self.value, &Value::Struct(vec![runtime::now_ms().into()])),
        )?
        .partition(0);
        Ok(())
    }
}
