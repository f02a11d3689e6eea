//! A source's table changes, and its copy follows or says what to run.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_postgres Postgres, on_mysql MySql, on_mariadb MariaDb] [
    a_dropped_not_null_and_a_dropped_column_are_followed,
    a_rename_that_the_log_shows_is_followed,
    older_rows_get_what_the_source_gave_them_in_an_added_column,
    a_renamed_column_stops_the_sink_until_the_statement_is_run,
    without_evolution_each_stop_has_the_statement_that_recovers,
]);

const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9) NOT NULL, n SMALLINT NOT NULL, note TEXT NOT NULL)";

/// Copies one table from MySQL, whose events say which columns are required.
struct Copy {
    source: Schema<'static>,
    target: Schema<'static>,
    worker: Worker,
}

impl Copy {
    fn start(engine: Engine, target_script: &str, more: Value) -> Self {
        Self::with_source(engine, json!({}), target_script, more)
    }

    fn with_source(engine: Engine, of_source: Value, target_script: &str, more: Value) -> Self {
        let source = Schema::shared(Engine::MySql, &format!("{TABLE}; INSERT INTO t VALUES (1, 'a', 1, 'x')"));
        let target = Schema::shared(engine, target_script);
        let worker = ferrule(&[]).started();
        worker.create("source", source.source(merged(json_converters(true), of_source)));
        let settings = upserting(merged(json!({ "table.name.format": "t" }), more));
        worker.create("sink", target.sink(JDBC_SINK, &source.topic("t"), settings));
        wait_eq(|| worker.progress("sink")["counters"]["records_written"].take(), 1);
        await_streaming(&worker, "source");
        Self { source, target, worker }
    }

    /// Runs the statement that follows these words in the sink's error, and restarts the sink.
    fn follow_advice(&self, words: &str) {
        let trace = self.worker.await_failure("sink", words);
        let statement = trace.split(words).nth(1).unwrap().lines().next().unwrap();
        self.target.sql(statement);
        self.worker.on("POST", "sink", "/tasks/0/restart", NONE).expect(204);
    }
}

fn a_dropped_not_null_and_a_dropped_column_are_followed(engine: Engine) {
    let copy = Copy::start(engine, "", json!({}));
    copy.source.sql("ALTER TABLE t MODIFY name VARCHAR(9) NULL; INSERT INTO t VALUES (2, NULL, 2, 'y')");
    copy.source.sql("ALTER TABLE t DROP note; INSERT INTO t VALUES (3, 'c', 3); UPDATE t SET n = 9 WHERE id = 1");
    let rows = "SELECT id, coalesce(name, '-'), n, coalesce(note, '-') FROM t ORDER BY id";
    copy.target.await_rows(rows, "1|a|9|x;2|-|2|y;3|c|3|-");
    assert!(
        copy.target.server.try_sql(&copy.target.name, "INSERT INTO t (id) VALUES (4)").is_err(),
        "n stays NOT NULL"
    );
}

/// The source and the copy are on the same server here.
fn older_rows_get_what_the_source_gave_them_in_an_added_column(engine: Engine) {
    let source = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let target = Schema::shared(engine, "");
    let worker = ferrule(&[]).started();
    worker.create("source", source.source(json_converters(true)));
    worker.create("sink", target.sink(JDBC_SINK, &source.topic("t"), upserting(json!({ "table.name.format": "t" }))));
    wait_eq(|| worker.progress("sink")["counters"]["records_written"].take(), 1);
    await_streaming(&worker, "source");
    let (own, random) = match engine {
        Engine::Postgres => (
            "ADD e timestamptz DEFAULT now(), ADD f timestamp(3) NOT NULL DEFAULT now(), ADD g int[] DEFAULT '{1,2}', ADD h text DEFAULT 'x,\"y'",
            "random()",
        ),
        _ => (
            "ADD e TIMESTAMP(6) NULL DEFAULT NOW(6), ADD f DATETIME(3) NOT NULL DEFAULT NOW(3), ADD g ENUM('p', 'q') NOT NULL, ADD h TEXT DEFAULT ('x')",
            "(id + 1)",
        ),
    };
    let zone = if engine == Engine::Postgres { "" } else { "SET time_zone = '+05:30';" };
    source.sql(&format!(
        "{zone} ALTER TABLE t ADD a INT DEFAULT 7, ADD b INT NOT NULL DEFAULT 8, ADD c INT, ADD d DECIMAL(5, 2) DEFAULT 1.5, {own};
        ALTER TABLE t ALTER b DROP DEFAULT; ALTER TABLE t ALTER c SET DEFAULT 9; ALTER TABLE t ALTER d SET DEFAULT 2;
        INSERT INTO t (id, b) VALUES (2, 0)"
    ));
    let rows = "SELECT id, a, b, coalesce(c, -1), d, e, CAST(f AS TIME(6)), g, h FROM t ORDER BY id";
    target.await_rows("SELECT count(*) FROM t", "2");
    assert_eq!(target.sql(rows), source.sql(rows));

    source.sql(&format!("ALTER TABLE t ADD own FLOAT DEFAULT {random}; INSERT INTO t (id, b) VALUES (3, 0)"));
    worker.await_failure("sink", "has no column own, and its rows have no value for that");
}

