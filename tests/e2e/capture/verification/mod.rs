//! `ferrule verify`: a source's tables are compared with their copies, and repaired.

mod lifecycle;
mod pipelines;

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::databases::*;
use crate::support::*;

on_engines!([from_postgres Postgres, from_mysql MySql, from_mariadb MariaDb] [
    planted_differences_are_found_under_writes_and_repaired,
]);
on_engines!([from_postgres Postgres, from_mysql MySql] [rows_with_any_kind_of_key_are_found_and_repaired]);

const ROUTE: &str = "/ferrule/v1/connectors/sink/verification";

/// A connector `source`, and a connector `sink` that copies each of its tables under the same name.
pub struct Copy {
    source: Schema<'static>,
    target: Schema<'static>,
    worker: Worker,
}

impl Copy {
    fn start(engines: [Engine; 2], worker: Worker, script: &str, of_source: Value, of_sink: Value) -> Self {
        let source = Schema::shared(engines[0], script);
        let target = Schema::shared(engines[1], "");
        worker.create("source", source.source(merged(json_converters(true), of_source)));
        await_streaming(&worker, "source");
        let names = json!({
            "topics.regex": format!(r"{}\..+", source.name), "transforms": "name",
            "transforms.name.type": "org.apache.kafka.connect.transforms.RegexRouter",
            "transforms.name.regex": r".*\.(.*)", "transforms.name.replacement": "$1",
        });
        let mut config = target.sink(JDBC_SINK, "", upserting(merged(names, of_sink)));
        config.as_object_mut().unwrap().remove("topics");
        worker.create("sink", config);
        Self { source, target, worker }
    }

    /// Copies from MySQL to PostgreSQL, on embedded topics.
    fn plain(script: &str, of_source: Value, of_sink: Value) -> Self {
        Self::start([Engine::MySql, Engine::Postgres], ferrule(&[]).started(), script, of_source, of_sink)
    }

    #[track_caller]
    fn verify(&self, arguments: &str, code: i32) -> Value {
        verify(&self.worker, &format!("source sink {arguments}"), code)
    }
}

/// The shared server has a limited number of slots.
impl Drop for Copy {
    fn drop(&mut self) {
        if self.source.server.engine == Engine::Postgres && !std::thread::panicking() {
            self.worker.kill();
            let slots = "pg_replication_slots WHERE database = current_database()";
            let drop_slots = format!("SELECT pg_drop_replication_slot(slot_name) FROM {slots}");
            wait_until("the slot's end", || self.source.server.try_sql(&self.source.name, &drop_slots).is_ok());
        }
    }
}

/// Returns the report, or the error's text if the command has printed none.
#[track_caller]
pub fn verify(worker: &Worker, arguments: &str, code: i32) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.args(["verify", "--json"]).args(arguments.split_whitespace()).env("FERRULE_URL", worker.id());
    let output = command.output().unwrap();
    let [printed, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{printed}{error}");
    serde_json::from_str(&printed).unwrap_or(error.into())
}

/// Describes each difference by its kind, its key's values and its details, as in `different 7 name`.
fn differences(report: &Value) -> BTreeSet<String> {
    let describe = |difference: &Value| {
        let key = difference["key"].as_object().unwrap().values();
        let words = [&difference["kind"]].into_iter().chain(key).chain(difference["details"].as_array().unwrap());
        Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
    };
    report["differences"].as_array().unwrap().iter().map(describe).collect()
}

fn set<const N: usize>(texts: [&str; N]) -> BTreeSet<String> {
    texts.map(String::from).into()
}

fn orders(rows: u32) -> String {
    format!(
        "CREATE TABLE orders (id int PRIMARY KEY, name varchar(20) NOT NULL, n int);
         INSERT INTO orders SELECT n, concat('order ', n), 0 FROM {} WHERE n <= {rows};",
        numbers()
    )
}

fn other_engine(engine: Engine) -> Engine {
    if engine == Engine::MySql { Engine::Postgres } else { Engine::MySql }
}

