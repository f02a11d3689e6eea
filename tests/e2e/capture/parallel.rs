//! Snapshots under `snapshot.max.threads`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::cluster::{member, new_group};
use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb, on_postgres Postgres] [
    readers_send_what_one_connection_sends,
    the_stream_goes_on_exactly_from_what_the_readers_saw,
    a_snapshot_that_is_paused_altered_and_killed_ends_right,
    readers_send_a_partitioned_table_whole_at_the_start_and_on_a_signal,
]);

const ROWS: usize = 1000;

/// Returns SQL for a table that has few rows, but enough keys and pages for four ranges.
fn large(engine: Engine, table: &str) -> String {
    let (storage, more) = match engine {
        Engine::Postgres => ("WITH (fillfactor = 10)", format!("ALTER TABLE {table} REPLICA IDENTITY FULL;")),
        _ => ("", String::new()),
    };
    format!(
        "CREATE TABLE {table} (id INT PRIMARY KEY, n INT, pad TEXT) {storage}; {more} \
         INSERT INTO {table} SELECT n * 100, 0, REPEAT('x', 500) FROM {} WHERE n <= {ROWS} ORDER BY n;",
        numbers()
    )
}

/// Returns a source's config that routes all tables to `topic`, so that the order of their events is visible.
fn gathering(db: &Schema<'_>, topic: &str, threads: u32, more: Value) -> Value {
    let config = json!({
        "snapshot.max.threads": threads, "include.schema.changes": false, "tombstones.on.delete": false,
        "transforms": "all", "transforms.all.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.all.regex": ".*", "transforms.all.replacement": topic,
    });
    db.source(merged(config, more))
}

/// Copies the topic `all` to a file, because the API returns only a limited number of records.
fn copy_events(worker: &Worker) {
    worker.create("copy", json!({ "connector.class": "FileStreamSink", "file": "out", "topics": "all" }));
}

