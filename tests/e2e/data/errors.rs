//! Transforms that are plugins, nested paths, and what becomes of bad records.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::*;

on_both!(
    a_plugin_transform_chains_with_standard_ones,
    a_dead_letter_is_written_before_the_offset_passes_it,
    a_tolerant_source_passes_over_what_cannot_be_sent,
);

const STANDARD: &str = "org.apache.kafka.connect.transforms";

fn a_plugin_transform_chains_with_standard_ones(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let whole = json!({ "value": "left whole", "headers": [{ "key": "whole", "value": "" }] });
    bed.scripted_source(
        json!([{ "value": "a b" }, whole, { "value": "c bad" }, { "value": "d" }, { "value": " " }]),
        json!({}),
    );
    bed.recording_sink(json!({
        "transforms": "route, split, wrap",
        "transforms.route.type": "RegexRouter",
        "transforms.route.regex": ".*",
        "transforms.route.replacement": "elsewhere",
        "transforms.split.type": "test.Splitter",
        "transforms.split.predicate": "whole",
        "transforms.split.negate": true,
        "transforms.wrap.type": format!("{STANDARD}.HoistField$Value"),
        "transforms.wrap.field": "w",
        "predicates": "whole",
        "predicates.whole.type": "HasHeaderKey",
        "predicates.whole.name": "whole",
        "errors.tolerance": "all",
    }));
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 5 })]);
    assert_eq!(bed.put_values(), ["{w=a}", "{w=b}", "Struct{w=left whole}", "{w=d}"]);
    let origins: Vec<_> = bed.calls("put").iter().map(|call| json!([call["topic"], call["offset"]])).collect();
    assert_eq!(origins, [0, 0, 1, 3].map(|offset| json!([bed.topic, offset])));
    bed.await_log("passed over 1 bad records");
    let counters = bed.progress(&bed.sink)["counters"].take();
    let expected = json!({
        "records_read": 5, "records_written": 4, "records_filtered": 1, "bad_records": 1, "dead_letters": 0,
        "records_replayed": 0, "values_altered": 0, "retries": 0,
    });
    assert_eq!(counters, expected);
}

fn a_dead_letter_is_written_before_the_offset_passes_it(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let dead = format!("{}-dead", bed.topic);
    let long = "x".repeat(2000);
    bed.scripted_source(lines(&["good", &long, "also good"]), json!({}));
    bed.recording_sink(json!({
        "reject": long,
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": dead,
        "producer.override.max.request.size": 1000,
    }));
    bed.await_failure(&bed.sink, "a dead letter cannot be written");
    assert!(bed.offsets(&bed.sink).iter().all(|offset| offset["kafka_offset"] == 1));
    bed.on("PATCH", &bed.sink, "/config", json!({ "producer.override.max.request.size": null })).expect(200);
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 3 })]);
    assert_eq!(bed.values(&dead), [long]);
    bed.on("PATCH", &bed.sink, "/config", json!({ "topics": dead })).expect_error(400, "its own dead letters");
}

fn a_tolerant_source_passes_over_what_cannot_be_sent(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[("producer.max.request.size", "1000")]);
    let config = json!({ "errors.tolerance": "all", "errors.log.enable": true, "transforms": "t", "transforms.t.type": "Splitter" });
    bed.scripted_source(lines(&["a b", &"x".repeat(2000), "c", "bad", ""]), config);
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": 5 })]);
    assert_eq!(bed.values(&bed.topic), ["a", "b", "c"]);
    assert!(
        ["stage KAFKA_PRODUCE", "stage TRANSFORMATION (test.Splitter): a bad word"]
            .iter()
            .all(|words| bed.log().contains(words))
    );
}

#[test]
fn a_transform_is_retried_for_as_long_as_it_may_and_has_only_its_own_grants() {
    let bed = Bed::new(None, 1, &[]);
    bed.append("outage", "");
    let split = json!({ "transforms": "t", "transforms.t.type": "Splitter", "errors.tolerance": "all" });
    bed.scripted_source(
        lines(&["a b"]),
        merged(split, json!({ "sandbox.read.paths": "outage", "transforms.t.peek": "outage" })),
    );
    bed.await_failure(&bed.source, "not granted to read outage");
    bed.on("PATCH", &bed.source, "/config", json!({ "transforms.t.outage": "outage" })).expect(200);
    bed.await_failure(&bed.source, "Raise errors.retry.timeout");
    bed.on("PATCH", &bed.source, "/config", json!({ "errors.retry.timeout": -1 })).expect(200);
    bed.await_log("test.Splitter: an outage");
    std::fs::remove_file(bed.path("outage")).unwrap();
    wait_eq(|| bed.values(&bed.topic), ["a", "b"]);
}

