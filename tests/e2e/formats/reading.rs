//! `tail`, the records route and previews show these formats as JSON.

use std::process::Command;

use super::*;

fn tail(worker: &Worker, arguments: &[&str]) -> String {
    output_of(Command::new(env!("CARGO_BIN_EXE_ferrule")).arg("tail").args(arguments).env("FERRULE_URL", worker.id()))
}

#[test]
fn a_topic_is_decoded_with_the_registry_of_any_connector() {
    let bed = Bed::new(None, 1, &[]);
    for class in [AVRO, PROTOBUF, JSON_SCHEMA, APICURIO_AVRO] {
        let topic = format!("{}-{class}", bed.topic);
        let record = merged(id_row(7), json!({ "key": id_row(1)["value"] }));
        let source = json!({ "connector.class": "EchoSource", "topic": topic, "file": topic, "records": json!([record]).to_string() });
        bed.create(class, merged(source, converters(class, json!({}))));
        await_records(&bed, class, &topic, 1);
        // The earlier connectors name the same registry, though with other converters.
        if class == PROTOBUF || class == JSON_SCHEMA {
            bed.on("DELETE", class, "", NONE).expect(204);
        }
        let page = bed.get(&format!("/ferrule/v1/topics/{topic}/records?decode=true"));
        let record = &page["records"][0];
        assert_eq!(
            json!([record["key"], record["value"], record["decoded"]]),
            json!([r#"{"id":1}"#, r#"{"id":7}"#, ["key", "value"]]),
            "{page}"
        );
        assert_eq!(tail(&bed, &[&topic]), "{\"id\":7}\n");
        assert_ne!(tail(&bed, &[&topic, "--raw"]), "{\"id\":7}\n");
    }

    bed.scripted_source(lines(&["\0\0\u{7f}\0\0 no such id", "plain"]), json!({}));
    await_records(&bed, &bed.source, &bed.topic, 2);
    let page = bed.get(&format!("/ferrule/v1/topics/{}/records?decode=true", bed.topic));
    assert_eq!(page["records"], json!(bed.records(&bed.topic)));
    assert!(page["decode_error"].is_string(), "{page}");
}

#[test]
fn a_sources_preview_reads_its_bytes_back_and_registers_nothing() {
    let bed = Bed::new(None, 1, &[]);
    let other = row(json!([{ "field": "other", "type": "string" }]), json!({ "other": "x" }));
    for class in [AVRO, PROTOBUF, JSON_SCHEMA, APICURIO_AVRO] {
        let config = merged(converter("value", class, json!({})), json!({ "topic": bed.topic }));
        let answer = bed
            .send("POST", "/ferrule/v1/preview", json!({ "config": config, "records": [id_row(1), other] }))
            .expect(200);
        let decoded = [0, 1].map(|sample| &answer["records"][sample]["steps"][2]);
        assert_eq!(
            decoded.map(|step| json!([step["step"], step["records"][0]["value"]])),
            [json!(["decoded", { "id": 1 }]), json!(["decoded", { "other": "x" }])],
            "{answer}"
        );
    }
    assert!(!Apicurio::shared().send("GET", "/subjects", NONE).to_string().contains(&bed.topic));
}

#[test]
fn a_workers_own_converter_may_be_a_plugin_and_a_missing_one_stops_it() {
    let url = Apicurio::shared().url(Apicurio::CONFLUENT_PATH);
    let mut bed =
        Bed::new(None, 1, &[("value.converter", "JsonSchemaConverter"), ("value.converter.schema.registry.url", &url)]);
    bed.echo_source(json!([id_row(1)]), json!({}));
    bed.recording_sink(json!({}));
    wait_eq(|| bed.put_values(), ["Struct{id=1}"]);
    bed.set("value.converter.schema.registry.url", "");
    bed.expect_refusal(1, "schema.registry.url");
    bed.set("value.converter", "com.example.AvroConverter");
    bed.expect_refusal(
        1,
        "The nearest that Ferrule has is io.apicurio.registry.utils.converter.AvroConverter or io.confluent",
    );
}
