//! Tests of the Db2 connector that need control over the stand-in for Capture.
//!
//! The connector's statements run unchanged on PostgreSQL.

use super::{Kind, Site};
use crate::support::databases::*;
use crate::support::*;

const CHANGES: &str = "asncdc.cdc_$s_t";

fn register(site: &Site, assignments: &str) {
    site.run(&format!("UPDATE asncdc.ibmsnap_register SET {assignments} WHERE source_table = 't'"));
}

#[test]
fn the_source_block_and_the_offset_are_debeziums() {
    let site = Site::new(Kind::Db2);
    site.run("INSERT INTO $t (id) VALUES (1)");
    let worker = site.streaming(json!({}));
    site.run("UPDATE $t SET n = 1");
    let events = site.await_story(&worker, "r1 u1");
    let row = format!("SELECT ibmsnap_commitseq, ibmsnap_intentseq FROM {CHANGES} ORDER BY 1 DESC, 2 DESC LIMIT 1");
    let numbers = site.session().rows(&row, 2).to_lowercase();
    let [commit, change] = [0, 33].map(|at| [0..8, 8..16, 16..32].map(|part| &numbers[at..][part]).join(":"));
    let source = &events[1]["source"];
    let fields = ["connector", "name", "db", "schema", "table", "commit_lsn", "change_lsn"].map(|key| &source[key]);
    assert_eq!(fields, ["db2", &site.name, &site.name, &site.name, "t", &commit, &change]);
    assert!(events[0]["source"]["change_lsn"].is_null() && commit.starts_with("80000000:00000001:"));
    stop(&worker, "c");
    let offset = &worker.offsets("c")[0];
    assert_eq!(["commit_lsn", "change_lsn"].map(|key| &offset[key]), [&commit, &change]);
    assert_eq!(offset["event_serial_no"], 2);
}

#[test]
fn an_offset_of_debeziums_resumes_inside_its_transaction() {
    let site = Site::new(Kind::Db2);
    let worker = site.streaming(json!({}));
    site.run("BEGIN; INSERT INTO $t (id) VALUES (1), (2); UPDATE $t SET n = 1 WHERE id = 1; COMMIT");
    let source = site.await_story(&worker, "c1 c2 u1")[0]["source"].clone();
    stop(&worker, "c");
    let offset =
        json!({ "commit_lsn": source["commit_lsn"], "change_lsn": source["change_lsn"], "event_serial_no": 1 });
    let change = |offset| json!({ "offsets": [{ "partition": { "server": site.name }, "offset": offset }] });
    worker.on("PATCH", "c", "/offsets", change(json!({ "commit_lsn": "00:01" }))).expect_error(400, "16 bytes");
    worker.on("PATCH", "c", "/offsets", change(offset)).expect(200);
    worker.order("c", "resume");
    site.await_story(&worker, "c1 c2 u1 c2 u1");
}

#[test]
fn a_delete_and_an_insert_are_an_update_only_if_they_are_of_one_row_with_nothing_between() {
    let site = Site::new(Kind::Db2);
    site.add_table("u", "id INTEGER PRIMARY KEY");
    site.run("INSERT INTO $t (id) VALUES (1), (2), (3)");
    let worker = site.streaming(json!({ "tombstones.on.delete": false, "snapshot.mode": "no_data" }));
    site.run("BEGIN; DELETE FROM $t WHERE id = 1; INSERT INTO $t (id) VALUES (4); COMMIT");
    site.run("DELETE FROM $t WHERE id = 2; INSERT INTO $t (id) VALUES (2)");
    site.run("BEGIN; DELETE FROM $t WHERE id = 3; INSERT INTO $u VALUES (7); INSERT INTO $t (id) VALUES (3); COMMIT");
    site.run("UPDATE $t SET n = 1 WHERE id = 3");
    site.await_story(&worker, "d1 c4 d2 c2 d3 c3 u3");
}

#[test]
fn tables_are_merged_in_commit_and_intent_order_over_many_pages() {
    let site = Site::new(Kind::Db2);
    site.add_table("u", "id INTEGER PRIMARY KEY, n INTEGER");
    let route =
        json!({ ".type": "org.apache.kafka.connect.transforms.RegexRouter", ".regex": ".*", ".replacement": "all" });
    let worker = site.streaming(merged(prefixed("transforms.all", route), json!({ "transforms": "all" })));
    stop(&worker, "c");
    let mut random = fastrand::Rng::with_seed(3);
    let mut expected = Vec::new();
    let mut late = site.session();
    late.run("BEGIN; INSERT INTO $u (id) VALUES (0)");
    let script = (1..=600).map(|id| {
        let table = if random.u32(..3) == 0 { "$u" } else { "$t" };
        let is_updated = random.bool();
        expected.extend([format!("c{id}")].into_iter().chain(is_updated.then(|| format!("u{id}"))));
        let end = if random.u32(..40) == 0 { "; COMMIT; BEGIN" } else { "" };
        format!(
            "INSERT INTO {table} (id) VALUES ({id}); UPDATE {table} SET n = 1 WHERE id = {id} AND {is_updated}{end}"
        )
    });
    site.run(&format!("BEGIN; {}; COMMIT", Vec::from_iter(script).join("; ")));
    late.run("COMMIT");
    site.settle();
    worker.order("c", "resume");
    assert_eq!(story(&await_events(&worker, "c", "all", expected.len() + 1)), expected.join(" ") + " c0");
}

