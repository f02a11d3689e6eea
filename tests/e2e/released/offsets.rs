//! The offsets and state of the connectors that read a log, in a file of `ferrule state export`.
//!
//! A sample cannot contain the log, so each offset gets the position and identity of its new server.
//! `mysql/failover.rs` tests a log that was replaced.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;
use crate::support::databases::*;

const ROWS: usize = 100;

#[test]
fn mysql_goes_on_from_its_released_state() {
    open_or_write("mysql", |sample| write(Engine::MySql, sample), |sample| open(Engine::MySql, sample));
}

#[test]
fn postgres_goes_on_from_its_released_state() {
    open_or_write("postgres", |sample| write(Engine::Postgres, sample), |sample| open(Engine::Postgres, sample));
}

/// A column of each family, and a default of each kind.
const MYSQL_TABLE: &str = "SET time_zone = '+02:00'; CREATE TABLE t (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY COMMENT 'Which', \
    flag BOOL DEFAULT TRUE, born YEAR DEFAULT 2001, single FLOAT DEFAULT 0.5, wide DOUBLE DEFAULT 2.5, price DECIMAL(6,2) DEFAULT 1.5, \
    day DATE DEFAULT '2020-02-03', clock TIME(3) DEFAULT '01:02:03', seen DATETIME NOT NULL DEFAULT NOW() ON UPDATE NOW(), \
    zoned TIMESTAMP NULL DEFAULT '2020-02-03 04:05:06', bits BIT(9) DEFAULT b'100000011', fixed BINARY(2) DEFAULT 0x01, \
    name VARCHAR(9) CHARSET latin1 DEFAULT 'é', size ENUM('s','m') DEFAULT 'm', tags SET('a','b') DEFAULT 'a,b', doc JSON, spot POINT, \
    shape GEOMETRY) COMMENT 'All';";

fn database(engine: Engine) -> Schema<'static> {
    let large = format!(
        "CREATE TABLE large (id INT PRIMARY KEY); INSERT INTO large SELECT n FROM {} WHERE n <= {ROWS}",
        numbers()
    );
    new_database(Database::shared(engine), "released", &large)
}

fn create_table(db: &Schema<'_>) {
    db.sql(match db.server.engine {
        Engine::Postgres => "CREATE TABLE t (a INT, b INT, PRIMARY KEY (b, a))",
        _ => MYSQL_TABLE,
    });
}

/// The table is gone when the connector reads the row, so its columns and key order must come from the state.
fn insert_and_drop(db: &Schema<'_>) {
    db.sql(match db.server.engine {
        Engine::Postgres => "INSERT INTO t VALUES (1, 2); DROP TABLE t",
        _ => "SET time_zone = '+00:00'; INSERT INTO t (seen, doc, spot) VALUES ('2021-01-01', '[1]', POINT(1, 2)); DROP TABLE t",
    });
}

/// Returns the event as text, because the order of its members matters.
fn row_event(worker: &Worker, db: &Schema<'_>) -> Value {
    let event = await_events(worker, "c", &db.topic("t"), 1).remove(0);
    let key = &worker.records(&db.topic("t"))[0]["key"];
    json!({ "key": key, "after": event["payload"]["after"].to_string(), "schema": event["schema"]["fields"][1].to_string() })
}

fn signal(worker: &Worker, kind: &str, data: Value) {
    worker.send("POST", "/ferrule/v1/connectors/c/signals", json!({ "type": kind, "data": data })).expect(202);
}

fn write(engine: Engine, sample: &Sample) {
    let db = database(engine);
    let worker = ferrule(&[]).started();
    let settings = json!({
        "snapshot.mode": "no_data", "read.only": true, "incremental.snapshot.chunk.size": 2, "rate.limit.records.per.second": 20,
        "include.schema.comments": true, "column.propagate.source.type": ".*", "database.server.id": 99,
        "schema.history.internal.store.only.captured.tables.ddl": true, "errors.strict": false,
    });
    worker.create("c", db.source(merged(settings, json_converters(true))));
    await_streaming(&worker, "c");
    create_table(&db);
    if engine == Engine::Postgres {
        reconfigure(&worker, "c", json!({}));
        await_streaming(&worker, "c");
    }
    let conditions = json!([{ "data-collection": db.table("large"), "filter": format!("id < {ROWS}") }]);
    signal(
        &worker,
        "execute-snapshot",
        json!({ "data-collections": [db.table("large")], "additional-conditions": conditions }),
    );
    await_events(&worker, "c", &db.topic("large"), 5);
    signal(&worker, "pause-snapshot", NONE);
    stop(&worker, "c");
    sample.export(&worker);

    insert_and_drop(&db);
    worker.order("c", "resume");
    // A chunk that the pause interrupted does not count.
    let event = row_event(&worker, &db);
    let sent = &worker.progress("c")["parts"][0]["done"];
    sample.write_json("expected.json", &json!({ "rows_sent": sent, "event": event }));
}

