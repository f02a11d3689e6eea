//! Capture from MySQL and PostgreSQL, and writing to PostgreSQL, beside Debezium.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use ferrule_testkit::{Database, Engine, Kafka, Worker, wait_until};
use rdkafka::Message;
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::distance::Distance;
use crate::report::Report;
use crate::rounds::{Goals, Round, compare, end_offset, measure, reader, sample};

pub const ROWS: u64 = 300_000;
const SINK_ROWS: u64 = 60_000;
pub const COLUMNS: &str = "id BIGINT PRIMARY KEY, quantity INT, code VARCHAR(16), price DECIMAL(12,2), status SMALLINT, \
                       weight DOUBLE PRECISION, created TIMESTAMP(6), due DATE, email VARCHAR(64), note TEXT";

pub fn with(mut config: Value, more: Value) -> Value {
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config
}

pub fn converters(with_schemas: bool) -> Value {
    let class = "org.apache.kafka.connect.json.JsonConverter";
    json!({ "key.converter": class, "value.converter": class, "key.converter.schemas.enable": with_schemas, "value.converter.schemas.enable": with_schemas })
}

/// Starts a server with an empty table.
pub fn server(engine: Engine) -> Database {
    // Only filling the table is quicker for these.
    let (flags, moment): (&[_], _) = match engine {
        Engine::Postgres => (&["--autovacuum=off", "--max_wal_size=8GB"], "TIMESTAMP"),
        _ => (&["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2"], "DATETIME"),
    };
    let server = Database::start(engine, flags);
    server.sql("", "CREATE DATABASE shop");
    server.sql("shop", &format!("CREATE TABLE orders ({})", COLUMNS.replace("TIMESTAMP", moment)));
    server
}

pub fn topic(server: &Database, prefix: &str) -> String {
    format!("{prefix}.{}.orders", if server.engine == Engine::Postgres { "public" } else { "shop" })
}

/// Gives statements that insert 100 rows each.
pub fn inserts(server: &Database, rows: u64) -> String {
    let times = match server.engine {
        Engine::Postgres => "n * INTERVAL '1000003 microseconds', DATE '2024-01-01' + n % 365",
        _ => "INTERVAL n * 1000003 MICROSECOND, DATE '2024-01-01' + INTERVAL n % 365 DAY",
    };
    let insert = |first: u64| {
        format!(
            "INSERT INTO orders WITH RECURSIVE ids (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM ids WHERE n < {first} + 99) \
             SELECT n, n % 1000, CONCAT('SKU-', n), n / 7.0, n % 5, n / 3e0, TIMESTAMP '2024-01-01 00:00:00' + {times}, \
             CONCAT('customer', n, '@example.com'), CONCAT(REPEAT('text, ', 16), 'ok') FROM ids;\n"
        )
    };
    (1..=rows).step_by(100).map(insert).collect()
}

pub fn fill(server: &Database, rows: u64) {
    server.sql("shop", &inserts(server, rows));
    std::process::Command::new("sync").status().unwrap();
}

