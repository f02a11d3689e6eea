//! The JDBC source.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::databases::*;
use crate::support::*;

/// The connector has the database's name, and each topic is that name and the table's.
pub fn jdbc_source(schema: &Schema<'_>, mode: &str, more: Value) -> Value {
    let config = json!({
        "connector.class": "io.confluent.connect.jdbc.JdbcSourceConnector", "connection.url": schema.server.url(&schema.name),
        "connection.user": Database::USER, "connection.password": Database::PASSWORD, "topic.prefix": format!("{}-", schema.name),
        "mode": mode, "poll.interval.ms": 50, "table.poll.interval.ms": 200,
    });
    merged(merged(config, json_converters(false)), more)
}

#[track_caller]
fn await_ids(bed: &Bed, connector: &str, topic: &str, expected: &[u64]) {
    let ids = || Vec::from_iter(events(bed, topic).iter().map(|row| row["id"].as_u64().unwrap()));
    wait_eq(|| (ids(), bed.status(connector)["tasks"][0]["trace"].clone()), (expected.to_vec(), NONE));
}

/// Other tests keep transactions open on the shared servers, which a poll would wait for.
fn own_server(engine: Engine) -> Database {
    Database::start(engine, &[])
}

fn a_row_that_commits_late_is_not_lost(engine: Engine) {
    let server = own_server(engine);
    let time = if engine == Engine::Postgres { "TIMESTAMPTZ" } else { "TIMESTAMP(6)" };
    let schema = Schema::new(
        &server,
        &format!("CREATE TABLE t (id SERIAL PRIMARY KEY, n INT, at {time} NOT NULL DEFAULT CURRENT_TIMESTAMP(6))"),
    );
    let mut session = server
        .client(&schema.name)
        .args(Some("--unbuffered").filter(|_| engine != Engine::Postgres))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = session.stdin.take().unwrap();
    writeln!(input, "BEGIN; INSERT INTO t (n) VALUES (0); SELECT 'inserted';").unwrap();
    BufReader::new(session.stdout.take().unwrap()).lines().find(|line| line.as_ref().unwrap().contains("inserted"));
    schema.sql("INSERT INTO t (n) VALUES (0)");

    let bed = Bed::new(None, 1, &[]);
    let modes = [("ids", "incrementing"), ("times", "timestamp"), ("both", "timestamp+incrementing")];
    for (name, mode) in modes {
        bed.create(name, jdbc_source(&schema, mode, json!({ "topic.prefix": name, "timestamp.column.name": "at" })));
    }
    for (name, _) in modes {
        wait_eq(|| bed.progress(name)["reported"]["phase"].clone(), "waiting_for_transactions");
    }
    writeln!(input, "COMMIT;").unwrap();
    drop(input);
    session.wait().unwrap();
    modes.iter().for_each(|(name, _)| await_ids(&bed, name, &format!("{name}t"), &[1, 2]));

    modes.iter().for_each(|(name, _)| stop(&bed, name));
    assert_eq!(bed.offsets("ids"), [json!({ "incrementing": 2 })]);
    assert_eq!(Vec::from_iter(bed.offsets("both")[0].as_object().unwrap().keys()).len(), 3);
    schema.sql("UPDATE t SET at = CURRENT_TIMESTAMP(6) WHERE id = 1; INSERT INTO t (n) VALUES (0)");
    modes.iter().for_each(|(name, _)| bed.order(name, "resume"));
    await_ids(&bed, "ids", "idst", &[1, 2, 3]);
    await_ids(&bed, "times", "timest", &[1, 2, 1, 3]);
    await_ids(&bed, "both", "botht", &[1, 2, 1, 3]);
}

