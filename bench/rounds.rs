//! Timing one connector, and comparing the contenders.

use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Worker, tool};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::Value;

use crate::contender::Contender;
use crate::report::{Better, Report, Row};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Round {
    pub rate: f64,
    pub cpu_micros: f64,
}

/// Runs a connector until `progress` reaches `goal`. The clock runs from the first output to the
/// last; CPU time counts from before the connector is created or, without a config, resumed.
pub fn measure(
    worker: &mut Worker,
    name: &str,
    config: Value,
    records: u64,
    goal: u64,
    progress: impl Fn(&Worker) -> u64,
) -> Round {
    let (cpu_before, created) = (worker.process().usage().cpu, Instant::now());
    match config {
        Value::Null => worker.order(name, "resume"),
        config => worker.create(name, config),
    }
    let reach = |goal: u64, pause: Duration| loop {
        let done = progress(worker);
        if done >= goal {
            break (Instant::now(), done);
        }
        assert!(created.elapsed() < PATIENCE, "{name} stands at {done}: {}", worker.status(name));
        std::thread::sleep(pause);
    };
    let (first, already) = reach(1, Duration::from_millis(2));
    let (last, _) = reach(goal, Duration::from_millis(10));
    let cpu = worker.process().usage().cpu - cpu_before;
    worker.on("DELETE", name, "", Value::Null).expect(204);
    let timed = records as f64 * (1.0 - already as f64 / goal as f64);
    Round { rate: timed / (last - first).as_secs_f64(), cpu_micros: cpu.as_secs_f64() * 1e6 / records as f64 }
}

/// Each contender warms up once and runs twice, and its better round counts. `required` is for rate, CPU and memory.
/// `plugins` names the folder of Connect's.
pub fn compare(
    kafka: &Kafka,
    report: &mut Report,
    plugins: &str,
    required: [f64; 3],
    mut round: impl FnMut(Contender, &mut Worker, &str) -> Round,
) {
    let [ferrule, installed, tuned] = Contender::ALL.map(|contender| {
        let mut worker = contender.worker(Some(kafka));
        if contender != Contender::Ferrule {
            worker.set("plugin.path", tool(plugins).to_str().unwrap());
        }
        worker.start();
        let [_, first, second] = [0, 1, 2].map(|number| {
            let name = format!("{contender:?}-{}-{number}", worker.port);
            let result = round(contender, &mut worker, &name);
            eprintln!("  {contender:?}: {:.0} records/s, {:.2} µs", result.rate, result.cpu_micros);
            result
        });
        let best = if first.rate >= second.rate { first } else { second };
        [best.rate / 1000.0, best.cpu_micros, worker.process().usage().peak_mib]
    });
    let figures = [("1,000 records/s", Better::Higher), ("CPU µs/record", Better::Lower), ("peak MiB", Better::Lower)];
    for (at, (figure, better)) in figures.into_iter().enumerate() {
        let tuned = (at < 2).then_some(tuned[at]);
        report.add(Row {
            figure,
            ferrule: ferrule[at],
            installed: installed[at],
            tuned,
            better,
            required: required[at],
        });
    }
}

pub fn reader(kafka: &Kafka) -> BaseConsumer {
    let mut config = kafka.client_config();
    config
        .set("group.id", "bench")
        .set("enable.auto.commit", "false")
        .set("fetch.queue.backoff.ms", "5")
        .create()
        .unwrap()
}

pub fn end_offset(reader: &BaseConsumer, topic: &str) -> u64 {
    reader.fetch_watermarks(topic, 0, PATIENCE).map_or(0, |(_, end)| end as u64)
}

/// A thousand messages from this offset on.
pub fn sample(reader: &BaseConsumer, topic: &str, start: u64) -> Vec<OwnedMessage> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(start as i64)).unwrap();
    reader.assign(&list).unwrap();
    reader.iter().take(1000).map(|message| message.unwrap().detach()).collect()
}
