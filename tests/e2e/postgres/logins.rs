//! Logins, TLS, privileges, and settings that are refused.

use crate::support::databases::*;
use crate::support::*;

#[test]
fn validation_says_what_is_wrong() {
    let db = Schema::shared(Engine::Postgres, "");
    let worker = ferrule(&[]).started();
    db.sql(&format!("CREATE USER {} PASSWORD 'pä ss'", db.name));
    let ca = Pki::shared().path("ca.pem");
    let cases = [
        (json!({ "database.sslmode": "disable" }), ""),
        (json!({ "database.sslmode": "require" }), ""),
        (json!({ "database.sslmode": "verify-full", "database.sslrootcert": ca }), ""),
        (json!({ "database.sslmode": "verify-ca", "database.sslrootcert": ca, "database.hostname": "127.0.0.1" }), ""),
        (
            json!({ "database.sslmode": "verify-full", "database.sslrootcert": ca, "database.hostname": "127.0.0.1" }),
            "not valid for name",
        ),
        (json!({ "database.sslmode": "verify-ca" }), "UnknownIssuer"),
        (
            json!({ "database.sslkey": Pki::shared().path("client.p12"), "database.sslpassword": "mistaken" }),
            "password is wrong",
        ),
        (json!({ "database.password": "mistaken" }), "password authentication failed"),
        (json!({ "database.user": db.name, "database.password": "pä ss" }), "REPLICATION"),
        (json!({ "database.user": db.name, "database.password": "pä ss", "snapshot.mode": "initial_only" }), ""),
        (json!({ "plugin.name": "test_decoding" }), "Use pgoutput"),
        (json!({ "slot.name": "A'b" }), "slot.name"),
        (json!({ "database.sslfactory": "com.example.Trust" }), "database.sslfactory"),
        (json!({ "slot.stream.params": "binary=true" }), "slot.stream.params"),
        (json!({ "replica.identity.autoset.values": "t:SOME" }), "replica.identity.autoset.values"),
    ];
    for (settings, words) in cases {
        let errors = objections(&worker, db.source(settings.clone()));
        assert!(
            errors.contains(words) && errors.is_empty() == words.is_empty() && !errors.contains("mistaken"),
            "{settings}: {errors}"
        );
    }
}

#[test]
fn a_user_who_may_only_read_and_replicate_is_enough_with_a_publication() {
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let worker = ferrule(&[]).started();
    db.sql(&format!(
        "CREATE USER {0} REPLICATION PASSWORD 'p'; GRANT SELECT ON t TO {0}; ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        db.name
    ));
    let config = db.source(json!({ "database.user": db.name, "database.password": "p" }));
    assert!(objections(&worker, config.clone()).contains("Have an administrator run CREATE PUBLICATION"));
    let disabled = merged(config.clone(), json!({ "publication.autocreate.mode": "disabled" }));
    assert!(objections(&worker, disabled).contains("there is no publication"));
    db.sql("CREATE PUBLICATION \"It's ours\" FOR TABLE t");
    worker.create("c", merged(config, json!({ "publication.name": "\"It's ours\"" })));
    worker.await_failure("c", "row-level security");
    db.sql("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    reconfigure(&worker, "c", json!({ "xmin.fetch.interval.ms": 1000 }));
    await_streaming(&worker, "c");
    db.sql("INSERT INTO t VALUES (2)");
    let events = await_events(&worker, "c", &db.topic("t"), 2);
    assert!(story(&events) == "r1 c2" && events[1]["source"]["xmin"].is_u64(), "{events:?}");
}
