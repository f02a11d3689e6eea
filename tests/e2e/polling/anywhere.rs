//! Tests for every polling connector, in SQL that Db2, HANA and PostgreSQL all accept.

use super::{Kind, Site};
use crate::support::databases::*;
use crate::support::*;

fn each_change_follows_the_snapshot(kind: Kind) {
    let site = Site::new(kind);
    site.run("INSERT INTO $t VALUES (1, 1, 'it''s \"a\", (b) \\ é')");
    let worker = site.streaming(json!({}));
    site.run("INSERT INTO $t VALUES (2, NULL, ''); UPDATE $t SET n = 5 WHERE id = 1; DELETE FROM $t WHERE id = 2");
    site.run("BEGIN; INSERT INTO $t VALUES (9, 9, 'never'); ROLLBACK; UPDATE $t SET id = 3 WHERE id = 1");
    let events = site.await_story(&worker, "r1 c2 u1 d2 - d1 - c3");
    let row = |n| json!({ "id": 1, "n": n, "note": "it's \"a\", (b) \\ é" });
    assert_eq!([&events[0]["after"], &events[2]["before"], &events[2]["after"]], [&row(1), &row(1), &row(5)]);
    assert_eq!(events[3]["before"], json!({ "id": 2, "n": null, "note": "" }));
    let key = worker.records(&site.topic("t"))[0]["key"].as_str().unwrap().to_lowercase();
    assert_eq!((key.as_str(), &events[0]["source"]["snapshot"]), (r#"{"id":1}"#, &json!("last")));
}

fn a_transaction_that_stays_open_over_many_polls_and_a_kill_is_sent_when_it_commits(kind: Kind) {
    let site = Site::new(kind);
    let mut worker = site.streaming(json!({}));
    let mut slow = site.session();
    slow.run("BEGIN; INSERT INTO $t (id) VALUES (100)");
    for id in 1..=5 {
        site.run(&format!("INSERT INTO $t (id) VALUES ({id})"));
        site.events(&worker, "t", id);
    }
    stop(&worker, "c");
    worker.start();
    worker.order("c", "resume");
    await_streaming(&worker, "c");
    slow.run("UPDATE $t SET n = 1 WHERE id = 100; COMMIT; INSERT INTO $t (id) VALUES (6)");
    site.await_story(&worker, "c1 c2 c3 c4 c5 c100 u100 c6");
}

fn a_restart_inside_a_transaction_resumes_at_the_next_change(kind: Kind) {
    let site = Site::new(kind);
    site.fill(1..=2500, "'a'");
    let worker = site.streaming(json!({ "snapshot.mode": "no_data", "rate.limit.records.per.second": 100 }));
    site.run("UPDATE $t SET n = 1");
    site.events(&worker, "t", 10);
    stop(&worker, "c");
    assert!(site.events(&worker, "t", 0).len() < 2500);
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
    site.run("INSERT INTO $t (id) VALUES (0)");
    let mut events = site.events(&worker, "t", 2501);
    events[..2500].sort_by_key(|event| event["after"]["id"].as_u64());
    assert_eq!(story(&events), (1..=2500).map(|id| format!("u{id} ")).collect::<String>() + "c0");
}

fn a_table_without_a_key_is_read_whole_in_little_memory(kind: Kind) {
    let site = Site::new(kind);
    site.fill(1..=60_000, "LPAD('x', 1000, 'x')");
    site.run("CREATE TABLE $u (n INTEGER, note VARCHAR(1000)); INSERT INTO $u SELECT n, note FROM $t");
    site.register("u");
    let worker = site.streaming(json!({ "sandbox.memory.bytes": 32 << 20, "table.include.list": ".*\\.u" }));
    wait_eq(|| counter(&worker, "c", "records_written"), 60_000);
}

fn a_row_that_is_deleted_between_two_attempts_at_a_snapshot_does_not_stay(kind: Kind) {
    let site = Site::new(kind);
    site.fill(1..=3000, "'a'");
    site.settle();
    let worker = site.worker().started();
    worker.create("c", site.source(json!({ "rate.limit.records.per.second": 100 })));
    let first = site.events(&worker, "t", 1)[0]["after"]["id"].clone();
    stop(&worker, "c");
    site.run(&format!("DELETE FROM $t WHERE id = {first}"));
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
    await_streaming(&worker, "c");
    let is_about_it = |event: &Value| event["after"]["id"] == first || event["before"]["id"] == first;
    let its_story = || story(&Vec::from_iter(site.events(&worker, "t", 0).into_iter().filter(is_about_it)));
    wait_eq(its_story, format!("r{first} d{first}"));
}

fn the_target_ends_equal_to_the_source(kind: Kind) {
    let site = Site::new(kind);
    let target = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY, n int, note text)");
    site.fill(0..=4999, "'a'");
    let mut worker = site.worker().started();
    worker.create("c", site.source(merged(json_converters(true), json!({ "rate.limit.records.per.second": 10_000 }))));
    let table = json!({ "collection.name.format": "t" });
    worker.create("sink", target.sink(JDBC_SINK, &site.topic("t"), upserting(table)));
    // The first kills happen during the snapshot.
    wait_until("a record", || counter(&worker, "c", "records_read") > 0);
    let mut random = fastrand::Rng::with_seed(9);
    let mut slow = site.session();
    slow.run("BEGIN; INSERT INTO $t VALUES (-5, 1, 'late')");
    for round in 1..=if is_full_run() { 24 } else { 8 } {
        // The two writers overlap, and never touch the same row.
        let changes = [0, 1].map(|side| {
            let mut change = || {
                let [first, gone, moved] = [(); 3].map(|()| side * 2500 + random.u32(..2400));
                format!(
                    "BEGIN; UPDATE $t SET n = {}, note = 'é{round}' WHERE id BETWEEN {first} AND {first} + 40; \
                     DELETE FROM $t WHERE id = {gone}; UPDATE $t SET id = id + 1000000 WHERE id = {moved}; {}",
                    random.u32(..999),
                    if random.u32(..4) == 0 { "ROLLBACK" } else { "COMMIT" }
                )
            };
            Vec::from_iter((0..20).map(|_| change())).join("; ")
        });
        let goal = random.u64(..600);
        std::thread::scope(|threads| {
            changes.iter().for_each(|script| _ = threads.spawn(|| site.run(script)));
            wait_until("some records", || counter(&worker, "c", "records_read") >= goal);
            worker.start();
        });
        site.fill(round * 5000..=round * 5000 + 999, "'b'");
    }
    slow.run("COMMIT");
    let rows = site.session().rows("SELECT id, n, note FROM $t ORDER BY id", 3);
    target.await_rows("SELECT * FROM t ORDER BY id", &rows);
}

macro_rules! on_each {
    ($($module:ident $kind:ident),* => $tests:tt) => { $(on_each!(@one $module $kind $tests);)* };
    (@one $module:ident $kind:ident [$($test:ident,)*]) => {
        mod $module {
            $(#[test] fn $test() { super::$test(super::Kind::$kind) })*
        }
    };
}

on_each!(db2 Db2, triggers Triggers => [
    each_change_follows_the_snapshot,
    a_transaction_that_stays_open_over_many_polls_and_a_kill_is_sent_when_it_commits,
    a_restart_inside_a_transaction_resumes_at_the_next_change,
    a_table_without_a_key_is_read_whole_in_little_memory,
    a_row_that_is_deleted_between_two_attempts_at_a_snapshot_does_not_stay,
    the_target_ends_equal_to_the_source,
]);
