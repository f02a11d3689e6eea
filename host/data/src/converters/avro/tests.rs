use std::sync::Arc;

use ferrule_model::Value;
use ferrule_model::json::{Document, ValueReader, parse_schema};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::tests::typed;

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
