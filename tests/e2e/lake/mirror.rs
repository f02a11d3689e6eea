//! Tables that mirror a database.

use std::process::Command;

use super::*;
use crate::capture::verification::verify;
use crate::jdbc_source::jdbc_source;
use crate::support::databases::*;

/// PostgreSQL keeps a value of this size apart from its row.
pub const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)";

pub fn source_rows(db: &Schema<'_>, columns: &str) -> Vec<Value> {
    sorted_by_id(
        db.sql(&format!("SELECT coalesce(jsonb_agg(r), '[]') FROM (SELECT {columns} FROM t) r"))
            .trim()
            .parse()
            .unwrap(),
    )
}

fn capture(rig: &Rig, db: &Schema<'_>, sink: Value) {
    rig.kafka.create_topic(&db.topic("t"), 1);
    rig.worker.create(&db.name, merged(db.source(json!({ "skipped.operations": "none" })), json_converters(true)));
    let own = json!({ "topics": db.topic("t"), "iceberg.tables.evolve-schema-enabled": true });
    rig.create(merged(merged(rig.iceberg_sink(own), json_converters(true)), sink));
    await_streaming(&rig.worker, &db.name);
}

#[test]
fn a_mirror_follows_every_kind_of_change_and_another_writers_rewrite_and_can_be_verified() {
    let rig = Rig::new(1);
    let db = Schema::shared(Engine::Postgres, &format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT, price NUMERIC(9, 2), exact NUMERIC, day DATE, at TIMESTAMPTZ, local TIMESTAMP);
        INSERT INTO t SELECT id, 0, {LARGE} || id, -1.5, 1e-30, '1969-12-31', '2024-01-02 03:04:05.678901+02', '1900-01-01' FROM generate_series(1, 30) id"
    ));
    let micros = |column| format!("(extract(epoch FROM {column}) * 1000000)::bigint AS {column}");
    let columns = format!(
        "id, n, body, price::text, '1E-30' AS exact, day - '1970-01-01' AS day, {}, {}",
        micros("at"),
        micros("local")
    );
    let change = |script: &str| {
        db.sql(script);
        wait_until(script, || rig.rows() == source_rows(&db, &columns));
    };
    capture(&rig, &db, upserts());
    change("SELECT 1");
    change("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2");
    let files = rig.lake.java("files", json!({ "table": rig.table() })).to_string();
    assert!(files.contains("POSITION_DELETES") && !files.contains("EQUALITY"), "{files}");
    assert_both_read(&rig.table(), &source_rows(&db, &columns));
    change(
        "UPDATE t SET id = 100 WHERE id = 3; UPDATE t SET n = 2 WHERE id = 100; UPDATE t SET body = 'new' WHERE id = 4; UPDATE t SET n = 3 WHERE id = 4",
    );

    rig.worker.order(&rig.name, "pause");
    rig.worker.await_states(&rig.name, &["PAUSED", "PAUSED"]);
    wait_until("the rewrite", || {
        rig.lake.catalog.send("POST", "/java/rewrite", json!({ "table": rig.table() })).status == 200
    });
    rig.worker.order(&rig.name, "resume");
    change("UPDATE t SET n = 4 WHERE id IN (1, 20); DELETE FROM t WHERE id = 30");

    let pair = format!("{} {}", db.name, rig.name);
    verify(&rig.worker, &pair, 0);
    let key = |id: i32| json!({ "schema": { "type": "struct", "fields": [{ "field": "id", "type": "int32" }] }, "payload": { "id": id } });
    let fields = json!([{ "field": "id", "type": "int32" }]);
    let stray = |id: i32| (key(id), super::types::with_schema(fields.clone(), json!({ "id": id })));
    rig.kafka.produce(&db.topic("t"), 0, &[(key(5), NONE), stray(6), stray(999)]);
    wait_until("the damage", || rig.rows().last().unwrap()["id"] == 999);
    let report = verify(&rig.worker, &pair, 3);
    let found = report["differences"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{} {}", one["kind"], one["key"]["id"]).replace('"', ""));
    assert_eq!(
        std::collections::BTreeSet::from_iter(found),
        ["different 6", "extra 999", "missing 5"].map(String::from).into()
    );
    verify(&rig.worker, &format!("{pair} --repair --yes"), 0);
    change("SELECT 1");
    change("BEGIN; UPDATE t SET n = 5; TRUNCATE t; INSERT INTO t (id, exact) VALUES (7, 1e-30); COMMIT");
    assert_both_read(&rig.table(), &source_rows(&db, &columns));
}

