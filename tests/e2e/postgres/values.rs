//! The values that Debezium gets wrong, and those that an update leaves out.

use super::comparison::SCRIPTS;
use super::{await_held, streaming};
use crate::support::databases::*;
use crate::support::*;

#[test]
fn a_snapshot_and_the_stream_give_what_the_database_holds() {
    let columns = [
        ("span interval", "'1 day 00:00:00.000001'", json!("P0Y0M1DT0H0M0.000001S")),
        ("forever interval", "'infinity'", json!("infinity")),
        ("label name", "'näme'", json!("näme")),
        ("grid int[][]", "'{{1,2},{3,NULL}}'", json!("{{1,2},{3,NULL}}")),
        ("price app.money", "'(12.5,USD)'", json!("(12.5,USD)")),
        ("prices app.money[]", "ARRAY['(1,a)'::app.money]", json!(r#"{"(1,a)"}"#)),
        ("mimic app.bool", "'false'", json!("false")),
        ("ranges int4multirange", "'{[1,3)}'", json!("{[1,3)}")),
        ("spans interval[]", "'{1 mon}'", json!("{P1M}")),
        ("midnight timetz", "'24:00+00'", json!("24:00:00Z")),
        ("local timetz", "'01:02:03.5-03'", json!("01:02:03.5-03:00")),
        ("bits varbit", "B'0010'", json!("0010")),
        ("odd float8", "'NaN'", json!("NaN")),
        ("ides date", "'0044-03-15 BC'", json!(-735_160)),
        ("moods mood[]", "'{sad,NULL}'", json!(["sad", null])),
        ("round numeric(3,-2)", "1200", json!("DA==")),
        ("far timestamptz", "'0001-01-01 00:00+05:30'", json!("0000-12-31T18:30:00.000000Z")),
    ];
    let [definitions, values] = [columns.each_ref().map(|column| column.0), columns.each_ref().map(|column| column.1)]
        .map(|list| list.join(", "));
    let db = Schema::shared(
        Engine::Postgres,
        &format!(
            "CREATE TYPE mood AS ENUM ('sad'); CREATE SCHEMA app; CREATE TYPE app.money AS (amount numeric, unit text); \
             CREATE DOMAIN app.bool AS text; CREATE TABLE t (id int PRIMARY KEY, {definitions}, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO t VALUES (1, {values})"
        ),
    );
    db.sql(&format!("ALTER DATABASE {0} SET DateStyle = German; ALTER DATABASE {0} SET bytea_output = escape; ALTER DATABASE {0} SET IntervalStyle = sql_standard", db.name));
    let worker = streaming(&db, json!({}));
    db.sql(&format!("INSERT INTO t VALUES (2, {values})"));
    for (event, id) in await_events(&worker, "c", &db.topic("t"), 2).iter().zip(1..) {
        let expected =
            columns.iter().map(|(definition, _, value)| (definition.split(' ').next().unwrap(), value.clone()));
        assert_eq!(event["after"], merged(json!({ "id": id, "twice": id * 2 }), expected.collect()));
    }
}

#[test]
fn a_value_that_its_field_cannot_hold_stops_the_task_until_its_column_is_sent_as_text() {
    let db = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, grid int[], shifted int[], price numeric(5, 2))",
    );
    let worker = streaming(&db, json!({}));
    db.sql("INSERT INTO t VALUES (1, '{{1,2},{3,4}}', '[0:1]={5,6}', 'NaN')");
    let mut listed = Vec::new();
    for column in ["public.t.grid", "public.t.shifted", "public.t.price"] {
        assert!(worker.await_failure("c", column).contains("column.text.list"));
        listed.push(column);
        reconfigure(&worker, "c", json!({ "column.text.list": listed.join(",") }));
    }
    await_held(&worker, &db.topic("t"), "1|{{1,2},{3,4}}|[0:1]={5,6}|NaN");
}

