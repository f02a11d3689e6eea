//! `kill -9` at the points where an LSN alone does not identify a change.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

use super::streaming;
use crate::support::databases::*;
use crate::support::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, note text)";

fn copy(ids: std::ops::RangeInclusive<u32>) -> String {
    format!("COPY t (id) FROM STDIN;\n{}\\.\n", ids.map(|id| format!("{id}\n")).collect::<String>())
}

#[test]
fn a_restart_inside_a_copy_resumes_at_the_next_row() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let worker = streaming(&db, json!({ "rate.limit.records.per.second": 100, "provide.transaction.metadata": true }));
    db.sql(&copy(1..=1000));
    await_events(&worker, "c", &db.topic("t"), 10);
    stop(&worker, "c");
    assert!(worker.offsets("c")[0]["lsn_events_processed"].as_u64() > Some(1));
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
    assert_eq!(await_events(&worker, "c", &format!("{}.transaction", db.name), 2)[1]["event_count"], 1000);
    let sent = Vec::from_iter(
        await_events(&worker, "c", &db.topic("t"), 1000)
            .iter()
            .map(|event| [event["after"]["id"].clone(), event["transaction"]["total_order"].clone()]),
    );
    assert_eq!(sent, Vec::from_iter((1..=1000).map(|id| [id; 2].map(Value::from))));
}

#[test]
fn another_writers_offset_inside_a_copy_loses_none_of_the_rows_at_its_lsn() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let worker = streaming(&db, json!({ "rate.limit.records.per.second": 100 }));
    db.sql(&copy(1..=1000));
    await_events(&worker, "c", &db.topic("t"), 10);
    stop(&worker, "c");
    // Debezium 3.1 writes such an offset before its first commit.
    let ours = &worker.offsets("c")[0];
    let offset = json!({ "lsn": ours["lsn"], "lsn_proc": ours["lsn"], "txId": ours["txId"], "messageType": "INSERT" });
    worker
        .on("PATCH", "c", "/offsets", json!({ "offsets": [{ "partition": { "server": db.name }, "offset": offset }] }))
        .expect(200);
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
    let ids = || BTreeSet::from_iter(events(&worker, &db.topic("t")).iter().map(|event| event["after"]["id"].as_u64()));
    wait_eq(|| ids().len(), 1000);
}

#[test]
fn an_earlier_change_that_commits_later_survives_a_kill_between_the_commits() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let mut worker = streaming(&db, json!({}));
    let mut slow = db.server.client(&db.name).stdin(Stdio::piped()).spawn().unwrap();
    writeln!(slow.stdin.as_ref().unwrap(), "BEGIN; INSERT INTO t VALUES (1); SELECT pg_advisory_lock(1);").unwrap();
    db.await_rows("SELECT pg_try_advisory_lock(1)", "f");
    let after_commit = db.sql("INSERT INTO t VALUES (2); SELECT pg_current_wal_lsn() - '0/0'");
    db.await_rows(
        &format!(
            "SELECT confirmed_flush_lsn - '0/0' >= {after_commit} FROM pg_replication_slots WHERE slot_name = '{}'",
            db.name
        ),
        "t",
    );
    worker.kill();
    writeln!(slow.stdin.take().unwrap(), "COMMIT; INSERT INTO t VALUES (3);").unwrap();
    assert!(slow.wait().unwrap().success());
    worker.start();
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 3)), "c2 c1 c3");
}

#[test]
fn the_target_ends_equal_to_the_source() {
    let [db, target] = [(); 2].map(|()| Schema::shared(Engine::Postgres, TABLE));
    let mut worker = streaming(&db, merged(json_converters(true), json!({ "rate.limit.records.per.second": 20_000 })));
    worker.create("sink", target.sink(JDBC_SINK, &db.topic("t"), upserting(json!({ "collection.name.format": "t" }))));
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..if is_full_run() { 18 } else { 6 } {
        let first = round * 15_000;
        // The two writers overlap, and never touch the same row.
        let changes = [0, 1].map(|side| {
            let mut change = || {
                format!(
                    "BEGIN; UPDATE t SET n = {} WHERE id % 500 = {}; DELETE FROM t WHERE id = {}; COMMIT;",
                    random.u32(..999),
                    random.u32(..250) * 2 + side,
                    random.u32(..=first / 2) * 2 + side
                )
            };
            (0..30).map(|_| change()).collect::<String>()
        });
        match round % 3 {
            0 => _ = db.sql(&copy(first..=first + 14_999)),
            1 => std::thread::scope(|threads| changes.iter().for_each(|script| _ = threads.spawn(|| db.sql(script)))),
            _ => _ = db.sql(&format!("UPDATE t SET note = 'é{round}' WHERE id % 7 = 0")),
        }
        let goal = if round % 3 == 2 { 0 } else { random.u64(1..700) };
        wait_until("some records", || counter(&worker, "c", "records_read") >= goal);
        worker.start();
    }
    let digest = "SELECT count(*), md5(string_agg(t::text, '' ORDER BY id)) FROM t";
    db.sql("INSERT INTO t VALUES (-1)");
    target.await_rows(digest, &db.sql(digest).replace('\t', "|"));
}

#[test]
fn a_large_transaction_passes_in_little_memory() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let worker = streaming(&db, json!({ "sandbox.memory.bytes": 32 << 20 }));
    db.sql("INSERT INTO t SELECT n, n, repeat('x', 1000) FROM generate_series(1, 80000) n");
    wait_eq(|| counter(&worker, "c", "records_written"), 80_000);
}