/// Returns the copied events, up to the insert of the row -1.
fn copied_events(worker: &Worker) -> Vec<Value> {
    let text = wait_for("the last row", || {
        assert_ne!(worker.status("c")["tasks"][0]["state"], "FAILED", "{}", worker.status("c"));
        Some(worker.read("out")).filter(|text| text.contains(r#""id":-1,"#) && text.ends_with('\n'))
    });
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn id_and_n(row: &Value) -> Option<(i64, i64)> {
    row["id"].as_i64().zip(row["n"].as_i64())
}

fn as_rows(rows: &BTreeMap<i64, i64>) -> String {
    Vec::from_iter(rows.iter().map(|(id, n)| format!("{id}\t{n}"))).join("\n")
}

#[track_caller]
fn assert_markers_fit(events: &[Value]) {
    let tables = Vec::from_iter(events.iter().map(|event| event["source"]["table"].as_str().unwrap()));
    for (at, event) in events.iter().enumerate() {
        let expected = match at {
            _ if at == events.len() - 1 => "last",
            0 => "first",
            _ if !tables[at + 1..].contains(&tables[at]) => "last_in_data_collection",
            _ if !tables[..at].contains(&tables[at]) => "first_in_data_collection",
            _ => "true",
        };
        assert_eq!(event["source"]["snapshot"], expected, "at {at}");
    }
}

fn readers_send_what_one_connection_sends(engine: Engine) {
    let small = "CREATE TABLE empty_one (id INT PRIMARY KEY); CREATE TABLE lone (id INT PRIMARY KEY, price DECIMAL(5,2) DEFAULT 1.5); \
        CREATE TABLE named (id VARCHAR(9) PRIMARY KEY); CREATE TABLE keyless (id INT); CREATE TABLE chosen (id INT PRIMARY KEY); \
        INSERT INTO lone VALUES (1, 2); INSERT INTO named VALUES ('a'), ('é'); INSERT INTO keyless VALUES (1), (1), (NULL); \
        INSERT INTO chosen VALUES (1), (2), (3), (4), (5)";
    let db = Schema::shared(engine, &(large(engine, "big") + &large(engine, "rekeyed") + small));
    let worker = ferrule(&[]).started();
    let chosen = db.table("chosen");
    let settings = json!({
        "snapshot.mode": "initial_only", "message.key.columns": db.table("rekeyed") + ":n", "column.exclude.list": ".*\\.pad",
        "rate.limit.records.per.second": 1500, "snapshot.select.statement.overrides": chosen,
        format!("snapshot.select.statement.overrides.{chosen}"): format!("SELECT * FROM {chosen} WHERE id > 1 ORDER BY id DESC"),
    });
    let runs = [("one", 1, false), ("ranges", 4, false), ("tables", 4, true)];
    for (name, threads, is_legacy) in runs {
        let own = merged(json_converters(name != "tables"), json!({ "legacy.snapshot.max.threads": is_legacy }));
        worker.create(name, gathering(&db, name, threads, merged(settings.clone(), own)));
    }
    let [one, ranges, tables] = runs.map(|(name, ..)| {
        wait_eq(|| worker.progress(name)["reported"]["phase"].take(), "finished");
        wait_eq(|| counter(&worker, name, "records_written"), 2 * ROWS as u64 + 10);
        worker.records(name)
    });
    let payloads = |records: &[Value]| {
        let values = records.iter().map(|record| parsed(&record["value"]));
        Vec::from_iter(values.map(|value| value.get("payload").cloned().unwrap_or(value)))
    };
    let contents = |records: &[Value]| {
        let mut all = Vec::from_iter(records.iter().map(|record| {
            let value = parsed(&record["value"]);
            format!("{} {} {}", record["key"], value["schema"], value["payload"]["after"])
        }));
        all.sort();
        all
    };
    assert!(one.len() == 2 * ROWS + 10 && contents(&one) == contents(&ranges));
    for (records, is_split) in [(&ranges, true), (&tables, false)] {
        let events = payloads(records);
        let ids = |table: &str| {
            let own = events.iter().filter(|event| event["source"]["table"] == table);
            Vec::from_iter(own.map(|event| event["after"]["id"].as_i64().unwrap()))
        };
        assert_markers_fit(&events);
        assert_eq!((ids("big").len(), ids("big").is_sorted()), (ROWS, !is_split));
        assert!(ids("rekeyed").is_sorted() && ids("chosen") == [5, 4, 3, 2]);
        let origin =
            |event: &Value| ["ts_us", "txId", "lsn", "file", "pos"].map(|key| event["source"][key].to_string());
        assert_eq!(BTreeSet::from_iter(events.iter().map(origin)).len(), 1);
        assert_eq!(BTreeSet::from_iter(records.iter().map(|record| record["headers"].to_string())).len(), 1);
    }
    let parts =
        |name| BTreeSet::from_iter(worker.progress(name)["parts"].as_array().unwrap().iter().map(Value::to_string));
    assert_eq!((parts("ranges").len(), parts("ranges")), (7, parts("one")));
    assert!(objections(&worker, db.source(json!({ "snapshot.max.threads": 33 }))).contains("snapshot.max.threads"));
}

fn the_stream_goes_on_exactly_from_what_the_readers_saw(engine: Engine) {
    let db = Schema::shared(engine, &large(engine, "t"));
    let worker = ferrule(&[]).started();
    let config = gathering(&db, "all", 4, json!({ "column.exclude.list": ".*\\.pad" }));
    let is_over = AtomicBool::new(false);
    assert_eq!(objections(&worker, config.clone()), "");
    copy_events(&worker);
    // Each transaction changes a row of every range, and moves one from the first range to the last or back.
    let script = "UPDATE t SET n = n + 1 WHERE id IN (200, 40000, 60000, 99900); UPDATE t SET id = 100150 - id WHERE id IN (100, 100050);";
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(SeqCst) {
                db.sql(&script.repeat(50));
            }
        });
        let started = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            db.await_rows("SELECT count(*) FROM t WHERE n > 0", "4");
            worker.create("c", config);
            await_streaming(&worker, "c");
        }));
        is_over.store(true, SeqCst);
        assert!(started.is_ok(), "{}", worker.log());
    });
    db.sql("INSERT INTO t VALUES (-1, 0, '')");
    let events = copied_events(&worker);
    let mut rows = BTreeMap::new();
    assert_markers_fit(&events[..ROWS]);
    assert!(events.len() > ROWS + 1 && events[ROWS..].iter().all(|event| event["op"] != "r"));
    for event in &events {
        if let Some((id, n)) = id_and_n(&event["before"]) {
            assert_eq!(rows.remove(&id), Some(n), "{event}");
        }
        if let Some((id, n)) = id_and_n(&event["after"]) {
            assert_eq!(rows.insert(id, n), None, "{event}");
        }
    }
    assert_eq!(as_rows(&rows), db.sql("SELECT id, n FROM t ORDER BY id"));
}

