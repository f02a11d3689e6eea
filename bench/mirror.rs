//! Mirroring from a second cluster, beside MirrorMaker 2.

use ferrule_testkit::Kafka;
use rdkafka::Message;
use serde_json::json;

use crate::contender::Contender;
use crate::databases::with;
use crate::distance::Distance;
use crate::files::{filled_topic, line};
use crate::report::Report;
use crate::rounds::{Goals, compare, end_offset, measure, reader, sample};

const RECORDS: u64 = 1_500_000;

pub fn mirror(target: &Kafka, report: &mut Report) {
    let source = Kafka::start(crate::BROKER_JVM, &[]);
    let topic = filled_topic(&source, RECORDS, line);
    let last_values = |kafka: &Kafka, topic: &str| {
        let messages = sample(&reader(kafka), topic, RECORDS - 1000);
        Vec::from_iter(messages.iter().map(|message| message.payload().map(<[u8]>::to_vec)))
    };
    let expected = last_values(&source, &topic);
    let new_worker = |contender: Contender| contender.worker_with(target, Distance::Loopback, "mirror-maker");
    compare(report, Goals::all(1.5, 2.0, 10.0), new_worker, |contender, worker, name| {
        let bytes = "org.apache.kafka.connect.converters.ByteArrayConverter";
        let config = json!({
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector", "topics": topic,
            "source.cluster.alias": name, "target.cluster.alias": "target",
            "source.cluster.bootstrap.servers": source.address, "target.cluster.bootstrap.servers": target.address,
            "replication.factor": 1, "offset-syncs.topic.replication.factor": 1, "key.converter": bytes, "value.converter": bytes,
        });
        let tuning =
            json!({ "source.consumer.max.poll.records": 10_000, "source.consumer.max.partition.fetch.bytes": 8 << 20 });
        let config = if contender == Contender::Tuned { with(config, tuning) } else { config };
        let remote = format!("{name}.{topic}");
        target.create_topic(&remote, 1);
        let reader = reader(target);
        let round = measure(worker, name, config, RECORDS, RECORDS, |_| end_offset(&reader, &remote));
        assert!(last_values(target, &remote) == expected, "{remote} differs from its source");
        drop(reader);
        target.delete_topic(&remote);
        round
    });
}
