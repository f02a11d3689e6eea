//! Lines of a file to a topic, and back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use ferrule_testkit::{Kafka, Worker, scratch};
use rdkafka::Message;
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::distance::Distance;
use crate::report::Report;
use crate::rounds::{Goals, compare, end_offset, measure, reader, sample};

const LINES: u64 = 4_000_000;
const FILE_PLUGINS: &str = "connect-plugins";

/// A line has 200 bytes.
pub fn line(number: u64) -> String {
    format!("{number:010} {}", &"the quick brown fox jumps over the lazy dog ".repeat(5)[..189])
}

pub fn write_lines(path: &Path, lines: impl Iterator<Item = String>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
    // Otherwise the kernel would write it out during the first contender's rounds.
    file.into_inner().unwrap().sync_all().unwrap();
}

pub fn source_config(file: &Path, topic: &str) -> Value {
    json!({ "connector.class": "FileStreamSource", "file": file, "topic": topic })
}

pub fn source(kafka: &Kafka, report: &mut Report, distance: Distance, goals: Goals) {
    let dir = scratch();
    let input = dir.path().join("in");
    write_lines(&input, (0..LINES).map(line));
    let round = |worker: &mut Worker, topic: &str| {
        kafka.create_topic(topic, 1);
        let reader = reader(kafka);
        let round = measure(worker, topic, source_config(&input, topic), LINES, LINES, |_| end_offset(&reader, topic));
        assert_eq!(end_offset(&reader, topic), LINES);
        for start in [0, LINES / 2, LINES - 1000] {
            for (number, message) in (start..).zip(sample(&reader, topic, start)) {
                assert_eq!((message.key(), message.payload()), (None, Some(line(number).as_bytes())));
            }
        }
        drop(reader);
        kafka.delete_topic(topic);
        round
    };
    // The broker has a JIT too, and whoever ran first would pay for it.
    let mut warmer = Contender::Ferrule.worker(Some(kafka)).started();
    for number in 0..3 {
        round(&mut warmer, &format!("warm-up-{number}"));
    }
    drop(warmer);
    let new_worker = |contender: Contender| contender.worker_with(kafka, distance, FILE_PLUGINS);
    compare(report, goals, new_worker, |_, worker, name| round(worker, name));
}

pub fn filled_topic(kafka: &Kafka, records: u64, input: fn(u64) -> String) -> String {
    let mut filler = Contender::Ferrule.worker(Some(kafka)).started();
    let topic = format!("input-{}", filler.port);
    let reader = reader(kafka);
    let file = filler.path("in");
    write_lines(&file, (0..records).map(input));
    kafka.create_topic(&topic, 1);
    measure(&mut filler, "fill", source_config(&file, &topic), records, records, |_| end_offset(&reader, &topic));
    drop((filler, reader));
    // Otherwise the broker's writes would reach the disk during the first contender's rounds.
    std::process::Command::new("sync").status().unwrap();
    topic
}

/// What a file sink is given, and what it must write, by the record's number.
pub struct Lines {
    pub records: u64,
    pub input: fn(u64) -> String,
    pub expected: fn(u64) -> String,
}

/// Fills a topic with the lines, and has each contender write it to a file that must equal `expected`.
pub fn into_file(
    kafka: &Kafka,
    report: &mut Report,
    distance: Distance,
    goals: Goals,
    Lines { records, input, expected }: Lines,
    settings: &Value,
) {
    let topic = filled_topic(kafka, records, input);
    let bytes = (0..records).map(|number| expected(number).len() as u64 + 1).sum();
    let new_worker = |contender: Contender| contender.worker_with(kafka, distance, FILE_PLUGINS);
    compare(report, goals, new_worker, |_, worker, name| {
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

pub fn sink(kafka: &Kafka, report: &mut Report, distance: Distance, goals: Goals) {
    into_file(kafka, report, distance, goals, Lines { records: LINES, input: line, expected: line }, &json!({}));
}
