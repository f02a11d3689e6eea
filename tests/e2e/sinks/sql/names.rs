//! Two names never map to one table or column unless the config asks for it.

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql] [two_topics_never_share_a_table_unasked, two_fields_never_share_a_column]);

fn two_topics_never_share_a_table_unasked(engine: Engine) {
    let Rig { db, worker } = &Rig::new(Database::shared(engine), "");
    let long = "x".repeat(64);
    let mut pairs = vec![[format!("{long}1"), format!("{long}2")], ["a.b".into(), "a_b".into()]];
    pairs.extend((engine == Engine::Postgres).then(|| ["Case".into(), "case".into()]));
    for (number, pair) in pairs.iter().enumerate() {
        // Kafka itself refuses topics that differ only in dots and underscores, so a transform gives the names.
        let start = |name: &str, table: &str| {
            let route = json!({ "": "route", ".route.type": "org.apache.kafka.connect.transforms.RegexRouter", ".route.regex": ".*", ".route.replacement": table });
            worker.create(name, db.sink(JDBC_SINK, &db.name, upserting(prefixed("transforms", route))));
        };
        let [first, second, same] = ["first", "second", "same"].map(|role| format!("{}-{number}-{role}", db.name));
        let await_written = |name: &str| wait_eq(|| counter(worker, name, "records_written"), number as u64 + 1);
        Kafka::shared().produce(&db.name, 0, &[row(1, "a")]);
        start(&first, &pair[0]);
        await_written(&first);
        start(&second, &pair[1]);
        worker.await_failure(&second, &format!("{} and {} would both be written to the table", pair[0], pair[1]));
        start(&same, &pair[0]);
        await_written(&same);
    }
}

fn two_fields_never_share_a_column(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "");
    let name = &rig.db.name;
    let with = |fields: Value| (typed(json!({ "id": 1 })), typed(merged(json!({ "id": 1 }), fields)));
    let [one, other] = [1, 2].map(|end| format!("{}{end}", "x".repeat(64)));
    rig.send(&[with(json!({ &one: "a" }))]);
    rig.start(JDBC_SINK, upserting(json!({})));
    rig.await_offset(1);
    stop(&rig.worker, name);
    rig.send(&[with(json!({ &other: "b", "Name": "c", "name": "d" }))]);
    reconfigure(&rig.worker, name, json!({ "field.exclude.list": "name" }));
    rig.worker.await_failure(name, &format!("{one} and {other} would both be written to the column"));
    reconfigure(&rig.worker, name, json!({ "field.exclude.list": other }));
    rig.worker.await_failure(name, "the fields Name and name would both be written");
    assert_eq!(rig.db.sql("SELECT * FROM t"), "1\ta");
}

#[test]
fn a_key_is_never_narrowed_unasked() {
    let rig = Rig::new(Database::shared(Engine::Postgres), "");
    let pair = typed(json!({ "a": 1, "b": 2 }));
    rig.send(&[(pair.clone(), pair)]);
    rig.start(JDBC_SINK, upserting(json!({ "field.exclude.list": "b" })));
    rig.worker.await_failure(&rig.db.name, "is part of the key");
    reconfigure(&rig.worker, &rig.db.name, json!({ "field.exclude.list": null, "primary.key.fields": "a,bb" }));
    rig.worker.await_failure(&rig.db.name, "lacks the key's field bb");
}
