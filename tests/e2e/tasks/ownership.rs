//! A bad record and a dead letter each belong to one task of one connector.

use crate::support::*;

on_both!(a_bad_record_fails_only_the_task_that_reads_it, a_connector_has_only_its_own_dead_letters);

fn json_sink(more: Value) -> Value {
    merged(json!({ "value.converter": "JsonConverter", "value.converter.schemas.enable": false }), more)
}

fn a_bad_record_fails_only_the_task_that_reads_it(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 3, &[]);
    bed.append("in", "1\n");
    bed.file_source(json!({}));
    bed.file_sink(json_sink(json!({ "tasks.max": 3 })));
    let tasks = || bed.get(&format!("/ferrule/v1/connectors/{}/progress", bed.sink))["tasks"].take();
    let has_partition = |task: &Value| task["lag"]["partitions"].as_array().is_some_and(|own| own.len() == 1);
    wait_until("a partition for each", || {
        tasks().as_array().unwrap().iter().filter(|task| has_partition(task)).count() == 3
    });

    bed.append("in", "{broken\n");
    wait_until("the failure", || bed.states(&bed.sink).contains(&"FAILED".into()));
    let healthy = tasks().as_array().unwrap().iter().position(|task| task["state"] == "RUNNING").unwrap();
    let failed = || bed.states(&bed.sink).iter().filter(|state| *state == "FAILED").count();
    wait_until("the next records", || {
        bed.append("in", "2\n");
        bed.read("out").lines().count() > 2
    });
    assert_eq!((failed(), has_partition(&tasks()[healthy])), (1, true));
    bed.send("POST", &format!("/ferrule/v1/connectors/{}/skip", bed.sink), NONE).expect(200);
    bed.await_states(&bed.sink, &["RUNNING"; 4]);
    wait_eq(|| bed.read("out").lines().count(), bed.read("in").lines().count() - 1);
}

fn a_connector_has_only_its_own_dead_letters(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let topic = format!("{}-letters", bed.topic);
    let config = json_sink(json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": topic }));
    bed.append("in", "{broken\n");
    bed.file_source(json!({}));
    bed.file_sink(config.clone());
    let other = json!({ "connector.class": "FileStreamSink", "file": "other", "topics": bed.topic });
    bed.create(&format!("{}-other", bed.sink), merged(other, config.clone()));
    let route = format!("/ferrule/v1/connectors/{}/dead-letters", bed.sink);
    wait_eq(
        || (bed.records(&topic).len(), bed.dead_letters("").len(), bed.get(&route)["unattributed"].take()),
        (2, 1, json!(0)),
    );

    let moved = merged(
        bed.get(&format!("/connectors/{}/config", bed.sink)),
        json!({ "errors.deadletterqueue.topic.name": "new" }),
    );
    let plan = bed.send("POST", "/ferrule/v1/plan", json!({ "name": bed.sink, "config": moved })).expect(200);
    assert!(plan["warnings"].to_string().contains("Dead letters are waiting"), "{plan}");

    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 1 })]);
    bed.on("DELETE", &bed.sink, "", NONE).expect(204);
    bed.file_sink(json!({ "errors.deadletterqueue.topic.name": topic }));
    bed.await_states(&bed.sink, &["RUNNING"; 2]);
    let replay = |request: Value| {
        let request = merged(request, json!({ "overwrite_newer": true }));
        bed.send("POST", &format!("{route}/replay"), request).expect(200)["replayed"].take()
    };
    assert_eq!(replay(json!({})), 0);
    let letter = bed.get(&format!("{route}?replayed=true"))["dead_letters"][0].take();
    assert_eq!(letter["inherited"], true);
    assert_eq!(replay(json!({ "letters": [{ "partition": 0, "offset": letter["offset"] }] })), 1);
    assert_eq!(bed.read("out"), "{broken\n");
}