/// Gives a capture connector's config, and drops the slots of earlier rounds.
pub fn source(contender: Contender, kafka: &Kafka, server: &Database, name: &str) -> Value {
    let own = if server.engine == Engine::Postgres {
        wait_until("the earlier slots", || {
            server.try_sql("shop", "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").is_ok()
        });
        json!({ "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "database.dbname": "shop", "plugin.name": "pgoutput" })
    } else {
        json!({
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.server.id": 7,
            "database.include.list": "shop",
            "schema.history.internal.kafka.bootstrap.servers": kafka.address,
            "schema.history.internal.kafka.topic": format!("{name}-history"),
        })
    };
    let login = json!({
        "topic.prefix": name,
        "database.hostname": "127.0.0.1",
        "database.port": server.port,
        "database.user": Database::USER,
        "database.password": Database::PASSWORD,
    });
    let config = with(own, login);
    with(with(config, converters(false)), tuning(contender))
}

pub fn tuning(contender: Contender) -> Value {
    let tuned = json!({ "max.batch.size": 8192, "max.queue.size": 32768, "poll.interval.ms": 5 });
    if contender == Contender::Tuned { tuned } else { json!({}) }
}

fn debezium_worker(contender: Contender, kafka: &Kafka) -> Worker {
    contender.worker_with(kafka, Distance::Loopback, "debezium")
}

/// `run` leaves this many events on the topic that it is given. A sample of them must be the same in every round.
pub fn capture(
    kafka: &Kafka,
    report: &mut Report,
    new_worker: fn(Contender, &Kafka) -> Worker,
    topic_of: impl Fn(&str) -> String,
    goals: Goals,
    events: u64,
    run: impl Fn(Contender, &mut Worker, &str, &dyn Fn() -> u64) -> Round,
) {
    let mut first_sample = None;
    compare(
        report,
        goals,
        |contender| new_worker(contender, kafka),
        |contender, worker, name| {
            let topic = topic_of(name);
            let reader = reader(kafka);
            kafka.create_topic(&topic, 1);
            let round = run(contender, worker, name, &|| end_offset(&reader, &topic));
            assert_eq!(end_offset(&reader, &topic), events);
            let messages = [0, events / 2, events - 1000].into_iter().flat_map(|start| sample(&reader, &topic, start));
            let parse = |bytes: Option<&[u8]>| serde_json::from_slice::<Value>(bytes.unwrap()).unwrap();
            let rows: Vec<_> =
                messages.map(|message| [parse(message.key()), parse(message.payload())["after"].take()]).collect();
            assert!(
                *first_sample.get_or_insert(rows.clone()) == rows,
                "the events of {name} differ from the first round's"
            );
            drop(reader);
            kafka.delete_topic(&topic);
            round
        },
    );
}

/// The broker has a JIT too, and whoever ran first would pay for it.
fn warm_broker(kafka: &Kafka, server: &Database) {
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    let reader = reader(kafka);
    for number in 0..3 {
        let name = format!("warm-up-{}-{number}", worker.port);
        let topic = topic(server, &name);
        kafka.create_topic(&topic, 1);
        measure(&mut worker, &name, source(Contender::Ferrule, kafka, server, &name), ROWS, ROWS, |_| {
            end_offset(&reader, &topic)
        });
        kafka.delete_topic(&topic);
    }
}

pub fn snapshot(engine: Engine, kafka: &Kafka, report: &mut Report) {
    let server = server(engine);
    fill(&server, ROWS);
    warm_broker(kafka, &server);
    let goals = if engine == Engine::Postgres { Goals::all(4.0, 7.0, 20.0) } else { Goals::all(5.0, 8.0, 20.0) };
    capture(
        kafka,
        report,
        debezium_worker,
        |name| topic(&server, name),
        goals,
        ROWS,
        |contender, worker, name, sent| {
            measure(worker, name, source(contender, kafka, &server, name), ROWS, ROWS, |_| sent())
        },
    );
}

/// Empties the table. The row's event gives the connector an offset.
pub fn stop_after_one_row(worker: &Worker, server: &Database, name: &str, config: Value, sent: &dyn Fn() -> u64) {
    server.sql("shop", "TRUNCATE orders; INSERT INTO orders (id) VALUES (0)");
    worker.create(name, config);
    wait_until("the snapshot", || sent() == 1);
    worker.order(name, "stop");
    wait_until("its offset", || {
        worker.states(name) == ["STOPPED"]
            && worker
                .offsets(name)
                .first()
                .is_some_and(|offset| offset["snapshot"].is_null() || offset["snapshot_completed"] == true)
    });
}

pub fn stream(engine: Engine, kafka: &Kafka, report: &mut Report) {
    let server = server(engine);
    let goals = Goals::all(if engine == Engine::Postgres { 4.0 } else { 5.0 }, 10.0, 20.0);
    capture(
        kafka,
        report,
        debezium_worker,
        |name| topic(&server, name),
        goals,
        ROWS + 1,
        |contender, worker, name, sent| {
            stop_after_one_row(worker, &server, name, source(contender, kafka, &server, name), sent);
            fill(&server, ROWS);
            measure(worker, name, Value::Null, ROWS, ROWS, |_| sent() - 1)
        },
    );
}

/// Gives the config of a sink that upserts into the database `postgres`, but for its topics and tables.
pub fn jdbc_sink(contender: Contender, port: u16) -> Value {
    let (batch, parameters) = if contender == Contender::Tuned {
        (json!({ "batch.size": 5000 }), "?reWriteBatchedInserts=true")
    } else {
        (json!({}), "")
    };
    let config = json!({
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "connection.url": format!("jdbc:postgresql://localhost:{port}/postgres{parameters}"),
        "connection.username": Database::USER,
        "connection.password": Database::PASSWORD,
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
    });
    with(with(config, converters(true)), batch)
}

/// One client for many polls, since starting one each time would take much of a core.
pub struct Session {
    client: Child,
    pipes: RefCell<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
}

impl Session {
    pub fn open(server: &Database) -> Self {
        let mut client = server.client("").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pipes = (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
        Self { client, pipes: pipes.into() }
    }

    pub fn number(&self, query: &str) -> u64 {
        let (input, lines) = &mut *self.pipes.borrow_mut();
        writeln!(input, "{query};").unwrap();
        lines.next().unwrap().unwrap().parse().unwrap()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.client.kill();
        let _ = self.client.wait();
    }
}

pub fn sql_sink(kafka: &Kafka, report: &mut Report) {
    let topic = "events.shop.orders";
    let origin = server(Engine::MySql);
    fill(&origin, SINK_ROWS);
    kafka.create_topic(topic, 1);
    let mut filler = Contender::Ferrule.worker(Some(kafka)).started();
    let reader = reader(kafka);
    let config = with(source(Contender::Ferrule, kafka, &origin, "events"), converters(true));
    measure(&mut filler, "fill", config, SINK_ROWS, SINK_ROWS, |_| end_offset(&reader, topic));
    drop((filler, reader, origin));

    let server = Database::start(Engine::Postgres, &[]);
    let mut first_digest = None;
    let session = Session::open(&server);
    let written = |_: &Worker| session.number("SELECT coalesce(max(id), 0) FROM orders");
    let new_worker = |contender| debezium_worker(contender, kafka);
    compare(report, Goals::all(6.0, 10.0, 10.0), new_worker, |contender, worker, name| {
        server.sql("", &format!("DROP TABLE IF EXISTS orders; CREATE TABLE orders ({COLUMNS}); CHECKPOINT"));
        let tables = json!({ "topics": topic, "collection.name.format": "orders" });
        let config = with(jdbc_sink(contender, server.port), tables);
        let round = measure(worker, name, config, SINK_ROWS, SINK_ROWS, written);
        let digest = server.sql("", "SELECT count(*), md5(string_agg(orders::text, '' ORDER BY id)) FROM orders");
        assert!(
            digest.starts_with(&format!("{SINK_ROWS}\t")) && *first_digest.get_or_insert(digest.clone()) == digest,
            "the rows of {name} are wrong"
        );
        round
    });
    kafka.delete_topic(topic);
}
