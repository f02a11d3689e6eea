//! A row of a table with no key is found by its JSON, however the source spells that.

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [
    a_change_finds_the_row_that_a_snapshot_spelled_differently,
]);

fn event(op: &str, before: Value, after: Value) -> (Value, Value) {
    let document = |name| json!({ "field": name, "type": "string", "name": "io.debezium.data.Json" });
    let columns = json!([{ "field": "n", "type": "int32" }, document("doc"), document("doc_as_text")]);
    let row = |name| json!({ "field": name, "type": "struct", "optional": true, "fields": columns });
    let fields = json!([row("before"), row("after"), { "field": "op", "type": "string" }]);
    let schema = json!({ "type": "struct", "name": "t.Envelope", "fields": fields });
    (NONE, json!({ "schema": schema, "payload": { "before": before, "after": after, "op": op } }))
}

fn a_change_finds_the_row_that_a_snapshot_spelled_differently(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "CREATE TABLE t (n INT, doc JSON, doc_as_text TEXT)");
    let row = |n: i32, doc: &str| json!({ "n": n, "doc": doc, "doc_as_text": doc });
    let in_snapshot = r#"{"a": [1e20, "x y"], "😀": "\u001f\\u"}"#;
    let in_binlog = r#"{"a":[1.0E20,"x y"],"\uD83D\uDE00":"\u001F\\u"}"#;
    rig.send(&[
        event("r", NONE, row(1, r#"["KEPT", 1]"#)),
        event("r", NONE, row(1, r#"["kept", 1]"#)),
        event("r", NONE, row(1, in_snapshot)),
        event("d", row(1, r#"["kept",1]"#), NONE),
        event("u", row(1, in_binlog), row(2, "[]")),
    ]);
    rig.start(JDBC_SINK, upserting(json!({})));
    rig.db.await_rows("SELECT n, doc_as_text FROM t ORDER BY n", r#"1|["KEPT", 1];2|[]"#);
}
