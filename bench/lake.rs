//! The Iceberg sink and the S3 sink, on MinIO and Iceberg's REST catalog.

use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, Lake, Relay, Worker};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::with;
use crate::distance::Distance;
use crate::files::{filled_topic, line};
use crate::report::Report;
use crate::rounds::{Goals, PATIENCE, compare, fastest, measure, require_share, time};

const APPENDED: u64 = 6_000_000;
const KEYS: u64 = 10_000_000;
const CHANGES: u64 = 6_000_000;
const APPEND_COMMIT_MS: u64 = 1000;
const MIRROR_COMMIT_MS: u64 = 5000;
const LEAST_SHARE: f64 = 0.5;
const MOST_SCAN_RATIO: f64 = 1.5;
/// Once no more records come, the sink rewrites a file if a hundredth of its rows are deleted.
const MOST_DELETED_ROWS: u64 = KEYS / 100;
const LINES: u64 = 8_000_000;
const RECORDS_OF_AN_OBJECT: u64 = 100_000;
/// Asking more often would take the CPU from the contenders.
const ASKING_PAUSE: Duration = Duration::from_millis(50);

fn scrambled(number: u64) -> u64 {
    let mixed = (number ^ number >> 15).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16
}

/// A row has about 170 bytes.
fn row(id: u64, version: u64) -> String {
    let random = scrambled(id + version);
    let status = ["new", "paid", "shipped", "returned"][random as usize % 4];
    let (customer, cents, made) = (random % 1_000_000, random % 100_000, 1_700_000_000_000 + id);
    format!(
        r#"{{"id":{id},"version":{version},"customer":"customer-{customer}@example.com","status":"{status}","amount":{}.{:02},"gift":{},"made":{made},"code":"{random:012x}"}}"#,
        cents / 100,
        cents % 100,
        random.is_multiple_of(7),
    )
}

/// Every other change updates a key at random, and the rest add keys.
fn change(number: u64) -> String {
    let id = if number.is_multiple_of(2) { scrambled(number) % KEYS } else { KEYS + number / 2 };
    row(id, number + 1)
}

fn iceberg_sink(topic: &str, table: &str, commit_ms: u64) -> Value {
    let lake = Lake::shared();
    let own = json!({
        "topics": topic, "iceberg.tables": format!("bench.{table}"), "iceberg.control.commit.interval-ms": commit_ms,
        "value.converter": "org.apache.kafka.connect.json.JsonConverter", "value.converter.schemas.enable": false,
    });
    with(Lake::iceberg_sink(lake.catalog.port, lake.store_port), own)
}

/// Gives the summary of a table's current snapshot, or null.
fn summary(table: &str) -> Value {
    std::thread::sleep(ASKING_PAUSE);
    let path = format!("/v1/namespaces/bench/tables/{table}?snapshots=refs");
    let mut answer = Lake::shared().catalog.send("GET", &path, Value::Null);
    answer.body.pointer_mut("/metadata/snapshots/0/summary").map(Value::take).unwrap_or_default()
}

fn count(summary: &Value, name: &str) -> u64 {
    summary[name].as_str().map_or(0, |count| count.parse().unwrap())
}

fn live_rows(table: &str) -> u64 {
    let summary = summary(table);
    count(&summary, "total-records") - count(&summary, "total-position-deletes")
}

/// Gives the rows that PyIceberg reads, and the seconds of its quickest scan of three.
fn scan(table: &str) -> (u64, f64) {
    let name = format!("bench.{table}");
    let scans = Lake::shared().python("scan", &[&name; 3]);
    let seconds = scans.iter().map(|scan| scan["seconds"].as_f64().unwrap()).fold(f64::MAX, f64::min);
    (scans[0]["rows"].as_u64().unwrap(), seconds)
}

pub fn append(kafka: &Kafka, report: &mut Report) {
    let topic = filled_topic(kafka, APPENDED, |id| row(id, 0));
    kafka.create_topic("control-iceberg", 1);
    let new_worker = |contender: Contender| {
        let mut worker = contender.worker_with(kafka, Distance::Loopback, "iceberg-sink");
        // Apache's task takes part in a commit only when the worker calls it, so its last records would wait a minute.
        if matches!(contender, Contender::Installed | Contender::Tuned) {
            worker.set("offset.flush.interval.ms", "250");
        }
        worker
    };
    compare(report, Goals::all(3.0, 4.0, 6.0), new_worker, |_, worker, name| {
        let table = name.replace('-', "_");
        // Its first commit begins before its task listens, and would hold up the next for 30 s.
        let timeout = json!({ "iceberg.control.commit.timeout-ms": 2 * APPEND_COMMIT_MS });
        let config = with(iceberg_sink(&topic, &table, APPEND_COMMIT_MS), timeout);
        let round = measure(worker, name, config, APPENDED, APPENDED, |_| live_rows(&table));
        assert_eq!(scan(&table).0, APPENDED);
        round
    });
    kafka.delete_topic(&topic);
}

