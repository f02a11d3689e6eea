//! MirrorMaker's connectors, between two real clusters.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rdkafka::admin::{AdminOptions, NewPartitions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::cli::migrate::hand_over;
use crate::support::comparison::*;
use crate::support::databases::*;
use crate::support::*;

/// The shared cluster is the target.
pub fn source_cluster() -> &'static Kafka {
    static SOURCE: OnceLock<Kafka> = OnceLock::new();
    SOURCE.get_or_init(|| Kafka::start(QUICK_JVM, &[]))
}

/// `name` is the source's alias, the source topic and the start of the target's alias.
pub fn mirror(class: &str, name: &str, more: Value) -> Value {
    let config = json!({
        "connector.class": format!("org.apache.kafka.connect.mirror.Mirror{class}Connector"), "topics": format!("{name}.*"), "groups": name,
        "source.cluster.alias": name, "target.cluster.alias": format!("{name}far"), "heartbeats.replication.enabled": false,
        "source.cluster.bootstrap.servers": source_cluster().address, "target.cluster.bootstrap.servers": Kafka::shared().address,
        "refresh.topics.interval.seconds": 1, "sync.topic.configs.interval.seconds": 1, "emit.checkpoints.interval.seconds": 1,
        "sync.group.offsets.enabled": true, "sync.group.offsets.interval.seconds": 1,
    });
    merged(config, more)
}

fn new_name() -> String {
    format!("mirror{}", next_number())
}

fn numbers(range: std::ops::Range<u32>) -> Vec<(Value, Value)> {
    range.map(|n| (NONE, json!(n))).collect()
}

#[track_caller]
pub fn await_values(kafka: &Kafka, topic: &str, expected: &str) {
    let values = || Vec::from_iter(kafka.committed(topic).into_iter().filter_map(|(_, value)| value)).join(" ");
    wait_until(topic, || exists(kafka, topic));
    wait_eq(values, expected);
}

pub fn exists(kafka: &Kafka, topic: &str) -> bool {
    kafka.admin().inner().fetch_metadata(None, PATIENCE).unwrap().topics().iter().any(|known| known.name() == topic)
}

/// Gives all that each record of the partition has, as bytes.
fn whole_records(kafka: &Kafka, topic: &str, partition: i32) -> Vec<Value> {
    let consumer: BaseConsumer =
        kafka.client_config().set("group.id", "checker").set("enable.partition.eof", "true").create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
    consumer.assign(&list).unwrap();
    let whole = |message: rdkafka::message::BorrowedMessage<'_>| {
        let headers =
            message.headers().into_iter().flat_map(Headers::iter).map(|header| json!([header.key, header.value]));
        json!([message.key(), message.payload(), Value::from_iter(headers), message.timestamp().to_millis()])
    };
    consumer.iter().map_while(Result::ok).map(whole).collect()
}

fn setting(topic: &str, key: &str) -> Option<String> {
    let admin = Kafka::shared().admin();
    let described =
        futures_executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
    described.ok()?.pop()?.ok()?.get(key)?.value.clone()
}

fn commit(group: &str, topic: &str, offset: i64) {
    let consumer: BaseConsumer = source_cluster().client_config().set("group.id", group).create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
    wait_until("a commit", || consumer.commit(&list, CommitMode::Sync).is_ok());
}

/// Leaves what a checkpoint needs: a topic and a group of this name, and the offset syncs of a mirror.
pub fn mirror_a_consumed_topic(name: &str) {
    let source = source_cluster();
    source.produce(name, 0, &numbers(0..2));
    commit(name, name, 2);
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    bed.create(name, mirror("Source", name, json!({})));
    let syncs = format!("mm2-offset-syncs.{name}far.internal");
    wait_until("an offset sync", || exists(source, &syncs) && !whole_records(source, &syncs, 0).is_empty());
}

