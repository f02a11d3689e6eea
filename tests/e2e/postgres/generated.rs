//! Generated columns that the server does not publish.

use super::streaming;
use crate::support::databases::*;
use crate::support::*;

/// A publication that is not Ferrule's own has no stored columns, on any version of the server.
const PUBLICATION: &str = "CREATE PUBLICATION dbz_publication FOR TABLE t";

fn config() -> Value {
    json!({ "publication.name": "dbz_publication" })
}

fn server_version(db: &Schema) -> u32 {
    db.sql("SELECT current_setting('server_version_num')::int / 10000").trim().parse().unwrap()
}

#[test]
fn each_event_has_the_values_that_the_row_had_then() {
    let db = Schema::shared(Engine::Postgres, "");
    let kind = if server_version(&db) >= 18 { "VIRTUAL" } else { "STORED" };
    db.sql(&format!(
        r#"CREATE TABLE t (id int PRIMARY KEY, half float8 GENERATED ALWAYS AS (round(n / 2.0, 1)) {kind}, n int,
             "it's" char(4) COLLATE "C", loud varchar(20) GENERATED ALWAYS AS (upper("it's") || '!') STORED,
             one int GENERATED ALWAYS AS (1) STORED);
           INSERT INTO t (id, n, "it's") VALUES (1, 1, 'a'); {PUBLICATION}"#
    ));
    let worker = streaming(&db, config());
    db.sql(
        r#"BEGIN; INSERT INTO t (id, n, "it's") VALUES (2, 3, E'é\\''x'), (3, NULL, NULL); UPDATE t SET n = 5 WHERE id = 2;
           DELETE FROM t WHERE id = 2; COMMIT"#,
    );
    let events = await_events(&worker, "c", &db.topic("t"), 5);
    let expected = [
        json!({ "id": 1, "half": 0.5, "n": 1, "it's": "a   ", "loud": "A!", "one": 1 }),
        json!({ "id": 2, "half": 1.5, "n": 3, "it's": "é\\'x", "loud": "é\\'X!", "one": 1 }),
        json!({ "id": 3, "half": null, "n": null, "it's": null, "loud": null, "one": 1 }),
        json!({ "id": 2, "half": 2.5, "n": 5, "it's": "é\\'x", "loud": "é\\'X!", "one": 1 }),
        Value::Null,
    ];
    for (event, row) in events.iter().zip(expected) {
        assert_eq!(event["after"].to_string(), row.to_string());
    }
}

#[test]
fn a_backlog_is_evaluated_in_order_and_a_row_older_than_its_column_does_not_stop_it() {
    let db = Schema::shared(Engine::Postgres, &format!("CREATE TABLE t (id int PRIMARY KEY, n int); {PUBLICATION}"));
    let worker = streaming(&db, config());
    stop(&worker, "c");
    db.sql("INSERT INTO t VALUES (0, 0), (1, 1); DELETE FROM t WHERE id = 0");
    db.sql("ALTER TABLE t ADD part int GENERATED ALWAYS AS (1000000 / n) STORED");
    db.sql("INSERT INTO t SELECT n, n FROM generate_series(2, 5000) n");
    worker.order("c", "resume");
    let events = await_events(&worker, "c", &db.topic("t"), 5003);
    assert_eq!(events[0]["after"], json!({ "id": 0, "n": 0 }));
    let rows = events[1..].iter().map(|event| &event["after"]).filter(|row| !row.is_null());
    assert!(rows.cloned().eq((1..=5000).map(|n| json!({ "id": n, "n": n, "part": 1_000_000 / n }))));
}

#[test]
fn a_users_function_is_not_run_and_its_value_comes_from_the_table() {
    let script = format!(
        "CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
         CREATE TABLE t (id int PRIMARY KEY, n int, body text, twice int GENERATED ALWAYS AS (twice(n)) STORED,
           size int GENERATED ALWAYS AS (length(body) + n) STORED);
         ALTER TABLE t ALTER body SET STORAGE EXTERNAL; {PUBLICATION}"
    );
    let db = Schema::shared(Engine::Postgres, &script);
    let worker = streaming(&db, config());
    stop(&worker, "c");
    db.sql(
        "INSERT INTO t (id, n, body) VALUES (1, 1, repeat('x', 9000)), (2, NULL, ''); UPDATE t SET n = 2 WHERE id = 1",
    );
    db.sql("CREATE OR REPLACE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT -1'");
    worker.order("c", "resume");
    let events = await_events(&worker, "c", &db.topic("t"), 3);
    let values = Vec::from_iter(events.iter().map(|event| json!([event["after"]["twice"], event["after"]["size"]])));
    assert_eq!(json!(values), json!([[4, 9001], [null, null], [4, 9002]]));
    assert!(events[1]["after"].get("twice").is_some());
}

#[test]
fn an_excluded_column_and_debeziums_values_leave_it_out() {
    let script =
        format!("CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED); {PUBLICATION}");
    for setting in [json!({ "column.exclude.list": "public.t.twice" }), json!({ "errors.strict": false })] {
        let db = Schema::shared(Engine::Postgres, &script);
        db.sql("INSERT INTO t VALUES (1)");
        let worker = streaming(&db, merged(config(), setting));
        db.sql("INSERT INTO t VALUES (2)");
        let events = await_events(&worker, "c", &db.topic("t"), 2);
        assert_eq!([&events[0]["after"], &events[1]["after"]], [&json!({ "id": 1 }), &json!({ "id": 2 })]);
    }
}

#[test]
fn a_publications_column_list_keeps_it_out() {
    let db = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)",
    );
    // Older servers have no column lists, and there the column is sent.
    let has_lists = server_version(&db) >= 15;
    db.sql(&format!("INSERT INTO t VALUES (1); {PUBLICATION} {}", if has_lists { "(id)" } else { "" }));
    let worker = streaming(&db, config());
    db.sql("INSERT INTO t VALUES (2)");
    for event in await_events(&worker, "c", &db.topic("t"), 2) {
        assert_eq!(event["after"].get("twice").is_none(), has_lists);
    }
}
