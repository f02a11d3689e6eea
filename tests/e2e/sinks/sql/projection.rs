//! Tests of the projection sink that `mysql/acceptance.rs` does not cover.

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [deletes_are_marked_and_a_replayed_dead_letter_never_overwrites]);

fn change(op: &str, id: i32, n: i32) -> (Value, Value) {
    let row = json!({ "n": n });
    let is_delete = op == "d";
    (
        json!({ "id": id }),
        json!({ "before": is_delete.then_some(&row), "after": (!is_delete).then_some(&row), "source": {}, "op": op }),
    )
}

fn deletes_are_marked_and_a_replayed_dead_letter_never_overwrites(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "");
    let name = &rig.db.name;
    let member = if engine == Engine::Postgres { "(document->>'n')" } else { "JSON_VALUE(document, '$.n')" };
    let all = format!(
        "SELECT id, {member}, CASE WHEN deleted THEN 'deleted' ELSE '' END FROM ferrule_projection ORDER BY id"
    );
    rig.start(PROJECTION, merged(json_converters(false), json!({ "projection.generation": "it's", "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{name}-dead") })));
    rig.send(&[change("c", 1, 1), change("d", 1, 1), (json!({ "id": 1 }), NONE), (json!("flat"), json!({ "n": 2 }))]);
    rig.db.await_rows(&all, "1|1|deleted;flat|2|");

    rig.db.sql("ALTER TABLE ferrule_projection ADD CONSTRAINT broken CHECK (source_offset NOT IN (4, 5, 6))");
    rig.send(&[change("c", 2, 3), change("c", 3, 4), change("c", 4, 5), change("u", 2, 6), change("d", 3, 7)]);
    rig.await_offset(9);
    rig.db.sql("ALTER TABLE ferrule_projection DROP CONSTRAINT broken");
    rig.worker.send("POST", &format!("/ferrule/v1/connectors/{name}/dead-letters/replay"), NONE).expect(200);
    rig.db.await_rows(&all, "1|1|deleted;2|6|;3|7|deleted;4|5|;flat|2|");
    assert_eq!(rig.counter("outdated_changes"), 2);

    rig.send(&[(NONE, json!({ "before": null, "after": null, "source": {}, "op": "t" })), change("c", 4, 8)]);
    rig.db.await_rows("SELECT id FROM ferrule_projection WHERE NOT deleted", "4");
}