fn upserts() -> Value {
    json!({ "iceberg.tables.upsert-mode-enabled": true })
}

#[test]
fn older_rows_get_the_value_of_an_added_column_or_the_sink_stops() {
    let rig = Rig::new(1);
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    capture(&rig, &db, upserts());
    wait_eq(|| rig.rows().len(), 2);
    db.sql(&format!(
        "INSERT INTO t VALUES (3); ALTER TABLE t ADD a INT DEFAULT 7, ADD b TEXT NOT NULL DEFAULT 'x', ADD c INT, ADD d INT[] DEFAULT '{{1,2}}';
        ALTER TABLE t ALTER b DROP DEFAULT, ALTER c SET DEFAULT 9; INSERT INTO t (id, b) VALUES (4, {LARGE})"
    ));
    wait_eq(|| rig.rows(), source_rows(&db, "*"));
    assert_both_read(&rig.table(), &source_rows(&db, "*"));
    verify(&rig.worker, &format!("{} {}", db.name, rig.name), 0);

    let older = super::types::with_schema(json!([{ "field": "id", "type": "int32" }]), json!({ "id": 5 }));
    rig.kafka.produce(&db.topic("t"), 0, &[(older.clone(), older)]);
    wait_eq(|| rig.rows().pop(), Some(json!({ "id": 5, "a": 7, "b": "x", "c": null, "d": [1, 2] })));

    db.sql("ALTER TABLE t ADD own UUID DEFAULT gen_random_uuid(); UPDATE t SET a = 0 WHERE id = 1");
    rig.worker.await_failure(&rig.name, "the column 'own', and no event has its values in the older rows");
}

#[test]
fn a_new_task_goes_on_filling_a_column_although_no_record_comes() {
    let rig = Rig::new(1);
    rig.create(rig.iceberg_sink(merged(upserts(), json!({ "iceberg.tables.evolve-schema-enabled": true }))));
    for (offset, row) in [(1, json!({ "id": 1 })), (2, json!({ "id": 2, "a": 0 }))] {
        rig.kafka.produce(&rig.name, 0, &[(json!({ "id": offset }), row)]);
        rig.await_offset(offset);
    }
    stop(&rig.worker, &rig.name);
    let seven = json!({ "action": "set-properties", "updates": { "ferrule.initial-value.2": "Bw==" } });
    let path = format!("/v1/namespaces/db/tables/{}", rig.name);
    rig.lake.catalog.send("POST", &path, json!({ "requirements": [], "updates": [seven] })).expect(200);
    rig.worker.order(&rig.name, "resume");
    wait_eq(|| rig.rows(), [json!({ "id": 1, "a": 7 }), json!({ "id": 2, "a": 0 })]);
}

#[test]
fn a_rename_is_followed_if_the_log_shows_it_and_otherwise_stops_the_sink() {
    for engine in [Engine::MySql, Engine::Postgres] {
        let rig = Rig::new(1);
        let db = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 1)");
        capture(&rig, &db, upserts());
        wait_eq(|| rig.rows().len(), 1);
        db.sql("ALTER TABLE t RENAME COLUMN a TO b; INSERT INTO t VALUES (2, 2)");
        if engine == Engine::Postgres {
            rig.worker.await_failure(&rig.name, "the new field 'b' in the place of 'a'");
            continue;
        }
        wait_eq(|| rig.rows().len(), 2);
        let fields = json!([{ "field": "id", "type": "int32" }, { "field": "a", "type": "int32" }]);
        rig.kafka.produce(&db.topic("t"), 0, &[(NONE, super::types::with_schema(fields, json!({ "id": 3, "a": 3 })))]);
        wait_eq(|| rig.rows().len(), 3);
        assert_both_read(&rig.table(), &[1, 2, 3].map(|id| json!({ "id": id, "b": id })));
    }
}

#[test]
fn the_jdbc_sources_microseconds_reach_the_table() {
    let rig = Rig::new(1);
    let db = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t (id INT NOT NULL, clock TIME, at TIMESTAMP); INSERT INTO t VALUES (1, '00:00:01.000007', '1969-12-31 23:59:59.999456')",
    );
    let own = json!({ "topic.prefix": rig.name, "incrementing.column.name": "id", "wait.for.transactions": false });
    rig.worker.create(&db.name, merged(jdbc_source(&db, "incrementing", own), json_converters(true)));
    rig.create(merged(rig.iceberg_sink(json!({ "topics": format!("{}t", rig.name) })), json_converters(true)));
    wait_eq(|| rig.rows(), [json!({ "id": 1, "clock": 1_000_007, "at": -544 })]);
}

