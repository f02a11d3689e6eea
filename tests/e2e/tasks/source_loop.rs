//! The source loop.

use crate::support::*;

on_both!(
    every_part_of_a_record_reaches_its_topic,
    keys_go_to_the_partitions_that_java_picks,
    no_offset_passes_a_record_that_cannot_be_sent,
    a_task_that_traps_goes_on_from_its_checkpoint,
    state_is_stale_after_a_patch_and_gone_after_a_reset,
);

fn every_part_of_a_record_reaches_its_topic(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 2, &[]);
    let headers = json!([{ "key": "h", "value": "1" }, { "key": "h", "value": null }]);
    let full = json!({ "partition": 1, "offset": 0, "timestamp": 1234, "key": "", "value": "v", "headers": headers });
    let tombstone = json!({ "partition": 1, "offset": 1, "timestamp": 1235, "key": "k", "value": null, "headers": [] });
    bed.scripted_source(json!([full, tombstone]), json!({}));
    wait_eq(|| bed.records(&bed.topic), [full, tombstone.clone()]);

    let browse = |query: &str| bed.send("GET", &format!("/ferrule/v1/topics/{}/records?{query}", bed.topic), NONE);
    let bounds = json!([{ "partition": 1, "start_offset": 0, "end_offset": 2 }]);
    assert_eq!(
        browse("partition=1&offset=-1").expect(200),
        json!({ "topic": bed.topic, "partitions": bounds, "records": [tombstone] })
    );
    assert_eq!(browse("limit=1").expect(200)["records"].as_array().unwrap().len(), 1);
    assert_eq!(browse("offset=9").expect(200)["records"], json!([]));
    browse("partition=2").expect_error(404, "has no partition 2");
    browse("limit=many").expect_error(400, "'limit'");
    bed.send("GET", "/ferrule/v1/topics/never-made/records", NONE).expect_error(404, "never-made not found");
    let topics = bed.get("/ferrule/v1/topics");
    assert!(topics.as_array().unwrap().contains(&json!({ "name": bed.topic, "partitions": 2 })));
    assert!(!topics.to_string().contains("never-made"));
}

fn keys_go_to_the_partitions_that_java_picks(kafka: Option<&Kafka>) {
    // These are the keys' murmur2 hashes, as Java's client computes them.
    let hashes = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let bed = Bed::new(kafka, 7, &[]);
    bed.scripted_source(hashes.iter().map(|(key, _)| json!({ "key": key })).collect(), json!({}));
    wait_eq(|| bed.records(&bed.topic).len(), hashes.len());
    for record in bed.records(&bed.topic) {
        let (_, hash) = hashes.iter().find(|(key, _)| record["key"] == *key).unwrap();
        assert_eq!(record["partition"], (hash & i32::MAX) % 7);
    }
}

fn no_offset_passes_a_record_that_cannot_be_sent(kafka: Option<&Kafka>) {
    let cases = [
        (json!({ "value": "x".repeat(3000) }), "larger than 2000 bytes"),
        (json!({ "topic": "no spaces" }), "'no spaces' is not a topic name"),
        (json!({ "key": "not bytes" }), "KEY_CONVERTER"),
    ];
    for (bad, words) in cases {
        let bed = Bed::new(kafka, 1, &[("producer.max.request.size", "2000"), ("key.converter", "ByteArrayConverter")]);
        bed.scripted_source(json!([{ "value": "before" }, bad, { "value": "after" }]), json!({}));
        bed.await_failure(&bed.source, words);
        assert_eq!(bed.offsets(&bed.source), [json!({ "sent": 1 })]);
        assert_eq!(bed.values(&bed.topic), ["before"]);
        assert_eq!(bed.states(&bed.source), ["RUNNING", "FAILED"]);
    }
}

fn a_task_that_traps_goes_on_from_its_checkpoint(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.scripted_source(json!([{ "value": "a" }, { "value": "b" }, { "value": "c" }]), json!({ "trap.at": 2 }));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": 3 })]);
    assert_eq!(bed.values(&bed.topic), ["a", "b", "c"]);
    assert_eq!(bed.states(&bed.source), ["RUNNING", "RUNNING"]);
    assert!(bed.log().contains("the script says so"));
}

fn state_is_stale_after_a_patch_and_gone_after_a_reset(kafka: Option<&Kafka>) {
    let mut bed = Bed::new(kafka, 1, &[]);
    bed.scripted_source(json!([{}, {}, {}]), json!({ "state.bytes": 200_000 }));
    bed.await_log("durable up to 3");
    bed.start();
    bed.await_log("started at 3 with 3 state entries, stale false");

    bed.order(&bed.source, "stop");
    let back = json!({ "offsets": [{ "partition": { "script": 0 }, "offset": { "sent": 2 } }] });
    bed.on("PATCH", &bed.source, "/offsets", back).expect(200);
    bed.order(&bed.source, "resume");
    bed.await_log("started at 2 with 3 state entries, stale true");

    bed.order(&bed.source, "stop");
    bed.on("DELETE", &bed.source, "/offsets", NONE).expect(200);
    bed.order(&bed.source, "resume");
    wait_eq(|| bed.log().matches("started at 0 with 0 state entries").count(), 2);
}

#[test]
fn a_retriable_error_is_retried_on_the_same_instance() {
    let bed = Bed::new(None, 1, &[]);
    bed.create("flaky", json!({ "connector.class": "test.Rogue", "topic": "t", "action": "flaky", "failures": 3 }));
    wait_eq(|| bed.values("t"), ["succeeded at poll 4"]);
    let log = bed.log();
    let delays =
        log.split("trying again in ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<u32>().unwrap());
    let delays: Vec<_> = delays.collect();
    assert!(
        delays.len() == 3 && delays.iter().zip([300, 600, 1200]).all(|(delay, most)| (most / 2..=most).contains(delay)),
        "{delays:?}"
    );
}

#[test]
fn a_paused_task_is_kept_alive_and_told_when_it_stops() {
    let mut bed = Bed::new(None, 1, &[]);
    bed.scripted_source(json!([]), json!({}));
    bed.await_states(&bed.source, &["RUNNING", "RUNNING"]);
    bed.order(&bed.source, "pause");
    bed.await_log("kept alive");
    assert!(bed.terminate().success());
    assert!(bed.log().contains("told to stop"));
}

#[test]
fn a_connector_that_asks_for_too_many_tasks_fails_unless_that_is_allowed() {
    let bed = Bed::new(None, 1, &[]);
    bed.create("greedy", json!({ "connector.class": "test.Rogue", "topic": "t", "tasks": 2 }));
    assert_eq!(bed.states("greedy"), ["FAILED"]);
    assert!(bed.status("greedy")["connector"]["trace"].as_str().unwrap().contains("2 tasks, but tasks.max is 1"));
    bed.on("PATCH", "greedy", "/config", json!({ "tasks.max.enforce": false })).expect(200);
    bed.await_states("greedy", &["RUNNING"; 3]);
}
