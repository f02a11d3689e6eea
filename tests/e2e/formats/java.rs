//! Compares what Apicurio's Java converters write and register with what Ferrule does.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::support::comparison::{Answers, assert_agree, install_java_twins, real_connect, recorded};

fn bytes(shown: &Value) -> Vec<u8> {
    match shown.as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(shown["base64"].as_str().unwrap()).unwrap(),
    }
}

/// Ids differ between runs, so only their places are compared.
fn written(worker: &Worker, tag: &str, reader: &Worker, more: Value) -> Answers {
    let in_payload = json!({ "apicurio.registry.headers.enabled": false });
    let as_confluent = merged(
        in_payload.clone(),
        json!({ "apicurio.registry.as-confluent": true, "apicurio.registry.use-id": "contentId" }),
    );
    let ways = [
        ("headers", APICURIO_AVRO, json!({}), 0),
        ("payload", APICURIO_AVRO, in_payload, 9),
        ("confluent", APICURIO_AVRO, as_confluent, 5),
        ("json", APICURIO_JSON, json!({}), 0),
    ];
    let mut answers = Answers::new();
    for (name, class, options, id_bytes) in ways {
        let topic = format!("{tag}-{name}");
        let source = json!({ "connector.class": "EchoSource", "topic": topic, "file": topic, "records": json!(every_type()).to_string() });
        let own = if class == APICURIO_AVRO { more.clone() } else { json!({}) };
        worker.create(&topic, merged(source, converters(class, merged(options, own))));
        let records = wait_for("two records", || {
            assert_eq!(worker.status(&topic)["tasks"][0]["trace"], NONE);
            Some(reader.records(&topic)).filter(|records| records.len() == 2)
        });
        for part in ["key", "value"] {
            let registered = Apicurio::shared().send("GET", &format!("/subjects/{topic}-{part}/versions/latest"), NONE);
            answers.insert(format!("{name} {part} schema"), registered["schema"].as_str().unwrap().parse().unwrap());
            for (number, record) in records.iter().enumerate() {
                let body = &bytes(&record[part])[id_bytes..];
                let body = match class {
                    APICURIO_JSON => serde_json::from_slice::<Value>(body).unwrap()["payload"].take(),
                    _ => BASE64_STANDARD.encode(body).into(),
                };
                answers.insert(format!("{name} {part} {number}"), body);
            }
        }
        let headers = records[0]["headers"].as_array().unwrap().iter();
        answers.insert(
            format!("{name} headers"),
            headers.map(|header| json!([header["key"], bytes(&header["value"]).len()])).collect(),
        );
    }
    answers
}

#[test]
fn bytes_and_schemas_agree_with_apicurios_converters() {
    let settings = [("bootstrap.servers", &*Kafka::shared().address)];
    let ours = with_probe(ferrule(&settings)).started();
    let theirs = recorded("apicurio", || {
        let mut connect = real_connect(&settings);
        install_java_twins(&mut connect);
        std::os::unix::fs::symlink(tool("apicurio-converters"), connect.path("plugins/apicurio")).unwrap();
        connect.set("plugin.discovery", "only_scan");
        written(&connect.started(), "javas", &ours, json!({}))
    });
    let javas_values = json!({ "ignore.default.for.nullables": false });
    assert_agree(&theirs, &written(&ours, "ferrules", &ours, javas_values), &BTreeMap::new());
}
