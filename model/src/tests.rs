use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::json::{self, Document, Template, ValueReader, Writer};
use crate::msgpack::Reader;
use crate::wire::{Receiver, Sender};
use crate::{Alterations, Batch, Datum, Decimal, Field, Logical, Schema, SchemaRef, Type, Value, text};

fn decimal(scale: i32) -> impl Strategy<Value = Value> {
    any::<i128>().prop_map(move |n| {
        Value::Decimal(Decimal { unscaled: crate::decimal::minimal(&n.to_be_bytes()).into(), scale })
    })
}

/// A schema, and a value that fits it.
fn typed() -> impl Strategy<Value = (Schema, Value)> {
    let plain = |ty: Type| move |value: Value| (Schema::new(ty.clone()), value);
    let leaf = prop_oneof![
        any::<bool>().prop_map_into().prop_map(plain(Type::Boolean)),
        any::<i8>().prop_map_into().prop_map(plain(Type::Int8)),
        any::<i16>().prop_map_into().prop_map(plain(Type::Int16)),
        any::<i32>().prop_map_into().prop_map(plain(Type::Int32)),
        any::<i64>().prop_map_into().prop_map(plain(Type::Int64)),
        (prop::num::f32::NORMAL | prop::num::f32::SUBNORMAL | prop::num::f32::INFINITE)
            .prop_map_into()
            .prop_map(plain(Type::Float32)),
        (prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL | prop::num::f64::INFINITE)
            .prop_map_into()
            .prop_map(plain(Type::Float64)),
        prop::collection::vec(any::<char>(), 0..8)
            .prop_map(|c| String::from_iter(c).into())
            .prop_map(plain(Type::String)),
        any::<[u8; 5]>().prop_map(|bytes| Value::Bytes(bytes.into())).prop_map(plain(Type::Bytes)),
        (-5..50).prop_flat_map(
            |scale| decimal(scale).prop_map(move |value| (Schema::of(Logical::Decimal { scale }), value))
        ),
        any::<i32>().prop_map(|days| (Schema::of(Logical::Date), Value::Date(days))),
        (0..86_400_000).prop_map(|ms| (Schema::of(Logical::Time), Value::Time(ms))),
        any::<i64>().prop_map(|ms| (Schema::of(Logical::Timestamp), Value::Timestamp(ms))),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            inner.clone().prop_map(|(schema, _)| (schema.optional(), Value::Null)),
            inner.clone().prop_map(|(schema, value)| (schema.with_doc("\"doc\"").with_default(&value).unwrap(), value)),
            (inner.clone(), 0..3usize).prop_map(|((items, item), len)| (
                Schema::new(Type::Array(items.into())),
                Value::Array(vec![item; len])
            )),
            (inner.clone().prop_filter("a key", |(_, key)| *key != Value::Null), inner.clone()).prop_map(
                |(key, value)| {
                    (Schema::new(Type::Map(key.0.into(), value.0.into())), Value::Map(vec![(key.1, value.1)]))
                }
            ),
            prop::collection::vec(inner, 0..4).prop_map(|fields| {
                let named =
                    fields.iter().enumerate().map(|(at, (schema, _))| Field::new(format!("f\"{at}"), schema.clone()));
                (
                    Schema::new(Type::Struct(named.collect())),
                    Value::Struct(fields.into_iter().map(|(_, value)| value).collect()),
                )
            }),
        ]
    })
}

fn packed(value: &Value, schema: Option<&Schema>) -> Vec<u8> {
    let mut packed = Vec::new();
    value.pack(schema, &mut packed).unwrap();
    packed
}

