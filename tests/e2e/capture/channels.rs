//! Signals from a topic and from a file, and the notifications about them.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::databases::*;
use crate::support::*;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3);";

fn snapshot_of_row(db: &Schema<'_>, id: u32) -> Value {
    let conditions = json!([{ "data-collection": db.table("t"), "filter": format!("id = {id}") }]);
    json!({ "id": format!("row-{id}"), "type": "execute-snapshot", "data": { "data-collections": [db.table("t")], "additional-conditions": conditions } })
}

#[test]
fn a_signal_on_a_topic_is_taken_once_and_announced() {
    let kafka = Kafka::shared();
    let db = Schema::shared(Engine::Postgres, TABLE);
    let producer: BaseProducer = kafka.client_config().create().unwrap();
    let topic = format!("{}-signal", db.name);
    let send = |key: &str, value: &str| {
        producer.send(BaseRecord::to(&topic).key(key).payload(value)).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    let notifications = format!("{}-notifications", db.name);
    let settings = json!({
        "snapshot.mode": "no_data", "signal.enabled.channels": "source, Kafka", "signal.kafka.bootstrap.servers": kafka.address,
        "notification.enabled.channels": "sink", "notification.sink.topic.name": notifications,
    });
    let mut worker = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
    worker.create(&db.name, db.source(settings));
    await_streaming(&worker, &db.name);
    send("another", &snapshot_of_row(&db, 3).to_string());
    send(&db.name, "not JSON");
    send(&db.name, r#"{"type": "execute"}"#);
    send(&db.name, &snapshot_of_row(&db, 1).to_string());
    await_events(&worker, &db.name, &db.topic("t"), 1);
    worker.await_log("the signal at offset 1 of");
    worker.await_log("its type must be execute-snapshot");
    let steps = || {
        let about_it = events(&worker, &notifications).into_iter().filter(|event| event["id"] == "row-1");
        Vec::from_iter(about_it.map(|event| event["type"].clone()))
    };
    wait_eq(steps, ["STARTED", "IN_PROGRESS", "TABLE_SCAN_COMPLETED", "COMPLETED"]);
    wait_eq(|| kafka.group_offset(&format!("kafka-signal-{}", db.name), &topic).0, rdkafka::Offset::Offset(4));

    worker.terminate();
    send(&db.name, &snapshot_of_row(&db, 2).to_string());
    worker.start();
    assert_eq!(story(&await_events(&worker, &db.name, &db.topic("t"), 2)), "r1 r2");
}

#[test]
fn a_signal_leaves_its_file_once_it_is_stored_and_other_text_stays() {
    let db = Schema::shared(Engine::MySql, TABLE);
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "snapshot.mode": "no_data", "signal.enabled.channels": "file" })));
    await_streaming(&worker, "c");
    worker.append("file-signals.txt", format!("\u{feff}{}\r\n\r\n", snapshot_of_row(&db, 1)));
    await_events(&worker, "c", &db.topic("t"), 1);
    wait_eq(|| worker.read("file-signals.txt"), "");

    worker.append("file-signals.txt", format!("a mistake\n{:#}", snapshot_of_row(&db, 2)));
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 2)), "r1 r2");
    wait_eq(|| worker.read("file-signals.txt"), "a mistake\n");
    worker.await_log("it has text that is no signal");
    assert!(
        objections(&worker, db.source(json!({ "signal.enabled.channels": "kafka" }))).contains("Topics are embedded")
    );
    assert!(
        objections(&worker, db.source(json!({ "signal.enabled.channels": "mine" })))
            .contains("Use source, kafka or file")
    );
}
