//! Skipping a record, rewinding a sink, a config's history, restarts, and warnings.

use crate::cluster::{member, new_group};
use crate::support::*;

on_both!(
    a_sink_skips_one_record_at_a_time_and_keeps_each,
    a_source_skips_what_its_topic_refuses_and_what_it_cannot_convert,
    a_sink_is_rewound_to_a_time_and_never_forward,
    a_new_connector_says_that_its_name_has_offsets,
);

fn post(rest: &Rest, name: &str, route: &str, body: Value) -> Answer {
    rest.send("POST", &format!("/ferrule/v1/connectors/{name}/{route}"), body)
}

fn letters(rest: &Rest, name: &str) -> Vec<Value> {
    let mut listed = rest.get(&format!("/ferrule/v1/connectors/{name}/dead-letters"));
    listed["dead_letters"].as_array_mut().unwrap().iter_mut().map(|letter| letter["value"].take()).collect()
}

fn a_sink_skips_one_record_at_a_time_and_keeps_each(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.scripted_source(lines(&["1", "{", "2", "[", "3"]), json!({}));
    let as_json = json!({ "value.converter": "JsonConverter", "value.converter.schemas.enable": false });
    bed.recording_sink(as_json);
    post(&bed, &bed.source, "skip", NONE).expect_error(409, "nothing to skip");
    for (offset, written) in [(1, vec!["1"]), (3, vec!["1", "2"])] {
        bed.await_failure(&bed.sink, &format!("offset {offset} of"));
        assert_eq!(
            (bed.put_values(), bed.offsets(&bed.sink)),
            (written.iter().map(|v| json!(v)).collect(), vec![json!({ "kafka_offset": offset })])
        );
        let failed = bed.progress(&bed.sink)["failed_record"].clone();
        assert_eq!((&failed["offset"], &failed["stage"]), (&json!(offset), &json!("VALUE_CONVERTER")));
        let skipped = post(&bed, &bed.sink, "skip", NONE).expect(200);
        assert_eq!(
            skipped,
            json!({ "dead_letter_topic": format!("ferrule-dead-letters-{}", bed.sink), "skipped": [failed] })
        );
        wait_until("the record to be passed", || {
            bed.progress(&bed.sink)["failed_record"]["offset"] != offset && bed.put_values().len() > written.len()
        });
    }
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 5 })]);
    assert_eq!(
        (bed.put_values(), letters(&bed, &bed.sink)),
        (["1", "2", "3"].map(Value::from).into(), ["{", "["].map(Value::from).into())
    );
    assert_eq!(bed.progress(&bed.sink)["counters"]["dead_letters"], 2);
    bed.await_log("skipped as a dead letter: the record at offset 3");

    // Records that fail again are not lost, although the connector has no dead-letter topic.
    let replay = || post(&bed, &bed.sink, "dead-letters/replay", json!({ "overwrite_newer": true })).expect(200);
    assert_eq!((replay()["failed_again"].clone(), letters(&bed, &bed.sink).len()), (json!(2), 2));
    bed.on("PATCH", &bed.sink, "/config", json!({ "value.converter": null })).expect(200);
    assert_eq!(replay()["failed_again"], 0);
    assert_eq!(bed.put_values(), ["1", "2", "3", "{", "["]);
}

fn a_source_skips_what_its_topic_refuses_and_what_it_cannot_convert(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let astray = |value| json!({ "value": value, "topic": "no such topic" });
    let records =
        json!([{ "value": "1" }, astray("7"), { "value": "2" }, astray("8"), { "value": "x" }, { "value": "3" }]);
    let cast = json!({ "type": "org.apache.kafka.connect.transforms.Cast$Value", "spec": "int32" });
    bed.scripted_source(records, merged(json!({ "transforms": "c" }), prefixed("transforms.c.", cast)));
    for (sent, stage, kept) in [(1, "KAFKA_PRODUCE", 0), (3, "KAFKA_PRODUCE", 1), (4, "TRANSFORMATION", 2)] {
        let state = || {
            (
                bed.progress(&bed.source)["failed_record"]["stage"].clone(),
                bed.offsets(&bed.source),
                letters(&bed, &bed.source).len(),
            )
        };
        wait_eq(state, (json!(stage), vec![json!({ "sent": sent })], kept));
        post(&bed, &bed.source, "skip", NONE).expect(200);
    }
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": 6 })]);
    assert_eq!(letters(&bed, &bed.source), ["7", "8", "x"]);
    assert_eq!(bed.values(&bed.topic), ["1", "2", "3"]);
}

