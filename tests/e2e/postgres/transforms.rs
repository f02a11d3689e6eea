//! Compares Ferrule's versions of Debezium's transforms with the originals.

use super::comparison::{compare, only};
use crate::support::databases::*;
use crate::support::*;

const SCRIPTS: [&str; 2] =
    [include_str!("../../sql/postgres/shards.sql"), include_str!("../../sql/postgres/shard-rows.sql")];

/// The connector's prefix is added to whatever topic the transform chooses.
fn through(class: &str, tables: &str, settings: Value) -> Value {
    let chain = json!({
        "transforms": "it,home", "transforms.it.type": format!("io.debezium.transforms.{class}"), "transforms.it.predicate": "end", "transforms.it.negate": true,
        "transforms.home.type": "org.apache.kafka.connect.transforms.RegexRouter", "transforms.home.regex": "(?!@)(.*)", "transforms.home.replacement": "@.$1",
        "predicates": "end", "predicates.end.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches", "predicates.end.pattern": ".*the_end",
        "skipped.operations": "none", "extended.headers.enabled": false, "transforms.it.replace.null.with.default": true,
    });
    only(tables, merged(chain, prefixed("transforms.it.", settings)))
}

#[test]
fn the_transforms_agree_with_debeziums() {
    let unwrap = |settings| through("ExtractNewRecordState", "shard.*", settings);
    let mode = |mode: &str, more| unwrap(merged(json!({ "delete.tombstone.handling.mode": mode }), more));
    let added = json!({ "add.fields": "op, table,source.db:database,snapshot,total_order,transaction.id,ts_ms:ts_ms,missing", "add.fields.prefix": "", "add.headers": "op,source.table,name:origin" });
    let outbox = |settings| through("outbox.EventRouter", "outbox", settings);
    let variants = [
        unwrap(json!({})),
        mode("drop", json!({ "route.by.field": "region" })),
        mode("rewrite", json!({ "add.fields": "op,schema" })),
        mode(
            "rewrite-with-tombstone",
            merged(added.clone(), json!({ "replace.null.with.default": false, "route.by.field": "region" })),
        ),
        mode("delete-to-tombstone", added.clone()),
        mode("tombstone", added),
        through(
            "ByLogicalTableRouter",
            "shard.* outbox",
            json!({ "topic.regex": r"(.*)\.shard.\d", "topic.replacement": "$1.all" }),
        ),
        through(
            "ToLogicalTopicRouter",
            "shard.*",
            json!({
                "topic.regex": r"(.*)\.shard.\d", "topic.replacement": "$1.all-of", "key.field.regex": r".*_(\d)", "key.field.replacement": "n$1", "schema.name.adjustment.mode": "avro",
            }),
        ),
        through(
            "ByLogicalTableRouter",
            "shard.*",
            json!({ "topic.regex": ".*", "topic.replacement": "one", "key.enforce.uniqueness": false }),
        ),
        outbox(json!({})),
        outbox(
            json!({ "table.expand.json.payload": true, "table.field.event.timestamp": "made", "route.tombstone.on.empty.payload": true }),
        ),
        outbox(
            json!({ "table.expand.json.payload": true, "table.json.payload.null.behavior": "optional_bytes", "table.json.payload.empty.array.behavior": "optional_string" }),
        ),
        outbox(json!({
            "table.fields.additional.placement": "type:envelope:kind,type:header,lane:partition,absent:header,made:envelope", "table.field.additional.missing": "ignore",
            "table.field.event.payload": "raw", "table.field.event.key": "id", "route.topic.regex": "o(.*)", "route.topic.replacement": "events.$1",
        })),
    ];
    let faults = [
        ("tombstone-headers", "x3.public.shard_1 00", "/2"),
        ("tombstone-headers", "x3.public.shard_1 01", "/2"),
        ("envelope-names", "x12.user 00 value schema", "/name"),
    ];
    compare("transforms", SCRIPTS, &variants, &faults);
}

const VISITS: [&str; 2] =
    [include_str!("../../sql/postgres/visits.sql"), include_str!("../../sql/postgres/visit-rows.sql")];

