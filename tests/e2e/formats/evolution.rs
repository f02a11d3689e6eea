//! Subjects, registration, and schemas that change.

use super::*;

fn subjects_with(word: &str) -> Vec<String> {
    let all: Vec<String> = serde_json::from_value(Apicurio::shared().send("GET", "/subjects", NONE)).unwrap();
    all.into_iter().filter(|subject| subject.contains(word)).collect()
}

#[test]
fn subjects_follow_their_strategy_in_each_format() {
    for (number, class) in CONFLUENTS.into_iter().enumerate() {
        for strategy in ["TopicNameStrategy", "RecordNameStrategy", "TopicRecordNameStrategy"] {
            let bed = Bed::new(None, 1, &[]);
            let name = format!("by{number}{strategy}.Row");
            let mut record = id_row(1);
            record["value"]["schema"]["name"] = name.clone().into();
            let option =
                json!({ "value.subject.name.strategy": format!("io.confluent.kafka.serializers.subject.{strategy}") });
            bed.echo_source(json!([record]), converter("value", class, option.clone()));
            await_records(&bed, &bed.source, &bed.topic, 1);
            let (word, expected) = match strategy {
                "TopicNameStrategy" => (&bed.topic, format!("{}-value", bed.topic)),
                "RecordNameStrategy" => (&name, name.clone()),
                _ => (&name, format!("{}-{name}", bed.topic)),
            };
            assert_eq!(subjects_with(word), [expected], "{class}");
            assert_eq!(as_read(&bed, &bed.topic, converter("value", class, option))[0]["value"], json!({ "id": 1 }));
        }
    }
}

#[test]
fn without_auto_registration_the_latest_version_can_be_used() {
    let schemas = [
        (
            "AVRO",
            r#"{"type":"record","name":"shop.Row","fields":[{"name":"note","type":["null","string"],"default":null},{"name":"id","type":"int"}]}"#,
        ),
        (
            "PROTOBUF",
            "syntax = \"proto3\";\npackage shop;\nmessage Other { bool a = 1; }\nmessage Row { string note = 1; int32 id = 7; }",
        ),
        (
            "JSON",
            r#"{"type":"object","title":"shop.Row","properties":{"note":{"type":"string"},"id":{"type":"integer"}}}"#,
        ),
    ];
    for (class, (format, schema)) in CONFLUENTS.into_iter().zip(schemas) {
        let bed = Bed::new(None, 1, &[]);
        bed.echo_source(json!([id_row(1)]), converter("value", class, json!({ "auto.register.schemas": false })));
        bed.await_failure(&bed.source, "Register it, or set use.latest.version");
        let subject = format!("/subjects/{}-value/versions", bed.topic);
        Apicurio::shared().send("POST", &subject, json!({ "schemaType": format, "schema": schema }));
        bed.on("PATCH", &bed.source, "/config", json!({ "value.converter.use.latest.version": true })).expect(200);
        wait_eq(|| bed.records(&bed.topic).len(), 1);
        let read = as_read(&bed, &bed.topic, converter("value", class, json!({}))).remove(0);
        assert!(read["value"]["id"] == 1 && read["value"].get("note").is_some(), "{read}");
        assert_eq!(Apicurio::shared().send("GET", &subject, NONE), json!([1]));
    }
}

#[test]
fn an_incompatible_schema_is_a_bad_record() {
    for class in [AVRO, PROTOBUF, JSON_SCHEMA, APICURIO_AVRO] {
        let bed = Bed::new(None, 1, &[]);
        let first = json!({ "connector.class": "EchoSource", "topic": bed.topic, "file": "first", "records": json!([id_row(1)]).to_string() });
        bed.create("first", merged(first, converter("value", class, json!({}))));
        await_records(&bed, "first", &bed.topic, 1);
        Apicurio::shared().send("PUT", &format!("/config/{}-value", bed.topic), json!({ "compatibility": "BACKWARD" }));
        let other = row(json!([{ "field": "id", "type": "string" }]), json!({ "id": "private" }));
        bed.echo_source(json!([id_row(2), other, id_row(3)]), converter("value", class, json!({})));
        let trace = bed.await_failure(&bed.source, "ncompatible");
        assert!(trace.contains("VALUE_CONVERTER") && !trace.contains("private"), "{trace}");
        assert_eq!(bed.records(&bed.topic).len(), 2);
    }
}