fn a_rename_that_the_log_shows_is_followed(engine: Engine) {
    let copy = Copy::start(engine, "", json!({}));
    stop(&copy.worker, "sink");
    copy.source.sql("INSERT INTO t VALUES (2, 'b', 2, 'y'); ALTER TABLE t CHANGE name label VARCHAR(9) NOT NULL");
    copy.source.sql("ALTER TABLE t RENAME COLUMN label TO title; INSERT INTO t VALUES (3, 'c', 3, 'z')");
    copy.source.sql("ALTER TABLE t CHANGE id k INT; DELETE FROM t WHERE k = 2; INSERT INTO t VALUES (4, 'd', 4, 'w')");
    await_events(&copy.worker, "source", &copy.source.topic("t"), 6);
    copy.worker.order("sink", "resume");
    copy.target.await_rows("SELECT k, title, n, note FROM t ORDER BY k", "1|a|1|x;3|c|3|z;4|d|4|w");

    copy.source
        .sql("ALTER TABLE t RENAME COLUMN note TO old, ADD note TEXT; INSERT INTO t VALUES (5, 'e', 5, 'v', 'u')");
    copy.follow_advice("To follow that, run: ");
    copy.target.await_rows("SELECT old, coalesce(note, '-') FROM t WHERE k > 3 ORDER BY k", "w|-;v|u");
}

fn a_renamed_column_stops_the_sink_until_the_statement_is_run(engine: Engine) {
    // This source's events do not tell of a rename, just as Debezium's and those from PostgreSQL do not.
    let copy = Copy::with_source(engine, json!({ "errors.strict": false }), "", json!({}));
    stop(&copy.worker, "sink");
    copy.source.sql("INSERT INTO t VALUES (2, 'b', 2, 'y'); ALTER TABLE t CHANGE name title VARCHAR(9) NULL");
    copy.source.sql("INSERT INTO t VALUES (3, 'c', 3, 'z'); ALTER TABLE t CHANGE id k INT; DELETE FROM t WHERE k = 2");
    copy.source.sql("INSERT INTO t VALUES (4, 'd', 4, 'w')");
    await_events(&copy.worker, "source", &copy.source.topic("t"), 6);
    copy.worker.order("sink", "resume");
    copy.follow_advice("If the column was renamed, run: ");
    copy.worker.await_failure("sink", "has no column k");
    copy.follow_advice("If the column was renamed, run: ");
    copy.target.await_rows("SELECT * FROM t ORDER BY k", "1|a|1|x;3|c|3|z;4|d|4|w");

    copy.source.sql("ALTER TABLE t DROP note, ADD other TEXT; INSERT INTO t VALUES (5, 'e', 5, 'v')");
    copy.follow_advice("If it is a new one, run: ");
    copy.target.await_rows("SELECT k, coalesce(note, other) FROM t WHERE k > 3 ORDER BY k", "4|w;5|v");
}

fn without_evolution_each_stop_has_the_statement_that_recovers(engine: Engine) {
    let copy = Copy::start(engine, TABLE, json!({ "schema.evolution": "none" }));
    let changes = [
        ("MODIFY n BIGINT NOT NULL", "'b', 5000000000, 'y'", "To widen the column, run: "),
        ("MODIFY name VARCHAR(9) NULL", "NULL, 3, 'z'", "To let the column be null, run: "),
        ("ADD more INT", "'d', 4, 'w', 4", ", or run: "),
        ("ADD most INT NOT NULL DEFAULT (id + 1)", "'e', 5, 'v', 5, 5", "To leave it null in them, run: "),
        ("RENAME COLUMN more TO extra", "'e', 5, 'v', 0, 0", "To follow that, run: "),
        ("DROP note", "'f', 6, 6, 6", "To let the column be null, run: "),
    ];
    for (id, (change, values, words)) in (2..).zip(changes) {
        copy.source.sql(&format!("ALTER TABLE t {change}; INSERT INTO t VALUES ({id}, {values})"));
        copy.follow_advice(words);
        copy.target.await_rows("SELECT count(*) FROM t", &id.to_string());
    }
    copy.target
        .await_rows("SELECT max(n), count(name), count(note), sum(extra), sum(most) FROM t", "5000000000|6|6|15|11");
}
