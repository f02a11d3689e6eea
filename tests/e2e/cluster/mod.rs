//! Several workers on the same topics.

mod assignment;
mod broker_loss;
mod chaos;
mod exactly_once;
mod requests;
mod startup;
mod takeover;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::*;

const EXACTLY_ONCE: (&str, &str) = ("exactly.once.source.support", "enabled");
/// This shortens tests that wait for a worker's session to expire.
const SHORT_SESSION: (&str, &str) = ("session.timeout.ms", "4000");

/// Brokers fail to start on two cores that run nine of them, so the tests with three brokers take turns.
fn await_turn_for_three_brokers() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn new_group() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("cluster{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Returns a worker of this cluster that is not yet started.
pub fn member(group: &str, settings: &[(&str, &str)]) -> Worker {
    let mut worker = ferrule(&[("offset.storage.partitions", "3"), ("status.storage.partitions", "2")])
        .in_cluster(Kafka::shared(), group);
    settings.iter().for_each(|(key, value)| worker.set(key, value));
    worker
}

/// Starts the workers in order, so that the first one leads. All have the probe plugins.
fn cluster<const N: usize>(settings: &[(&str, &str)]) -> (String, [Worker; N]) {
    let group = new_group();
    let workers = [(); N].map(|()| with_probe(member(&group, settings)).started());
    (group, workers)
}

fn generator(topic: &str, tasks: usize, more: Value) -> Value {
    merged(json!({ "connector.class": "Datagen", "topic": topic, "tasks.max": tasks, "rate": 50 }), more)
}

/// Waits until this many tasks run evenly on this many workers, and returns each task's worker.
#[track_caller]
fn await_spread(rest: &Rest, name: &str, tasks: usize, workers: usize) -> Vec<String> {
    let mut places = Vec::new();
    let spread = || {
        let status = rest.status(name);
        let running = status["tasks"].as_array().unwrap().iter().filter(|task| task["state"] == "RUNNING");
        places = running.map(|task| task["worker_id"].as_str().unwrap().to_owned()).collect();
        let mut loads = BTreeMap::<_, usize>::new();
        places.iter().for_each(|place| *loads.entry(place).or_default() += 1);
        (status["connector"]["state"] == "RUNNING", places.len(), loads.len(), loads.values().max().copied())
    };
    wait_eq(spread, (true, tasks, workers, Some(tasks.div_ceil(workers))));
    places
}

fn values(topic: &str) -> Vec<String> {
    Kafka::shared().committed(topic).into_iter().map(|(_, value)| value.unwrap_or_default()).collect()
}

/// Returns the records that compaction would leave.
fn latest(topic: &str) -> BTreeMap<String, Value> {
    let all = BTreeMap::from_iter(Kafka::shared().committed(topic));
    all.into_iter().filter_map(|(key, value)| Some((key, serde_json::from_str(&value?).unwrap()))).collect()
}
