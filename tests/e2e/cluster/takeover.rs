//! Taking a Java cluster's topics over, and giving them back.

use std::collections::BTreeSet;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::*;
use crate::support::comparison::{debezium, recorded};
use crate::support::databases::*;

fn java_member(group: &str) -> Worker {
    let mut worker = debezium().in_cluster(Kafka::shared(), group);
    [("offset.storage.partitions", "3"), ("scheduled.rebalance.max.delay.ms", "0")]
        .iter()
        .for_each(|(key, value)| worker.set(key, value));
    worker.started()
}

#[test]
fn what_a_java_cluster_stored_is_resumed() {
    const KINDS: [&str; 3] = ["config", "offset", "status"];
    let file = |topic: &str| json!({ "connector.class": "FileStreamSource", "file": "in", "topic": topic });
    let stored = recorded("cluster", || {
        let mut java = java_member("recorded");
        java.append("in", numbered(0..2));
        for name in ["runs-1", "paused", "stopped", "deleted"] {
            java.create(name, file(&format!("java-{name}")));
            wait_eq(|| java.offsets(name), [json!({ "position": 14 })]);
        }
        java.order("paused", "pause");
        java.order("stopped", "stop");
        java.on("DELETE", "deleted", "", NONE).expect(204);
        java.on("POST", "runs-1", "/restart?includeTasks=true", NONE).expect(202);
        java.send("PUT", "/admin/loggers/acme?scope=cluster", json!({ "level": "DEBUG" })).expect(204);
        java.await_states("runs-1", &["RUNNING", "RUNNING"]);
        member("recorded", &[]).expect_refusal(1, "such as Java workers of Kafka Connect");
        java.terminate();
        // Values that differ between runs are replaced, and only the last statuses are kept.
        let mut all = KINDS.map(|kind| Kafka::shared().committed(&format!("recorded-{kind}")));
        all[0].retain(|(key, _)| !key.contains("\tferrule"));
        all[0].iter_mut().filter(|(key, _)| key == "session-key").for_each(|(_, value)| *value = Some("{}".into()));
        let fixed = |mut status: Value| {
            [("/worker_id", json!("java:8083")), ("/generation", json!(1)), ("/topic/discoverTimestamp", json!(1))]
                .into_iter()
                .for_each(|(path, fixed)| _ = status.pointer_mut(path).map(|member| *member = fixed));
            Some(status.to_string())
        };
        all[1] =
            Vec::from_iter(latest("recorded-offset").into_iter().map(|(key, value)| (key, Some(value.to_string()))));
        all[2] = Vec::from_iter(latest("recorded-status").into_iter().map(|(key, value)| (key, fixed(value))));
        KINDS.into_iter().zip(all).map(|(kind, records)| (kind.into(), json!(records))).collect()
    });

    let group = new_group();
    let producer = Kafka::shared().client_config().set("partitioner", "murmur2").create::<BaseProducer>().unwrap();
    let mut worker = member(&group, &[]).started();
    assert!(worker.terminate().success());
    for kind in KINDS {
        for (key, value) in serde_json::from_value::<Vec<(String, Option<String>)>>(stored[kind].clone()).unwrap() {
            let topic = format!("{group}-{kind}");
            let value = value.map(|value| value.replace("java-", &format!("{group}-")));
            producer.send(BaseRecord { payload: value.as_ref(), ..BaseRecord::to(&topic).key(&key) }).unwrap();
        }
    }
    producer.flush(PATIENCE).unwrap();
    worker.append("in", numbered(0..3));
    worker.start();
    assert_eq!(worker.get("/connectors"), json!(["paused", "runs-1", "stopped"]));
    worker.await_states("paused", &["PAUSED", "PAUSED"]);
    worker.await_states("stopped", &["STOPPED"]);
    for name in ["runs-1", "paused", "stopped"] {
        worker.order(name, "resume");
        wait_eq(|| worker.values(&format!("{group}-{name}")), ["line 2"]);
    }
    assert_eq!(worker.get("/ferrule/v1/workers")["unreadable_records"], 0);
    worker.send("GET", "/admin/loggers/acme", NONE).expect(404);
}

/// Rows and lines are written throughout. A full run starts and ends on real Connect with Debezium.
#[test]
fn the_topics_go_to_ferrule_and_back_with_no_record_lost() {
    let group = new_group();
    let files = scratch();
    let original = || if is_full_run() { java_member(&group) } else { member(&group, &[]).started() };
    let databases = [Engine::Postgres, Engine::MySql]
        .map(|engine| Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (0)"));
    let [input, output] = ["in", "out"].map(|name| files.path().join(name));
    let mysql = &databases[1].name;
    let sink = format!("{group}-sink");
    let written = std::cell::Cell::new(0_u64);
    let write = || {
        written.set(written.get() + 1);
        databases.iter().for_each(|db| _ = db.sql(&format!("INSERT INTO t (id) VALUES ({})", written.get())));
        let mut file = std::fs::File::options().create(true).append(true).open(&input).unwrap();
        std::io::Write::write_all(&mut file, format!("{}\n", written.get()).as_bytes()).unwrap();
    };
    let rows = |db: &Schema| {
        Vec::from_iter(values(&db.topic("t")).iter().map(|event| serde_json::from_str::<Value>(event).unwrap()))
    };
    let await_flow = || {
        (0..3).for_each(|_| write());
        for db in &databases {
            wait_eq(
                || BTreeSet::from_iter(rows(db).iter().map(|event| event["after"]["id"].as_u64().unwrap())),
                BTreeSet::from_iter(0..=written.get()),
            );
        }
        wait_eq(|| std::fs::read_to_string(&output).unwrap_or_default(), std::fs::read_to_string(&input).unwrap());
    };
    let snapshots = || databases.each_ref().map(|db| rows(db).iter().filter(|event| event["op"] == "r").count());

    let mut first = original();
    let history = json!({ "kafka.topic": format!("{group}-history"), "kafka.bootstrap.servers": Kafka::shared().address, "store.only.captured.databases.ddl": true });
    for db in &databases {
        Kafka::shared().create_topic(&db.topic("t"), 1);
        first.create(&db.name, db.source(prefixed("schema.history.internal.", history.clone())));
    }
    first.create("lines", json!({ "connector.class": "FileStreamSource", "file": input, "topic": group }));
    first.create(&sink, json!({ "connector.class": "FileStreamSink", "file": output, "topics": group }));
    wait_eq(snapshots, [1, 1]);
    await_flow();
    first.terminate();
    write();

    let mut ours = [(); 2].map(|()| member(&group, &[]).started());
    await_flow();
    databases.iter().for_each(|db| _ = db.sql("ALTER TABLE t ADD added INT DEFAULT 7"));
    await_flow();
    stop(&ours[1], mysql);
    let plan = ours[1].send("POST", &format!("/ferrule/v1/connectors/{mysql}/hand-back"), NONE).expect(200);
    ours[1].on("PATCH", mysql, "/config", merged(plan["settings"].clone(), plan["first_start"].clone())).expect(200);
    ours.iter_mut().for_each(|worker| assert!(worker.terminate().success()));
    write();

    let last = original();
    last.order(mysql, "resume");
    await_flow();
    assert_eq!(snapshots(), [1, 1]);
    assert!(databases.iter().all(|db| rows(db).pop().unwrap()["after"]["added"] == 7));
    for name in [&databases[0].name, mysql, "lines", &sink] {
        last.await_states(name, &["RUNNING", "RUNNING"]);
    }
}
