//! Capture from MongoDB, beside Debezium.

use ferrule_testkit::{Kafka, MongoDb, Worker, wait_until};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::{capture, converters, tuning, with};
use crate::distance::Distance;
use crate::report::Report;
use crate::rounds::{Goals, measure};

const DOCUMENTS: u64 = 200_000;
const DOCUMENTS_OF_AN_INSERT: u64 = 1000;

/// A document has the fields of a row in the SQL workloads.
fn document(id: u64) -> Value {
    json!({
        "_id": id, "quantity": id % 1000, "code": format!("SKU-{id}"), "price": { "$numberDecimal": format!("{}.25", id / 7) },
        "status": id % 5, "weight": id as f64 / 3.0, "created": { "$date": 1_704_067_200_000 + id * 1003 },
        "customer": { "email": format!("customer{id}@example.com"), "tags": ["a", "b"] }, "note": "text, ".repeat(16),
    })
}

fn fill(server: &MongoDb) {
    for first in (1..=DOCUMENTS).step_by(DOCUMENTS_OF_AN_INSERT as usize) {
        server.insert("shop", "orders", (first..first + DOCUMENTS_OF_AN_INSERT).map(document));
    }
    std::process::Command::new("sync").status().unwrap();
}

fn source(contender: Contender, server: &MongoDb, name: &str) -> Value {
    let own = json!({
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector", "topic.prefix": name,
        "mongodb.connection.string": format!("{}?replicaSet=bench", server.url()), "database.include.list": "shop",
    });
    with(with(own, converters(false)), tuning(contender))
}

fn topic(prefix: &str) -> String {
    format!("{prefix}.shop.orders")
}

fn worker(contender: Contender, kafka: &Kafka) -> Worker {
    contender.worker_with(kafka, Distance::Loopback, "mongo-connectors")
}

pub fn snapshot(kafka: &Kafka, report: &mut Report) {
    let [server] = MongoDb::replica_set("bench", &[]);
    fill(&server);
    capture(kafka, report, worker, topic, Goals::all(3.0, 5.0, 10.0), DOCUMENTS, |contender, worker, name, sent| {
        measure(worker, name, source(contender, &server, name), DOCUMENTS, DOCUMENTS, |_| sent())
    });
}

pub fn stream(kafka: &Kafka, report: &mut Report) {
    let [server] = MongoDb::replica_set("bench", &[]);
    capture(
        kafka,
        report,
        worker,
        topic,
        Goals::all(2.0, 5.0, 10.0),
        DOCUMENTS + 2,
        |contender, worker, name, sent| {
            server.run("shop", json!({ "dropDatabase": 1 }));
            // The second event gives the connector an offset in the stream.
            server.insert("shop", "orders", [json!({ "_id": -1 })]);
            worker.create(name, source(contender, &server, name));
            wait_until("the snapshot", || sent() == 1);
            server.insert("shop", "orders", [json!({ "_id": 0 })]);
            wait_until("the stream", || sent() == 2);
            worker.order(name, "stop");
            wait_until("its offset", || worker.states(name) == ["STOPPED"] && !worker.offsets(name).is_empty());
            fill(&server);
            measure(worker, name, Value::Null, DOCUMENTS, DOCUMENTS, |_| sent() - 2)
        },
    );
}