fn planted_differences_are_found_under_writes_and_repaired(engine: Engine) {
    let worker = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    let copy = Copy::start([engine, other_engine(engine)], worker, &orders(10_000), json!({}), json!({}));
    assert_eq!(copy.verify("", 0)["counts"]["rows"], 10_000);

    // The differences are planted in odd rows, and the writes go to even ones.
    let planted = |remainder: u32, count: usize| (remainder..).step_by(250).take(count);
    let list = |ids: &mut dyn Iterator<Item = u32>| Vec::from_iter(ids.map(|id| id.to_string())).join(",");
    copy.target.sql(&format!("DELETE FROM orders WHERE id IN ({})", list(&mut planted(1, 33))));
    copy.target.sql(&format!("UPDATE orders SET name = upper(name) WHERE id IN ({})", list(&mut planted(3, 33))));
    copy.target
        .sql(&String::from_iter(planted(20_001, 34).map(|id| format!("INSERT INTO orders VALUES ({id}, 'x', 0);"))));
    let mut expected = BTreeSet::from_iter(planted(1, 33).map(|id| format!("missing {id}")));
    expected.extend(planted(3, 33).map(|id| format!("different {id} name")));
    expected.extend(planted(20_001, 34).map(|id| format!("extra {id}")));

    let is_over = AtomicBool::new(false);
    let write = || {
        let mut random = fastrand::Rng::with_seed(1);
        while !is_over.load(Ordering::Relaxed) {
            let change = |_| {
                let id = 2 * random.u32(1..6000);
                match random.u8(..4) {
                    0 => format!("DELETE FROM orders WHERE id = {id};"),
                    1 => format!("DELETE FROM orders WHERE id = {id}; INSERT INTO orders VALUES ({id}, 'again', 0);"),
                    _ => format!("UPDATE orders SET n = 1 - n WHERE id IN (2, {id});"),
                }
            };
            copy.source.sql(&String::from_iter((0..100).map(change)));
            // On a busy machine the writes could outrun the sink, and each wait for it would be longer than the last.
            let has_small_lag =
                || copy.worker.progress("sink")["lag"]["records"].as_u64().is_some_and(|lag| lag < 1000);
            wait_until("the sink's lag to shrink", has_small_lag);
        }
    };
    let [found, repaired] = std::thread::scope(|scope| {
        scope.spawn(write);
        let reports = scope.spawn(|| [copy.verify("", 3), copy.verify("--repair --yes", 0)]).join();
        is_over.store(true, Ordering::Relaxed);
        reports.unwrap()
    });
    assert_eq!(differences(&found), expected);
    assert_eq!((differences(&repaired), &repaired["counts"]["repaired"]), (expected, &json!(100)));
    let all = "SELECT id, name, n FROM orders ORDER BY id";
    copy.target.await_rows(all, &copy.source.sql(all).replace('\t', "|").replace('\n', ";"));
}

fn rows_with_any_kind_of_key_are_found_and_repaired(engine: Engine) {
    let (moment, bytes, [one, two, three]) = match engine {
        Engine::Postgres => ("timestamp(6)", "bytea", [r"'\x01'", r"'\x02'", r"'\x03'"]),
        _ => ("datetime(6)", "varbinary(8)", ["X'01'", "X'02'", "X'03'"]),
    };
    let script = format!(
        "CREATE TABLE t (a varchar(9), b {moment}, c {bytes}, d decimal(20, 2), e date, n int NOT NULL, PRIMARY KEY (a, b, c, d, e));
         INSERT INTO t VALUES ('o''k', '2024-01-02 03:04:05.5', {one}, 123456789012345678.5, '2024-02-29', 1),
           ('é', '2024-01-02 03:04:05', {two}, 2, '2024-02-29', 2), ('z', '1999-12-31 00:00:00', {three}, 3, '2024-02-29', 3);
         CREATE TABLE emptied (id int PRIMARY KEY, n int NOT NULL); INSERT INTO emptied VALUES (1, 1)"
    );
    let copy = Copy::start([engine, other_engine(engine)], ferrule(&[]).started(), &script, json!({}), json!({}));
    copy.source.sql("DELETE FROM emptied");
    assert_eq!(copy.verify("", 0)["notes"], json!([]));
    let right = copy.target.sql("SELECT a, b, d, e, n FROM t ORDER BY n");

    copy.target
        .sql("UPDATE t SET a = 'O''K' WHERE n = 1; UPDATE t SET n = 9 WHERE n = 2; INSERT INTO emptied VALUES (5, 5)");
    let counts = copy.verify("--repair --yes", 0)["counts"].take();
    assert_eq!(["missing", "extra", "different", "repaired"].map(|name| counts[name].as_u64().unwrap()), [1, 2, 1, 4]);
    assert_eq!(copy.target.sql("SELECT a, b, d, e, n FROM t ORDER BY n"), right);
    assert_eq!(copy.target.sql("SELECT count(*) FROM emptied"), "0");
}

#[test]
fn the_orphans_of_a_cascade_are_deleted() {
    let script = "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
        CREATE TABLE child (id int PRIMARY KEY, parent int NOT NULL, place point NOT NULL,
            FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (10, 1, POINT(1, 1)), (11, 1, POINT(1, 2)), (20, 2, POINT(1, 3))";
    let copy = Copy::plain(script, json!({ "unlogged.changes.handling.mode": "skip" }), json!({}));
    copy.source.sql("DELETE FROM parent WHERE id = 1");
    assert_eq!(differences(&copy.verify("", 3)), set(["extra 10", "extra 11"]));
    copy.verify(&copy.source.table("parent"), 0);
    assert!(copy.verify("--repair", 1).as_str().unwrap().contains("add --yes"));
    copy.verify("--repair --yes", 0);
    assert_eq!(copy.target.sql("SELECT id FROM child"), "20");
}
