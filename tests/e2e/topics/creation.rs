//! `topic.creation.*`.

use rdkafka::admin::{AdminOptions, ResourceSpecifier};

use crate::support::*;

on_both!(a_missing_topic_is_made_by_the_first_group_that_takes_it);

fn rules(more: Value) -> Value {
    prefixed("topic.creation.", merged(json!({ "default.partitions": 2, "default.replication.factor": -1 }), more))
}

fn partitions(bed: &Bed, topic: &str) -> usize {
    wait_until(topic, || !bed.records(topic).is_empty());
    bed.get(&format!("/ferrule/v1/topics/{topic}/records"))["partitions"].as_array().unwrap().len()
}

fn a_missing_topic_is_made_by_the_first_group_that_takes_it(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let topics = ["-plain", "-wide", "-wide-not", "-kept"].map(|end| format!("{}{end}", bed.topic));
    let settings = rules(json!({
        "default.retention.ms": 1234, "groups": "wide, rest",
        "wide.include": "none, .*-wide.*", "wide.exclude": ".*-not", "wide.partitions": 3,
        "rest.include": ".*-wide,.*-kept", "rest.segment.ms": 5678,
    }));
    bed.scripted_source(topics.iter().map(|topic| json!({ "topic": topic })).collect(), settings);
    assert_eq!(topics.each_ref().map(|topic| partitions(&bed, topic)), [2, 3, 2, 2]);
    if let Some(kafka) = kafka {
        let admin = kafka.admin();
        let resources = [0, 3].map(|at| ResourceSpecifier::Topic(&topics[at]));
        let described = futures_executor::block_on(admin.describe_configs(&resources, &AdminOptions::new())).unwrap();
        let is = |at: usize, key, value: &str| {
            described[at].as_ref().unwrap().get(key).unwrap().value.as_deref() == Some(value)
        };
        assert!(is(0, "retention.ms", "1234") && is(1, "segment.ms", "5678") && !is(1, "retention.ms", "1234"));
    }
}

#[test]
fn a_topic_that_kafka_will_not_make_fails_the_task_and_loses_nothing() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let incomplete = json!({ "connector.class": "Datagen", "topic": "t", "topic.creation.default.partitions": 1 });
    bed.on("PUT", "n", "/config", incomplete).expect_error(400, "topic.creation.default.replication.factor");
    bed.scripted_source(
        json!([{}]),
        merged(rules(json!({ "default.replication.factor": 3 })), json!({ "errors.tolerance": "all" })),
    );
    bed.await_failure(&bed.source, "2 partitions, 3 replicas");
    // A topic that exists is left alone.
    Kafka::shared().create_topic(&bed.topic, 1);
    bed.on("POST", &bed.source, "/tasks/0/restart", NONE).expect(204);
    assert_eq!(partitions(&bed, &bed.topic), 1);
}

#[test]
fn the_worker_can_turn_creation_off() {
    let bed = Bed::new(None, 1, &[("topic.creation.enable", "false")]);
    bed.scripted_source(json!([{}]), rules(json!({})));
    assert_eq!(partitions(&bed, &bed.topic), 1);
}
