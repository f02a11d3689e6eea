//! What is published, and what that does to the application, to other connectors and to snapshots.

use super::{await_cause, await_held, held, streaming};
use crate::support::databases::*;
use crate::support::*;

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)";

fn signal(worker: &Worker, data: Value) {
    let signal = json!({ "type": "execute-snapshot", "data": data });
    worker.send("POST", "/ferrule/v1/connectors/c/signals", signal).expect(202);
}

#[test]
fn two_connectors_share_a_publication_and_the_last_one_takes_it_along() {
    let db = Schema::shared(Engine::Postgres, TABLES);
    let only = |table: &str| {
        let slot = format!("{}{table}", db.name);
        json!({ "table.include.list": db.table(table), "publication.autocreate.mode": "filtered", "slot.name": slot })
    };
    let worker = streaming(&db, only("a"));
    worker.create("d", db.source(only("b")));
    await_streaming(&worker, "d");
    db.sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)");
    await_held(&worker, &db.topic("a"), "1");
    await_held(&worker, &db.topic("b"), "2");

    for (name, kinds) in [("c", &["replication slot"][..]), ("d", &["publication", "replication slot"])] {
        worker.on("DELETE", name, "", NONE).expect(204);
        let path = format!("/ferrule/v1/leftovers/{name}");
        let answer = worker.get(&path);
        assert_eq!(
            Vec::from_iter(answer["leftovers"].as_array().unwrap().iter().map(|left| left["kind"].clone())),
            kinds
        );
        worker.send("DELETE", &path, NONE).expect(200);
    }
    let slots = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()";
    assert_eq!(db.sql(&format!("{slots} UNION SELECT pubname FROM pg_publication")), "");
}

#[test]
fn no_write_is_refused_and_tables_that_appear_later_are_captured_whole() {
    let keyless =
        |name: &str| format!("CREATE TABLE {name} (id int, n int); INSERT INTO {name} VALUES (1, 0), (2, 0);");
    let writes = |name: &str| format!("UPDATE {name} SET n = n + 1; DELETE FROM {name} WHERE id = 2;");
    let db = Schema::shared(Engine::Postgres, &(keyless("t") + &keyless("other")));
    let worker = streaming(&db, json!({ "table.exclude.list": "public.other.*", "tombstones.on.delete": false }));
    db.sql(&(writes("t") + &writes("other") + &keyless("other_too") + &writes("other_too")));
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 5)), "r1 r2 u1 u2 d2");
    assert_eq!(db.sql("SELECT relname FROM pg_class WHERE relreplident = 'f'"), "t");

    let keyed = |name: &str| keyless(name).replace("id int", "id int PRIMARY KEY");
    db.sql(&format!("BEGIN; {} {} {} {} COMMIT", keyless("late"), writes("late"), keyed("keyed"), writes("keyed")));
    await_held(&worker, &db.topic("late"), "1|1");
    await_held(&worker, &db.topic("keyed"), "1|1");
    stop(&worker, "c");
    db.sql(&(keyed("unseen") + &writes("unseen") + &writes("late") + "ALTER TABLE other RENAME TO renamed"));
    worker.order("c", "resume");
    await_held(&worker, &db.topic("unseen"), "1|1");
    await_held(&worker, &db.topic("renamed"), "1|1");
    db.sql(&["unseen", "renamed", "keyed"].map(writes).concat());
    for table in ["unseen", "renamed", "keyed", "late"] {
        await_held(&worker, &db.topic(table), "1|2");
    }
    assert_eq!(story(&events(&worker, &db.topic("late"))), "r1 u1");

    db.sql("ALTER TABLE keyed DROP CONSTRAINT keyed_pkey");
    db.await_rows("UPDATE keyed SET n = 3 RETURNING n", "3");
    await_held(&worker, &db.topic("keyed"), "1|3");
}

#[test]
fn a_table_that_takes_anothers_name_replaces_its_rows() {
    let table = |name: &str, id| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES ({id});");
    for publication in ["", "FOR ALL TABLES"] {
        let db = Schema::shared(Engine::Postgres, &table("t", 1));
        if !publication.is_empty() {
            db.sql(&format!("CREATE PUBLICATION {} {publication}", db.name));
        }
        let worker = streaming(&db, json!({}));
        stop(&worker, "c");
        db.sql(&format!("INSERT INTO t VALUES (2); DROP TABLE t; {}", table("t", 3)));
        worker.order("c", "resume");
        await_held(&worker, &db.topic("t"), "3");

        // The name is remembered with the offset while no table has it.
        db.sql("ALTER TABLE t RENAME TO former");
        await_held(&worker, &db.topic("former"), "3");
        reconfigure(&worker, "c", json!({}));
        db.sql(&table("t", 4));
        await_held(&worker, &db.topic("t"), "4");
        db.sql("INSERT INTO t VALUES (5)");
        await_held(&worker, &db.topic("t"), "4;5");
        assert!(!story(&events(&worker, &db.topic("former"))).contains('t'));
    }
}

