//! Exchanges each format with Confluent's Python serializers.

use std::process::Command;

use super::*;

fn python(action: &str, format: &str, topic: &str, count: usize) -> Vec<Value> {
    let registry = Apicurio::shared().url(Apicurio::CONFLUENT_PATH);
    let mut command = Command::new(tool("python/bin/python"));
    command.args(["tests/python/registry_formats.py", action, format, &Kafka::shared().address, &registry, topic]);
    let output = output_of(command.arg(count.to_string()).env("no_proxy", "127.0.0.1"));
    output.lines().map(|line| line.parse().unwrap()).collect()
}

/// `expected` has some fields of the full record, as Python shows them.
fn python_reads(class: &str, format: &str, expected: Value) {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    bed.echo_source(every_type().into(), converter("value", class, json!({})));
    await_records(&bed, &bed.source, &bed.topic, 2);
    let [full, sparse] = python("read", format, &bed.topic, 2).try_into().unwrap();
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!([&full[name], &sparse[name]], [value; 2], "{name} in {full}");
    }
    assert_eq!([&full["maybe_a_string"], &sparse["maybe_a_string"], &sparse["count"]], [&json!("é😀"), &NONE, &NONE]);
}

fn ferrule_reads(class: &str, format: &str, expected: Value) {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    python("write", format, &bed.topic, 0);
    let mut read = as_read(&bed, &bed.topic, converter("value", class, json!({})));
    let unknown_id = read.pop().unwrap();
    assert!(unknown_id.as_str().unwrap().contains("/schemas/ids/8323072"), "{unknown_id}");
    assert_eq!(Value::from_iter(read.iter().map(|record| record.get("value").unwrap_or(record).clone())), expected);
}

#[test]
fn python_reads_ferrules_avro() {
    let expected = json!({ "a_int8": -128, "a_int64": i64::MAX, "price": "-12.34", "day": "1969-12-31", "list": ["x", null, ""], "tags": { "a": true } });
    python_reads(AVRO, "avro", expected);
}

#[test]
fn python_reads_ferrules_protobuf() {
    let expected = json!({
        "a_int8": -128, "a_int64": i64::MAX.to_string(), "a_bytes": "AP8=", "price": { "value": "+y4=", "precision": 4, "scale": 2 },
        "day": { "year": 1969, "month": 12, "day": 31 }, "at": "1970-01-02T00:00:00.001Z", "time": { "seconds": 1, "nanos": 500_000_000 },
    });
    python_reads(PROTOBUF, "protobuf", expected);
}

#[test]
fn python_reads_ferrules_json_schema() {
    let expected = json!({ "a_int8": -128, "a_int64": i64::MAX, "a_bytes": "AP8=", "price": -12.34, "day": -1, "list": ["x", null, ""], "tags": { "a": true } });
    python_reads(JSON_SCHEMA, "json", expected);
}

#[test]
fn ferrule_reads_pythons_avro() {
    let expected = json!([
        { "id": i64::MIN, "to": { "city": "Oslo" }, "either": { "int": null, "string": "é" }, "at": 86_400_000 },
        { "id": 2, "to": null, "either": { "int": 7, "string": null }, "at": 86_400_000 },
    ]);
    ferrule_reads(AVRO, "avro", expected);
}

#[test]
fn ferrule_reads_pythons_protobuf() {
    let expected = json!([
        { "either_0": { "number": null, "text": "é" }, "id": i64::MIN, "to": { "city": "Oslo" }, "at": 86_400_000, "note": { "value": "" }, "tags": { "a": 1 } },
        { "either_0": { "number": 7, "text": null }, "id": 2, "to": null, "at": null, "note": null, "tags": {} },
    ]);
    ferrule_reads(PROTOBUF, "protobuf", expected);
}

#[test]
fn ferrule_reads_pythons_json_schema() {
    let either = |number: Value, text: Value| json!({ "io.confluent.connect.json.OneOf.field.0": number, "io.confluent.connect.json.OneOf.field.1": text });
    let expected = json!([
        { "id": i64::MIN, "to": { "city": "Oslo" }, "either": either(NONE, "é".into()) },
        { "id": 2, "to": null, "either": either(7.into(), NONE) },
    ]);
    ferrule_reads(JSON_SCHEMA, "json", expected);
}
