//! The modes of writing.

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [
    changes_to_one_key_keep_their_order_and_text_stays_text,
    update_mode_changes_only_rows_that_are_there,
    confluents_keys_create_and_widen_a_table,
    tls_and_the_login_come_from_the_url,
]);

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(40));";

fn changes_to_one_key_keep_their_order_and_text_stays_text(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "");
    let mut random = fastrand::Rng::with_seed(1);
    let mut expected = std::collections::BTreeMap::new();
    let change = |number: usize| match (random.i32(0..60), random.u8(..4)) {
        (id, 0) => {
            expected.remove(&id);
            tombstone(id)
        }
        (id, _) => row(id, expected.entry(id).insert_entry(format!("'); \\\" {{NULL}}, é😀 {number}")).get()),
    };
    rig.send(&(0..3000).map(change).collect::<Vec<_>>());
    rig.start(JDBC_SINK, upserting(json!({})));
    rig.await_offset(3000);
    assert_eq!(
        rig.db.sql("SELECT * FROM t ORDER BY id"),
        expected.iter().map(|(id, name)| format!("{id}\t{name}")).collect::<Vec<_>>().join("\n")
    );
}

fn update_mode_changes_only_rows_that_are_there(engine: Engine) {
    let rig =
        Rig::new(Database::shared(engine), &format!("{TABLE} INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old')"));
    rig.send(&[row(1, "a"), row(4, "b"), row(2, "c"), row(1, "d"), tombstone(3)]);
    rig.start(
        JDBC_SINK,
        json!({ "insert.mode": "update", "primary.key.mode": "record_value", "primary.key.fields": "id" }),
    );
    rig.worker.await_failure(&rig.db.name, "Set delete.enabled");
    reconfigure(&rig.worker, &rig.db.name, json!({ "delete.enabled": false }));
    rig.db.await_rows("SELECT * FROM t ORDER BY id", "1|d;2|c;3|old");
    wait_eq(|| rig.counter("deletes_skipped"), 1);

    rig.send(&[(NONE, typed(json!({ "id": 1, "name": "e", "more": "f" })))]);
    rig.worker.await_failure(&rig.db.name, "has no column");
}

fn confluents_keys_create_and_widen_a_table(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "");
    rig.send(&[row(7, "a"), (NONE, typed(json!({ "id": 8, "name": null, "More": "b", "left_out": "c" })))]);
    rig.start(
        CONFLUENT_SINK,
        json!({ "pk.mode": "kafka", "auto.create": true, "auto.evolve": true, "fields.whitelist": "id,name,More" }),
    );
    rig.db.await_rows("SELECT * FROM t ORDER BY id", &format!("{0}|0|0|7|a|NULL;{0}|0|1|8|NULL|b", rig.db.name));
}

fn tls_and_the_login_come_from_the_url(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), TABLE);
    let url = |roots: &str| {
        let query = format!(
            "sslMode=verify-full&sslrootcert={}&password={}&tcpKeepAlive=true",
            Pki::shared().path(roots),
            Database::PASSWORD
        );
        json!({ "connection.url": format!("{}?{query}", rig.db.server.url(&rig.db.name)), "connection.password": "unused", "sandbox.read.paths": Pki::shared().path(roots) })
    };
    rig.send(&[row(1, "a")]);
    rig.start(JDBC_SINK, url("stranger.pem"));
    rig.worker.await_failure(&rig.db.name, "invalid peer certificate");
    reconfigure(&rig.worker, &rig.db.name, url("ca.pem"));
    rig.db.await_rows("SELECT * FROM t", "1|a");
    assert!(rig.worker.log().contains("tcpkeepalive has no effect") && !rig.worker.log().contains(Database::PASSWORD));
}
