//! What only a real broker shows.

use crate::support::*;
use crate::tasks::sink_loop::share_and_take_over;

#[test]
fn incremental_rebalances_work_too() {
    let assignor = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    share_and_take_over(Some(Kafka::shared()), &[("consumer.partition.assignment.strategy", assignor)]);
    share_and_take_over(Some(Kafka::shared()), &[("consumer.group.protocol", "consumer")]);
}

#[test]
fn every_compression_is_written_and_read() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        bed.on("PATCH", &bed.source, "/config", json!({ "producer.override.compression.type": codec })).expect(200);
        bed.append("in", numbered(0..500));
        wait_until(codec, || bed.read("out") == bed.read("in"));
    }
}

#[test]
fn a_paused_sink_stays_in_its_group() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[("consumer.max.poll.interval.ms", "1500")]);
    bed.recording_sink(json!({}));
    bed.scripted_source(json!([]), json!({}));
    wait_eq(|| bed.calls("open").len(), 1);
    bed.order(&bed.sink, "pause");
    // The source's keep-alive calls show that twice the poll interval has passed.
    bed.order(&bed.source, "pause");
    wait_until("two keep-alive calls", || bed.log().matches("kept alive").count() >= 2);
    assert_eq!((bed.calls("open").len(), bed.calls("close").len()), (1, 0));
}

#[test]
fn an_overridden_group_is_used_for_offsets_too() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    bed.scripted_source(json!([{}]), json!({}));
    bed.recording_sink(json!({ "consumer.override.group.id": "a-group-of-its-own" }));
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 1 })]);
    assert_eq!(bed.calls("start")[0]["group"], "a-group-of-its-own");
}

#[test]
fn a_worker_whose_broker_is_away_answers_and_stops() {
    let mut worker = ferrule(&[("bootstrap.servers", &format!("127.0.0.1:{}", free_port()))]);
    worker.spawn();
    wait_until("an answer", || worker.try_send("GET", "/connector-plugins", &[], b"").is_ok());
    assert_eq!(worker.get("/")["kafka_cluster_id"], NONE);
    assert_eq!(worker.send("GET", "/health", NONE).expect(503)["status"], "starting");
    worker.await_log("Connection refused");
    assert!(worker.terminate().success());
}

#[test]
fn an_idle_producer_gives_up_its_threads_and_comes_back() {
    let mut bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let threads = format!("/proc/{}/task", bed.process().child.id());
    let has_client = || {
        let name = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("comm")).unwrap_or_default();
        std::fs::read_dir(&threads).unwrap().flatten().any(|thread| name(thread).starts_with("rdk:"))
    };
    bed.append("in", "first\n");
    bed.file_source(json!({}));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": 6 })]);
    wait_until("the client's end", || !has_client());
    bed.append("in", "second\n");
    wait_eq(|| bed.values(&bed.topic), ["first", "second"]);
}