/// Returns a position in this server's binlog, with the identity keys if the sample's offset has them.
fn binlog_place(db: &Schema<'_>, offset: &Value) -> Value {
    const MARK: &str = "DROP TABLE IF EXISTS `place_of_the_sample`";
    let has_identity = offset["log_server"].is_string();
    let status = db.sql("SHOW BINARY LOG STATUS");
    let status: Vec<_> = status.split('\t').collect();
    let file = status[0];
    // An offset without an identity is checked by the time of the previous event. One with an identity must not be.
    let seconds = offset["ts_sec"].as_u64().unwrap() - u64::from(has_identity);
    db.sql(&format!("SET timestamp = {seconds}; {MARK}"));
    let events = db.sql(&format!("SHOW BINLOG EVENTS IN '{file}' FROM {}", status[1]));
    let mark: Vec<_> = events.lines().find(|event| event.contains(MARK)).unwrap().split('\t').collect();
    let [start, end] = [mark[1], mark[4]].map(|position| position.parse::<usize>().unwrap());
    let place = json!({ "file": file, "pos": end });
    if !has_identity {
        return place;
    }
    let log = fs::read(db.sql("SELECT @@datadir") + file).unwrap();
    let number_at = |at: usize| u32::from_le_bytes(log[at..at + 4].try_into().unwrap());
    let identity = json!({
        "log_server": db.sql("SELECT @@server_uuid"), "log_file": file, "log_created": number_at(4),
        "log_last_pos": start, "log_last_crc": number_at(end - 4),
    });
    merged(place, identity)
}

/// Returns a position in this server's WAL. Every new server is on the first timeline.
fn wal_place(db: &Schema<'_>, offset: &Value) -> Value {
    let sql = "CREATE PUBLICATION released FOR ALL TABLES; \
               SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('released', 'pgoutput')";
    let lsn: u64 = db.sql(sql).parse().unwrap();
    let place = json!({ "lsn": lsn, "lsn_proc": lsn, "lsn_commit": lsn });
    if offset["system_id"].is_null() {
        return place;
    }
    let system = db.sql("SELECT system_identifier FROM pg_control_system()");
    merged(place, json!({ "system_id": system, "lsn_quiet_since": lsn }))
}

/// The state names tables and the publication by their OIDs, which differ on this server. 0.1 stored none.
fn move_oids(db: &Schema<'_>, state: &mut Value) {
    let state = state.as_object_mut().unwrap();
    let oid = |sql: &str| db.sql(sql).parse::<u32>().unwrap();
    let publication = oid("SELECT oid FROM pg_publication");
    // They are listed in the order of their creation, as in the sample.
    let tables = ["large", "t"].map(|table| oid(&format!("SELECT '{table}'::regclass::oid")));
    let changed = |entry: Value, changes: Value| {
        let entry = serde_json::from_slice(&BASE64_STANDARD.decode(entry.as_str().unwrap()).unwrap()).unwrap();
        Value::from(BASE64_STANDARD.encode(merged(entry, changes).to_string()))
    };
    let keys = Vec::from_iter(state.keys().filter(|key| key.starts_with("relation:")).cloned());
    let entries = Vec::from_iter(keys.iter().map(|key| state.remove(key).unwrap()));
    for (entry, table) in entries.into_iter().zip(tables) {
        state.insert(format!("relation:{table}"), changed(entry, json!({ "owner": table, "entry": publication })));
    }
    if let Some(head) = state.get_mut("relations") {
        *head = changed(head.take(), json!({ "highest_oid": tables[1] }));
    }
}

fn open(engine: Engine, sample: &Sample) {
    let db = database(engine);
    let worker = ferrule(&[]).started();
    let expected = sample.json("expected.json");
    create_table(&db);
    let export = sample.json("export.json");
    let offset = &export["connectors"][0]["partitions"][0]["offset"];
    let place = if engine == Engine::Postgres { wal_place(&db, offset) } else { binlog_place(&db, offset) };
    let mut state = export["connectors"][0]["partitions"][0]["state"].clone();
    if engine == Engine::Postgres {
        move_oids(&db, &mut state);
    }
    insert_and_drop(&db);
    sample.import(&worker, db.server, |export| {
        let connector = &mut export["connectors"][0];
        connector["config"].as_object_mut().unwrap().remove("rate.limit.records.per.second");
        // The expected schema is Debezium's, in which a NOT NULL date is required.
        connector["config"]["errors.strict"] = "false".into();
        connector["partitions"][0]["state"] = state;
        for (key, value) in place.as_object().unwrap() {
            *connector["partitions"][0]["offset"].get_mut(key).unwrap() = value.clone();
        }
    });
    assert_eq!(row_event(&worker, &db), expected["event"]);

    let sent = expected["rows_sent"].as_u64().unwrap() as usize;
    let part = &worker.progress("c")["parts"][0];
    assert_eq!(
        (&part["name"], &part["state"], &part["done"]),
        (&db.table("large").into(), &"paused".into(), &sent.into())
    );
    signal(&worker, "resume-snapshot", NONE);
    wait_eq(|| worker.progress("c")["parts"][0]["state"].clone(), "complete");
    let events = await_events(&worker, "c", &db.topic("large"), ROWS - 1 - sent);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event["payload"]["after"]["id"].clone())),
        Vec::from_iter(sent + 1..ROWS)
    );
}
