//! How far the slot is confirmed, and a slot that does not fit the offset.

use crate::support::databases::*;
use crate::support::*;

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (n int); INSERT INTO t VALUES (1)";

fn lsn(db: &Schema<'_>, expression: &str) -> u64 {
    db.sql(&format!("SELECT {expression} - '0/0' FROM pg_replication_slots WHERE slot_name = '{}'", db.name))
        .parse()
        .unwrap()
}

fn stop_streaming(worker: &Worker, db: &Schema<'_>) -> u64 {
    await_streaming(worker, "c");
    stop(worker, "c");
    db.await_rows(&format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{}'", db.name), "f");
    worker.offsets("c")[0]["lsn_commit"].as_u64().unwrap()
}

#[test]
fn the_slot_follows_the_wal_while_the_tables_are_quiet_and_never_passes_the_offset() {
    let db = Schema::shared(Engine::Postgres, TABLES);
    let worker = ferrule(&[]).started();
    worker
        .create("c", db.source(json!({ "table.include.list": "public.t", "publication.autocreate.mode": "filtered" })));
    await_streaming(&worker, "c");
    for busy in [&db, &Schema::shared(Engine::Postgres, TABLES)] {
        busy.sql("INSERT INTO other SELECT generate_series(1, 1000)");
        let end = lsn(&db, "pg_current_wal_lsn()");
        wait_until("the slot", || {
            let confirmed = lsn(&db, "confirmed_flush_lsn");
            assert!(
                worker.offsets("c").first().is_none_or(|offset| confirmed <= offset["lsn_commit"].as_u64().unwrap())
            );
            confirmed >= end
        });
    }
    assert_eq!(db.sql("SELECT tablename FROM pg_publication_tables"), "t");
}

#[test]
fn a_record_that_is_not_delivered_holds_the_slot() {
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY, body text)");
    let worker = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    worker.create("c", db.source(json!({})));
    await_streaming(&worker, "c");
    db.sql("INSERT INTO t VALUES (1, repeat('x', 2000000))");
    let end = lsn(&db, "pg_current_wal_lsn()");
    worker.await_failure("c", "");
    assert!(lsn(&db, "confirmed_flush_lsn") < end);
    reconfigure(&worker, "c", json!({ "column.exclude.list": "public.t.body" }));
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 1)), "c1");
}

#[test]
fn a_slot_that_is_past_the_offset_or_missing_stops_the_task() {
    let db = Schema::shared(Engine::Postgres, TABLES);
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({})));
    let offset = stop_streaming(&worker, &db);
    db.sql(&format!("INSERT INTO t VALUES (2); SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn()); INSERT INTO t VALUES (3)", db.name));
    worker.order("c", "resume");
    let trace = worker.await_failure("c", "has moved past it");
    assert!(
        [offset, lsn(&db, "confirmed_flush_lsn")].iter().all(|lsn| trace.contains(&format!(
            "{:X}/{:X}",
            lsn >> 32,
            *lsn as u32
        ))),
        "{trace}"
    );
    reconfigure(&worker, "c", json!({ "offset.mismatch.strategy": "trust_slot" }));
    assert_eq!(
        (story(&await_events(&worker, "c", &db.topic("t"), 2)), counter(&worker, "c", "log_gaps")),
        ("r1 c3".into(), 1)
    );

    let offset = stop_streaming(&worker, &db);
    db.sql(&format!("DROP PUBLICATION {}", db.name));
    worker.order("c", "resume");
    worker.await_failure("c", &format!("the publication {} does not exist", db.name));
    db.sql(&format!("SELECT pg_drop_replication_slot('{}')", db.name));
    reconfigure(&worker, "c", json!({ "offset.mismatch.strategy": null }));
    worker.await_failure("c", &format!("(lsn {offset}), and the slot {} does not exist", db.name));
    reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed", "slot.drop.on.stop": true }));
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 5)), "r1 c3 r1 r2 r3");
    await_streaming(&worker, "c");
    stop(&worker, "c");
    db.await_rows("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()", "0");
}

#[test]
fn the_stream_answers_the_server_and_outlasts_its_restart() {
    let mut server = Database::start(Engine::Postgres, &["--wal_sender_timeout=2s"]);
    server.sql("", TABLES);
    let worker = ferrule(&[]).started();
    worker.create("c", source(&server, "p", json!({ "database.dbname": "postgres", "heartbeat.interval.ms": 200, "heartbeat.action.query": "INSERT INTO other VALUES (1)" })));
    await_events(&worker, "c", "p.public.other", 15);
    assert!(
        worker.records("__debezium-heartbeat.p").len() >= 15 && worker.log().matches("streaming from").count() == 1
    );
    server.stop();
    server.start_again();
    server.sql("", "INSERT INTO t VALUES (2)");
    assert_eq!(story(&await_events(&worker, "c", "p.public.t", 2)), "r1 c2");
}
