//! A value is stored as it is, or its record is a bad record that names the column.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [
    a_value_that_would_change_is_a_bad_record,
    schema_evolution_widens_a_column,
    a_table_is_read_again_before_a_row_is_rejected,
    a_row_never_overwrites_one_with_another_key_and_its_values_stay_out_of_the_log,
    a_placeholder_needs_a_row_to_take_its_value_from,
    the_server_computes_only_its_generated_columns,
]);

/// A field's schema, and its value.
type Typed = (Value, Value);

fn plain(ty: &str, value: impl Into<Value>) -> Typed {
    (json!({ "type": ty }), value.into())
}

fn text(value: &str) -> Typed {
    plain("string", value)
}

fn logical(name: &str, ty: &str, value: impl Into<Value>) -> Typed {
    (json!({ "type": ty, "name": format!("io.debezium.{name}") }), value.into())
}

fn decimal(precision: u32, scale: u32, unscaled: i64) -> Typed {
    let parameters = json!({ "scale": scale.to_string(), "connect.decimal.precision": precision.to_string() });
    let schema = json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters });
    (schema, BASE64_STANDARD.encode(unscaled.to_be_bytes()).into())
}

fn record(id: usize, column: &str, (schema, value): Typed) -> (Value, Value) {
    let fields =
        [json!({ "field": "id", "type": "int32" }), merged(json!({ "field": column, "optional": true }), schema)];
    let value = json!({ "schema": { "type": "struct", "fields": fields }, "payload": { "id": id, column: value } });
    (typed(json!({ "id": id })), value)
}

impl Rig<'_> {
    /// Starts a sink that tolerates bad records, and upserts into a table that it may not alter.
    fn start_tolerant(&self) {
        let dead = format!("{}-dead", self.db.name);
        let tolerant =
            json!({ "errors.tolerance": "all", "errors.log.enable": true, "errors.deadletterqueue.topic.name": dead });
        self.start(JDBC_SINK, upserting(merged(tolerant, json!({ "schema.evolution": "none" }))));
    }
}

