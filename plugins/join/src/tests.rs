use std::collections::BTreeMap;

use ferrule_sdk::model::json::{Document, ValueReader, Writer, parse_schema};
use ferrule_sdk::model::{DataError, ErrorKind};
use ferrule_sdk::testing::{TestRecord, TransformTask, counter};

use super::*;

type Task = TransformTask<LookupJoin>;

fn start(more: &[(&str, &str)]) -> Task {
    let own = [
        ("dimension.topic", "d"),
        ("dimension.connector", "c"),
        ("dimension.key", "id"),
        ("fact.key", "ref"),
        ("join.fields", "name"),
    ];
    Task::start(&[&own, more].concat()).unwrap()
}

fn value(json: &Json, schema: Option<&SchemaRef>) -> Result<Value, DataError> {
    let text = json.to_string();
    let mut document = Document::default();
    let mut packed = Vec::new();
    ValueReader::exact().read(document.parse(&text)?.unwrap(), schema.map(|schema| &**schema), &mut packed)?;
    Datum { schema, ..Datum::msgpack(&packed) }.to_value()
}

fn plain(key: Json, row: Json) -> TestRecord {
    TestRecord { key: value(&key, None).unwrap(), ..TestRecord::new("t", value(&row, None).unwrap()) }
}

/// `fields` are as JsonConverter writes them.
fn typed(fields: Json, row: Json) -> TestRecord {
    let schema = SchemaRef::new(parse_schema(&json!({ "type": "struct", "fields": fields }).to_string()).unwrap());
    TestRecord { value_schema: Some(schema.clone()), ..TestRecord::new("t", value(&row, Some(&schema)).unwrap()) }
}

fn field(name: &str, ty: &str) -> Json {
    json!({ "field": name, "type": ty, "optional": false })
}

fn event(op: &str, lsn: u64, key: Json, after: Json) -> TestRecord {
    plain(key, json!({ "op": op, "source": { "ts_ms": 1, "lsn": lsn }, "before": null, "after": after }))
}

fn load(task: &mut Task, records: &[TestRecord]) {
    task.put_side(0, records).unwrap();
    task.side_input().caught_up().unwrap();
}

/// The value and the schema's fields. Both are null if the record is dropped.
fn joined(task: &mut Task, record: TestRecord) -> (Json, Json) {
    let Some(TestRecord { value, value_schema, .. }) = task.apply(record).unwrap().pop() else {
        return Default::default();
    };
    let schema = value_schema.as_deref();
    let mut packed = Vec::new();
    let mut text = Vec::new();
    value.pack(schema, &mut packed).unwrap();
    Writer { numeric_decimals: true, replace_null_with_default: true }
        .write(Datum::msgpack(&packed), schema, &mut text)
        .unwrap();
    let fields = schema.map_or(Json::Null, |schema| schema.json().parse::<Json>().unwrap()["fields"].take());
    (String::from_utf8(text).unwrap().parse().unwrap(), fields)
}

fn name_of(task: &mut Task, key: Json) -> Json {
    joined(task, plain(Json::Null, json!({ "ref": key }))).0["name"].take()
}

#[test]
fn left_makes_fields_optional_and_inner_keeps_their_nullability() {
    let name = json!({ "field": "name", "type": "string", "optional": false, "default": "x" });
    let row = typed(json!([field("id", "int64"), name]), json!({ "id": 1, "name": "a" }));
    let fact = |id: i32| typed(json!([field("ref", "int16")]), json!({ "ref": id }));
    let mut left = start(&[("join.fields", "name AS who")]);
    let mut inner = start(&[("join.type", "INNER")]);
    load(&mut left, std::slice::from_ref(&row));
    load(&mut inner, &[row]);
    let fields = json!([field("ref", "int16"), { "field": "who", "type": "string", "optional": true }]);
    assert_eq!(joined(&mut left, fact(1)), (json!({ "ref": 1, "who": "a" }), fields.clone()));
    assert_eq!(joined(&mut left, fact(2)), (json!({ "ref": 2, "who": null }), fields));
    assert_eq!(joined(&mut inner, fact(1)), (json!({ "ref": 1, "name": "a" }), json!([field("ref", "int16"), name])));
    assert_eq!((joined(&mut inner, fact(2)).0, counter("join_misses")), (Json::Null, 2));
}

