//! A cluster's four topics, as a worker that was killed has left them.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::*;

const OWN_TOPIC: &str = "released-config-ferrule";
const TOPICS: [&str; 4] = ["released-config", "released-offset", "released-status", OWN_TOPIC];
/// A sample has this in place of the worker's address.
const WORKER: &str = "WORKER:PORT";

#[test]
fn a_worker_takes_over_a_released_clusters_topics() {
    open_or_write("cluster", write, open);
}

fn member(kafka: &Kafka) -> Worker {
    let settings = [("offset.storage.partitions", "1"), ("status.storage.partitions", "1")];
    with_probe(ferrule(&settings)).in_cluster(kafka, "released")
}

fn write(sample: &Sample) {
    let kafka = Kafka::start(QUICK_JVM, &[]);
    let mut worker = member(&kafka).started();
    scene::play(&worker);
    sample.write_json("answers.json", &scene::answers(&worker));
    worker.kill();

    let reader = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
    let mut lines = String::new();
    for topic in TOPICS.into_iter().chain(scene::TOPICS) {
        for mut record in reader.records(topic) {
            if let Some(mut value) = record["value"].as_str().and_then(|text| text.parse::<Value>().ok())
                && let Some(secret) = value.pointer_mut("/record/key")
            {
                *secret = "0".repeat(secret.as_str().unwrap().len()).into();
                record["value"] = value.to_string().into();
            }
            lines += &format!("{}\n", merged(json!({ "topic": topic }), record));
        }
    }
    sample.write("records.jsonl", &lines.replace(&worker.id(), WORKER));
}

fn produce(kafka: &Kafka, records: impl Iterator<Item = Value>) {
    let producer: BaseProducer = kafka.client_config().set("enable.idempotence", "true").create().unwrap();
    for record in records {
        let add = |all: OwnedHeaders, header: &Value| {
            all.insert(Header { key: header["key"].as_str().unwrap(), value: header["value"].as_str() })
        };
        let empty = BaseRecord::<str, str>::to(record["topic"].as_str().unwrap())
            .partition(record["partition"].as_i64().unwrap() as i32)
            .timestamp(record["timestamp"].as_i64().unwrap())
            .headers(record["headers"].as_array().unwrap().iter().fold(OwnedHeaders::new(), add));
        let whole = BaseRecord { key: record["key"].as_str(), payload: record["value"].as_str(), ..empty };
        producer.send(whole).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn open(sample: &Sample) {
    let kafka = Kafka::start(QUICK_JVM, &[]);
    let mut worker = member(&kafka);
    // The records must be kept however old this machine's clock takes them to be.
    let ever = i64::MAX.to_string();
    let settings =
        [("message.timestamp.after.max.ms", &*ever), ("min.compaction.lag.ms", &ever), ("cleanup.policy", "compact")];
    TOPICS.iter().for_each(|topic| kafka.create_topic_with(topic, if *topic == OWN_TOPIC { 2 } else { 1 }, &settings));
    scene::TOPICS.iter().for_each(|topic| kafka.create_topic_with(topic, 1, &settings[..1]));
    produce(
        &kafka,
        sample.read("records.jsonl").replace(WORKER, &worker.id()).lines().map(|line| line.parse().unwrap()),
    );
    for group in ["connect-noted", "connect-headed"] {
        let consumer = kafka.client_config().set("group.id", group).create::<BaseConsumer>().unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("lines", 0, Offset::Offset(3)).unwrap();
        wait_until("the group's coordinator", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
    }
    scene::resume(&mut worker, sample);
    assert!(!worker.log().contains("passed over"), "{}", worker.log());

    assert!(worker.terminate().success());
    kafka.produce(OWN_TOPIC, 0, &[(json!({ "type": "novel" }), json!({ "format": 99, "record": 0 }))]);
    worker.expect_refusal(1, "holds records of a newer format. Run a newer Ferrule");
}
