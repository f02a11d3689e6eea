//! Rejected rows, outages, and exactly-once.

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [only_a_rejected_row_is_a_dead_letter, with_exactly_once_a_replay_changes_nothing]);

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(3), CHECK (id < 100));";
const POSITION: &str = "SELECT next_offset FROM ferrule_positions";

fn only_a_rejected_row_is_a_dead_letter(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), TABLE);
    let name = &rig.db.name;
    let long = "x".repeat(2000);
    rig.send(&[row(1, "a"), row(2, &long), row(3, "c"), row(100, "d"), row(3, "dup"), row(4, "e")]);
    rig.start(JDBC_SINK, json!({ "exactly.once.enabled": true }));
    rig.worker.await_failure(name, "too long");
    assert_eq!([rig.db.sql("SELECT id FROM t"), rig.db.sql(POSITION)], ["1", "1"]);

    // A dead letter cannot be written, so the position must not pass its record.
    let tolerant = json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{name}-dead") });
    reconfigure(
        &rig.worker,
        name,
        merged(
            tolerant,
            json!({ "producer.override.max.request.size": 1000, "errors.deadletterqueue.context.headers.enable": true }),
        ),
    );
    rig.worker.await_failure(name, "dead");
    assert_eq!([rig.db.sql("SELECT id FROM t"), rig.db.sql(POSITION)], ["1", "1"]);

    reconfigure(&rig.worker, name, json!({ "producer.override.max.request.size": null }));
    rig.await_offset(6);
    rig.db.await_rows("SELECT * FROM t ORDER BY id", "1|a;3|c;4|e");
    let dead: Vec<_> =
        events(&rig.worker, &format!("{name}-dead")).iter().map(|value| value["payload"]["name"].clone()).collect();
    assert_eq!((dead, rig.db.sql(POSITION)), (vec![json!(long), json!("d"), json!("dup")], "6".into()));
}

fn with_exactly_once_a_replay_changes_nothing(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "CREATE TABLE t (id INT, name TEXT)");
    rig.send(&[row(1, "a"), row(2, "b")]);
    rig.start(JDBC_SINK, json!({ "exactly.once.enabled": true }));
    rig.await_offset(2);
    // The group has no offsets, as after a crash before the first commit.
    stop(&rig.worker, &rig.db.name);
    rig.db.sql(&format!("UPDATE ferrule_positions SET consumer_group = '{}-uncommitted'", rig.db.name));
    rig.send(&[row(3, "c")]);
    reconfigure(
        &rig.worker,
        &rig.db.name,
        json!({ "consumer.override.group.id": format!("{}-uncommitted", rig.db.name) }),
    );
    rig.await_offset(3);
    assert_eq!(rig.db.sql("SELECT id FROM t ORDER BY id"), "1\n2\n3");

    // This simulates a task that took over, while the old one still believes that it owns the partition.
    rig.db.sql("INSERT INTO t VALUES (4, 'new'); UPDATE ferrule_positions SET next_offset = 4");
    rig.send(&[row(4, "stale"), row(5, "e")]);
    rig.db.await_rows("SELECT * FROM t WHERE id > 3 ORDER BY id", "4|new;5|e");
    rig.worker.await_log("another task has moved the position");
    wait_eq(|| rig.counter("duplicates"), 1);
}

#[test]
fn an_outage_or_a_full_disk_is_retried_with_the_offsets_held() {
    let mut server = Database::start(Engine::Postgres, &[]);
    let Rig { db: Schema { name, .. }, worker } = {
        let rig = Rig::new(&server, TABLE);
        rig.start(JDBC_SINK, json!({ "errors.tolerance": "all" }));
        rig.send(&[row(1, "a")]);
        rig.await_offset(1);
        rig.db.sql(
            "CREATE FUNCTION no_room() RETURNS trigger AS $$ BEGIN RAISE disk_full; END $$ LANGUAGE plpgsql;
                    CREATE TRIGGER no_room BEFORE INSERT ON t EXECUTE FUNCTION no_room()",
        );
        rig.send(&[row(2, "b")]);
        rig
    };
    let await_cause = |words: &str| {
        wait_until(words, || worker.progress(&name)["cause"].as_str().is_some_and(|cause| cause.contains(words)))
    };
    await_cause("53100");
    server.stop();
    await_cause("refused");
    assert_eq!(worker.offsets(&name), [json!({ "kafka_offset": 1 })]);
    server.start_again();
    let rig = Rig { db: Schema { server: &server, name }, worker };
    rig.db.sql("DROP TRIGGER no_room ON t");
    rig.await_offset(2);
    assert_eq!((rig.db.sql("SELECT id FROM t ORDER BY id"), rig.counter("bad_records")), ("1\n2".into(), 0));
}
