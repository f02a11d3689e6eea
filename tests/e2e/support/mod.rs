//! Helpers that several areas share.

pub mod comparison;
pub mod databases;
pub mod web_server;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};

pub use ferrule_testkit::*;
pub use serde_json::{Value, json};

pub const NONE: Value = Value::Null;

/// `make test-full` makes the crash runs long, and asks a real Kafka Connect again.
pub fn is_full_run() -> bool {
    std::env::var_os("FERRULE_TEST_FULL").is_some()
}

/// Returns a worker on embedded topics that is not yet started.
pub fn ferrule(settings: &[(&str, &str)]) -> Worker {
    Worker::new(Program::Ferrule(env!("CARGO_BIN_EXE_ferrule").into()), settings)
}

pub fn built_plugin(name: &str) -> Vec<u8> {
    let path = target_dir().join(format!("guest/wasm32-unknown-unknown/guest/{name}.wasm"));
    std::fs::read(&path).unwrap_or_else(|_| panic!("{} is missing. 'make test' builds it", path.display()))
}

pub fn with_probe(worker: Worker) -> Worker {
    worker.append("plugins/probe.wasm", built_plugin("ferrule_test_probe"));
    worker
}

/// Returns `base` with the members of `more` added.
pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Puts `prefix` before the name of each member.
pub fn prefixed(prefix: &str, members: Value) -> Value {
    members.as_object().unwrap().iter().map(|(key, value)| (format!("{prefix}{key}"), value.clone())).collect()
}

pub fn lines(texts: &[&str]) -> Value {
    texts.iter().map(|text| json!({ "value": text })).collect()
}

pub fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

/// A running worker that has the probe plugins, and names that no other test uses.
pub struct Bed {
    worker: Worker,
    pub source: String,
    pub sink: String,
    pub topic: String,
}

impl Bed {
    pub fn new(kafka: Option<&Kafka>, partitions: i32, settings: &[(&str, &str)]) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let mut worker = with_probe(ferrule(settings));
        let topic = format!("topic-{id}-a");
        match kafka {
            Some(kafka) => {
                worker.set("bootstrap.servers", &kafka.address);
                // These make the group notice a killed or a new member sooner.
                worker.set("consumer.session.timeout.ms", "4000");
                worker.set("consumer.heartbeat.interval.ms", "200");
                if partitions > 1 {
                    kafka.create_topic(&topic, partitions);
                }
            }
            None => worker.set("embedded.partitions", &partitions.to_string()),
        }
        Self { worker: worker.started(), source: format!("source-{id}"), sink: format!("sink-{id}"), topic }
    }

    /// Creates a source that reads the file `in`.
    pub fn file_source(&self, more: Value) {
        self.create(
            &self.source,
            merged(json!({ "connector.class": "FileStreamSource", "file": "in", "topic": self.topic }), more),
        );
    }

    /// Creates a sink that writes the file `out`.
    pub fn file_sink(&self, more: Value) {
        self.create(
            &self.sink,
            merged(json!({ "connector.class": "FileStreamSink", "file": "out", "topics": self.topic }), more),
        );
    }

    pub fn scripted_source(&self, records: Value, more: Value) {
        let config = json!({ "connector.class": "test.Scripted", "topic": self.topic, "records": records.to_string() });
        self.create(&self.source, merged(config, more));
    }

    /// Each record has a `key` and a `value` as the JSON converter writes them, with their schemas.
    pub fn echo_source(&self, records: Value, more: Value) {
        let config = json!({ "connector.class": "EchoSource", "topic": self.topic, "file": "done", "records": records.to_string() });
        self.create(&self.source, merged(config, more));
    }

    pub fn recording_sink(&self, more: Value) {
        self.create(
            &self.sink,
            merged(json!({ "connector.class": "test.Recording", "file": "calls", "topics": self.topic }), more),
        );
    }

    /// Returns the recording sink's calls of one kind.
    pub fn calls(&self, kind: &str) -> Vec<Value> {
        let calls = self.read("calls");
        calls
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|call| call["call"] == kind)
            .collect()
    }

    pub fn dead_letters(&self, query: &str) -> Vec<Value> {
        self.get(&format!("/ferrule/v1/connectors/{}/dead-letters{query}", self.sink))["dead_letters"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn put_values(&self) -> Vec<Value> {
        self.calls("put").iter_mut().map(|call| call["value"].take()).collect()
    }
}

impl Deref for Bed {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.worker
    }
}

impl DerefMut for Bed {
    fn deref_mut(&mut self) -> &mut Worker {
        &mut self.worker
    }
}

/// Makes two tests of each `fn(Option<&Kafka>)`: one on embedded topics, and one on Kafka.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod on_embedded {
            $(#[test] fn $test() { super::$test(None) })*
        }
        mod on_kafka {
            $(#[test] fn $test() { super::$test(Some(ferrule_testkit::Kafka::shared())) })*
        }
    };
}
pub(crate) use on_both;
