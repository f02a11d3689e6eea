//! A PostgreSQL database of twenty tables, whose topics have six partitions each.

use std::collections::HashMap;
use std::time::Duration;

use ferrule_testkit::{Database, Engine, Kafka, PATIENCE, Pki, Relay, Route, Worker};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::{self, COLUMNS, Session, converters, inserts, jdbc_sink, source, stop_after_one_row, with};
use crate::distance::Distance;
use crate::report::Report;
use crate::rounds::{Goals, Round, compare, end_offset, measure, reader};

pub const PARTITIONS: i32 = 6;
const TABLES: usize = 20;
const ROWS: u64 = 300_000;
const SINK_ROWS: u64 = 120_000;
/// Counting the rows of twenty tables takes the server several milliseconds.
const COUNT_PAUSE: Duration = Duration::from_millis(50);

pub fn tables() -> Vec<String> {
    (0..TABLES).map(|number| format!("t{number}")).collect()
}

fn definitions() -> String {
    tables().iter().map(|table| format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({COLUMNS});")).collect()
}

/// It also has the table `orders`. It does not sync, since one session could not otherwise commit 1,000 times a second.
pub fn server() -> Database {
    let server = databases::server(Engine::Postgres);
    server.sql("", "ALTER SYSTEM SET fsync = off; SELECT pg_reload_conf()");
    server.sql("shop", &definitions());
    server
}

/// The tables take turns, with a transaction of 100 rows each.
fn fill(server: &Database, rows: u64) {
    let tables = tables();
    let script = inserts(server, rows);
    let statements = script.lines().zip(tables.iter().cycle());
    server.sql("shop", &statements.map(|(insert, table)| insert.replacen("orders", table, 1)).collect::<String>());
    std::process::Command::new("sync").status().unwrap();
}

/// The topics of one connector, which are deleted when this is dropped.
struct Topics<'a> {
    kafka: &'a Kafka,
    names: Vec<String>,
    reader: BaseConsumer,
}

impl<'a> Topics<'a> {
    fn create(kafka: &'a Kafka, prefix: &str) -> Self {
        let names = Vec::from_iter(tables().iter().map(|table| format!("{prefix}.public.{table}")));
        names.iter().for_each(|name| kafka.create_topic(name, PARTITIONS));
        Self { kafka, names, reader: reader(kafka) }
    }

    fn all_at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        self.names.iter().for_each(|name| list.add_partition_range(name, 0, PARTITIONS - 1));
        list.set_all_offsets(offset).unwrap();
        list
    }

    /// Counts what is committed, with the markers of transactions.
    fn sum_of_end_offsets(&self) -> u64 {
        let ends = self.reader.offsets_for_times(self.all_at(Offset::End), PATIENCE).unwrap();
        ends.elements().iter().filter_map(|end| u64::try_from(end.offset().to_raw()?).ok()).sum()
    }

    /// Every row must be there once, and each partition must have its rows in order.
    fn check(&self, rows: u64) {
        self.reader.assign(&self.all_at(Offset::Beginning)).unwrap();
        let mut last_ids = HashMap::new();
        let mut is_seen = vec![false; rows as usize];
        for _ in 0..rows {
            let message = self.reader.poll(PATIENCE).expect("an event").unwrap();
            let id = serde_json::from_slice::<Value>(message.key().unwrap()).unwrap()["id"].as_u64().unwrap();
            let last_id = last_ids.insert((message.topic().to_owned(), message.partition()), id);
            assert!(last_id < Some(id), "row {id} is out of order");
            assert!(!std::mem::replace(&mut is_seen[id as usize - 1], true), "row {id} is repeated");
        }
        self.reader.unassign().unwrap();
    }
}

impl Drop for Topics<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.names.iter().for_each(|name| self.kafka.delete_topic(name));
        }
    }
}

