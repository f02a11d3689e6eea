//! Configs that were written for Debezium 1.x.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_postgres Postgres] [an_old_config_runs_unchanged_and_gets_a_note_for_each_old_key]);

fn an_old_config_runs_unchanged_and_gets_a_note_for_each_old_key(engine: Engine) {
    let script = "CREATE TABLE t (id INT PRIMARY KEY, secret INT); CREATE TABLE other (id INT PRIMARY KEY);
        INSERT INTO other VALUES (1); INSERT INTO t VALUES (1, 2);";
    let db = Schema::shared(engine, script);
    let mut old = json!({ "database.server.name": db.name, "table.whitelist": db.table("t"), "column.blacklist": db.table("t.secret") });
    if engine == Engine::MySql {
        let own = json!({ "database.whitelist": db.name, "database.history.kafka.topic": "history", "database.history.kafka.bootstrap.servers": "kafka:9092" });
        old = merged(old, own);
    }
    let unwrap = json!({ "name": "c", "transforms": "unwrap", "transforms.unwrap.type": "io.debezium.transforms.UnwrapFromEnvelope" });
    let mut config = merged(db.source(unwrap), old.clone());
    config.as_object_mut().unwrap().retain(|key, _| key != "topic.prefix" && key != "database.include.list");
    let worker = ferrule(&[]).started();

    let plan = worker.send("POST", "/ferrule/v1/plan", json!({ "name": "c", "config": config })).expect(200);
    let notes = plan["warnings"].as_array().unwrap();
    for key in old.as_object().unwrap().keys() {
        assert_eq!(notes.iter().filter(|note| note.to_string().contains(key)).count(), 1, "{key}: {plan}");
    }
    assert!(plan.to_string().contains("topic.prefix") && plan.to_string().contains("ExtractNewRecordState"), "{plan}");
    let differences = worker.send("POST", "/ferrule/v1/differences", json!({ "config": config })).expect(200);
    assert!(differences.to_string().contains("gain ts_us and ts_ns"), "{differences}");

    worker.create("c", config);
    assert_eq!(await_events(&worker, "c", &db.topic("t"), 1), [json!({ "id": 1 })]);
    await_streaming(&worker, "c");
    assert_eq!(worker.values(&db.topic("other")), [NONE; 0]);
}
