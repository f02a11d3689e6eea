//! Avro, Protobuf and JSON Schema, against a real registry.

mod access;
mod evolution;
mod java;
mod python;
mod reading;
mod round_trip;

use crate::support::*;

const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const PROTOBUF: &str = "io.confluent.connect.protobuf.ProtobufConverter";
const JSON_SCHEMA: &str = "io.confluent.connect.json.JsonSchemaConverter";
const CONFLUENTS: [&str; 3] = [AVRO, PROTOBUF, JSON_SCHEMA];
const APICURIO_AVRO: &str = "io.apicurio.registry.utils.converter.AvroConverter";
const APICURIO_JSON: &str = "io.apicurio.registry.utils.converter.ExtJsonConverter";

/// Returns the settings of the key's or the value's converter, for the shared registry.
fn converter(part: &str, class: &str, more: Value) -> Value {
    let registry = Apicurio::shared();
    let own = match class.starts_with("io.apicurio") {
        true => {
            json!({ "apicurio.registry.url": registry.url(Apicurio::OWN_PATH), "apicurio.registry.auto-register": true })
        }
        false => json!({ "schema.registry.url": registry.url(Apicurio::CONFLUENT_PATH) }),
    };
    merged(json!({ format!("{part}.converter"): class }), prefixed(&format!("{part}.converter."), merged(own, more)))
}

fn converters(class: &str, more: Value) -> Value {
    merged(converter("key", class, more.clone()), converter("value", class, more))
}

fn row(fields: Value, payload: Value) -> Value {
    json!({ "timestamp": 1, "value": { "schema": { "type": "struct", "name": "shop.Row", "fields": fields }, "payload": payload } })
}

fn id_row(id: i64) -> Value {
    row(json!([{ "field": "id", "type": "int32" }]), json!({ "id": id }))
}

/// Returns a record with a field of each of Connect's types, and one in which all that may be null is.
fn every_type() -> [Value; 2] {
    let logical = |field: &str, ty: &str, name: &str| json!({ "field": field, "type": ty, "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1 });
    let plain = ["int8", "int16", "int32", "int64", "float", "double", "boolean", "string", "bytes"];
    let mut fields = Vec::from_iter(plain.map(|ty| json!({ "field": format!("a_{ty}"), "type": ty })));
    fields.extend([
        merged(logical("price", "bytes", "Decimal"), json!({ "parameters": { "scale": "2" } })),
        logical("day", "int32", "Date"),
        logical("time", "int32", "Time"),
        logical("at", "int64", "Timestamp"),
        json!({ "field": "tags", "type": "map", "keys": { "type": "string" }, "values": { "type": "boolean" } }),
        json!({ "field": "pairs", "type": "map", "keys": { "type": "int32" }, "values": { "type": "double" } }),
        json!({ "field": "list", "type": "array", "items": { "type": "string", "optional": true } }),
        json!({ "field": "inner", "type": "struct", "name": "shop.Inner", "fields": [{ "field": "b", "type": "bytes" }] }),
    ]);
    let payload = json!({
        "a_int8": -128, "a_int16": 32767, "a_int32": i32::MIN, "a_int64": i64::MAX, "a_float": 0.5, "a_double": 0.1, "a_boolean": true,
        "a_string": "é😀", "a_bytes": "AP8=", "price": "+y4=", "day": -1, "time": 1500, "at": 86_400_001, "tags": { "a": true },
        "pairs": [[1, 0.5]], "list": ["x", null, ""], "inner": { "b": "" },
    });
    let optional = Vec::from_iter(fields.iter().map(|field| {
        merged(
            field.clone(),
            json!({ "field": format!("maybe_{}", field["field"].as_str().unwrap()), "optional": true }),
        )
    }));
    fields.extend(optional);
    fields.push(json!({ "field": "count", "type": "int64", "optional": true, "default": 7 }));
    let key = json!({ "key": { "schema": { "type": "struct", "name": "shop.Key", "fields": [{ "field": "id", "type": "int64" }] }, "payload": { "id": 5 } } });
    let full = merged(merged(payload.clone(), prefixed("maybe_", payload.clone())), json!({ "count": 0 }));
    let nulls = Value::from_iter(full.as_object().unwrap().keys().map(|name| (name.clone(), NONE)));
    [full, merged(nulls, payload)].map(|payload| merged(row(fields.clone().into(), payload), key.clone()))
}

/// Waits for the records of a connector that must not fail.
#[track_caller]
fn await_records(worker: &Rest, connector: &str, topic: &str, count: usize) -> Vec<Value> {
    wait_for("the records", || {
        assert_eq!(worker.status(connector)["tasks"][0]["trace"], NONE);
        Some(worker.records(topic)).filter(|records| records.len() >= count)
    })
}

/// Returns each record as a sink with these converters gets it, with its schemas, or else the error.
fn as_read(worker: &Rest, topic: &str, converters: Value) -> Vec<Value> {
    let request = json!({ "config": merged(converters, json!({ "topics": topic })), "records": worker.records(topic) });
    let answer = worker.send("POST", "/ferrule/v1/preview", request).expect(200);
    let outcome = |record: &Value| {
        let step = &record["steps"][0];
        if step["error"].is_null() { step["records"][0].clone() } else { step["error"].clone() }
    };
    answer["records"].as_array().unwrap().iter().map(outcome).collect()
}
