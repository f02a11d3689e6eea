//! A source of made-up orders, at a rate and up to a count.

use ferrule_sdk::prelude::*;

const PRODUCTS: [&str; 5] = ["bolt", "ferrule", "gasket", "rivet", "washer"];
const BATCH: usize = 2000;

struct Datagen {
    topic: String,
    partition: Json,
    key_schema: SchemaRef,
    schema: SchemaRef,
    /// Task `t` of `n` makes the ids `t`, `t + n`, `t + 2n` and so on.
    next_id: u64,
    stride: u64,
    count: u64,
    /// The time between two of this task's records.
    interval: Duration,
    /// When the next record is due.
    due: Duration,
}

impl Plugin for Datagen {
    const CLASS: &str = "ferrule.DatagenConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            Key::new("topic", KeyType::String, "The topic that gets the records.").required().non_empty(),
            Key::new("rate", KeyType::Double, "Records a second, over all tasks. 0 is as fast as possible.")
                .default(10)
                .at_least(0),
            Key::new("count", KeyType::Long, "Records in all, over all tasks. Without it there is no end.").at_least(0),
        ]
    }
}

impl Source for Datagen {
    fn task_configs(config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        let for_task = |task: u32| {
            let own = [("task.id".into(), task.to_string()), ("task.count".into(), max_tasks.to_string())];
            config.clone().into_iter().chain(own).collect()
        };
        Ok((0..max_tasks).map(for_task).collect())
    }

    fn start(config: &Config) -> Result<Self> {
        let task: u64 = config.get("task.id")?;
        let stride: u64 = config.get("task.count")?;
        // With another number of tasks the ids are divided differently, so old offsets would skip some.
        let partition = json!({ "task": task, "tasks": stride });
        let next_id = position(&partition)?.map_or(Ok(task), |stored| next_id(&stored.offset))?;
        let rate: f64 = config.get("rate")?;
        let seconds = if rate == 0.0 { 0.0 } else { (stride as f64 / rate).min(u32::MAX.into()) };
        let fields = [
            ("id", Schema::new(Type::Int64)),
            ("product", Schema::new(Type::String)),
            ("quantity", Schema::new(Type::Int32)),
        ];
        Ok(Self {
            topic: config.get("topic")?,
            partition,
            key_schema: Schema::new(Type::Int64).into(),
            schema: Schema::structure(fields).named("ferrule.Order").into(),
            next_id,
            stride,
            count: config.optional("count")?.unwrap_or(i64::MAX as u64),
            interval: Duration::from_secs_f64(seconds),
            due: runtime::monotonic(),
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let now = runtime::monotonic();
        // After a pause, go on at the rate instead of catching up.
        self.due = self.due.max(now.saturating_sub(Duration::from_millis(100)));
        while self.next_id < self.count && self.due <= now && out.len() < BATCH && !out.is_full() {
            let id = self.next_id as i64;
            let product = PRODUCTS[(self.next_id % 5) as usize];
            let order = Value::Struct(vec![id.into(), product.into(), (1 + (id % 7) as i32).into()]);
            out.push(&self.topic, (&self.key_schema, &id.into()), (&self.schema, &order))?;
            self.next_id += self.stride;
            self.due += self.interval;
        }
        if out.is_empty() {
            runtime::wait(if self.next_id < self.count { self.due - now } else { Duration::MAX });
        } else {
            out.checkpoint(&self.partition, &json!({ "next_id": self.next_id }));
        }
        Ok(())
    }

    fn transaction_support(_: &Config) -> TransactionSupport {
        TransactionSupport::EXACTLY_ONCE
    }

    fn alter_offsets(_config: &Config, changes: &[OffsetChange]) -> Result<bool> {
        for offset in changes.iter().filter_map(|change| change.offset.as_ref()) {
            next_id(offset)?;
        }
        Ok(true)
    }
}

fn next_id(offset: &Json) -> Result<u64> {
    offset["next_id"].as_u64().ok_or_else(|| Error::bad_config("an offset needs 'next_id', a non-negative integer"))
}

export!(source Datagen);

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::SourceTask;

    use super::*;

    #[test]
    fn a_task_makes_its_share_of_the_count_at_its_share_of_the_rate() {
        let config = [("topic", "t"), ("rate", "4"), ("count", "8"), ("task.id", "1"), ("task.count", "2")];
        let mut task = SourceTask::<Datagen>::start(&config).unwrap();
        let mut made = Vec::new();
        for _ in 0..10 {
            made.extend(task.poll().unwrap().into_iter().map(|record| (record.key, runtime::monotonic().as_millis())));
        }
        assert_eq!(made, [(1, 0), (3, 500), (5, 1000), (7, 1500)].map(|(id, ms)| (Value::Int64(id), ms)));
        task.restart().unwrap();
        assert_eq!(task.poll().unwrap(), []);
    }
}