/// A last row in `orders` shows the end, since markers make the sum of the offsets too large with transactions.
fn stream_round(kafka: &Kafka, server: &Database, contender: Contender, worker: &mut Worker, name: &str) -> Round {
    let topics = Topics::create(kafka, name);
    let orders = databases::topic(server, name);
    kafka.create_topic(&orders, 1);
    server.sql("shop", &format!("TRUNCATE {}", tables().join(", ")));
    let config = with(source(contender, kafka, server, name), json!({ "producer.override.compression.type": "lz4" }));
    stop_after_one_row(worker, server, name, config, &|| end_offset(&topics.reader, &orders).min(1));
    fill(server, ROWS);
    server.sql("shop", "INSERT INTO orders (id) VALUES (1)");
    let before_last_row = end_offset(&topics.reader, &orders);
    let sent = |_: &Worker| match topics.sum_of_end_offsets() {
        ROWS.. if end_offset(&topics.reader, &orders) > before_last_row => ROWS,
        sum => sum.min(ROWS - 1),
    };
    let round = measure(worker, name, Value::Null, ROWS, ROWS, sent);
    topics.check(ROWS);
    kafka.delete_topic(&orders);
    round
}

pub fn stream(kafka: &Kafka, report: &mut Report, distance: Distance) {
    let server = server();
    let new_worker = |contender: Contender| contender.worker_with(kafka, distance, "debezium");
    compare(report, Goals::speed(4.0, 8.0), new_worker, |contender, worker, name| {
        stream_round(kafka, &server, contender, worker, name)
    });
}

/// Each contender is a cluster of one worker, which reaches three brokers over TLS.
pub fn exactly_once_stream(report: &mut Report) {
    let route = Route { round_trip: Distance::Ms1.round_trip(), has_tls: true };
    let kafka = &Kafka::with_routes(crate::BROKER_JVM, 3, &[route], &[]);
    let server = server();
    let new_worker = |contender: Contender| {
        let group = format!("{contender:?}");
        let mut worker = contender.worker_with(kafka, Distance::Loopback, "debezium").in_cluster(kafka, &group);
        worker.set("bootstrap.servers", &kafka.address_by_route(0).replace("127.0.0.1", "localhost"));
        worker.set("exactly.once.source.support", "enabled");
        for client in ["", "producer.", "consumer.", "admin."] {
            worker.set(&format!("{client}security.protocol"), "SSL");
            worker.set(&format!("{client}ssl.truststore.type"), "PEM");
            worker.set(&format!("{client}ssl.truststore.location"), &Pki::shared().path("ca.pem"));
        }
        worker
    };
    compare(report, Goals::speed(3.0, 6.0), new_worker, |contender, worker, name| {
        stream_round(kafka, &server, contender, worker, name)
    });
}

fn filled_topics(kafka: &Kafka) -> Topics<'_> {
    let origin = server();
    fill(&origin, SINK_ROWS);
    let topics = Topics::create(kafka, "wide");
    let mut filler = Contender::Ferrule.worker(Some(kafka)).started();
    let config = with(source(Contender::Ferrule, kafka, &origin, "wide"), converters(true));
    measure(&mut filler, "fill", config, SINK_ROWS, SINK_ROWS, |_| topics.sum_of_end_offsets());
    topics
}

/// The database is as far away as the broker.
pub fn sink(kafka: &Kafka, report: &mut Report) {
    let distance = Distance::Ms5;
    let topics = filled_topics(kafka);
    let server = Database::start(Engine::Postgres, &[]);
    let relay = Relay::delayed(server.port, distance.round_trip());
    let session = Session::open(&server);
    let all_rows = Vec::from_iter(tables().iter().map(|table| format!("TABLE {table}"))).join(" UNION ALL ");
    let written = |_: &Worker| {
        std::thread::sleep(COUNT_PAUSE);
        session.number(&format!("SELECT count(*) FROM ({all_rows}) AS rows"))
    };
    let mut first_digest = None;
    let new_worker = |contender: Contender| contender.worker_with(kafka, distance, "debezium");
    compare(report, Goals::speed(4.0, 8.0), new_worker, |contender, worker, name| {
        server.sql("", &(definitions() + "CHECKPOINT"));
        let own =
            json!({ "topics": topics.names.join(","), "collection.name.format": "${source.table}", "tasks.max": 4 });
        let round = measure(worker, name, with(jdbc_sink(contender, relay.port), own), SINK_ROWS, SINK_ROWS, written);
        let digest =
            server.sql("", &format!("SELECT md5(string_agg(rows::text, '' ORDER BY id)) FROM ({all_rows}) AS rows"));
        assert_eq!(*first_digest.get_or_insert(digest.clone()), digest, "the rows of {name} are wrong");
        round
    });
}
