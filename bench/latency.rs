//! A steady trickle of one-row transactions, from before a commit in PostgreSQL to a consumer's receipt of its event.

use std::io::Write;
use std::process::Stdio;
use std::sync::Once;
use std::time::{Duration, Instant};

use ferrule_testkit::{Database, Engine, Kafka, PATIENCE, Worker, wait_until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::contender::Contender;
use crate::databases::{server, source, topic};
use crate::distance::Distance;
use crate::report::{Better, CPU, Report};
use crate::wide;

const ROUND: Duration = Duration::from_secs(10);
const MEDIAN: &str = "median, ms";
const TAIL: &str = "99th percentile, ms";

struct Trickle<'a> {
    kafka: &'a Kafka,
    server: Database,
    /// The transactions go to these in turn.
    tables: Vec<String>,
    partitions: i32,
    period: Duration,
}

struct Figures {
    median_ms: f64,
    tail_ms: f64,
    cpu_micros: f64,
}

/// Gives the row's id.
fn receive(consumer: &BaseConsumer) -> (usize, Instant) {
    let message = consumer.poll(PATIENCE).expect("an event").unwrap();
    let at = Instant::now();
    (serde_json::from_slice::<Value>(message.key().unwrap()).unwrap()["id"].as_u64().unwrap() as usize, at)
}

impl Trickle<'_> {
    fn transactions(&self) -> usize {
        ROUND.div_duration_f64(self.period).round() as usize
    }

    /// Returns the time at which each transaction began.
    fn write(&self, first_id: usize) -> Vec<Instant> {
        let mut client = self.server.client("shop").stdin(Stdio::piped()).spawn().unwrap();
        let mut input = client.stdin.take().unwrap();
        let start = Instant::now() + Duration::from_millis(200);
        let note = "text, ".repeat(16);
        let begin = |number: usize| {
            std::thread::sleep((start + self.period * number as u32).saturating_duration_since(Instant::now()));
            let begun = Instant::now();
            let id = first_id + number;
            let table = &self.tables[number % self.tables.len()];
            let row = format!(
                "{id}, 1, 'SKU-1', 1.5, 1, 0.5, '2024-01-01', '2024-01-01', 'customer@example.com', '{note}ok'"
            );
            input.write_all(format!("INSERT INTO {table} VALUES ({row});\n").as_bytes()).unwrap();
            begun
        };
        let begun = (0..self.transactions()).map(begin).collect();
        drop(input);
        assert!(client.wait().unwrap().success());
        begun
    }

    fn round(&self, worker: &mut Worker, consumer: &BaseConsumer, number: usize) -> Figures {
        let count = self.transactions();
        let first_id = 1 + number * count;
        let cpu_before = worker.process().usage().cpu;
        let (mut received, begun) = std::thread::scope(|threads| {
            let writer = threads.spawn(|| self.write(first_id));
            (Vec::from_iter((0..count).map(|_| receive(consumer))), writer.join().unwrap())
        });
        let cpu = worker.process().usage().cpu - cpu_before;
        // Only the records of one partition keep their order.
        if self.partitions > 1 {
            received.sort();
        }
        assert!(received.iter().map(|(id, _)| *id).eq(first_id..first_id + count));
        let mut delays = Vec::from_iter(received.iter().zip(begun).map(|((_, at), begun)| *at - begun));
        delays.sort();
        let [median_ms, tail_ms] = [50, 99].map(|percent| delays[count * percent / 100].as_secs_f64() * 1000.0);
        Figures { median_ms, tail_ms, cpu_micros: cpu.as_secs_f64() * 1e6 / count as f64 }
    }

    /// After a round to warm up, each figure is the better one of two rounds.
    fn run(&self, contender: Contender, mut worker: Worker) -> (Contender, Figures) {
        let Self { kafka, server, .. } = self;
        worker.start();
        let name = format!("{contender:?}-{}", worker.port);
        let topics = Vec::from_iter(self.tables.iter().map(|table| topic(server, &name).replace("orders", table)));
        let mut partitions = TopicPartitionList::new();
        for topic in &topics {
            kafka.create_topic(topic, self.partitions);
            partitions.add_partition_range(topic, 0, self.partitions - 1);
        }
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        let consumer: BaseConsumer =
            kafka.client_config().set("group.id", "bench").set("enable.auto.commit", "false").create().unwrap();
        consumer.assign(&partitions).unwrap();
        server.sql(
            "shop",
            &format!("TRUNCATE {}; INSERT INTO {} (id) VALUES (0)", self.tables.join(", "), self.tables[0]),
        );
        worker.create(&name, source(contender, kafka, server, &name));
        receive(&consumer);
        wait_until("the stream", || server.sql("", "SELECT state FROM pg_stat_replication") == "streaming");
        let [_, first, second] = [0, 1, 2].map(|number| {
            let figures = self.round(&mut worker, &consumer, number);
            let Figures { median_ms, tail_ms, cpu_micros } = figures;
            eprintln!("  {contender:?}: median {median_ms:.2} ms, 99th percentile {tail_ms:.2} ms, {cpu_micros:.0} µs");
            figures
        });
        drop((worker, consumer));
        topics.iter().for_each(|topic| kafka.delete_topic(topic));
        let best = Figures {
            median_ms: first.median_ms.min(second.median_ms),
            tail_ms: first.tail_ms.min(second.tail_ms),
            cpu_micros: first.cpu_micros.min(second.cpu_micros),
        };
        (contender, best)
    }
}

fn each(results: &[(Contender, Figures)], figure: fn(&Figures) -> f64) -> Vec<(Contender, f64)> {
    results.iter().map(|(contender, figures)| (*contender, figure(figures))).collect()
}

pub fn latency(kafka: &Kafka, report: &mut Report) {
    let server = server(Engine::Postgres);
    let trickle =
        Trickle { kafka, server, tables: vec!["orders".into()], partitions: 1, period: Duration::from_millis(2) };
    let run = |&contender: &Contender| {
        let mut worker = contender.worker_with(kafka, Distance::Loopback, "debezium");
        if contender == Contender::Tuned {
            worker.set("producer.linger.ms", "0");
        }
        trickle.run(contender, worker)
    };
    let results = Vec::from_iter(Contender::all().iter().map(run));
    report.add(MEDIAN, Better::Lower, each(&results, |figures| figures.median_ms), 3.0);
    report.add(TAIL, Better::Lower, each(&results, |figures| figures.tail_ms), 3.0);
}

pub fn steady(kafka: &Kafka, report: &mut Report, distance: Distance) {
    let server = wide::server();
    let period = Duration::from_millis(1);
    let trickle = Trickle { kafka, server, tables: wide::tables(), partitions: wide::PARTITIONS, period };
    let run = |contender: Contender| trickle.run(contender, contender.worker_with(kafka, distance, "debezium"));
    // The broker has a JIT too, and whoever ran first would pay for it.
    static WARM_UP: Once = Once::new();
    WARM_UP.call_once(|| _ = run(Contender::Ferrule));
    let results = Vec::from_iter(Contender::for_speed().into_iter().map(run));
    report.add(CPU, Better::Lower, each(&results, |figures| figures.cpu_micros), 10.0);
    report.add(TAIL, Better::Lower, each(&results, |figures| figures.tail_ms), 1.0);
}
