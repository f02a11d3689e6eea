//! Listing and replaying dead letters, and those of sources.

use crate::support::*;

on_both!(
    a_replay_feeds_one_sink_its_own_letters_once,
    a_sink_that_keeps_positions_needs_no_consent,
    a_source_keeps_what_it_read_as_a_dead_letter,
);

fn keeping_letters(bed: &Bed, more: Value) -> Value {
    merged(
        json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{}-dead", bed.topic) }),
        more,
    )
}

fn replay(bed: &Bed, body: Value) -> Answer {
    bed.send("POST", &format!("/ferrule/v1/connectors/{}/dead-letters/replay", bed.sink), body)
}

fn tally(replayed: u32, failed_again: u32, duplicates: u32) -> Value {
    json!({ "replayed": replayed, "failed_again": failed_again, "duplicates": duplicates, "unattributed": 0, "finished": true })
}

fn a_replay_feeds_one_sink_its_own_letters_once(kafka: Option<&Kafka>) {
    for with_headers in [false, true] {
        let mut bed = Bed::new(kafka, 2, &[]);
        let header = json!([{ "key": "own", "value": "h" }]);
        let record = |value: &str, partition| json!({ "key": "k", "value": value, "partition": partition, "timestamp": 5, "headers": header });
        bed.scripted_source(json!([record("good", 0), record("bad", 0), record("bad", 1)]), json!({}));
        let settings = keeping_letters(
            &bed,
            json!({ "reject": "bad", "errors.deadletterqueue.context.headers.enable": with_headers }),
        );
        bed.recording_sink(merged(settings.clone(), json!({ "tasks.max": 2 })));
        wait_eq(|| bed.offsets(&bed.sink), [2, 1].map(|offset| json!({ "kafka_offset": offset })));
        // Another sink shares the topic of dead letters.
        let other = format!("{}-other", bed.sink);
        let own = json!({ "connector.class": "test.Recording", "file": "other", "topics": bed.topic, "errors.deadletterqueue.context.headers.enable": true });
        bed.create(&other, merged(settings, own));
        wait_eq(|| bed.records(&format!("{}-dead", bed.topic)).len(), 4);

        let letters = bed.dead_letters("");
        let letter = letters.iter().find(|letter| letter["origin"]["partition"] == 0).unwrap();
        assert_eq!((letters.len(), &letter["value"], &letter["timestamp"]), (2, &json!("bad"), &json!(5)));
        assert_eq!(letter["origin"], json!({ "topic": bed.topic, "partition": 0, "offset": 1 }));
        assert_eq!(
            (&letter["cause"]["stage"], &letter["cause"]["message"]),
            (&json!("TASK_PUT"), &json!("the sink does not like it"))
        );
        assert_eq!(letter["headers"].as_array().unwrap().len(), if with_headers { 11 } else { 1 });
        assert_eq!([bed.dead_letters("?limit=1"), bed.dead_letters("?offset=1")].concat(), letters);

        let consent = json!({ "overwrite_newer": true });
        replay(&bed, NONE).expect_error(400, "newer data may be overwritten");
        assert_eq!(replay(&bed, consent.clone()).expect(200), tally(2, 2, 0));
        assert!(bed.dead_letters("").iter().all(|letter| letter["offset"].as_i64() >= Some(4)));
        bed.on("PATCH", &bed.sink, "/config", json!({ "reject": null })).expect(200);
        assert_eq!(replay(&bed, consent.clone()).expect(200), tally(2, 0, 0));

        bed.terminate();
        bed.start();
        assert_eq!(replay(&bed, consent.clone()).expect(200), tally(0, 0, 0));
        let mut fed: Vec<_> = bed
            .calls("put")
            .iter()
            .map(|call| json!([call["partition"], call["offset"], call["replayed"], call["headers"]]))
            .collect();
        fed.sort_by_key(Value::to_string);
        assert_eq!(json!(fed), json!([[0, 0, false, 1], [0, 1, true, 1], [1, 0, true, 1]]));
        assert_eq!((bed.dead_letters("").len(), bed.dead_letters("?replayed=true").len()), (0, 4));
        assert_eq!((bed.read("other").matches("\"put\"").count(), bed.records(&bed.topic).len()), (1, 3));
        assert_eq!(bed.offsets(&bed.sink), [2, 1].map(|offset| json!({ "kafka_offset": offset })));
        bed.order(&bed.sink, "stop");
        replay(&bed, consent).expect_error(409, "is running");
    }
}

fn a_sink_that_keeps_positions_needs_no_consent(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let records = json!([{ "key": "a", "value": "bad" }, { "key": "b", "value": "bad" }, { "key": "a" }]);
    bed.scripted_source(records, json!({}));
    bed.recording_sink(keeping_letters(&bed, json!({ "reject": "bad", "keyed": true, "errors.tolerance": "none" })));
    // The record that failed the task is read again, and so has two dead letters.
    bed.await_failure(&bed.sink, "does not like it");
    bed.on("PATCH", &bed.sink, "/config", json!({ "errors.tolerance": "all" })).expect(200);
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 3 })]);
    bed.on("PATCH", &bed.sink, "/config", json!({ "reject": null })).expect(200);
    assert_eq!(replay(&bed, NONE).expect(200), tally(2, 0, 1));
    let replayed: Vec<_> =
        bed.calls("put").iter().filter(|call| call["replayed"] == true).map(|call| call["key"].clone()).collect();
    assert_eq!(replayed, ["b"]);
}

fn a_source_keeps_what_it_read_as_a_dead_letter(kafka: Option<&Kafka>) {
    let mut bed = Bed::new(kafka, 1, &[("producer.max.request.size", "1000")]);
    let long = format!("bad {}", "x".repeat(2000));
    let split = json!({ "transforms": "t", "transforms.t.type": "Splitter", "errors.deadletterqueue.context.headers.enable": true });
    bed.scripted_source(lines(&["a", &long, "b"]), keeping_letters(&bed, split));
    bed.await_failure(&bed.source, "a dead letter cannot be written");
    assert!(bed.offsets(&bed.source).iter().all(|offset| offset["sent"] == 1));
    bed.on("PATCH", &bed.source, "/config", json!({ "producer.override.max.request.size": 10_000 })).expect(200);
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": 3 })]);

    bed.sink = bed.source.clone();
    let [letter] = &bed.dead_letters("")[..] else { panic!("one dead letter is expected") };
    assert_eq!((&letter["value"], &letter["cause"]["class"]), (&json!(long), &json!("test.Splitter")));
    assert_eq!(letter["origin"], json!({ "topic": bed.topic, "partition": null, "offset": null }));
    replay(&bed, NONE).expect_error(400, "is a source");
}
