//! The binlog that an offset points into is reset, replaced by another server's, or goes silent.

use std::process::Command;

use super::positions::end_of_log;
use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [
    a_binlog_that_was_reset_and_has_grown_stops_the_task,
    a_failover_goes_on_only_to_a_replica_that_has_all_that_was_sent,
]);

const REPLACED: &str = "binlog is not the one that the offset";

fn server_with_gtids(engine: Engine) -> Database {
    let flags = if engine == Engine::MySql { &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"][..] } else { &[] };
    let server = Database::start(engine, flags);
    server.sql("", "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)");
    server
}

/// Inserts each row in its own transaction.
fn insert(server: &Database, ids: std::ops::Range<usize>) {
    server.sql("d", &String::from_iter(ids.map(|id| format!("INSERT INTO t VALUES ({id});"))));
}

fn ids(worker: &Worker, connector: &str) -> Vec<usize> {
    let events = events(worker, &format!("{connector}.d.t"));
    events.iter().map(|event| event["after"]["id"].as_u64().unwrap() as usize).collect()
}

/// A connector whose name ends in `files` does not use GTIDs.
fn create(worker: &Worker, server: &Database, name: &str, more: Value) {
    let settings = json!({ "table.include.list": "d.t", "gtid.ignore.on.recovery": name.ends_with("files") });
    worker.create(name, source(server, name, merged(settings, more)));
    await_streaming(worker, name);
}

/// Copies the stopped connectors to a second worker, with their offsets as release 0.1 stored them.
fn as_released(worker: &Worker) -> Worker {
    let state = |worker: &Worker, arguments: [&str; 2]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
        output_of(command.arg("state").args(arguments).args(["--url", &worker.id()]).current_dir(worker.path("")));
    };
    state(worker, ["export", "export.json"]);
    let mut export: Value = worker.read("export.json").parse().unwrap();
    for connector in export["connectors"].as_array_mut().unwrap() {
        connector["partitions"][0]["offset"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("log_"));
    }
    let upgraded = ferrule(&[]).started();
    upgraded.append("export.json", export.to_string());
    state(&upgraded, ["import", "export.json"]);
    upgraded
}

