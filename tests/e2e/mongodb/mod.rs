//! MongoDB's capture and its sink.

mod comparisons;
mod connections;
mod snapshots;
mod streams;
mod writing;

use crate::support::comparison::real_connect;
use crate::support::databases::*;
use crate::support::*;

pub fn new_name() -> String {
    format!("mongo{}", next_number())
}

/// The connector, its topic prefix and its database all have this name.
pub fn capture(server: &MongoDb, name: &str, more: Value) -> Value {
    let config = json!({
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector", "topic.prefix": name,
        "mongodb.connection.string": server.url(), "database.include.list": name,
    });
    merged(merged(config, json_converters(false)), more)
}

pub fn mongo_sink(server: &MongoDb, database: &str, topics: &str, more: Value) -> Value {
    let class = "com.mongodb.kafka.connect.MongoSinkConnector";
    let config =
        json!({ "connector.class": class, "connection.uri": server.url(), "database": database, "topics": topics });
    merged(merged(config, json_converters(false)), more)
}

pub const HANDLER: &str = "com.mongodb.kafka.connect.sink.cdc.debezium.mongodb.ChangeStreamHandler";

pub fn with_ids(ids: std::ops::Range<u32>) -> impl Iterator<Item = Value> {
    ids.map(|id| json!({ "_id": id }))
}

/// Returns a Connect worker with Debezium's connector and MongoDB's sink, not yet started.
fn java_worker() -> Worker {
    let plugins = tool("mongo-connectors");
    real_connect(&[
        ("bootstrap.servers", &Kafka::shared().address),
        ("plugin.path", plugins.to_str().unwrap()),
        ("plugin.discovery", "only_scan"),
        ("offset.flush.interval.ms", "500"),
    ])
}

/// Summarises events by operation and id, as in `r1 c2 d1 -`.
fn told(worker: &Rest, topic: &str) -> Vec<String> {
    let one = |record: &Value| match parsed(&record["value"])["op"].as_str() {
        Some(op) => format!("{op}{}", parsed(&record["key"])["id"].as_str().unwrap()),
        None => "-".into(),
    };
    worker.records(topic).iter().map(one).collect()
}

#[track_caller]
fn await_told(worker: &Rest, name: &str, collection: &str, expected: &str) {
    let state = || {
        (
            told(worker, &format!("{name}.{name}.{collection}")).join(" "),
            worker.status(name)["tasks"][0]["trace"].clone(),
        )
    };
    wait_eq(state, (expected.to_owned(), NONE));
}
