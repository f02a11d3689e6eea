//! Sinks whose topics are replaced, trimmed by retention, or written in transactions.

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};

use crate::support::databases::stop;
use crate::support::*;

fn produce(topic: &str, numbers: std::ops::Range<usize>) {
    Kafka::shared().produce(topic, 0, &Vec::from_iter(numbers.map(|number| (NONE, json!(number)))));
}

fn written(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// Returns a worker whose sink has written and committed the numbers below 100.
fn after_a_hundred(more: Value) -> Bed {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    Kafka::shared().create_topic(&bed.topic, 1);
    produce(&bed.topic, 0..100);
    bed.file_sink(more);
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 100 })]);
    bed
}

fn recreate(topic: &str) {
    Kafka::shared().delete_topic(topic);
    Kafka::shared().create_topic(topic, 1);
}

fn pause(bed: &Bed) {
    bed.order(&bed.sink, "pause");
    bed.await_states(&bed.sink, &["PAUSED", "PAUSED"]);
}

#[test]
fn a_topic_that_is_created_again_is_read_from_its_start() {
    let bed = after_a_hundred(json!({}));
    let mut expected = written(0..100);
    // The new topic holds more than the old offset, then as many, then fewer.
    for (is_paused, numbers) in [(false, 1000..1300), (true, 2000..2400), (false, 3000..3400), (true, 4000..4002)] {
        if is_paused {
            pause(&bed);
        }
        recreate(&bed.topic);
        produce(&bed.topic, numbers.clone());
        bed.order(&bed.sink, "resume");
        expected += &written(numbers.clone());
        wait_eq(|| bed.read("out"), &*expected);
        wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": numbers.len() })]);
    }
}

fn commit(bed: &Bed, offset: i64, metadata: &str) {
    let mut list = rdkafka::TopicPartitionList::new();
    let mut entry = list.add_partition(&bed.topic, 0);
    entry.set_offset(Offset::Offset(offset)).unwrap();
    entry.set_metadata(metadata);
    let mut config = Kafka::shared().client_config();
    let consumer: BaseConsumer = config.set("group.id", format!("connect-{}", bed.sink)).create().unwrap();
    wait_until("the commit", || consumer.commit(&list, CommitMode::Sync).is_ok());
}

#[test]
fn a_commit_holds_only_for_its_own_topic_and_an_earlier_one_gains_the_id() {
    let bed = after_a_hundred(json!({}));
    let committed = || Kafka::shared().group_offset(&format!("connect-{}", bed.sink), &bed.topic);
    let (_, metadata) = committed();
    stop(&bed, &bed.sink);
    // Version 0.1 and Connect commit no metadata.
    commit(&bed, 100, "");
    bed.order(&bed.sink, "resume");
    wait_eq(committed, (Offset::Offset(100), metadata.clone()));
    assert_eq!(bed.read("out"), written(0..100));

    stop(&bed, &bed.sink);
    recreate(&bed.topic);
    produce(&bed.topic, 1000..1300);
    // A task that has not yet noticed the new topic can commit its old offset to it.
    commit(&bed, 100, &metadata);
    bed.order(&bed.sink, "resume");
    wait_eq(|| bed.read("out"), written(0..100) + &written(1000..1300));
}

#[test]
fn a_sink_stops_where_retention_has_removed_what_it_had_not_read() {
    let bed = after_a_hundred(json!({}));
    pause(&bed);
    produce(&bed.topic, 100..900);
    Kafka::shared().expire(&bed.topic, 0);
    produce(&bed.topic, 900..910);
    bed.order(&bed.sink, "resume");
    let trace = bed.await_failure(&bed.sink, &format!("800 records of {}-0 were removed", bed.topic));
    assert!(trace.contains("PATCH its offset to 900"), "{trace}");
    assert_eq!(bed.read("out"), written(0..100));

    bed.on("PATCH", &bed.sink, "/config", json!({ "consumer.override.auto.offset.reset": "earliest" })).expect(200);
    wait_eq(|| bed.read("out"), written(0..100) + &written(900..910));
}

#[test]
fn aborted_records_are_not_written_and_their_expiry_is_no_loss() {
    let kafka = Kafka::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    kafka.create_topic(&bed.topic, 1);
    kafka.transact(&bed.topic, &["aborted"], false);
    kafka.transact(&bed.topic, &["a", "b"], true);
    kafka.transact(&bed.topic, &["aborted"], false);
    bed.file_sink(json!({}));
    let committed = || kafka.group_offset(&format!("connect-{}", bed.sink), &bed.topic);
    wait_until("a commit that knows of the last marker", || committed().1.starts_with("ferrule:1 4 7 "));
    stop(&bed, &bed.sink);
    kafka.expire(&bed.topic, 0);
    kafka.transact(&bed.topic, &["c"], true);
    bed.order(&bed.sink, "resume");
    wait_eq(|| bed.read("out"), "a\nb\nc\n");

    let class = "FileStreamSink";
    let level = "read_uncommitted";
    kafka.transact(&bed.topic, &["aborted"], false);
    bed.create("all", json!({ "connector.class": class, "file": "all", "topics": bed.topic, "consumer.override.isolation.level": level }));
    wait_eq(|| bed.read("all"), "c\naborted\n");
}

#[test]
fn an_embedded_sink_stops_where_retention_has_removed_what_it_had_not_read() {
    let mut bed = Bed::new(None, 1, &[]);
    bed.append("in", "a\n");
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 1 })]);
    pause(&bed);
    bed.append("in", "b\nc\nd\n");
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": 8 })]);
    bed.set("embedded.retention.ms", "200");
    bed.start();
    bed.await_log("embedded.retention.ms removed 4 records");
    bed.order(&bed.sink, "resume");
    bed.await_failure(&bed.sink, &format!("3 records of {}-0 were removed", bed.topic));
}

#[test]
fn an_embedded_topic_whose_folder_was_removed_is_read_from_its_start() {
    let mut bed = Bed::new(None, 1, &[]);
    bed.append("in", numbered(0..2));
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 2 })]);
    pause(&bed);
    assert!(bed.terminate().success());
    std::fs::remove_dir_all(bed.path(&format!("data/topics/{}", bed.topic))).unwrap();
    bed.append("in", numbered(2..7));
    bed.start();
    wait_eq(|| bed.values(&bed.topic).len(), 5);
    bed.order(&bed.sink, "resume");
    wait_eq(|| bed.read("out"), numbered(0..7));
}
