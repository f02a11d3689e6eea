//! A table definition that the connector derives from DDL must equal the server's.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [
    a_followed_definition_equals_the_servers,
    ddl_is_followed_while_the_connector_is_down,
    a_table_that_the_history_lacks_is_read_from_the_server,
]);

/// Each script leaves a table `@` that accepts a row of defaults.
const SCRIPTS: &[&str] = &[
    "CREATE TABLE @ (a INT DEFAULT 1, b TEXT); ALTER TABLE @ CHANGE a b INT DEFAULT 2, CHANGE b a VARCHAR(3) DEFAULT 'é'",
    r#"SET sql_mode = 'ANSI_QUOTES'; CREATE TABLE "@" ("a ""b" INT DEFAULT 1); ALTER TABLE "@" ADD "select" INT DEFAULT 2 FIRST"#,
    "CREATE TABLE @ (a REAL DEFAULT 1.23456789012, b VARCHAR(3) CHARACTER SET binary DEFAULT 'x', c CHAR(2) UNICODE DEFAULT 'é', d CHAR(2) ASCII DEFAULT 'é', e CHAR(2) BYTE DEFAULT 'y')",
    "SET sql_mode = 'REAL_AS_FLOAT'; CREATE TABLE @ (a REAL DEFAULT 0.5, b FLOAT4 DEFAULT -1e-2, c DECIMAL(4,1) DEFAULT 1.25, d INT DEFAULT '2.5')",
    r"CREATE TABLE @ (a ENUM('it\'s', 'a\\b ', 'c,d') DEFAULT 'IT''S', b VARCHAR(9) DEFAULT 'a\tb' 'c', c VARCHAR(3) DEFAULT _latin1 'x', d BINARY(3) DEFAULT 0x6162, e BIT(4) DEFAULT 5)",
    r"SET sql_mode = 'NO_BACKSLASH_ESCAPES'; CREATE TABLE @ (a VARCHAR(9) DEFAULT 'a\', b INT DEFAULT 1)",
    "CREATE TABLE @ (a BOOLEAN DEFAULT 2, b DATE DEFAULT '69-1-2', c DATE NOT NULL DEFAULT '0001-01-01', d ENUM('?!', '😀', 'é') DEFAULT '😀', e SET('a😀', 'b') DEFAULT 'a😀,b', f VARCHAR(2) DEFAULT '😀')",
    "SET NAMES latin1; CREATE TABLE @ (`é` VARCHAR(9) DEFAULT 'ü')",
    "SET time_zone = '+05:00'; CREATE TABLE @ (a TIMESTAMP NULL DEFAULT '2020-01-01 05:00:00', b TIME(1) DEFAULT '-1:2:3.5', c DATETIME DEFAULT '2020-1-2', d YEAR DEFAULT 70)",
    "CREATE TABLE @ (a INT NOT NULL DEFAULT 1, b INT DEFAULT 2, PRIMARY KEY (a, b)); ALTER TABLE @ MODIFY b BIGINT DEFAULT 3, RENAME COLUMN a TO c",
    "CREATE TABLE @ (a INT PRIMARY KEY DEFAULT 1, b INT DEFAULT 2); DROP INDEX `PRIMARY` ON @; ALTER TABLE @ DROP a, ADD a VARCHAR(2) DEFAULT 'x'",
    "CREATE TABLE @_p (id INT PRIMARY KEY); CREATE TABLE @ (a INT); ALTER TABLE @ ADD b INT NULL REFERENCES @_p (id) ON DELETE SET NULL FIRST, ADD FOREIGN KEY (a) REFERENCES @_p (id)",
    "CREATE TABLE @ (a INT DEFAULT 1) PARTITION BY RANGE (a) (PARTITION p1 VALUES LESS THAN (0), PARTITION p2 VALUES LESS THAN (1), PARTITION p3 VALUES LESS THAN MAXVALUE); \
     ALTER TABLE @ DROP PARTITION p1, p2; ALTER TABLE @ ADD b INT DEFAULT 2 REMOVE PARTITIONING; ALTER TABLE @ ORDER BY b, a; /*!40000 ALTER TABLE @ DISABLE KEYS */",
    "CREATE TABLE @ (a INT DEFAULT 1); CREATE TABLE IF NOT EXISTS @ (other TEXT); CREATE TEMPORARY TABLE @ (b INT); ALTER TABLE @ ADD c INT; DROP TABLE @",
    "CREATE DATABASE @_elsewhere CHARSET cp1251; CREATE TABLE @_elsewhere.t (a VARCHAR(3) DEFAULT 'Да'); RENAME TABLE @_elsewhere.t TO @; DROP DATABASE @_elsewhere",
    "CREATE TABLE @ (a TEXT, b VARCHAR(3) DEFAULT 'é', c BLOB) COLLATE latin1_bin; ALTER TABLE @ ADD d VARCHAR(3) DEFAULT 'é', CONVERT TO CHARSET utf16; ALTER TABLE @ ADD e CHAR DEFAULT 'é'",
];