pub fn mirror(kafka: &Kafka, report: &mut Report) {
    let rows = filled_topic(kafka, KEYS, |id| row(id, 0));
    let changes = filled_topic(kafka, CHANGES, change);
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    let keyed = json!({ "iceberg.tables.upsert-mode-enabled": true, "iceberg.tables.default-id-columns": "id" });
    let mirror_of = |topic| with(iceberg_sink(topic, "mirror", MIRROR_COMMIT_MS), keyed.clone());
    let appending = iceberg_sink(&rows, "appended", MIRROR_COMMIT_MS);
    let appended = measure(&mut worker, "append", appending, KEYS, KEYS, |_| live_rows("appended"));
    let loaded = measure(&mut worker, "load", mirror_of(&rows), KEYS, KEYS, |_| live_rows("mirror"));
    let changed =
        time(&mut worker, "change", mirror_of(&changes), CHANGES, CHANGES / 2, |_| live_rows("mirror") - KEYS);
    let peak_mib = worker.process().usage().peak_mib;
    report.note(format!("a mirror loads {:.0} records/s, and the worker's peak is {peak_mib:.0} MiB", loaded.rate));
    require_share(report, LEAST_SHARE, ("a mirror with half updates", changed), ("appending", appended));
    let deleted_rows = || count(&summary("mirror"), "total-position-deletes");
    let ended = Instant::now();
    // The sink goes on, as it would in production, and compacts what the last commits have left.
    while deleted_rows() > MOST_DELETED_ROWS {
        assert!(ended.elapsed() < PATIENCE, "the mirror is not compacted");
    }
    report.note(format!("it is compacted {:.0} s after the last change", ended.elapsed().as_secs_f64()));
    worker.on("DELETE", "change", "", Value::Null).expect(204);
    let deletes = deleted_rows();
    Lake::shared().python("copy", &["bench.mirror"]);
    let [(rows_read, seconds), (copied, fresh)] = ["mirror", "mirror_copy"].map(scan);
    assert_eq!([rows_read, copied], [KEYS + CHANGES / 2; 2]);
    let note =
        format!("with {deletes} deleted rows, the mirror scans in {seconds:.2} s, and a fresh copy in {fresh:.2} s");
    report.require(seconds <= MOST_SCAN_RATIO * fresh, note);
    [rows, changes].iter().for_each(|topic| kafka.delete_topic(topic));
}

/// Both sinks write the lines of `file-sink`.
pub fn s3_json(kafka: &Kafka, report: &mut Report) {
    let lake = Lake::shared();
    let topic = filled_topic(kafka, LINES, line);
    let relay = Relay::delayed(lake.store_port, Duration::from_millis(20));
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    let file = fastest(|name| {
        let config = json!({ "connector.class": "FileStreamSink", "file": "out", "topics": topic });
        let size = |worker: &Worker| worker.size("out");
        let round = measure(&mut worker, &format!("file-{name}"), config, LINES, LINES * 201, size);
        std::fs::remove_file(worker.path("out")).unwrap();
        round
    });
    let objects = fastest(|name| {
        let config =
            with(lake.s3_sink(name, relay.port), json!({ "topics": topic, "flush.size": RECORDS_OF_AN_OBJECT }));
        let objects = |_: &Worker| {
            std::thread::sleep(ASKING_PAUSE);
            lake.java("keys", json!({ "bucket": name, "key": format!("topics/{topic}/") })).as_array().unwrap().len()
                as u64
        };
        let round = measure(&mut worker, name, config, LINES, LINES / RECORDS_OF_AN_OBJECT, objects);
        let first = LINES - RECORDS_OF_AN_OBJECT;
        let key = format!("topics/{topic}/partition=0/{topic}+0+{first:010}.json");
        let expected = Vec::from_iter((first..LINES).map(|number| json!(line(number)).to_string()));
        assert!(lake.java("object", json!({ "bucket": name, "key": key })) == json!(expected), "{key} is wrong");
        round
    });
    require_share(report, LEAST_SHARE, ("the S3 sink", objects), ("the file sink", file));
    kafka.delete_topic(&topic);
}
