//! `POST /ferrule/v1/preview`.

use crate::support::*;

/// Returns, for each record and step, the step's name, its output topics and values, and its error.
fn preview(bed: &Bed, config: Value, records: Value) -> Value {
    let answer = bed.send("POST", "/ferrule/v1/preview", json!({ "config": config, "records": records })).expect(200);
    let each =
        |list: &Value, show: &dyn Fn(&Value) -> Value| list.as_array().unwrap().iter().map(show).collect::<Value>();
    let step = |step: &Value| {
        json!([step["step"], each(&step["records"], &|out| json!([out["topic"], out["value"]])), step["error"]])
    };
    each(&answer["records"], &|record| each(&record["steps"], &step))
}

#[test]
fn a_sinks_records_are_shown_after_each_transform() {
    let bed = Bed::new(None, 1, &[]);
    let config = json!({
        "topics": "in", "transforms": "split,wrap,offset",
        "transforms.split.type": "Splitter",
        "transforms.wrap.type": "org.apache.kafka.connect.transforms.HoistField$Value", "transforms.wrap.field": "w",
        "transforms.offset.type": "org.apache.kafka.connect.transforms.InsertField$Value", "transforms.offset.offset.field": "at",
    });
    let expected = json!([
        [
            ["converters", [["in", "a b"]], null],
            ["transforms.split", [["in", "a"], ["in", "b"]], null],
            ["transforms.wrap", [["in", { "w": "a" }], ["in", { "w": "b" }]], null],
            ["transforms.offset", [["in", { "w": "a", "at": 7 }], ["in", { "w": "b", "at": 7 }]], null],
        ],
        [["converters", [["in", " "]], null], ["transforms.split", [], null]],
        [["converters", [["other", "bad"]], null], ["transforms.split", [], "TRANSFORMATION (test.Splitter): a bad word"]],
    ]);
    let records = json!([{ "value": "a b", "offset": 7 }, { "value": { "base64": "IA==" } }, { "topic": "other", "value": "bad" }]);
    assert_eq!(preview(&bed, config, records), expected);
    assert_eq!((bed.get("/ferrule/v1/topics"), bed.get("/connectors")), (json!([]), json!([])));
}

#[test]
fn a_sources_records_end_as_the_bytes_for_their_topic() {
    let bed = Bed::new(None, 1, &[]);
    let config = json!({
        "connector.class": "Datagen", "topic": "t", "value.converter": "JsonConverter", "transforms": "route",
        "transforms.route.type": "RegexRouter", "transforms.route.regex": "(.*)", "transforms.route.replacement": "$1_x",
    });
    let typed = json!({ "schema": { "type": "int8", "optional": false }, "payload": 1 });
    let steps = |value: Value, bytes: String| {
        json!([
            ["input", [["t", value]], null],
            ["transforms.route", [["t_x", value]], null],
            ["converters", [["t_x", bytes]], null]
        ])
    };
    let expected = json!([
        steps(json!(1), typed.to_string()),
        steps(json!({ "a": 1.5 }), r#"{"schema":null,"payload":{"a":1.5}}"#.into())
    ]);
    assert_eq!(preview(&bed, config.clone(), json!([{ "value": typed }, { "value": { "a": 1.5 } }])), expected);

    let refused = |more: Value, records: Value, words| {
        let request = json!({ "config": merged(config.clone(), more), "records": records });
        bed.send("POST", "/ferrule/v1/preview", request).expect_error(400, words);
    };
    refused(json!({ "transforms.route.regex": "(" }), json!([]), "Invalid regex");
    refused(json!({ "value.converter": "Missing" }), json!([]), "Class Missing could not be found");
    refused(json!({}), json!([{ "valeu": 1 }]), "unknown field `valeu`");
    refused(json!({}), json!(vec![json!({}); 1001]), "at most 1000 records");
}
