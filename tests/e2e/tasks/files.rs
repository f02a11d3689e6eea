//! The file source, the file sink and the data generator.

use std::fs;
use std::io::Write;

use crate::support::*;

on_both!(
    lines_flow_from_a_file_that_appears_late_and_is_then_rotated,
    a_restart_resumes_with_no_line_repeated,
    offsets_can_be_moved_and_reset,
    a_pause_under_load_loses_and_repeats_nothing,
    the_generator_stops_at_its_count,
);

fn lines_flow_from_a_file_that_appears_late_and_is_then_rotated(kafka: Option<&Kafka>) {
    let json = "org.apache.kafka.connect.json.JsonConverter";
    let bed = Bed::new(kafka, 1, &[("key.converter", json), ("value.converter", json)]);
    bed.file_sink(json!({}));
    bed.file_source(json!({ "file": "late/in" }));
    bed.await_log("late/in does not exist");
    bed.await_states(&bed.source, &["RUNNING", "RUNNING"]);

    let long = "x".repeat(700_000);
    fs::create_dir(bed.path("late")).unwrap();
    bed.append("late/in", format!("café 😀\r\n\n{long}\nhalf"));
    wait_eq(|| bed.read("out"), format!("café 😀\n\n{long}\n"));
    assert_eq!(
        bed.values(&bed.topic)[0],
        r#"{"schema":{"type":"string","optional":false},"payload":"café \uD83D\uDE00"}"#
    );

    bed.append("late/in", " a line\n");
    fs::rename(bed.path("late/in"), bed.path("late/in.1")).unwrap();
    bed.append("late/in", "after the rotation\n");
    wait_until("the new file", || bed.read("out").ends_with("x\nhalf a line\nafter the rotation\n"));
    fs::write(bed.path("late/in"), "cut\n").unwrap();
    wait_until("the truncated file", || bed.read("out").ends_with("rotation\ncut\n"));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": 4 })]);
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 6 })]);
}

fn a_restart_resumes_with_no_line_repeated(kafka: Option<&Kafka>) {
    let mut bed = Bed::new(kafka, 1, &[]);
    let input = format!("é\n{}", numbered(0..300_000));
    bed.append("in", &input);
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    wait_until("the first lines", || bed.size("out") > 0);
    assert!(bed.terminate().success());
    bed.append("in", "last\n");
    bed.start();
    wait_until("the last line", || bed.read("out").ends_with("last\n"));
    assert!(bed.read("out") == input + "last\n");
}

fn offsets_can_be_moved_and_reset(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.append("in", "a\nb\n");
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    wait_eq(|| bed.read("out"), "a\nb\n");
    let change = |name: &str, method, partition: Value, offset: Value| {
        bed.order(name, "stop");
        let body =
            if method == "PATCH" { json!({ "offsets": [{ "partition": partition, "offset": offset }] }) } else { NONE };
        bed.on(method, name, "/offsets", body).expect(200);
        assert_eq!(bed.offsets(name), Vec::from_iter(Some(offset).filter(|offset| !offset.is_null())));
        bed.order(name, "resume");
    };
    change(&bed.source, "PATCH", json!({ "filename": "in" }), json!({ "position": 2 }));
    wait_eq(|| bed.read("out"), "a\nb\nb\n");
    change(&bed.source, "DELETE", NONE, NONE);
    wait_eq(|| bed.read("out"), "a\nb\nb\na\nb\n");
    fs::remove_file(bed.path("out")).unwrap();
    change(&bed.sink, "PATCH", json!({ "kafka_topic": bed.topic, "kafka_partition": 0 }), json!({ "kafka_offset": 3 }));
    wait_eq(|| bed.read("out"), "a\nb\n");
    change(&bed.sink, "DELETE", NONE, NONE);
    wait_eq(|| bed.read("out"), "a\nb\na\nb\nb\na\nb\n");
}

