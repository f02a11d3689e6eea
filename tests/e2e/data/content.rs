//! Filters and routes by content: with expressions, with Debezium's scripts, and with Confluent's transforms.

use crate::support::databases::objections;
use crate::support::*;

fn transform(class: &str, settings: Value) -> Value {
    merged(json!({ "transforms": "t", "transforms.t.type": class }), prefixed("transforms.t.", settings))
}

/// Returns what becomes of two orders and a tombstone: `topic key value` for each, `-` if it is dropped, or `!`.
fn outcomes(worker: &Worker, config: Value) -> Vec<String> {
    let order = |id: u32, country: Value| json!({ "key": id, "value": { "op": "u", "after": { "id": id, "country": country } } });
    let records = json!([order(1, "NO".into()), order(2, NONE), { "key": 3, "value": null }]);
    let request = json!({ "config": merged(config, json!({ "topic": "in" })), "records": records });
    let answer = worker.send("POST", "/ferrule/v1/preview", request).expect(200);
    let outcome = |sample: &Value| match (&sample["steps"][1]["error"], &sample["steps"][1]["records"][0]) {
        (Value::String(_), _) => "!".into(),
        (_, Value::Null) => "-".into(),
        (_, record) => format!("{} {} {}", record["topic"].as_str().unwrap(), record["key"], record["value"]["after"])
            .replace('"', ""),
    };
    answer["records"].as_array().unwrap().iter().map(outcome).collect()
}

#[test]
fn a_preview_shows_what_each_transform_does_with_a_record() {
    let worker = ferrule(&[]).started();
    let [first, second, tombstone] = ["in 1 {country:NO,id:1}", "in 2 {country:null,id:2}", "in 3 null"];
    let own = |class: &str, settings| transform(&format!("ferrule.transforms.{class}"), settings);
    let debezium = |class: &str, settings| transform(&format!("io.debezium.transforms.{class}"), settings);
    let confluent = |class: &str, settings| transform(&format!("io.confluent.connect.transforms.{class}"), settings);
    let predicate = json!({ "predicates": "p", "predicates.p.type": "ExpressionMatches", "predicates.p.expression": "key == 2", "transforms.t.predicate": "p" });
    let cases = [
        (own("ExpressionFilter", json!({ "expression": "value.after.country == 'NO'" })), [first, "-", tombstone]),
        (own("ExpressionFilter", json!({ "expression": "value.after.county == 'NO'" })), ["!", "!", tombstone]),
        (
            own("ExpressionRouter", json!({ "expression": "key == 1 ? topic + '.' + value.after.country : topic" })),
            ["in.NO 1 {country:NO,id:1}", second, tombstone],
        ),
        (merged(transform("Filter", json!({})), predicate), [first, "-", tombstone]),
        (
            debezium(
                "Filter",
                json!({ "language": "jsr223.groovy", "condition": "value.op == 'u' && value.after.id > 1", "null.handling.mode": "drop" }),
            ),
            ["-", second, "-"],
        ),
        (
            debezium(
                "ContentBasedRouter",
                json!({ "language": "jsr223.graal.js", "topic.expression": "value.after.id == 1 ? 'ones' : null" }),
            ),
            ["ones 1 {country:NO,id:1}", second, tombstone],
        ),
        (
            confluent(
                "Filter$Value",
                json!({ "filter.condition": "$.after[?(@.country == 'NO')]", "filter.type": "exclude", "missing.or.null.behavior": "include" }),
            ),
            ["-", second, tombstone],
        ),
        (
            confluent("Drop$Key", json!({})),
            ["in null {country:NO,id:1}", "in null {country:null,id:2}", "in null null"],
        ),
        (
            confluent(
                "ExtractTopic$Value",
                json!({ "field": "$.after.country", "field.format": "JSON_PATH", "skip.missing.or.null": true }),
            ),
            ["NO 1 {country:NO,id:1}", second, tombstone],
        ),
        (confluent("TombstoneHandler", json!({ "behavior": "ignore" })), [first, second, "-"]),
        (confluent("TombstoneHandler", json!({ "behavior": "fail" })), [first, second, "!"]),
    ];
    for (config, expected) in cases {
        assert_eq!(outcomes(&worker, config.clone()), expected, "{config}");
    }
}

#[test]
fn a_running_connector_filters_and_sets_a_field() {
    let bed = Bed::new(None, 1, &[]);
    let schema = json!({ "type": "struct", "fields": [{ "field": "id", "type": "int32" }] });
    let records = Value::from_iter(
        (1..=4).map(|id| json!({ "timestamp": 1, "value": { "schema": schema, "payload": { "id": id } } })),
    );
    let config = json!({
        "transforms": "even,twice", "transforms.even.type": "ExpressionFilter", "transforms.even.expression": "value.id % 2 == 0",
        "transforms.twice.type": "ferrule.transforms.ExpressionField$Value", "transforms.twice.field": "twice",
        "transforms.twice.field.type": "int64", "transforms.twice.expression": "value.id * 2",
    });
    bed.echo_source(records, config);
    wait_eq(|| bed.values(&bed.topic), ["Struct{id=2,twice=4}", "Struct{id=4,twice=8}"]);
}

#[test]
fn a_mistake_in_an_expression_is_found_at_validation_with_its_place() {
    let worker = ferrule(&[]).started();
    let script = |language: &str, condition: &str| {
        transform("io.debezium.transforms.Filter", json!({ "language": language, "condition": condition }))
    };
    let cases = [
        (transform("ExpressionFilter", json!({ "expression": "value.id ==" })), "column 12"),
        (transform("ExpressionFilter", json!({ "expression": "vlaue.id == 1" })), "'vlaue' is not known"),
        (script("jsr223.groovy", "value.op == 'u' && value.after.tags.any { it == 1 }"), "At character 41"),
        (script("jsr223.python", "True"), "language"),
    ];
    for (config, words) in cases {
        let found = objections(&worker, merged(json!({ "connector.class": "Datagen", "topic": "t" }), config));
        assert!(found.contains(words), "{found}");
    }
}
