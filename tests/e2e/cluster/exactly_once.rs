//! Exactly-once sources, in a cluster of one worker.

use super::*;
use crate::support::databases::{objections, stop};

fn scripted(topic: &str, records: Value, more: Value) -> Value {
    merged(
        json!({ "connector.class": "test.Scripted", "topic": topic, "records": records.to_string(), "exactly.once.support": "required" }),
        more,
    )
}

#[test]
fn a_file_comes_once_through_kills() {
    let (group, [mut worker]) = cluster(&[EXACTLY_ONCE, SHORT_SESSION]);
    worker.append("in", numbered(0..3000));
    let config = json!({ "connector.class": "FileStreamSource", "file": "in", "topic": group, "rate.limit.records.per.second": 500 });
    worker.create(
        "f",
        merged(config, json!({ "transaction.boundary": "interval", "transaction.boundary.interval.ms": 700 })),
    );
    for _ in 0..2 {
        let sent = worker.values(&group).len();
        wait_until("more records, and some that are not committed", || {
            worker.values(&group).len() > sent && worker.progress("f")["lag"]["unacknowledged"].as_u64() > Some(0)
        });
        worker.start();
    }
    wait_eq(|| worker.offsets("f"), [json!({ "position": numbered(0..3000).len() })]);
    assert_eq!(values(&group).join("\n") + "\n", numbered(0..3000));
    assert_eq!(latest(&format!("{group}-config"))["tasks-fencing-f"], json!({ "task-count": 1 }));
}

#[test]
fn a_transaction_ends_where_its_boundary_says() {
    let (group, [worker]) = cluster(&[EXACTLY_ONCE]);
    let records = json!([
        { "value": "a" }, { "value": "b", "boundary": "commit" }, { "value": "c" }, { "value": "d", "boundary": "abort" },
        { "value": "e", "boundary": "commit" }, { "value": "f" },
    ]);
    let create = |name: &str, more| {
        let topic = format!("{group}-{name}");
        worker.create(name, scripted(&topic, records.clone(), more));
        topic
    };
    let polled = create("poll", json!({}));
    let asked = create("connector", json!({ "transaction.boundary": "connector" }));
    let timed =
        create("interval", json!({ "transaction.boundary": "INTERVAL", "transaction.boundary.interval.ms": 300_000 }));
    for (name, in_flight, offsets) in [("poll", 0, vec![6]), ("connector", 1, vec![5]), ("interval", 6, vec![])] {
        let seen = || (worker.progress(name)["lag"]["unacknowledged"].take(), worker.offsets(name));
        wait_eq(seen, (json!(in_flight), offsets.iter().map(|sent| json!({ "sent": sent })).collect()));
    }
    assert_eq!([&polled, &asked, &timed].map(|topic| values(topic).concat()), ["abcdef", "abe", ""]);

    ["connector", "interval"].iter().for_each(|name| stop(&worker, name));
    wait_eq(|| [&asked, &timed].map(|topic| values(topic).concat()), ["abe", "abcdef"]);
    worker.order("connector", "resume");
    worker.await_log("started at 5 with 5 state entries, stale false");
}

#[test]
fn what_cannot_be_exactly_once_is_refused_or_fails_with_nothing_committed() {
    let (group, [worker]) = cluster(&[EXACTLY_ONCE]);
    let file = |more| merged(json!({ "connector.class": "FileStreamSource", "topic": "t" }), more);
    for (more, words) in [
        (json!({ "exactly.once.support": "required" }), "does not support exactly-once"),
        (json!({ "file": "in", "transaction.boundary": "connector" }), "connector-defined transaction boundaries"),
        (json!({ "file": "in", "producer.override.bootstrap.servers": "127.0.0.1:1" }), "must produce to the worker's"),
        (json!({ "file": "in", "producer.override.transactional.id": "mine" }), "decides on transactions"),
        (json!({ "file": "in", "offsets.storage.topic": format!("{group}-config") }), "keeps other records"),
    ] {
        assert!(objections(&worker, file(more)).contains(words), "{words}");
    }
    let small = json!({ "producer.override.max.request.size": 1000 });
    worker.create("large", scripted(&group, lines(&["a", &"b".repeat(2000)]), small));
    worker.await_failure("large", "larger than 1000 bytes");
    assert_eq!((values(&group), worker.offsets("large")), (vec![], vec![]));
}

#[test]
fn a_record_above_its_topics_limit_is_a_bad_record_in_a_transaction_too() {
    let (group, [worker]) = cluster(&[EXACTLY_ONCE]);
    Kafka::shared().create_topic_with(&group, 1, &[("max.message.bytes", "1000")]);
    let middling = "m".repeat(700);
    let records = lines(&[&middling, &middling, &"b".repeat(2000), &middling]);
    worker.create("s", scripted(&group, records, json!({ "errors.tolerance": "all" })));
    wait_eq(|| worker.offsets("s"), [json!({ "sent": 4 })]);
    assert_eq!(values(&group), [&*middling; 3]);
    assert_eq!(worker.progress("s")["counters"]["bad_records"], 1);
}

#[test]
fn a_connectors_own_offsets_topic_starts_from_the_workers() {
    let (group, [worker]) = cluster(&[EXACTLY_ONCE]);
    let own = format!("{group}-own");
    let shared = format!("{group}-offset");
    worker.create("s", scripted(&group, lines(&["a"]), json!({})));
    wait_eq(|| values(&group), ["a"]);
    worker
        .on("PUT", "s", "/config", scripted(&group, lines(&["a", "b"]), json!({ "offsets.storage.topic": own })))
        .expect(200);
    wait_eq(|| values(&group), ["a", "b"]);
    wait_eq(|| [&own, &shared].map(|topic| latest(topic)[r#"["s",{"script":0}]"#]["sent"].clone()), [2, 2]);

    stop(&worker, "s");
    worker
        .on("PATCH", "s", "/offsets", json!({ "offsets": [{ "partition": { "script": 0 }, "offset": { "sent": 1 } }] }))
        .expect(200);
    worker.order("s", "resume");
    worker.await_log("started at 1 with 2 state entries, stale true");
    wait_eq(|| worker.offsets("s"), [json!({ "sent": 2 })]);
    worker.on("POST", "s", "/tasks/0/restart", NONE).expect(204);
    worker.await_log("started at 2 with 1 state entries, stale false");
    stop(&worker, "s");
    worker.on("DELETE", "s", "/offsets", NONE).expect(200);
    wait_eq(|| (latest(&own).len(), latest(&shared).len()), (0, 0));
    assert!(latest(&format!("{group}-config-ferrule")).keys().all(|key| !key.contains("state")));
}
