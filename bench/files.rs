//! Lines of a file to a topic, and back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Worker, scratch};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::report::{Better, Report, Row};

const LINES: u64 = 4_000_000;
const PATIENCE: Duration = Duration::from_secs(600);

/// 200 bytes.
fn line(number: u64) -> String {
    format!("{number:010} {}", &"the quick brown fox jumps over the lazy dog ".repeat(5)[..189])
}

fn write_lines(path: &Path, lines: impl Iterator<Item = String>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
    // Or the kernel would write it out during the first contender's rounds.
    file.into_inner().unwrap().sync_all().unwrap();
}

#[derive(Clone, Copy)]
struct Round {
    rate: f64,
    cpu_micros: f64,
}

/// Runs a connector until `progress` reaches `goal`. The clock runs from the first output to the
/// last; CPU time counts from before the connector is created.
fn measure(
    worker: &mut Worker,
    name: &str,
    config: Value,
    records: u64,
    goal: u64,
    progress: impl Fn(&Worker) -> u64,
) -> Round {
    let (cpu_before, created) = (worker.process().usage().cpu, Instant::now());
    worker.create(name, config);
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
fn compare(kafka: &Kafka, report: &mut Report, required: [f64; 3], mut round: impl FnMut(&mut Worker, &str) -> Round) {
    let [ferrule, installed, tuned] = Contender::ALL.map(|contender| {
        let mut worker = contender.worker(Some(kafka)).started();
        let [_, first, second] = [0, 1, 2].map(|number| {
            let name = format!("{contender:?}-{}-{number}", worker.port);
            let result = round(&mut worker, &name);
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

fn reader(kafka: &Kafka) -> BaseConsumer {
    let mut config = kafka.client_config();
    config
        .set("group.id", "bench")
        .set("enable.auto.commit", "false")
        .set("fetch.queue.backoff.ms", "5")
        .create()
        .unwrap()
}

fn end_offset(reader: &BaseConsumer, topic: &str) -> u64 {
    reader.fetch_watermarks(topic, 0, PATIENCE).map_or(0, |(_, end)| end as u64)
}

fn source_config(file: &Path, topic: &str) -> Value {
    json!({ "connector.class": "FileStreamSource", "file": file, "topic": topic })
}

pub fn source(kafka: &Kafka, report: &mut Report) {
    let dir = scratch();
    let input = dir.path().join("in");
    write_lines(&input, (0..LINES).map(line));
    let round = |worker: &mut Worker, topic: &str| {
        kafka.create_topic(topic, 1);
        let reader = reader(kafka);
        let round = measure(worker, topic, source_config(&input, topic), LINES, LINES, |_| end_offset(&reader, topic));
        assert_eq!(end_offset(&reader, topic), LINES);
        for start in [0, LINES / 2, LINES - 1000] {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, 0, Offset::Offset(start as i64)).unwrap();
            reader.assign(&list).unwrap();
            for (number, message) in (start..start + 1000).zip(reader.iter()) {
                let message = message.unwrap();
                assert_eq!((message.key(), message.payload()), (None, Some(line(number).as_bytes())));
            }
        }
        drop(reader);
        kafka.delete_topic(topic);
        round
    };
    // The broker has a JIT too, and whoever ran first would pay for it.
    let mut warmer = Contender::Ferrule.worker(Some(kafka)).started();
    (0..3).for_each(|number| _ = round(&mut warmer, &format!("warm-up-{number}")));
    drop(warmer);
    compare(kafka, report, [1.0, 1.0, 5.0], round);
}

/// Fills a topic with the lines, and has each contender write it to a file that must equal `expected`.
pub fn into_file(
    kafka: &Kafka,
    report: &mut Report,
    required: [f64; 3],
    records: u64,
    input: fn(u64) -> String,
    expected: fn(u64) -> String,
    settings: &Value,
) {
    let mut filler = Contender::Ferrule.worker(Some(kafka)).started();
    let (topic, reader, file) = (format!("input-{}", filler.port), reader(kafka), filler.path("in"));
    write_lines(&file, (0..records).map(input));
    kafka.create_topic(&topic, 1);
    measure(&mut filler, "fill", source_config(&file, &topic), records, records, |_| end_offset(&reader, &topic));
    drop((filler, reader));
    // Or the broker's writes would reach the disk during the first contender's rounds.
    std::process::Command::new("sync").status().unwrap();

    let bytes = (0..records).map(|number| expected(number).len() as u64 + 1).sum();
    compare(kafka, report, required, |worker, name| {
        let mut config = json!({ "connector.class": "FileStreamSink", "file": "out", "topics": topic });
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let round = measure(worker, name, config, records, bytes, |worker| worker.size("out"));
        let mut lines = BufReader::new(File::open(worker.path("out")).unwrap()).lines().map(Result::unwrap);
        assert!(
            (0..records).all(|number| lines.next().is_some_and(|line| line == expected(number))),
            "the output of {name} is wrong"
        );
        fs::remove_file(worker.path("out")).unwrap();
        round
    });
    kafka.delete_topic(&topic);
}

pub fn sink(kafka: &Kafka, report: &mut Report) {
    into_file(kafka, report, [2.0, 2.0, 3.0], LINES, line, line, &json!({}));
}
