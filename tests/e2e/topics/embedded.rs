//! The size cap and retention of embedded topics.

use crate::support::*;

fn bounds(bed: &Bed) -> (i64, i64) {
    let partition = bed.get(&format!("/ferrule/v1/topics/{}/records?limit=0", bed.topic))["partitions"][0].take();
    (partition["start_offset"].as_i64().unwrap(), partition["end_offset"].as_i64().unwrap())
}

#[test]
fn at_the_size_cap_a_source_waits_until_a_sink_has_read() {
    let bed = Bed::new(None, 1, &[("embedded.max.bytes", "1048576"), ("offset.flush.interval.ms", "20")]);
    bed.append("in", numbered(0..300_000));
    bed.file_source(json!({}));
    bed.await_log("embedded.max.bytes");
    assert!(matches!(bounds(&bed), (0, 1..100_000)), "{:?}", bounds(&bed));
    bed.file_sink(json!({}));
    wait_until("every line", || bed.read("out") == bed.read("in"));
    assert!(bounds(&bed).0 > 200_000);
}

#[test]
fn retention_removes_old_records_and_the_offsets_go_on() {
    let mut bed = Bed::new(None, 1, &[("embedded.retention.ms", "200")]);
    bed.append("in", "a\nb\n");
    bed.file_source(json!({}));
    bed.await_log("embedded.retention.ms removed 2 records");
    assert!(bed.terminate().success());
    bed.settings.retain(|(key, _)| key != "embedded.retention.ms");
    bed.start();
    bed.append("in", "c\n");
    wait_eq(|| bounds(&bed), (2, 3));
}

#[test]
fn a_damaged_record_fails_its_reader_instead_of_being_passed_on() {
    let bed = Bed::new(None, 1, &[]);
    bed.append("in", "precious\n");
    bed.file_source(json!({}));
    wait_eq(|| bed.values(&bed.topic), ["precious"]);
    let segment = bed.path(&format!("data/topics/{}/0/{:020}.log", bed.topic, 0));
    let mut bytes = std::fs::read(&segment).unwrap();
    *bytes.iter_mut().rfind(|byte| **byte == b'p').unwrap() = b'P';
    std::fs::write(&segment, bytes).unwrap();
    bed.file_sink(json!({}));
    bed.await_failure(&bed.sink, "is damaged");
    assert_eq!(bed.read("out"), "");
}

#[test]
fn a_sink_that_is_deleted_or_reads_another_topic_holds_no_records_back() {
    let bed = Bed::new(None, 1, &[("embedded.max.bytes", "1048576"), ("offset.flush.interval.ms", "20")]);
    bed.append("in", numbered(0..10));
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    for name in ["deleted", "moved"] {
        bed.create(name, json!({ "connector.class": "FileStreamSink", "file": name, "topics": bed.topic }));
        wait_eq(|| bed.offsets(name), [json!({ "kafka_offset": 10 })]);
        bed.order(name, "pause");
        bed.await_states(name, &["PAUSED", "PAUSED"]);
    }
    bed.append("in", numbered(10..300_000));
    wait_until("the cause", || bed.progress(&bed.source).to_string().contains("embedded.max.bytes"));
    bed.on("DELETE", "deleted", "", NONE).expect(204);
    bed.on("PATCH", "moved", "/config", json!({ "topics": "another" })).expect(200);
    wait_until("every line", || bed.read("out") == bed.read("in"));

    bed.create("deleted", json!({ "connector.class": "FileStreamSink", "file": "deleted", "topics": bed.topic }));
    bed.await_failure("deleted", "were removed before this sink had read them");
}

#[test]
fn a_batch_for_many_topics_takes_a_bounded_number_of_threads() {
    let mut bed = Bed::new(None, 1, &[]);
    let records = Value::from_iter((0..600).map(|number| json!({ "topic": format!("t{number}"), "value": "v" })));
    bed.scripted_source(records, json!({}));
    let mut most = 0;
    wait_until("the last record", || {
        most = most.max(bed.process().usage().threads);
        bed.offsets(&bed.source) == [json!({ "sent": 600 })]
    });
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    assert!(most.max(bed.process().usage().threads) < 64 + 2 * cores, "{most} threads");
}
