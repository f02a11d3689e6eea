//! The search sink, on OpenSearch.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::support::databases::*;
use crate::support::web_server::{Reply, WebServer};
use crate::support::*;

fn sink(bed: &Bed, more: Value) -> Value {
    merged(merged(OpenSearch::shared().sink(&bed.topic), json_converters(false)), more)
}

#[track_caller]
fn await_documents(bed: &Bed, index: &str, expected: Value) {
    wait_eq(
        || (OpenSearch::shared().documents(index), bed.status(&bed.sink)["tasks"][0]["trace"].clone()),
        (expected, NONE),
    );
}

fn tolerant(bed: &Bed) -> Value {
    json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{}-dead", bed.topic), "errors.deadletterqueue.topic.replication.factor": 1 })
}

#[test]
fn a_repeat_never_overwrites_and_only_the_refused_document_is_bad() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    let records = [
        ("a", json!({ "n": 1 })),
        ("b", json!({ "n": 2 })),
        ("c", json!({ "n": "secret" })),
        ("a", json!({ "n": 3 })),
        ("b", NONE),
    ];
    kafka.produce(&bed.topic, 0, &records.map(|(key, value)| (json!(key), value)));
    bed.create(&bed.sink, sink(&bed, merged(tolerant(&bed), json!({ "behavior.on.null.values": "DELETE" }))));
    await_documents(&bed, &bed.topic, json!({ "a": { "n": 3 } }));
    wait_eq(|| bed.dead_letters("").len(), 1);
    assert!(bed.dead_letters("")[0].to_string().contains("failed to parse field [n]") && !bed.log().contains("secret"));

    stop(&bed, &bed.sink);
    bed.on("DELETE", &bed.sink, "/offsets", NONE).expect(200);
    bed.order(&bed.sink, "resume");
    wait_eq(|| counter(&bed, &bed.sink, "repeats_ignored"), 4);
    await_documents(&bed, &bed.topic, json!({ "a": { "n": 3 } }));

    stop(&bed, &bed.sink);
    bed.on("DELETE", &bed.sink, "/offsets", NONE).expect(200);
    kafka.delete_topic(&bed.topic);
    kafka.create_topic(&bed.topic, 1);
    kafka.produce(&bed.topic, 0, &[(json!("a"), json!({ "n": 4 }))]);
    bed.order(&bed.sink, "resume");
    bed.await_failure(&bed.sink, "new records would be taken for old ones");
}

#[test]
fn offsets_of_two_topics_are_never_taken_for_each_other() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    let topic = &bed.topic;
    let second = format!("{topic}-second");
    let routed_to = |index: &str| {
        let router =
            json!({ "type": "org.apache.kafka.connect.transforms.RegexRouter", "regex": ".*", "replacement": index });
        merged(json!({ "transforms": "t", "topics": second }), prefixed("transforms.t.", router))
    };
    kafka.produce(topic, 0, &[(json!("a"), json!({ "n": 1 }))]);
    kafka.produce(&second, 0, &[(json!("a"), json!({ "n": 2 }))]);
    bed.create(&bed.sink, sink(&bed, json!({})));
    await_documents(&bed, topic, json!({ "a": { "n": 1 } }));
    bed.create(&second, sink(&bed, routed_to(topic)));
    bed.await_failure(&second, "could be taken for old ones");

    reconfigure(&bed, &second, json!({ "key.ignore": true }));
    await_documents(&bed, topic, json!({ "a": { "n": 1 }, format!("{second}+0+0"): { "n": 2 } }));
    stop(&bed, &second);
    bed.on("DELETE", &second, "/offsets", NONE).expect(200);
    kafka.delete_topic(&second);
    kafka.create_topic(&second, 1);
    kafka.produce(&second, 0, &[(NONE, json!({ "n": 3 }))]);
    bed.order(&second, "resume");
    bed.await_failure(&second, "new records would replace old ones");
}

