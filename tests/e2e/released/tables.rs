//! Dumps of what connectors keep in a database: the trigger connector's objects, and the SQL sink's tables.
//! The samples also hold the polling connectors' offsets and state. A stand-in plays Db2.

use super::*;
use crate::polling::{DRIVER, db2_driver};
use crate::support::databases::*;

const TABLE: &str = "CREATE SCHEMA shop; CREATE TABLE shop.t (id INT PRIMARY KEY, price NUMERIC(5, 2)); INSERT INTO shop.t VALUES (1, 1.5);";

fn database(name: &str, script: &str) -> Schema<'static> {
    new_database(Database::shared(Engine::Postgres), name, script)
}

fn worker() -> Worker {
    with_probe(ferrule(&[("odbc.driver.db2", db2_driver()), ("odbc.driver.postgresql", DRIVER)])).started()
}

fn dump(db: &Schema<'_>, sample: &Sample) {
    let mut command = Command::new(tool("postgres").join("bin/pg_dump"));
    command.args([
        "--no-owner",
        "--inserts",
        "-h",
        "127.0.0.1",
        "-p",
        &db.server.port.to_string(),
        "-U",
        Database::USER,
    ]);
    let text = output_of(command.arg(&db.name).env("PGPASSWORD", Database::PASSWORD));
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\'));
    sample.write("database.sql", &String::from_iter(lines.flat_map(|line| [line, "\n"])));
}

/// Leaves one change sent and one pending. `capture` is the SQL that makes a commit visible to the connector.
fn write_polled(sample: &Sample, db: &Schema<'_>, class: &str, capture: &str) {
    let worker = worker();
    let config = json!({
        "connector.class": class, "topic.prefix": "p", "schema.include.list": "shop", "database.hostname": "localhost",
        "database.port": db.server.port, "database.dbname": db.name, "database.user": Database::USER,
        "database.password": Database::PASSWORD, "poll.interval.ms": 20, "decimal.handling.mode": "string",
    });
    worker.create("c", merged(config, json_converters(false)));
    wait_until("the snapshot", || {
        db.sql(capture);
        worker.progress("c")["reported"]["phase"] == "streaming"
    });
    db.sql(&format!("INSERT INTO shop.t VALUES (2, 2.5); {capture}"));
    assert_eq!(story(&await_events(&worker, "c", "p.shop.t", 2)), "r1 c2");
    stop(&worker, "c");
    db.sql(&format!("UPDATE shop.t SET price = 3.5 WHERE id = 1; {capture}"));
    sample.export(&worker);
    dump(db, sample);
}

fn open_polled(sample: &Sample, name: &str, capture: &str) -> (Schema<'static>, Worker) {
    let db = database(name, &sample.read("database.sql"));
    let worker = worker();
    sample.import(&worker, db.server, |_| ());
    db.sql(&format!("DELETE FROM shop.t WHERE id = 2; {capture}"));
    let events = await_events(&worker, "c", "p.shop.t", 3);
    assert_eq!(story(&events), "u1 d2 -");
    assert_eq!([&events[0]["before"]["price"], &events[0]["after"]["price"]], ["1.50", "3.50"]);
    (db, worker)
}

#[test]
fn the_trigger_engine_goes_on_with_its_released_objects_and_leaves_newer_ones_alone() {
    const NAME: &str = "released_triggers";
    let write = |sample: &Sample| write_polled(sample, &database(NAME, TABLE), "ferrule.PostgresTriggerConnector", "");
    open_or_write("triggers", write, |sample| {
        let (db, worker) = open_polled(sample, NAME, "");
        assert!(!worker.log().contains("running CREATE"), "{}", worker.log());

        stop(&worker, "c");
        let state = db.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'ferrule' AND tablename LIKE '%state'");
        db.sql(&format!("UPDATE ferrule.{state} SET format = 99; CREATE TABLE shop.u (id INT PRIMARY KEY)"));
        worker.order("c", "resume");
        worker.await_failure("c", "is from a newer release. Run that");
        assert_eq!(db.sql("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'shop.u'::regclass"), "0");
    });
}

#[test]
fn db2_goes_on_from_its_released_state() {
    const NAME: &str = "released_db2";
    const CAPTURE: &str = "CALL asncdc.capture()";
    let write = |sample: &Sample| {
        let script = [include_str!("../../sql/db2-stand-in.sql"), TABLE, "CALL asncdc.addtable('shop', 't');", CAPTURE];
        write_polled(sample, &database(NAME, &script.concat()), "io.debezium.connector.db2.Db2Connector", CAPTURE);
    };
    open_or_write("db2", write, |sample| {
        let (db, worker) = open_polled(sample, NAME, CAPTURE);
        stop(&worker, "c");
        db.sql("UPDATE asncdc.cdc_shop_t SET id = 9");
        worker.order("c", "resume");
        worker.await_failure("c", "as after a restore");
    });
}

