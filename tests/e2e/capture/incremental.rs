//! Signals, and snapshots that run beside the stream.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb, on_postgres Postgres] [
    signals_start_pause_and_stop_snapshots,
    a_killed_first_snapshot_resumes_at_its_chunk_and_the_target_ends_equal,
    a_table_that_becomes_captured_is_backfilled,
    chunks_follow_any_key,
]);

const SIGNALS: &str = "CREATE TABLE signals (id VARCHAR(42) PRIMARY KEY, type VARCHAR(32), data VARCHAR(2048));";

fn filled(table: &str, rows: u32) -> String {
    format!(
        "CREATE TABLE {table} (id INT PRIMARY KEY, n INT); INSERT INTO {table} SELECT n, 0 FROM {} WHERE n <= {rows};",
        numbers()
    )
}

fn signal(worker: &Rest, kind: &str, data: Value) -> Answer {
    worker.send("POST", "/ferrule/v1/connectors/c/signals", json!({ "type": kind, "data": data }))
}

fn part(worker: &Rest, table: &str) -> Value {
    let progress = worker.progress("c");
    assert_ne!(progress["state"], "FAILED", "{}", worker.status("c"));
    progress["parts"].as_array().into_iter().flatten().find(|part| part["name"] == table).cloned().unwrap_or_default()
}

fn signals_start_pause_and_stop_snapshots(engine: Engine) {
    let db = Schema::shared(engine, &[SIGNALS, &filled("t", 5), &filled("large", 10_000)].concat());
    let worker = ferrule(&[]).started();
    let settings = json!({ "snapshot.mode": "no_data", "signal.data.collection": db.table("signals"), "incremental.snapshot.chunk.size": 2, "rate.limit.records.per.second": 200 });
    worker.create("c", db.source(merged(settings, json!({ "table.include.list": r".*\.(t|large)" }))));
    await_streaming(&worker, "c");
    let t = db.table("t");
    let large = db.table("large");
    let by_table =
        |id: &str, data: Value| db.sql(&format!("INSERT INTO signals VALUES ('{id}', 'execute-snapshot', '{data}')"));
    by_table("bad", json!({ "data-collections": "one" }));
    by_table(
        "good",
        json!({ "data-collections": [t], "additional-conditions": [{ "data-collection": t, "filter": "id <> 2" }] }),
    );
    let first = await_events(&worker, "c", &db.topic("t"), 4);
    assert_eq!((story(&first), &first[3]["source"]["snapshot"]), ("r1 r3 r4 r5".into(), &json!("incremental")));
    wait_eq(|| part(&worker, &t), json!({ "name": t, "state": "complete", "done": 4, "total": 4 }));
    assert_eq!(counter(&worker, "c", "signals_refused"), 1);
    signal(&worker, "execute", NONE).expect_error(400, "its type must be execute-snapshot");
    signal(&worker, "execute-snapshot", json!({ "data-collections": ["("] }))
        .expect_error(400, "Not a regular expression");

    assert_eq!(signal(&worker, "execute-snapshot", json!({ "data-collections": [large] })).expect(202)["stored"], true);
    await_events(&worker, "c", &db.topic("large"), 3);
    signal(&worker, "pause-snapshot", NONE).expect(202);
    db.sql("UPDATE t SET n = 1 WHERE id = 1");
    await_events(&worker, "c", &db.topic("t"), 5);
    let paused_at = worker.records(&db.topic("large")).len();
    for query in ["SELECT nothing".into(), format!("SELECT * FROM {t} ORDER BY id DESC")] {
        let conditions = json!([{ "data-collection": t, "filter": query }]);
        let data = json!({ "data-collections": [t], "type": "BLOCKING", "additional-conditions": conditions });
        signal(&worker, "execute-snapshot", data).expect(202);
    }
    await_events(&worker, "c", &db.topic("t"), 10);
    db.sql("DELETE FROM t WHERE id = 5");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 12)[4..]), "u1 r5 r4 r3 r2 r1 d5 -");
    assert_eq!(
        (worker.records(&db.topic("large")).len(), &part(&worker, &large)["state"]),
        (paused_at, &json!("paused"))
    );
    assert_eq!(counter(&worker, "c", "snapshots_failed"), 1);
    signal(&worker, "resume-snapshot", NONE).expect(202);
    await_events(&worker, "c", &db.topic("large"), paused_at + 4);
    signal(&worker, "stop-snapshot", NONE).expect(202);
    wait_eq(|| part(&worker, &large)["state"].clone(), "stopped");
    let ids =
        Vec::from_iter(events(&worker, &db.topic("large")).iter().map(|event| event["after"]["id"].as_u64().unwrap()));
    assert!(ids.len() < 10_000 && ids.iter().copied().eq(1..=ids.len() as u64), "{ids:?}");
}

