//! Every Connect type through the `Values` transform of `sdk/*/tests/probe.*`.

use crate::support::*;

fn logical(ty: &str, name: &str) -> Value {
    json!({ "type": ty, "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1 })
}

fn decimal(scale: &str) -> Value {
    merged(logical("bytes", "Decimal"), json!({ "parameters": { "scale": scale } }))
}

fn map(keys: Value, values: Value) -> Value {
    json!({ "type": "map", "keys": keys, "values": values })
}

fn typed(schema: &Value, payload: &Value) -> Value {
    json!({ "schema": schema, "payload": payload })
}

/// Each case is a schema, a payload for JsonConverter, and the JSON that an SDK writes for the decoded value.
fn cases(language: &str) -> Vec<(Value, Value, &'static str)> {
    let of = |ty: &str| json!({ "type": ty });
    let point = json!({ "type": "struct", "fields": [{ "field": "__proto__", "type": "int8" }] });
    let spelled = |python, js| if language == "python" { python } else { js };
    vec![
        (of("boolean"), json!(true), "true"),
        (of("int8"), json!(-128), "-128"),
        (of("int16"), json!(32767), "32767"),
        (of("int32"), json!(i32::MIN), "-2147483648"),
        (of("int64"), json!(i64::MAX), "9223372036854775807"),
        (merged(of("int64"), json!({ "default": i64::MIN + 1 })), json!(-9007199254740993i64), "-9007199254740993"),
        (of("float"), json!(0.1), "0.10000000149011612"),
        (of("double"), json!(2.0), spelled("2.0", "2")),
        (of("string"), json!("\u{feff}\u{e9}\u{1f980}"), "\"\u{feff}\u{e9}\u{1f980}\""),
        (of("bytes"), json!("AP8="), "\"AP8=\""),
        (json!({ "type": "string", "optional": true, "doc": "A null" }), NONE, "null"),
        (decimal("2"), json!("/2o="), "-1.50"),
        (decimal("3"), json!("AQAAAAAAAAAAAAAAAAAAAAE="), "340282366920938463463374607431768211.457"),
        (logical("int32", "Date"), json!(-1), "\"1969-12-31\""),
        (logical("int32", "Time"), json!(86_399_999), spelled("\"23:59:59.999000\"", "\"23:59:59.999\"")),
        (
            logical("int64", "Timestamp"),
            json!(-1),
            spelled("\"1969-12-31T23:59:59.999000+00:00\"", "\"1969-12-31T23:59:59.999Z\""),
        ),
        (logical("int64", "Timestamp"), json!(i64::MAX), "9223372036854775807"),
        (json!({ "type": "array", "items": decimal("1") }), json!(["AQ==", "/w=="]), "[0.1,-0.1]"),
        (map(of("string"), of("int64")), json!({ "a": 1 }), r#"{"a":1}"#),
        (map(of("int32"), of("string")), json!([[2, "b"], [1, "a"]]), r#"[[2,"b"],[1,"a"]]"#),
        (map(point.clone(), of("boolean")), json!([[{ "__proto__": 1 }, false]]), r#"[[{"__proto__":1},false]]"#),
        (point, json!({ "__proto__": 7 }), r#"{"__proto__":7}"#),
    ]
}

/// Returns one struct with a field for each case.
fn all_types(language: &str) -> Value {
    let cases = cases(language).into_iter().enumerate();
    let (fields, payload): (Vec<_>, serde_json::Map<_, _>) = cases
        .map(|(at, (schema, payload, _))| {
            (merged(schema, json!({ "field": format!("f{at}") })), (format!("f{at}"), payload))
        })
        .unzip();
    let schema = json!({ "type": "struct", "name": "All", "version": 3, "parameters": { "p": "q" }, "fields": fields });
    typed(&schema, &payload.into())
}

/// Returns each sample's step before the plugin, which gives `single` a narrow type, and the plugin's step.
fn preview(worker: &Worker, language: &str, action: &str, samples: &[Value]) -> Vec<(Value, Value)> {
    let config = json!({
        "transforms": "cast,probe",
        "transforms.cast.type": "org.apache.kafka.connect.transforms.Cast$Value",
        "transforms.cast.spec": "single:float32,tiny:int8",
        "transforms.cast.predicate": "narrow",
        "predicates": "narrow",
        "predicates.narrow.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        "predicates.narrow.pattern": "narrow",
        "transforms.probe.type": format!("{language}.Values"),
        "transforms.probe.action": action,
    });
    let answer = worker.send("POST", "/ferrule/v1/preview", json!({ "config": config, "records": samples }));
    let records = answer.expect(200)["records"].as_array().unwrap().clone();
    assert_eq!(records.len(), samples.len());
    records.iter().map(|record| (record["steps"][1]["records"][0].clone(), record["steps"][2].clone())).collect()
}

fn without_schema() -> Value {
    let value = json!({ "single": 0.1, "tiny": 3, "whole": [1.0, 1, -0.0], "wide": i64::MIN, "none": null });
    json!({ "topic": "narrow", "value": value })
}

pub fn cross_unchanged(worker: &Worker, language: &str) {
    let everywhere = |datum: Value| {
        let headers = json!([{ "key": "h\u{e9}", "value": datum }, { "key": "h\u{e9}" }]);
        json!({ "key": datum, "value": datum, "headers": headers, "partition": 3, "timestamp": 1_798_000_000_123u64 })
    };
    let mut samples = vec![without_schema(), json!({ "key": "a tombstone" }), everywhere(all_types(language))];
    samples.extend(cases(language).iter().map(|(schema, payload, _)| everywhere(typed(schema, payload))));
    for (input, step) in preview(worker, language, "rewrite", &samples) {
        // They are compared as text, which distinguishes 0.0 from -0.0.
        assert_eq!(step["records"].to_string(), json!([input, input]).to_string(), "{language}: {step}");
    }

    let samples = [json!({ "value": all_types(language) }), without_schema(), json!({ "value": "text" }), json!({})];
    let [with, without, text, tombstone] = preview(worker, language, "extend", &samples).try_into().unwrap();
    for (input, step) in [with, without] {
        let mut extended = input.clone();
        extended["value"]["added"] = "yes".into();
        if let Some(fields) = extended.pointer_mut("/value_schema/fields").and_then(Value::as_array_mut) {
            fields.push(json!({ "type": "string", "optional": false, "field": "added" }));
        }
        assert_eq!(step["records"], json!([input, extended]), "{language}: {step}");
    }
    assert!(text.1["records"] == json!([]) && text.1["error"].to_string().contains("it has no fields"), "{}", text.1);
    assert_eq!((&tombstone.1["records"], &tombstone.1["error"]), (&json!([]), &NONE));
}

/// A round trip alone would not show a mistake that decoding and encoding share.
pub fn are_plain(worker: &Worker, language: &str) {
    let cases = cases(language);
    let samples = Vec::from_iter(cases.iter().map(|(schema, payload, _)| json!({ "value": typed(schema, payload) })));
    for ((schema, _, shown), (_, step)) in cases.iter().zip(preview(worker, language, "show", &samples)) {
        assert_eq!(step["records"][0]["value"], *shown, "{language}: {schema}: {step}");
    }

    let made = preview(worker, language, "make", &[json!({})]).remove(0).1["records"][0].take();
    let expected = json!({
        "long": i64::MIN, "price": -1.5, "day": -1, "time": 1000, "at": 86_400_000, "counts": [[1, [2.0, null]]],
    });
    assert_eq!((&made["value"], &made["value_schema"]["name"]), (&expected, &json!("Made")), "{language}");
}