fn columns_have_confluents_types(engine: Engine) {
    let (columns, values, expected) = match engine {
        Engine::Postgres => (
            "b BOOLEAN, s SMALLINT, r REAL, y BYTEA, z TIMESTAMPTZ, list INT[], u NUMERIC(4)",
            r"true, -2, 0.1, '\x0102', '1970-01-01 01:00:01.5+01', '{1,2}', 12",
            json!({ "b": ["boolean", true], "s": ["int16", -2], "r": ["float", 0.1], "y": ["bytes", "AQI="], "z": ["int64", 1500], "list": ["string", "{1,2}"], "u": ["int16", 12] }),
        ),
        _ => (
            "b TINYINT(1), s SMALLINT UNSIGNED, r FLOAT, y BLOB, z YEAR, bit BIT(1), e ENUM('x')",
            "true, 65535, 1234567.5, x'00ff', 1971, 1, 'x'",
            json!({ "b": ["int8", 1], "s": ["int32", 65535], "r": ["float", 1234567.5], "y": ["bytes", "AP8="], "z": ["int32", 365], "bit": ["int8", 1], "e": ["string", "x"] }),
        ),
    };
    let moment = if engine == Engine::Postgres { "TIMESTAMP" } else { "DATETIME(6)" };
    let schema = Schema::shared(
        engine,
        &format!(
            "CREATE TABLE t (id BIGINT NOT NULL, d DECIMAL(30, 2), day DATE, clock TIME(3), at {moment}, text VARCHAR(9), {columns}); \
         INSERT INTO t VALUES (1, -12.34, '1969-12-31', '00:00:01.5', '1970-01-01 01:00:00.25', 'ü', {values})"
        ),
    );
    let bed = Bed::new(None, 1, &[]);
    let own = json!({ "value.converter.schemas.enable": true, "db.timezone": "Europe/Paris", "numeric.mapping": "best_fit", "poll.interval.ms": 600_000 });
    bed.create("types", jdbc_source(&schema, "bulk", own));
    let event = await_events(&bed, "types", &format!("{}-t", schema.name), 1).remove(0);
    let fields = event["schema"]["fields"].as_array().unwrap();
    let found = Value::from_iter(fields.iter().map(|field| {
        let name = field["field"].as_str().unwrap();
        (name, json!([field["type"], event["payload"][name]]))
    }));
    let common = json!({ "id": ["int64", 1], "d": ["bytes", "+y4="], "day": ["int32", -1], "clock": ["int32", 1500], "at": ["int64", 250], "text": ["string", "ü"] });
    assert_eq!(found, merged(common, expected));
    assert_eq!(
        json!([event["schema"]["name"], fields[0]["optional"], fields[1]["optional"]]),
        json!(["t", false, true])
    );
    assert_eq!(fields[1]["parameters"], json!({ "scale": "2", "connect.decimal.precision": "30" }));
}

fn microseconds_arrive_in_headers(engine: Engine) {
    let moment = if engine == Engine::Postgres { "TIMESTAMP" } else { "DATETIME(6)" };
    let script = format!(
        "CREATE TABLE t (id INT NOT NULL, clock TIME(6), at {moment}); INSERT INTO t VALUES \
         (1, '00:00:01.000007', '1969-12-31 23:59:59.999456'), (1, '00:00:01.5', NULL), (1, NULL, '1970-01-01 00:00:00.002999')"
    );
    let schema = Schema::shared(engine, &script);
    let bed = Bed::new(None, 1, &[]);
    let read = |name: &str, more: Value| {
        let own = json!({ "topic.prefix": name, "incrementing.column.name": "id", "wait.for.transactions": false });
        bed.create(name, jdbc_source(&schema, "incrementing", merged(own, more)));
        let topic = format!("{name}t");
        let rows = await_events(&bed, name, &topic, 3);
        let headers = |record: &Value| {
            Value::from_iter(record["headers"].as_array().unwrap().iter().map(|one| json!([one["key"], one["value"]])))
        };
        let found = rows
            .iter()
            .zip(bed.records(&topic))
            .map(|(row, record)| json!([row["clock"], row["at"], headers(&record)]));
        let mut found = Vec::from_iter(found);
        found.sort_by_key(Value::to_string);
        Value::from(found)
    };
    let [clock, at] = ["ferrule.micros.clock", "ferrule.micros.at"];
    assert_eq!(
        read("exact", json!({})),
        json!([[1000, -1, [[clock, "7"], [at, "456"]]], [1500, null, []], [null, 2, [[at, "999"]]]])
    );
    assert_eq!(
        read("same", json!({ "errors.strict": false })),
        json!([[1000, -1, []], [1500, null, []], [null, 2, []]])
    );

    let own = json!({ "topic.prefix": "typed", "incrementing.column.name": "id", "wait.for.transactions": false });
    bed.create("typed", merged(jdbc_source(&schema, "incrementing", own), json_converters(true)));
    let rows = "SELECT clock, at FROM typedt ORDER BY clock, at";
    for (class, creates) in [(JDBC_SINK, ("schema.evolution", "basic")), (CONFLUENT_SINK, ("auto.create", "true"))] {
        let copy = Schema::shared(engine, "");
        bed.create(&copy.name, copy.sink(class, "typedt", json!({ creates.0: creates.1 })));
        copy.await_rows("SELECT count(*) FROM typedt", "3");
        assert_eq!(copy.sql(rows), schema.sql(&rows.replace("typedt", "t")), "{class}");
    }
}

