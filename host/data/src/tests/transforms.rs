use super::*;
use crate::transforms::{StandardTransforms, TRANSFORMS};

fn apply(class: &str, options: &str, message: &str, strict: bool) -> Result<Batch, String> {
    let class = TRANSFORMS.iter().find(|known| known.name.trim_end_matches("$Value").ends_with(&format!(".{class}")));
    let mut chain = StandardTransforms::default();
    chain.push(class.unwrap().configure(settings(options), None).unwrap());
    outcome(chain.apply(&read_json(message, "", true)?, strict, |_| None))
}

fn transformed(class: &str, options: &str, message: &str) -> Result<String, String> {
    write_json(&apply(class, options, message, true)?, "")
}

fn plain(value: &str) -> String {
    format!(r#"{{"f":{value}}}"#)
}

#[test]
fn every_transform_keeps_a_null_unless_its_default_is_asked_for() {
    let message = row(r#""type":"int64","optional":true,"default":4711"#, "null");
    let cases = [
        ("Cast", "spec=f:string"),
        ("ExtractField", "field=f"),
        ("Flatten", ""),
        ("HeaderFrom", "fields=f;headers=h;operation=copy"),
        ("InsertField", "static.field=s;static.value=x"),
        ("MaskField", "fields=f;replacement=4711"),
        ("ReplaceField", "renames=f:g"),
        ("SetSchemaMetadata", "schema.name=n"),
        ("TimestampConverter", "field=f;target.type=unix"),
        ("ValueToKey", "fields=f"),
    ];
    for (class, options) in cases {
        let has_default = |options: &str| {
            let batch = apply(class, options, &message, true).unwrap();
            let record = batch.record(0);
            let mut parts = [record.key(), record.value()].into_iter().chain(record.headers().map(|(_, value)| value));
            parts.any(|part| format!("{:?}", part.to_value().unwrap()).contains("4711"))
        };
        assert!(!has_default(options), "{class}");
        assert!(has_default(&format!("{options};replace.null.with.default=true")), "{class}");
    }
}

#[test]
fn a_cast_keeps_the_value_or_is_a_bad_record() {
    let refused = [
        ("1e30", "int64"),
        ("300", "int8"),
        ("3e9", "int32"),
        ("18446744073709551617", "int64"),
        ("18446744073709551617", "float64"),
        ("9007199254740993", "float64"),
        (r#""9007199254740993""#, "float64"),
        ("16777217", "float32"),
        ("1e300", "float32"),
        ("1e-300", "float32"),
        (r#""1e999""#, "float64"),
        (r#""yes""#, "boolean"),
        ("0.5", "boolean"),
    ];
    for (value, ty) in refused {
        let spec = format!("spec=f:{ty}");
        let error = assert_refused(transformed("Cast", &spec, &plain(value)), "cannot hold the value");
        assert!(error.starts_with("field 'f': ") && !error.contains(value), "{error}");
        assert!(apply("Cast", &spec, &plain(value), false).is_ok());
    }
    assert_refused(transformed("Cast", "spec=f:int32", &row(r#""type":"double""#, r#""NaN""#)), "cannot hold");
    let kept = [
        ("-1.9", "int8", "-1"),
        ("0.1234567890123", "float32", "0.12345679"),
        ("1.00000000000000000001", "int8", "1"),
        (r#""1e30""#, "float32", "1.0E30"),
        (r#""0""#, "float64", "0.0"),
        (r#""FALSE""#, "boolean", "false"),
        ("1", "boolean", "true"),
        ("18446744073709551617", "string", r#""18446744073709551617""#),
    ];
    for (value, ty, expected) in kept {
        assert_eq!(transformed("Cast", &format!("spec=f:{ty}"), &plain(value)).unwrap(), plain(expected));
    }
    let date = r#""type":"int32","name":"org.apache.kafka.connect.data.Date""#;
    for (days, expected) in [("0", r#""1970-01-01""#), ("-719162", r#""0001-01-01""#), ("-719893", r#""-0001-01-01""#)]
    {
        assert_eq!(transformed("Cast", "spec=f:string", &row(date, days)).unwrap(), plain(expected));
    }
}

#[test]
fn a_timestamp_is_a_real_one_or_a_bad_record() {
    let parse = |format: &str, text: &str| {
        let options = format!("field=f;target.type=unix;unix.precision=microseconds;format={format}");
        transformed("TimestampConverter", &options, &plain(&format!("\"{text}\"")))
    };
    let refused = [
        ("yyyy-MM-dd", "2024-02-31"),
        ("yyyy-MM-dd", "31-12-2024"),
        ("yyyy-MM-dd", "01-02-03"),
        ("yyyy-MM-dd", "0000-00-00"),
        ("yyyy-MM-dd", "2024-01-01 10:00"),
        ("yyyy-MM-dd'T'HH:mm", "2024-01-01T10:00+02:00"),
        ("YYYY-MM-dd", "2024-06-15"),
        ("HH:mm", "25:00"),
        ("hh:mm", "13:00"),
        ("EEE yyyy-MM-dd", "Tue 2024-01-01"),
    ];
    for (format, text) in refused {
        assert!(!assert_refused(parse(format, text), "field 'f': the text is no real date").contains(text));
    }
    let kept = [
        ("yyyy-MM-dd", "0001-01-01", "-62135596800000000"),
        ("yyyyMMdd", "19720229", "68169600000000"),
        ("ss.SSS", "01.5", "1500000"),
        ("ss.SSSSSS", "01.123456", "1123456"),
        ("yyyy-MM-dd HH:mmXXX", "1970-01-01 00:30+01:00", "-1800000000"),
        ("EEE h:mm a, d MMM yyyy", "Thu 1:00 PM, 1 Jan 1970", "46800000000"),
    ];
    for (format, text, expected) in kept {
        assert_eq!(parse(format, text).unwrap(), plain(expected), "{text}");
    }
    let from_unix =
        |options: &str, count| transformed("TimestampConverter", &format!("field=f;{options}"), &plain(count));
    let as_text = "unix.precision=microseconds;target.type=string;format=yyyy ss.SSSSSS";
    assert_eq!(from_unix(as_text, "-1").unwrap(), plain(r#""1969 59.999999""#));
    assert_refused(from_unix("unix.precision=seconds;target.type=unix", "9223372036854775807"), "unix.precision");
}

#[test]
fn two_fields_never_become_one() {
    let cases = [
        ("Flatten", "", r#"{"a.b":1,"a":{"b":2}}"#, "a.b"),
        ("Flatten", "delimiter=_", r#"{"a":{"b_c":1},"a_b":{"c":2}}"#, "a_b_c"),
        ("ReplaceField", "renames=a:b", r#"{"a":1,"b":2}"#, "b"),
        ("ReplaceField", "renames=a:c,b:c", r#"{"a":1,"b":2}"#, "c"),
        ("InsertField", "topic.field=a", r#"{"a":1}"#, "a"),
    ];
    for (class, options, message, name) in cases {
        assert_refused(transformed(class, options, message), &format!("two fields named '{name}'"));
        assert!(apply(class, options, message, false).is_ok());
    }
    assert_eq!(transformed("ReplaceField", "renames=a:b,b:a", r#"{"a":1,"b":2}"#).unwrap(), r#"{"a":2,"b":1}"#);
    assert_eq!(transformed("Flatten", "", r#"{"":{"a":1},"a":{}}"#).unwrap(), r#"{".a":1,"a":{}}"#);
}

#[test]
fn a_missing_field_is_not_made_null() {
    assert_refused(transformed("ExtractField", "field=g", &plain("1")), "no field 'g'");
    assert_refused(transformed("ValueToKey", "fields=g", &plain("1")), "no field 'g'");
    for (class, options) in [("Cast", "spec=g:int8"), ("MaskField", "fields=g,f.g")] {
        assert_eq!(transformed(class, options, &plain("1")).unwrap(), plain("1"));
    }
}

#[test]
fn a_field_to_hide_does_not_pass_under_a_nearly_right_name() {
    let nested = r#"{"ssn":"1"}"#;
    let typed = row(r#""type":"struct","fields":[{"field":"ssn","type":"string"}]"#, nested);
    for message in [typed, plain(nested)] {
        for (class, key) in [("MaskField", "fields"), ("ReplaceField", "exclude")] {
            assert_refused(transformed(class, &format!("{key}=F"), &message), "letter case");
            assert_refused(transformed(class, &format!("{key}=f.ssn"), &message), "field.syntax.version=V2");
            assert!(
                !transformed(class, &format!("{key}=f.ssn;field.syntax.version=V2"), &message).unwrap().contains('1')
            );
        }
    }
    let small = row(r#""type":"int8""#, "1");
    assert_refused(transformed("MaskField", "fields=f;replacement=999", &small), "cannot hold the replacement");
}
