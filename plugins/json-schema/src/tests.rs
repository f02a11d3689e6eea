use ferrule_sdk::model::json::{Writer, parse_schema};
use ferrule_sdk::prelude::*;
use ferrule_sdk::schema_registry;
use ferrule_sdk::testing::ConverterTask;

use crate::converter::JsonSchemaConverter;

fn task(settings: &[(&str, &str)]) -> ConverterTask<JsonSchemaConverter> {
    ConverterTask::start(settings).unwrap()
}

fn message(schema: &Json, json: &Json) -> Vec<u8> {
    let id = schema_registry::writer_schema("t", None, "JSON", &schema.to_string()).unwrap().id as i32;
    [&[0][..], &id.to_be_bytes(), json.to_string().as_bytes()].concat()
}

/// Reads a message, checks that writing gives its JSON again, and returns the value as Kafka's JsonConverter shows it.
fn read_back(schema: Json, json: Json) -> Json {
    let mut task = task(&[]);
    let (value, connect) = task.read(&message(&schema, &json)).unwrap();
    let written = task.write(&value, connect.as_ref()).unwrap().unwrap();
    assert_eq!(serde_json::from_slice::<Json>(&written[5..]).unwrap(), json);
    assert_eq!(task.read(&written).unwrap().0, value);
    let mut packed = Vec::new();
    let mut shown = Vec::new();
    value.pack(connect.as_deref(), &mut packed).unwrap();
    Writer::default().write(Datum::msgpack(&packed), connect.as_deref(), &mut shown).unwrap();
    serde_json::from_slice(&shown).unwrap()
}

#[test]
fn a_schema_has_confluents_form_and_comes_back() {
    let price = json!({
        "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "version": 1,
        "parameters": { "scale": "2" },
    });
    let count = json!({ "field": "count", "type": "int16", "optional": true, "default": 1 });
    let schema = json!({ "type": "struct", "name": "shop.Row", "fields": [price, count] });
    let schema = SchemaRef::new(parse_schema(&schema.to_string()).unwrap());
    let value = Value::Struct(vec![Value::Decimal("12.30".parse().unwrap()), Value::Null]);
    let mut task = task(&[]);
    let written = task.write(&value, Some(&schema)).unwrap().unwrap();
    assert_eq!(&written[5..], br#"{"price":12.30,"count":null}"#);
    let expected = json!({ "type": "object", "title": "shop.Row", "properties": {
        "price": {
            "type": "number", "title": "org.apache.kafka.connect.data.Decimal", "connect.index": 0, "connect.version": 1,
            "connect.type": "bytes", "connect.parameters": { "scale": "2" },
        },
        "count": {
            "connect.index": 1,
            "oneOf": [{ "type": "null" }, { "type": "integer", "connect.type": "int16", "default": 1 }],
        },
    }});
    assert_eq!(schema_registry::by_id(1).unwrap().text.parse::<Json>().unwrap(), expected);
    assert_eq!(task.read(&written).unwrap(), (value, Some(schema)));
}

#[test]
fn a_one_of_is_a_struct_and_what_has_no_fixed_form_is_json_text() {
    let either = json!({ "oneOf": [{ "type": "integer" }, { "type": "string" }] });
    let expected =
        json!({ "io.confluent.connect.json.OneOf.field.0": null, "io.confluent.connect.json.OneOf.field.1": "a" });
    assert_eq!(read_back(either, json!("a")), expected);
    let tree = json!({ "type": "object", "properties": {
        "tags": { "type": "object" },
        "parent": { "$ref": "#" },
        "size": { "allOf": [{ "$ref": "#/$defs/size" }] },
    }, "$defs": { "size": { "type": ["integer", "null"] } } });
    let node = json!({ "tags": { "a": [1] }, "parent": { "size": 1 }, "size": 2 });
    assert_eq!(read_back(tree, node), json!({ "tags": r#"{"a":[1]}"#, "parent": r#"{"size":1}"#, "size": 2 }));
}

#[test]
fn a_value_that_its_schema_cannot_hold_is_a_bad_record() {
    let schema = json!({ "type": "object", "properties": { "id": { "type": "integer" } }, "required": ["id"] });
    for (json, words) in [
        (json!({ "id": 1, "more": 2 }), "lacks the member 'more'"),
        (json!({ "id": 1.5 }), "cannot hold"),
        (json!({}), "requires a value"),
    ] {
        let error = task(&[]).read(&message(&schema, &json)).unwrap_err();
        assert!(error.message.contains(words), "{error}");
    }
    let lenient = task(&[("errors.strict", "false")]).read(&message(&schema, &json!({ "id": 1, "more": 2 })));
    assert_eq!(lenient.unwrap().0, Value::Struct(vec![1i64.into()]));
    assert!(task(&[]).read(b"{}").unwrap_err().message.contains("magic byte"));
}

#[test]
fn validation_that_cannot_be_done_is_refused_by_name_and_a_schema_cannot_explode() {
    let bounded = message(&json!({ "type": "integer", "minimum": 1 }), &json!(0));
    assert!(task(&[("json.fail.invalid.schema", "true")]).read(&bounded).unwrap_err().message.contains("'minimum'"));
    let doubled = |level: i32| {
        let inner = json!({ "$ref": format!("#/$defs/{}", level + 1) });
        (level.to_string(), if level < 22 { json!({ "properties": { "a": inner, "b": inner } }) } else { json!({}) })
    };
    let schema = json!({ "$ref": "#/$defs/0", "$defs": Json::from_iter((0..23).map(doubled)) });
    assert!(task(&[]).read(&message(&schema, &json!({}))).unwrap_err().message.contains("200000 types"));
}