#[test]
fn an_update_in_one_row_has_its_old_values_if_the_change_table_keeps_them() {
    let site = Site::new(Kind::Db2);
    register(&site, "chg_upd_to_del_ins = 'N'");
    let worker = site.worker().started();
    worker.create("c", site.source(json!({})));
    worker.await_failure("c", "Set CHG_UPD_TO_DEL_INS to 'Y'");
    reconfigure(&worker, "c", json!({ "errors.strict": false }));
    await_streaming(&worker, "c");
    site.run("INSERT INTO $t (id, n) VALUES (1, 1); UPDATE $t SET n = 2");
    assert_eq!(site.await_story(&worker, "c1 u1")[1]["before"], NONE);
    stop(&worker, "c");
    site.run(&format!("ALTER TABLE {CHANGES} ADD xid int, ADD xn int, ADD xnote varchar(1000)"));
    register(&site, "before_img_prefix = 'x'");
    reconfigure(&worker, "c", json!({ "errors.strict": null }));
    site.run("UPDATE $t SET n = 3; UPDATE $t SET id = 2");
    assert_eq!(site.await_story(&worker, "c1 u1 u1 d1 - c2")[2]["before"]["n"], 2);
}

#[test]
fn each_type_is_the_same_in_the_snapshot_and_the_stream() {
    let site = Site::new(Kind::Db2);
    site.add_table(
        "u",
        "id bigint PRIMARY KEY, a smallint, b real, c float8, d decimal(31, 4), e numeric, f char(3), g bytea, h date, i time, \
         j timestamp, k text",
    );
    let values = "-32768, 0.5, 0.1, -123456789012345678901234567.8901, 1.50, 'é', '\\x00ff', '0001-01-01', '23:59:59', \
                  '2020-01-02 03:04:05.678901', 'long'";
    site.run(&format!("INSERT INTO $u VALUES (9223372036854775807, {values})"));
    let worker = site.streaming(json!({ "decimal.handling.mode": "string" }));
    site.run("DELETE FROM $u");
    let row = json!({
        "id": i64::MAX, "a": -32768, "b": 0.5, "c": 0.1, "d": "-123456789012345678901234567.8901", "e": "1.50", "f": "é  ", "g": "AP8=",
        "h": -719_162, "i": 86_399_000, "j": 1_577_934_245_678_901u64, "k": "long",
    });
    let events = site.events(&worker, "u", 2);
    assert_eq!(events[0]["after"], row);
    assert_eq!(events[1]["before"], merged(row, json!({ "k": "__debezium_unavailable_value" })));
}

#[test]
fn an_unknown_operation_and_a_changed_shape_stop_the_task_and_lose_nothing() {
    let site = Site::new(Kind::Db2);
    let worker = site.streaming(json!({}));
    stop(&worker, "c");
    site.run("INSERT INTO $t (id) VALUES (1), (2)");
    site.settle();
    site.run(&format!("UPDATE {CHANGES} SET ibmsnap_operation = 'X' WHERE id = 2"));
    worker.order("c", "resume");
    worker.await_failure("c", "unknown operation 'X'");
    site.run(&format!("UPDATE {CHANGES} SET ibmsnap_operation = 'I'"));
    reconfigure(&worker, "c", json!({ "poll.interval.ms": 21 }));
    wait_until("the second row", || story(&events(&worker, &site.topic("t"))).ends_with("c1 c2"));

    site.run("ALTER TABLE $t ADD more int");
    worker.await_failure("c", "the column more is not there. Alter the change table alike");
    site.run(&format!("ALTER TABLE {CHANGES} ADD more int; INSERT INTO $t (id, more) VALUES (3, 4)"));
    reconfigure(&worker, "c", json!({ "poll.interval.ms": 22 }));
    wait_eq(|| events(&worker, &site.topic("t")).pop().unwrap()["after"]["more"].take(), 4);
}

#[test]
fn a_position_that_was_pruned_stops_the_task() {
    let prune = format!("DELETE FROM {CHANGES} WHERE id < 3");
    let consumer = format!(
        "INSERT INTO asncdc.ibmsnap_prune_set SELECT 'KAFKA', 'KAFKAQUAL', 'SET001', now(), ibmsnap_commitseq FROM {CHANGES} WHERE id = 2"
    );
    let cases = [
        (format!("{consumer}; {prune}"), "IBMSNAP_PRUNE_SET lets Capture prune it"),
        (format!("UPDATE asncdc.ibmsnap_capparms SET retention_limit = 0; {prune}"), "RETENTION_LIMIT"),
        ("UPDATE asncdc.ibmsnap_register SET cd_old_synchpoint = cd_new_synchpoint".into(), "Capture has begun anew"),
        (format!("DELETE FROM {CHANGES}"), "the change table has none"),
    ];
    for (damage, words) in cases {
        let site = Site::new(Kind::Db2);
        let worker = site.streaming(json!({}));
        site.run("INSERT INTO $t (id) VALUES (1)");
        site.await_story(&worker, "c1");
        stop(&worker, "c");
        site.run("INSERT INTO $t (id) VALUES (2); INSERT INTO $t (id) VALUES (3)");
        site.settle();
        site.run(&damage);
        worker.order("c", "resume");
        assert!(worker.await_failure("c", words).contains("snapshot.mode=when_needed"));
        reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed" }));
        wait_eq(|| story(&events(&worker, &site.topic("t"))), "c1 r1 r2 r3");
    }
}

