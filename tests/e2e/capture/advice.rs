//! What validation says of a config that a database would refuse, or that is likely to surprise.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_postgres Postgres, on_mysql MySql] [a_refused_login_is_marked_at_its_key, tables_with_no_key_are_warned_of]);

/// Returns the plan's errors or warnings, each as its key and its message.
fn remarks(worker: &Worker, config: Value, kind: &str) -> Vec<String> {
    let plan = worker.send("POST", "/ferrule/v1/plan", json!({ "name": "new", "config": config })).expect(200);
    let describe = |remark: &Value| format!("{}: {}", remark["key"].as_str().unwrap_or_default(), remark["message"]);
    plan[kind].as_array().unwrap().iter().map(describe).collect()
}

#[track_caller]
fn expect_one(remarks: Vec<String>, key: &str, words: &str) {
    assert!(
        matches!(&remarks[..], [one] if one.starts_with(&format!("{key}: ")) && one.contains(words)),
        "{remarks:?}"
    );
}

fn a_refused_login_is_marked_at_its_key(engine: Engine) {
    let db = Schema::shared(engine, "");
    let worker = ferrule(&[]).started();
    let errors = |change: Value| remarks(&worker, db.source(change), "errors");
    expect_one(errors(json!({ "database.password": "wrong" })), "database.password", "Unable to connect");
    expect_one(errors(json!({ "database.port": free_port() })), "database.hostname", "Unable to connect");
    if engine == Engine::Postgres {
        expect_one(errors(json!({ "database.dbname": "nowhere" })), "database.dbname", "does not exist");
    }
    let sink = |change: Value| remarks(&worker, db.sink(JDBC_SINK, "t", change), "warnings");
    expect_one(sink(json!({ "connection.password": "wrong" })), "connection.password", "refuses the login");
    expect_one(sink(json!({ "connection.url": db.server.url("nowhere") })), "connection.url", "nowhere");
    assert_eq!(sink(json!({})), [""; 0]);
}

fn tables_with_no_key_are_warned_of(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE loose (id int NOT NULL)");
    let worker = ferrule(&[]).started();
    let warning = format!("have no key: {}.", db.table("loose"));
    expect_one(remarks(&worker, db.source(json!({})), "warnings"), "message.key.columns", &warning);
    let with_key = db.source(json!({ "message.key.columns": format!("{}:id", db.table("loose")) }));
    assert_eq!(remarks(&worker, with_key, "warnings"), [""; 0]);
}

#[test]
fn a_slot_that_another_connector_uses_is_warned_of() {
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY)");
    let worker = ferrule(&[]).started();
    worker.create("first", db.source(json!({ "slot.drop.on.stop": true })));
    await_streaming(&worker, "first");
    expect_one(remarks(&worker, db.source(json!({})), "warnings"), "", "first uses the replication slot");
    assert_eq!(remarks(&worker, db.source(json!({ "slot.name": "its_own" })), "warnings"), [""; 0]);
    stop(&worker, "first");
}