fn read_json(text: &str, schema: Option<&SchemaRef>) -> Result<Value, crate::DataError> {
    let mut document = Document::default();
    let mut packed = Vec::new();
    let Some(node) = document.parse(text)? else { return Ok(Value::Null) };
    ValueReader::exact().read(node, schema.map(|schema| &**schema), &mut packed)?;
    Datum { schema, ..Datum::msgpack(&packed) }.to_value()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn values_and_schemas_survive_json((schema, value) in typed(), numeric_decimals: bool) {
        let schema = Arc::new(schema);
        let mut text = Vec::new();
        let writer = Writer { numeric_decimals, replace_null_with_default: false };
        writer.write(Datum::msgpack(&packed(&value, Some(&schema))), Some(&schema), &mut text).unwrap();
        prop_assert!(serde_json::from_slice::<serde_json::Value>(&text).is_ok());
        prop_assert_eq!(read_json(std::str::from_utf8(&text).unwrap(), Some(&schema)).unwrap(), value);
        prop_assert_eq!(&json::parse_schema(schema.json()).unwrap(), &*schema);
    }

    #[test]
    fn scalars_keep_their_width_without_a_schema((schema, value) in typed()) {
        prop_assume!(!schema.json().contains("struct"));
        prop_assert_eq!(Datum::msgpack(&packed(&value, None)).to_value().unwrap(), value);
    }

    #[test]
    fn batches_cross_the_boundary_and_a_schema_crosses_once(records in prop::collection::vec(typed(), 1..6)) {
        let mut sender = Sender::default();
        let mut receiver = Receiver::default();
        for round in 0..2 {
            let mut batch = Batch::default();
            for (schema, value) in &records {
                let slot = batch.add_value(value, Some(&schema.clone().into())).unwrap();
                batch.push("t", Default::default(), slot);
            }
            let wire = sender.send(batch);
            prop_assert_eq!(wire.schemas.is_empty(), round == 1);
            let batch = receiver.receive(wire).unwrap();
            let received = batch.iter().map(|r| (r.value().schema().unwrap().clone(), r.value().to_value().unwrap()));
            prop_assert_eq!(&received.collect::<Vec<_>>(), &records);
        }
    }

    #[test]
    fn damaged_values_give_errors_or_valid_output((schema, value) in typed(), at: prop::sample::Index, byte: u8) {
        let mut bytes = packed(&value, Some(&schema));
        let schema = Arc::new(schema);
        *at.get_mut(&mut bytes) = byte;
        for schema in [None, Some(&schema)] {
            let datum = Datum { schema, ..Datum::msgpack(&bytes) };
            let mut json = Vec::new();
            let mut text = Vec::new();
            if Writer::default().write(datum, datum.schema(), &mut json).is_ok() {
                prop_assert!(serde_json::from_slice::<serde_json::Value>(&json).is_ok() && datum.to_value().is_ok());
            }
            prop_assert!(text::write(datum, &mut text).is_err() || String::from_utf8(text).is_ok());
        }
    }

    #[test]
    fn a_value_ends_where_it_was_packed_and_a_cut_one_is_refused((schema, value) in typed(), at: prop::sample::Index) {
        let bytes = packed(&value, Some(&schema));
        let length = |bytes: &[u8]| Reader::new(Datum::msgpack(bytes)).delimited().ok().map(|found| found.bytes.len());
        prop_assert_eq!(length(&bytes.repeat(2)), Some(bytes.len()));
        prop_assert_eq!(length(&bytes[..at.index(bytes.len())]), None);
    }

    #[test]
    fn the_parser_accepts_all_that_serde_does(text in r#"(\{|\}|\[|\]|,|:|"a"|"\\u00e9"|"\\|1|-|\.|e|null| ){0,10}"#) {
        let mut reader = ValueReader { replace_null_with_default: false, alterations: Alterations::ALLOWED };
        let ours = Document::default().parse(&text).and_then(|root| root.map_or(Ok(()), |root| reader.read(root, None, &mut Vec::new())));
        prop_assert!(serde_json::from_str::<serde_json::Value>(&text).is_err() || ours.is_ok());
    }

    #[test]
    fn a_template_reads_its_own_text_and_never_another_one_differently(
        (schema, value) in typed(), has_schema: bool, is_strict: bool, at: prop::sample::Index, piece in r#"[0-9"\\{}\[\],:. é-]{0,2}|null|999"#, cut in 0..5usize
    ) {
        let schema = Arc::new(schema);
        let mut text = Vec::new();
        Writer::default().write(Datum::msgpack(&packed(&value, Some(&schema))), Some(&schema), &mut text).unwrap();
        let schema = has_schema.then_some(&schema);
        let text = String::from_utf8(text).unwrap();
        let template = Template::of(Document::default().parse(&text).unwrap().unwrap(), schema);
        let read = |text: &str, has_template: bool| {
            let mut document = Document::default();
            let mut out = Vec::new();
            let mut reader = ValueReader { replace_null_with_default: !is_strict, alterations: Alterations::new(is_strict) };
            match has_template {
                true => template.read(text, schema, &mut document, &mut reader, &mut out)?,
                false => reader.read(document.parse(text).ok()??, schema.map(|schema| &**schema), &mut out).ok()?,
            }
            Some((out, reader.alterations))
        };
        prop_assert_eq!(read(&text, true), read(&text, false));
        let mut changed = text.clone();
        let start = text.floor_char_boundary(at.index(text.len()));
        changed.replace_range(start..text.ceil_char_boundary(start + cut), &piece);
        prop_assert!(read(&changed, true).is_none_or(|found| Some(found) == read(&changed, false)), "{changed}");
    }

    #[test]
    fn a_number_with_no_schema_is_written_as_the_same_number(text in r"-?[1-9][0-9]{0,24}(\.[0-9]{1,24})?(e-?[0-9]{1,3})?") {
        let mut written = Vec::new();
        Writer::default().write(Datum::msgpack(&packed(&read_json(&text, None).unwrap(), None)), None, &mut written).unwrap();
        let given: Decimal = text.parse().unwrap();
        let written: Decimal = String::from_utf8(written).unwrap().parse().unwrap();
        let scale = given.scale.max(written.scale);
        prop_assert_eq!(written.rescale(scale).unwrap(), given.rescale(scale).unwrap());
    }

    #[test]
    fn a_float_is_read_however_many_digits_it_was_printed_with(number in prop::num::f64::NORMAL, decimals in 16..40usize) {
        let schema = Arc::new(Schema::new(Type::Float64));
        prop_assert_eq!(read_json(&format!("{number:.decimals$e}"), Some(&schema)).unwrap(), Value::Float64(number));
    }

    #[test]
    fn decimals_survive_text(value in (-10..60).prop_flat_map(decimal)) {
        let Value::Decimal(decimal) = value else { unreachable!() };
        prop_assert_eq!(decimal.to_string().parse::<Decimal>().unwrap(), decimal);
    }
}

