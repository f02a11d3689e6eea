//! Ferrule alone, with ten times the work: how its time and its peak memory grow.

use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use ferrule_testkit::{Database, Engine, Kafka, Worker, scratch, wait_until};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::{self, source, with};
use crate::files::{self, line};
use crate::footprint::add_quiet_sources;
use crate::report::Report;
use crate::rounds::{end_offset, measure, reader};

const TIME: f64 = 12.0;
const FLAT: f64 = 1.2;
const LINEAR: f64 = 10.0;
/// This is long enough to read all records, if nothing held them back.
const STALL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    peak_mib: f64,
}

struct Growth<'a> {
    kafka: &'a Kafka,
    report: &'a mut Report,
    /// The cache is shared, or the peak of compiling a plugin could hide that of the work.
    cache: &'a Path,
}

impl Growth<'_> {
    fn worker(&self, kafka: Option<&Kafka>) -> Worker {
        let mut worker = Contender::Ferrule.worker(kafka);
        worker.set("cache.dir", self.cache.to_str().unwrap());
        worker.started()
    }

    /// `run` does the work at a size, and gives the cost of each of its parts. Its first run only warms up.
    fn check<const N: usize>(
        &mut self,
        parts: [&str; N],
        size: u64,
        memory: f64,
        run: impl Fn(&Self, u64) -> [Cost; N],
    ) {
        let [_, small, large] = [size, size, size * 10].map(|size| run(self, size));
        for ((what, small), large) in parts.into_iter().zip(small).zip(large) {
            let slower = large.seconds / small.seconds;
            let larger = large.peak_mib / small.peak_mib;
            let note = format!(
                "{what}, {size} to {}: {:.2} to {:.2} s ({slower:.1} times, at most {TIME}), \
                 {:.0} to {:.0} MiB ({larger:.2} times, at most {memory}).",
                size * 10,
                small.seconds,
                large.seconds,
                small.peak_mib,
                large.peak_mib
            );
            eprintln!("  {note}");
            self.report.require(slower <= TIME && larger <= memory, note);
        }
    }

    /// Measures a connector until its topic has this many records. Without a config it is resumed.
    fn producing(&self, mut worker: Worker, name: &str, topic: &str, config: Value, records: u64) -> Cost {
        let reader = reader(self.kafka);
        let cost = cost(&mut worker, |worker| {
            measure(worker, name, config, records, records, |_| end_offset(&reader, topic));
        });
        assert_eq!(end_offset(&reader, topic), records);
        cost
    }

    /// Gives a worker, a connector's name, and its topic for the table.
    fn capture(&self, server: &Database) -> (Worker, String, String) {
        let worker = self.worker(Some(self.kafka));
        let name = format!("growth-{}", worker.port);
        let topic = databases::topic(server, &name);
        self.kafka.create_topic(&topic, 1);
        (worker, name, topic)
    }
}

fn cost(worker: &mut Worker, work: impl FnOnce(&mut Worker)) -> Cost {
    let started = Instant::now();
    work(worker);
    Cost { seconds: started.elapsed().as_secs_f64(), peak_mib: worker.process().usage().peak_mib }
}

fn records(growth: &Growth<'_>, lines: u64) -> [Cost; 3] {
    let worker = growth.worker(Some(growth.kafka));
    let topic = format!("growth-{}", worker.port);
    let input = worker.path("in");
    files::write_lines(&input, (0..lines).map(line));
    growth.kafka.create_topic(&topic, 1);
    let source = growth.producing(worker, &topic, &topic, files::source_config(&input, &topic), lines);

    let config = json!({ "connector.class": "FileStreamSink", "file": "out", "topics": topic });
    let sink = cost(&mut growth.worker(Some(growth.kafka)), |worker| {
        measure(worker, &topic, config, lines, lines * (line(0).len() as u64 + 1), |worker| worker.size("out"));
    });

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", silent.local_addr().unwrap());
    let stalled = cost(&mut growth.worker(Some(growth.kafka)), |worker| {
        let config = json!({ "connector.class": "ferrule.HttpSinkConnector", "http.url": url, "topics": topic });
        worker.create(&format!("{topic}-stalled"), config);
        let _unanswered = silent.accept().unwrap();
        std::thread::sleep(STALL);
    });
    growth.kafka.delete_topic(&topic);
    [source, sink, stalled]
}

