//! Values that Debezium gets wrong, or that no comparison covers. Snapshot and stream must both give the right one.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [
    a_value_is_what_the_database_holds,
    text_in_any_character_set_is_what_a_query_gives,
    a_value_that_cannot_be_represented_stops_the_task,
]);

/// Each case is a column type, a value in SQL, and the value that events must have.
fn check(engine: Engine, settings: Value, cases: &[(&str, &str, Value)]) -> Worker {
    let list = |show: &dyn Fn(usize, &str, &str) -> String| {
        cases.iter().enumerate().map(|(at, (ty, sql, _))| show(at, ty, sql)).collect::<Vec<_>>().join(", ")
    };
    let insert = |id| {
        format!(
            "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+02:00'; INSERT INTO t VALUES ({id}, {});",
            list(&|_, _, sql| sql.into())
        )
    };
    let db = Schema::shared(
        engine,
        &format!("CREATE TABLE t (id INT PRIMARY KEY, {}); {}", list(&|at, ty, _| format!("c{at} {ty}")), insert(1)),
    );
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(settings));
    await_events(&worker, "c", &db.topic("t"), 1);
    db.sql(&insert(2));
    for event in await_events(&worker, "c", &db.topic("t"), 2) {
        for (at, (ty, sql, expected)) in cases.iter().enumerate() {
            let found = &event["after"][format!("c{at}")];
            assert_eq!(
                &if *ty == "JSON" { parsed(found) } else { found.clone() },
                expected,
                "{ty} {sql}, with op={}",
                event["op"]
            );
        }
    }
    worker
}

fn a_value_is_what_the_database_holds(engine: Engine) {
    let mut cases = vec![
        ("FLOAT", "1.2345678", json!(1.2345678)),
        ("TIMESTAMP(3) NULL", "'2024-01-01 02:00:00.5'", json!("2024-01-01T00:00:00.500Z")),
        ("TIMESTAMP NOT NULL", "0", NONE),
        ("DATETIME", "'1582-10-10 00:00:00'", json!(-12_219_724_800_000i64)),
        ("DATE NOT NULL DEFAULT '1970-01-03'", "'0000-00-00'", NONE),
        ("DATETIME(6) NOT NULL", "0", NONE),
        ("DATE", "'0001-01-01'", json!(-719_162)),
        ("DATETIME", "'0099-12-31 23:59:59'", json!(-59_011_459_201_000i64)),
        ("BIGINT UNSIGNED", "9223372036854775807", json!(i64::MAX)),
        ("BOOLEAN", "2", json!(2)),
        ("BIT(64)", "0x8000000000000001", json!("AQAAAAAAAIA=")),
        ("ENUM('a', '😀', '😁?', 'why?')", "3", json!("😁?")),
        ("SET('😀', 'b', 'c😁') CHARSET utf16", "7", json!("😀,b,c😁")),
        ("TEXT CHARSET cp1250", "'š?'", json!("š?")),
        ("YEAR", "0", json!(0)),
        ("TIME(1)", "'-838:59:58.9'", json!(-3_020_398_900_000i64)),
        ("TIME(4)", "'-00:00:00.0001'", json!(-100)),
        ("TIME(6)", "'100:00:00.000001'", json!(360_000_000_001i64)),
        ("DECIMAL(6,2) ZEROFILL", "0.5", json!("0.50")),
        ("TEXT CHARSET latin1", "X'818d8f909d80'", json!("\u{81}\u{8d}\u{8f}\u{90}\u{9d}€")),
        (r"ENUM('it''s', 'a\\b')", "2", json!(r"a\b")),
        ("ENUM('a')", "'other'", json!("")),
        ("LONGTEXT", "REPEAT('x', 70000)", json!("x".repeat(70_000))),
    ];
    cases.extend(match engine {
        Engine::MySql => vec![
            (
                "JSON",
                "JSON_ARRAY(DATE '2020-01-02', TIME '-25:00:01.5', TIMESTAMP '2020-01-02 03:04:05', 1.50, X'ff', 1e20)",
                json!([
                    "2020-01-02",
                    "-25:00:01.500000",
                    "2020-01-02 03:04:05.000000",
                    1.5,
                    "base64:type15:/w==",
                    1e20
                ]),
            ),
            (
                "JSON",
                "JSON_OBJECT('big', REPEAT('y', 70000), 'n', 70000, 'deep', JSON_ARRAY(JSON_OBJECT()))",
                json!({ "n": 70_000, "big": "y".repeat(70_000), "deep": [{}] }),
            ),
        ],
        _ => vec![
            ("UUID", "'123e4567-e89b-12d3-a456-426614174000'", json!("123e4567-e89b-12d3-a456-426614174000")),
            ("INET6", "'2001:db8::'", json!("2001:db8::")),
            ("INET4", "'10.1.0.0'", json!("10.1.0.0")),
            ("TEXT UNIQUE", "NULL", NONE),
        ],
    });
    let worker = check(
        engine,
        json!({ "decimal.handling.mode": "string", "database.connectionTimeZone": "Europe/Oslo" }),
        &cases,
    );
    assert_eq!(counter(&worker, "c", "values_nulled"), 0);
}

fn text_in_any_character_set_is_what_a_query_gives(engine: Engine) {
    const SAMPLE: &str = r"'a\\[~éßœЖωاשก中文かｶ丂〜−한აԱ€😀'";
    let sql = "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name <> 'binary'";
    let server = Database::shared(engine);
    let written: Vec<_> = server
        .sql("", sql)
        .lines()
        .map(|name| (format!("VARCHAR(40) CHARSET {name}"), format!("CONVERT({SAMPLE} USING {name})")))
        .collect();
    let expected = server.sql("", &written.iter().map(|(_, sql)| format!("SELECT {sql};")).collect::<String>());
    let cases: Vec<_> = written
        .iter()
        .zip(expected.lines())
        .map(|((ty, sql), text)| (ty.as_str(), sql.as_str(), json!(text)))
        .collect();
    assert!(cases.len() > 35);
    check(engine, json!({}), &cases);
}