#[test]
fn records_topics_partitions_and_settings_are_followed() {
    let [source, target] = [source_cluster(), Kafka::shared()];
    let name = new_name();
    let remote = format!("{name}.{name}");
    source.create_topic_with(&name, 2, &[("retention.ms", "-1")]);
    let producer: BaseProducer = source.client_config().create().unwrap();
    let headers = OwnedHeaders::new()
        .insert(Header { key: "h", value: Some(&[0xff][..]) })
        .insert(Header::<&[u8]> { key: "h", value: None });
    producer
        .send(BaseRecord::<[u8], [u8]>::to(&name).partition(1).key(&[0, 0xfe]).timestamp(1234).headers(headers))
        .unwrap();
    producer.flush(PATIENCE).unwrap();
    source.transact(&name, &["aborted"], false);
    source.transact(&name, &["kept"], true);
    let bed = Bed::new(Some(target), 1, &[]);
    bed.create(&name, mirror("Source", &name, json!({ "tasks.max": 2 })));
    await_values(target, &remote, "kept");
    wait_eq(|| whole_records(target, &remote, 1), whole_records(source, &name, 1));
    assert_eq!(setting(&remote, "retention.ms").unwrap(), "-1");

    source.configure_topic(&name, "retention.bytes", "123456789");
    futures_executor::block_on(source.admin().create_partitions([&NewPartitions::new(&name, 3)], &AdminOptions::new()))
        .unwrap();
    source.produce(&name, 2, &numbers(0..1));
    source.produce(&format!("{name}new"), 0, &numbers(1..2));
    await_values(target, &remote, "kept 0");
    await_values(target, &format!("{remote}new"), "1");
    wait_eq(|| setting(&remote, "retention.bytes"), Some("123456789".to_owned()));
}

#[test]
fn a_topic_that_is_created_again_starts_over_and_lost_records_stop_the_task() {
    let [source, target] = [source_cluster(), Kafka::shared()];
    let name = new_name();
    let remote = format!("{name}.{name}");
    source.produce(&name, 0, &numbers(0..2));
    let bed = Bed::new(Some(target), 1, &[]);
    bed.create(&name, mirror("Source", &name, json!({ "consumer.auto.offset.reset": "none" })));
    bed.await_failure(&name, "has no stored offset");
    bed.on("PUT", &name, "/config", mirror("Source", &name, json!({}))).expect(200);
    await_values(target, &remote, "0 1");
    stop(&bed, &name);
    source.delete_topic(&name);
    source.create_topic(&name, 1);
    source.produce(&name, 0, &numbers(2..5));
    bed.order(&name, "resume");
    await_values(target, &remote, "0 1 2 3 4");
    stop(&bed, &name);
    source.produce(&name, 0, &numbers(5..6));
    source.expire(&name, 0);
    source.produce(&name, 0, &numbers(6..7));
    bed.order(&name, "resume");
    bed.await_failure(&name, "so records are lost");
    reconfigure(&bed, &name, json!({ "consumer.auto.offset.reset": "earliest" }));
    await_values(target, &remote, "0 1 2 3 4 6");
}

#[test]
fn two_clusters_that_mirror_each_other_make_no_loop() {
    let [near, far] = [source_cluster(), Kafka::shared()];
    let name = new_name();
    near.produce(&name, 0, &numbers(0..1));
    far.produce(&name, 0, &numbers(1..2));
    let back = |more: Value| {
        let own = json!({
            "source.cluster.alias": format!("{name}far"), "target.cluster.alias": name, "source.cluster.bootstrap.servers": far.address,
            "target.cluster.bootstrap.servers": near.address, "producer.override.bootstrap.servers": near.address,
        });
        mirror("Source", &name, merged(own, more))
    };
    let bed = Bed::new(Some(far), 1, &[]);
    bed.create("there", mirror("Source", &name, json!({})));
    await_values(far, &format!("{name}.{name}"), "0");
    bed.create("back", back(json!({})));
    await_values(near, &format!("{name}far.{name}"), "1");
    assert!(!exists(near, &format!("{name}far.{name}.{name}")));

    let identity = json!({ "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy", "topics": name });
    bed.create("loop", back(identity.clone()));
    bed.await_failure("loop", "round for ever");
    let other = new_name();
    near.produce(&other, 0, &numbers(2..3));
    bed.create("identity", mirror("Source", &other, merged(identity, json!({ "topics": other }))));
    await_values(far, &other, "2");
}

#[test]
fn with_exactly_once_a_killed_worker_repeats_nothing_and_offsets_are_translated() {
    let [source, target] = [source_cluster(), Kafka::shared()];
    let name = new_name();
    let remote = format!("{name}.{name}");
    (0..10).for_each(|part| source.produce(&name, 0, &numbers(part * 100..part * 100 + 100)));
    let mut worker = ferrule(&[("exactly.once.source.support", "enabled"), ("session.timeout.ms", "4000")])
        .in_cluster(target, &format!("{name}-workers"))
        .started();
    let own = json!({ "exactly.once.support": "required", "source.consumer.max.poll.records": 50, "rate.limit.records.per.second": 400 });
    worker.create(&name, mirror("Source", &name, own));
    wait_until("some records", || exists(target, &remote) && !target.committed(&remote).is_empty());
    worker.start();
    await_values(target, &remote, &Vec::from_iter((0..1000).map(|n| n.to_string())).join(" "));

    commit(&name, &name, 1000);
    worker.create("checkpoints", mirror("Checkpoint", &name, json!({})));
    let last = worker.records(&remote).pop().unwrap();
    wait_eq(|| target.group_offset(&name, &remote).0.to_raw(), last["offset"].as_i64().map(|offset| offset + 1));
}