#[test]
fn a_table_that_cannot_be_published_is_refused_before_anything_is_touched() {
    let worker = ferrule(&[]).started();
    let cases = [
        ("ALTER TABLE b REPLICA IDENTITY NOTHING", r#"ALTER TABLE "public"."b" REPLICA IDENTITY FULL"#),
        ("CREATE TABLE v (n int, m int GENERATED ALWAYS AS (n) VIRTUAL)", "public.v cannot be published"),
        (
            "ALTER TABLE b ADD n int NOT NULL UNIQUE; ALTER TABLE b REPLICA IDENTITY USING INDEX b_n_key",
            "the replica identity of public.b lacks its primary key",
        ),
        ("ALTER TABLE b SET UNLOGGED", "public.b: an unlogged table"),
        ("CREATE PUBLICATION NAME FOR TABLE a", r#"ADD TABLE ONLY "public"."b""#),
        ("CREATE PUBLICATION NAME FOR TABLE a, b WITH (publish = insert)", "add u to skipped.operations"),
    ];
    for (script, words) in cases {
        let db = Schema::shared(Engine::Postgres, TABLES);
        db.sql(&script.replace("NAME", &db.name));
        let errors = objections(&worker, db.source(json!({})));
        assert!(errors.contains(words), "{script}: {errors}");
    }
}

#[test]
fn a_table_that_an_administrators_publication_lacks_holds_the_stream_until_it_is_added() {
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE a (id int PRIMARY KEY)");
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "publication.autocreate.mode": "no_tables" })));
    await_cause(&worker, "no changes of public.a would come");
    db.sql(&format!("ALTER PUBLICATION {} ADD TABLE a", db.name));
    await_streaming(&worker, "c");
    db.sql("CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)");
    await_cause(&worker, "no changes of public.b would come");
    db.sql(&format!("INSERT INTO a VALUES (2); ALTER PUBLICATION {} ADD TABLE b", db.name));
    await_held(&worker, &db.topic("a"), "2");
    await_held(&worker, &db.topic("b"), "1");

    db.sql(&format!(
        "ALTER PUBLICATION {0} DROP TABLE b; UPDATE b SET id = 3; ALTER PUBLICATION {0} ADD TABLE b",
        db.name
    ));
    await_held(&worker, &db.topic("b"), "3");

    db.sql(&format!(
        "BEGIN; CREATE TABLE keyless (id int); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1); \
         ALTER PUBLICATION {} ADD TABLE keyless; INSERT INTO keyless VALUES (2); COMMIT",
        db.name
    ));
    assert_eq!(story(&await_events(&worker, "c", &db.topic("keyless"), 2)), "r1 r2");
}

#[test]
fn row_filters_and_column_lists_bind_every_snapshot_and_are_never_erased() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, name text, ssn text); INSERT INTO t VALUES (1, 'a', 'secret'), (101, 'b', 'secret'); \
        CREATE TABLE more (id int PRIMARY KEY)";
    let db = Schema::shared(Engine::Postgres, script);
    db.sql(&format!("CREATE PUBLICATION {} FOR TABLE t (id, name) WHERE (id < 100)", db.name));
    let worker = streaming(&db, json!({ "publication.autocreate.mode": "filtered" }));
    let own_query = json!([{ "data-collection": "public.t", "filter": "SELECT * FROM t;" }]);
    let requests = [
        json!({ "data-collections": ["public.t"] }),
        json!({ "data-collections": ["public.t"], "type": "blocking" }),
        json!({ "data-collections": ["public.t"], "type": "blocking", "additional-conditions": own_query }),
    ];
    for (request, count) in requests.into_iter().zip(2..) {
        signal(&worker, request);
        await_events(&worker, "c", &db.topic("t"), count);
    }
    reconfigure(&worker, "c", json!({ "snapshot.mode": "always", "snapshot.max.threads": 2 }));
    await_events(&worker, "c", &db.topic("t"), 5);
    db.sql("INSERT INTO t VALUES (102, 'c', 'secret'), (2, 'd', 'secret')");
    let events = await_events(&worker, "c", &db.topic("t"), 6);
    assert_eq!([story(&events), held(&worker, &db.topic("t"))], ["r1 r1 r1 r1 r1 c2", "1|a;2|d"]);
    assert!(!json!(events).to_string().contains("ssn"));
    let published = db.sql("SELECT tablename, attnames, rowfilter FROM pg_publication_tables ORDER BY 1");
    assert_eq!(published, "more\t{id}\tNULL\nt\t{id,name}\t(id < 100)");
}
