//! Timing one connector, and comparing the contenders.

use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Worker};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::Value;

use crate::contender::{Contender, baseline};
use crate::report::{Better, CPU, MEMORY, RATE, Report};

/// Two builds differ by less than two rounds of one build do, so they take turns for more rounds.
const ROUNDS_BESIDE_BASELINE: usize = 6;
const ROUNDS_BESIDE_CONNECT: usize = 2;
pub const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Round {
    pub rate: f64,
    pub cpu_micros: f64,
}

/// Times a connector, and then deletes it.
pub fn measure(
    worker: &mut Worker,
    name: &str,
    config: Value,
    records: u64,
    goal: u64,
    progress: impl Fn(&Worker) -> u64,
) -> Round {
    let round = time(worker, name, config, records, goal, progress);
    worker.on("DELETE", name, "", Value::Null).expect(204);
    round
}

/// Runs a connector until `progress` reaches `goal`. The clock runs from the first output to the
/// last; CPU time counts from before the connector is created or, without a config, resumed.
pub fn time(
    worker: &mut Worker,
    name: &str,
    config: Value,
    records: u64,
    goal: u64,
    progress: impl Fn(&Worker) -> u64,
) -> Round {
    let cpu_before = worker.process().usage().cpu;
    let created = Instant::now();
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
    let timed = records as f64 * (1.0 - already as f64 / goal as f64);
    Round { rate: timed / (last - first).as_secs_f64(), cpu_micros: cpu.as_secs_f64() * 1e6 / records as f64 }
}

/// How many times better than its peer Ferrule should be.
#[derive(Clone, Copy)]
pub struct Goals {
    rate: f64,
    cpu: f64,
    memory: Option<f64>,
}

impl Goals {
    pub fn all(rate: f64, cpu: f64, memory: f64) -> Self {
        Self { rate, cpu, memory: Some(memory) }
    }

    pub fn speed(rate: f64, cpu: f64) -> Self {
        Self { rate, cpu, memory: None }
    }
}

/// Each contender warms up once, and its fastest round after that counts.
pub fn compare(
    report: &mut Report,
    goals: Goals,
    new_worker: impl Fn(Contender) -> Worker,
    mut run: impl FnMut(Contender, &mut Worker, &str) -> Round,
) {
    // An idle JVM still takes CPU, so only builds of Ferrule are up at the same time.
    let (together, rounds) =
        if baseline().is_some() { (2, ROUNDS_BESIDE_BASELINE) } else { (1, ROUNDS_BESIDE_CONNECT) };
    let all = if goals.memory.is_some() { Contender::all().to_vec() } else { Contender::for_speed() };
    let mut rates = Vec::new();
    let mut cpu = Vec::new();
    let mut memory = Vec::new();
    for contenders in all.chunks(together) {
        let start = |&contender: &Contender| (contender, new_worker(contender).started(), Vec::new());
        let mut runners = Vec::from_iter(contenders.iter().map(start));
        for number in 0..=rounds {
            for (contender, worker, results) in &mut runners {
                let name = format!("{contender:?}-{}-{number}", worker.port);
                let result = run(*contender, worker, &name);
                eprintln!("  {contender:?}: {:.0} records/s, {:.2} µs", result.rate, result.cpu_micros);
                results.push(result);
            }
        }
        for (contender, mut worker, results) in runners {
            let best = results[1..].iter().max_by(|a, b| a.rate.total_cmp(&b.rate)).unwrap();
            rates.push((contender, best.rate / 1000.0));
            cpu.push((contender, best.cpu_micros));
            let peak_mib = worker.process().usage().peak_mib;
            eprintln!("  {contender:?}: {peak_mib:.0} MiB at the peak");
            if Contender::for_memory().contains(&contender) {
                memory.push((contender, peak_mib));
            }
        }
    }
    report.add(RATE, Better::Higher, rates, goals.rate);
    report.add(CPU, Better::Lower, cpu, goals.cpu);
    if let Some(goal) = goals.memory {
        report.add(MEMORY, Better::Lower, memory, goal);
    }
}

pub fn fastest(mut run: impl FnMut(&str) -> Round) -> Round {
    ["first", "second", "third"].map(&mut run).into_iter().max_by(|a, b| a.rate.total_cmp(&b.rate)).unwrap()
}

/// Requires the rate of one round to be at least `least` of another's.
pub fn require_share(report: &mut Report, least: f64, (name, own): (&str, Round), (peer_name, peer): (&str, Round)) {
    let share = own.rate / peer.rate;
    let figures = format!("{:.0} records/s at {:.2} µs", own.rate, own.cpu_micros);
    let note = format!("{name} has {figures}, which is {share:.2} of {peer_name}, {:.0} records/s", peer.rate);
    report.require(share >= least, note);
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

/// Reads a thousand messages from this offset on.
pub fn sample(reader: &BaseConsumer, topic: &str, start: u64) -> Vec<OwnedMessage> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(start as i64)).unwrap();
    reader.assign(&list).unwrap();
    reader.iter().take(1000).map(|message| message.unwrap().detach()).collect()
}