fn a_binlog_that_was_reset_and_has_grown_stops_the_task(engine: Engine) {
    let server = server_with_gtids(engine);
    let reset = || server.sql("", if engine == Engine::MySql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" });
    let worker = ferrule(&[]).started();
    let names = ["gtids", "files"];
    // The new log will have a transaction's end at the same place, and under the same GTID.
    reset();
    names.into_iter().for_each(|name| create(&worker, &server, name, json!({})));
    insert(&server, 0..10);
    for name in names {
        wait_eq(|| ids(&worker, name).len(), 10);
        stop(&worker, name);
    }

    let upgraded = as_released(&worker);
    for name in names {
        upgraded.order(name, "resume");
        wait_until("an identity", || upgraded.offsets(name)[0]["log_created"].is_u64());
        assert_eq!(upgraded.offsets(name)[0]["log_created"], worker.offsets(name)[0]["log_created"]);
    }
    insert(&server, 10..11);
    for name in names {
        wait_eq(|| ids(&upgraded, name), [10]);
        stop(&upgraded, name);
    }

    let upgraded = as_released(&worker);
    // Release 0.1 stored the last event's time only to the second.
    let stopped_at = worker.offsets("files")[0]["ts_sec"].clone();
    wait_until("the next second", || server.sql("", &format!("SELECT UNIX_TIMESTAMP() > {stopped_at}")) == "1");
    reset();
    insert(&server, 11..41);
    for worker in [&upgraded, &worker] {
        for name in names {
            let before = worker.offsets(name);
            worker.order(name, "resume");
            assert!(worker.await_failure(name, REPLACED).contains("snapshot.mode=when_needed"));
            assert_eq!(worker.offsets(name), before);
        }
    }
    for name in names {
        reconfigure(&worker, name, json!({ "snapshot.mode": "when_needed" }));
        wait_eq(|| ids(&worker, name), Vec::from_iter((0..10).chain(0..41)));
        reconfigure(&worker, name, json!({ "snapshot.mode": "initial" }));
        await_streaming(&worker, name);
    }

    // This time the stream is running.
    insert(&server, 41..42);
    names.into_iter().for_each(|name| wait_eq(|| ids(&worker, name).pop(), Some(41)));
    reset();
    insert(&server, 42..142);
    names.into_iter().for_each(|name| _ = worker.await_failure(name, REPLACED));
}

fn a_failover_goes_on_only_to_a_replica_that_has_all_that_was_sent(engine: Engine) {
    const LARGE: usize = 3000;
    let primary = server_with_gtids(engine);
    let replica = primary.standby();
    let relay = Relay::to(primary.port);
    let worker = ferrule(&[]).started();
    let through_relay = json!({ "database.hostname": "127.0.0.1", "database.port": relay.port });
    for name in ["whole", "files", "ahead"] {
        create(&worker, &primary, name, through_relay.clone());
    }
    create(&worker, &primary, "part", merged(through_relay, json!({ "rate.limit.records.per.second": 200 })));
    primary.sql("d", &format!("INSERT INTO t SELECT n - 1 FROM {} WHERE n <= {LARGE} ORDER BY n", numbers()));
    await_events(&worker, "part", "part.d.t", 1);
    stop(&worker, "part");
    assert!(worker.offsets("part")[0]["log_open_gtid"].is_string());
    for name in ["whole", "files"] {
        wait_eq(|| ids(&worker, name).len(), LARGE);
        stop(&worker, name);
    }
    replica.catch_up_with(&primary);
    replica.stop_replicating();
    insert(&primary, 9000..9001);
    wait_eq(|| ids(&worker, "ahead").pop(), Some(9000));

    replica.sql("", "SET GLOBAL read_only = ON");
    relay.cut();
    relay.redirect(replica.port);
    relay.mend();
    worker.await_log("waiting for the read-only server to replicate");
    worker.order("whole", "resume");
    let (file, position) = end_of_log(&replica);
    wait_eq(|| ["file", "pos"].map(|key| worker.offsets("whole")[0][key].clone()), [file, position]);

    replica.promote();
    replica.sql("", "SET GLOBAL read_only = OFF");
    insert(&replica, LARGE..LARGE + 20);
    reconfigure(&worker, "part", json!({ "rate.limit.records.per.second": null }));
    for name in ["whole", "part"] {
        wait_eq(|| ids(&worker, name).pop(), Some(LARGE + 19));
        assert!(ids(&worker, name).into_iter().eq(0..LARGE + 20), "{name} has lost or repeated rows");
    }
    worker.order("files", "resume");
    worker.await_failure("files", "this is another server");
    worker.await_failure("ahead", "lacks transactions that were already sent");

    stop(&worker, "ahead");
    worker.on("DELETE", "ahead", "/offsets", NONE).expect(200);
    worker.order("ahead", "resume");
    wait_eq(|| ids(&worker, "ahead").len(), 2 * LARGE + 21);
}

#[test]
fn a_silent_connection_is_shown_and_replaced_in_the_stream_and_in_a_snapshot() {
    let db = Schema::shared(Engine::MySql, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let relay = Relay::to(db.server.port);
    let worker = ferrule(&[]).started();
    let through_relay = json!({ "database.hostname": "127.0.0.1", "database.port": relay.port });
    worker.create("stream", db.source(through_relay.clone()));
    await_streaming(&worker, "stream");
    let table = db.table("t");
    let slow = format!("SELECT * FROM {table} WHERE SLEEP(3) = 0");
    let settings = prefixed("snapshot.select.statement.overrides", json!({ "": table, format!(".{table}"): slow }));
    worker.create("snapshot", db.source(merged(merged(through_relay, settings), json!({ "topic.prefix": "slow" }))));
    wait_until("the snapshot's query", || db.sql("SHOW FULL PROCESSLIST").contains(&slow));
    relay.silence();
    db.sql("INSERT INTO t VALUES (2)");
    for name in ["stream", "snapshot"] {
        wait_eq(|| worker.progress(name)["waiting_on"].clone(), "retry");
    }
    relay.mend();
    wait_eq(|| story(&events(&worker, &db.topic("t"))), "r1 c2");
    wait_eq(|| story(&events(&worker, &format!("slow.{table}"))), "c2 r1 r2");
}