#[test]
fn composite_keys_match_by_value_and_nulls_match_nothing() {
    let mut task = start(&[("dimension.key", "id, part"), ("fact.key", "ref, piece")]);
    let row = |id: Json, part: Json, name| {
        plain(json!({ "part": part, "id": id }), json!({ "id": id, "part": part, "name": name }))
    };
    load(
        &mut task,
        &[
            row(json!(1), json!("23"), "a"),
            row(json!(12), json!("3"), "b"),
            row(json!(1.5), json!(""), "c"),
            row(json!(1), Json::Null, "d"),
        ],
    );
    let mut name = |id: Json, part: Json| {
        joined(&mut task, plain(Json::Null, json!({ "ref": id, "piece": part }))).0["name"].take()
    };
    assert_eq!(
        [name(json!(1.0), json!("23")), name(json!(12), json!("3")), name(json!(1.5), json!(""))],
        ["a", "b", "c"]
    );
    assert_eq!((name(json!(1), Json::Null), counter("dimension_null_keys")), (Json::Null, 1));
}

#[test]
fn each_mismatch_is_refused_with_its_reason() {
    let mut task = start(&[]);
    assert!(task.apply(plain(Json::Null, json!({}))).unwrap_err().message.contains("before the dimension was loaded"));
    load(&mut task, &[typed(json!([field("id", "int32"), field("name", "string")]), json!({ "id": 1, "name": "a" }))]);
    let day = json!([{ "field": "ref", "type": "int32", "name": "io.debezium.time.Date" }]);
    let cases = [
        (
            typed(json!([field("ref", "string")]), json!({ "ref": "1" })),
            ErrorKind::BadConfig,
            "'ref' is text, but the dimension's 'id' is a number",
        ),
        (
            plain(Json::Null, json!({ "ref": "1" })),
            ErrorKind::BadRecord,
            "'ref' is text, but the dimension's 'id' is a number",
        ),
        (typed(day, json!({ "ref": 1 })), ErrorKind::BadConfig, "'ref' is Date, but"),
        (typed(json!([field("Ref", "int32")]), json!({ "Ref": 1 })), ErrorKind::BadConfig, "has no field 'ref'"),
        (plain(Json::Null, json!({ "ref": [1] })), ErrorKind::BadRecord, "cannot be a key"),
        (plain(Json::Null, json!({ "ref": 1, "name": "" })), ErrorKind::BadRecord, "has a field 'name' already"),
        (plain(Json::Null, json!({ "schema": {}, "payload": {} })), ErrorKind::BadRecord, "schemas.enable=true"),
    ];
    for (record, kind, words) in cases {
        let error = task.apply(record).unwrap_err();
        assert!(error.kind == kind && error.message.contains(words), "{error:?}");
    }
    let refusal = |task: &mut Task, row| task.put_side(0, &[plain(Json::Null, row)]).unwrap_err().message;
    assert!(refusal(&mut task, json!({ "id": "1" })).contains("has changed from a number to text"));
    assert!(refusal(&mut task, json!({ "ID": 1 })).contains("no column 'id' for dimension.key. It has: ID"));
    task.put_side(0, &[plain(Json::Null, json!({ "id": 2 }))]).unwrap();
    assert!(
        task.apply(typed(json!([field("ref", "int32")]), json!({ "ref": 1 })))
            .unwrap_err()
            .message
            .contains("d has none")
    );

    let mut task = start(&[]);
    task.put_side(0, &[plain(Json::Null, json!({ "id": 1, "Name": "a" }))]).unwrap();
    assert!(task.side_input().caught_up().unwrap_err().message.contains("no row of d has the column 'name'"));
    let same = Vec::from_iter((0..1001).map(|other| plain(json!({ "other": other }), json!({ "id": 1 }))));
    assert!(task.put_side(0, &same).unwrap_err().message.contains("more than 1000 rows have the same dimension.key"));
    let versions = (0..1001).map(|n| {
        typed(
            json!([field("id", "int32"), { "field": "name", "type": "string", "version": n }]),
            json!({ "id": 1, "name": "" }),
        )
    });
    assert!(
        start(&[])
            .put_side(0, &Vec::from_iter(versions))
            .unwrap_err()
            .message
            .contains("more than 1000 different schemas")
    );
}

#[test]
fn older_rows_get_added_and_altered_columns_under_the_newest_schema() {
    let mut task = start(&[("join.type", "INNER"), ("join.fields", "price, tier, level")]);
    let tier = json!({ "field": "tier", "type": "string", "optional": true });
    let price = |scale: &str| json!({ "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": scale } });
    let level = json!({ "field": "level", "type": "int32", "optional": false, "default": 7 });
    load(
        &mut task,
        &[
            typed(json!([field("id", "int32"), price("1")]), json!({ "id": 1, "price": 1.5 })),
            typed(
                json!([field("id", "int64"), price("2"), tier, level]),
                json!({ "id": 2, "price": 2.25, "tier": "a", "level": 1 }),
            ),
        ],
    );
    let (value, fields) = joined(&mut task, typed(json!([field("ref", "int32")]), json!({ "ref": 1 })));
    assert_eq!(value, json!({ "ref": 1, "price": 1.5, "tier": null, "level": 7 }));
    assert_eq!(
        [&fields[1]["parameters"]["scale"], &fields[2]["optional"], &fields[3]],
        [&json!("2"), &json!(true), &level]
    );
    assert_eq!(
        joined(&mut task, plain(Json::Null, json!({ "ref": 2 }))).0,
        json!({ "ref": 2, "price": 2.25, "tier": "a", "level": 1 })
    );
}