/// Each case is a column type, a value that it would alter, a value that it can hold, and that value's text.
fn misfits(engine: Engine) -> Vec<(&'static str, Typed, Typed, &'static str)> {
    let micros = |count: i64| logical("time.MicroTimestamp", "int64", count);
    let mut cases = vec![
        ("decimal(8,2)", decimal(10, 4, 49), decimal(10, 4, 12_500), "1.25"),
        ("decimal(8,2)", plain("double", 0.001), text("1.5"), "1.50"),
        ("int", plain("double", 1.5), plain("int64", 7), "7"),
        ("int", text("not-a-number"), text("7"), "7"),
        ("double precision", plain("int64", (1i64 << 53) + 1), plain("int64", 3), "3"),
        ("float4", plain("double", 0.123_456_789_012), plain("double", 0.1), "0.1"),
        ("varchar(3)", text("abc  "), text("é😀 "), "é😀 "),
        ("date", micros(1_000_000), micros(86_400_000_000), "1970-01-02"),
        ("date", text("today"), text("2020-02-29"), "2020-02-29"),
        (
            "time(0)",
            logical("time.MicroTime", "int64", 1),
            logical("time.MicroTime", "int64", 86_400_000_000i64),
            "24:00:00",
        ),
        ("time(6)", logical("time.NanoTime", "int64", 1), logical("time.NanoTime", "int64", 1000), "00:00:00.000001"),
        ("time(0)", text("2020-01-01 01:02:03"), logical("time.ZonedTime", "string", "24:00:00Z"), "24:00:00"),
    ];
    let decimals = |unscaled| {
        let (items, item) = decimal(10, 4, unscaled);
        (json!({ "type": "array", "items": items }), json!([item]))
    };
    cases.extend(match engine {
        Engine::Postgres => vec![
            ("zip", text("12345-6789"), text("12345"), "12345"),
            ("zip[]", text("{12345-6789}"), text("{12345}"), "{12345}"),
            ("positive", plain("int32", -1), plain("int32", 1), "1"),
            ("numeric(8,2)[]", decimals(49), decimals(12_500), "{1.25}"),
            ("numeric(8,2)[]", text("{{1},{0.001}}"), text("{{1},{2}}"), "{{1.00},{2.00}}"),
            ("money", decimal(10, 4, 49), decimal(10, 4, 0), "$0.00"),
            ("name", text(&"x".repeat(64)), text("x"), "x"),
            ("timestamp(0)", micros(500_000), micros(1_000_000), "1970-01-01 00:00:01"),
            ("timestamp", text("2020-01-01T00:00:00+02:00"), text("2020-01-01T00:00:00Z"), "2020-01-01 00:00:00"),
            ("interval(0)", logical("time.MicroDuration", "int64", 1), text("PT1S"), "00:00:01"),
            ("text", text("a\0b"), text("ab"), "ab"),
            ("float8", text("none"), plain("double", "NaN"), "NaN"),
        ],
        _ => vec![
            ("datetime", micros(500_000), micros(1_000_000), "1970-01-01 00:00:01"),
            ("datetime", plain("int32", 20_200_101), text("2020-01-01"), "2020-01-01 00:00:00"),
            ("enum('a','it''s')", text("A"), text("it's"), "it's"),
            ("enum('a','b')", plain("int32", 1), text("b"), "b"),
            ("year", plain("int32", 5), plain("int32", 2005), "2005"),
            ("binary(3)", plain("bytes", "YWI="), plain("bytes", "YWJj"), "abc"),
            ("float(7,2)", plain("double", 0.125), plain("double", f64::from(12_345.67f32)), "12345.67"),
            ("bit(8)", text("1"), plain("int32", 65), "A"),
            ("double(7,2)", plain("double", 0.125), plain("double", 0.25), "0.25"),
            ("double", plain("double", "NaN"), plain("double", 2.5), "2.5"),
        ],
    });
    if engine == Engine::MySql {
        cases.push((
            "json",
            text("[0.12345678901234567890]"),
            text(r#"["\"0.12345678901234567890"]"#),
            r#"["\"0.12345678901234567890"]"#,
        ));
    }
    cases
}

fn a_value_that_would_change_is_a_bad_record(engine: Engine) {
    let cases = misfits(engine);
    let domains = "CREATE DOMAIN zip AS varchar(5); CREATE DOMAIN positive AS int CHECK (VALUE > 0);";
    let columns = String::from_iter(cases.iter().enumerate().map(|(at, (ty, ..))| format!(", c{at}_ {ty}")));
    let script = format!(
        "{} CREATE TABLE t (id INT PRIMARY KEY{columns})",
        if engine == Engine::Postgres { domains } else { "" }
    );
    let rig = Rig::new(Database::shared(engine), &script);
    let records = cases.iter().enumerate().flat_map(|(at, (_, bad, good, _))| {
        [record(at + 100, &format!("c{at}_"), bad.clone()), record(at, &format!("c{at}_"), good.clone())]
    });
    rig.send(&Vec::from_iter(records));
    rig.start_tolerant();
    rig.await_offset(2 * cases.len() as u64);
    let log = rig.worker.log();
    let stored =
        rig.db.sql(&String::from_iter((0..cases.len()).map(|at| format!("SELECT c{at}_ FROM t WHERE id = {at};"))));
    assert_eq!(Vec::from_iter(stored.lines()), Vec::from_iter(cases.iter().map(|case| case.3)));
    assert_eq!(rig.db.sql("SELECT id FROM t WHERE id >= 100"), "");
    for at in 0..cases.len() {
        assert!(log.contains(&format!("c{at}_")), "no error names c{at}_: {log}");
    }
    assert!(!log.contains("not-a-number") && !log.contains("12345-6789"), "{log}");
}

fn schema_evolution_widens_a_column(engine: Engine) {
    let moment = if engine == Engine::Postgres { "timestamp" } else { "datetime" };
    let rig = Rig::new(
        Database::shared(engine),
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(8,2) NOT NULL DEFAULT 7, n INT, at {moment}(0), code VARCHAR(2))"
        ),
    );
    let labels = |allowed: &str, value: &str| {
        (
            json!({ "type": "string", "name": "io.debezium.data.Enum", "parameters": { "allowed": allowed } }),
            json!(value),
        )
    };
    let source_column = json!({ "__debezium.source.column.type": "VARCHAR", "__debezium.source.column.length": "4" });
    rig.send(&[
        record(1, "price", decimal(8, 2, 99_999_999)),
        record(2, "price", decimal(6, 4, 49)),
        record(3, "n", plain("int64", 1i64 << 40)),
        record(4, "at", logical("time.MicroTimestamp", "int64", 1)),
        record(5, "code", (json!({ "type": "string", "parameters": source_column }), json!("abcd"))),
        record(6, "size", labels("s,it's", "it's")),
        record(7, "size", labels(r"s,it's,a\,b", "a,b")),
        record(8, "code", text("no declared length")),
    ]);
    rig.start(JDBC_SINK, upserting(json!({})));
    rig.worker.await_failure(&rig.db.name, "too long");
    rig.db.await_rows(
        "SELECT price FROM t WHERE id < 4 ORDER BY id; SELECT max(n), max(at), max(code) FROM t; SELECT size FROM t WHERE id > 5 ORDER BY id",
        "999999.9900;0.0049;7.0000;1099511627776|1970-01-01 00:00:00.000001|abcd;it's;a,b",
    );
}

