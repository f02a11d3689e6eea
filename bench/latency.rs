//! From before a commit in PostgreSQL to a consumer's receipt of its event.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use ferrule_testkit::{Database, Engine, Kafka, PATIENCE, tool, wait_until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::contender::Contender;
use crate::databases::{server, source, topic};
use crate::report::{Better, Report, Row};

const TRANSACTIONS: u32 = 5000;
const PERIOD: Duration = Duration::from_millis(2);

/// Returns when each was begun.
fn write(server: &Database, first_id: u32) -> Vec<Instant> {
    let mut client = server.client("shop").stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, start) = (client.stdin.take().unwrap(), Instant::now() + Duration::from_millis(200));
    let begin = |number: u32| {
        std::thread::sleep((start + PERIOD * number).saturating_duration_since(Instant::now()));
        let (begun, id) = (Instant::now(), first_id + number);
        let row = format!(
            "{id}, 1, 'SKU-1', 1.5, 1, 0.5, '2024-01-01', '2024-01-01', 'customer@example.com', '{}ok'",
            "text, ".repeat(16)
        );
        input.write_all(format!("INSERT INTO orders VALUES ({row});\n").as_bytes()).unwrap();
        begun
    };
    let begun = (0..TRANSACTIONS).map(begin).collect();
    drop(input);
    assert!(client.wait().unwrap().success());
    begun
}

fn receive(consumer: &BaseConsumer) -> (u64, Instant) {
    let (message, at) = (consumer.poll(PATIENCE).expect("an event").unwrap(), Instant::now());
    (serde_json::from_slice::<Value>(message.key().unwrap()).unwrap()["id"].as_u64().unwrap(), at)
}

/// The median and the 99th percentile, in milliseconds.
fn round(server: &Database, consumer: &BaseConsumer, first_id: u32) -> [f64; 2] {
    let (received, begun) = std::thread::scope(|threads| {
        let writer = threads.spawn(|| write(server, first_id));
        (Vec::from_iter((0..TRANSACTIONS).map(|_| receive(consumer))), writer.join().unwrap())
    });
    assert!(received.iter().map(|(id, _)| *id as u32).eq(first_id..first_id + TRANSACTIONS));
    let mut delays = Vec::from_iter(received.iter().zip(begun).map(|((_, at), begun)| *at - begun));
    delays.sort();
    [50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1000.0)
}

pub fn latency(kafka: &Kafka, report: &mut Report) {
    let server = server(Engine::Postgres);
    let [ferrule, installed, tuned] = Contender::ALL.map(|contender| {
        let mut worker = contender.worker(Some(kafka));
        if contender != Contender::Ferrule {
            worker.set("plugin.path", tool("debezium").to_str().unwrap());
        }
        if contender == Contender::Tuned {
            worker.set("producer.linger.ms", "0");
        }
        worker.start();
        let name = format!("{contender:?}-{}", worker.port);
        let (topic, mut partitions) = (topic(&server, &name), TopicPartitionList::new());
        kafka.create_topic(&topic, 1);
        let consumer: BaseConsumer =
            kafka.client_config().set("group.id", "bench").set("enable.auto.commit", "false").create().unwrap();
        partitions.add_partition_offset(&topic, 0, Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        server.sql("shop", "TRUNCATE orders; INSERT INTO orders (id) VALUES (0)");
        worker.create(&name, source(contender, kafka, &server, &name));
        receive(&consumer);
        wait_until("the stream", || server.sql("", "SELECT state FROM pg_stat_replication") == "streaming");
        let [_, first, second] = [0, 1, 2].map(|number| {
            let [median, tail] = round(&server, &consumer, 1 + number * TRANSACTIONS);
            eprintln!("  {contender:?}: median {median:.2} ms, 99th percentile {tail:.2} ms");
            [median, tail]
        });
        if first[1] <= second[1] { first } else { second }
    });
    for (at, figure) in ["median, ms", "99th percentile, ms"].into_iter().enumerate() {
        report.add(Row {
            figure,
            ferrule: ferrule[at],
            installed: installed[at],
            tuned: Some(tuned[at]),
            better: Better::Lower,
            required: 2.0,
        });
    }
}
