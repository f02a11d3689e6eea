//! The S3 sink's names, rotations and bad records.

use super::types::with_schema;
use super::*;
use crate::support::databases::{counter, objections, stop};

fn class(name: &str) -> String {
    format!("io.confluent.connect.storage.partitioner.{name}Partitioner")
}

impl Rig {
    /// Gives each object's lines, by its name within its topic's folder. `@` stands for the topic.
    fn lines(&self) -> Value {
        let entry = |key: &String| {
            (key.replace(&self.name, "@").replace("topics/@/", "").replace("+000000000", "+"), self.object(key))
        };
        Value::from_iter(self.keys().iter().map(entry))
    }
}

#[test]
fn each_partitioner_names_its_folders_as_confluents_does() {
    let rig = Rig::new(1);
    // These are 01:30 and 03:30 in Oslo, on either side of the change to summer time.
    rig.send([
        json!({ "who": { "city": "Oslo" }, "n": 1, "at": "2024-03-31T00:30:00Z" }),
        json!({ "who": { "city": null }, "n": 1, "at": 1_711_848_600_000_i64 }),
    ]);
    let base = rig.s3_sink(json!({ "timestamp.extractor": "RecordField", "timestamp.field": "at", "timezone": "Europe/Oslo", "locale": "en-US" }));
    let cases = [
        (
            json!({ "partitioner.class": class("Field"), "partition.field.name": "n, who.city" }),
            vec!["n=1/who.city=Oslo/@+0+0", "n=1/who.city=null/@+0+1"],
        ),
        (json!({ "partitioner.class": class("Daily") }), vec!["year=2024/month=03/day=31/@+0+0"]),
        (
            json!({ "partitioner.class": class("Hourly") }),
            vec!["year=2024/month=03/day=31/hour=01/@+0+0", "year=2024/month=03/day=31/hour=03/@+0+1"],
        ),
        (
            json!({ "partitioner.class": class("TimeBased"), "path.format": "'t'=YYYY-MM-dd HH:mm/", "partition.duration.ms": 14_400_000 }),
            vec!["t=2024-03-31 00:00/@+0+0"],
        ),
        (json!({ "rotate.interval.ms": 3_600_000, "flush.size": 100, "file.delim": "_" }), vec!["partition=0/@_0_0"]),
    ];
    let mut expected = Vec::new();
    for (number, (own, names)) in cases.into_iter().enumerate() {
        let own = merged(own, json!({ "topics.dir": number, "filename.offset.zero.pad.width": 0 }));
        rig.worker.create(&format!("{}-{number}", rig.name), merged(base.clone(), own));
        expected.extend(names.iter().map(|name| format!("{number}/@/{name}.json").replace('@', &rig.name)));
    }
    wait_eq(|| rig.keys(), expected);
}

