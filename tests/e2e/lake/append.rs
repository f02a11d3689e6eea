//! The Iceberg sink's routes, schemas and offsets when it appends.

use super::types::with_schema;
use super::*;
use crate::support::databases::{counter, objections, reconfigure, stop};

#[test]
fn records_go_to_the_tables_that_match_or_that_they_name() {
    let rig = Rig::new(1);
    let name = &rig.name;
    rig.send(
        [("A", 1), ("b", 2), ("c", 3)]
            .map(|(kind, id)| json!({ "id": id, "about": { "kind": format!("{name}{kind}") } })),
    );
    let ids =
        |table: &str| Vec::from_iter(rows(&table.replace('@', name)).iter().map(|row| row["id"].as_i64().unwrap()));
    let routed = json!({ "iceberg.tables.route-field": "about.kind" });
    let matching = json!({
        "iceberg.tables": format!("db.{name}x, deep.er.{name}y"), format!("iceberg.table.db.{name}x.route-regex"): ".*[Ab]",
        format!("iceberg.table.deep.er.{name}y.route-regex"): ".*b", "connector.class": "io.tabular.iceberg.connect.IcebergSinkConnector",
    });
    rig.create(rig.iceberg_sink(merged(routed.clone(), matching)));
    let dynamic = json!({ "iceberg.tables": "", "iceberg.tables.dynamic-enabled": true, "iceberg.tables.default-namespace": "named" });
    let second = format!("{name}-dynamic");
    rig.worker.create(&second, rig.iceberg_sink(merged(routed, dynamic)));
    rig.await_offset(3);
    assert_eq!([ids("db.@x"), ids("deep.er.@y")], [vec![1, 2], vec![2]]);
    wait_eq(|| [ids("named.@a"), ids("named.@b"), ids("named.@c")], [[1], [2], [3]].map(Vec::from));

    // A reset finds the tables that the records have named, or they would skip the records.
    stop(&rig.worker, &second);
    rig.worker.on("DELETE", &second, "/offsets", NONE).expect(200);
    rig.worker.order(&second, "resume");
    wait_eq(|| ids("named.@a"), [1, 1]);
}

#[test]
fn columns_are_added_and_widened_by_id_only_if_that_is_allowed() {
    let rig = Rig::new(1);
    let field = |name: &str, ty: &str| json!({ "field": name, "type": ty });
    let place = |fields: Value| merged(field("place", "struct"), json!({ "fields": fields }));
    let first = json!([
        field("id", "int32"),
        field("size", "float"),
        field("gone", "string"),
        place(json!([field("city", "string")]))
    ]);
    let second = json!([
        place(json!([field("zip", "int32"), field("city", "string")])),
        field("id", "int64"),
        field("size", "double")
    ]);
    rig.send([
        with_schema(first, json!({ "id": 1, "size": 0.5, "gone": "here", "place": { "city": "Oslo" } })),
        with_schema(second, json!({ "id": 1_i64 << 40, "size": 0.1, "place": { "city": "Rome", "zip": 7 } })),
    ]);
    rig.create(merged(rig.iceberg_sink(json!({})), json_converters(true)));
    rig.worker.await_failure(&rig.name, "field 'id': a column of the type int cannot hold this int64");
    assert_eq!(rig.rows().len(), 1);
    reconfigure(&rig.worker, &rig.name, json!({ "iceberg.tables.evolve-schema-enabled": true }));
    wait_eq(|| rig.rows().len(), 2);
    let expected = [
        json!({ "id": 1, "size": 0.5, "gone": "here", "place": { "city": "Oslo", "zip": null } }),
        json!({ "id": 1_i64 << 40, "size": 0.1, "gone": null, "place": { "city": "Rome", "zip": 7 } }),
    ];
    assert_both_read(&rig.table(), &expected);
}

#[test]
fn an_unknown_field_is_a_bad_record_unless_the_operator_has_chosen_to_drop_it() {
    let rig = Rig::new(1);
    rig.send([json!({ "id": 1, "later": null }), json!({ "id": 2, "later": "private" }), json!({ "id": 3 })]);
    rig.create(rig.iceberg_sink(json!({})));
    let trace = rig.worker.await_failure(&rig.name, "field 'later': the table has no column for it");
    assert!(!trace.contains("private"));
    assert_eq!(rig.rows(), [json!({ "id": 1 })]);
    rig.operate("skip", json!({}));
    rig.await_offset(3);
    reconfigure(&rig.worker, &rig.name, json!({ "iceberg.tables.evolve-schema-enabled": false }));
    let replay = format!("/ferrule/v1/connectors/{}/dead-letters/replay", rig.name);
    wait_until("the replay", || {
        rig.worker.send("POST", &replay, json!({ "overwrite_newer": true })).status == 200 && rig.rows().len() >= 3
    });
    assert_eq!(rig.rows(), [1, 2, 3].map(|id| json!({ "id": id })));
}

