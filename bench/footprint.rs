//! What a worker costs while nothing happens.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Usage, Worker, wait_eq, wait_until};
use serde_json::json;

use crate::contender::Contender;
use crate::report::{Better, Report};

/// A JIT and lingering threads come to rest in this time.
const SETTLE: Duration = Duration::from_secs(15);
const WATCH: Duration = Duration::from_secs(30);
/// CPU time is counted in these, so a reading of zero means less than one.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Also gives the CPU use, in percent of a core.
fn at_rest(worker: &mut Worker) -> (Usage, f64) {
    sleep(SETTLE);
    let before = worker.process().usage();
    sleep(WATCH);
    let after = worker.process().usage();
    (after, (after.cpu - before.cpu).max(CLOCK_TICK).as_secs_f64() / WATCH.as_secs_f64() * 100.0)
}

/// Adds file sources that have each sent one line.
pub fn add_quiet_sources(worker: &Worker, kafka: Option<&Kafka>, count: usize) {
    let topic = format!("quiet-{}", worker.port);
    if let Some(kafka) = kafka {
        kafka.create_topic(&topic, 1);
    }
    for number in 0..count {
        let file = format!("in-{number}");
        worker.append(&file, "one line\n");
        worker.create(&file, json!({ "connector.class": "FileStreamSource", "file": file, "topic": topic }));
    }
    for number in 0..count {
        let name = format!("in-{number}");
        wait_eq(|| worker.get(&format!("/connectors/{name}/topics"))[&name]["topics"].take(), json!([topic]));
    }
}

pub fn footprint(kafka: &Kafka, report: &mut Report) {
    let measure = |contender: Contender| {
        let mut worker = contender.worker(Some(kafka)).started();
        worker.terminate();
        let spawned = Instant::now();
        worker.spawn();
        while !worker.is_healthy() {
            worker.process().assert_alive();
            sleep(Duration::from_millis(2));
        }
        let start = spawned.elapsed().as_secs_f64() * 1000.0;
        sleep(SETTLE);
        let idle = worker.process().usage().resident_mib;
        add_quiet_sources(&worker, Some(kafka), 100);
        let (quiet, cpu) = at_rest(&mut worker);
        (contender, [start, idle, quiet.resident_mib, cpu])
    };
    let results = Vec::from_iter(Contender::for_memory().into_iter().map(measure));
    let figures = [
        ("start, ms", 50.0),
        ("idle MiB", 12.0),
        ("100 quiet sources: MiB", 8.0),
        ("100 quiet sources: % of a core", 30.0),
    ];
    for (at, (figure, required)) in figures.into_iter().enumerate() {
        let values = results.iter().map(|(contender, result)| (*contender, result[at]));
        report.add(figure, Better::Lower, values.collect(), required);
    }

    let mut worker = Contender::Ferrule.worker(Some(kafka));
    let spawned = Instant::now();
    worker.spawn();
    wait_until("the plugins", || worker.try_send("GET", "/connector-plugins", &[], b"").is_ok());
    let listed = spawned.elapsed();
    assert!(listed < Duration::from_secs(1), "the plugins were listed after {listed:?}");
    let asked = Instant::now();
    worker.create("first", json!({ "connector.class": "FileStreamSource", "file": "none", "topic": "none" }));
    let listed = listed.as_millis();
    let created = asked.elapsed().as_millis();
    report.note(format!(
        "With an empty cache, Ferrule lists its plugins {listed} ms after its start, and creates its first connector in {created} ms."
    ));
}

pub fn many_tasks(kafka: &Kafka, report: &mut Report) {
    for (kafka, count, place) in [(None, 1000, "embedded topics"), (Some(kafka), 200, "Kafka")] {
        let mut worker = Contender::Ferrule.worker(kafka).started();
        add_quiet_sources(&worker, kafka, count);
        let (Usage { threads, resident_mib, .. }, cpu) = at_rest(&mut worker);
        report.note(format!(
            "{count} quiet file sources on {place}: {threads} threads, {resident_mib:.0} MiB, {cpu:.2}% of a core."
        ));
    }
}