#[test]
fn an_older_row_gets_no_value_that_the_database_did_not_give_it() {
    let name_after = |names: &[Json]| {
        let mut task = start(&[]);
        let mut rows = vec![typed(json!([field("id", "int32")]), json!({ "id": 1 }))];
        rows.extend(names.iter().map(|name| typed(json!([field("id", "int32"), name]), json!({ "id": 2, "name": 5 }))));
        load(&mut task, &rows);
        let fact = typed(json!([field("ref", "int32")]), json!({ "ref": 1 }));
        task.apply(fact).map(|mut records| records.remove(0).value)
    };
    let plain = json!({ "field": "name", "type": "int64", "optional": true });
    let with_default = json!({ "field": "name", "type": "int64", "optional": true, "default": 7 });
    let now = json!({ "field": "name", "type": "int64", "name": "io.debezium.time.Timestamp", "default": 0 });
    let row = |name| Ok(Value::Struct(vec![Value::Int32(1), name]));
    assert_eq!(name_after(&[plain.clone(), with_default.clone()]), row(Value::Null));
    assert_eq!(name_after(&[with_default, plain]), row(Value::Int64(7)));
    for unknown in [now, field("name", "int64")] {
        assert!(name_after(&[unknown]).unwrap_err().message.contains("Take a new snapshot"));
    }
}

#[test]
fn a_null_stays_null_although_its_column_has_a_default() {
    let mut task = start(&[("join.type", "INNER")]);
    let name = json!({ "field": "name", "type": "string", "optional": true, "default": "x" });
    load(&mut task, &[typed(json!([field("id", "int32"), name]), json!({ "id": 1, "name": null }))]);
    let joined = task.apply(typed(json!([field("ref", "int32")]), json!({ "ref": 1 }))).unwrap();
    assert_eq!(joined[0].value, Value::Struct(vec![Value::Int32(1), Value::Null]));
}

#[test]
fn a_decimal_in_an_array_keeps_its_digits_in_a_record_with_no_schema() {
    let long = Value::Decimal("12345678901234567890.12".parse().unwrap());
    let decimals = Schema::new(Type::Array(Schema::of(Logical::Decimal { scale: 2 }).into()));
    let schema = Schema::structure([("id", Schema::new(Type::Int32)), ("name", decimals)]);
    let row = Value::Struct(vec![Value::Int32(1), Value::Array(vec![long.clone()])]);
    let mut task = start(&[]);
    load(&mut task, &[TestRecord { value_schema: Some(schema.into()), ..TestRecord::new("t", row) }]);
    let Value::Map(members) = task.apply(plain(Json::Null, json!({ "ref": 1 }))).unwrap().remove(0).value else {
        panic!("it is no map")
    };
    assert_eq!(members[1].1, Value::Array(vec![long]));
}

#[test]
fn a_record_that_several_rows_match_is_bad() {
    let rows = ["a", "b"].map(|name| plain(json!({ "other": name }), json!({ "id": 1, "name": name })));
    let mut strict = start(&[]);
    load(&mut strict, &rows);
    assert!(strict.apply(plain(Json::Null, json!({ "ref": 1 }))).unwrap_err().message.contains("several rows of d"));
    let mut lenient = start(&[("errors.strict", "false")]);
    load(&mut lenient, &rows);
    assert_eq!(name_of(&mut lenient, json!(1)), "b");
}

#[test]
fn both_rows_of_an_event_are_joined_and_a_delete_always_passes() {
    let mut task = start(&[("join.type", "INNER")]);
    load(&mut task, &[typed(json!([field("id", "int32"), field("name", "string")]), json!({ "id": 1, "name": "a" }))]);
    let row = |name: &str| json!({ "field": name, "type": "struct", "name": "Value", "optional": true, "fields": [field("ref", "int32")] });
    let fields = json!([row("before"), row("after"), field("source", "string"), field("op", "string")]);
    let mut change = |op, before: Json, after: Json| {
        joined(&mut task, typed(fields.clone(), json!({ "op": op, "source": "", "before": before, "after": after })))
    };
    let (update, fields) = change("u", json!({ "ref": 2 }), json!({ "ref": 1 }));
    assert_eq!(
        [&update["before"], &update["after"]],
        [&json!({ "ref": 2, "name": null }), &json!({ "ref": 1, "name": "a" })]
    );
    assert_eq!((&fields[0]["fields"], &fields[1]["fields"][1]["optional"]), (&fields[1]["fields"], &json!(true)));
    assert_eq!(change("d", json!({ "ref": 2 }), Json::Null).0["op"], "d");
    assert_eq!(change("c", Json::Null, json!({ "ref": 2 })).0, Json::Null);
    assert_eq!(task.apply(TestRecord::new("t", Value::Null)).unwrap().len(), 1);
}