#[test]
fn a_value_that_is_not_to_be_had_has_no_field() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, prices numeric(9,2)[] NOT NULL); COMMENT ON COLUMN t.id IS 'Which'; \
        ALTER TABLE t ALTER prices SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 0, array_fill(2.25, '{900}'))";
    let db = Schema::shared(Engine::Postgres, script);
    let query =
        prefixed("snapshot.select.statement.overrides", json!({ "": "public.t", ".public.t": "SELECT id FROM t" }));
    let worker =
        streaming(&db, merged(merged(query, json_converters(true)), json!({ "include.schema.comments": true })));
    db.sql("BEGIN; UPDATE t SET n = 1; DELETE FROM t; COMMIT");
    let events = await_events(&worker, "c", &db.topic("t"), 3);
    assert_eq!([0, 1].map(|at| events[at]["payload"]["after"].to_string()), [r#"{"id":1}"#, r#"{"id":1,"n":1}"#]);
    assert_eq!(events[0]["schema"]["fields"][1]["fields"][0]["doc"], "Which");
}

#[test]
fn our_sink_never_stores_the_placeholder() {
    let columns = "body text, lump bytea, tree jsonb, bodies text[], ints int[], wides float8[], prices numeric(9,2)[]";
    let storage = Vec::from_iter(
        columns.split(", ").map(|column| format!("ALTER {} SET STORAGE EXTERNAL", column.split(' ').next().unwrap())),
    );
    let table = format!("CREATE TABLE t (id int PRIMARY KEY, n int, {columns});");
    let [db, target] = [(); 2].map(|()| Schema::shared(Engine::Postgres, &table));
    db.sql(&format!(
        "ALTER TABLE t {}; INSERT INTO t SELECT n, 0, repeat('a', 3000), repeat('b', 3000)::bytea, to_jsonb(repeat('c', 3000)), ARRAY[repeat('d', 3000)], \
         array_fill(1, '{{900}}'), array_fill(1.5, '{{900}}'), array_fill(2.25, '{{900}}') FROM generate_series(1, 3) n",
        storage.join(", ")
    ));
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json_converters(true)));
    await_streaming(&worker, "c");
    db.sql("UPDATE t SET n = 1; UPDATE t SET n = 2 WHERE id = 1; UPDATE t SET id = 4 WHERE id = 2");
    let update = await_events(&worker, "c", &db.topic("t"), 10)[3]["payload"]["after"].take();
    assert_eq!(
        (&update["body"], &update["wides"][0], &update["prices"][899]),
        (&json!("__debezium_unavailable_value"), &json!(95.0), &json!("AOE="))
    );
    worker.create("sink", target.sink(JDBC_SINK, &db.topic("t"), upserting(json!({ "collection.name.format": "t" }))));
    let query = "SELECT id, n, md5(t::text) FROM t ORDER BY id";
    target.await_rows(query, &db.sql(query).replace('\t', "|").replace('\n', ";"));
    db.sql("UPDATE t SET n = 3");
    target.await_rows(query, &db.sql(query).replace('\t', "|").replace('\n', ";"));
}

#[test]
fn our_sink_writes_the_types_back() {
    let [db, target] = [(); 2].map(|()| Schema::shared(Engine::Postgres, SCRIPTS[0]));
    let tables = ["types", "arrays", "defaults", "required", "toasted"];
    let worker = ferrule(&[]).started();
    // The sink cannot write a box.
    let lossy = "area";
    db.sql("DELETE FROM types WHERE id = 6");
    target.sql(&format!("TRUNCATE {}", tables.join(", ")));
    let settings = json!({ "column.exclude.list": "public.types.area", "column.text.list": "public.types.(price|loose),public.arrays.bodies" });
    worker.create("c", db.source(merged(json_converters(true), settings)));
    for table in tables {
        worker.create(
            table,
            target.sink(JDBC_SINK, &db.topic(table), upserting(json!({ "collection.name.format": table }))),
        );
        let query = format!(
            "SELECT id, key, value FROM {table} t, jsonb_each(to_jsonb(t) - string_to_array('{lossy}', ' ')) ORDER BY 1, 2"
        );
        let expected = db.sql(&query);
        let written = wait_for("the rows", || {
            assert_eq!(worker.status(table)["tasks"][0]["trace"], NONE);
            Some(target.sql(&query)).filter(|rows| rows.lines().count() == expected.lines().count())
        });
        assert_eq!(Vec::from_iter(written.lines().zip(expected.lines()).filter(|(a, b)| a != b)), []);
    }
}
