use std::sync::Arc;

use ferrule_model::Value;
use ferrule_model::json::{Document, ValueReader, Writer, parse_schema};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protox::prost::Message;
use protox::prost_reflect::DynamicMessage;
use serde_json::{Value as Json, json};

use super::*;
use crate::tests::{settings, typed};

fn format(options: &str) -> Protobuf {
    Protobuf { options: Options::new(&Config::new(&settings::keys(), settings(options)).unwrap()).unwrap() }
}

fn registered(text: &str) -> RegisteredSchema {
    RegisteredSchema { text: text.into(), ..RegisteredSchema::default() }
}

fn first_message(text: &str) -> MessageDescriptor {
    files::compile(&registered(text)).unwrap().messages().next().unwrap()
}

/// Returns the message without its indexes.
fn write(format: &Protobuf, schema: &SchemaRef, value: &Json, text: &str) -> Result<Vec<u8>, DataError> {
    let mut packed = Vec::new();
    let json = value.to_string();
    ValueReader::exact().read(Document::default().parse(&json).unwrap().unwrap(), Some(schema), &mut packed).unwrap();
    let writer = format.writer(Some(schema), &registered(text))?;
    let mut out = Vec::new();
    format.write(&writer, Datum::msgpack(&packed).with_schema(schema), &mut out, &mut Alterations::new(true))?;
    Ok(out.split_off(writer.indexes.len()))
}

fn read(format: &Protobuf, text: &str, message: &[u8]) -> Result<(SchemaRef, Json), DataError> {
    let (schema, form) = to_connect::schema_and_form(&first_message(text), format.options)?;
    let mut reader = MessageReader { schema: schema.into(), form, skips_unknown_fields: false };
    let mut packed = Vec::new();
    format.read(&mut reader, message, &mut packed, &mut Alterations::new(true))?;
    assert_ne!(Datum::msgpack(&packed).with_schema(&reader.schema).to_value()?, Value::Null);
    let mut json = Vec::new();
    Writer::default().write(Datum::msgpack(&packed), Some(&reader.schema), &mut json)?;
    Ok((reader.schema, serde_json::from_slice(&json).unwrap()))
}

fn schema_of(json: Json) -> SchemaRef {
    Arc::new(parse_schema(&json.to_string()).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_value_and_its_schema_come_back_and_another_library_reads_it(
        (schema, value) in typed(),
        is_wrapped: bool,
        noise in any::<[u8; 24]>(),
    ) {
        prop_assume!(!value.is_null());
        let format = format(&format!("wrapper.for.nullables={is_wrapped}"));
        let schema = schema_of(schema);
        let text = format.own_schema(Some(&schema)).unwrap().text;
        let message = write(&format, &schema, &value, &text).unwrap();
        prop_assert_eq!(read(&format, &text, &message).unwrap(), (schema, value.clone()));

        let theirs = DynamicMessage::decode(first_message(&text), &message[..]).unwrap();
        prop_assert_eq!(theirs.unknown_fields().count(), 0);
        prop_assert_eq!(read(&format, &text, &theirs.encode_to_vec()).unwrap().1, value);
        let _ = read(&format, &text, &noise);
    }
}

#[test]
fn a_struct_that_comes_twice_is_declared_once() {
    let row = |field: &str| {
        let price = json!({
            "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" },
        });
        let tags = json!({ "field": "my tags", "type": "array", "optional": true, "items": { "type": "string" } });
        let note = json!({ "field": "note", "type": "string", "optional": true });
        json!({ "field": field, "type": "struct", "optional": true, "name": "shop.t.Value", "fields": [price, tags, note] })
    };
    let envelope =
        schema_of(json!({ "type": "struct", "name": "shop.t.Envelope", "fields": [row("before"), row("after")] }));
    let expected = r#"syntax = "proto3";
package shop.t;
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
message Envelope {
  Value before = 1;
  Value after = 2;
  message Value {
    .confluent.type.Decimal price = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
    repeated string my_tags = 2;
    bool my_tags_is_null = 100002;
    optional string note = 3;
  }
}
"#;
    assert_eq!(format("connect.meta.data=false").own_schema(Some(&envelope)).unwrap().text, expected);
}