/// Returns a worker whose topic has `count` records, each with its own key and with `n` as its value.
fn projection(db: &Schema<'_>, count: usize, n: i32) -> Worker {
    let record = |id| json!({ "key": id, "value": json!({ "n": n }).to_string() });
    let records = Value::from_iter((0..count).map(|id| record(id.to_string())));
    let worker = worker();
    worker.create("s", json!({ "connector.class": "test.Scripted", "topic": "t", "records": records.to_string() }));
    wait_eq(|| worker.records("t").len(), count);
    let config = db.sink(PROJECTION, "t", merged(json_converters(false), json!({ "projection.generation": "g" })));
    worker
        .send("POST", "/connectors", json!({ "name": "c", "config": config, "initial_state": "STOPPED" }))
        .expect(201);
    worker.await_states("c", &["STOPPED"]);
    worker
}

fn project_all(worker: &Worker, count: usize) {
    worker.order("c", "resume");
    wait_eq(|| worker.offsets("c"), [json!({ "kafka_offset": count })]);
}

const DOCUMENTS: &str = "SELECT generation, id, document->>'n', deleted, source_partition, source_offset FROM ferrule_projection ORDER BY id";

fn write_projection(sample: &Sample) {
    let db = database("released_sink", "");
    project_all(&projection(&db, 2, 1), 2);
    dump(&db, sample);
}

#[test]
fn the_sql_sink_goes_on_from_its_released_positions_and_leaves_newer_ones_alone() {
    open_or_write("sql-sink", write_projection, |sample| {
        let db = if sample.read("database.sql").contains("topic_id") {
            Schema::shared(Engine::Postgres, &sample.read("database.sql"))
        } else {
            open_with_a_new_topic(sample);
            open_with_the_same_topic(sample)
        };

        // The position has its topic's id, so the topic of a new data.dir is written from its start.
        let worker = projection(&db, 1, 3);
        project_all(&worker, 1);
        db.await_rows(&format!("{DOCUMENTS} LIMIT 2"), "g|0|3|f|0|0;g|1|1|f|0|-1");

        for table in ["ferrule_projection_bindings", "ferrule_positions"] {
            db.sql(&format!("UPDATE {table} SET format = 99"));
            reconfigure(&worker, "c", json!({}));
            worker.await_failure("c", &format!("\"{table}\" has format 99, which is from a newer release"));
        }
    });
}

/// A position without a topic id may belong to another topic, if the topic is read from its start.
fn open_with_a_new_topic(sample: &Sample) {
    let db = Schema::shared(Engine::Postgres, &sample.read("database.sql"));
    let worker = projection(&db, 1, 2);
    worker.order("c", "resume");
    worker.await_failure("c", "DELETE its offsets");
    stop(&worker, "c");
    worker.on("DELETE", "c", "/offsets", NONE).expect(200);
    project_all(&worker, 1);
    db.await_rows(DOCUMENTS, "g|0|2|f|0|0;g|1|1|f|0|-1");
}

/// A position without a topic id gets the id of the topic in which its group resumes.
fn open_with_the_same_topic(sample: &Sample) -> Schema<'static> {
    let db = Schema::shared(Engine::Postgres, "");
    let worker = projection(&db, 3, 2);
    // The group is one record behind the position, as after a crash. It is set first, or the position would move too.
    let offset = json!({ "partition": { "kafka_topic": "t", "kafka_partition": 0 }, "offset": { "kafka_offset": 1 } });
    worker.on("PATCH", "c", "/offsets", json!({ "offsets": [offset] })).expect(200);
    db.sql(&sample.read("database.sql"));
    project_all(&worker, 3);
    db.await_rows(DOCUMENTS, "g|0|1|f|0|0;g|1|1|f|0|1;g|2|2|f|0|2");
    db.await_rows(
        "SELECT consumer_group, topic, topic_partition, next_offset, p.format, b.format, p.topic_id = b.topic_id \
             FROM ferrule_positions p JOIN ferrule_projection_bindings b USING (consumer_group, topic)",
        "connect-c|t|0|3|2|2|t",
    );
    db
}