#[test]
fn nested_paths_work_in_every_field_transform() {
    let steps = [
        ("Cast$Value", json!({ "spec": "a.n:string" })),
        ("MaskField$Value", json!({ "fields": "a.`x.y`", "replacement": "hidden" })),
        ("TimestampConverter$Value", json!({ "field": "a.at", "target.type": "string", "format": "yyyy" })),
        ("InsertField$Value", json!({ "static.field": "a.s", "static.value": "new" })),
        ("HeaderFrom$Value", json!({ "fields": "a.h", "headers": "h", "operation": "move" })),
        ("ValueToKey", json!({ "fields": "a.n" })),
        ("ReplaceField$Value", json!({ "exclude": "a.n", "renames": "a:b,a.at:year" })),
        ("HoistField$Value", json!({ "field": "p.q" })),
        ("ExtractField$Value", json!({ "field": "p.q.b" })),
    ];
    let mut config = json!({ "transforms": "0,1,2,3,4,5,6,7,8" });
    for (index, (class, settings)) in steps.into_iter().enumerate() {
        let settings = merged(settings, json!({ "type": format!("{STANDARD}.{class}"), "field.syntax.version": "V2" }));
        settings
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| config[format!("transforms.{index}.{key}")] = value.clone());
    }
    let fields = [("n", "int8"), ("x.y", "string"), ("at", "int64"), ("h", "int8")]
        .map(|(name, ty)| json!({ "field": name, "type": ty }));
    let schema = json!({ "type": "struct", "fields": [{ "field": "a", "type": "struct", "fields": fields }] });
    let payload = json!({ "a": { "n": 1, "x.y": "secret", "at": 0, "h": 2 } });
    let records =
        [schema, NONE].map(|schema| json!({ "timestamp": 1, "value": { "schema": schema, "payload": payload } }));
    let bed = Bed::new(None, 1, &[("value.converter", "JsonConverter"), ("key.converter", "JsonConverter")]);
    bed.create("n", merged(config, json!({ "connector.class": "EchoSource", "topic": "t", "file": "done", "records": json!(records).to_string() })));
    wait_eq(|| bed.records("t").len(), 2);
    for record in bed.records("t") {
        let payload =
            |part: &str| serde_json::from_str::<Value>(record[part].as_str().unwrap()).unwrap()["payload"].take();
        assert_eq!(
            (payload("key"), payload("value")),
            (json!({ "n": "1" }), json!({ "x.y": "hidden", "year": "1970", "s": "new" }))
        );
        assert_eq!(record["headers"], json!([{ "key": "h", "value": "2" }]));
    }
}

#[test]
fn a_value_that_would_change_is_a_bad_record_unless_that_is_asked_for() {
    let bed = Bed::new(None, 1, &[]);
    bed.scripted_source(lines(&[r#"{"schema":{"type":"int8"},"payload":300}"#]), json!({}));
    bed.recording_sink(json!({ "value.converter": "JsonConverter" }));
    bed.await_failure(&bed.sink, "the schema says int8, which cannot hold the value");
    bed.on("PATCH", &bed.sink, "/config", json!({ "errors.strict": false })).expect(200);
    wait_eq(|| bed.put_values(), ["44"]);
    bed.await_log("1 values so far did not fit");
}

#[test]
fn a_mistake_in_a_transform_is_refused_by_name() {
    let bed = Bed::new(None, 1, &[]);
    let cases = [
        (json!({}), "Missing required configuration \"type\""),
        (json!({ "type": "com.example.Transform" }), "Class com.example.Transform could not be found"),
        (json!({ "type": "RegexRouter", "regex": "a", "replacement": "$1" }), "no group 1"),
        (
            json!({ "type": format!("{STANDARD}.ReplaceField$Value"), "blocklist": "ssn" }),
            "blocklist is not a setting of",
        ),
        (json!({ "type": "Filter", "predicate": "p" }), "not listed in 'predicates'"),
    ];
    for (settings, words) in cases {
        let settings =
            settings.as_object().unwrap().iter().map(|(key, value)| (format!("transforms.t.{key}"), value.clone()));
        let config =
            merged(json!({ "connector.class": "Datagen", "topic": "t", "transforms": "t" }), settings.collect());
        bed.on("PUT", "n", "/config", config).expect_error(400, words);
    }
}

#[test]
fn a_password_in_a_plugins_error_reaches_neither_the_status_nor_the_log() {
    let bed = Bed::new(None, 1, &[]);
    bed.create("n", json!({ "connector.class": "test.Rogue", "action": "leak-password", "password": "hunter2" }));
    bed.await_failure("n", "cannot log in with [hidden]");
    assert!(!bed.log().contains("hunter2"));
}

#[test]
fn a_record_whose_headers_cannot_be_read_fails_the_task() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    let header = Header { key: "h", value: None::<&str> };
    let headers = (0..100_001).fold(OwnedHeaders::new(), |all, _| all.insert(header.clone()));
    let producer: BaseProducer = kafka.client_config().create().unwrap();
    assert!(producer.send(BaseRecord::<(), _>::to(&bed.topic).payload("v").headers(headers)).is_ok());
    producer.flush(PATIENCE).unwrap();
    bed.recording_sink(json!({}));
    bed.await_failure(&bed.sink, &format!("offset 0 of {}-0 has damaged headers, or more than 100000", bed.topic));
    assert!(bed.put_values().is_empty());
}

#[test]
fn the_old_name_of_a_list_of_fields_takes_effect() {
    for (key, kept) in [("blacklist", "{id=1}\n"), ("whitelist", "{ssn=2}\n")] {
        let bed = Bed::new(None, 1, &[]);
        bed.scripted_source(lines(&[r#"{"id":1,"ssn":2}"#]), json!({}));
        bed.create(&bed.sink, json!({
            "connector.class": "FileStreamSink", "file": "out", "topics": bed.topic, "value.converter": "JsonConverter",
            "value.converter.schemas.enable": false, "transforms": "r", "transforms.r.type": format!("{STANDARD}.ReplaceField$Value"),
            format!("transforms.r.{key}"): "ssn",
        }));
        wait_eq(|| bed.read("out"), kept);
    }
}