#[test]
fn an_offset_of_another_history_stops_the_task_although_the_log_has_grown_past_it() {
    let moved_back = |id| {
        format!(
            "UPDATE {CHANGES} SET ibmsnap_commitseq = (SELECT ibmsnap_commitseq FROM {CHANGES} WHERE id = 1) WHERE id = {id}"
        )
    };
    let cases = [
        format!("DELETE FROM {CHANGES} WHERE id = 2"),
        format!("UPDATE {CHANGES} SET id = 9 WHERE id = 2"),
        moved_back(2),
        format!("UPDATE asncdc.ibmsnap_register SET cd_old_synchpoint = '\\x{:032}'", 1),
    ];
    for restore in cases {
        let site = Site::new(Kind::Db2);
        let worker = site.streaming(json!({}));
        site.run("INSERT INTO $t (id) VALUES (1); INSERT INTO $t (id) VALUES (2)");
        site.await_story(&worker, "c1 c2");
        stop(&worker, "c");
        site.run(&format!("{restore}; INSERT INTO $t (id) VALUES (3)"));
        site.settle();
        worker.order("c", "resume");
        worker.await_failure("c", "may be lost");
        reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed" }));
        wait_eq(|| story(&events(&worker, &site.topic("t"))), "c1 c2 r1 r2 r3");
    }
}

#[test]
fn an_offset_of_another_database_stops_the_task() {
    let site = Site::new(Kind::Db2);
    let other = Site::new(Kind::Db2);
    let worker = site.streaming(json!({}));
    other.run("INSERT INTO $t (id) VALUES (1), (2)");
    other.settle();
    reconfigure(&worker, "c", json!({ "database.dbname": other.name }));
    worker.await_failure("c", &format!("the offset is of the database {}", site.name));
}

#[test]
fn a_table_that_capture_does_not_follow_is_refused_and_a_later_one_is_read_once_it_does() {
    let site = Site::new(Kind::Db2);
    site.run("CREATE TABLE $u (id int PRIMARY KEY); INSERT INTO $t (id) VALUES (1)");
    site.settle();
    let worker = site.worker().started();
    worker.create("c", site.source(json!({})));
    worker.await_failure("c", ".u is not registered with Capture");
    assert!(worker.records(&site.topic("t")).is_empty());
    site.register("u");
    reconfigure(&worker, "c", json!({ "table.check.interval.ms": 301 }));
    await_streaming(&worker, "c");

    site.run("CREATE TABLE $s.v (id int PRIMARY KEY); INSERT INTO $s.v VALUES (1)");
    worker.await_log(".v is not registered with Capture");
    site.register("v");
    site.events(&worker, "v", 1);
    site.run("INSERT INTO $s.v VALUES (2)");
    assert_eq!(story(&site.events(&worker, "v", 2)), "r1 c2");
    reconfigure(&worker, "c", json!({ "table.check.interval.ms": 302 }));
    site.run("INSERT INTO $s.v VALUES (3)");
    assert_eq!(story(&site.events(&worker, "v", 3)), "r1 c2 c3");
    site.await_story(&worker, "r1");
}

#[test]
fn large_values_are_read_from_the_table() {
    let site = Site::new(Kind::Db2);
    site.add_table("u", "id int, day date, price decimal(5, 2), body text, PRIMARY KEY (price, id, day)");
    let worker = site.streaming(json!({}));
    site.run("INSERT INTO $u VALUES (1, '2024-02-29', 1.5, 'first')");
    assert_eq!(site.events(&worker, "u", 1)[0]["after"]["body"], "first");
    site.run("UPDATE $u SET body = 'second'");
    assert_eq!(site.events(&worker, "u", 2)[1]["after"]["body"], "second");
    site.add_table("v", "id int, body text");
    worker.await_failure("c", "has no primary key to read body by");
}

#[test]
fn pruning_behind_the_offset_does_no_harm() {
    let site = Site::new(Kind::Db2);
    let worker = site.streaming(json!({}));
    site.run("INSERT INTO $t (id) VALUES (1)");
    site.await_story(&worker, "c1");
    stop(&worker, "c");
    site.run(&format!(
        "INSERT INTO asncdc.ibmsnap_prune_set SELECT 'KAFKA', 'KAFKAQUAL', 'SET001', now(), ibmsnap_commitseq FROM {CHANGES}; \
         DELETE FROM {CHANGES}; INSERT INTO $t (id) VALUES (2)"
    ));
    worker.order("c", "resume");
    site.await_story(&worker, "c1 c2");
}
