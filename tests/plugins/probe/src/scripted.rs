//! A source that sends the `records` in its config, with a checkpoint after each, and logs what it is told.

use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

pub struct Scripted {
    topic: String,
    records: Vec<Json>,
    next: usize,
    state_bytes: usize,
    /// Traps after this record, unless it started past it.
    trap_at: Option<usize>,
}

impl Plugin for Scripted {
    const CLASS: &str = "test.Scripted";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        Vec::new()
    }
}

impl Source for Scripted {
    fn start(config: &Config) -> Result<Self> {
        let stored = position(&json!({ "script": 0 }))?;
        let next = stored.as_ref().map_or(0, |stored| stored.offset["sent"].as_u64().unwrap() as usize);
        let (entries, stale) = stored.map_or((0, false), |stored| (stored.state.len(), stored.stale));
        runtime::log(Level::Info, format!("started at {next} with {entries} state entries, stale {stale}"));
        Ok(Self {
            topic: config.get("topic")?,
            records: config.get::<Json>("records")?.as_array().unwrap().clone(),
            next,
            state_bytes: config.optional("state.bytes")?.unwrap_or(1),
            trap_at: config.optional("trap.at")?.filter(|at| *at > next),
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        assert_ne!(Some(self.next), self.trap_at, "the script says so");
        let end = self.trap_at.unwrap_or(self.records.len());
        if self.next >= end {
            runtime::wait(Duration::MAX);
        }
        for record in self.records.iter().take(end).skip(self.next) {
            fn text(json: &Json) -> Datum<'_> {
                json.as_str().map_or(Datum::NULL, Datum::text)
            }
            let mut pushed = out.push(
                record["topic"].as_str().unwrap_or(&self.topic),
                text(&record["key"]),
                text(&record["value"]),
            )?;
            pushed = pushed.partition(record["partition"].as_i64().unwrap_or(-1) as i32);
            pushed = pushed.timestamp(record["timestamp"].as_i64().unwrap_or(-1));
            for header in record["headers"].as_array().into_iter().flatten() {
                pushed = pushed.header(header["key"].as_str().unwrap(), text(&header["value"]))?;
            }
            self.next += 1;
            out.checkpoint(&json!({ "script": 0 }), &json!({ "sent": self.next }))
                .put(&self.next.to_string(), vec![b's'; self.state_bytes])
                .boundary(match record["boundary"].as_str() {
                    Some("commit") => Boundary::Commit,
                    Some("abort") => Boundary::Abort,
                    _ => Boundary::None,
                });
        }
        Ok(())
    }

    fn transaction_support(_: &Config) -> TransactionSupport {
        TransactionSupport { exactly_once: true, boundaries: true }
    }

    fn durable(&mut self, _: &Json, offset: &Json) -> Result<()> {
        runtime::log(Level::Info, format!("durable up to {}", offset["sent"]));
        Ok(())
    }

    fn keep_alive(&mut self) -> Result<()> {
        runtime::log(Level::Info, "kept alive");
        Ok(())
    }

    fn stop(self) {
        runtime::log(Level::Info, "told to stop");
    }
}