fn a_pause_under_load_loses_and_repeats_nothing(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    for round in 0..6 {
        let name = if round % 3 == 0 { &bed.source } else { &bed.sink };
        let written = bed.size("out");
        bed.append("in", numbered(round * 100_000..(round + 1) * 100_000));
        wait_until("more lines", || bed.size("out") > written);
        bed.order(name, "pause");
        bed.await_states(name, &["PAUSED", "PAUSED"]);
        bed.order(name, "resume");
        bed.await_states(name, &["RUNNING", "RUNNING"]);
    }
    wait_until("the last line", || bed.read("out").ends_with("line 599999\n"));
    assert!(bed.read("out") == bed.read("in"));
}

fn the_generator_stops_at_its_count(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.create(
        &bed.source,
        json!({ "connector.class": "Datagen", "topic": bed.topic, "rate": 500, "count": 100, "tasks.max": 3 }),
    );
    wait_eq(|| bed.offsets(&bed.source), [102, 100, 101].map(|id| json!({ "next_id": id })));
    let mut records = bed.records(&bed.topic);
    records.sort_by_key(|record| record["key"].as_str().unwrap().parse::<u32>().unwrap());
    assert!(records.iter().map(|record| record["key"].as_str().unwrap()).eq((0..100).map(|id| id.to_string())));
    assert_eq!(records[8]["value"], "Struct{id=8,product=rivet,quantity=2}");
}

#[test]
fn a_line_that_is_not_utf8_is_a_bad_record_whose_dead_letter_has_its_bytes() {
    let bed = Bed::new(None, 1, &[]);
    bed.append("in", b"one\ncaf\xe9\ntwo\n");
    bed.file_source(json!({}));
    assert!(!bed.await_failure(&bed.source, "Convert the input to UTF-8").contains("caf"));
    assert_eq!(bed.values(&bed.topic), ["one"]);
    let tolerant = json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": "dead" });
    bed.on("PATCH", &bed.source, "/config", tolerant).expect(200);
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": 13 })]);
    assert_eq!(bed.values(&bed.topic).last().unwrap(), "two");
    assert_eq!(bed.values("dead"), [json!({ "base64": "Y2Fm6Q==" })]);
}

#[test]
fn a_rotation_while_the_worker_is_down_loses_no_line() {
    let mut bed = Bed::new(None, 1, &[]);
    bed.append("in", "one\n");
    bed.file_source(json!({}));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": 4 })]);
    assert!(bed.terminate().success());
    bed.append("in", "two\n");
    fs::rename(bed.path("in"), bed.path("in.1")).unwrap();
    bed.append("in", "three\n");
    bed.start();
    bed.await_failure(&bed.source, "add that to sandbox.read.paths");
    bed.on("PATCH", &bed.source, "/config", json!({ "sandbox.read.paths": "in.1" })).expect(200);
    wait_eq(|| bed.values(&bed.topic), ["one", "two", "three"]);
}

#[test]
fn without_a_file_the_connectors_use_the_console() {
    let mut worker = ferrule(&[]).started();
    worker.create("in", json!({ "connector.class": "FileStreamSource", "topic": "t" }));
    worker.create("out", json!({ "connector.class": "FileStreamSink", "topics": "t" }));
    worker.process().child.stdin.take().unwrap().write_all(b"typed in\nwith no line end").unwrap();
    wait_eq(|| worker.values("t"), ["typed in", "with no line end"]);
    worker.await_log("with no line end\n");
}

#[test]
fn a_full_disk_is_waited_out_with_no_offset_committed() {
    let bed = Bed::new(None, 1, &[]);
    std::os::unix::fs::symlink("/dev/full", bed.path("out")).unwrap();
    bed.append("in", "kept\n");
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    bed.await_log("No space left on device");
    assert_eq!(bed.offsets(&bed.sink), [NONE; 0]);
    fs::remove_file(bed.path("out")).unwrap();
    wait_eq(|| bed.read("out"), "kept\n");
}