const ORDER: &str = r#"syntax = "proto3";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    message Order {
      uint64 id = 1;
      oneof payment { string card = 2; sint32 voucher = 3; }
      State state = 4;
      map<string, int32> counts = 5;
      google.protobuf.Timestamp at = 6;
      google.protobuf.Struct more = 7;
      Order parent = 8;
      enum State { NEW = 0; PAID = 1; }
    }"#;

fn order(text: &[u8]) -> Result<Json, DataError> {
    read(&format(""), ORDER, text).map(|(_, value)| value)
}

#[test]
fn a_foreign_message_is_read_as_protobuf_says_and_can_be_written_again() {
    let message = [
        &[8, 7][..],
        b"\x12\x01x",
        &[0x18, 3],
        &[0x20, 9],
        b"\x2a\x05\x0a\x01a\x10\x01\x2a\x05\x0a\x01a\x10\x02",
        &[0x32, 2, 8, 1],
        b"\x3a\x09\x0a\x07\x0a\x01k\x12\x02\x20\x01",
        &[0x42, 2, 8, 1],
    ];
    let expected = json!({
        "payment_0": { "card": null, "voucher": -2 }, "id": 7, "state": "9", "counts": { "a": 2 }, "at": 1000,
        "more": r#"{"k":true}"#, "parent": "CAE=",
    });
    let format = format("");
    let (schema, value) = read(&format, ORDER, &message.concat()).unwrap();
    assert_eq!(value, expected);
    for text in [ORDER, &format.own_schema(Some(&schema)).unwrap().text] {
        assert_eq!(read(&format, text, &write(&format, &schema, &value, text).unwrap()).unwrap().1, expected);
    }
    assert_eq!(order(&[]).unwrap()["state"], "NEW");
}

#[test]
fn what_connect_cannot_hold_is_a_bad_record() {
    let cases = [
        (&[8, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1][..], "too large for an int64"),
        (&[0x32, 2, 0x10, 1], "timestamp.nanoseconds=true"),
        (&[0x48, 1], "a field 9, which its schema lacks"),
        (&[0x12, 1, 0xff], "not valid UTF-8"),
        (&[0x12, 5], "cut short"),
        (&[0x10, 5], "another type"),
    ];
    for (message, words) in cases {
        let error = order(message).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(read(&format("timestamp.nanoseconds=true"), ORDER, &[0x32, 2, 0x10, 1]).unwrap().1["at"], 1);
}

#[test]
fn a_null_becomes_zero_only_if_that_is_asked_for() {
    let schema =
        schema_of(json!({ "type": "struct", "fields": [{ "field": "id", "type": "int64", "optional": true }] }));
    let null = json!({ "id": null });
    assert!(write(&format(""), &schema, &null, ORDER).unwrap_err().to_string().contains("a null into zero"));
    assert_eq!(write(&format("optional.for.nullables=false"), &schema, &null, ORDER).unwrap(), [0; 0]);
    assert!(write(&format(""), &schema, &json!({ "id": -1 }), ORDER).unwrap_err().to_string().contains("out of range"));
}

#[test]
fn an_edited_message_is_read_by_its_fields_and_a_schema_cannot_explode() {
    let schema = schema_of(json!({ "type": "struct", "fields": [{ "field": "id", "type": "int64" }] }));
    let edited =
        format("").own_schema(Some(&schema)).unwrap().text.replace("int64 id = 1;", "int64 id = 1; bool new = 2;");
    assert_eq!(read(&format(""), &edited, &[8, 1, 0x10, 1]).unwrap().1, json!({ "id": 1, "new": true }));

    let doubled: String = (0..30).map(|n| format!("message M{n} {{ M{0} a = 1; M{0} b = 2; }}", n + 1)).collect();
    let error = read(&format(""), &format!(r#"syntax = "proto3"; {doubled} message M30 {{}}"#), &[]).unwrap_err();
    assert!(error.to_string().contains("200000 types"));
    let deep = format!(r#"syntax = "proto3"; option (a) = {};"#, "{ a: ".repeat(100_000));
    assert!(files::compile(&registered(&deep)).unwrap_err().to_string().contains("nests"));
}
