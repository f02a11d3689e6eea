//! Connectors that together store every kind of entry, in a worker's store or in a cluster's topics.

use super::*;
use crate::support::databases::{json_converters, stop};

const INPUT: &str = "{\"n\":1}\nbad\n{\"n\":2}\n";
const CONNECTORS: [&str; 6] = ["lines", "noted", "headed", "scripted", "paused", "stopped"];
pub const TOPICS: [&str; 4] = ["lines", "noted-dead", "headed-dead", "scripted"];

/// Returns the config of a sink whose converter fails on the line `bad`.
fn sink(name: &str, with_headers: bool) -> Value {
    let own = json!({
        "connector.class": "FileStreamSink", "file": name, "topics": "lines", "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": format!("{name}-dead"), "errors.deadletterqueue.context.headers.enable": with_headers,
    });
    merged(own, json_converters(false))
}

fn replay(worker: &Worker, sink: &str) -> Value {
    let path = format!("/ferrule/v1/connectors/{sink}/dead-letters/replay");
    worker.send("POST", &path, json!({ "overwrite_newer": true })).expect(200)
}

/// The worker must have the probe plugins.
pub fn play(worker: &Worker) {
    worker.append("in", INPUT);
    worker.create("lines", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "lines" }));
    for (name, with_headers) in [("noted", false), ("headed", true)] {
        worker.create(name, sink(name, with_headers));
        wait_eq(|| worker.offsets(name), [json!({ "kafka_offset": 3 })]);
        assert_eq!(replay(worker, name)["failed_again"], 1);
    }
    let records = json!([
        { "key": "k", "value": "é", "timestamp": 5, "headers": [{ "key": "h", "value": "v" }, { "key": "none" }] },
        { "key": "k", "timestamp": 6 },
    ]);
    let scripted = json!({ "connector.class": "test.Scripted", "topic": "scripted", "records": records.to_string() });
    worker.create("scripted", scripted.clone());
    wait_eq(|| worker.offsets("scripted"), [json!({ "sent": 2 })]);
    stop(worker, "scripted");
    let moved = json!({ "offsets": [{ "partition": { "script": 0 }, "offset": { "sent": 1 } }] });
    worker.on("PATCH", "scripted", "/offsets", moved).expect(200);
    for (name, state) in [("paused", "PAUSED"), ("stopped", "STOPPED")] {
        let connector = json!({ "name": name, "config": scripted, "initial_state": state });
        worker.send("POST", "/connectors", connector).expect(201);
    }
    worker.on("PATCH", "stopped", "/config", json!({ "topic": "other" })).expect(200);
    worker.send("POST", "/ferrule/v1/connectors/stopped/rollback", json!({ "revision": 1 })).expect(200);
    wait_eq(|| worker.offsets("lines"), [json!({ "position": INPUT.len() })]);
}

/// Returns everything that the API shows of the worker's stored data.
pub fn answers(worker: &Worker) -> Value {
    let about = |name: &str| {
        let own: &[&str] = match name {
            "noted" | "headed" => &["history", "dead-letters", "dead-letters?replayed=true"],
            _ => &["history", "state"],
        };
        let own = own.iter().map(|route| format!("/ferrule/v1/connectors/{name}/{route}"));
        Vec::from_iter(own.chain(["config", "offsets"].map(|route| format!("/connectors/{name}/{route}"))))
    };
    let topics = TOPICS.map(|topic| format!("/ferrule/v1/topics/{topic}/records"));
    CONNECTORS.into_iter().flat_map(about).chain(topics).map(|path| (path.clone(), worker.get(&path))).collect()
}

/// Starts a worker on the data that [`play`] has left.
pub fn resume(worker: &mut Worker, sample: &Sample) {
    worker.append("in", INPUT);
    worker.start();
    for (path, old) in sample.json("answers.json").as_object().unwrap() {
        assert_eq!(as_far_as(old, worker.get(path)), *old, "{path}");
    }
    wait_eq(
        || CONNECTORS.map(|name| worker.states(name).remove(0)).join(" "),
        "RUNNING RUNNING RUNNING STOPPED PAUSED STOPPED",
    );

    worker.append("in", "{\"n\":3}\n");
    for name in ["noted", "headed"] {
        wait_eq(|| (worker.read(name), worker.offsets(name)), ("{n=3}\n".into(), vec![json!({ "kafka_offset": 4 })]));
        worker.on("PATCH", name, "/config", json!({ "value.converter": "StringConverter" })).expect(200);
        let tally = replay(worker, name);
        assert_eq!(
            (&tally["replayed"], &tally["duplicates"], &*worker.read(name)),
            (&json!(1), &json!(0), "{n=3}\nbad\n")
        );
    }
    worker.order("scripted", "resume");
    worker.await_log("started at 1 with 2 state entries, stale true");
}
