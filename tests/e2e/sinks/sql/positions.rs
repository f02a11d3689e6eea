//! Positions belong to a topic's identity, and move with the offsets.

use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [
    positions_move_with_the_offsets,
    a_projection_starts_again_with_a_new_topic_or_a_reset,
]);

const LOG: &str = "CREATE TABLE t (id INT, name TEXT)";
const IDS: &str = "SELECT id FROM t ORDER BY id";
const POSITION: &str = "SELECT next_offset FROM ferrule_positions";

fn exactly_once() -> Value {
    json!({ "exactly.once.enabled": true })
}

impl Rig<'_> {
    fn replace_topic(&self) {
        let name = &self.db.name;
        let admin = Kafka::shared().admin();
        Kafka::shared().delete_topic(name);
        // The sink's consumer may already have made the broker create the topic, so the result is ignored.
        let topic = NewTopic::new(name, 1, TopicReplication::Fixed(1));
        futures_executor::block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap();
        wait_eq(|| admin.inner().fetch_watermarks(name, 0, Duration::from_secs(1)).ok(), Some((0, 0)));
    }

    /// `None` resets the offsets.
    fn go_to(&self, offset: Option<u64>) {
        let name = &self.db.name;
        let entry =
            json!({ "partition": { "kafka_topic": name, "kafka_partition": 0 }, "offset": { "kafka_offset": offset } });
        stop(&self.worker, name);
        let answer = match offset {
            Some(_) => self.worker.on("PATCH", name, "/offsets", json!({ "offsets": [entry] })),
            None => self.worker.on("DELETE", name, "/offsets", NONE),
        };
        assert!(answer.expect(200)["message"].as_str().unwrap().starts_with("The offsets for this connector"));
        self.worker.order(name, "resume");
    }
}

fn positions_move_with_the_offsets(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), LOG);
    rig.send(&[row(1, "a"), row(2, "b"), row(3, "c")]);
    rig.start(JDBC_SINK, exactly_once());
    rig.await_offset(3);
    rig.go_to(Some(2));
    rig.db.await_rows(IDS, "1;2;3;3");
    rig.go_to(None);
    rig.db.await_rows(IDS, "1;1;2;2;3;3;3");
    rig.await_offset(3);
    rig.db.sql("DELETE FROM t");
    rig.worker
        .send("POST", &format!("/ferrule/v1/connectors/{}/rewind", rig.db.name), json!({ "time": 0 }))
        .expect(200);
    rig.db.await_rows(IDS, "1;2;3");
}

#[test]
fn a_topic_that_is_created_again_is_written_from_its_start() {
    let rig = Rig::new(Database::shared(Engine::Postgres), LOG);
    rig.send(&[row(1, "a"), row(2, "b"), row(3, "c")]);
    rig.start(JDBC_SINK, exactly_once());
    rig.await_offset(3);
    rig.replace_topic();
    rig.send(&[row(4, "d"), row(5, "e")]);
    rig.db.await_rows(IDS, "1;2;3;4;5");
    assert_eq!((rig.db.sql(POSITION), rig.counter("duplicates")), ("2".into(), 0));
}

fn a_projection_starts_again_with_a_new_topic_or_a_reset(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "");
    let document = |id: &str, n: i32| (json!(id), json!(n));
    let all = "SELECT id, document FROM ferrule_projection ORDER BY id";
    rig.send(&[document("a", 1), document("b", 1), document("c", 1)]);
    rig.start(PROJECTION, merged(json_converters(false), json!({ "projection.generation": "g" })));
    rig.await_offset(3);
    stop(&rig.worker, &rig.db.name);
    rig.replace_topic();
    rig.send(&[document("c", 2), document("d", 2)]);
    rig.worker.order(&rig.db.name, "resume");
    rig.db.await_rows(all, "a|1;b|1;c|2;d|2");

    rig.db.sql("UPDATE ferrule_projection SET document = '0', source_offset = 9");
    rig.go_to(None);
    rig.db.await_rows(all, "a|0;b|0;c|2;d|2");
}

#[test]
fn a_projection_follows_a_key_to_another_partition() {
    let rig = Rig::new(Database::shared(Engine::Postgres), "");
    let topic = format!("{}-wide", rig.db.name);
    Kafka::shared().create_topic(&topic, 2);
    rig.start(PROJECTION, merged(json_converters(false), json!({ "projection.generation": "g", "topics": topic })));
    for partition in [0, 1] {
        Kafka::shared().produce(&topic, partition, &[(json!("a"), json!(partition))]);
        rig.db.await_rows("SELECT document FROM ferrule_projection", &partition.to_string());
    }
}

#[test]
fn what_the_database_has_lost_is_written_again() {
    let rig = Rig::new(Database::shared(Engine::Postgres), LOG);
    rig.send(&[row(1, "a"), row(2, "b"), row(3, "c")]);
    rig.start(JDBC_SINK, exactly_once());
    rig.await_offset(3);
    // This simulates a failover to a replica that was behind.
    rig.db.sql("DELETE FROM t WHERE id > 1; UPDATE ferrule_positions SET next_offset = 1");
    rig.send(&[row(4, "d")]);
    rig.worker.await_failure(&rig.db.name, "the database has lost writes");
    reconfigure(&rig.worker, &rig.db.name, exactly_once());
    rig.db.await_rows(IDS, "1;2;3;4");

    // A position that is behind the group's offset does not by itself mean that writes were lost.
    rig.await_offset(4);
    reconfigure(&rig.worker, &rig.db.name, json!({ "exactly.once.enabled": false }));
    rig.send(&[row(5, "e")]);
    rig.await_offset(5);
    reconfigure(&rig.worker, &rig.db.name, exactly_once());
    rig.send(&[row(6, "f")]);
    rig.db.await_rows(IDS, "1;2;3;4;5;6");
}
