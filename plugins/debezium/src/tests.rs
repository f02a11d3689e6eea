use ferrule_lib_events::optional;
use ferrule_sdk::prelude::*;
use ferrule_sdk::testing::{TestRecord, TransformTask, transform};

use crate::outbox::EventRouter;
use crate::router::{ByLogicalTable, Router};
use crate::unwrap::ExtractNewRecordState;

const LENIENT: (&str, &str) = ("errors.strict", "false");
const MERGING: [(&str, &str); 2] = [("topic.regex", "shard.*"), ("topic.replacement", "all")];

/// Each column is optional text whose default is `default`. With no columns, it is a truncate.
fn event(topic: &str, columns: &[(&str, Option<&str>)]) -> TestRecord {
    let text = || optional(Type::String).with_default(&"default".into()).unwrap();
    let row = || Schema::structure(columns.iter().map(|(name, _)| (*name, text()))).optional();
    let fields = [("before", row()), ("after", row()), ("op", text()), ("ts_ms", optional(Type::Int64))];
    let (after, op) = match columns {
        [] => (Value::Null, "t"),
        _ => (Value::Struct(columns.iter().map(|(_, value)| (*value).into()).collect()), "c"),
    };
    TestRecord {
        value_schema: Some(Schema::structure(fields).named("t.Envelope").into()),
        ..TestRecord::new(topic, Value::Struct(vec![Value::Null, after, op.into(), Value::Int64(1)]))
    }
}

fn outbox(settings: &[(&str, &str)], payload: Option<&str>) -> TestRecord {
    let row = [("id", Some("1")), ("aggregateid", None), ("aggregatetype", Some("a")), ("payload", payload)];
    transform::<EventRouter>(settings, event("t", &row)).unwrap().remove(0)
}

#[test]
fn unwrapping_keeps_a_null_unless_defaults_are_asked_for() {
    let first = |settings: &[(&str, &str)]| {
        let mut record = event("t", &[("kept", None), ("dropped", Some("x"))]);
        record.headers.push(("drop".into(), Value::Array(vec!["dropped".into()])));
        let Value::Struct(row) = transform::<ExtractNewRecordState>(settings, record).unwrap().remove(0).value else {
            panic!("it is no row")
        };
        row[0].clone()
    };
    for setting in [("delete.tombstone.handling.mode", "rewrite"), ("drop.fields.header.name", "drop")] {
        assert_eq!(first(&[setting]), Value::Null);
        assert_eq!(first(&[setting, ("replace.null.with.default", "true")]), "default".into());
    }
}

#[test]
fn an_added_field_never_gets_the_name_of_a_column() {
    let added = transform::<ExtractNewRecordState>(&[("add.fields", "op")], event("t", &[("__op", None)]));
    assert!(added.unwrap_err().message.contains("two fields named __op"));
    let placed = TransformTask::<EventRouter>::start(&[("table.fields.additional.placement", "id:envelope:payload")]);
    assert!(placed.is_err_and(|error| error.message.contains("two fields named payload")));
}

#[test]
fn a_truncate_is_neither_dropped_nor_applied_to_other_tables() {
    let unwrapped = |settings: &[(&str, &str)]| transform::<ExtractNewRecordState>(settings, event("t", &[]));
    assert!(unwrapped(&[]).unwrap_err().message.contains("skipped.operations=t"));
    assert_eq!(unwrapped(&[LENIENT]), Ok(Vec::new()));
    assert_eq!(unwrapped(&[("delete.tombstone.handling.mode", "drop")]), Ok(Vec::new()));
    let routed = |topic| transform::<Router<ByLogicalTable>>(&MERGING, event(topic, &[]));
    assert!(routed("shard1").unwrap_err().message.contains("would empty all the tables that share all"));
    assert_eq!(routed("other").unwrap()[0].topic, "other");
}

#[test]
fn two_tables_never_get_one_identifier() {
    let first_digit = [("key.field.regex", r"shard(\d).*"), ("key.field.replacement", "$1")];
    let mut task = TransformTask::<Router<ByLogicalTable>>::start(&[MERGING, first_digit].concat()).unwrap();
    let mut route = |topic| task.apply(event(topic, &[("id", Some("1"))]));
    assert!(route("shard1").is_ok() && route("shard2").is_ok());
    assert!(route("shard10").unwrap_err().message.contains("gives shard1 and shard10 one identifier"));
}

#[test]
fn the_outbox_keeps_a_null() {
    let kept = outbox(&[], None);
    assert_eq!([kept.key, kept.value], [Value::Null, Value::Null]);
    assert_eq!(outbox(&[LENIENT], None).value, "default".into());
}

#[test]
fn an_expanded_payload_loses_nothing_or_stays_text() {
    let settings = [("table.expand.json.payload", "true"), ("field.name.adjustment.mode", "avro")];
    let whole = r#"{"a": null, "b": [[], [1]], "c": 1.50, "d": "\\\":12345678901234567890123", "e": true, "f": -1e-7}"#;
    let lists = Value::Array(vec![Value::Array(Vec::new()), Value::Array(vec![Value::Int32(1)])]);
    let text = r#"\":12345678901234567890123"#;
    let members = vec![Value::Null, lists, Value::Float64(1.5), text.into(), true.into(), Value::Float64(-1e-7)];
    assert_eq!(outbox(&settings, Some(whole)).value, Value::Struct(members));
    let lossy = [
        r#"{"a": 18446744073709551617}"#,
        r#"{"a": [0.12345678901234567890]}"#,
        r#"{"a": 1e-400}"#,
        r#"{"a": {"b": 1, "b": 2}}"#,
        r#"{"a b": 1, "a-b": 2}"#,
    ];
    for payload in lossy {
        assert_eq!(outbox(&settings, Some(payload)).value, payload.into());
    }
}

#[test]
fn an_old_key_is_read_as_its_successor() {
    let refusal = |key, value| TransformTask::<EventRouter>::start(&[(key, value)]).err().map(|error| error.message);
    assert!(refusal("debezium.op.invalid.behavior", "other").unwrap().contains("table.op.invalid.behavior"));
    assert_eq!(refusal("debezium.op.invalid.behavior", "fatal"), None);
}
