//! What a source gives a converter is what a sink gets from it.

use super::*;
use crate::postgres::comparison::SCRIPTS;
use crate::support::databases::*;

fn all_ways() -> Vec<(&'static str, Value)> {
    let in_payload = json!({ "apicurio.registry.headers.enabled": false });
    let as_confluent = merged(
        in_payload.clone(),
        json!({ "apicurio.registry.as-confluent": true, "apicurio.registry.use-id": "contentId" }),
    );
    let mut ways = Vec::from(CONFLUENTS.map(|class| (class, json!({}))));
    ways.extend([json!({}), in_payload, as_confluent].map(|options| (APICURIO_AVRO, options)));
    ways.push((APICURIO_JSON, json!({})));
    ways
}

/// A registry gives a schema without a version that of its subject.
fn comparable(record: &Value) -> Value {
    let mut parts =
        Value::from_iter(["key", "value", "key_schema", "value_schema"].map(|part| (part, record[part].clone())));
    for schema in ["key_schema", "value_schema"] {
        parts[schema].as_object_mut().map(|schema| schema.shift_remove("version"));
    }
    parts
}

#[test]
fn every_connect_type_survives() {
    let bed = Bed::new(None, 1, &[]);
    let mut records = Vec::from(every_type());
    records.push(json!({ "timestamp": 1, "key": records[0]["key"] }));
    bed.echo_source(records.clone().into(), json_converters(true));
    await_records(&bed, &bed.source, &bed.topic, 3);
    let expected = as_read(&bed, &bed.topic, json_converters(true));
    for (number, (class, options)) in all_ways().into_iter().enumerate() {
        let topic = format!("{}-{number}", bed.topic);
        let source = json!({ "connector.class": "EchoSource", "topic": topic, "file": topic, "records": json!(records).to_string() });
        bed.create(&topic, merged(source, converters(class, options.clone())));
        await_records(&bed, &topic, &topic, 3);
        for (read, expected) in as_read(&bed, &topic, converters(class, options)).iter().zip(&expected) {
            assert!(read.is_object(), "{class}: {read}");
            assert_eq!(comparable(read), comparable(expected), "{class}");
        }
    }
}

#[test]
fn debeziums_envelope_survives_with_every_column_type() {
    let db = Schema::shared(Engine::Postgres, SCRIPTS[0]);
    let worker = ferrule(&[]).started();
    let tables = json!({ "table.include.list": "public.types,public.arrays,public.the_end", "database.dbname": db.name, "event.converting.failure.handling.mode": "warn", "publication.autocreate.mode": "filtered", "message.prefix.exclude.list": ".*" });
    let mut ways = vec![json_converters(true)];
    ways.extend([AVRO, PROTOBUF, JSON_SCHEMA, APICURIO_AVRO, APICURIO_JSON].map(|class| converters(class, json!({}))));
    let prefix = |number: usize| format!("{}way{number}", db.name);
    for (number, way) in ways.iter().enumerate() {
        worker.create(&prefix(number), source(db.server, &prefix(number), merged(tables.clone(), way.clone())));
        await_records(&worker, &prefix(number), &format!("{}.public.the_end", prefix(number)), 1);
    }
    db.sql(SCRIPTS[1]);
    let read = |number: usize, table: &str| {
        await_records(&worker, &prefix(number), &format!("{}.public.the_end", prefix(number)), 2);
        let records = as_read(&worker, &format!("{}.public.{table}", prefix(number)), ways[number].clone());
        Vec::from_iter(records.iter().map(|record| {
            assert!(record.is_object(), "{}: {record}", ways[number]);
            let mut record = parsed(&comparable(record).to_string().replace(&prefix(number), "x").into());
            // The times and positions are each connector's own.
            if let Some(envelope) = record["value"].as_object_mut() {
                envelope.retain(|name, _| ["before", "after", "op"].contains(&name.as_str()));
            }
            record
        }))
    };
    for table in ["types", "arrays"] {
        let expected = read(0, table);
        assert!(expected.len() > 2);
        (1..ways.len()).for_each(|number| assert_eq!(read(number, table), expected, "{}", ways[number]));
    }
}
