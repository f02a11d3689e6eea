//! Runs the records in `cases.rs` through Kafka Connect and through Ferrule.

use std::collections::BTreeMap;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::cases::{Case, cases};
use crate::support::comparison::{Answers, assert_agree, install_java_twins, real_connect, recorded};
use crate::support::*;

#[test]
fn converters_and_transforms_agree_with_connect() {
    let kafka = Kafka::shared();
    let cases = cases();
    let settings = [("bootstrap.servers", &*kafka.address), ("offset.flush.interval.ms", "500")];
    let ferrule = with_probe(ferrule(&settings)).started();
    fill_topics(kafka, &cases);
    let connect = recorded("data", || {
        let mut connect = real_connect(&settings);
        install_java_twins(&mut connect);
        run(&cases, &connect.started(), "xjx", &ferrule, |_| json!({}))
    });
    let differences: BTreeMap<_, _> =
        cases.iter().filter_map(|case| Some((case.name.clone(), case.differs?.into()))).collect();
    assert_agree(&connect, &run(&cases, &ferrule, "xfx", &ferrule, javas_values), &differences);
}

/// Returns the settings that give Connect's values wherever Ferrule's defaults differ.
fn javas_values(case: &Case) -> Value {
    let mut settings = json!({ "errors.strict": false, "key.converter.replace.null.with.default": true });
    if case.config["value.converter"] == "JsonConverter" {
        settings["value.converter.replace.null.with.default"] = true.into();
    }
    let class = case.config["transforms.t.type"].as_str().unwrap_or_default();
    let reads_fields = class.ends_with("ValueToKey") || (class.contains('$') && !class.contains("HoistField"));
    if reads_fields {
        settings["transforms.t.replace.null.with.default"] = true.into();
    }
    settings
}

/// Encodes a string as itself, an array as bytes, and anything else as JSON.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone().into()),
        Value::Array(_) => serde_json::from_value(value.clone()).ok(),
        other => Some(other.to_string().into()),
    }
}

fn fill_topics(kafka: &Kafka, cases: &[Case]) {
    let producer: BaseProducer = kafka.client_config().set("enable.idempotence", "true").create().unwrap();
    for case in cases.iter().filter(|case| !case.is_source) {
        let topic = format!("case-{}", case.name);
        for record in &case.records {
            let key = bytes(&record["key"]);
            let value = bytes(&record["value"]);
            let headers = record["headers"].as_object().into_iter().flatten();
            let headers = headers.fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: bytes(value).as_ref() })
            });
            let message = BaseRecord::to(&topic).timestamp(record["timestamp"].as_i64().unwrap()).headers(headers);
            producer
                .send(BaseRecord { key: key.as_ref(), payload: value.as_ref(), ..message })
                .map_err(|(error, _)| error)
                .unwrap();
        }
    }
    producer.flush(PATIENCE).unwrap();
}

/// `tag` keeps the two runs' topics and groups apart. `reader` shows what is on the topics.
fn run(cases: &[Case], worker: &Worker, tag: &str, reader: &Worker, defaults: fn(&Case) -> Value) -> Answers {
    let name = |case: &Case| format!("{tag}-{}", case.name);
    for case in cases {
        let name = name(case);
        let own = if case.is_source {
            json!({ "connector.class": "EchoSource", "topic": name, "records": json!(case.records).to_string() })
        } else {
            json!({
                "connector.class": "EchoSink",
                "topics": format!("case-{}", case.name),
                "errors.deadletterqueue.topic.name": name,
                "errors.deadletterqueue.topic.replication.factor": 1,
                "errors.deadletterqueue.context.headers.enable": true,
            })
        };
        let common = merged(json!({ "file": name, "errors.tolerance": "all" }), defaults(case));
        worker.create(&name, merged(merged(own, common), case.config.clone()));
    }
    let outcome = |case: &Case| {
        let name = name(case);
        wait_until(&name, || {
            assert_eq!(worker.status(&name)["tasks"][0]["trace"], NONE, "{name}");
            if case.is_source {
                worker.path(&name).exists()
            } else {
                worker.offsets(&name) == [json!({ "kafka_offset": case.records.len() })]
            }
        });
        let topics = worker.get(&format!("/connectors/{name}/topics"))[&name]["topics"].take();
        worker.on("DELETE", &name, "", NONE).expect(204);
        let outcome = if case.is_source {
            let topics = topics.as_array().unwrap().iter().map(|topic| topic.as_str().unwrap());
            json!(topics.map(|topic| (topic, reader.records(topic))).collect::<BTreeMap<_, _>>())
        } else {
            let mut letters = reader.records(&name);
            let headers = letters.iter_mut().flat_map(|letter| letter["headers"].as_array_mut().unwrap());
            headers
                .filter(|header| header["key"].as_str().unwrap().contains(".exception."))
                .for_each(|header| header["value"] = "*".into());
            json!({ "written": worker.read(&name).lines().collect::<Vec<_>>(), "dead letters": letters })
        };
        (case.name.clone(), serde_json::from_str(&outcome.to_string().replace(tag, "RUN")).unwrap())
    };
    cases.iter().map(outcome).collect()
}
