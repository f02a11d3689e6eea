//! Compares what Apicurio's Java converter for Avro writes and registers with what Ferrule does.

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
    let ways = [("headers", json!({}), 0), ("payload", in_payload, 9), ("confluent", as_confluent, 5)];
    let mut answers = Answers::new();
    for (name, options, id_bytes) in ways {
        let topic = format!("{tag}-{name}");
        // This registry is older than the Java client, which then fails on a schema that another subject has.
        let records = json!(every_type()).to_string().replace("shop.", &format!("{name}."));
        let source = json!({ "connector.class": "EchoSource", "topic": topic, "file": topic, "records": records });
        worker.create(&topic, merged(source, converters(APICURIO_AVRO, merged(options, more.clone()))));
        let records = wait_for("two records", || {
            assert_eq!(worker.status(&topic)["tasks"][0]["trace"], NONE);
            Some(reader.records(&topic)).filter(|records| records.len() == 2)
        });
        for part in ["key", "value"] {
            let registered = Apicurio::shared().send("GET", &format!("/subjects/{topic}-{part}/versions/latest"), NONE);
            answers.insert(format!("{name} {part} schema"), registered["schema"].as_str().unwrap().parse().unwrap());
            for (number, record) in records.iter().enumerate() {
                let body = BASE64_STANDARD.encode(&bytes(&record[part])[id_bytes..]).into();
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
fn bytes_and_schemas_agree_with_apicurios_converter() {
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