#[test]
fn small_files_are_merged_and_expiry_removes_only_what_no_kept_snapshot_has() {
    let rig = Rig::new(1);
    rig.create(
        rig.iceberg_sink(json!({ "iceberg.maintenance.snapshots.max": 3, "iceberg.maintenance.time.percent": 100 })),
    );
    let table = rig.table();
    let mut tagged = NONE;
    for id in 0..14 {
        rig.send([json!({ "id": id })]);
        rig.await_offset(id + 1);
        if id == 1 {
            tagged = metadata(&table)["current-snapshot-id"].take();
            let tag =
                json!({ "action": "set-snapshot-ref", "ref-name": "audit", "type": "tag", "snapshot-id": tagged });
            let path = format!("/v1/namespaces/db/tables/{}", rig.name);
            rig.lake.catalog.send("POST", &path, json!({ "requirements": [], "updates": [tag] })).expect(200);
        }
    }
    let files = || rig.lake.java("files", json!({ "table": table })).as_array().unwrap().len();
    wait_until("the maintenance", || files() < 5 && metadata(&table)["snapshots"].as_array().unwrap().len() <= 4);
    // The tag has two files, and the other snapshots at most the five that were merged, and those after them.
    let stored = || {
        rig.lake
            .java("keys", json!({ "bucket": "warehouse", "key": format!("db/{}/data/", rig.name) }))
            .as_array()
            .unwrap()
            .len()
    };
    wait_until("the removal of files", || stored() <= 9);
    assert!(counter(&rig.worker, &rig.name, "snapshots_expired") >= 10);
    for snapshot in metadata(&table)["snapshots"].as_array().unwrap() {
        let rows = rig.lake.java("rows", json!({ "table": table, "snapshot": snapshot["snapshot-id"] }));
        assert_eq!(rows.as_array().unwrap().len().to_string(), snapshot["summary"]["total-records"]);
    }
    assert_eq!(sorted_by_id(rig.lake.java("rows", json!({ "table": table, "snapshot": tagged }))).len(), 2);
    assert_both_read(&table, &Vec::from_iter((0..14).map(|id| json!({ "id": id }))));
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let rig = Rig::new(1);
    assert_eq!(objections(&rig.worker, rig.iceberg_sink(json!({ "iceberg.control.topic": "unused" }))), "");
    let cases = [
        (json!({ "iceberg.catalog.type": "hive" }), "hive"),
        (
            json!({ "iceberg.catalog.type": "", "iceberg.catalog.catalog-impl": "org.apache.iceberg.aws.glue.GlueCatalog" }),
            "GlueCatalog",
        ),
        (
            json!({ "iceberg.catalog.type": "hadoop", "iceberg.catalog.warehouse": "s3://bucket/x" }),
            "safe only in a folder",
        ),
        (json!({ "iceberg.catalog.type": "hadoop", "iceberg.catalog.warehouse": "/srv/lake" }), "sandbox.write.paths"),
        (json!({ "iceberg.catalog.io-impl": "org.apache.iceberg.gcp.gcs.GCSFileIO" }), "io-impl"),
        (json!({ "iceberg.catalog.s3.access-grants.enabled": true }), "s3.access-grants.enabled is not supported"),
        (json!({ "iceberg.tables.write-props.write.format.default": "orc" }), "only Parquet"),
        (json!({ "iceberg.tables.default-partition-by": "week(at)" }), "week(at)"),
        (json!({ "iceberg.table.db.other.id-columns": "id" }), "not in iceberg.tables"),
        (json!({ "iceberg.tables.route-field": "kind" }), "route-regex"),
        (json!({ "iceberg.tables": "plain" }), "has no namespace"),
    ];
    for (own, words) in cases {
        let objections = objections(&rig.worker, rig.iceberg_sink(own));
        assert!(objections.contains(words), "{words}: {objections}");
    }
}
