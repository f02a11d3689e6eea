//! The same scripts on Ferrule, on Debezium and on MongoDB's own sink.

use std::collections::BTreeMap;

use super::*;
use crate::cli::migrate::hand_over;
use crate::support::comparison::*;

const TRANSFORMS: &str = "io.debezium.connector.mongodb.transforms";

fn every_type() -> Value {
    json!({
        "_id": 1, "double": 1.5e10, "text": "a\"\\\n\u{7f}é\u{301}中😀\u{2028}ʰ\u{a0}", "nested": { "list": [1, [], {}, null], "flag": true },
        "bytes": { "$binary": { "base64": "AQI=", "subType": "8a" } }, "old": { "$binary": { "base64": "AQI=", "subType": "02" } },
        "uuid": { "$uuid": "00112233-4455-6677-8899-aabbccddeeff" }, "undefined": { "$undefined": true },
        "oid": { "$oid": "0123456789abcdef01234567" }, "date": { "$date": "2020-01-02T03:04:05.060Z" }, "early": { "$date": -5 },
        "regex": { "$regularExpression": { "pattern": "a.*", "options": "im" } }, "code": { "$code": "f()" },
        "scope": { "$code": "g()", "$scope": { "x": 1 } }, "symbol": { "$symbol": "s" }, "stamp": { "$timestamp": { "t": 4_000_000_000u32, "i": 2 } },
        "pointer": { "$dbPointer": { "$ref": "a.b", "$id": { "$oid": "0123456789abcdef01234567" } } },
        "long": { "$numberLong": "9007199254740993" }, "decimal": { "$numberDecimal": "-1.50E+40" }, "min": { "$minKey": 1 }, "max": { "$maxKey": 1 },
    })
}

fn plain_types(id: Value) -> Value {
    json!({
        "_id": id, "aggregatetype": "order", "aggregateid": "7", "payload": { "n": 1, "list": ["a"], "none": {} }, "nothing": null,
        "long": { "$numberLong": "5" }, "double": 0.5, "flag": false, "date": { "$date": 1000 }, "decimal": { "$numberDecimal": "1.10" },
        "bytes": { "$binary": { "base64": "AQI=", "subType": "00" } }, "regex": { "$regularExpression": { "pattern": "a", "options": "i" } },
        "items": [{ "a": 1 }, { "a": 2, "b": "x" }], "empty": [],
    })
}

/// Removes what differs from run to run: positions in the oplog, sessions and Debezium's version.
fn mask_positions(value: &mut Value) {
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| match name.as_str() {
            "ord" if *member != -1 => *member = true.into(),
            "wallTime" | "lsid" => *member = member.is_null().into(),
            "version" if member.is_string() => *member = true.into(),
            "id" if member.as_str().is_some_and(|id| id.contains("uid")) => *member = true.into(),
            _ => mask_positions(member),
        }),
        Value::Array(items) => items.iter_mut().for_each(mask_positions),
        _ => {}
    }
}

/// Debezium refuses a connection string that does not name the replica set.
fn named_capture(server: &MongoDb, name: &str, more: Value) -> Value {
    let hello = server.run("admin", json!({ "isMaster": 1 }));
    let url = format!("{}?replicaSet={}", server.url(), hello["setName"].as_str().unwrap());
    capture(server, name, merged(json!({ "mongodb.connection.string": url }), more))
}

