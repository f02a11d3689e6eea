use ferrule_model::Value;

use super::*;

const WITH_DEFAULT: &str = r#""type":"string","optional":true,"default":"active""#;

fn through_json(message: &str, strict: bool) -> Result<String, String> {
    write_json(&read_json(message, "", strict)?, "")
}

#[test]
fn a_null_stays_null_unless_its_default_is_asked_for() {
    let message = row(WITH_DEFAULT, "null");
    let asked = "replace.null.with.default=true";
    assert_eq!(through_json(&message, true).unwrap(), r#"{"f":null}"#);
    assert_eq!(write_json(&read_json(&message, asked, true).unwrap(), "").unwrap(), r#"{"f":"active"}"#);
    assert_eq!(write_json(&read_json(&message, "", true).unwrap(), asked).unwrap(), r#"{"f":"active"}"#);

    let required = row(r#""type":"int8","default":7"#, "null");
    assert_refused(through_json(&required, true), "replace.null.with.default=true");
    assert_eq!(through_json(&required.replace(r#""f":null"#, ""), true).unwrap(), r#"{"f":7}"#);
}

#[test]
fn json_that_its_schema_cannot_hold_is_a_bad_record_that_names_the_field() {
    let cases = [
        ("int8", "300", "44"),
        ("int32", r#""42""#, "0"),
        ("int32", "1.9", "1"),
        ("int64", "18446744073709551617", "1"),
        ("float", "1e300", r#""Infinity""#),
        ("float", "1e-60", "0.0"),
        ("float", "16777217", "1.6777216E7"),
        ("double", "9007199254740993", "9.007199254740992E15"),
        ("double", "0.12345678901234567890123", "0.12345678901234568"),
        ("double", r#""4.5""#, "0.0"),
        ("boolean", r#""true""#, "false"),
        ("string", "4711", "null"),
        ("string", r#""a\ud83d""#, r#""a?""#),
    ];
    for (ty, value, as_in_connect) in cases {
        let message = row(&format!(r#""type":"{ty}","optional":true"#), value);
        let error = assert_refused(through_json(&message, true), "errors.strict=false");
        assert!(error.starts_with("field 'f': ") && !error.contains(value), "{error}");
        assert_eq!(through_json(&message, false).unwrap(), format!(r#"{{"f":{as_in_connect}}}"#));
    }
    assert_refused(through_json(&row(r#""type":"int8","default":300"#, "1"), true), "its default");
}

#[test]
fn json_from_which_something_would_be_dropped_is_a_bad_record() {
    let cases = [
        (row(r#""type":"int8""#, r#"1,"extra":2"#), "the schema lacks the member 'extra'"),
        (row(r#""type":"int8""#, r#"1,"f":2"#), "the member 'f' twice"),
        (row(r#""type":"map","keys":{"type":"string"},"values":{"type":"int8"}"#, r#"{"k":1,"k":2}"#), "a key twice"),
        (r#"{"in":{"a":1,"\u0061":2}}"#.into(), "field 'in': an object has the member 'a' twice"),
        (r#"{"\ud83d":1}"#.into(), "half of a surrogate pair"),
        (r#"{"a":1}{"a":2}"#.into(), "text follows"),
        (r#"{"schema":null,"payload":1} 2"#.into(), "text follows"),
        (r#"{"schema":null,"payload":1,"payload":2}"#.into(), "a member twice"),
        (String::new(), "would be taken for a tombstone"),
    ];
    for (message, words) in cases {
        assert_refused(read_json(&message, "", true), words);
        let options = format!("schemas.enable={}", message.starts_with(r#"{"schema""#));
        assert_eq!(
            converters("Json", &options, false).convert(Direction::FromTopic, &three_records(&message)).altered,
            3
        );
    }
}

#[test]
fn numbers_pass_through_json_exactly() {
    for number in ["18446744073709551617", "-9223372036854775809", "0.12345678901234567890", "1E+400", "1.5", "-0.0"] {
        let message = format!(r#"{{"n":[{number}]}}"#);
        assert_eq!(through_json(&message, true).unwrap(), message);
    }
    for number in [r#""NaN""#, r#""Infinity""#, r#""-Infinity""#, "-0.0", "0.1"] {
        for ty in [r#""type":"float""#, r#""type":"double""#] {
            assert_eq!(through_json(&row(ty, number), true).unwrap(), format!(r#"{{"f":{number}}}"#));
        }
    }
    assert_eq!(through_json(&row(r#""type":"float""#, "0.10000000149011612"), true).unwrap(), r#"{"f":0.1}"#);
    assert_eq!(through_json(&row(r#""type":"int8""#, "1.0"), true).unwrap(), r#"{"f":1}"#);
}

#[test]
fn text_outside_its_character_set_is_a_bad_record() {
    let read = |options, strict| {
        outcome(converters("String", options, strict).convert(Direction::FromTopic, &three_records(b"caf\xe9")))
    };
    assert_refused(read("", true), "converter.encoding");
    assert_eq!(same_value(&read("", false).unwrap()), "caf\u{fffd}");
    let text = read("converter.encoding=ISO-8859-1", true).unwrap();
    assert_eq!(same_value(&text), "café");
    let mut ascii = converters("String", "converter.encoding=US-ASCII", true);
    assert_refused(outcome(ascii.convert(Direction::ToTopic, &text)), "converter.encoding lacks");
}

#[test]
fn a_timestamp_as_text_keeps_its_milliseconds() {
    let message = row(r#""type":"int64","name":"org.apache.kafka.connect.data.Timestamp""#, "1500");
    let written = converters("String", "", true).convert(Direction::ToTopic, &read_json(&message, "", true).unwrap());
    assert_eq!(same_value(&written.batch), "Struct{f=Thu Jan 01 00:00:01.500 UTC 1970}");
}

fn with_header(name: &[u8], value: Datum<'_>) -> Batch {
    let mut batch = Batch::default();
    let value = batch.add_datum(value);
    batch.push("t", Default::default(), Default::default());
    batch.push_header(name, value);
    batch
}

fn header(batch: &Batch) -> Datum<'_> {
    batch.record(0).headers().next().unwrap().1
}

#[test]
fn a_header_gets_a_type_only_if_that_loses_nothing() {
    let read = |name: &[u8], bytes: &[u8]| {
        converters("String", "", true).convert(Direction::FromTopic, &with_header(name, Datum::bytes(bytes)))
    };
    let value = |bytes: &[u8]| header(&read(b"h", bytes).batch).to_value().unwrap();
    let texts =
        ["007", "+1", "1.0", "1.10", "0.123456789012", "1e3", "12:30", "1,2", "null", " true", "2024-02-31", "[1]x"];
    for text in texts {
        assert_eq!(value(text.as_bytes()), Value::from(text));
    }
    assert_eq!(value(b"70000"), Value::Int32(70_000));
    assert_eq!(value(b"true"), Value::Boolean(true));
    assert_eq!(value(b"1960-01-01"), Value::Date(-3653));
    assert_eq!(value(b"\0\xff"), Value::Bytes(vec![0, 0xff]));
    assert!(read(b"\xff", b"1").failures[0].message.contains("name is not UTF-8"));
}

#[test]
fn a_header_is_written_with_its_nulls_and_its_date() {
    let timestamp = r#""type":"int64","name":"org.apache.kafka.connect.data.Timestamp""#;
    let cases =
        [(row(WITH_DEFAULT, "null"), r#"{"f":null}"#), (row(timestamp, "-1"), r#"{"f":1969-12-31T23:59:59.999Z}"#)];
    for (message, expected) in cases {
        let batch = with_header(b"h", read_json(&message, "", true).unwrap().record(0).value());
        let written = converters("String", "", true).convert(Direction::ToTopic, &batch);
        assert_eq!(header(&written.batch).bytes, expected.as_bytes());
    }
}
