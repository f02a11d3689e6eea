//! Partitioned and inherited tables.

use super::{await_held, streaming};
use crate::support::databases::*;
use crate::support::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a text) PARTITION BY RANGE (id); \
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high (a text, id int NOT NULL); \
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (1, 'a'), (11, 'b')";

#[test]
fn each_partition_has_one_topic_and_obeys_the_rules_of_its_table() {
    let inherited = "CREATE TABLE base (id int PRIMARY KEY, a text); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (base); \
        INSERT INTO child VALUES (5, 'e')";
    let db = Schema::shared(Engine::Postgres, &format!("{TABLE}; {inherited}"));
    let worker = streaming(&db, json!({ "column.exclude.list": "public.t.a,public.base.a" }));
    db.sql("INSERT INTO t VALUES (2, 'c'); TRUNCATE low; INSERT INTO t VALUES (3, 'd'); UPDATE base SET a = 'f'");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("low"), 4)), "r1 c2 t c3");
    let signal =
        json!({ "type": "execute-snapshot", "data": { "data-collections": ["public.t"], "type": "blocking" } });
    worker.send("POST", "/ferrule/v1/connectors/c/signals", signal.clone()).expect(202);
    await_events(&worker, "c", &db.topic("high"), 2);
    let signal = merged(signal, json!({ "data": { "data-collections": ["public.t"] } }));
    worker.send("POST", "/ferrule/v1/connectors/c/signals", signal).expect(202);
    assert_eq!(story(&await_events(&worker, "c", &db.topic("high"), 3)), "r11 r11 r11");

    stop(&worker, "c");
    db.sql(
        "CREATE TABLE brief PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'g'), (12, 'h'), (4, 'i'); \
         DROP TABLE brief, high; ALTER TABLE t DETACH PARTITION low",
    );
    worker.order("c", "resume");
    for (table, rows) in [("brief", "21"), ("high", "11;12"), ("low", "3;4"), ("child", "5"), ("base", ""), ("t", "")] {
        await_held(&worker, &db.topic(table), rows);
        assert!(events(&worker, &db.topic(table)).iter().all(|event| event["after"].get("a").is_none()), "{table}");
    }
    assert_eq!(story(&events(&worker, &db.topic("child"))), "r5 u5");
}

#[test]
fn a_partitioned_tables_topic_follows_truncates_and_new_partitions() {
    let cases = [
        (json!({ "table.include.list": "public.t" }), ""),
        (json!({ "publish.via.partition.root": true }), ""),
        (json!({}), "FOR TABLE t WITH (publish_via_partition_root)"),
    ];
    for (settings, publication) in cases {
        let db = Schema::shared(Engine::Postgres, TABLE);
        if !publication.is_empty() {
            db.sql(&format!("CREATE PUBLICATION {} {publication}", db.name));
        }
        let worker = streaming(&db, settings);
        db.sql("INSERT INTO t VALUES (2, 'c'); UPDATE t SET id = 12 WHERE id = 1");
        await_held(&worker, &db.topic("t"), "2|c;11|b;12|a");
        db.sql("TRUNCATE low");
        await_held(&worker, &db.topic("t"), "11|b;12|a");
        db.sql(
            "CREATE TABLE born PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'd'); \
             CREATE TABLE filled AS SELECT 31 AS id, 'e' AS a; ALTER TABLE filled ALTER id SET NOT NULL",
        );
        db.sql("ALTER TABLE t ATTACH PARTITION filled FOR VALUES FROM (30) TO (40)");
        await_held(&worker, &db.topic("t"), "11|b;12|a;21|d;31|e");
        assert_eq!(story(&events(&worker, &db.topic("t"))).matches("21").count(), 1);
        assert_eq!(events(&worker, &db.topic("high")), [NONE; 0]);
        db.sql("TRUNCATE t; INSERT INTO t VALUES (3, 'f')");
        await_held(&worker, &db.topic("t"), "3|f");
    }
}

#[test]
fn a_partition_that_leaves_its_tables_topic_stops_the_task_until_the_operator_accepts_that() {
    for statement in ["DROP TABLE low", "ALTER TABLE t DETACH PARTITION low"] {
        let db = Schema::shared(Engine::Postgres, TABLE);
        let worker = streaming(&db, json!({ "table.include.list": "public.t" }));
        db.sql("INSERT INTO t VALUES (12, 'c')");
        await_held(&worker, &db.topic("t"), "1|a;11|b;12|c");
        // A restart shows that the partitions are remembered with the offset.
        stop(&worker, "c");
        db.sql(&format!("{statement}; INSERT INTO t VALUES (13, 'd')"));
        worker.order("c", "resume");
        worker.await_failure("c", "a partition of public.t was dropped or detached");
        reconfigure(&worker, "c", json!({ "unlogged.changes.handling.mode": "skip" }));
        await_held(&worker, &db.topic("t"), "1|a;11|b;12|c;13|d");
    }
}

#[test]
fn a_keyless_partitioned_table_takes_writes_to_a_new_partition_and_keeps_its_partitions_filters() {
    let script = "CREATE TABLE t (id int, n int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); \
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (1, 0), (2, 0), (11, 0)";
    let db = Schema::shared(Engine::Postgres, script);
    db.sql(&format!("CREATE PUBLICATION {} FOR TABLE low WHERE (id > 1)", db.name));
    let worker = streaming(&db, json!({ "table.include.list": "public.t", "publication.autocreate.mode": "filtered" }));
    db.sql("CREATE TABLE new PARTITION OF t DEFAULT; INSERT INTO t VALUES (21, 0); UPDATE t SET n = 1");
    await_held(&worker, &db.topic("t"), "2|1;11|1;21|1");
}

#[test]
fn the_partitions_of_an_excluded_table_are_excluded() {
    let db = Schema::shared(Engine::Postgres, &format!("{TABLE}; CREATE TABLE last (id int PRIMARY KEY)"));
    db.sql(&format!("CREATE PUBLICATION {} FOR ALL TABLES", db.name));
    let worker = streaming(&db, json!({ "table.exclude.list": "public.t" }));
    db.sql("INSERT INTO t VALUES (2, 'c'); INSERT INTO last VALUES (1)");
    await_held(&worker, &db.topic("last"), "1");
    assert_eq!(["t", "low", "high"].map(|table| events(&worker, &db.topic(table)).len()), [0; 3]);
}