#[test]
fn upserts_keep_their_order_across_requests_in_flight() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    kafka.produce(
        &bed.topic,
        0,
        &Vec::from_iter((0..1500).map(|n| (json!(n % 50), json!({ ["even", "odd"][n / 50 % 2]: n })))),
    );
    let class = "io.aiven.kafka.connect.opensearch.OpensearchSinkConnector";
    bed.create(
        &bed.sink,
        sink(&bed, json!({ "connector.class": class, "index.write.method": "upsert", "batch.size": 100 })),
    );
    await_documents(
        &bed,
        &bed.topic,
        (0..50).map(|id| (id.to_string(), json!({ "even": 1400 + id, "odd": 1450 + id }))).collect(),
    );
}

#[test]
fn a_schema_becomes_the_mapping_of_a_data_stream_which_refuses_a_second_record_of_a_key() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    let fields = json!([
        { "field": "day", "type": "int32", "name": "org.apache.kafka.connect.data.Date" }, { "field": "n", "type": "int16" },
        { "field": "map", "type": "map", "keys": { "type": "int32" }, "values": { "type": "boolean" } },
    ]);
    let record = |n: u32| {
        (
            json!("k"),
            json!({ "schema": { "type": "struct", "fields": fields }, "payload": { "day": 2, "n": n, "map": [[1, true]] } }),
        )
    };
    kafka.produce(&bed.topic, 0, &[record(1), record(1), record(2)]);
    let own = json!({ "value.converter.schemas.enable": true, "data.stream.type": "LOGS", "data.stream.dataset": "shop", "data.stream.timestamp.field": "day" });
    bed.create(&bed.sink, sink(&bed, merged(tolerant(&bed), own)));
    let stream = format!("logs-shop-{}", bed.topic);
    await_documents(
        &bed,
        &stream,
        json!({ "k": { "day": 172_800_000, "n": 1, "map": [{ "key": 1, "value": true }], "@timestamp": 172_800_000 } }),
    );
    wait_eq(|| bed.dead_letters("").len(), 1);
    let mappings = OpenSearch::shared().rest.get(&format!("/{stream}/_mapping"));
    let found = &mappings.as_object().unwrap().values().next().unwrap()["mappings"]["properties"];
    assert_eq!(
        json!([found["day"]["type"], found["n"]["type"], found["map"]["properties"]["key"]["type"]]),
        json!(["date", "short", "integer"])
    );
}

#[test]
fn an_outage_and_a_429_are_retried_with_the_offsets_held() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[("offset.flush.interval.ms", "100")]);
    kafka.produce(&bed.topic, 0, &[(json!("a"), json!({})), (json!("b"), json!({}))]);
    let bulks = AtomicU32::new(0);
    let item = |status: u16| json!({ "index": merged(json!({ "status": status }), if status == 429 { json!({ "error": { "type": "rejected" } }) } else { json!({}) }) });
    let items = move |statuses: &[u16]| Reply {
        body: json!({ "items": Value::from_iter(statuses.iter().copied().map(item)) }).to_string(),
        ..Reply::status(200)
    };
    let server = WebServer::start(move |request| {
        match request.target.starts_with("/_bulk").then(|| bulks.fetch_add(1, SeqCst)) {
            None => Reply::status(403),
            Some(0) => Reply::status(503),
            Some(1) => Reply::status(429),
            Some(2) => items(&[201, 429]),
            Some(_) => items(&[201]),
        }
    });
    let class = "io.aiven.kafka.connect.opensearch.OpenSearchSinkConnector";
    let own = json!({ "connector.class": class, "topics": bed.topic, "connection.url": server.url });
    bed.create(&bed.sink, merged(own, json_converters(false)));
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 2 })]);
    let sent = Vec::from_iter(
        server
            .received()
            .iter()
            .filter(|request| request.target.starts_with("/_bulk"))
            .map(|request| request.body.lines().count()),
    );
    assert_eq!(sent, [4, 4, 4, 2]);
}
