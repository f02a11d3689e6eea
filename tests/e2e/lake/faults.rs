//! Both sinks in a cluster whose workers are killed and frozen, while a database changes at random.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fastrand::Rng;

use super::mirror::{LARGE, source_rows};
use super::*;
use crate::support::databases::*;

const PARTITIONS: i32 = 4;

fn random_change(random: &mut Rng, step: u32) -> String {
    let id = random.u32(..200);
    let region = random.u32(..3);
    match (step, random.u8(..10)) {
        (40, _) => "ALTER TABLE t ADD COLUMN note TEXT".into(),
        (60, _) => "ALTER TABLE t ADD COLUMN rank INT NOT NULL DEFAULT 7".into(),
        (80, _) => "ALTER TABLE t ALTER COLUMN n TYPE BIGINT; UPDATE t SET n = n + 5000000000 WHERE id % 7 = 0".into(),
        (_, 0..3) => format!(
            "INSERT INTO t SELECT id, {region}, {step}, {LARGE} FROM generate_series({id}, {id} + 5) id ON CONFLICT DO NOTHING"
        ),
        (_, 3) => format!("DELETE FROM t WHERE id BETWEEN {id} AND {id} + 3"),
        (_, 4) => format!(
            "UPDATE t SET id = {id} WHERE id = {} AND NOT EXISTS (SELECT FROM t WHERE id = {id})",
            random.u32(..200)
        ),
        (41.., 5) => format!("UPDATE t SET note = 'step {step}' WHERE id % 20 = {}", id % 20),
        _ => format!("UPDATE t SET region = {region}, n = n + 1 WHERE id % 20 = {}", id % 20),
    }
}

struct Cluster {
    workers: Vec<Worker>,
    /// These lead to the catalog and to the store.
    relays: [Relay; 2],
    sinks: Vec<String>,
}

impl Cluster {
    fn offsets(&self, sink: &str) -> Option<i64> {
        let answer = self.workers[0].try_send("GET", &format!("/connectors/{sink}/offsets"), &[], b"").ok()?;
        Some(answer.body["offsets"].as_array()?.iter().filter_map(|one| one["offset"]["kafka_offset"].as_i64()).sum())
    }

    fn assert_none_failed(&self) {
        let statuses = self.workers[0]
            .try_send("GET", "/connectors?expand=status", &[], b"")
            .map(|answer| answer.body.to_string());
        assert!(!statuses.as_ref().is_ok_and(|statuses| statuses.contains("FAILED")), "{statuses:?}");
    }

    fn await_progress(&self) {
        for sink in &self.sinks {
            let before = wait_for("the offsets", || self.offsets(sink));
            wait_until(sink, || {
                self.assert_none_failed();
                self.offsets(sink) > Some(before)
            });
        }
    }

    fn inject(&mut self, kind: u32, random: &mut Rng) {
        match kind % 5 {
            0 => self.workers[random.usize(..2)].start(),
            // The other worker takes over its tasks, and goes on before it wakes.
            1 => {
                self.workers.swap(0, random.usize(..2));
                self.workers[1].process().signal(Signal::STOP);
                let id = self.workers[1].id();
                let statuses = || {
                    self.workers[0]
                        .try_send("GET", "/connectors?expand=status", &[], b"")
                        .map(|answer| answer.body.to_string())
                };
                wait_until("the takeover", || {
                    statuses().is_ok_and(|statuses| statuses.contains("RUNNING") && !statuses.contains(&id))
                });
                self.await_progress();
                self.workers[1].process().signal(Signal::CONT);
            }
            2 => {
                let relay = &self.relays[random.usize(..2)];
                let retries =
                    || self.workers.iter().map(|worker| worker.log().matches("127.0.0.1: ").count()).sum::<usize>();
                let before = retries();
                relay.cut();
                wait_until("a failed request", || retries() > before);
                relay.mend();
            }
            3 => {
                for sink in &self.sinks {
                    let tasks = random.u32(1..=PARTITIONS as u32);
                    wait_until("the edit", || {
                        self.workers[0].on("PATCH", sink, "/config", json!({ "tasks.max": tasks.to_string() })).status
                            == 200
                    });
                }
            }
            _ => {
                let worker = &mut self.workers[random.usize(..2)];
                worker.terminate();
                worker.start();
            }
        }
        self.await_progress();
    }
}

