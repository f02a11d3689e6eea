//! Verifies a million rows that were copied from MySQL to PostgreSQL, beside the time that their snapshot took.

use std::time::{Duration, Instant};

use ferrule_testkit::{Database, Engine, Kafka};
use serde_json::json;

use crate::contender::Contender;
use crate::databases::{COLUMNS, Session, converters, fill, jdbc_sink, server, source, topic, with};
use crate::report::Report;
use crate::rounds::{end_offset, reader};

const ROWS: u64 = 1_000_000;
const ROUTE: &str = "/ferrule/v1/connectors/sink/verification";

/// Returns the seconds since `started` at which the condition first holds.
fn seconds_until(started: Instant, mut condition: impl FnMut() -> bool) -> f64 {
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(600));
        std::thread::sleep(Duration::from_millis(50));
    }
    started.elapsed().as_secs_f64()
}

pub fn verify(kafka: &Kafka, report: &mut Report) {
    let origin = server(Engine::MySql);
    fill(&origin, ROWS);
    let target = Database::start(Engine::Postgres, &[]);
    target.sql("", &format!("CREATE TABLE orders ({COLUMNS})"));
    let topic = topic(&origin, "verified");
    kafka.create_topic(&topic, 1);
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    let reader = reader(kafka);
    let session = Session::open(&target);

    let started = Instant::now();
    worker.create("source", with(source(Contender::Ferrule, kafka, &origin, "verified"), converters(true)));
    let to_topic = seconds_until(started, || end_offset(&reader, &topic) == ROWS);
    let tables = json!({ "topics": topic, "collection.name.format": "orders", "delete.enabled": true });
    worker.create("sink", with(jdbc_sink(Contender::Ferrule, target.port), tables));
    let to_copy = seconds_until(started, || session.number("SELECT coalesce(max(id), 0) FROM orders") == ROWS);
    let copying_mib = worker.process().usage().peak_mib;

    target.sql("", "UPDATE orders SET note = 'changed' WHERE id % 10000 = 0");
    let started = Instant::now();
    worker.send("POST", ROUTE, json!({ "source": "source" })).expect(202);
    let to_verify = seconds_until(started, || worker.get(ROUTE)["state"] != "running");
    let counts = worker.get(ROUTE)["counts"].take();
    assert_eq!([&counts["rows"], &counts["keys"], &counts["different"]], [ROWS, ROWS, 100], "{counts}");
    let peak_mib = worker.process().usage().peak_mib;
    let note = format!(
        "verify: {to_verify:.1} s for {ROWS} rows, whose snapshot took {to_topic:.1} s to the topic and {to_copy:.1} s to the \
         copy. The limit is twice that. The peak rose from {copying_mib:.0} to {peak_mib:.0} MiB."
    );
    report.require(to_verify <= 2.0 * to_copy, note);
    drop((worker, reader));
    kafka.delete_topic(&topic);
}