/// Generates `ALTER` statements with several clauses each, and tracks which columns exist.
fn random_alterations(random: &mut fastrand::Rng) -> String {
    const TYPES: [&str; 4] = [
        "INT DEFAULT 7",
        "VARCHAR(9) CHARSET latin1 DEFAULT '8'",
        "DECIMAL(5,1) DEFAULT 9",
        "BIGINT UNSIGNED NOT NULL DEFAULT 6",
    ];
    let mut script = "CREATE TABLE @ (anchor INT, c0 INT, c1 INT);".to_owned();
    let mut columns = vec![0, 1];
    let mut next = 2;
    for _ in 0..6 {
        random.shuffle(&mut columns);
        let mut untouched = std::mem::take(&mut columns);
        let mut named = vec!["anchor".to_owned()];
        let mut clauses = Vec::new();
        for _ in 0..random.usize(1..5) {
            let ty = TYPES[random.usize(..4)];
            let place = [String::new(), "FIRST".into(), format!("AFTER {}", named[random.usize(..named.len())])];
            let place = &place[random.usize(..3)];
            let verb = random.u8(..5);
            let (clause, left) = match (verb, untouched.pop_if(|_| verb < 3)) {
                (0, Some(old)) => (format!("DROP c{old}"), None),
                (1, Some(old)) => (format!("MODIFY c{old} {ty} {place}"), Some(old)),
                (2, Some(old)) => (format!("CHANGE c{old} c{next} {ty} {place}"), Some(next)),
                _ => (format!("ADD c{next} {ty} {place}"), Some(next)),
            };
            clauses.push(clause);
            named.extend(left.map(|left| format!("c{left}")));
            columns.extend(left);
            next += 1;
        }
        columns.append(&mut untouched);
        script += &format!("ALTER TABLE @ {};", clauses.join(", "));
    }
    script
}

/// Only a connector that has read the DDL in the binlog can know a former name, or what the older rows got.
fn without_history(mut fields: Value) -> Value {
    for field in fields.as_array_mut().into_iter().flatten() {
        let Some(parameters) = field.get_mut("parameters").and_then(Value::as_object_mut) else { continue };
        parameters.shift_remove("__ferrule.former.names");
        parameters.shift_remove("__ferrule.initial.value");
        if parameters.is_empty() {
            field.as_object_mut().unwrap().shift_remove("parameters");
        }
    }
    fields
}

