//! What a delete's `before` holds for the columns that the log does not have.

use super::streaming;
use crate::support::databases::*;
use crate::support::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, note text NOT NULL DEFAULT 'none'); \
    INSERT INTO t VALUES (1, 7, 'a')";

/// Returns the snapshot's row, the three records of a key change, and the two of a delete.
fn change_key_and_delete(db: &Schema<'_>, worker: &Worker) -> Vec<Value> {
    db.sql("UPDATE t SET id = 2; DELETE FROM t");
    await_events(worker, "c", &db.topic("t"), 6)
}

fn required_fields(event: &Value) -> Vec<&str> {
    let fields = event["schema"]["fields"][0]["fields"].as_array().unwrap();
    fields.iter().filter(|field| field["optional"] != true).map(|field| field["field"].as_str().unwrap()).collect()
}

#[test]
fn a_column_that_is_not_logged_is_null_and_our_sink_follows() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let worker = streaming(&db, json_converters(true));
    let events = change_key_and_delete(&db, &worker);
    assert_eq!(events[1]["payload"]["before"], json!({ "id": 1, "n": null, "note": null }));
    assert_eq!(events[4]["payload"]["before"], json!({ "id": 2, "n": null, "note": null }));
    assert_eq!(required_fields(&events[0]), ["id"]);
    assert_eq!(events[0]["schema"], events[4]["schema"]);

    let target = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, note text)");
    worker.create("sink", target.sink(JDBC_SINK, &db.topic("t"), upserting(json!({ "collection.name.format": "t" }))));
    db.sql("INSERT INTO t VALUES (3, 8, 'b')");
    target.await_rows("SELECT * FROM t", "3|8|b");
}

#[test]
fn with_a_full_identity_the_fields_stay_required() {
    let db = Schema::shared(Engine::Postgres, &format!("{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL"));
    let events = change_key_and_delete(&db, &streaming(&db, json_converters(true)));
    assert_eq!(events[4]["payload"]["before"], json!({ "id": 2, "n": 7, "note": "a" }));
    assert_eq!(required_fields(&events[4]), ["id", "n", "note"]);
}

#[test]
fn debeziums_zeros_can_be_asked_for() {
    let db = Schema::shared(Engine::Postgres, TABLE);
    let events = change_key_and_delete(&db, &streaming(&db, json!({ "errors.strict": false })));
    assert_eq!(events[4]["before"], json!({ "id": 2, "n": 0, "note": "none" }));
}