#[test]
fn floats_are_spelled_as_in_java() {
    for text in ["1.0E7", "-1.25E7", "6.000000000000002E14", "1.5E300", "9.9E-4", "-1.2345E-5", "1.0E-300", "4.9E-324"]
    {
        let mut written = Vec::new();
        text::write_float(text.parse::<f64>().unwrap(), &mut written);
        assert_eq!(String::from_utf8(written).unwrap(), text);
    }
}

#[test]
fn schema_numbers_are_reused_before_the_receivers_table_fills() {
    let mut sender = Sender::default();
    let mut receiver = Receiver::default();
    for round in 0..70 {
        let mut batch = Batch::default();
        for version in round * 1000..(round + 1) * 1000 {
            let slot = batch.add_datum(Datum::NULL.with_schema(&Schema::new(Type::Int8).with_version(version).into()));
            batch.push("t", slot, slot);
        }
        let batch = receiver.receive(sender.send(batch)).unwrap();
        assert_eq!(batch.record(999).key().schema().unwrap().version, Some(round * 1000 + 999));
    }
}

#[test]
fn a_lent_batch_can_be_sent_again_once_its_data_is_back() {
    let mut sender = Sender::default();
    let mut receiver = Receiver::default();
    // The second batch's schema is the first in its batch, but the second that the sender numbers.
    for (ty, value) in [(Type::Int8, Value::Int8(1)), (Type::String, "text".into())] {
        let mut batch = Batch::default();
        let slot = batch.add_value(&value, Some(&Schema::new(ty).into())).unwrap();
        batch.push("t", Default::default(), slot);
        batch.push_header(b"h", slot);
        for _ in 0..2 {
            let received = receiver.receive(sender.lend(&mut batch)).unwrap();
            assert_eq!(received.record(0).value().to_value().unwrap(), value);
            assert_eq!(received.record(0).headers().next().unwrap().1.to_value().unwrap(), value);
            batch.data = received.data;
        }
    }
}

#[test]
fn nesting_past_the_limit_is_an_error_and_not_a_stack_overflow() {
    assert!(read_json(&"[".repeat(1_000_000), None).unwrap_err().to_string().contains("nested more than"));
    let schema = r#"{"type":"array","items":"#.repeat(150) + r#"{"type":"int8"}"# + &"}".repeat(150);
    assert!(json::parse_schema(&schema).unwrap_err().to_string().contains("nested more than"));
}

#[test]
fn a_structs_members_are_found_in_any_order_and_spelling() {
    let field = |name: &str| format!(r#"{{"field":"{name}","type":"int8","optional":true}}"#);
    let schema = format!(r#"{{"type":"struct","fields":[{},{}]}}"#, field("a"), field("b"));
    let schema = Arc::new(json::parse_schema(&schema).unwrap());
    let read = |text| read_json(text, Some(&schema)).unwrap();
    for text in [r#"{"b":2,"a":1}"#, r#"{"\u0061":1,"b":2}"#] {
        assert_eq!(read(text), read(r#"{"a":1,"b":2}"#), "{text}");
    }
    assert_eq!(read(r#"{"a":1}"#), read(r#"{"a":1,"b":null}"#));
    assert_ne!(read(r#"{"a":1}"#), read(r#"{"a":1,"b":2}"#));
}

#[test]
fn defaults_inside_defaults_cannot_multiply() {
    let nested = |levels| {
        let wrap = |items, _| serde_json::json!({ "type": "array", "items": items, "default": vec![(); 30] });
        json::parse_schema(
            &(0..levels).fold(serde_json::json!({ "type": "string", "default": "text" }), wrap).to_string(),
        )
    };
    assert!(nested(1).unwrap().json().ends_with(r#""text","text"]}"#));
    assert!(nested(9).unwrap_err().to_string().contains("over 16 times its size"));
}

#[test]
fn many_parameters_keep_their_first_place_and_last_value() {
    let members: String = (0..300_000).map(|number| format!(r#""{number}":"first","#)).collect();
    let schema = json::parse_schema(&format!(r#"{{"type":"int8","parameters":{{{members}"0":"last"}}}}"#)).unwrap();
    assert_eq!((schema.parameters().len(), &schema.parameters()[0]), (300_000, &("0".into(), "last".into())));
}

#[test]
fn a_scale_far_from_a_decimals_own_is_refused_unless_it_is_zero() {
    let rescale = |text: &str, scale| text.parse::<Decimal>().unwrap().rescale(scale).map(|new| new.to_string());
    assert_eq!([rescale("1", 1001), rescale("1e1001", 0), rescale("1e-149999", 0)], [None, None, None]);
    assert_eq!(rescale("1", 1000), Some(format!("1.{}", "0".repeat(1000))));
    assert_eq!([rescale("0e-149999", 2), rescale("-1.00", 0)], [Some("0.00".into()), Some("-1".into())]);
}