#[test]
fn through_kills_freezes_outages_and_rebalances_a_mirror_equals_its_source_and_each_record_is_written_once() {
    let (lake, kafka, name) = (Lake::shared(), Kafka::shared(), new_name());
    let db =
        Schema::shared(Engine::Postgres, "CREATE TABLE t (id INT PRIMARY KEY, region INT NOT NULL, n INT, body TEXT)");
    let topic = db.topic("t");
    kafka.create_topic(&topic, PARTITIONS);
    let source = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
    source.create(&db.name, merged(db.source(json!({ "tombstones.on.delete": false })), json_converters(true)));
    await_streaming(&source, &db.name);

    let quick = [
        ("session.timeout.ms", "6000"),
        ("heartbeat.interval.ms", "500"),
        ("consumer.session.timeout.ms", "6000"),
        ("consumer.heartbeat.interval.ms", "500"),
    ];
    let workers = Vec::from_iter((0..2).map(|_| ferrule(&quick).in_cluster(kafka, &name).started()));
    let relays = [lake.catalog.port, lake.store_port].map(Relay::to);
    let [mirror, log] = ["mirror", "log"].map(|kind| format!("db.{name}_{kind}"));
    let shared = merged(json_converters(true), json!({ "topics": topic, "tasks.max": 3 }));
    let iceberg = json!({ "iceberg.control.commit.interval-ms": 300, "iceberg.tables.evolve-schema-enabled": true, "iceberg.maintenance.snapshots.max": 30 });
    let iceberg = merged(merged(Lake::iceberg_sink(relays[0].port, relays[1].port), iceberg), shared.clone());
    let place = json!({
        "transforms": "place,only", "transforms.place.type": "org.apache.kafka.connect.transforms.InsertField$Value", "transforms.place.offset.field": "o", "transforms.place.partition.field": "p",
        "transforms.only.type": "org.apache.kafka.connect.transforms.ReplaceField$Value", "transforms.only.include": "o,p,op",
    });
    let by_clock = json!({
        "flush.size": 100, "rotate.schedule.interval.ms": 700, "partitioner.class": "TimeBasedPartitioner", "path.format": "mm-ss-SSS", "partition.duration.ms": 400,
    });
    let configs = [
        merged(
            iceberg.clone(),
            json!({ "iceberg.tables": mirror, "iceberg.tables.upsert-mode-enabled": true, "iceberg.tables.default-partition-by": "region" }),
        ),
        merged(merged(iceberg, place.clone()), json!({ "iceberg.tables": log })),
        merged(merged(merged(lake.s3_sink(&name, relays[1].port), shared), place), by_clock),
    ];
    let sinks = Vec::from_iter(["mirror", "log", "objects"].map(|kind| format!("{name}-{kind}")));
    sinks.iter().zip(configs).for_each(|(sink, config)| workers[0].create(sink, config));
    let mut cluster = Cluster { workers, relays, sinks };

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = Rng::with_seed(1);
            for step in (0..20_000).take_while(|step| *step < 100 || !is_done.load(SeqCst)) {
                db.sql(&format!("{}; SELECT pg_sleep(0.05)", random_change(&mut random, step)));
            }
        });
        let faults = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut random = Rng::with_seed(2);
            cluster.await_progress();
            (0..if is_full_run() { 50 } else { 5 }).for_each(|kind| cluster.inject(kind, &mut random));
        }));
        is_done.store(true, SeqCst);
        faults.unwrap();
    });

    db.sql("INSERT INTO t VALUES (1000, 0, 0, 'the end')");
    let records = wait_for("the last change", || {
        Some(kafka.committed(&topic))
            .filter(|all| all.iter().any(|(_, value)| value.iter().any(|value| value.contains("the end"))))
    });
    for sink in &cluster.sinks {
        wait_eq(|| cluster.offsets(sink), Some(records.len() as i64));
    }
    // A reader could otherwise lose its snapshot to the expiry.
    cluster.sinks.iter().for_each(|sink| stop(&cluster.workers[0], sink));
    assert_both_read(&mirror, &source_rows(&db, "*"));
    let objects = keys(&name);
    let lines = objects
        .iter()
        .flat_map(|key| lake.java("object", json!({ "bucket": name, "key": key })).as_array().unwrap().clone());
    for (what, written) in [("the table", rows(&log)), ("the bucket", lines.map(|line| parsed(&line)).collect())] {
        let places =
            std::collections::BTreeSet::from_iter(written.iter().map(|row| (row["p"].as_i64(), row["o"].as_i64())));
        assert_eq!((places.len(), written.len()), (records.len(), records.len()), "{what}");
    }
    println!("{} records, in {} objects", records.len(), objects.len());

    lake.java("begin-upload", json!({ "bucket": name, "key": format!("topics/{topic}/x/{topic}+0+0000000000.json") }));
    lake.java("begin-upload", json!({ "bucket": name, "key": "of-another-program" }));
    cluster.workers[0].order(&cluster.sinks[2], "resume");
    wait_eq(|| lake.java("uploads", json!({ "bucket": name })), json!(["of-another-program"]));
}
