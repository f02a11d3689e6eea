//! Another server, or another history of the same one, behind the connector's address.

use std::fs;
use std::process::Command;

use super::{await_cause, await_held};
use crate::support::databases::*;
use crate::support::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const TOPIC: &str = "p.public.t";
/// This moves the WAL past any offset in these tests.
const MUCH_WAL: &str =
    "SELECT pg_switch_wal(); INSERT INTO t VALUES (7); SELECT pg_switch_wal(); INSERT INTO t VALUES (8)";

fn capture_through(relay: &Relay, server: &Database, more: Value) -> Worker {
    let worker = ferrule(&[]).started();
    let settings = json!({ "database.dbname": "postgres", "database.port": relay.port });
    worker.create("c", source(server, "p", merged(settings, more)));
    await_streaming(&worker, "c");
    worker
}

/// The server copies a slot only once the primary's has caught up with what the standby has already removed.
fn copy_slot(primary: &Database, standby: &Database) {
    wait_until("the slot's copy", || {
        primary.sql("", "SELECT pg_log_standby_snapshot()");
        standby.catch_up_with(primary);
        let sql =
            "SELECT FROM pg_sync_replication_slots(); SELECT count(*) FROM pg_replication_slots WHERE NOT temporary";
        standby.sql("", sql).trim() == "1"
    });
}

fn await_offset_at_end(worker: &Worker, server: &Database) {
    let end: u64 = server.sql("", "SELECT pg_current_wal_lsn() - '0/0'").parse().unwrap();
    wait_until("the offset", || worker.offsets("c").first().is_some_and(|at| at["lsn_commit"].as_u64() >= Some(end)));
}

/// Returns a new worker with the stopped connector of `old`, whose offset is as release 0.1 stored it.
fn upgrade(old: &Worker) -> Worker {
    let path = old.path("export.json");
    let state = |worker: &Worker, arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
        output_of(command.arg("state").args(arguments).arg(&path).args(["--url", &worker.id()]));
    };
    state(old, &["export"]);
    let mut export: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let partition = &mut export["connectors"][0]["partitions"][0];
    let is_old = |key: &str| !["system", "timeline", "lsn_last", "lsn_quiet"].iter().any(|new| key.starts_with(new));
    partition["offset"].as_object_mut().unwrap().retain(|key, _| is_old(key));
    partition["state"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("relation"));
    fs::write(&path, export.to_string()).unwrap();
    let worker = ferrule(&[]).started();
    state(&worker, &["import", "--resume"]);
    worker
}

#[test]
fn a_promotion_is_followed_unless_the_new_primary_lacks_what_was_sent() {
    let first = Database::start(Engine::Postgres, &[]);
    first.sql("", TABLE);
    let second = first.standby();
    let relay = Relay::to(first.port);
    let worker = capture_through(&relay, &first, json!({}));
    reconfigure(&worker, "c", json!({ "slot.failover": true }));
    await_streaming(&worker, "c");
    copy_slot(&first, &second);
    first.sql("", "INSERT INTO t VALUES (2)");
    await_held(&worker, TOPIC, "1;2");
    second.catch_up_with(&first);
    second.stop_replicating();
    // The offset passes the fork, but no record does.
    first.sql("", "CREATE TYPE unrelated AS (n int); SELECT pg_switch_wal(); DROP TYPE unrelated");
    await_offset_at_end(&worker, &first);
    relay.cut();
    relay.redirect(second.port);
    relay.mend();
    await_cause(&worker, "once that server is promoted");
    relay.cut();
    second.promote();
    second.sql("", "INSERT INTO t VALUES (3)");
    relay.mend();
    assert_eq!(story(&await_events(&worker, "c", TOPIC, 3)), "r1 c2 c3");
    wait_eq(|| worker.offsets("c")[0]["timeline"].clone(), 2);

    let third = second.standby();
    copy_slot(&second, &third);
    third.stop_replicating();
    second.sql("", "INSERT INTO t VALUES (4)");
    await_held(&worker, TOPIC, "1;2;3;4");
    await_offset_at_end(&worker, &second);
    relay.cut();
    third.promote();
    third.sql("", &format!("INSERT INTO t VALUES (5); {MUCH_WAL}"));
    relay.redirect(third.port);
    relay.mend();
    worker.await_failure("c", "so it lacks changes that were sent");

    stop(&worker, "c");
    upgrade(&worker).await_failure("c", "it names no timeline");

    reconfigure(&worker, "c", json!({ "offset.mismatch.strategy": "trust_slot" }));
    await_held(&worker, TOPIC, "1;2;3;4;5;7;8");
}

