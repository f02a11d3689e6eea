//! The S3 sink and the Iceberg sink, on MinIO and Iceberg's own REST catalog.

mod append;
mod catalogs;
mod faults;
mod identity;
mod mirror;
mod objects;
mod types;

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::databases::json_converters;
use crate::support::*;

/// A worker on Kafka, with a topic. The sink, its bucket and its table are named like the topic.
struct Rig {
    lake: &'static Lake,
    kafka: &'static Kafka,
    worker: Worker,
    name: String,
}

fn new_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("lake{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn sorted_by_id(rows: Value) -> Vec<Value> {
    let mut rows = rows.as_array().cloned().unwrap_or_default();
    rows.sort_by_key(|row| row["id"].as_i64());
    rows
}

impl Rig {
    fn new(partitions: i32) -> Self {
        let kafka = Kafka::shared();
        let name = new_name();
        kafka.create_topic(&name, partitions);
        let settings = [("bootstrap.servers", &*kafka.address), ("consumer.session.timeout.ms", "6000")];
        Self { lake: Lake::shared(), kafka, worker: ferrule(&settings).started(), name }
    }

    fn s3_sink(&self, more: Value) -> Value {
        let config = merged(
            self.lake.s3_sink(&self.name, self.lake.store_port),
            json!({ "topics": self.name, "flush.size": 2 }),
        );
        merged(merged(config, json_converters(false)), more)
    }

    fn table(&self) -> String {
        format!("db.{}", self.name)
    }

    fn iceberg_sink(&self, more: Value) -> Value {
        let own =
            json!({ "topics": self.name, "iceberg.tables": self.table(), "iceberg.control.commit.interval-ms": 100 });
        merged(
            merged(
                merged(Lake::iceberg_sink(self.lake.catalog.port, self.lake.store_port), own),
                json_converters(false),
            ),
            more,
        )
    }

    fn create(&self, config: Value) {
        self.worker.create(&self.name, config);
    }

    fn send(&self, values: impl IntoIterator<Item = Value>) {
        self.kafka.produce(&self.name, 0, &Vec::from_iter(values.into_iter().map(|value| (NONE, value))));
    }

    /// Waits until the sink has committed this offset of the first partition.
    #[track_caller]
    fn await_offset(&self, offset: i64) {
        wait_until("the sink's offset", || {
            let status = self.worker.status(&self.name);
            assert_ne!(status["tasks"][0]["state"], "FAILED", "{status}");
            self.kafka.group_offset(&format!("connect-{}", self.name), &self.name).0 == rdkafka::Offset::Offset(offset)
        });
    }

    fn operate(&self, route: &str, body: Value) -> Value {
        self.worker.send("POST", &format!("/ferrule/v1/connectors/{}/{route}", self.name), body).expect(200)
    }

    fn keys(&self) -> Vec<String> {
        keys(&self.name)
    }

    fn object(&self, key: &str) -> Value {
        self.lake.java("object", json!({ "bucket": self.name, "key": key }))
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.table())
    }
}

/// Lists a bucket's objects, without the sink's notes.
fn keys(bucket: &str) -> Vec<String> {
    let all: Vec<String> = serde_json::from_value(Lake::shared().java("keys", json!({ "bucket": bucket }))).unwrap();
    all.into_iter().filter(|key| !key.contains("_ferrule/")).collect()
}

/// Reads a table with Java's reader. A missing table has no rows.
fn rows(table: &str) -> Vec<Value> {
    sorted_by_id(Lake::shared().java("rows", json!({ "table": table })))
}

#[track_caller]
fn assert_both_read(table: &str, expected: &[Value]) {
    assert_eq!(rows(table), expected, "Java");
    assert_eq!(sorted_by_id(Lake::shared().python("rows", &[table]).remove(0)), expected, "PyIceberg");
}

fn metadata(table: &str) -> Value {
    let (namespace, name) = table.split_once('.').unwrap();
    Lake::shared().catalog.get(&format!("/v1/namespaces/{namespace}/tables/{name}"))["metadata"].take()
}

/// Gives the worker's words for what keeps a task waiting.
fn trouble(worker: &Worker, name: &str) -> String {
    format!("{} {}", worker.progress(name), worker.status(name))
}
