//! Every Connect type, through each format and into a table.

use super::*;

fn field(name: &str, ty: &str, more: Value) -> Value {
    merged(json!({ "field": name, "type": ty, "optional": true }), more)
}

fn logical(name: &str) -> Value {
    json!({ "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1 })
}

pub fn with_schema(fields: Value, payload: Value) -> Value {
    json!({ "schema": { "type": "struct", "name": "Row", "fields": fields }, "payload": payload })
}

/// The second record has only nulls and empty containers.
pub fn records() -> [Value; 2] {
    let text = json!({ "type": "string" });
    let place = json!({ "type": "struct", "name": "Place", "optional": true, "fields": [field("city", "string", json!({})), field("zips", "array", json!({ "items": { "type": "int32" } }))] });
    let mut fields = vec![field("id", "int64", json!({ "optional": false }))];
    fields.extend(
        ["boolean", "int8", "int16", "int32", "float", "double", "string", "bytes"]
            .map(|ty| field(&format!("a_{ty}"), ty, json!({}))),
    );
    fields.extend([
        field(
            "price",
            "bytes",
            merged(logical("Decimal"), json!({ "parameters": { "scale": "2", "connect.decimal.precision": "20" } })),
        ),
        field("day", "int32", logical("Date")),
        field("clock", "int32", logical("Time")),
        field("at", "int64", logical("Timestamp")),
        field("places", "array", json!({ "items": place })),
        field("labels", "map", json!({ "keys": text, "values": { "type": "int64", "optional": true } })),
    ]);
    let full = json!({
        "id": i64::MIN, "a_boolean": true, "a_int8": -128, "a_int16": 32767, "a_int32": -1, "a_float": 0.5, "a_double": 1e300,
        "a_string": "caf\u{e9} \u{1f980}\nand a long second line", "a_bytes": "AP8=", "price": "/wA=", "day": -1, "clock": 1001, "at": 1_700_000_000_123_i64,
        "places": [{ "city": "Oslo", "zips": [1, 2] }, null, { "city": null, "zips": [] }], "labels": { "a": 1, "b": null },
    });
    let empty = Value::from_iter(full.as_object().unwrap().keys().map(|name| (name, NONE)));
    [full, merged(empty, json!({ "id": 2, "places": [], "labels": {} }))]
        .map(|payload| with_schema(json!(fields), payload))
}

/// Gives the records as the readers print them. `first` has the values of the first that are not as they were sent.
fn read_as(first: Value) -> Vec<Value> {
    let [full, empty] = records().map(|mut record| record["payload"].take());
    vec![merged(full, first), empty]
}

pub fn in_micros() -> Vec<Value> {
    read_as(json!({ "a_bytes": "00ff", "price": "-2.56", "clock": 1_001_000, "at": 1_700_000_000_123_000_i64 }))
}

#[test]
fn pyarrow_and_java_read_every_type_from_each_format_and_codec() {
    let rig = Rig::new(1);
    rig.send(records());
    let base = merged(rig.s3_sink(json!({})), json_converters(true));
    let parquet = [("none", ""), ("snappy", ".snappy"), ("gzip", ".gz"), ("lz4", ".lz4"), ("zstd", ".zstd")];
    let mut cases = Vec::from_iter(
        parquet.map(|(codec, infix)| ("parquet.ParquetFormat", "parquet.codec", codec, format!("{infix}.parquet"))),
    );
    cases.extend(
        ["null", "deflate", "snappy", "zstandard"]
            .map(|codec| ("avro.AvroFormat", "avro.codec", codec, ".avro".into())),
    );
    cases.extend(
        [("none", ".json"), ("gzip", ".json.gz")]
            .map(|(codec, end)| ("json.JsonFormat", "s3.compression.type", codec, end.into())),
    );
    for (number, (class, key, codec, _)) in cases.iter().enumerate() {
        let own = json!({ "format.class": format!("io.confluent.connect.s3.format.{class}"), *key: codec, "topics.dir": number });
        rig.worker.create(&format!("{}-{number}", rig.name), merged(base.clone(), own));
    }
    wait_eq(|| rig.keys().len(), cases.len());

    let keys = Vec::from_iter(
        cases
            .iter()
            .enumerate()
            .map(|(number, (.., end))| format!("{number}/{0}/partition=0/{0}+0+0000000000{end}", rig.name)),
    );
    for key in &keys {
        let (read, expected) = match key.rsplit('.').next().unwrap() {
            "avro" => (rig.object(key), json!({ "a_bytes": "00ff", "price": "ff00" })),
            "parquet" => (rig.object(key), json!({ "a_bytes": "00ff", "price": "ffffffffffffffff00" })),
            _ => (rig.object(key).as_array().unwrap().iter().map(databases::parsed).collect(), json!({})),
        };
        assert_eq!(read, json!(read_as(expected)), "{key}");
    }
    let paths = Vec::from_iter(keys[..parquet.len()].iter().map(|key| format!("{}/{key}", rig.name)));
    assert_eq!(rig.lake.python("object", &paths), vec![json!(in_micros()); parquet.len()]);
}

#[test]
fn both_readers_get_every_type_from_a_table_with_every_partition_transform() {
    let rig = Rig::new(1);
    rig.send(records());
    let partitions = "year(day), hours(at), bucket(a_string, 16), truncate(a_int32, 10), truncate(price, 50), a_boolean, clock, a_bytes";
    rig.create(merged(
        rig.iceberg_sink(json!({ "iceberg.tables.default-partition-by": partitions })),
        json_converters(true),
    ));
    rig.await_offset(2);
    assert_both_read(&rig.table(), &in_micros());

    // Java works out the partition and the bounds from each filter, so it would miss a row if either were wrong.
    let first = &records()[0]["payload"];
    let filters = json!({
        "id": first["id"], "a_boolean": true, "a_int32": -1, "a_float": 0.5, "a_double": 1e300, "a_string": first["a_string"], "a_bytes": "00FF",
        "price": "-2.56", "day": "1969-12-31", "clock": "00:00:01.001", "at": "2023-11-14T22:13:20.123+00:00",
    });
    for (column, value) in filters.as_object().unwrap() {
        let question = json!({ "table": rig.table(), "filter": { "type": "eq", "term": column, "value": value } });
        assert_eq!(rig.lake.java("rows", question.clone()), json!(in_micros()[..1]), "{column}");
        assert_eq!(rig.lake.java("files", question).as_array().unwrap().len(), 1, "{column}");
    }
}