fn captured_by(worker: &Rest, reader: &Rest) -> Answers {
    let server = MongoDb::shared();
    let db = new_name();
    server.run(&db, json!({ "create": "all", "changeStreamPreAndPostImages": { "enabled": true } }));
    server.insert(&db, "all", [every_type()]);
    server.insert(&db, "plain", [plain_types(json!(1))]);
    let transform = |class: &str, options: Value| {
        let own = json!({ "transforms": "t", "transforms.t.type": format!("{TRANSFORMS}.{class}"), "collection.include.list": format!("{db}.plain") });
        merged(own, prefixed("transforms.t.", options))
    };
    let only_all = |more: Value| merged(json!({ "collection.include.list": format!("{db}.all") }), more);
    let hidden = json!({ "field.exclude.list": format!("{db}.*.text, {db}.all.nested.flag"), "field.renames": format!("{db}.all.long:big") });
    let images = json!({ "capture.mode": "change_streams_update_full_with_pre_image", "capture.mode.full.update.type": "post_image", "provide.transaction.metadata": true });
    let rewrite = json!({ "delete.tombstone.handling.mode": "rewrite-with-tombstone", "delete.tombstone.handling.mode.rewrite-with-id": true, "flatten.struct": true, "add.fields": "op,collection" });
    let outbox = |tag: &str, more: Value| {
        transform(
            "outbox.MongoEventRouter",
            merged(json!({ "route.topic.replacement": format!("{db}{tag}.${{routedByValue}}") }), more),
        )
    };
    let cases = [
        ("images", only_all(images), "all", 14),
        (
            "deltas",
            only_all(merged(hidden, json!({ "capture.mode": "change_streams", "tombstones.on.delete": false }))),
            "all",
            13,
        ),
        ("unwrap", transform("ExtractNewDocumentState", json!({ "add.headers": "op" })), "plain", 3),
        ("rewrite", transform("ExtractNewDocumentState", rewrite), "plain", 4),
        ("outbox", outbox("outbox", json!({})), "", 2),
        (
            "expanded",
            outbox(
                "expanded",
                json!({ "collection.expand.json.payload": true, "collection.fields.additional.placement": "long:header" }),
            ),
            "",
            2,
        ),
    ];
    let topic = |tag: &str, collection: &str| {
        if collection.is_empty() { format!("{db}{tag}.order") } else { format!("{db}{tag}.{db}.{collection}") }
    };
    for (tag, more, collection, _) in &cases {
        let name = format!("{db}{tag}");
        let own = merged(
            json!({ "topic.prefix": name, "errors.strict": false }),
            merged(json_converters(true), more.clone()),
        );
        worker.create(&name, named_capture(server, &db, own));
        wait_until("the snapshot", || !reader.records(&topic(tag, collection)).is_empty());
    }

    server.insert(&db, "all", [merged(every_type(), json!({ "_id": 2 }))]);
    let ids = [
        json!("text"),
        json!({ "$oid": "0123456789abcdef01234567" }),
        json!({ "a": 1.0, "b": [{ "$numberLong": "2" }, { "$date": 1 }] }),
    ];
    server.insert(&db, "all", ids.map(|id| json!({ "_id": id, "list": [1, 2, 3] })));
    let mut changed = every_type();
    changed.as_object_mut().unwrap().remove("_id");
    server.update(&db, "all", json!("text"), json!({ "$set": changed }));
    server.update(
        &db,
        "all",
        json!(1),
        json!({ "$set": { "nested.flag": false, "nested.list.0": 5 }, "$unset": { "long": 1, "min": 1 } }),
    );
    server.update(&db, "all", json!("text"), json!([{ "$set": { "list": [1, 2] } }]));
    server.update(&db, "all", json!(2), json!({ "replaced": true }));
    let session = json!({ "lsid": { "id": { "$uuid": format!("00112233-4455-4677-8899-{:012}", next_number()) } }, "txnNumber": { "$numberLong": "1" }, "autocommit": false });
    server.run(
        &db,
        merged(
            json!({ "insert": "all", "documents": [{ "_id": 3 }, { "_id": 4 }], "startTransaction": true }),
            session.clone(),
        ),
    );
    server.run("admin", merged(json!({ "commitTransaction": 1 }), session));
    server.delete(&db, "all", json!(2));
    server.insert(&db, "all", [json!({ "_id": 5 })]);
    server.insert(&db, "plain", [plain_types(json!({ "$oid": "0123456789abcdef01234567" }))]);
    server.delete(&db, "plain", json!(1));

    for (tag, _, collection, count) in &cases {
        wait_eq(
            || {
                (
                    tag,
                    reader.records(&topic(tag, collection)).len(),
                    worker.status(&format!("{db}{tag}"))["tasks"][0]["trace"].clone(),
                )
            },
            (tag, *count, NONE),
        );
    }
    let mut answers = events_by_topic(reader, &db, |text| text.replace(&db, "db"));
    answers.values_mut().for_each(mask_positions);
    answers
}

