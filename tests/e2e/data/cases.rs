//! Records, and the converters and transforms to run them through.

use crate::support::*;

pub struct Case {
    pub name: String,
    pub is_source: bool,
    pub config: Value,
    /// A sink's records have raw keys and values. A source's have JSON with schema envelopes.
    pub records: Vec<Value>,
    /// The id in `docs/compatibility.md` that explains why Ferrule's result differs.
    pub differs: Option<&'static str>,
}

fn case(name: &str, is_source: bool, config: Value, records: impl IntoIterator<Item = Value>) -> Case {
    let records =
        records.into_iter().map(|record| merged(json!({ "timestamp": 1_703_980_799_007i64 }), record)).collect();
    let json = json!({ "key.converter": "JsonConverter", "value.converter": "JsonConverter" });
    let name = format!("{}-{name}", if is_source { "source" } else { "sink" });
    Case { name, is_source, config: merged(json, config), records, differs: None }
}

fn values<V: Into<Value>>(values: impl IntoIterator<Item = V>) -> Vec<Value> {
    values.into_iter().map(|value| json!({ "value": value.into() })).collect()
}

fn typed(schema: Value, payload: Value) -> Value {
    json!({ "schema": if schema.is_string() { json!({ "type": schema }) } else { schema }, "payload": payload })
}

fn bare(payload: Value) -> Value {
    typed(NONE, payload)
}

