use ferrule_model::Batch;
use ferrule_model::json::parse_schema;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::script::Language::{Groovy, JavaScript};
use super::*;

/// An update of a row with an id, a null note, a price and tags, and no old row.
fn event() -> Batch {
    let price = json!({
        "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" },
    });
    let fields = json!([
        { "field": "id", "type": "int32" },
        { "field": "note", "type": "string", "optional": true },
        price,
        { "field": "tags", "type": "array", "items": { "type": "string" } },
    ]);
    let row = |name| json!({ "field": name, "type": "struct", "optional": true, "fields": fields });
    let schema =
        json!({ "type": "struct", "fields": [row("before"), row("after"), { "field": "op", "type": "string" }] });
    let tags = Value::Array(vec!["a".into(), "secret".into()]);
    let after = Value::Struct(vec![5.into(), Value::Null, Value::Decimal("12.30".parse().unwrap()), tags]);
    let mut batch = Batch::default();
    let schema = parse_schema(&schema.to_string()).unwrap().into();
    let value = batch.add_value(&Value::Struct(vec![Value::Null, after, "u".into()]), Some(&schema)).unwrap();
    let key = batch.add_value(&Value::Map(vec![("id".into(), 5i64.into())]), None).unwrap();
    batch.push("shop.orders", key, value);
    let header = batch.add_value(&"eu".into(), None).unwrap();
    batch.push_header(b"region", header);
    batch
}

fn evaluate(text: &str) -> Result<Value, String> {
    let expression = Expression::compile(text)?;
    let value = expression.evaluate(&Subject::of(event().record(0), Some(7)));
    value.map_err(|error| DataError::from(error).to_string())
}

#[track_caller]
fn assert_holds(text: &str, expected: bool) {
    assert_eq!(evaluate(text), Ok(expected.into()), "{text}");
}

#[test]
fn an_expression_sees_every_part_of_a_record() {
    for text in [
        "value.op == 'u' && value.after.id > 4 && key.id == value['after']['id']",
        "topic.startsWith('shop.') && offset == 7 && partition == null && timestamp == null",
        "headers.region == 'eu' && 'region' in headers && !has(headers.other)",
        "value.after.price == 12.3 && value.after.price > 12",
        "value.after.tags.exists(value, value.matches('^s.c')) && size(value.after.tags) == 2",
        "has(value.after.note) && value.after.note == null && !has(value.before.id) && !has(value.after.other)",
        "value.before.id == 1 || value.op in ['c', 'u']",
        "topic.replace('.', '-').upperAscii() == 'SHOP-ORDERS'",
    ] {
        assert_holds(text, true);
    }
    assert_eq!(evaluate("'orders-' + string(value.after.id % 2)"), Ok("orders-1".into()));
}

#[test]
fn a_mistake_is_named_and_no_value_is_quoted() {
    let runaway = format!("{}true{}", "[1, 2, 3, 4, 5, 6, 7, 8, 9].all(i, ".repeat(12), ")".repeat(12));
    for (text, words) in [
        ("value.op ==", "At line 1, column 12"),
        ("valeu.op == 'u'", "'valeu' is not known"),
        ("value.op.lower()", "no function lower()"),
        ("value.op.matches('(')", "Invalid regex"),
        ("value.before.id == 1", "value.before is null"),
        ("value.after.ID == 1", "the record has no value.after.ID"),
        ("value.after.note > 1", "null"),
        ("int(value.after.tags[1])", "int() fails"),
        ("value.after.tags[1] + 1", "string"),
        (&runaway, "over 100 ms"),
        (&format!("'a'{}", ".replace('a', 'aaaaaaaaaa')".repeat(20)), "replace() fails"),
        (&"(".repeat(10_000), "At line"),
        (&format!("1{}", "+1".repeat(30_000)), ""),
    ] {
        let message = evaluate(text).unwrap_err();
        assert!(message.contains(words) && !message.contains("secret"), "{text:.100}: {message}");
    }
}

#[test]
fn a_script_means_what_it_means_in_its_language() {
    let cases = [
        ("value.op == 'u' && value.after.id == 5", true, true),
        ("value.get('op') != \"d\" && !(value.after['id'] < 5);", true, true),
        ("value.after.id == '5'", false, true),
        ("value.after.note > -1", false, true),
        ("value.after.note < 1 && 1 >= value.after.note", true, true),
        ("value.before?.id == null && !value.before && value.after.id", true, true),
        ("header.region.value == 'eu' && header.other == null ? topic.endsWith('orders') : false", true, true),
    ];
    for (script, in_groovy, in_javascript) in cases {
        assert_holds(&script::to_cel(script, Groovy).unwrap(), in_groovy);
        assert_holds(&script::to_cel(script, JavaScript).unwrap(), in_javascript);
    }
    let topic = script::to_cel("value.op === 'u' ? 'updates-' + value.after.id : null", JavaScript).unwrap();
    assert_eq!(evaluate(&topic), Ok("updates-5".into()));
    for (script, place) in [
        ("value.op == 'u' && value.after.id % 2 == 0", "character 35, '% 2 == 0'"),
        ("value.after.note.toLowerCase() == 'a'", "character 18, 'toLowerCase"),
        ("valueSchema.name() == 'a'", "character 1, 'valueSchema"),
        ("topic == \"a${value.op}\"", "character 10"),
        ("value.op ==", "ends too early"),
    ] {
        assert!(script::to_cel(script, Groovy).unwrap_err().contains(place), "{script}");
    }
}

#[test]
fn a_json_path_says_whether_it_finds_anything() {
    for (path, expected) in [
        ("$[?(@.op == 'u')]", true),
        ("$.[?(@.op == 'd' || @.after.id > 5)]", false),
        ("$.after[?(@.id in [4, 5] && @.id == '5')]", true),
        ("$['after'].tags[?(@ =~ /SEC.*/i)]", true),
        ("$.after.tags[?(@ =~ /sec/)]", false),
        ("$[?(@.after.note > 1)]", false),
        ("$.after.tags[0]", true),
        ("$.before", false),
    ] {
        assert_holds(&json_path::condition_to_cel(path, "value").unwrap(), expected);
    }
    assert!(json_path::condition_to_cel("$..id", "value").unwrap_err().contains("character 2"));
}

fn comparisons() -> impl Strategy<Value = String> {
    let paths = [
        "value.op",
        "value.after.id",
        "value.after.note",
        "value.after.price",
        "value.before",
        "value.before.id",
        "key.id",
        "offset",
    ];
    let one = (
        prop::sample::select(paths.to_vec()),
        prop::sample::select(vec!["==", "!=", "<", "<=", ">", ">="]),
        prop::sample::select(vec!["null", "true", "5", "7", "'u'", "'v'"]),
    );
    one.prop_map(|(path, operator, literal)| format!("{path} {operator} {literal}")).prop_recursive(2, 6, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|inner| format!("!({inner})")),
            (inner.clone(), "&&|\\|\\|", inner)
                .prop_map(|(left, operator, right)| format!("({left}) {operator} ({right})")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_comparison_gives_what_the_interpreter_gives(text in comparisons()) {
        let batch = event();
        let subject = Subject::of(batch.record(0), Some(7));
        let expression = Expression::compile(&text).unwrap();
        prop_assert!(expression.comparisons.is_some());
        prop_assert_eq!(expression.holds(&subject).ok(), expression.holds_in_general(&subject).ok());
    }
}