#[test]
fn objects_are_closed_by_count_schema_clock_and_a_stop_and_a_reset_writes_them_again() {
    let rig = Rig::new(1);
    let row = |name: &str, id: i32| with_schema(json!([{ "field": name, "type": "int32" }]), json!({ name: id }));
    rig.send([row("a", 0), row("a", 1), row("a", 2), row("b", 3)]);
    rig.create(merged(rig.s3_sink(json!({ "s3.object.tagging": true })), json_converters(true)));
    rig.await_offset(3);
    let mut expected =
        json!({ "partition=0/@+0+0.json": [r#"{"a":0}"#, r#"{"a":1}"#], "partition=0/@+0+2.json": [r#"{"a":2}"#] });
    assert_eq!(rig.lines(), expected);
    let tags = rig.lake.java("tags", json!({ "bucket": rig.name, "key": rig.keys()[0] }));
    assert_eq!(tags, json!(["endOffset=1", "recordCount=2", "startOffset=0"]));
    stop(&rig.worker, &rig.name);
    expected["partition=0/@+0+3.json"] = json!([r#"{"b":3}"#]);
    wait_eq(|| rig.lines(), expected.clone());

    databases::reconfigure(
        &rig.worker,
        &rig.name,
        json!({ "rotate.schedule.interval.ms": 300, "s3.commits.dir": "topics/_ferrule" }),
    );
    rig.worker.order(&rig.name, "resume");
    rig.send([row("b", 4)]);
    rig.await_offset(5);
    stop(&rig.worker, &rig.name);
    rig.worker.on("DELETE", &rig.name, "/offsets", NONE).expect(200);
    rig.worker.order(&rig.name, "resume");
    wait_eq(|| rig.lines()["partition=0/@+0+3.json"].clone(), json!([r#"{"b":3}"#, r#"{"b":4}"#]));
}

#[test]
fn keys_headers_raw_bytes_and_tombstones_have_their_own_objects() {
    let rig = Rig::new(1);
    rig.kafka.produce(&rig.name, 0, &[(json!(1), json!("a")), (json!(2), NONE), (json!(3), json!("c"))]);
    rig.create(rig.s3_sink(json!({
        "format.class": "io.confluent.connect.s3.format.bytearray.ByteArrayFormat", "value.converter": "ByteArrayConverter", "flush.size": 3,
        "format.bytearray.separator": " \t", "format.bytearray.extension": ".txt", "behavior.on.null.values": "write",
        "store.kafka.keys": true, "keys.format.class": "JsonFormat", "store.kafka.headers": true, "headers.format.class": "AvroFormat",
        "transforms": "h", "transforms.h.type": "InsertHeader", "transforms.h.header": "from", "transforms.h.value.literal": "here",
    })));
    rig.await_offset(3);
    let headers = json!([{ "key": "from", "value": "here" }]);
    let expected = json!({
        "partition=0/@+0+0.txt": ["\"a\" \t\"c\" \t"], "partition=0/@+0+0.keys.json": ["1", "3"], "partition=0/@+0+0.headers.avro": [headers, headers],
        "tombstone/@+0+1.keys.json": ["2"], "tombstone/@+0+1.headers.avro": [headers],
    });
    assert_eq!(rig.lines(), expected);
}

#[test]
fn nothing_passes_a_bad_record_until_it_is_skipped_and_its_replay_is_written_once() {
    let rig = Rig::new(1);
    rig.send([json!({ "k": 0 }), json!({ "other": 1 }), json!({ "k": 2 }), json!({ "k": 3 })]);
    rig.create(
        rig.s3_sink(json!({ "partitioner.class": class("Field"), "partition.field.name": "k", "flush.size": 1 })),
    );
    rig.worker.await_failure(&rig.name, "has no field 'k'");
    assert_eq!(rig.lines(), json!({ "k=0/@+0+0.json": [r#"{"k":0}"#] }));
    rig.operate("skip", json!({}));
    rig.await_offset(4);
    assert_eq!(rig.keys().len(), 3);
    databases::reconfigure(&rig.worker, &rig.name, json!({ "partition.field.name": "other" }));
    let replay = format!("/ferrule/v1/connectors/{}/dead-letters/replay", rig.name);
    wait_until("the replay", || {
        rig.worker.send("POST", &replay, json!({ "overwrite_newer": true })).status == 200 && rig.keys().len() == 4
    });
    assert_eq!(rig.lines()["other=1/@+0+1.json"], json!([r#"{"other":1}"#]));
}

#[test]
fn an_absent_or_throttling_store_holds_the_offsets_and_shows_in_the_status() {
    let rig = Rig::new(1);
    let relay = Relay::to(rig.lake.store_port);
    rig.create(rig.s3_sink(json!({ "store.url": format!("http://127.0.0.1:{}", relay.port), "flush.size": 1 })));
    rig.send([json!(0)]);
    rig.await_offset(1);
    let slow_down = web_server::WebServer::start(|_| web_server::Reply {
        body: "<Error><Code>SlowDown</Code></Error>".into(),
        ..web_server::Reply::status(503)
    });
    relay.redirect(slow_down.url.rsplit(':').next().unwrap().parse().unwrap());
    relay.cut();
    rig.send([json!(1)]);
    wait_until("the outage to show", || trouble(&rig.worker, &rig.name).contains("127.0.0.1: "));
    relay.mend();
    wait_until("the throttling to show", || trouble(&rig.worker, &rig.name).contains("503 SlowDown"));
    rig.await_offset(1);
    relay.redirect(rig.lake.store_port);
    relay.cut();
    relay.mend();
    rig.await_offset(2);
    assert_eq!(rig.lines(), json!({ "partition=0/@+0+0.json": ["0"], "partition=0/@+0+1.json": ["1"] }));
    assert_eq!(rig.worker.states(&rig.name), ["RUNNING", "RUNNING"]);
}

#[test]
fn a_large_object_is_uploaded_in_parts_and_a_topic_that_is_created_again_replaces_none() {
    let rig = Rig::new(1);
    let lines = Vec::from_iter((0..24).map(|number| json!(format!("{number:10}").repeat(50_000))));
    rig.send(lines.clone());
    rig.create(rig.s3_sink(json!({ "flush.size": 24, "s3.part.size": 5 << 20 })));
    rig.await_offset(24);
    assert!(rig.object(&rig.keys()[0]) == Value::from_iter(lines.iter().map(Value::to_string)));
    stop(&rig.worker, &rig.name);
    rig.kafka.delete_topic(&rig.name);
    rig.kafka.create_topic(&rig.name, 1);
    rig.worker.order(&rig.name, "resume");
    rig.worker.await_failure(&rig.name, "an earlier topic of this name");
}

#[test]
fn a_thousand_open_partitions_fit_a_quarter_of_the_default_memory() {
    const PARTITIONS: usize = 1000;
    let rig = Rig::new(1);
    let fields = json!([{ "field": "id", "type": "int32" }, { "field": "text", "type": "string" }]);
    let text = "x".repeat(20_000);
    for _ in 0..4 {
        rig.send((0..PARTITIONS).map(|id| with_schema(fields.clone(), json!({ "id": id, "text": text }))));
    }
    let small = merged(
        json_converters(true),
        json!({ "sandbox.memory.bytes": 64 << 20, "consumer.override.max.poll.records": 200 }),
    );
    let objects = json!({ "partitioner.class": class("Field"), "partition.field.name": "id", "flush.size": 4 * PARTITIONS, "format.class": "ParquetFormat" });
    rig.create(merged(rig.s3_sink(objects), small.clone()));
    rig.await_offset(4 * PARTITIONS as i64);
    assert_eq!(rig.keys().len(), PARTITIONS);

    let table = format!("{}-table", rig.name);
    let partitioned =
        json!({ "iceberg.tables.default-partition-by": "id", "iceberg.control.commit.interval-ms": 3_600_000 });
    rig.worker.create(&table, merged(rig.iceberg_sink(partitioned), small));
    wait_eq(|| rig.worker.progress(&table)["counters"]["records_read"].clone(), json!(4 * PARTITIONS));
    rig.worker.order(&table, "pause");
    wait_eq(|| counter(&rig.worker, &table, "commits"), 1);
    assert_eq!(metadata(&rig.table())["snapshots"][0]["summary"]["added-data-files"], PARTITIONS.to_string());
    assert!(!rig.worker.log().contains("restarting"));
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let rig = Rig::new(1);
    let base = rig.s3_sink(json!({}));
    assert_eq!(objections(&rig.worker, base.clone()), "");
    let cases = [
        (json!({ "aws.secret.access.key": "wrong" }), "Correct the access key"),
        (json!({ "s3.bucket.name": "absent" }), "Create the bucket"),
        (json!({ "store.url": "" }), "s3.us-east-1.amazonaws.com:443. If it should be, add it to sandbox.hosts"),
        (json!({ "aws.access.key.id": "", "aws.secret.access.key": "" }), "sandbox.aws.hosts"),
        (json!({ "s3.proxy.url": "http://proxy" }), "s3.proxy.url is not supported"),
        (json!({ "partitioner.class": "com.acme.Own" }), "partitioner.class"),
        (
            json!({ "partitioner.class": class("TimeBased"), "path.format": "year=YYYY", "partition.duration.ms": 1 }),
            "single quotes",
        ),
        (json!({ "s3.credentials.provider.class": "com.acme.Own" }), "runs no Java class"),
        (json!({ "s3.sse.kms.key.id": "k" }), "s3.sse.kms.key.id would do nothing"),
        (json!({ "format.class": "AvroFormat", "s3.compression.type": "gzip" }), "avro.codec"),
        (json!({ "behavior.on.null.values": "write" }), "store.kafka.keys"),
    ];
    for (own, words) in cases {
        let objections = objections(&rig.worker, merged(base.clone(), own));
        assert!(objections.contains(words), "{words}: {objections}");
    }
}
