//! How long a leader's tasks stand still when it is killed or stopped, with exactly-once and Connect's default timing.

use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Program, Signal, Worker, wait_until};
use serde_json::json;

use crate::report::Report;

const SESSION: Duration = Duration::from_secs(10);
const MARGIN: Duration = Duration::from_secs(5);
const TASKS: usize = 6;
const ROUNDS: usize = 3;

/// Whether every task runs, on a worker other than `gone`, and has committed records there.
fn all_flow(witness: &Worker, gone: &str) -> bool {
    let tasks = witness.get("/ferrule/v1/connectors/g/progress")["tasks"].take();
    let flowing = tasks
        .as_array()
        .into_iter()
        .flatten()
        .filter(|task| task["worker_id"] != gone && task["counters"]["records_written"].as_u64() > Some(0));
    flowing.count() == TASKS
}

pub fn failover(kafka: &Kafka, _: &mut Report) {
    let mut workers = [(); 3].map(|()| {
        let program = Program::Ferrule(env!("CARGO_BIN_EXE_ferrule").into());
        Worker::new(program, &[("exactly.once.source.support", "enabled")]).in_cluster(kafka, "failover").started()
    });
    workers[0]
        .create("g", json!({ "connector.class": "Datagen", "topic": "failover", "tasks.max": TASKS, "rate": 120 }));
    for (event, signal, limit) in [("kill -9", Signal::KILL, SESSION + MARGIN), ("graceful stop", Signal::TERM, MARGIN)]
    {
        let mut slowest = Duration::ZERO;
        for _ in 0..ROUNDS {
            let is_even = |all: serde_json::Value| {
                (0..3).all(|at| all["workers"][at]["tasks"].as_array().is_some_and(|own| own.len() == TASKS / 3))
            };
            wait_until("an even spread", || {
                is_even(workers[0].get("/ferrule/v1/workers")) && all_flow(&workers[0], "")
            });
            // The oldest leads.
            let gone = workers[0].id();
            let started = Instant::now();
            workers[0].process().signal(signal);
            wait_until("the tasks to move", || all_flow(&workers[1], &gone));
            slowest = slowest.max(started.elapsed());
            workers[0].start();
            workers.rotate_left(1);
        }
        println!("  {event}: records flow again after {slowest:.1?} at most");
        assert!(slowest <= limit, "more than {limit:?}");
    }
}