fn a_followed_definition_equals_the_servers(engine: Engine) {
    let db = Schema::shared(engine, "");
    let worker = ferrule(&[]).started();
    let mut random = fastrand::Rng::with_seed(5);
    worker.create(
        "stream",
        db.source(merged(json_converters(true), json!({ "unlogged.changes.handling.mode": "skip" }))),
    );
    await_streaming(&worker, "stream");
    let mut scripts: Vec<_> = SCRIPTS.iter().map(ToString::to_string).collect();
    scripts.extend((0..12).map(|_| random_alterations(&mut random)));
    scripts.push(match engine {
        Engine::MySql => "SET sql_generate_invisible_primary_key = 1; CREATE TABLE @ (a INT DEFAULT 1, b INT INVISIBLE, INDEX ((a + 1)))".into(),
        _ => "CREATE OR REPLACE TABLE @ (a INT); SET STATEMENT lock_wait_timeout = 9 FOR ALTER ONLINE TABLE @ NOWAIT ADD IF NOT EXISTS a TEXT, ADD COLUMN IF NOT EXISTS b JSON, DROP IF EXISTS c; \
              ALTER TABLE @ MODIFY b INT DEFAULT 1".into(),
    });
    let table = |number: usize| format!("{}_{number}", db.name);
    for (number, script) in scripts.iter().enumerate() {
        db.sql(&format!("{}; INSERT INTO @ VALUES ()", script.trim_end_matches(';')).replace('@', &table(number)));
    }
    worker.create(
        "snapshot",
        db.source(merged(json_converters(true), json!({ "topic.prefix": "fresh", "snapshot.mode": "initial_only" }))),
    );
    for (number, script) in scripts.iter().enumerate() {
        let [streamed, read] =
            [("stream", db.topic(&table(number))), ("snapshot", format!("fresh.{}.{}", db.name, table(number)))].map(
                |(connector, topic)| {
                    let event = await_events(&worker, connector, &topic, 1).remove(0);
                    let key = parsed(&worker.records(&topic)[0]["key"]);
                    [&event["schema"]["fields"][1]["fields"], &event["payload"]["after"], &key["schema"]["fields"]]
                        .map(|part| without_history(part.clone()).to_string())
                },
            );
        assert_eq!(streamed, read, "{script}");
    }
    assert!(!worker.log().contains(&format!("the definition of {}.", db.name)), "{}", worker.log());
    let changes = events(&worker, &db.name);
    assert!(changes.iter().all(|change| [json!(""), json!(db.name)].contains(&change["payload"]["databaseName"])));
}

fn ddl_is_followed_while_the_connector_is_down(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY, a INT)");
    let mut worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({})));
    await_streaming(&worker, "c");
    db.sql("ALTER TABLE t RENAME COLUMN a TO b; INSERT INTO t VALUES (1, 1)");
    await_events(&worker, "c", &db.topic("t"), 1);
    assert!(worker.terminate().success());
    db.sql("INSERT INTO t VALUES (2, 2); ALTER TABLE t ADD c INT FIRST; INSERT INTO t VALUES (3, 3, 3); ALTER TABLE t DROP b; INSERT INTO t VALUES (4, 4); DROP TABLE t");
    worker.start();
    let rows: Vec<_> =
        await_events(&worker, "c", &db.topic("t"), 4).iter().map(|event| event["after"].to_string()).collect();
    assert_eq!(rows, [r#"{"id":1,"b":1}"#, r#"{"id":2,"b":2}"#, r#"{"c":3,"id":3,"b":3}"#, r#"{"c":4,"id":4}"#]);
}

fn a_table_that_the_history_lacks_is_read_from_the_server(engine: Engine) {
    let db =
        Schema::shared(engine, "CREATE TABLE t (id INT); CREATE TABLE late (id INT); CREATE TABLE unsure (id INT)");
    let worker = ferrule(&[]).started();
    worker.create(
        "c",
        db.source(
            json!({ "table.include.list": r".*\.t", "schema.history.internal.store.only.captured.tables.ddl": true }),
        ),
    );
    await_streaming(&worker, "c");
    reconfigure(&worker, "c", json!({ "table.include.list": ".*" }));
    db.sql("BEGIN; INSERT INTO t VALUES (1); INSERT INTO late VALUES (2); INSERT INTO t VALUES (3); COMMIT");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 2)), "c1 c3");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("late"), 1)), "c2");

    stop(&worker, "c");
    db.sql("INSERT INTO unsure VALUES (4); ALTER TABLE unsure RENAME COLUMN id TO other");
    worker.order("c", "resume");
    worker.await_failure("c", "unsure cannot be decoded for certain: its definition is not in the history, and DDL at");
    assert_eq!(events(&worker, &db.topic("unsure")), [NONE; 0]);
}