/// Checks both the snapshot and the stream. The setting that the error names then lets the task continue.
fn a_value_that_cannot_be_represented_stops_the_task(engine: Engine) {
    let as_null = ("event.converting.failure.handling.mode", "warn");
    let cases = [
        (
            "BIGINT UNSIGNED",
            "18446744073709551615",
            ("bigint.unsigned.handling.mode", "precise"),
            json!("AP//////////"),
        ),
        ("DATE NOT NULL", "'2023-02-31'", as_null, NONE),
        ("DATETIME", "'2023-00-05 01:02:03'", as_null, NONE),
        ("VARCHAR(3) CHARSET cp1250", "X'81'", as_null, NONE),
        ("DATE NOT NULL, PRIMARY KEY (id, v)", "0", ("message.key.columns", ".*:id"), NONE),
    ];
    let db = Schema::shared(engine, "");
    let worker = ferrule(&[]).started();
    for (number, (ty, sql, (key, value), expected)) in cases.into_iter().enumerate() {
        db.sql(&format!("CREATE TABLE t{number} (id INT, v {ty})"));
        let table = db.table(&format!("t{number}"));
        let start =
            |name: &str| worker.create(name, db.source(json!({ "topic.prefix": name, "table.include.list": table })));
        let [stream, snapshot] = ["stream", "snapshot"].map(|name| format!("{name}{number}"));
        start(&stream);
        await_streaming(&worker, &stream);
        db.sql(&format!("SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO t{number} VALUES (1, {sql})"));
        start(&snapshot);
        for name in [stream, snapshot] {
            let trace = worker.await_failure(&name, &format!("{table}.v cannot be represented"));
            assert!(trace.contains(key), "{trace}");
            reconfigure(&worker, &name, json!({ key: value }));
            let event = await_events(&worker, &name, &format!("{name}.{table}"), 1).remove(0);
            assert_eq!(event["after"], json!({ "id": 1, "v": expected }), "{ty}");
            worker.on("DELETE", &name, "", NONE).expect(204);
        }
    }
}

#[test]
fn debeziums_values_can_be_asked_for_by_name() {
    let cases = [("DATE", "'0001-01-01'", json!(11_323)), ("BIGINT UNSIGNED", "18446744073709551615", json!(-1))];
    check(Engine::MySql, json!({ "enable.time.adjuster": true, "bigint.unsigned.handling.mode": "long" }), &cases);
    let cases = [("TIMESTAMP NOT NULL", "0", json!("1970-01-01T00:00:00Z")), ("DATE", "'2023-00-00'", NONE)];
    check(Engine::MySql, json!({ "errors.strict": false }), &cases);
}

/// MySQL gives such a user no other way to read the label.
#[test]
fn a_user_who_may_only_read_learns_a_label_from_a_row() {
    let db = Schema::shared(
        Engine::MySql,
        "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('😀', '😁', '😂'), s SET('a', '😀')); INSERT INTO t VALUES (1, 1, 1)",
    );
    let user = &db.name;
    db.sql(&format!(
        "CREATE USER {user} IDENTIFIED BY '{}'; GRANT SELECT, RELOAD, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",
        Database::PASSWORD
    ));
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "database.user": user })));
    await_streaming(&worker, "c");
    db.sql("INSERT INTO t VALUES (2, 2, 3)");
    await_events(&worker, "c", &db.topic("t"), 2);
    db.sql("BEGIN; INSERT INTO t VALUES (3, 3, 1); UPDATE t SET e = 1 WHERE id = 3; COMMIT");
    worker.await_failure("c", "Grant the user CREATE TEMPORARY TABLES");
    db.sql(&format!("GRANT CREATE TEMPORARY TABLES ON *.* TO {user}"));
    reconfigure(&worker, "c", json!({}));
    let events = await_events(&worker, "c", &db.topic("t"), 4);
    let values = events.iter().map(|event| ["e", "s"].map(|name| event["after"][name].as_str().unwrap()).join(" "));
    assert_eq!(Vec::from_iter(values), ["😀 a", "😁 a,😀", "😂 a", "😀 a"]);
}

#[test]
fn an_override_that_leaves_out_a_required_column_is_refused() {
    let db = Schema::shared(
        Engine::MySql,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO t VALUES (1, 2)",
    );
    let table = db.table("t");
    let query = json!({ "": table, format!(".{table}"): format!("SELECT id FROM {table}") });
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(prefixed("snapshot.select.statement.overrides", query)));
    worker.await_failure("c", "must select n, which cannot be null");
}

#[test]
fn a_hash_mask_holds_in_the_key_and_although_the_type_is_propagated() {
    let db = Schema::shared(Engine::MySql, "CREATE TABLE t (id VARCHAR(64) PRIMARY KEY); INSERT INTO t VALUES ('abc')");
    let worker = ferrule(&[]).started();
    let settings = json!({ "column.mask.hash.v2.SHA-256.with.salt.": ".*", "column.propagate.source.type": ".*" });
    worker.create("c", db.source(settings));
    let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(await_events(&worker, "c", &db.topic("t"), 1)[0]["after"]["id"], hash);
    assert_eq!(parsed(&worker.records(&db.topic("t"))[0]["key"])["id"], hash);
}