#[test]
fn icebergs_debezium_transform_routes_and_rows_move_between_partitions() {
    let rig = Rig::new(1);
    let db = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t (id INT PRIMARY KEY, city TEXT); INSERT INTO t VALUES (1, 'Oslo'), (2, 'Oslo'), (3, NULL)",
    );
    capture(
        &rig,
        &db,
        json!({
            "transforms": "cdc", "transforms.cdc.type": "org.apache.iceberg.connect.transforms.DebeziumTransform",
            "transforms.cdc.cdc.target.pattern": format!("{}_{{db}}.{{table}}", rig.name), "iceberg.tables": "", "iceberg.tables.dynamic-enabled": true,
            "iceberg.tables.route-field": "_cdc.target", "iceberg.tables.cdc-field": "_cdc.op", "iceberg.tables.default-partition-by": "city",
        }),
    );
    let table = format!("{}_public.t", rig.name);
    let shown = || Vec::from_iter(rows(&table).iter().map(|row| json!([row["id"], row["city"], row["_cdc"]["op"]])));
    wait_eq(|| shown().len(), 3);
    db.sql("UPDATE t SET city = 'Rome' WHERE id = 1; DELETE FROM t WHERE id = 3");
    wait_eq(shown, [json!([1, "Rome", "U"]), json!([2, "Oslo", "I"])]);
    db.sql("TRUNCATE t");
    wait_eq(|| shown().len(), 0);
}

#[test]
fn an_unchanged_value_with_no_row_and_an_unordered_truncate_are_bad_records() {
    let rig = Rig::new(2);
    let upsert = |id: i32, body: &str| (json!({ "id": id }), json!({ "id": id, "body": body }));
    let unchanged = "__debezium_unavailable_value";
    let truncate = (NONE, json!({ "op": "t", "source": {} }));
    rig.kafka.produce(
        &rig.name,
        0,
        &[
            upsert(1, "a"),
            upsert(2, unchanged),
            upsert(1, unchanged),
            truncate,
            upsert(3, "c"),
            (json!({ "id": 3 }), NONE),
        ],
    );
    let letters = format!("{}-dead", rig.name);
    let tolerant = json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": letters, "errors.deadletterqueue.topic.replication.factor": 1 });
    rig.create(rig.iceberg_sink(merged(tolerant, json!({ "iceberg.tables.upsert-mode-enabled": true }))));
    rig.await_offset(6);
    assert_eq!(rig.rows(), [json!({ "id": 1, "body": "a" })]);
    let causes = rig.worker.get(&format!("/ferrule/v1/connectors/{}/dead-letters", rig.name)).to_string();
    assert!(causes.contains("REPLICA IDENTITY") && causes.contains("skipped.operations=t"), "{causes}");
}

#[test]
fn the_example_takes_a_database_to_a_folder_and_queries_it() {
    let db = Schema::shared(Engine::Postgres, "");
    let dir = scratch();
    let mut example = Command::new("examples/iceberg/run");
    without_aws_identity(&mut example).arg(env!("CARGO_BIN_EXE_ferrule")).arg(dir.path());
    example.env("PATH", format!("{}:{}", tool("postgres/bin").display(), std::env::var("PATH").unwrap()));
    example.envs([
        ("PGHOST", "localhost"),
        ("PGPORT", &db.server.port.to_string()),
        ("PGUSER", Database::USER),
        ("PGPASSWORD", Database::PASSWORD),
    ]);
    example
        .envs([("PGDATABASE", &db.name), ("PORT", &free_port().to_string())])
        .env("PYTHON", tool("lake-python/bin/python"));
    let printed = output_of(&mut example);
    assert!(printed.ends_with("1 lamp 5\n3 chair 4\n"), "{printed}");
    let table = dir.path().join("warehouse/shop/public/example_orders");
    let expected =
        [json!({ "id": 1, "item": "lamp", "quantity": 5 }), json!({ "id": 3, "item": "chair", "quantity": 4 })];
    assert_eq!(rows(table.to_str().unwrap()), expected);
}
