//! Change capture from PostgreSQL, and Debezium's transforms.

pub mod comparison;
mod crashes;
mod failovers;
mod generated;
mod keys;
mod logins;
mod old_rows;
mod partitions;
mod publications;
mod slots;
mod tables;
mod transforms;
mod values;

use std::collections::BTreeMap;

use crate::support::databases::*;
use crate::support::*;

/// Returns a worker whose connector `c` has finished its snapshot.
fn streaming(db: &Schema<'_>, more: Value) -> Worker {
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(more));
    await_streaming(&worker, "c");
    worker
}

/// Applies the events by `id`, and returns the resulting rows in the form of [`Schema::await_rows`].
fn held(worker: &Worker, topic: &str) -> String {
    let mut rows = BTreeMap::new();
    for event in events(worker, topic) {
        match event["op"].as_str() {
            Some("t") => rows.clear(),
            Some("d") => _ = rows.remove(&event["before"]["id"].as_i64()),
            Some(_) => _ = rows.insert(event["after"]["id"].as_i64(), event["after"].clone()),
            None => {}
        }
    }
    let line = |row: &Value| {
        let cells = row.as_object().unwrap().values().map(|cell| cell.as_str().map_or(cell.to_string(), Into::into));
        Vec::from_iter(cells).join("|")
    };
    Vec::from_iter(rows.values().map(line)).join(";")
}

#[track_caller]
fn await_held(worker: &Worker, topic: &str, expected: &str) {
    let rows = || {
        assert_eq!(worker.status("c")["tasks"][0]["trace"], NONE);
        held(worker, topic)
    };
    wait_eq(rows, expected);
}

/// Waits until the progress of `c` contains these words.
#[track_caller]
fn await_cause(worker: &Worker, words: &str) {
    wait_until(words, || worker.progress("c").to_string().contains(words));
}
