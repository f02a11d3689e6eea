//! A change that the binlog does not fully describe fails the task, and the offset stays before it.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [a_change_that_cannot_be_captured_stops_the_task, ddl_outside_the_log_stops_the_task_until_it_is_recovered]);

fn a_change_that_cannot_be_captured_stops_the_task(engine: Engine) {
    let mut cases = vec![
        ("SET binlog_format = STATEMENT; INSERT INTO @ (id) VALUES (2)", "is logged as a statement"),
        ("SET binlog_format = STATEMENT; UPDATE plain, @ SET @.id = 5", "is logged as a statement"),
        ("SET binlog_row_image = MINIMAL; DELETE FROM @", "binlog_row_image=FULL"),
        (
            "XA START '@'; INSERT INTO @ (id) VALUES (2); XA END '@'; XA PREPARE '@'; XA ROLLBACK '@'",
            "an XA transaction changes",
        ),
    ];
    let partial = "SET binlog_row_value_options = PARTIAL_JSON; UPDATE @ SET doc = JSON_SET(doc, '$.a', 2)";
    // MySQL removes rolled-back changes from its binlog.
    let mixed = "BEGIN; INSERT INTO @ (id) VALUES (2); SAVEPOINT s; INSERT INTO @ (id) VALUES (3); INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT";
    cases.push(if engine == Engine::MySql {
        (partial, "is logged as partial JSON")
    } else {
        (mixed, "are rolled back")
    });
    let table = "(id INT PRIMARY KEY, doc JSON); INSERT INTO @ VALUES (1, JSON_OBJECT('a', 1, 'b', REPEAT('x', 200)));";
    let db = Schema::shared(engine, "CREATE TABLE plain (n INT) ENGINE = MyISAM; INSERT INTO plain VALUES (0)");
    let worker = ferrule(&[]).started();
    let names: Vec<_> = (0..cases.len()).map(|number| format!("t{number}")).collect();
    for name in &names {
        db.sql(&format!("CREATE TABLE @ {table}").replace('@', name));
        worker.create(
            name,
            db.source(json!({ "table.include.list": format!(".*\\.{name}"), "snapshot.mode": "no_data" })),
        );
        await_streaming(&worker, name);
    }
    // Each connector also reads past the other connectors' changes, which must not fail it.
    for (name, (script, words)) in names.iter().zip(&cases) {
        db.sql(&script.replace('@', name));
        assert!(worker.await_failure(name, words).contains(name) || words.contains("rolled"));
    }
    for (name, (_, words)) in names.iter().zip(&cases) {
        db.sql(&format!("INSERT INTO {name} (id) VALUES (99)"));
        reconfigure(&worker, name, json!({ "max.batch.size": 1 }));
        worker.await_failure(name, words);
        reconfigure(&worker, name, json!({ "event.processing.failure.handling.mode": "warn" }));
        wait_until("the next row", || story(&events(&worker, &db.topic(name))).ends_with("c99"));
        assert_eq!(counter(&worker, name, "events_lost"), 1, "{name}");
    }
}

fn ddl_outside_the_log_stops_the_task_until_it_is_recovered(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY, a INT)");
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({})));
    await_streaming(&worker, "c");
    db.sql("SET sql_log_bin = 0; ALTER TABLE t MODIFY a TEXT; SET sql_log_bin = 1; INSERT INTO t VALUES (1, 'text')");
    worker.await_failure("c", "its column a is defined as INT, but the binlog has String");
    reconfigure(&worker, "c", json!({ "snapshot.mode": "schema_only_recovery" }));
    assert_eq!(await_events(&worker, "c", &db.topic("t"), 1)[0]["after"], json!({ "id": 1, "a": "text" }));
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let db = Schema::shared(Engine::MySql, "");
    let worker = ferrule(&[]).started();
    let cases = [
        ("signal.enabled.channels", "source,kafka"),
        ("post.processors", "reselect"),
        ("topic.naming.strategy", "com.example.Names"),
        ("converters", "own"),
        ("snapshot.mode", "custom"),
        ("table.include.list", "a("),
        ("message.key.columns", "a.b"),
        ("topic.prefix", "a b"),
        ("driver.trustCertificateKeyStoreUrl", "file:a"),
        ("database.connectionTimeZone", "Nowhere"),
        ("snapshot.select.statement.overrides", "a.b"),
        // The server logs neither queries nor GTIDs.
        ("include.query", "true"),
        ("gtid.source.includes", ".*"),
    ];
    for (key, value) in cases {
        let errors = objections(&worker, db.source(json!({ key: value })));
        assert!(errors.contains(key), "{key}: {errors}");
    }
}