fn a_limit_loses_no_row_of_a_shared_cursor(engine: Engine) {
    let moment = if engine == Engine::Postgres { "TIMESTAMP" } else { "DATETIME" };
    let batches = [1, 2, 2, 2, 2, 2, 3, 4, 4];
    let rows = (1..).zip(batches).map(|(id, batch)| format!("({id}, {batch}, '2020-01-0{batch} 00:00:00')"));
    let script = format!(
        "CREATE TABLE t (id INT, batch INT NOT NULL, at {moment} NOT NULL); INSERT INTO t VALUES {}",
        Vec::from_iter(rows).join(", ")
    );
    let schema = Schema::shared(engine, &script);
    let bed = Bed::new(None, 1, &[]);
    for (name, mode) in [("ids", "incrementing"), ("times", "timestamp"), ("both", "timestamp+incrementing")] {
        let own = json!({
            "topic.prefix": name, "incrementing.column.name": "batch", "timestamp.column.name": "at", "query.suffix": "LIMIT 2",
            "wait.for.transactions": false,
        });
        bed.create(name, jdbc_source(&schema, mode, own));
        let mut ids = await_events(&bed, name, &format!("{name}t"), batches.len());
        ids.sort_by_key(|row| row["id"].as_u64());
        assert_eq!(Vec::from_iter(ids.iter().map(|row| row["id"].clone())), Vec::from_iter(1..=9), "{mode}");
    }
}

on_engines!([postgres Postgres, mysql MySql, mariadb MariaDb] [
    a_row_that_commits_late_is_not_lost, columns_have_confluents_types, microseconds_arrive_in_headers,
    a_limit_loses_no_row_of_a_shared_cursor
]);

#[test]
fn tables_are_spread_over_tasks_and_come_and_go_through_an_outage() {
    let table = |name: &str| format!("CREATE TABLE {name} (id SERIAL); INSERT INTO {name} VALUES (1);");
    let schema = Schema::shared(Engine::Postgres, &["a", "b", "hidden"].map(table).concat());
    let relay = Relay::to(schema.server.port);
    let url = schema.server.url(&schema.name).replace(&schema.server.port.to_string(), &relay.port.to_string());
    let bed = Bed::new(None, 1, &[]);
    bed.create(
        "s",
        jdbc_source(
            &schema,
            "incrementing",
            json!({ "connection.url": url, "tasks.max": 4, "table.blacklist": "public.hidden" }),
        ),
    );
    bed.await_states("s", &["RUNNING"; 3]);
    let topic = |table: &str| format!("{}-{table}", schema.name);
    ["a", "b"].iter().for_each(|table| await_ids(&bed, "s", &topic(table), &[1]));
    relay.cut();
    schema.sql(&format!("DROP TABLE a; INSERT INTO b VALUES (2); {}", table("c")));
    relay.mend();
    await_ids(&bed, "s", &topic("b"), &[1, 2]);
    await_ids(&bed, "s", &topic("c"), &[1]);
    assert!(bed.records(&topic("hidden")).is_empty());
    bed.await_states("s", &["RUNNING"; 3]);
}

#[test]
fn a_query_resumes_from_confluents_offset_and_what_could_lose_rows_is_named() {
    let script = "CREATE TABLE t (id INT, n INT); INSERT INTO t VALUES (1, 1), (2, 1), (3, 0), (4, 1); CREATE SEQUENCE cached CACHE 9";
    let schema = Schema::shared(Engine::Postgres, script);
    let bed = Bed::new(None, 1, &[]);
    let config =
        |more: Value| jdbc_source(&schema, "incrementing", merged(json!({ "incrementing.column.name": "t.id" }), more));
    assert!(objections(&bed, config(json!({}))).contains("id may be null"));
    let query = config(json!({ "query": "SELECT t.id FROM t WHERE n = 1 -- live rows", "topic.prefix": "rows" }));
    bed.send("POST", "/connectors", json!({ "name": "q", "config": query, "initial_state": "STOPPED" })).expect(201);
    bed.on(
        "PATCH",
        "q",
        "/offsets",
        json!({ "offsets": [{ "partition": { "query": "query" }, "offset": { "incrementing": 1 } }] }),
    )
    .expect(200);
    bed.order("q", "resume");
    await_ids(&bed, "q", "rows", &[2, 4]);
    bed.await_log("sessions cache ids of cached");
}
