//! The lookup join, on real Kafka and from real capture.

mod from_databases;
mod saved_state;
mod table_topic;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::cluster::new_group;
use crate::support::databases::*;
use crate::support::*;

/// Returns a join that adds `name` from the row whose `id` is the record's `customer`.
fn join(settings: Value) -> Value {
    let own =
        json!({ "type": "ferrule.LookupJoin", "dimension.key": "id", "fact.key": "customer", "join.fields": "name" });
    merged(json!({ "transforms": "j" }), prefixed("transforms.j.", merged(own, settings)))
}

/// Returns the config of a sink that writes the file `out`.
fn file_sink(topic: &str, settings: Value) -> Value {
    let sink = json!({ "connector.class": "FileStreamSink", "file": "out", "topics": topic });
    merged(merged(sink, json_converters(false)), join(settings))
}

fn customer(id: i32, name: &str) -> (Value, Value) {
    (json!({ "id": id }), json!({ "id": id, "name": name }))
}

fn tombstone(id: i32) -> (Value, Value) {
    (json!({ "id": id }), NONE)
}

/// Extracts a field from a line that the file sink has written.
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let mut members = line.trim_start_matches("Struct").trim_matches(['{', '}']).split(',');
    members.find_map(|member| member.trim().strip_prefix(name)?.strip_prefix('=')).unwrap_or("null")
}

/// A sink with a join, between two topics on the shared broker. All three have names that start with `name`.
struct Rig {
    name: String,
    dimension: String,
    worker: Worker,
    orders: usize,
}

impl Rig {
    fn new(partitions: i32, dimension_settings: &[(&str, &str)]) -> Self {
        let name = format!("join-{}", new_group());
        let kafka = Kafka::shared();
        let dimension = format!("{name}-customers");
        kafka.create_topic_with(&dimension, partitions, dimension_settings);
        kafka.create_topic(&name, partitions);
        let quick_group = [("consumer.session.timeout.ms", "4000"), ("consumer.heartbeat.interval.ms", "200")];
        let worker = ferrule(&[&quick_group[..], &[("bootstrap.servers", &kafka.address)]].concat()).started();
        Self { name, dimension, worker, orders: 0 }
    }

    fn config(&self, settings: Value) -> Value {
        file_sink(
            &self.name,
            merged(json!({ "dimension.topic": self.dimension, "dimension.ready": "caught-up" }), settings),
        )
    }

    fn start(&self, settings: Value) {
        self.worker.create(&self.name, self.config(settings));
    }

    fn change(&self, partition: i32, records: &[(Value, Value)]) {
        Kafka::shared().produce(&self.dimension, partition, records);
    }

    fn order(&mut self, partition: i32, customers: &[i32]) -> std::ops::Range<usize> {
        let numbers = self.orders..self.orders + customers.len();
        let orders =
            numbers.clone().zip(customers).map(|(number, id)| (NONE, json!({ "number": number, "customer": id })));
        Kafka::shared().produce(&self.name, partition, &Vec::from_iter(orders));
        self.orders = numbers.end;
        numbers
    }

    /// Returns the first output for each order, by the order's number.
    fn joined(&self) -> BTreeMap<usize, String> {
        let text = self.worker.read("out");
        let lines = text.lines().filter(|line| line.ends_with('}')).rev();
        lines.map(|line| (field(line, "number").parse().unwrap(), field(line, "name").into())).collect()
    }

    /// Sends orders, and checks the names that they get.
    #[track_caller]
    fn expect(&mut self, customers: &[i32], names: &str) {
        let numbers = self.order(0, customers);
        let written = || Some(Vec::from_iter(self.joined().range(numbers.clone()).map(|(_, name)| name.clone())));
        assert_eq!(wait_for("the orders", || written().filter(|all| all.len() == customers.len())).join(" "), names);
    }

    fn saved_files(&self) -> Vec<PathBuf> {
        let entries =
            |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        entries(self.worker.path("data/side-inputs/standalone")).flat_map(entries).collect()
    }
}
