//! Two more pipelines that ride through a timed run: MongoDB to MongoDB, and the JDBC source through a mirror to OpenSearch.
//!
//! They suffer the faults of the workers and the brokers. Their own servers stay up.

use super::changes::check;
use crate::jdbc_source::jdbc_source;
use crate::mirroring::mirror;
use crate::mongodb::{HANDLER, capture, mongo_sink, new_name};
use crate::support::databases::*;
use crate::support::*;

pub struct Passengers {
    name: String,
    schema: Schema<'static>,
}

impl Passengers {
    /// Each of the five connectors has one task.
    pub const RUNNING: usize = 10;

    pub fn board(worker: &Rest, kafka: &Kafka) -> Self {
        let name = new_name();
        let schema = Schema::shared(Engine::Postgres, "CREATE TABLE t (id INT PRIMARY KEY)");
        let mongo = MongoDb::shared();
        let changes = format!("{name}.{name}.c");
        let rows = format!("{name}t");
        [&changes, &rows].iter().for_each(|topic| kafka.create_topic(topic, 1));
        worker.create("documents", capture(mongo, &name, json!({})));
        await_streaming(worker, "documents");
        let handler = json!({ "collection": "c", "change.data.capture.handler": HANDLER });
        worker.create("copy", mongo_sink(mongo, &format!("{name}copy"), &changes, handler));
        worker.create(
            "rows",
            jdbc_source(&schema, "incrementing", json!({ "incrementing.column.name": "id", "topic.prefix": name })),
        );
        let clusters = json!({
            "topics": rows, "source.cluster.bootstrap.servers": kafka.address, "target.cluster.bootstrap.servers": kafka.address,
            "sandbox.hosts": "127.0.0.1:*,localhost:*", "replication.factor": 3,
        });
        worker.create("mirror", mirror("Source", &name, clusters));
        wait_until("the mirrored topic", || {
            worker.get("/ferrule/v1/topics").to_string().contains(&format!("{name}.{rows}"))
        });
        let index = merged(OpenSearch::shared().sink(&format!("{name}.{rows}")), json!({ "key.ignore": true }));
        worker.create("index", merged(index, json_converters(false)));
        Self { name, schema }
    }

    pub fn write(&self, id: u64) {
        MongoDb::shared().insert(&self.name, "c", [json!({ "_id": id as u32 })]);
        self.schema.sql(&format!("INSERT INTO t VALUES ({id})"));
    }

    pub fn check(&self, kafka: &Kafka, count: u64, exactly_once: bool) {
        let name = &self.name;
        let expected = Vec::from_iter(1..=count);
        let ids = |topic: &str, id: &dyn Fn(Value) -> Value| {
            let read = || {
                Vec::from_iter(
                    kafka.committed(topic).into_iter().map(|(_, value)| id(parsed(&value.into())).as_u64().unwrap()),
                )
            };
            wait_for(topic, || Some(read()).filter(|ids| ids.contains(&count)))
        };
        check(
            "MongoDB",
            &ids(&format!("{name}.{name}.c"), &|event| parsed(&event["after"])["_id"].clone()),
            &expected,
            exactly_once,
        );
        check("the mirror", &ids(&format!("{name}.{name}t"), &|row| row["id"].clone()), &expected, exactly_once);
        wait_eq(|| MongoDb::shared().documents(&format!("{name}copy"), "c").len(), expected.len());
        let indexed = || OpenSearch::shared().documents(&format!("{name}.{name}t"));
        wait_eq(
            || {
                std::collections::BTreeSet::from_iter(
                    indexed().as_object().unwrap().values().map(|row| row["id"].as_u64()),
                )
                .len()
            },
            expected.len(),
        );
    }
}
