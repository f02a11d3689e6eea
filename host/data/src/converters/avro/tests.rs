use ferrule_model::json::{Document, ValueReader, parse_schema};
use ferrule_model::{Schema, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::*;

const OPTIONS: MappingOptions = MappingOptions {
    metadata: true,
    enhanced: false,
    scrub_names: false,
    ignore_defaults: false,
    optional_map_keys: false,
    flatten_singletons: true,
};

fn derive(schema: &Schema) -> String {
    from_connect::avro_schema(Some(schema), OPTIONS).unwrap().to_string()
}

fn decode(avro_schema: &AvroSchemaRef, input: &[u8]) -> Result<Vec<u8>, DataError> {
    let mut out = Vec::new();
    Decoder { input, out: &mut out, options: OPTIONS, alterations: &mut Alterations::new(true) }.value(avro_schema)?;
    Ok(out)
}

/// A JSON schema, and a value of it.
fn typed() -> impl Strategy<Value = (Json, Json)> {
    fn of(ty: &'static str, value: impl Strategy<Value: Into<Json>>) -> impl Strategy<Value = (Json, Json)> {
        value.prop_map(move |value| (json!({ "type": ty }), value.into()))
    }
    let scalar = prop_oneof![
        of("boolean", any::<bool>()),
        of("int8", any::<i8>()),
        of("int16", any::<i16>()),
        of("int32", any::<i32>()),
        of("int64", any::<i64>()),
        of("double", -1e9..1e9),
        of("string", ".{0,70}"),
    ];
    scalar.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            (inner.clone(), any::<bool>()).prop_map(|((mut schema, value), is_null)| {
                schema["optional"] = true.into();
                (schema, if is_null { Json::Null } else { value })
            }),
            (inner.clone(), 0..3usize).prop_map(|((items, item), len)| (json!({ "type": "array", "items": items }), vec![item; len].into())),
            inner.clone().prop_map(|(values, value)| {
                (json!({ "type": "map", "keys": { "type": "string" }, "values": values }), json!({ "k": value }))
            }),
            prop::collection::vec(inner, 0..4).prop_map(|mut fields| {
                fields.iter_mut().enumerate().for_each(|(at, (schema, _))| schema["field"] = format!("f{at}").into());
                let value = fields.iter().enumerate().map(|(at, (_, value))| (format!("f{at}"), value.clone())).collect();
                (json!({ "type": "struct", "fields": fields.into_iter().map(|(schema, _)| schema).collect::<Json>() }), value)
            }),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_value_and_its_schema_come_back_and_damage_is_an_error((schema, value) in typed(), noise in any::<[u8; 24]>()) {
        let schema = Arc::new(parse_schema(&schema.to_string()).unwrap());
        let mut packed = Vec::new();
        let mut avro = Vec::new();
        let text = value.to_string();
        let mut document = Document::default();
        ValueReader::exact().read(document.parse(&text).unwrap().unwrap(), Some(&schema), &mut packed).unwrap();
        let avro_schema = schema::parse(&[derive(&schema)]).unwrap();
        prop_assert_eq!(&OPTIONS.connect_schema(&avro_schema, None).unwrap(), &*schema);

        let plan = OPTIONS.plan(Some(&schema), &avro_schema).unwrap();
        Encoder::write(Datum::msgpack(&packed), Some(&schema), &plan, &mut avro, &mut Alterations::new(true)).unwrap();
        let unpack = |bytes: &[u8]| Value::unpack(Datum::msgpack(bytes).with_schema(&schema));
        prop_assert_eq!(unpack(&decode(&avro_schema, &avro).unwrap()).unwrap(), unpack(&packed).unwrap());
        prop_assert!(avro.is_empty() || decode(&avro_schema, &avro[..avro.len() - 1]).is_err());
        if let Ok(read) = decode(&avro_schema, &noise.map(|byte| byte & 0x7f)) {
            prop_assert!(unpack(&read).is_ok());
        }
    }
}

#[test]
fn a_struct_that_comes_twice_is_defined_once() {
    let row = |field: &str| {
        let price = json!({
            "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "version": 1,
            "parameters": { "scale": "2" },
        });
        let count = json!({ "field": "count", "type": "int16", "optional": true, "default": 1 });
        json!({ "field": field, "type": "struct", "optional": true, "name": "shop.t.Value", "fields": [price, count] })
    };
    let envelope = json!({ "type": "struct", "name": "shop.t.Envelope", "fields": [row("before"), row("after")] });
    let expected = concat!(
        r#"{"type":"record","name":"Envelope","namespace":"shop.t","fields":[{"name":"before","type":["null","#,
        r#"{"type":"record","name":"Value","fields":[{"name":"price","type":{"type":"bytes","scale":2,"precision":64,"#,
        r#""connect.version":1,"connect.parameters":{"scale":"2"},"connect.name":"org.apache.kafka.connect.data.Decimal","#,
        r#""logicalType":"decimal"}},{"name":"count","type":[{"type":"int","connect.default":1,"connect.type":"int16"},"#,
        r#""null"],"default":1}],"connect.name":"shop.t.Value"}],"default":null},"#,
        r#"{"name":"after","type":["null","Value"],"default":null}],"connect.name":"shop.t.Envelope"}"#,
    );
    assert_eq!(derive(&parse_schema(&envelope.to_string()).unwrap()), expected);
}

#[test]
fn a_few_bytes_cannot_stand_for_endless_output() {
    let avro_schema =
        schema::parse(&[r#"{"type":"array","items":{"type":"record","name":"Empty","fields":[]}}"#.into()]).unwrap();
    let error = decode(&avro_schema, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0]).unwrap_err();
    assert!(error.to_string().contains("would pass"));
    // A batch of such messages would otherwise take gigabytes.
    assert!(decode(&avro_schema, &[0xfe, 0xff, 0xff, 0x3f, 0]).unwrap_err().to_string().contains("empty items"));
    assert_eq!(decode(&avro_schema, &[4, 0]).unwrap(), [0xdd, 0, 0, 0, 2, 0x90, 0x90]);

    let doubled = (1..30).fold(json!({ "type": "fixed", "name": "T0", "size": 0 }), |inner, level| {
        let fields = [json!({ "name": "a", "type": inner }), json!({ "name": "b", "type": format!("T{}", level - 1) })];
        json!({ "type": "record", "name": format!("T{level}"), "fields": fields })
    });
    assert!(schema::parse(&[doubled.to_string()]).is_err_and(|error| error.to_string().contains("200000 types")));
}

#[test]
fn a_huge_enum_keeps_its_symbols_in_order() {
    let symbols = Vec::from_iter((0..300_000).map(|number| format!("S{number}")));
    let avro_schema = schema::parse(&[json!({ "type": "enum", "name": "E", "symbols": symbols }).to_string()]).unwrap();
    let schema = OPTIONS.connect_schema(&avro_schema, None).unwrap();
    assert!(schema.parameters()[1..].iter().map(|(_, symbol)| symbol).eq(&symbols));
}
