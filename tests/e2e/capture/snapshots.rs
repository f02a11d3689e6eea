//! The snapshot modes, and a snapshot that is cut short.

use std::collections::BTreeMap;

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb, on_postgres Postgres] [each_mode_reads_and_streams_what_it_says, an_interrupted_snapshot_leaves_no_stale_row]);

fn each_mode_reads_and_streams_what_it_says(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let mut worker = ferrule(&[]).started();
    let table = db.table("t");
    let overrides = prefixed(
        "snapshot.select.statement.overrides",
        json!({ "": table, format!(".{table}"): format!("SELECT * FROM {table} WHERE id > 1;") }),
    );
    let cases = [
        (json!({ "snapshot.mode": "initial" }), "r1 r2 c3 c4"),
        (json!({ "snapshot.mode": "always" }), "r1 r2 c3 r1 r2 r3 c4"),
        (json!({ "snapshot.mode": "initial_only" }), "r1 r2"),
        (json!({ "snapshot.mode": "schema_only" }), "c3 c4"),
        (json!({ "snapshot.mode": "never" }), "c3 c4"),
        (
            json!({ "snapshot.mode": "configuration_based", "snapshot.mode.configuration.based.start.stream": true }),
            "c3 c4",
        ),
        (json!({ "snapshot.locking.mode": "none" }), "r1 r2 c3 c4"),
        (
            json!({ "snapshot.locking.mode": if engine == Engine::Postgres { "shared" } else { "extended" } }),
            "r1 r2 c3 c4",
        ),
        (overrides, "r2 c3 c4"),
    ];
    let names: Vec<_> = (0..cases.len()).map(|number| format!("c{number}")).collect();
    let await_all = |worker: &Worker, last: &str| {
        for (name, (_, expected)) in names.iter().zip(&cases) {
            wait_eq(
                || worker.progress(name)["reported"]["phase"].clone(),
                if expected.contains('c') { "streaming" } else { "finished" },
            );
            let so_far = expected.find(last).map_or(*expected, |at| &expected[..at + last.len()]);
            wait_until(so_far, || story(&events(worker, &format!("{name}.{table}"))).starts_with(so_far));
        }
    };
    for (name, (settings, _)) in names.iter().zip(&cases) {
        worker.create(
            name,
            db.source(merged(
                json!({ "topic.prefix": name, "slot.name": db.name.clone() + name, "publication.name": name }),
                settings.clone(),
            )),
        );
    }
    await_all(&worker, "");
    db.sql("INSERT INTO t VALUES (3)");
    await_all(&worker, "c3");
    assert!(worker.terminate().success());
    worker.start();
    await_all(&worker, "c3");
    db.sql("INSERT INTO t VALUES (4)");
    await_all(&worker, "c4");
    for (name, (settings, expected)) in names.iter().zip(&cases) {
        assert_eq!(story(&events(&worker, &format!("{name}.{table}"))), *expected, "{settings}");
    }
}

fn an_interrupted_snapshot_leaves_no_stale_row(engine: Engine) {
    let db = Schema::shared(
        engine,
        &format!("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t SELECT n FROM {} WHERE n <= 500", numbers()),
    );
    let mut worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "rate.limit.records.per.second": 10, "include.schema.changes": false })));
    await_events(&worker, "c", &db.topic("t"), 3);
    assert_eq!(worker.progress("c")["reported"]["phase"], "snapshot");
    assert_eq!(worker.offsets("c")[0]["snapshot"], "INITIAL");
    worker.kill();
    db.sql("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD a INT; UPDATE t SET id = 1000 WHERE id = 2");
    worker.start();
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
    await_streaming(&worker, "c");
    wait_until("the snapshot's end", || worker.offsets("c")[0]["snapshot"].is_null());
    let rows: BTreeMap<_, _> = worker
        .records(&db.topic("t"))
        .iter()
        .map(|record| (parsed(&record["key"])["id"].as_i64(), record["value"].is_string()))
        .collect();
    let alive: Vec<_> = rows.into_iter().filter_map(|(id, is_alive)| id.filter(|_| is_alive)).collect();
    assert_eq!(alive, (3..=500).chain([1000]).collect::<Vec<_>>());
}