fn mirror_maker() -> Worker {
    let plugins = tool("mirror-maker");
    real_connect(&[
        ("bootstrap.servers", &Kafka::shared().address),
        ("plugin.path", plugins.to_str().unwrap()),
        ("offset.flush.interval.ms", "500"),
    ])
}

/// What MirrorMaker needs to be told on one broker, and Ferrule does by default.
fn for_java(more: Value) -> Value {
    let bytes = "org.apache.kafka.connect.converters.ByteArrayConverter";
    let factors = [
        "replication.factor",
        "offset-syncs.topic.replication.factor",
        "checkpoints.topic.replication.factor",
        "heartbeats.topic.replication.factor",
    ];
    let own = json!({ "key.converter": bytes, "value.converter": bytes, "header.converter": bytes });
    merged(merged(own, factors.into_iter().map(|key| (key, 1)).collect()), more)
}

fn internal_records(worker: &Rest) -> Answers {
    let [source, target] = [source_cluster(), Kafka::shared()];
    let name = new_name();
    source.produce(&name, 0, &numbers(0..2));
    source.expire(&name, 0);
    source.produce(&name, 0, &numbers(2..5));
    commit(&name, &name, 5);
    for class in ["Source", "Checkpoint", "Heartbeat"] {
        worker.create(&format!("{name}{class}"), mirror(class, &name, for_java(json!({ "offset.lag.max": 0 }))));
    }
    wait_until("the topic", || exists(target, &format!("{name}.{name}")));
    wait_eq(|| target.group_offset(&name, &format!("{name}.{name}")).0, Offset::Offset(3));
    let text = |bytes: &Value| {
        String::from_iter(bytes.as_array().unwrap().iter().map(|byte| byte.as_u64().unwrap() as u8 as char))
            .replace(&name, "mirror000")
    };
    let last = |kafka, topic: &str| {
        let own = || whole_records(kafka, topic, 0).into_iter().rfind(|record| text(&record[0]).contains("mirror000"));
        let record = wait_for(topic, || exists(kafka, topic).then(own).flatten());
        [text(&record[0]), text(&record[1])]
    };
    let [key, value] = last(target, "heartbeats");
    let mut answers = Answers::from([
        ("heartbeat".into(), json!([key, value.chars().count(), value[..2]])),
        ("checkpoint".into(), json!(last(target, &format!("{name}.checkpoints.internal")))),
        ("sync".into(), json!(last(source, &format!("mm2-offset-syncs.{name}far.internal")))),
    ]);
    for class in ["Source", "Checkpoint", "Heartbeat"] {
        let offsets = || {
            Some(worker.on("GET", &format!("{name}{class}"), "/offsets", NONE).expect(200))
                .filter(|all| all["offsets"] != json!([]))
        };
        answers.insert(
            format!("{class} offsets"),
            parsed(&wait_for("offsets", offsets).to_string().replace(&name, "mirror000").into()),
        );
    }
    answers
}

#[test]
fn internal_records_and_offsets_equal_mirror_makers() {
    let theirs = recorded("mirror", || internal_records(&mirror_maker().started()));
    assert_agree(&theirs, &internal_records(&Bed::new(Some(Kafka::shared()), 1, &[])), &BTreeMap::new());
}

/// The other worker is MirrorMaker in a full run, and otherwise a second Ferrule.
#[test]
fn a_running_mirror_is_taken_over_and_handed_back() {
    let [source, target] = [source_cluster(), Kafka::shared()];
    let name = new_name();
    let remote = format!("{name}.{name}");
    source.produce(&name, 0, &numbers(0..2));
    let other = if is_full_run() { mirror_maker() } else { ferrule(&[("bootstrap.servers", &target.address)]) };
    let java = other.started();
    let bed = Bed::new(Some(target), 1, &[]);
    java.create(&name, mirror("Source", &name, for_java(json!({}))));
    await_values(target, &remote, "0 1");
    hand_over(&java, &bed, &name);
    source.produce(&name, 0, &numbers(2..3));
    await_values(target, &remote, "0 1 2");
    hand_over(&bed, &java, &name);
    source.produce(&name, 0, &numbers(3..4));
    await_values(target, &remote, "0 1 2 3");
}
