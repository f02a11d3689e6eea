//! What a large cluster costs: ten workers with 200 connectors, half of them sources and half sinks.

use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Worker, wait_until};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::report::Report;

const WORKERS: usize = 10;
const CONNECTORS: usize = 200;
const OBSERVED: Duration = Duration::from_secs(10);

/// Waits until every task runs, evenly spread over these workers, and returns how long that took.
fn await_spread(workers: &[Worker], since: Instant) -> Duration {
    let ids = Vec::from_iter(workers.iter().map(Worker::id));
    wait_until("every task to run", || {
        // Asking for 200 statuses all the time would load the cluster.
        std::thread::sleep(Duration::from_millis(200));
        let statuses = workers[0].get("/connectors?expand=status");
        let tasks = statuses.as_object().unwrap().values().map(|one| &one["status"]["tasks"][0]);
        let running = Vec::from_iter(tasks.filter(|task| task["state"] == "RUNNING"));
        let loads = Vec::from_iter(ids.iter().map(|id| running.iter().filter(|task| task["worker_id"] == *id).count()));
        loads.iter().sum::<usize>() == CONNECTORS && loads.iter().all(|load| *load >= CONNECTORS / ids.len() / 2)
    });
    since.elapsed()
}

pub fn many_workers(kafka: &Kafka, report: &mut Report) {
    let start = || Contender::Ferrule.worker(None).in_cluster(kafka, "many-workers").started();
    let mut workers = Vec::from_iter((0..WORKERS).map(|_| start()));
    let topics = Vec::from_iter((0..CONNECTORS / 2).map(|number| format!("many-workers-{number}")));
    topics.iter().for_each(|topic| kafka.create_topic(topic, 1));
    let began = Instant::now();
    for (topic, worker) in topics.iter().zip(workers.iter().cycle()) {
        worker.create(&format!("{topic}-in"), json!({ "connector.class": "Datagen", "topic": topic, "rate": 1 }));
        worker.create(
            &format!("{topic}-out"),
            json!({ "connector.class": "FileStreamSink", "topics": topic, "file": topic }),
        );
    }
    report
        .note(format!("{CONNECTORS} connectors run {:.1?} after the first was posted", await_spread(&workers, began)));

    let cpu = |workers: &mut [Worker]| workers.iter_mut().map(|worker| worker.process().usage().cpu).sum::<Duration>();
    let before = cpu(&mut workers);
    std::thread::sleep(OBSERVED);
    let cores = (cpu(&mut workers) - before).div_duration_f64(OBSERVED);
    let usage = workers[0].process().usage();
    let files = std::fs::read_dir(format!("/proc/{}/fd", workers[0].process().child.id())).unwrap().count();
    report.note(format!(
        "all workers take {cores:.2} cores. The leader has {:.0} MiB, {} threads and {files} open files",
        usage.resident_mib, usage.threads
    ));

    let began = Instant::now();
    workers.remove(0).terminate();
    report.note(format!("after the leader stops, all tasks run in {:.1?}", await_spread(&workers, began)));
    let began = Instant::now();
    workers.push(start());
    report.note(format!("a new worker has its share in {:.1?}", await_spread(&workers, began)));
    let began = Instant::now();
    workers[0].on("POST", "many-workers-0-in", "/restart?includeTasks=true", Value::Null).expect(202);
    report.note(format!("a restart is answered in {:.1?}", began.elapsed()));
}