#[test]
fn the_transforms_for_headers_times_and_partitions_agree_with_debeziums() {
    let changed = json!({ "header.changed.name": "changed", "header.unchanged.name": "same" });
    let then = |first: Value, class: &str, settings: Value| {
        let second = prefixed(
            "transforms.next.",
            merged(json!({ "type": class, "predicate": "end", "negate": true }), settings),
        );
        merged(merged(first, second), json!({ "transforms": "it,next,home" }))
    };
    let to_value = |settings| {
        then(
            through("ExtractChangedRecordState", "visits", changed.clone()),
            "io.debezium.transforms.HeaderToValue",
            settings,
        )
    };
    // The partition goes into the value, since the topics have only one.
    let routed = |settings| {
        let shown = json!({ "partition.field": "routed_to", "replace.null.with.default": false });
        let routing = then(
            through("partitions.PartitionRouting", "visits", settings),
            "org.apache.kafka.connect.transforms.InsertField$Value",
            shown,
        );
        // A record that is not routed goes by its key's bytes, whose schema would have each run's own topic prefix.
        merged(
            routing,
            json!({ "topic.creation.default.partitions": 5, "topic.creation.default.replication.factor": 1,
                "key.converter": "org.apache.kafka.connect.json.JsonConverter", "key.converter.schemas.enable": false }),
        )
    };
    let zone = |settings| through("TimezoneConverter", "visits", settings);
    let variants = [
        through("ExtractChangedRecordState", "visits", changed.clone()),
        to_value(json!({ "headers": "changed,same", "fields": "changed,source.same", "operation": "move" })),
        // Debezium's makes `after` required, and then fails on a delete.
        merged(
            to_value(json!({ "headers": "changed", "fields": "after.changed", "operation": "copy" })),
            json!({ "skipped.operations": "d,t" }),
        ),
        routed(json!({ "partition.payload.fields": "change.region", "partition.topic.num": 5 })),
        routed(json!({ "partition.payload.fields": "change.id,source.table,after.price", "partition.topic.num": 5 })),
        routed(
            json!({ "partition.payload.fields": "change.id,change.note", "partition.topic.num": 5, "partition.hash.function": "murmur" }),
        ),
        zone(json!({ "converted.timezone": "Europe/Oslo" })),
        zone(json!({ "converted.timezone": "-03:30", "include.list": "source:visits:zoned" })),
        zone(json!({ "converted.timezone": "Asia/Tokyo", "exclude.list": "source:visits:local" })),
    ];
    let tombstones = ["x0.public.visits 07", "x0.public.visits 10", "x1.public.visits 07", "x1.public.visits 10"];
    let faults = tombstones.map(|label| ("tombstone-headers", label, "/2"));
    compare("headers", VISITS, &variants, &faults);
}

#[test]
fn debeziums_converters_and_notifications_agree_with_the_originals() {
    let cloud_events = |options: Value| {
        let converter = merged(json!({ "": "io.debezium.converters.CloudEventsConverter" }), prefixed(".", options));
        only("visits", merged(prefixed("value.converter", converter), json!({ "extended.headers.enabled": false })))
    };
    let binary = json!({ "": "io.debezium.converters.BinaryDataConverter", ".delegate.converter.type": "org.apache.kafka.connect.json.JsonConverter", ".delegate.converter.type.schemas.enable": false, ".delegate.converter.type.replace.null.with.default": false });
    let variants = [
        cloud_events(json!({ "serializer.type": "json", "data.serializer.type": "json" })),
        cloud_events(json!({ "json.schemas.enable": false, "extension.attributes.enable": false })),
        merged(through("outbox.EventRouter", "outbox", json!({})), prefixed("value.converter", binary)),
        // Debezium lists several tables in no fixed order.
        only(
            "the_end",
            json!({ "notification.enabled.channels": "sink", "notification.sink.topic.name": "@.notifications" }),
        ),
    ];
    compare("converters", VISITS, &variants, &[]);
}

/// Returns the values that a sink's transforms produce for a delete and its tombstone.
fn unwrapped(worker: &Worker, settings: Value) -> Value {
    let row = |side: &str| json!({ "field": side, "type": "struct", "optional": true, "fields": [{ "field": "id", "type": "int32" }, { "field": "note", "type": "string", "optional": true }] });
    let schema = json!({ "type": "struct", "name": "t.Envelope", "fields": [row("before"), row("after")] });
    let delete = json!({ "schema": schema, "payload": { "before": { "id": 1, "note": "n" } } });
    let config = json!({ "topics": "t", "value.converter": "JsonConverter", "transforms": "it", "transforms.it.type": "io.debezium.transforms.ExtractNewRecordState" });
    let records = json!([{ "value": delete.to_string(), "headers": [{ "key": "same", "value": r#"["id","note"]"# }] }, { "value": null }]);
    let answer = worker
        .send(
            "POST",
            "/ferrule/v1/preview",
            json!({ "config": merged(config, prefixed("transforms.it.", settings)), "records": records }),
        )
        .expect(200);
    let outputs = answer["records"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|record| record["steps"][1]["records"].as_array().unwrap());
    outputs.map(|output| output["value"].clone()).collect()
}

#[test]
fn unwrapping_honours_the_old_keys_and_drops_the_fields_that_a_header_names() {
    let worker = ferrule(&[]).started();
    let marked = json!({ "id": 1, "note": "n", "__deleted": "true" });
    let cases = [
        (json!({ "drop.tombstones": true }), json!([])),
        (json!({ "drop.tombstones": false }), json!([null])),
        (json!({ "delete.handling.mode": "none", "drop.tombstones": false }), json!([null, null])),
        (json!({ "delete.handling.mode": "rewrite" }), json!([marked])),
        (json!({ "delete.handling.mode": "rewrite", "delete.tombstone.handling.mode": "drop" }), json!([])),
        (
            json!({ "delete.handling.mode": "rewrite", "drop.fields.header.name": "same" }),
            json!([{ "id": 1, "__deleted": "true" }]),
        ),
    ];
    for (settings, expected) in cases {
        assert_eq!(unwrapped(&worker, settings.clone()), expected, "{settings}");
    }
    let config = json!({ "connector.class": "Datagen", "topic": "t", "transforms": "it", "transforms.it.type": "EventRouter", "transforms.it.route.topic.replacement": "$7" });
    assert!(objections(&worker, config).contains("the regex has no group 7"));
}