fn a_killed_first_snapshot_resumes_at_its_chunk_and_the_target_ends_equal(engine: Engine) {
    kill_the_first_snapshot(Database::shared(engine));
}

#[test]
fn so_does_one_that_goes_by_gtids() {
    kill_the_first_snapshot(&Database::start(Engine::MySql, &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]));
}

fn kill_the_first_snapshot(server: &Database) {
    let db = Schema::new(server, &filled("t", 6000));
    let target = Schema::shared(Engine::Postgres, "");
    let mut worker = ferrule(&[]).started();
    let settings = json!({ "incremental.snapshot.initial": true, "incremental.snapshot.chunk.size": 100, "read.only": true, "rate.limit.records.per.second": 1500 });
    // The sink's plugin may take longer to compile than the snapshot takes.
    worker.create("sink", target.sink(JDBC_SINK, &db.topic("t"), upserting(json!({ "collection.name.format": "t" }))));
    worker.create("c", db.source(merged(json_converters(true), settings)));
    let is_over = AtomicBool::new(false);
    let table = db.table("t");
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut random = fastrand::Rng::with_seed(7);
            for _ in (0..400).take_while(|_| !is_over.load(SeqCst)) {
                let [one, other] = [(); 2].map(|()| random.u32(..6000));
                db.sql(&format!(
                    "UPDATE t SET n = n + 1 WHERE id % 600 = {}; DELETE FROM t WHERE id = {other}",
                    one % 600
                ));
            }
        });
        for goal in [1500, 3500] {
            wait_until("some chunks", || part(&worker, &table)["done"].as_u64() >= Some(goal));
            worker.start();
            assert!(wait_for("the progress", || part(&worker, &table)["done"].as_u64()) > 0);
        }
        wait_eq(|| part(&worker, &table)["state"].clone(), "complete");
        is_over.store(true, SeqCst);
    });
    let query = "SELECT count(*), sum(id), sum(id * n) FROM t";
    target.await_rows(query, &db.sql(query).replace('\t', "|"));
    assert!(counter(&worker, "c", "records_read") > 0 && !worker.log().contains("ERROR"));
}

fn a_table_that_becomes_captured_is_backfilled(engine: Engine) {
    let db = Schema::shared(engine, &[filled("a", 1), filled("b", 3)].concat());
    let worker = ferrule(&[]).started();
    let settings = json!({ "table.include.list": r".*\.a", "incremental.snapshot.new.tables": true, "publication.autocreate.mode": "filtered" });
    worker.create("c", db.source(settings));
    await_streaming(&worker, "c");
    reconfigure(&worker, "c", json!({ "table.include.list": r".*\.[ab]" }));
    await_events(&worker, "c", &db.topic("b"), 3);
    reconfigure(&worker, "c", json!({ "incremental.snapshot.chunk.size": 7 }));
    db.sql("INSERT INTO b VALUES (4, 0)");
    assert_eq!(
        [story(&await_events(&worker, "c", &db.topic("b"), 4)), story(&events(&worker, &db.topic("a")))],
        ["r1 r2 r3 c4", "r1"]
    );
}

fn chunks_follow_any_key(engine: Engine) {
    let binary = if engine == Engine::Postgres { "BYTEA" } else { "VARBINARY(9)" };
    let rows = ["'it''s'", "'a b'", "'é'"]
        .iter()
        .flat_map(|text| ["'a'", "'b'"].map(|bytes| (text, bytes)))
        .flat_map(|pair| ["-1.5", "10"].map(|number| (pair, number)));
    let rows = Vec::from_iter(
        rows.zip(1..).map(|(((text, bytes), number), id)| format!("({id}, {text}, {bytes}, {number}, '2024-02-29')")),
    )
    .join(", ");
    let columns = format!("id INT NOT NULL, a VARCHAR(9), b {binary}, c DECIMAL(5,2), d DATE");
    let script = format!(
        "CREATE TABLE t ({columns}, PRIMARY KEY (d, a, b, c)); INSERT INTO t VALUES {rows}; CREATE TABLE keyless ({columns}); INSERT INTO keyless VALUES {rows}"
    );
    let db = Schema::shared(engine, &script);
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "snapshot.mode": "no_data", "incremental.snapshot.chunk.size": 1 })));
    await_streaming(&worker, "c");
    signal(&worker, "execute-snapshot", json!({ "data-collections": [".*"] })).expect(202);
    wait_eq(|| ["t", "keyless"].map(|table| part(&worker, &db.table(table))["state"].clone()), ["complete", "failed"]);
    signal(&worker, "execute-snapshot", json!({ "data-collections": [".*keyless"], "surrogate-key": "a" })).expect(202);
    for table in ["t", "keyless"] {
        let mut ids = Vec::from_iter(
            await_events(&worker, "c", &db.topic(table), 12).iter().map(|event| event["after"]["id"].as_u64().unwrap()),
        );
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(1..=12), "{table}");
    }
}