fn a_table_is_read_again_before_a_row_is_rejected(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    let large = |id| record(id, "n", plain("int64", 1i64 << 40));
    rig.send(&[large(1)]);
    rig.start_tolerant();
    wait_eq(|| rig.counter("bad_records"), 1);
    rig.db.sql(if engine == Engine::Postgres {
        "ALTER TABLE t ALTER n TYPE bigint"
    } else {
        "ALTER TABLE t MODIFY n bigint"
    });
    rig.send(&[large(2)]);
    rig.db.await_rows("SELECT * FROM t", "2|1099511627776");
}

fn a_row_never_overwrites_one_with_another_key_and_its_values_stay_out_of_the_log(engine: Engine) {
    let rig = Rig::new(Database::shared(engine), "CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, mail VARCHAR(40) UNIQUE)");
    let key = |id: &str| typed(json!({ "id": id }));
    let user = |id: &str, mail: &str| (key(id), typed(json!({ "id": id, "mail": mail })));
    rig.send(&[
        user("a", "alice@x"),
        user("b", "alice@x"),
        user("c", "carol@x"),
        user("c", "alice@x"),
        user("A", "other@x"),
        (key("A"), NONE),
    ]);
    rig.start_tolerant();
    rig.await_offset(6);
    rig.db.await_rows("SELECT * FROM t ORDER BY id", "a|alice@x;c|carol@x");
    // In MySQL's default collation, the keys A and a are equal.
    assert_eq!(rig.counter("bad_records"), if engine == Engine::Postgres { 2 } else { 3 });
    assert!(!rig.worker.log().contains("alice"), "{}", rig.worker.log());
}

fn a_placeholder_needs_a_row_to_take_its_value_from(engine: Engine) {
    const UNCHANGED: &str = "__debezium_unavailable_value";
    let rig = Rig::new(Database::shared(engine), "");
    rig.send(&[row(1, "large"), row(1, UNCHANGED), row(2, UNCHANGED), tombstone(2), row(3, UNCHANGED)]);
    rig.start(JDBC_SINK, upserting(json!({})));
    assert!(rig.worker.await_failure(&rig.db.name, "REPLICA IDENTITY FULL").contains("offset 4"));
    rig.db.await_rows("SELECT * FROM t", "1|large");
    reconfigure(&rig.worker, &rig.db.name, json!({ "errors.strict": false }));
    rig.db.await_rows("SELECT * FROM t ORDER BY id", "1|large;3|NULL");
}