#[test]
fn a_record_is_not_skipped_unless_it_can_be_kept() {
    let bed = Bed::new(None, 1, &[("producer.max.request.size", "1000")]);
    bed.scripted_source(lines(&[&"x".repeat(2000), "after"]), json!({}));
    bed.await_failure(&bed.source, "larger than 1000");
    post(&bed, &bed.source, "skip", NONE).expect(200);
    bed.await_failure(&bed.source, "a dead letter cannot be written");
    assert!(bed.offsets(&bed.source).is_empty());
    post(&bed, &bed.source, "skip", NONE).expect(409);
    bed.recording_sink(json!({ "topics": "", "topics.regex": ".*" }));
    post(&bed, &bed.sink, "skip", NONE).expect_error(400, "would read its own dead letters");
    post(&bed, "nobody", "skip", NONE).expect(404);
}

fn a_sink_is_rewound_to_a_time_and_never_forward(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 2, &[]);
    let hour = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3_600_000;
    let record =
        |value, partition, time: i64| json!({ "value": value, "partition": partition, "timestamp": hour + time });
    bed.scripted_source(
        json!([record("a", 0, 0), record("b", 0, 20), record("late", 0, 5), record("c", 1, 1)]),
        json!({}),
    );
    bed.recording_sink(json!({}));
    let at = |offsets: [i64; 2]| offsets.map(|offset| json!({ "kafka_offset": offset }));
    wait_eq(|| bed.put_values().len(), 4);
    let rewind = |time: Value| post(&bed, &bed.sink, "rewind", json!({ "time": time }));
    let moved = |partition, from, to| json!({ "topic": bed.topic, "partition": partition, "from": from, "to": to });
    assert_eq!(rewind(json!(hour + 10)).expect(200)["partitions"], json!([moved(0, 3, 1), moved(1, 1, 1)]));
    wait_eq(|| bed.put_values().split_off(4), ["b", "late"]);

    bed.order(&bed.sink, "pause");
    rewind(json!("2001-01-01 01:00+01:00")).expect(200);
    assert!(rewind(json!(hour + 10)).expect(200)["message"].as_str().unwrap().starts_with("Nothing has moved"));
    assert_eq!((bed.offsets(&bed.sink), &*bed.states(&bed.sink)[0]), (at([0, 0]).into(), "PAUSED"));
    for (time, words) in [
        (json!("2001-01-01T00:00"), "with its zone"),
        (json!(hour / 1000), "seconds"),
        (json!(hour * 2), "and now"),
        (json!(true), "must be"),
    ] {
        rewind(time).expect_error(400, words);
    }
    post(&bed, &bed.source, "rewind", json!({ "time": 0 })).expect_error(400, "is a source");
    bed.order(&bed.sink, "resume");
    wait_eq(|| (bed.put_values().len(), bed.offsets(&bed.sink)), (10, at([3, 1]).to_vec()));
}

fn a_new_connector_says_that_its_name_has_offsets(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.append("in", "a\n");
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    for name in [&bed.source, &bed.sink] {
        wait_eq(|| bed.offsets(name).len(), 1);
    }
    assert!(!bed.log().contains("already stored"));
    for name in [&bed.source, &bed.sink] {
        let config = bed.on("GET", name, "/config", NONE).expect(200);
        assert!(bed.on("PUT", name, "/config", config.clone()).warnings.is_empty());
        bed.on("DELETE", name, "", NONE).expect(204);
        let request = json!({ "name": name, "config": merged(config, json!({ "task.max": "2" })) });
        let planned = bed.send("POST", "/ferrule/v1/plan", request.clone()).expect(200)["warnings"].clone();
        let created = bed.send("POST", "/connectors", request);
        assert_eq!(
            created.warnings,
            [&planned[0]["message"], &planned[1]["message"]].map(|text| text.as_str().unwrap())
        );
        assert_eq!(created.warnings[0], "'task.max' is not a known key. Did you mean 'tasks.max'?");
        assert!(created.warnings[1].starts_with("Offsets are already stored") && bed.log().contains("already stored"));
    }
}

#[test]
fn a_connector_can_restart_its_failed_tasks_ever_more_slowly() {
    let bed = Bed::new(None, 1, &[]);
    bed.scripted_source(lines(&["a"]), json!({}));
    let restarts =
        json!({ "restart.failed.tasks": true, "restart.failed.delay.ms": 20, "restart.failed.delay.max.ms": 400 });
    bed.file_sink(merged(restarts, json!({ "file": "later/out" })));
    let delays = || {
        let log = bed.log();
        let delays = log.lines().filter_map(|line| {
            line.strip_suffix(" ms, as restart.failed.tasks asks")?.rsplit(' ').next()?.parse().ok()
        });
        Vec::<u32>::from_iter(delays)
    };
    wait_until("restarts", || delays().len() >= 7 && bed.progress(&bed.sink)["restart_at"].is_u64());
    assert!(
        delays().iter().zip([20, 40, 80, 160, 320, 400, 400]).all(|(delay, most)| (most / 2..=most).contains(delay)),
        "{:?}",
        delays()
    );
    std::fs::create_dir(bed.path("later")).unwrap();
    wait_eq(|| bed.read("later/out"), "a\n");
    bed.await_states(&bed.sink, &["RUNNING", "RUNNING"]);
}