#[test]
fn an_offset_with_no_identity_gets_the_servers_and_another_server_is_refused() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let relay = Relay::to(db.server.port);
    let old = super::streaming(&db, json!({ "database.port": relay.port }));
    stop(&old, "c");
    db.sql("INSERT INTO t VALUES (2)");
    let worker = upgrade(&old);
    await_held(&worker, &db.topic("t"), "2");
    let system = db.sql("SELECT system_identifier FROM pg_control_system()");
    wait_eq(|| worker.offsets("c")[0]["system_id"].clone(), system.as_str());

    let other = Database::start(Engine::Postgres, &[]);
    let name = &db.name;
    other.sql("", &format!("CREATE DATABASE {name}"));
    other.sql(name, &format!("{TABLE}; CREATE PUBLICATION {name} FOR TABLE t"));
    other.sql(name, &format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
    relay.cut();
    relay.redirect(other.port);
    relay.mend();
    worker.await_failure("c", "it is from another server");
    reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed" }));
    await_streaming(&worker, "c");
    other.sql(name, "INSERT INTO t VALUES (3)");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 3)), "c2 r1 c3");
}

#[test]
fn a_server_that_is_restored_from_its_files_stops_the_task() {
    let mut server = Database::start(Engine::Postgres, &[]);
    server.sql("", TABLE);
    let worker = capture_through(&Relay::to(server.port), &server, json!({}));
    let data = server.sql("", "SHOW data_directory");
    let backup = format!("{data}.backup");
    stop(&worker, "c");
    server.stop();
    output_of(Command::new("cp").args(["-a", &data, &backup]));
    server.start_again();
    worker.order("c", "resume");
    server.sql("", "INSERT INTO t VALUES (2)");
    await_held(&worker, TOPIC, "1;2");
    stop(&worker, "c");
    server.stop();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&backup, &data).unwrap();
    server.start_again();
    server.sql("", &format!("INSERT INTO t VALUES (3); {MUCH_WAL}"));
    for _ in 0..2 {
        reconfigure(&worker, "c", json!({}));
        worker.await_failure("c", "as after a restore from a backup");
    }
    reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed" }));
    assert_eq!(story(&await_events(&worker, "c", TOPIC, 6)), "r1 c2 r1 r3 r7 r8");
}

#[test]
fn a_standby_that_is_promoted_while_it_streams_is_followed() {
    let primary = Database::start(Engine::Postgres, &[]);
    primary.sql("", &format!("{TABLE}; CREATE PUBLICATION p FOR TABLE t"));
    let standby = primary.standby();
    let worker = ferrule(&[]).started();
    worker.create("c", source(&standby, "p", json!({ "database.dbname": "postgres" })));
    wait_until("the snapshot", || {
        primary.sql("", "SELECT pg_log_standby_snapshot()");
        !events(&worker, TOPIC).is_empty()
    });
    primary.sql("", "INSERT INTO t VALUES (2)");
    await_held(&worker, TOPIC, "1;2");
    standby.promote();
    standby.sql("", "INSERT INTO t VALUES (3)");
    await_held(&worker, TOPIC, "1;2;3");
    reconfigure(&worker, "c", json!({}));
    standby.sql("", "INSERT INTO t VALUES (4)");
    assert_eq!(story(&await_events(&worker, "c", TOPIC, 4)), "r1 c2 c3 c4");
}

#[test]
fn a_silent_connection_is_shown_and_replaced_in_the_stream_and_in_a_snapshot() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let large = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t AS SELECT n AS id, repeat('x', 2000) AS pad FROM generate_series(1, 20000) n",
    );
    let relay = Relay::to(db.server.port);
    let worker = super::streaming(&db, json!({ "database.port": relay.port }));
    let slow = json!({ "database.port": relay.port, "rate.limit.records.per.second": 4000 });
    worker.create("large", large.source(slow));
    wait_until("the first rows", || counter(&worker, "large", "records_read") > 0);
    relay.silence();
    db.sql("INSERT INTO t VALUES (2)");
    for name in ["c", "large"] {
        wait_until("the cause", || worker.progress(name)["cause"].is_string());
    }
    relay.mend();
    await_held(&worker, &db.topic("t"), "1;2");
    await_streaming(&worker, "large");
}
