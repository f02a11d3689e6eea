//! Lifecycle, offsets, signals, previews, dead letters and purges.

use super::{expect, json, run};
use crate::cluster::{member, new_group};
use crate::support::databases::*;
use crate::support::*;

#[test]
fn a_connector_is_paused_stopped_moved_and_restarted() {
    let worker = ferrule(&[]).started();
    worker.append("in", "a\nb\n");
    worker.create("c", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "t" }));
    wait_eq(|| worker.offsets("c").len(), 1);
    expect(&worker, "pause c nobody", 1, &["nobody not found"]);
    assert_eq!(worker.states("c"), ["RUNNING"; 2]);
    expect(&worker, "pause c", 0, &["c: PAUSED"]);
    assert_eq!(worker.states("c"), ["PAUSED"; 2]);
    expect(&worker, "offsets c --reset --yes", 1, &["Run 'ferrule stop c'"]);
    expect(&worker, "stop c", 0, &["c: STOPPED"]);

    expect(&worker, "offsets c", 0, &[r#""position":4"#]);
    let mut offsets = json(&worker, "offsets c", 0);
    offsets["offsets"][0]["offset"] = json!({ "position": 2 });
    worker.append("offsets.json", offsets.to_string());
    expect(&worker, "offsets c --reset", 1, &["nothing was changed", "--yes"]);
    expect(&worker, "offsets c --set offsets.json", 0, &["altered successfully"]);
    expect(&worker, "resume c", 0, &["c: RUNNING"]);
    wait_eq(|| worker.values("t"), ["a", "b", "b"]);

    expect(&worker, "restart c --failed", 0, &["c: nothing to restart"]);
    expect(&worker, "restart c --task 7", 1, &["c-7 not found"]);
    expect(&worker, "restart c", 0, &["c: restarting"]);
    expect(&worker, "stop c", 0, &["c: STOPPED"]);
    expect(&worker, "offsets c --reset --yes", 0, &["reset successfully"]);
    expect(&worker, "offsets c", 0, &["no offsets"]);
}

#[test]
fn samples_are_previewed() {
    let worker = ferrule(&[]).started();
    let mask = "transforms=m\ntransforms.m.type=org.apache.kafka.connect.transforms.MaskField$Value\ntransforms.m.fields=ssn\n\
        value.converter=JsonConverter\nvalue.converter.schemas.enable=false\n";
    worker.append("source.properties", format!("name=a\n{mask}"));
    worker.append("sink.properties", format!("name=b\ntopics=t\n{mask}"));
    for file in ["source.properties", "sink.properties"] {
        let printed = run(&worker, &format!(r#"preview {file} --value {{"ssn":"123","id":9007199254740993}}"#), 0);
        let masked = printed.lines().find(|line| line.contains("transforms.m")).unwrap();
        assert!(masked.contains("9007199254740993") && !masked.contains("123"), "{printed}");
    }
    worker.append("in", "{broken\n");
    let strings = "org.apache.kafka.connect.storage.StringConverter";
    worker.create(
        "in",
        json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "t", "value.converter": strings }),
    );
    wait_eq(|| worker.values("t").len(), 1);
    expect(&worker, "preview sink.properties --topic t", 1, &["converters: error:", "not JSON"]);
}

#[test]
fn a_snapshot_is_signalled_and_the_pipeline_is_purged() {
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let worker = ferrule(&[]).started();
    let topic = db.topic("t");
    worker.create("c", db.source(json!({})));
    await_streaming(&worker, "c");
    expect(&worker, "signal c execute-snapshot public.t", 0, &["is stored"]);
    assert_eq!(story(&await_events(&worker, "c", &topic, 2)), "r1 r1");
    expect(&worker, "signal c dance", 1, &["its type must be"]);

    let slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";
    let listed =
        ["would remove its offsets", "would remove the replication slot", "would remove the publication", "--yes"];
    expect(&worker, "delete c --purge", 1, &[&listed[..], &[&format!("keeps the topic {topic}")]].concat());
    assert_eq!(worker.states("c"), ["RUNNING"; 2]);
    expect(&worker, "delete c --purge --yes", 0, &["removed the connector", "removed the replication slot"]);
    db.await_rows(&format!("{slots}; SELECT count(*) FROM pg_publication"), "0;0");
    expect(&worker, "delete c --purge --yes", 1, &["nothing is left"]);

    worker.create("c", db.source(json!({})));
    assert_eq!(story(&await_events(&worker, "c", &topic, 3)), "r1 r1 r1");
    expect(&worker, "delete c", 0, &["left the replication slot"]);
    expect(&worker, "delete c --purge -y", 0, &["removed its offsets", "removed the replication slot"]);
}

fn sink_of(topic: &str, more: Value) -> Value {
    merged(json!({ "connector.class": "FileStreamSink", "topics": topic, "file": "out" }), more)
}

#[test]
fn a_purge_in_a_cluster_leaves_a_group_that_another_sink_uses() {
    let group = new_group();
    let worker = member(&group, &[]).started();
    Kafka::shared().create_topic(&group, 1);
    Kafka::shared().produce(&group, 0, &[(NONE, json!({ "schema": null, "payload": 1 }))]);
    let own = json!({ "consumer.override.group.id": format!("{group}-sinks") });
    worker.create("a", sink_of(&group, own.clone()));
    wait_eq(|| worker.offsets("a").len(), 1);
    worker.create("b", sink_of(&group, own));
    expect(&worker, "delete a --purge --yes", 0, &["which b uses"]);
    assert_eq!(worker.offsets("b").len(), 1);
    expect(&worker, "delete b --purge --yes", 0, &[&format!("removed the consumer group {group}-sinks")]);
    assert_eq!(Kafka::shared().group_offset(&format!("{group}-sinks"), &group).0, rdkafka::Offset::Invalid);
}

fn handle_dead_letters(mut worker: Worker, topic: &str) {
    worker.append("in", "{a\n{b\n{c\n{d\n{e\n");
    let strings = "org.apache.kafka.connect.storage.StringConverter";
    worker.create(
        "in",
        json!({ "connector.class": "FileStreamSource", "file": "in", "topic": topic, "value.converter": strings }),
    );
    let tolerant = json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{topic}-dead"), "consumer.override.group.id": format!("{topic}-s") });
    worker.create("s", sink_of(topic, merged(tolerant, json!({ "value.converter": "JsonConverter" }))));
    let states = |worker: &Worker| {
        let listed = json(worker, "dead-letters list s --all", 0);
        let state = |letter: &Value| {
            if letter["replayed"] == true {
                'r'
            } else if letter["discarded"] == true {
                'd'
            } else {
                'w'
            }
        };
        String::from_iter(listed["dead_letters"].as_array().unwrap().iter().map(state))
    };
    wait_eq(|| states(&worker), "wwwww");
    wait_eq(|| worker.progress("s")["counters"]["dead_letters"].take(), 5);
    expect(&worker, "status s", 0, &["DEAD LETTERS", " 5 "]);
    expect(&worker, "dead-letters list s -n 2", 0, &["0:1 waiting", "not JSON", "--from 0:2"]);
    expect(&worker, "dead-letters show s 0:1", 0, &["Value: {b", &format!("Origin: {topic}-0 at 1")]);
    expect(&worker, "dead-letters show s 9", 1, &["no dead letter 0:9"]);

    expect(&worker, "dead-letters discard s 1 9", 1, &["no dead letter 0:9"]);
    expect(&worker, "dead-letters discard s 1", 0, &["Discarded"]);
    worker.on("PATCH", "s", "/config", json!({ "value.converter": strings })).expect(200);
    wait_eq(|| worker.progress("s")["counters"]["dead_letters"].take(), 0);
    expect(&worker, "dead-letters replay s 3", 1, &["--overwrite-newer"]);
    expect(&worker, "dead-letters replay s 1 --overwrite-newer", 1, &["discarded already"]);
    expect(&worker, "dead-letters replay s 3 --overwrite-newer", 0, &["Replayed 1, of which 0"]);
    assert_eq!(worker.read("out"), "{d\n");

    worker.terminate();
    worker.start();
    assert_eq!(states(&worker), "wdwrw");
    expect(&worker, "dead-letters discard s 0:4", 0, &["Discarded"]);
    expect(&worker, "dead-letters replay s --overwrite-newer", 0, &["Replayed 2,"]);
    assert_eq!(worker.read("out"), "{d\n{a\n{c\n");

    worker.on("PATCH", "s", "/config", json!({ "value.converter": "JsonConverter" })).expect(200);
    wait_eq(|| worker.progress("s")["counters"]["records_replayed"].take(), 0);
    worker.append("in", "{f\n");
    wait_eq(|| states(&worker), "rdrrdw");
    expect(&worker, "dead-letters discard s --all", 1, &["--yes"]);
    expect(&worker, "dead-letters discard s --all --yes", 0, &["Discarded"]);
    assert_eq!(states(&worker), "rdrrdd");
    expect(&worker, "dead-letters list s", 0, &["No dead letters are waiting"]);
}

#[test]
fn dead_letters_are_handled_one_or_many() {
    handle_dead_letters(ferrule(&[]).started(), "t");
}

#[test]
fn dead_letters_are_handled_one_or_many_in_a_cluster() {
    let group = new_group();
    Kafka::shared().create_topic(&group, 1);
    handle_dead_letters(member(&group, &[]).started(), &group);
}

#[test]
fn status_health_and_metrics_agree_that_kafka_is_gone() {
    let kafka = Kafka::start(QUICK_JVM, &[]);
    let worker = ferrule(&[("session.timeout.ms", "6000")]).in_cluster(&kafka, &new_group()).started();
    worker.create("g", json!({ "connector.class": "Datagen", "topic": "t", "rate": 5 }));
    worker.await_states("g", &["RUNNING"; 2]);
    kafka.brokers[0].signal(Signal::STOP);
    wait_until("the worker to notice", || !worker.is_healthy());
    worker.send("GET", "/health", NONE).expect_error(500, "reaches Kafka");
    expect(&worker, "status", 3, &["g source 0 UNASSIGNED", "reaches Kafka"]);
    assert_eq!(worker.states("g"), ["UNASSIGNED"; 2]);
    let metrics = worker.try_send("GET", "/metrics", &[], b"").unwrap().expect(200);
    for series in ["ferrule_worker_healthy 0", r#"ferrule_task_state{connector="g",task="0",state="UNASSIGNED"} 1"#] {
        assert!(metrics.as_str().unwrap().contains(series), "{metrics}");
    }
    kafka.brokers[0].signal(Signal::CONT);
    worker.await_states("g", &["RUNNING"; 2]);
}
