//! Values that Debezium gets wrong, or that no comparison covers. Snapshot and stream must both give the right one.

use crate::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [a_value_is_what_the_database_holds, text_in_any_character_set_is_what_a_query_gives]);

/// Each case is a type, a value in SQL, and what events must have. Returns the worker.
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
        ("TIMESTAMP NOT NULL", "0", json!("1970-01-01T00:00:00Z")),
        ("DATETIME", "'1582-10-10 00:00:00'", json!(-12_219_724_800_000i64)),
        ("DATE", "'2023-02-31'", NONE),
        ("DATE NOT NULL DEFAULT '1970-01-03'", "'2023-00-00'", json!(2)),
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
    assert_eq!(counter(&worker, "c", "values_nulled"), 2);
    worker.await_log("the calendar has no such date");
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

#[test]
fn a_value_that_cannot_be_null_or_represented_stops_the_task() {
    let db = Schema::shared(
        Engine::MySql,
        "SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t (day DATE NOT NULL); INSERT INTO t VALUES ('2023-02-31')",
    );
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({})));
    worker.await_failure("c", "t.day cannot be represented: the calendar has no such date");
}

#[test]
fn a_hash_mask_holds_although_the_type_is_propagated_and_validation_warns_of_a_masked_key() {
    let db = Schema::shared(Engine::MySql, "CREATE TABLE t (id VARCHAR(8) PRIMARY KEY); INSERT INTO t VALUES ('abc')");
    let (worker, settings) = (
        ferrule(&[]).started(),
        json!({ "column.mask.hash.v2.SHA-256.with.salt.": ".*", "column.propagate.source.type": ".*" }),
    );
    assert_eq!(objections(&worker, db.source(settings.clone())), "");
    worker.await_log("t.id is masked, but it is part of the key");
    worker.create("c", db.source(settings));
    assert_eq!(await_events(&worker, "c", &db.topic("t"), 1)[0]["after"]["id"], "ba7816bf");
}