fn logical(name: &str, base: &str) -> Value {
    let schema = json!({ "type": base, "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1 });
    if name == "Decimal" { merged(schema, json!({ "parameters": { "scale": "2" } })) } else { schema }
}

fn order_schema() -> Value {
    let field = |name: &str, schema: Value| merged(schema, json!({ "field": name }));
    let city = json!({ "type": "string", "default": "Oslo", "field": "city" });
    json!({ "type": "struct", "name": "Order", "version": 3, "doc": "An \"order\"", "optional": true, "fields": [
        field("id", json!({ "type": "int64" })),
        field("note", json!({ "type": "string", "optional": true, "default": "7" })),
        field("price", json!({ "type": "double", "optional": true })),
        field("total", logical("Decimal", "bytes")),
        field("at", logical("Timestamp", "int64")),
        field("day", logical("Date", "int32")),
        field("tags", json!({ "type": "array", "items": { "type": "string" } })),
        field("to", json!({ "type": "struct", "optional": true, "fields": [city, { "type": "int16", "field": "zip" }] })),
    ] })
}

/// Covers records with and without a schema, nulls and defaults, a tombstone, a typed null, and values without fields.
fn orders() -> Vec<Value> {
    let full = json!({
        "id": 300, "note": "12", "price": 1e10, "total": "BNI=", "at": 1_700_000_000_123i64, "day": 19_000,
        "tags": ["a", "b"], "to": { "city": "Bø", "zip": 3800 },
    });
    let sparse = json!({ "id": -1, "note": null, "total": "/w==", "at": 5, "day": 0, "tags": [], "to": null });
    let [with, without] =
        [order_schema(), NONE].map(|schema| [&full, &sparse].map(|order| typed(schema.clone(), order.clone())));
    let others = [
        NONE,
        typed(order_schema(), NONE),
        bare(json!("42")),
        typed(json!("int64"), json!(1_700_000_000)),
        bare(json!({})),
    ];
    let mut records = values(with.into_iter().chain(without).chain(others));
    records[0]["key"] = records[0]["value"].clone();
    records[2]["key"] = records[2]["value"].clone();
    records
}

/// Returns the config of one transform with the alias `t`.
fn transform(class: &str, settings: Value) -> Value {
    let settings = merged(json!({ "type": format!("org.apache.kafka.connect.transforms.{class}") }), settings);
    let prefixed =
        settings.as_object().unwrap().iter().map(|(key, value)| (format!("transforms.t.{key}"), value.clone()));
    merged(json!({ "transforms": "t", "value.converter.replace.null.with.default": false }), prefixed.collect())
}

fn transforms() -> Vec<Case> {
    let keep_nulls = |settings| merged(settings, json!({ "replace.null.with.default": false }));
    let inserted = json!({ "topic.field": "t!", "partition.field": "p", "timestamp.field": "ts?", "static.field": "s", "static.value": "1" });
    let pattern = "G yyyy yy YYYY MMMM MMM MM w W D d F EEEE E u a H k K h mm ss S SSSSS z Z XXX 'o''clock'";
    let table = [
        ("Cast$Value", json!({ "spec": "id:int8, note:int32, price:int32, at:string, day:int64, missing:string" })),
        ("Cast$Value", keep_nulls(json!({ "spec": "id:boolean,note:FLOAT32,price:string,total:float64,day:string" }))),
        ("Cast$Value", json!({ "spec": "int16" })),
        ("Cast$Key", json!({ "spec": "id:string" })),
        ("ExtractField$Value", json!({ "field": "note" })),
        ("ExtractField$Value", keep_nulls(json!({ "field": "`to`.city", "field.syntax.version": "V2" }))),
        ("ExtractField$Key", json!({ "field": "missing" })),
        ("Flatten$Value", json!({ "delimiter": "_" })),
        ("HoistField$Value", json!({ "field": "wrapped" })),
        ("InsertField$Value", inserted),
        ("InsertField$Value", keep_nulls(json!({ "offset.field": "o!" }))),
        ("InsertField$Value", json!({ "static.field": "id", "static.value": "twice" })),
        ("MaskField$Value", json!({ "fields": "id,note,price,at,tags,missing" })),
        ("MaskField$Value", keep_nulls(json!({ "fields": "id,note,price", "replacement": "9.5" }))),
        ("MaskField$Value", json!({ "fields": "to" })),
        ("ReplaceField$Value", json!({ "exclude": "total,tags", "renames": "id:order_id,to:address" })),
        ("ReplaceField$Value", keep_nulls(json!({ "include": "id,note,day", "exclude": "day" }))),
        ("SetSchemaMetadata$Value", json!({ "schema.name": "Renamed", "schema.version": 9 })),
        ("TimestampConverter$Value", json!({ "field": "at", "target.type": "string", "format": pattern })),
        (
            "TimestampConverter$Value",
            json!({ "field": "day", "target.type": "unix", "unix.precision": "microseconds" }),
        ),
        ("TimestampConverter$Value", json!({ "field": "id", "target.type": "Time", "unix.precision": "seconds" })),
        ("TimestampConverter$Value", json!({ "target.type": "Date", "unix.precision": "seconds", "format": "yyyy" })),
        ("ValueToKey", json!({ "fields": "note,id,day" })),
        ("ValueToKey", json!({ "fields": "missing" })),
        (
            "HeaderFrom$Value",
            json!({ "fields": "id,note,to,at,total,tags", "headers": "a,b,c,d,e,a", "operation": "move" }),
        ),
        ("HeaderFrom$Key", json!({ "fields": "missing", "headers": "h", "operation": "copy" })),
        ("InsertHeader", json!({ "header": "h", "value.literal": "007" })),
        ("RegexRouter", json!({ "regex": "(.*?)-(?<rest>.+?)", "replacement": r"$1_x.${rest}\_$20" })),
        ("TimestampRouter", json!({ "timestamp.format": "YYYY-ww_yyyyMMdd" })),
    ];
    let both = table.into_iter().enumerate().flat_map(|(index, (class, settings))| {
        let name = format!("{index}-{}", class.replace('$', "-"));
        let config = transform(class, settings);
        [true, false].map(|is_source| case(&name, is_source, config.clone(), orders()))
    });
    let mut cases: Vec<_> = both.collect();

    let with_header =
        || [json!({ "value": bare(json!(1)), "headers": { "drop": "1", "keep": "2" } })].into_iter().chain(orders());
    cases.push(case("DropHeaders", false, transform("DropHeaders", json!({ "headers": "drop" })), with_header()));
    let predicates = [
        ("RecordIsTombstone", json!({}), false),
        ("HasHeaderKey", json!({ "name": "keep" }), true),
        ("TopicNameMatches", json!({ "pattern": "case" }), false),
    ];
    for (class, settings, negate) in predicates {
        let settings =
            merged(settings, json!({ "type": format!("org.apache.kafka.connect.transforms.predicates.{class}") }));
        let prefixed =
            settings.as_object().unwrap().iter().map(|(key, value)| (format!("predicates.p.{key}"), value.clone()));
        let filter =
            merged(transform("Filter", json!({ "predicate": "p", "negate": negate })), json!({ "predicates": "p" }));
        cases.push(case(class, false, merged(filter, prefixed.collect()), with_header()));
    }
    let dates = [
        (
            "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
            vec!["2024-02-30T25:00:00.123456+02:00 more", "0001-01-01T00:00:00.0Z", "2024-01-01"],
        ),
        ("yyyyMMddHHmm", vec!["202402291230", "2024"]),
        (
            "EEE, d MMM yy h:mm a z",
            vec!["Tue, 3 june 99 12:05 AM PST", "Monday, 1 Jan 2024 1:00 pm GMT+01:30", "Mon, 1 Jan 24 1:00 PM -0800"],
        ),
        ("YYYY-MM-dd", vec!["2024-06-15"]),
    ];
    for (index, (format, texts)) in dates.into_iter().enumerate() {
        let config = transform("TimestampConverter$Value", json!({ "target.type": "unix", "format": format }));
        cases.push(case(
            &format!("parse-{index}"),
            false,
            config,
            values(texts.into_iter().map(|text| bare(text.into()))),
        ));
    }
    let masked = case("mask-decimal", true, transform("MaskField$Value", json!({ "fields": "total" })), orders());
    cases.push(Case { differs: Some("decimal-scale"), ..masked });
    cases
}

fn converters() -> Vec<Case> {
    let map = |keys: &str| json!({ "type": "map", "keys": { "type": keys }, "values": { "type": "float", "optional": true } });
    let scalars = || {
        values([
            typed(json!("int16"), json!(-2)),
            typed(json!("int32"), json!(1)),
            typed(json!("int64"), json!(i64::MAX)),
            typed(json!("float"), json!(0.1)),
            typed(json!("double"), json!(1e-4)),
            typed(json!("boolean"), json!(true)),
            typed(json!("string"), json!("\"\\/\n\u{1}\u{7f}é€😀")),
            typed(json!({ "type": "string", "optional": true }), NONE),
            typed(map("string"), json!({ "zebra": 1, "apple": null, "mango": 12_345_678.0 })),
            typed(map("int8"), json!([[1, 0.5]])),
            typed(logical("Time", "int32"), json!(3_600_001)),
            bare(json!([1, 2.0, "x", null, { "b": 1, "a": [] }])),
        ])
    };
    let all = || scalars().into_iter().chain(orders());
    let binary = || values([typed(json!("bytes"), json!("/wAB"))]);
    let with = |class: &str, options: Value| {
        let options =
            options.as_object().unwrap().iter().map(|(key, value)| (format!("value.converter.{key}"), value.clone()));
        merged(json!({ "value.converter": format!("{class}Converter") }), options.collect())
    };
    let lenient = [
        r#"{"schema":{"type":"int8"},"payload":300}"#,
        r#"{"schema":{"type":"int32"},"payload":"text"}"#,
        r#"{"schema":{"type":"int32"},"payload":1e10}"#,
        r#"{"schema":{"type":"boolean"},"payload":1}"#,
        r#"{"schema":{"type":"string","optional":true},"payload":1}"#,
        r#"{"schema":{"type":"string"},"payload":null}"#,
        r#"{"schema":{"type":"bytes"},"payload":"not base64"}"#,
        r#"{"schema":{"type":"other"},"payload":1}"#,
        r#"{"schema":null,"payload":1,"more":2}"#,
        r#"{"payload":1}"#,
        "",
    ];
    let plain = [
        "007",
        "1.50 more",
        "-0.0",
        "12345678901234567890",
        r#"{"a":1,"b":2,"a":3}"#,
        r#""\ud83d\ude00""#,
        "",
        " ",
        "{",
        "nul",
        "12:30",
        "[1,]",
    ];
    let raw = || {
        values([
            json!([0, 1]),
            json!([63, 128, 0, 0]),
            json!([64, 9, 0, 0, 0, 0, 0, 1]),
            json!([1]),
            json!([195, 40, 2]),
            json!(""),
            NONE,
        ])
    };
    let guesses = [
        "",
        "text",
        "null",
        "true",
        "007",
        "1.0",
        "1.5",
        "70000",
        "1e40",
        "12345678901234567890",
        "12:30",
        "2024-02-29",
        "01:02:03.004Z",
        "2024-02-29T01:02:03.004Z",
        "[1, 300]",
        r#"["a", 1, null]"#,
        r#"{"a": 1.5, "b": 2}"#,
        "[1,",
        "\"quoted\"",
        "1 apple",
    ];
    let as_headers = all().chain(binary()).map(|record| json!({ "headers": { "h": record["value"] } }));
    let mut cases = vec![
        case("json", true, json!({}), all().chain(binary())),
        case("json-bare", true, with("Json", json!({ "schemas.enable": false, "decimal.format": "numeric" })), all()),
        case("json", false, json!({}), all().chain(binary()).chain(values(lenient))),
        case("json-bare", false, with("Json", json!({ "schemas.enable": false })), values(plain)),
        case("json-fixed", false, with("Json", json!({ "schema.content": map("string").to_string() })), values(plain)),
        case("header", true, json!({}), as_headers),
        case("header", false, json!({}), guesses.map(|text| json!({ "headers": { "h": text } }))),
    ];
    for (name, options) in [("String", json!({})), ("String", json!({ "converter.encoding": "ISO-8859-1" }))] {
        let config = with(name, options);
        cases.extend([
            case(&format!("text-{}", cases.len()), true, config.clone(), all()),
            case(&format!("text-{}", cases.len()), false, config, raw()),
        ]);
    }
    for name in ["ByteArray", "Boolean", "Short", "Integer", "Long", "Float", "Double"] {
        cases.extend([
            case(name, true, with(name, json!({})), all().chain(binary())),
            case(name, false, with(name, json!({})), raw()),
        ]);
    }
    cases
}

pub fn cases() -> Vec<Case> {
    converters().into_iter().chain(transforms()).collect()
}
