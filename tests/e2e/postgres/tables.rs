//! Tables that have changed since their rows were written.

use crate::support::databases::*;
use crate::support::*;

#[test]
fn rows_are_sent_as_their_table_was_when_they_were_written() {
    let script = "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE gone (a int, id int, m mood, PRIMARY KEY (id, a)); \
        CREATE TABLE whole (LIKE gone INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL";
    let db = Schema::shared(Engine::Postgres, script);
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({})));
    await_streaming(&worker, "c");
    stop(&worker, "c");
    db.sql(
        "INSERT INTO t VALUES (1, NULL); UPDATE t SET a = 1; ALTER TABLE t ALTER a SET NOT NULL; ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (2, 2); \
         ALTER TABLE t ALTER b TYPE text; ALTER TABLE t ADD a int NOT NULL DEFAULT 5; INSERT INTO t VALUES (3, 'x'); \
         INSERT INTO gone VALUES (1, 2, 'sad'); INSERT INTO whole VALUES (1, 2, 'sad'); DROP TABLE gone, whole; DROP TYPE mood",
    );
    worker.order("c", "resume");
    let rows =
        Vec::from_iter(await_events(&worker, "c", &db.topic("t"), 4).iter().map(|event| event["after"].to_string()));
    assert_eq!(rows, [r#"{"id":1,"a":null}"#, r#"{"id":1,"a":1}"#, r#"{"id":2,"b":2}"#, r#"{"id":3,"b":"x","a":5}"#]);
    for table in ["gone", "whole"] {
        assert_eq!(await_events(&worker, "c", &db.topic(table), 1)[0]["after"]["m"], "sad");
        assert_eq!(worker.records(&db.topic(table))[0]["key"], r#"{"id":2,"a":1}"#);
    }
}

#[test]
fn a_delete_that_lacks_its_key_stops_the_task() {
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL)");
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "message.key.columns": "public.t:a" })));
    await_streaming(&worker, "c");
    db.sql("INSERT INTO t VALUES (1, 7); DELETE FROM t; INSERT INTO t VALUES (2, 8)");
    worker.await_failure("c", "a delete from public.t does not have a, which is part of the key");
    reconfigure(&worker, "c", json!({ "event.processing.failure.handling.mode": "warn" }));
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 2)), "c1 c2");
}

#[test]
fn a_table_that_is_rewritten_during_the_snapshot_is_not_taken_for_empty() {
    let script = "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 300); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b VALUES (1)";
    let db = Schema::shared(Engine::Postgres, script);
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "rate.limit.records.per.second": 100 })));
    await_events(&worker, "c", &db.topic("a"), 1);
    worker.order("c", "pause");
    db.sql("ALTER TABLE b ALTER id TYPE bigint");
    worker.order("c", "resume");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("b"), 1)), "r1");
    assert!(worker.log().contains("public.b was rewritten"));
}