fn a_snapshot_that_is_paused_altered_and_killed_ends_right(engine: Engine) {
    let last = "CREATE TABLE z (id INT PRIMARY KEY, gone INT); INSERT INTO z VALUES (7, 7)";
    let db = Schema::shared(engine, &(large(engine, "t") + &large(engine, "u") + last));
    let mut worker = ferrule(&[]).started();
    let limit = "rate.limit.records.per.second";
    let connections = |count: &str| {
        let query = match engine {
            Engine::Postgres => {
                "pg_stat_activity WHERE datname = current_database() AND xact_start IS NOT NULL AND usename = 'ferrule'"
                    .into()
            }
            _ => format!("information_schema.processlist WHERE db = '{}' AND user = 'ferrule'", db.name),
        };
        db.await_rows(&format!("SELECT count(*) FROM {query}"), count);
    };
    let choose = if engine == Engine::Postgres { String::new() } else { format!("USE {}", db.name) };
    let settings = json!({ limit: 10, "database.initial.statements": choose, "column.exclude.list": ".*\\.pad" });
    copy_events(&worker);
    worker.create("c", gathering(&db, "all", 2, settings));
    wait_until("some rows", || counter(&worker, "c", "records_written") > 4);
    worker.order("c", "pause");
    worker.await_states("c", &["PAUSED", "PAUSED"]);
    connections("3");
    assert_eq!(worker.offsets("c")[0]["snapshot"], "INITIAL");
    stop(&worker, "c");
    connections("0");

    worker.order("c", "resume");
    let sent = worker.values("all").len();
    wait_until("more rows", || worker.values("all").len() > sent + 4);
    worker.kill();
    db.sql("DELETE FROM t WHERE id = 100; UPDATE t SET id = 5, n = 5 WHERE id = 200");
    worker.start();
    reconfigure(&worker, "c", json!({ limit: 1000 }));
    let parts = || worker.progress("c")["parts"].to_string();
    wait_until("a table that is being read", || parts().contains("running"));
    worker.order("c", "pause");
    db.sql("ALTER TABLE z DROP COLUMN gone");
    worker.order("c", "resume");
    await_streaming(&worker, "c");
    assert!(
        counter(&worker, "c", "retries") > 0 && worker.log().contains(&format!("reading {}", db.table("z"))),
        "{}",
        worker.log()
    );

    db.sql("INSERT INTO t VALUES (-1, 0, '')");
    let events = copied_events(&worker);
    let mut rows = BTreeMap::new();
    for event in events.iter().filter(|event| event["source"]["table"] == "t") {
        if let Some((id, _)) = id_and_n(&event["before"]) {
            rows.remove(&id);
        }
        rows.extend(id_and_n(&event["after"]));
    }
    assert_eq!(as_rows(&rows), db.sql("SELECT id, n FROM t ORDER BY id"));
    assert_markers_fit(&events[events.len() - 2 * ROWS - 1..events.len() - 1]);
}

fn readers_send_a_partitioned_table_whole_at_the_start_and_on_a_signal(engine: Engine) {
    let (partitions, locking) = match engine {
        Engine::Postgres => (
            "RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (30000) WITH (fillfactor = 10); \
             CREATE TABLE high PARTITION OF t DEFAULT WITH (fillfactor = 10)",
            "shared",
        ),
        _ => ("HASH (id) PARTITIONS 3", "none"),
    };
    let table = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, pad TEXT) PARTITION BY {partitions}; INSERT INTO t SELECT * FROM origin"
    );
    let db = Schema::shared(engine, &(large(engine, "origin") + &table));
    let worker = ferrule(&[]).started();
    let settings = json!({
        "table.include.list": db.table("t"), "column.exclude.list": ".*\\.pad",
        "snapshot.locking.mode": locking, "snapshot.max.threads.multiplier": 3,
    });
    copy_events(&worker);
    worker.create("c", gathering(&db, "all", 2, settings));
    await_streaming(&worker, "c");
    let data = json!({ "data-collections": [db.table("t")], "type": "BLOCKING" });
    worker
        .send("POST", "/ferrule/v1/connectors/c/signals", json!({ "type": "execute-snapshot", "data": data }))
        .expect(202);
    wait_eq(|| counter(&worker, "c", "records_written"), 2 * ROWS as u64);
    db.sql("INSERT INTO t VALUES (-1, 0, '')");
    let events = copied_events(&worker);
    assert_eq!(events.len(), 2 * ROWS + 1);
    for snapshot in events.chunks_exact(ROWS) {
        assert_markers_fit(snapshot);
        let rows = BTreeMap::from_iter(snapshot.iter().filter_map(|event| id_and_n(&event["after"])));
        assert_eq!(as_rows(&rows), db.sql("SELECT id, n FROM origin ORDER BY id"));
    }
}

#[test]
fn with_exactly_once_readers_rows_are_committed_as_they_come() {
    let db = Schema::shared(Engine::Postgres, &large(Engine::Postgres, "t"));
    let group = new_group();
    let worker = member(&group, &[("exactly.once.source.support", "enabled")]).started();
    let settings = json!({ "exactly.once.support": "required", "rate.limit.records.per.second": 400 });
    worker.create("c", gathering(&db, &group, 3, settings));
    wait_until("a part of the rows", || (1..ROWS as u64).contains(&counter(&worker, "c", "records_written")));
    wait_eq(|| counter(&worker, "c", "records_written"), ROWS as u64);
    wait_until("the snapshot's end", || worker.offsets("c").first().is_some_and(|offset| offset["snapshot"].is_null()));
    let events = Vec::from_iter(Kafka::shared().committed(&group).into_iter().map(|(_, value)| parsed(&value.into())));
    assert_markers_fit(&events);
    assert_eq!(
        (events.len(), BTreeSet::from_iter(events.iter().map(|event| id_and_n(&event["after"]))).len()),
        (ROWS, ROWS)
    );
}