fn with_users(mut worker: Worker) -> Worker {
    worker.append("admins", "ada=one\nZoë=two\n");
    worker.set("rest.auth.admin.file", "admins");
    worker.log_in("ada:one");
    worker
}

/// Sends changes to `first` and `second` in turn. `restart` returns a worker that has read what was stored.
fn check_history(first: &Rest, second: &Rest, restart: impl FnOnce() -> Rest) {
    let mut other = second.clone();
    other.log_in("Zoë:two");
    let history = |rest: &Rest| rest.get("/ferrule/v1/connectors/n/history")["revisions"].as_array().unwrap().clone();
    let config = json!({ "connector.class": "test.Rogue", "topic": "t", "password": "hunter2", "name": "n" });
    first.create("n", config.clone());
    post(first, "n", "rollback", NONE).expect_error(400, "nothing to roll back to");
    first.on("PUT", "n", "/config", config.clone()).expect(200);
    first.order("n", "stop");
    other.on("PATCH", "n", "/config", json!({ "topic": "u", "password": "hunter3", "tasks.max": "1" })).expect(200);
    let changes = |from, to| json!([{ "key": "topic", "from": from, "to": to }, { "key": "password", "from": "[hidden]", "to": "[hidden]" }]);
    let rolled_back = post(first, "n", "rollback", NONE).expect(200);
    assert_eq!(
        (&rolled_back["revision"], &rolled_back["changes"].as_array().unwrap()[..2]),
        (&json!(1), &changes("u", "t").as_array().unwrap()[..])
    );
    assert_eq!(
        (other.on("GET", "n", "/config", NONE).expect(200), &*other.states("n")[0]),
        (config.clone(), "STOPPED")
    );
    post(&other, "n", "rollback", json!({ "revision": 9 })).expect_error(400, "Choose from 1 to 3");

    let rest = restart();
    let all = history(&rest);
    let authors = Value::from_iter(
        all.iter().map(|one| json!([one["revision"], one["user"], one["via"], one["config"]["topic"]])),
    );
    assert_eq!(authors, json!([[3, "ada", "rollback", "t"], [2, "Zoë", "rest", "u"], [1, "ada", "rest", "t"]]));
    assert_eq!(all[1]["changes"][2], json!({ "key": "tasks.max", "from": null, "to": "1" }));
    assert!(
        all[0]["time"].as_u64() >= all[2]["time"].as_u64()
            && all[2]["time"].is_u64()
            && !json!(all).to_string().contains("hunter")
    );
    rest.on("DELETE", "n", "", NONE).expect(204);
    rest.send("GET", "/ferrule/v1/connectors/n/history", NONE).expect(404);
    rest.create("n", config);
    assert_eq!(history(&rest).len(), 1);
}

#[test]
fn history_says_who_changed_what_and_outlasts_a_crash() {
    let mut worker = with_users(with_probe(ferrule(&[]))).started();
    let rest = Rest::clone(&worker);
    check_history(&rest, &rest, || {
        worker.start();
        Rest::clone(&worker)
    });
}

#[test]
fn every_worker_of_a_cluster_does_the_chores() {
    let group = new_group();
    // The leader lacks the plugins, so it passes its requests on, and the tasks run elsewhere.
    let leader = with_users(member(&group, &[])).started();
    let mut other = with_users(with_probe(member(&group, &[]))).started();
    wait_until("the other's plugins", || leader.get("/ferrule/v1/workers").to_string().contains("test.Recording"));
    let topic = format!("{group}-chores");
    leader.create(
        "in",
        json!({ "connector.class": "test.Scripted", "topic": topic, "records": lines(&["a", "bad", "b"]).to_string() }),
    );
    leader.create(
        "mended",
        json!({ "connector.class": "test.Recording", "topics": topic, "file": "calls", "reject": "bad" }),
    );
    leader.await_failure("mended", "offset 1 of");
    let all = leader.get("/ferrule/v1/progress");
    assert_eq!((&all[1]["type"], &all[1]["tasks"][0]["failed_record"]["offset"]), (&json!("sink"), &json!(1)));
    post(&leader, "mended", "skip", NONE).expect(200);
    wait_eq(
        || (leader.offsets("mended"), letters(&leader, "mended")),
        (vec![json!({ "kafka_offset": 3 })], vec![json!("bad")]),
    );
    assert_eq!(post(&leader, "mended", "rewind", json!({ "time": 0 })).expect(200)["partitions"][0]["to"], 0);
    wait_eq(|| leader.offsets("mended"), [json!({ "kafka_offset": 1 })]);

    let second = Rest::clone(&other);
    check_history(&leader, &second, || {
        assert!(other.terminate().success());
        other.start();
        Rest::clone(&other)
    });
}
