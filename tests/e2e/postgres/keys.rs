//! Keys that two rows may share until their transaction commits.

use super::{await_held, streaming};
use crate::support::databases::*;
use crate::support::*;

#[test]
fn a_shift_of_deferrable_keys_deletes_only_the_key_that_is_left_empty() {
    let script = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, a text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'); \
        CREATE TABLE bare (id int PRIMARY KEY DEFERRABLE); INSERT INTO bare VALUES (1), (2), (3); ALTER TABLE bare REPLICA IDENTITY FULL";
    let db = Schema::shared(Engine::Postgres, script);
    let worker = streaming(&db, json!({}));
    db.sql("UPDATE t SET id = id + 1; UPDATE bare SET id = id + 1");
    await_held(&worker, &db.topic("bare"), "2;3;4");
    assert_eq!(story(&events(&worker, &db.topic("t"))), "r1 r2 r3 d1 - c2 c3 c4");
}

#[test]
fn random_moves_of_deferred_keys_leave_a_consumer_with_the_tables_rows() {
    let script = "CREATE TABLE t (id int PRIMARY KEY INITIALLY DEFERRED, n int); INSERT INTO t SELECT n, n % 3 FROM generate_series(1, 8) n";
    let db = Schema::shared(Engine::Postgres, script);
    let worker = streaming(&db, json!({ "rate.limit.records.per.second": 300 }));
    let mut random = fastrand::Rng::with_seed(16);
    for round in 0..if is_full_run() { 60 } else { 12 } {
        let mut step = |_| {
            let some_row = format!("ctid = (SELECT ctid FROM t ORDER BY md5(ctid || '{}') LIMIT 1)", random.u32(..));
            match random.u32(..8) {
                0 | 1 => format!("INSERT INTO t VALUES ({}, {});", random.u32(..10), random.u32(..3)),
                2 => format!("DELETE FROM t WHERE {some_row};"),
                3 => format!("UPDATE t SET n = n + 1 WHERE {some_row};"),
                4 => "UPDATE t SET id = (id + 1) % 10;".into(),
                _ => format!("UPDATE t SET id = {} WHERE {some_row};", random.u32(..10)),
            }
        };
        let steps = String::from_iter((0..15).map(&mut step));
        let kept = ["min", "max"][round % 2];
        db.sql(&format!(
            "BEGIN; {steps} DELETE FROM t WHERE ctid NOT IN (SELECT {kept}(ctid) FROM t GROUP BY id); COMMIT"
        ));
        if round % 4 == 3 {
            reconfigure(&worker, "c", json!({}));
        }
        db.sql(&format!("INSERT INTO t VALUES (99, {round})"));
        let rows = db.sql("SELECT * FROM t ORDER BY id").replace('\t', "|").replace('\n', ";");
        await_held(&worker, &db.topic("t"), &rows);
        db.sql("DELETE FROM t WHERE id = 99");
    }
}