fn rows(growth: &Growth<'_>, server: &Database, rows: u64) -> [Cost; 2] {
    let (worker, name, topic) = growth.capture(server);
    let reader = reader(growth.kafka);
    let config = source(Contender::Ferrule, growth.kafka, server, &name);
    databases::stop_after_one_row(&worker, server, &name, config, &|| end_offset(&reader, &topic));
    server.sql("shop", &format!("BEGIN; {} COMMIT;", databases::inserts(server, rows)));
    let transaction = growth.producing(worker, &name, &topic, Value::Null, rows + 1);
    growth.kafka.delete_topic(&topic);

    let (worker, name, topic) = growth.capture(server);
    let config = source(Contender::Ferrule, growth.kafka, server, &name);
    let snapshot = growth.producing(worker, &name, &topic, config, rows + 1);
    growth.kafka.delete_topic(&topic);
    [transaction, snapshot]
}

/// Their events share a topic, since the broker would take most of the time to create one for each.
fn tables(growth: &Growth<'_>, server: &Database, tables: u64) -> [Cost; 2] {
    let each = |sql: &str| (0..tables).map(|number| sql.replace('#', &number.to_string())).collect::<String>();
    server.sql("shop", &each("CREATE TABLE t# (id INT PRIMARY KEY, note TEXT); INSERT INTO t# VALUES (1, 'one');"));
    let (mut worker, name, topic) = growth.capture(server);
    let reader = reader(growth.kafka);
    let routing = json!({
        "table.include.list": r".*\.t\d+", "transforms": "one", "transforms.one.regex": ".*[.]t[0-9]+",
        "transforms.one.type": "org.apache.kafka.connect.transforms.RegexRouter", "transforms.one.replacement": topic,
    });
    let config = with(source(Contender::Ferrule, growth.kafka, server, &name), routing);
    let snapshot = cost(&mut worker, |worker| {
        worker.create(&name, config);
        wait_until("the snapshot", || end_offset(&reader, &topic) == tables);
    });
    let stream = cost(&mut worker, |_| {
        server.sql("shop", &each("INSERT INTO t# VALUES (2, 'two');"));
        wait_until("the stream", || end_offset(&reader, &topic) == 2 * tables);
    });
    drop(worker);
    server.sql("shop", &each("DROP TABLE t#;"));
    [snapshot, stream]
}

/// The rows go from a table, through an embedded topic, to a file.
fn large_rows(growth: &Growth<'_>, server: &Database, megabytes: u64) -> [Cost; 1] {
    const ROWS: u64 = 20;
    let bytes = megabytes * 1_000_000;
    let insert = |id| format!("INSERT INTO large VALUES ({id}, REPEAT('x', {bytes}));");
    let ty = if server.engine == Engine::Postgres { "TEXT" } else { "LONGTEXT" };
    let table = format!("DROP TABLE IF EXISTS large; CREATE TABLE large (id INT PRIMARY KEY, body {ty});");
    server.sql("shop", &(table + &(0..ROWS).map(insert).collect::<String>()));
    let own = json!({ "table.include.list": r".*\.large", "producer.override.max.request.size": 16 << 20 });
    let config = with(source(Contender::Ferrule, growth.kafka, server, "large"), own);
    [cost(&mut growth.worker(None), |worker| {
        worker.create("large", config);
        worker
            .create("out", json!({ "connector.class": "FileStreamSink", "file": "out", "topics.regex": r".*\.large" }));
        wait_until("the rows", || worker.size("out") >= ROWS * bytes);
    })]
}

pub fn growth(kafka: &Kafka, report: &mut Report) {
    let cache = scratch();
    let mut growth = Growth { kafka, report, cache: cache.path() };
    let parts = ["Lines into a topic", "Records into a file", "Records behind a stalled sink"];
    growth.check(parts, 400_000, FLAT, records);
    growth.check(["File sources"], 100, LINEAR, |growth, count| {
        [cost(&mut growth.worker(None), |worker| add_quiet_sources(worker, None, count as usize))]
    });
    for (engine, name) in [(Engine::MySql, "MySQL"), (Engine::Postgres, "PostgreSQL")] {
        let server = databases::server(engine);
        let named = |what: &str| format!("{name}: {what}");
        let parts = [&*named("rows in one transaction"), &named("rows in a snapshot")];
        growth.check(parts, 100_000, FLAT, |growth, size| rows(growth, &server, size));
        let parts = [&*named("tables in a snapshot"), &named("tables in a stream")];
        growth.check(parts, 100, LINEAR, |growth, size| tables(growth, &server, size));
        growth.check([&named("MB in a row")], 1, LINEAR, |growth, size| large_rows(growth, &server, size));
    }
}
