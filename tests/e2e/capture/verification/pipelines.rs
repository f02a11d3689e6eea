//! What the pipeline is meant to change is no difference, and what cannot be known is said.

use super::{Copy, differences, orders, set};
use crate::support::databases::*;
use crate::support::*;

const STANDARD: &str = "org.apache.kafka.connect.transforms";

#[track_caller]
fn expect_notes(report: &Value, wanted: &[&str]) {
    let notes = report["notes"].to_string();
    assert!(report["notes"].as_array().unwrap().len() == wanted.len(), "{notes}");
    assert!(wanted.iter().all(|words| notes.contains(words)), "{notes}");
}

#[test]
fn masks_filters_and_transforms_are_followed() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, name text, ssn text, secret text, n int);
        INSERT INTO t VALUES (1, 'a', '111', 's', 1), (2, 'b', '222', 's', 2)";
    let of_source = json!({
        "column.mask.with.3.chars": r".*\.ssn", "column.exclude.list": r".*\.secret", "transforms": "flat,rename",
        "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState", "transforms.flat.add.fields": "op,table,source.ts_ms",
        "transforms.rename.type": format!("{STANDARD}.ReplaceField$Value"), "transforms.rename.renames": "name:title",
    });
    let of_sink = json!({
        "transforms": "name,place", "transforms.place.type": format!("{STANDARD}.InsertField$Value"),
        "transforms.place.offset.field": "place",
    });
    let copy = Copy::plain(script, of_source, of_sink);
    copy.source.sql("UPDATE t SET n = 3 WHERE id = 2");
    expect_notes(
        &copy.verify("", 0),
        &["not compared, since they depend on when and how a row was sent: __op, __source_ts_ms, place"],
    );

    copy.target.sql("UPDATE t SET ssn = '111', __table = 'u' WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2");
    assert_eq!(
        differences(&copy.verify("--repair --yes", 0)),
        set(["different 1 ssn __table", "extra 3", "missing 2"])
    );
    assert_eq!(copy.target.sql("SELECT string_agg(id || title || ssn, ' ' ORDER BY id) FROM t"), "1a*** 2b***");
}

#[test]
fn rows_whose_deletes_the_sink_keeps_are_not_extra() {
    let copy = Copy::plain(&orders(3), json!({}), json!({ "delete.enabled": false }));
    copy.source.sql("DELETE FROM orders WHERE id = 2");
    copy.verify("--repair --yes", 0);
    assert_eq!(copy.target.sql("SELECT count(*) FROM orders"), "3");
}

#[test]
fn a_row_that_the_sink_refuses_is_a_difference() {
    let copy = Copy::plain(&orders(2), json!({}), json!({ "errors.tolerance": "all" }));
    copy.source.sql(r"INSERT INTO orders VALUES (3, 'a\0b', 0)");
    let report = copy.verify("--repair --yes", 3);
    assert_eq!([&report["counts"]["refused"], &report["counts"]["repaired"]], [1, 0], "{report}");
    assert!(report["differences"][0].to_string().contains("NUL"), "{report}");
}

#[test]
fn what_cannot_be_known_is_said_and_left_alone() {
    let script = "CREATE TABLE keyless (n int); CREATE TABLE hashed (email varchar(80) PRIMARY KEY, n int);
        INSERT INTO keyless VALUES (1); INSERT INTO hashed VALUES ('ada@example.com', 1), ('bob@example.com', 2)";
    let copy = Copy::plain(script, json!({ "column.mask.hash.SHA-256.with.salt.pepper": r".*\.email" }), json!({}));
    let report = copy.verify("--repair --yes", 5);
    expect_notes(&report, &["it has no primary key", "Extra rows are not looked for: the pipeline changes its keys"]);

    copy.target.sql("UPDATE hashed SET n = 9 WHERE n = 1");
    let report = copy.verify("--repair --yes", 3);
    assert_eq!([&report["counts"]["different"], &report["counts"]["repaired"]], [1, 0]);
    assert!(!report.to_string().contains("example.com"), "{report}");
    assert_eq!(copy.target.sql("SELECT count(*) FROM hashed"), "2");
}

#[test]
fn rows_from_another_table_are_not_extra() {
    let script = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)";
    let copy = Copy::plain(script, json!({}), json!({ "collection.name.format": "merged" }));
    copy.verify("", 0);
    expect_notes(&copy.verify(&format!("{} --repair --yes", copy.source.table("a")), 5), &["brings rows to"]);
    copy.target.sql("INSERT INTO merged VALUES (3)");
    assert_eq!(differences(&copy.verify("", 3)), set(["extra 3"]));
}

#[test]
fn a_request_that_cannot_work_is_refused_with_the_cause() {
    let copy = Copy::plain(&orders(1), json!({}), json!({}));
    let worker = &copy.worker;
    worker.create("lines", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "lines" }));
    worker.create("file", json!({ "connector.class": "FileStreamSink", "file": "out", "topics": "lines" }));
    let refuses = |arguments: &str, words: &str| {
        let printed = super::verify(worker, arguments, 1).to_string();
        assert!(printed.contains(words), "{printed}");
    };
    refuses("sink source", "source is a source, where a sink is needed");
    refuses("nobody sink", "nobody not found");
    refuses("lines sink", "lines cannot be verified");
    refuses("source file", "file cannot be verified");
    refuses("source sink --resume", "no unfinished verification");
    refuses("source sink orders", &format!("Write it as in {}", copy.source.table("orders")));
    stop(worker, "sink");
    refuses("source sink", "sink is not running");
}
