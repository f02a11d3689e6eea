//! The lookup join: how loading grows with the dimension, and what joining costs a sink.

use std::fs;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Worker};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::with;
use crate::files::filled_topic;
use crate::report::Report;
use crate::rounds::measure;

const ORDERS: u64 = 1_500_000;
const CUSTOMERS: u64 = 100_000;

fn customer(number: u64) -> String {
    let row = json!({ "id": number, "name": format!("Customer {number:07}"), "country": "NO", "email": format!("{number:07}@example.com") });
    let source =
        json!({ "connector": "postgresql", "ts_ms": 1_700_000_000_000u64, "table": "customers", "lsn": number + 1 });
    json!({ "before": null, "after": row, "source": source, "op": "r", "ts_ms": 1_700_000_000_000u64 }).to_string()
}

/// An order has about 200 bytes. Neighbours have customers that lie far apart.
fn order(number: u64) -> String {
    let order = json!({
        "id": number, "customer_id": number * 7919 % CUSTOMERS, "email": format!("{number:07}@example.com"),
        "amount": (number % 1000) as f64 + 0.25, "quantity": 3, "created": 1_699_999_980_000u64,
        "city": "Trondheim", "note": "Leave it at the door, behind the bench", "internal": true,
    });
    order.to_string()
}

/// Gives the size of an order's line in the file, which has no quotes, and a space after each comma between members.
fn line_bytes(number: u64, is_joined: bool) -> u64 {
    let added = if is_joined { ", customer_name=Customer 0000000, country=NO" } else { "" };
    (order(number).replace(",\"", ", ").replace('"', "").len() + added.len() + 1) as u64
}

fn sink(topic: &str, dimension: Option<&str>) -> Value {
    let mut config = json!({
        "connector.class": "FileStreamSink", "file": "out", "topics": topic,
        "value.converter": "org.apache.kafka.connect.json.JsonConverter", "value.converter.schemas.enable": false,
    });
    let join = json!({
        "transforms": "j", "transforms.j.type": "ferrule.LookupJoin", "transforms.j.dimension.topic": dimension,
        "transforms.j.dimension.ready": "caught-up", "transforms.j.dimension.key": "id",
        "transforms.j.fact.key": "customer_id", "transforms.j.join.fields": "name as customer_name, country",
    });
    if dimension.is_some() {
        config = with(config, join);
    }
    config
}

/// Times a load from its first rows to its last.
fn load(worker: &Worker, name: &str, orders: &str, dimension: &str, rows: u64) -> Duration {
    worker.create(name, sink(orders, Some(dimension)));
    let reach = |goal: u64| loop {
        let task = worker.progress(name);
        assert_ne!(task["state"], "FAILED", "{task}");
        match task["parts"][0]["done"].as_u64() {
            Some(done) if done >= goal => break (Instant::now(), done),
            _ => std::thread::sleep(Duration::from_millis(4)),
        }
    };
    let (first, already) = reach(1);
    let (last, _) = reach(rows);
    worker.on("DELETE", name, "", Value::Null).expect(204);
    (last - first).mul_f64(rows as f64 / (rows - already) as f64)
}

pub fn join(kafka: &Kafka, report: &mut Report) {
    let sizes = [CUSTOMERS, 10 * CUSTOMERS];
    let dimensions = sizes.map(|rows| filled_topic(kafka, rows, customer));
    let orders = filled_topic(kafka, ORDERS, order);
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    kafka.create_topic("no-orders", 1);
    let [small, large] = [0, 1].map(|at| {
        let [_, first, second] = [0, 1, 2]
            .map(|round| load(&worker, &format!("load-{at}-{round}"), "no-orders", &dimensions[at], sizes[at]));
        first.min(second).as_secs_f64()
    });
    let ratio = large / small;
    report.require(ratio <= 12.0, format!("`join`: 100,000 rows load in {small:.2} s and a million in {large:.2} s, which is {ratio:.1} times as long. At most 12 is required."));

    let [plain, joined] = [None, Some(dimensions[0].as_str())].map(|dimension| {
        // The progress route would be late at the end, when its question about lag waits behind an empty fetch.
        let bytes = (0..ORDERS).map(|number| line_bytes(number, dimension.is_some())).sum();
        let [_, first, second] = [0, 1, 2].map(|round| {
            let name = format!("join-{}-{round}", dimension.is_some());
            let round =
                measure(&mut worker, &name, sink(&orders, dimension), ORDERS, bytes, |worker| worker.size("out"));
            let lines = BufReader::new(fs::File::open(worker.path("out")).unwrap()).lines().map(Result::unwrap);
            let is_right = |(number, line): &(u64, String)| {
                dimension.is_none()
                    || line.contains(&format!("customer_name=Customer {:07}", number * 7919 % CUSTOMERS))
            };
            assert_eq!((0..).zip(lines).filter(is_right).count() as u64, ORDERS, "the output of {name} is wrong");
            fs::remove_file(worker.path("out")).unwrap();
            eprintln!("  {name}: {:.0} records/s, {:.2} µs", round.rate, round.cpu_micros);
            round.rate
        });
        first.max(second) / 1000.0
    });
    let share = joined / plain;
    report.require(share >= 0.5, format!("`join`: the sink writes {plain:.0} thousand records/s without the join and {joined:.0} with it, which is {share:.2} of the rate. At least 0.5 is required."));
    dimensions.iter().chain([&orders]).for_each(|topic| kafka.delete_topic(topic));
}