#[test]
fn events_and_their_transforms_equal_debeziums() {
    let ferrule = Bed::new(Some(Kafka::shared()), 1, &[]);
    let debezium = recorded("mongodb", || captured_by(&java_worker().started(), &ferrule));
    assert_agree(&debezium, &captured_by(&ferrule, &ferrule), &BTreeMap::new());
}

fn written_by(worker: &Rest) -> Answers {
    const SINK: &str = "com.mongodb.kafka.connect.sink";
    let kafka = Kafka::shared();
    let server = MongoDb::shared();
    let db = new_name();
    let ids = |name: &str, more: Value| {
        merged(json!({ "document.id.strategy": format!("{SINK}.processor.id.strategy.{name}Strategy") }), more)
    };
    let model = |name: &str| json!({ "writemodel.strategy": format!("{SINK}.writemodel.strategy.{name}Strategy") });
    let chain = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("{SINK}.processor.{name}"))).join(",");
    let handler = |name: &str| json!({ "change.data.capture.handler": format!("{SINK}.cdc.debezium.{name}Handler") });
    let partial = json!({ "document.id.strategy.partial.value.projection.type": "AllowList", "document.id.strategy.partial.value.projection.list": "in.a" });
    let deletes = json!({ "delete.on.null.values": true });
    let row = |id: u32, value: Value| (json!({ "_id": id }), value);
    let rows = vec![
        row(1, json!({ "n": 1, "in": { "a": 1, "b": null } })),
        row(2, json!({ "n": 2.5, "in": { "a": 2 } })),
        row(1, json!({ "m": "x", "in": { "a": 1 } })),
    ];
    let with_delete = [rows.clone(), vec![row(2, NONE)]].concat();
    let field =
        |name: &str, ty: &str, logical: Value| merged(json!({ "field": name, "type": ty, "optional": true }), logical);
    let logical = |name: &str| json!({ "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1, "parameters": { "scale": "2" } });
    let fields = [
        field("_id", "int8", json!({})),
        field("f", "float", json!({})),
        field("b", "bytes", json!({})),
        field("none", "string", json!({})),
        field("d", "bytes", logical("Decimal")),
        field("day", "int32", logical("Date")),
        field("t", "int32", logical("Time")),
        field("at", "int64", logical("Timestamp")),
        field("list", "array", json!({ "items": { "type": "int16" } })),
        field("map", "map", json!({ "keys": { "type": "string" }, "values": { "type": "int64" } })),
    ];
    let payload = json!({ "_id": 1, "f": 0.1, "b": "AQI=", "none": null, "d": "BNI=", "day": 2, "t": 3, "at": 4, "list": [1], "map": { "k": 5 } });
    let typed = vec![(NONE, json!({ "schema": { "type": "struct", "fields": fields }, "payload": payload }))];
    let change =
        |id: u32, op: &str, after: Value| (json!({ "id": id }), json!({ "op": op, "before": null, "after": after }));
    let row_events = vec![
        change(1, "r", json!({ "id": 1, "a": 1 })),
        change(2, "c", json!({ "id": 2 })),
        change(1, "u", json!({ "id": 1, "b": 2 })),
        change(2, "d", NONE),
        (json!({ "id": 2 }), NONE),
    ];
    let event = |id: &str, op: &str, after: Value| {
        (json!({ "id": id }), json!({ "op": op, "after": after.as_object().map(|_| after.to_string()) }))
    };
    let document_events = vec![
        event("1", "c", every_type()),
        event("2", "r", json!({ "_id": 2 })),
        event("3", "c", json!({ "_id": 3 })),
        event("3", "u", json!({ "_id": 3, "a": 1 })),
        event("2", "d", NONE),
    ];
    let processors = json!({
        "post.processor.chain": chain(&["DocumentIdAdder", "BlockListValueProjector", "field.renaming.RenameByMapping", "field.renaming.RenameByRegExp", "NullFieldValueRemover"]),
        "value.projection.type": "BlockList", "value.projection.list": "m", "field.renamer.mapping": r#"[{"oldName": "value.n", "newName": "number"}]"#,
        "field.renamer.regexp": r#"[{"regexp": "^value\\.in\\..*", "pattern": "(a)", "replace": "$1$1"}]"#,
    });
    let cases = [
        ("full", ids("FullKey", deletes.clone()), &with_delete),
        ("provided", ids("ProvidedInKey", merged(deletes, model("UpdateOneDefault"))), &with_delete),
        ("times", ids("ProvidedInKey", model("UpdateOneTimestamps")), &rows),
        ("business", ids("PartialValue", merged(partial.clone(), model("ReplaceOneBusinessKey"))), &rows),
        ("businesstimes", ids("PartialValue", merged(partial, model("UpdateOneBusinessKeyTimestamp"))), &rows),
        ("place", ids("KafkaMetaData", merged(processors, model("InsertOneDefault"))), &rows),
        ("typed", json!({ "value.converter.schemas.enable": true }), &typed),
        ("rows", handler("rdbms.postgres.Postgres"), &row_events),
        ("documents", handler("mongodb.ChangeStream"), &document_events),
    ];
    for (tag, more, records) in &cases {
        let topic = format!("{db}{tag}");
        kafka.produce(&topic, 0, records);
        worker.create(&topic, mongo_sink(server, &db, &topic, merged(json!({ "collection": tag }), more.clone())));
    }
    let stored = |(tag, _, records): &(&str, Value, &Vec<_>)| {
        let topic = format!("{db}{tag}");
        let state = || {
            (
                kafka.group_offset(&format!("connect-{topic}"), &topic).0.to_raw(),
                worker.status(&topic)["tasks"][0]["trace"].clone(),
            )
        };
        wait_eq(state, (Some(records.len() as i64), NONE));
        let mut documents = server.documents(&db, tag);
        for (name, value) in documents.iter_mut().flat_map(|document| document.as_object_mut().unwrap()) {
            if name.ends_with("TS") || (name == "_id" && value["$oid"].is_string()) {
                *value = true.into();
            }
        }
        (tag.to_string(), parsed(&json!(documents).to_string().replace(&db, "db").into()))
    };
    cases.iter().map(stored).collect()
}

#[test]
fn documents_equal_those_of_mongodbs_sink() {
    let theirs = recorded("mongodb-sink", || written_by(&java_worker().started()));
    let ferrule = Bed::new(Some(Kafka::shared()), 1, &[("offset.flush.interval.ms", "200")]);
    assert_agree(&theirs, &written_by(&ferrule), &BTreeMap::new());
}

/// The other worker is Debezium in a full run, and otherwise a second Ferrule.
#[test]
fn a_running_capture_is_taken_over_and_handed_back() {
    let kafka = Kafka::shared();
    let server = MongoDb::shared();
    let name = new_name();
    let other = if is_full_run() { java_worker() } else { ferrule(&[("bootstrap.servers", &kafka.address)]) };
    let debezium = other.started();
    let ferrule = Bed::new(Some(kafka), 1, &[]);
    server.insert(&name, "c", with_ids(1..2));
    debezium.create(&name, named_capture(server, &name, json!({})));
    let topic = format!("{name}.{name}.c");
    wait_eq(|| told(&ferrule, &topic).join(" "), "r1");
    server.insert(&name, "c", with_ids(2..3));
    wait_eq(|| told(&ferrule, &topic).join(" "), "r1 c2");
    hand_over(&debezium, &ferrule, &name);
    server.insert(&name, "c", with_ids(3..4));
    wait_eq(|| told(&ferrule, &topic).join(" "), "r1 c2 c3");
    hand_over(&ferrule, &debezium, &name);
    server.insert(&name, "c", with_ids(4..5));
    wait_eq(|| told(&ferrule, &topic).join(" "), "r1 c2 c3 c4");
}