#[test]
fn an_unchanged_large_value_is_kept_and_an_unknown_one_is_never_joined() {
    let mut task = start(&[]);
    let row = |op, id: i32, name: &str| event(op, 1, json!({ "id": id }), json!({ "id": id, "name": name }));
    load(
        &mut task,
        &[
            row("c", 1, "long"),
            row("u", 1, "__debezium_unavailable_value"),
            row("u", 2, "__debezium_unavailable_value"),
        ],
    );
    assert_eq!(name_of(&mut task, json!(1)), "long");
    assert!(task.apply(plain(Json::Null, json!({ "ref": 2 }))).unwrap_err().message.contains("REPLICA IDENTITY FULL"));
}

#[test]
fn only_a_finished_snapshot_is_enough() {
    let mut task = start(&[]);
    let chunks = json!({ "incremental_snapshot_collections": "[{}]" });
    let waits = |task: &mut Task, offset: &Json| task.side_input().waits_for(std::slice::from_ref(offset)).is_some();
    assert!(task.side_input().waits_for(&[]).is_some());
    assert!(
        [json!({ "snapshot": "INITIAL" }), json!({ "snapshot": true }), chunks.clone()]
            .iter()
            .all(|offset| waits(&mut task, offset))
    );
    assert!(
        ![json!({ "lsn": 1 }), json!({ "snapshot": "INITIAL", "snapshot_completed": true })]
            .iter()
            .any(|offset| waits(&mut task, offset))
    );
    load(&mut task, &[]);
    assert!(!waits(&mut task, &chunks) && waits(&mut task, &json!({ "snapshot": true })));
}

/// The join key is unique at every moment but is not the record's key, and partitions are read in any order.
#[test]
fn the_table_equals_its_source_and_so_does_one_restored_from_entries_or_a_dump() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rows = BTreeMap::new();
        let mut partitions = [const { Vec::new() }; 3];
        for lsn in 1..200 {
            let row = random.usize(..12);
            let code = random.u32(..16);
            let record = match random.u32(..60) {
                0 => {
                    rows.clear();
                    event("t", lsn, Json::Null, Json::Null)
                }
                1..10 => {
                    rows.remove(&row);
                    event("d", lsn, json!({ "row": row }), Json::Null)
                }
                _ if rows.iter().any(|(other, (taken, _))| *other != row && *taken == code) => continue,
                _ => {
                    rows.insert(row, (code, lsn));
                    event("u", lsn, json!({ "row": row }), json!({ "id": code, "name": lsn }))
                }
            };
            partitions[row % 3].insert(0, record);
        }
        let mut task = start(&[]);
        while partitions.iter().any(|left| !left.is_empty()) {
            let at = random.usize(..3);
            let records = Vec::from_iter((0..random.usize(..30)).map_while(|_| partitions[at].pop()));
            task.put_side(at as i32, &records).unwrap();
        }
        let dump = Vec::from_iter((0..).map_while(|part| task.side_input().dump(part)));
        for entries in [task.entries.clone(), dump] {
            let mut restored = start(&[]);
            for entry in entries.iter().filter(|entry| !entry.is_empty()) {
                restored.side_input().restore(entry).unwrap();
            }
            assert_eq!(restored.transform.table.bytes(), task.transform.table.bytes());
            restored.side_input().caught_up().unwrap();
            for code in 0..16 {
                let expected = rows.values().find(|(own, _)| *own == code).map(|(_, name)| *name);
                assert_eq!(name_of(&mut restored, json!(code)), json!(expected), "seed {seed}");
            }
        }
    }
}

#[test]
fn the_first_format_restores_and_no_changed_byte_panics() {
    let sample = include_bytes!("first_format.bin");
    let mut task = start(&[]);
    task.side_input().restore(sample).unwrap();
    assert!(task.transform.table.was_loaded);
    task.side_input().caught_up().unwrap();
    assert_eq!([1, 2, 3].map(|id| name_of(&mut task, json!(id))), [json!("a"), Json::Null, json!("c")]);
    for (at, change) in (0..sample.len()).flat_map(|at| [1, 0x40, 0x80].map(|change| (at, change))) {
        let mut changed = sample.to_vec();
        let mut task = start(&[]);
        changed[at] ^= change;
        if task.side_input().restore(&changed).and_then(|()| task.side_input().caught_up()).is_ok() {
            let _ = task.apply(plain(Json::Null, json!({ "ref": 1 })));
        }
    }
    assert!(start(&[]).side_input().restore(&[2]).unwrap_err().message.contains("newer release"));
}