fn the_server_computes_only_its_generated_columns(engine: Engine) {
    let (key, number) = match engine {
        Engine::Postgres => ("GENERATED ALWAYS AS IDENTITY", "GENERATED ALWAYS AS IDENTITY"),
        _ => ("AUTO_INCREMENT", ""),
    };
    let columns =
        format!("id INT {key} PRIMARY KEY, n INT {number}, name TEXT, twice INT GENERATED ALWAYS AS (n * 2) STORED");
    let rig = Rig::new(Database::shared(engine), &format!("CREATE TABLE t ({columns})"));
    let change = |id: i32, name: &str| {
        (typed(json!({ "id": id })), typed(json!({ "id": id, "n": 5, "name": name, "twice": 10 })))
    };
    rig.send(&[change(0, "a"), change(7, "b"), change(7, "c")]);
    rig.start(JDBC_SINK, upserting(json!({})));
    rig.db.await_rows("SELECT * FROM t ORDER BY id", "0|5|a|10;7|5|c|10");
    reconfigure(&rig.worker, &rig.db.name, json!({ "insert.mode": "update" }));
    rig.send(&[change(7, "d")]);
    rig.db.await_rows("SELECT name FROM t WHERE id = 7", "d");
}

#[test]
fn confluents_class_writes_null_as_null() {
    let rig = Rig::new(Database::shared(Engine::Postgres), "");
    rig.send(&[record(1, "state", (json!({ "type": "string", "default": "active" }), NONE))]);
    rig.start(CONFLUENT_SINK, json!({ "auto.create": true }));
    rig.db.await_rows("SELECT * FROM t", "1|NULL");
}

#[test]
fn a_truncate_empties_unasked_only_a_table_of_the_topics_own() {
    let rig = Rig::new(Database::shared(Engine::Postgres), "");
    let name = &rig.db.name;
    let envelope = json!({ "type": "struct", "name": "t.Envelope", "fields": [{ "field": "op", "type": "string" }] });
    rig.send(&[row(1, "a"), (NONE, json!({ "schema": envelope, "payload": { "op": "t" } })), row(2, "b")]);
    rig.start(JDBC_SINK, upserting(json!({})));
    rig.worker.await_failure(name, "Set truncate.enabled");
    rig.worker.create(&format!("{name}-own"), rig.db.sink(JDBC_SINK, name, upserting(json!({}))));
    rig.db.await_rows(&format!("SELECT id FROM t; SELECT id FROM {name}"), "1;2");
}

#[test]
fn a_truncate_does_not_empty_unasked_a_table_that_several_partitions_fill() {
    let db = Schema::shared(Engine::Postgres, "");
    let name = &db.name;
    let kafka = Kafka::shared();
    kafka.create_topic(name, 2);
    let worker = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
    worker.create(name, db.sink(JDBC_SINK, name, upserting(json!({ "tasks.max": 2 }))));
    kafka.produce(name, 1, &[row(1, "newer than the truncate")]);
    db.await_rows(&format!("SELECT id FROM {name}"), "1");

    let envelope = json!({ "type": "struct", "name": "t.Envelope", "fields": [{ "field": "op", "type": "string" }] });
    kafka.produce(name, 0, &[(NONE, json!({ "schema": envelope, "payload": { "op": "t" } }))]);
    worker.await_log("its topic has several partitions");
    db.await_rows(&format!("SELECT id FROM {name}"), "1");
    reconfigure(&worker, name, json!({ "truncate.enabled": true }));
    db.await_rows(&format!("SELECT count(*) FROM {name}"), "0");
}
