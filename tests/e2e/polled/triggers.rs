//! The trigger engine, with what only PostgreSQL's dialect can show here.

use super::{Kind, Site};
use crate::databases::*;
use crate::support::*;

const OWN_OBJECTS: &str = "SELECT (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal) \
    + (SELECT count(*) FROM pg_class WHERE relnamespace::regnamespace::text = 'ferrule') \
    + (SELECT count(*) FROM pg_proc WHERE pronamespace::regnamespace::text = 'ferrule')";

fn own_table(site: &Site, ending: &str) -> String {
    let sql = format!(
        "SELECT 'ferrule.' || tablename FROM pg_tables WHERE schemaname = 'ferrule' AND tablename LIKE '%{ending}'"
    );
    site.session().rows(&sql, 1)
}

#[test]
fn installing_again_changes_nothing_and_removing_leaves_nothing() {
    let site = Site::new(Kind::Triggers);
    let worker = site.streaming(json!({}));
    site.run("INSERT INTO $t (id) VALUES (1)");
    site.await_story(&worker, "c1");
    let statements = || worker.log().matches("running ").count();
    let before = statements();
    reconfigure(&worker, "c", json!({ "poll.interval.ms": 21 }));
    site.run("TRUNCATE $t; INSERT INTO $t (id) VALUES (2)");
    site.await_story(&worker, "c1 c2");
    assert_eq!(statements(), before);

    reconfigure(&worker, "c", json!({ "trigger.mode": "remove" }));
    site.await_rows(OWN_OBJECTS, "0");
    site.run("INSERT INTO $t (id) VALUES (3)");
    reconfigure(&worker, "c", json!({ "trigger.mode": "install" }));
    worker.await_failure("c", "removed and installed again");
    reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed", "skipped.operations": "none" }));
    await_streaming(&worker, "c");
    site.run("TRUNCATE $t");
    site.await_story(&worker, "c1 c2 r2 r3 t");
}

#[test]
fn an_administrator_can_run_the_printed_statements_for_a_user_who_may_only_read() {
    let site = Site::new(Kind::Triggers);
    site.run("CREATE USER $s PASSWORD 'p;{ä} %41+'; GRANT USAGE ON SCHEMA $s TO $s; GRANT SELECT ON $t TO $s");
    site.run("INSERT INTO $t (id) VALUES (1)");
    let worker = site.worker().started();
    worker.create("c", site.source(json!({ "database.user": site.name, "database.password": "p;{ä} %41+" })));
    worker.await_failure("c", "set trigger.ddl=print");
    let obey = |changes| {
        reconfigure(&worker, "c", changes);
        let trace = worker.await_failure("c", "have an administrator run");
        Database::shared(Engine::Postgres).sql(&site.name, &trace[trace.find("-- trigger.ddl").unwrap()..]);
        worker.on("POST", "c", "/tasks/0/restart", NONE).expect(204);
        worker.await_states("c", &["RUNNING", "RUNNING"]);
    };
    obey(json!({ "trigger.ddl": "print" }));
    site.await_story(&worker, "r1");
    site.run("INSERT INTO $t (id) VALUES (2)");
    site.await_story(&worker, "r1 c2");
    site.await_rows(&format!("SELECT count(*) FROM {}", own_table(&site, "queue")), "0");
    obey(json!({ "trigger.mode": "remove" }));
    site.await_rows(OWN_OBJECTS, "0");
}

#[test]
fn a_changed_table_is_read_again_and_a_new_one_is_taken_up() {
    let site = Site::new(Kind::Triggers);
    let worker = site.streaming(json!({}));
    site.run("INSERT INTO $t (id) VALUES (1), (2)");
    site.await_story(&worker, "c1 c2");
    stop(&worker, "c");
    site.run("DELETE FROM $t WHERE id = 2; ALTER TABLE $t DROP note, ADD more int NOT NULL DEFAULT 7");
    site.run("INSERT INTO $t (id) VALUES (3)");
    worker.order("c", "resume");
    let events = site.await_story(&worker, "c1 c2 d2 - c3 r1 r3");
    assert_eq!(
        [&events[4]["after"]["more"], &events[5]["after"]],
        [&json!(7), &json!({ "id": 1, "n": null, "more": 7 })]
    );

    await_streaming(&worker, "c");
    site.run("ALTER TABLE $t RENAME more TO other");
    assert_eq!(site.await_story(&worker, "c1 c2 d2 - c3 r1 r3 r1 r3")[8]["after"]["other"], 7);
    site.run("BEGIN; CREATE TABLE $u (id int); INSERT INTO $u VALUES (1); COMMIT");
    site.events(&worker, "u", 1);
    site.run("UPDATE $u SET id = 2");
    assert_eq!(story(&site.events(&worker, "u", 2)), "r1 u2");
    site.await_rows("SELECT count(*) FROM pg_tables WHERE schemaname = 'ferrule' AND tablename LIKE '%rows%'", "2");
}

#[test]
fn a_table_whose_triggers_were_switched_off_is_read_again() {
    let site = Site::new(Kind::Triggers);
    let worker = site.streaming(json!({}));
    site.run("BEGIN; ALTER TABLE $t DISABLE TRIGGER ALL; INSERT INTO $t (id) VALUES (1); COMMIT");
    site.await_story(&worker, "r1");
    worker.await_log("it is read again");
}

#[test]
fn changes_are_purged_only_behind_a_durable_offset() {
    let site = Site::new(Kind::Triggers);
    let mut worker = site.streaming(json!({ "rate.limit.records.per.second": 500 }));
    let (queue, images) = (own_table(&site, "queue"), own_table(&site, "rows_1"));
    site.fill(1..=4000, "'a'");
    wait_until("a purge", || site.session().rows(&format!("SELECT count(*) < 4000 FROM {queue}"), 1) == "1");
    worker.kill();
    let purged = site.session().rows(&format!("SELECT purged FROM {}", own_table(&site, "state")), 1);
    worker.start();
    stop(&worker, "c");
    let offset = worker.offsets("c").remove(0);
    assert!(offset["page"].as_u64() >= purged.parse().ok(), "{offset} {purged}");
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
    site.await_rows(&format!("SELECT (SELECT count(*) FROM {queue}) + (SELECT count(*) FROM {images})"), "0");
    let ids = site.events(&worker, "t", 4000).into_iter().map(|event| event["after"]["id"].as_u64());
    assert_eq!(std::collections::BTreeSet::from_iter(ids).len(), 4000);

    stop(&worker, "c");
    let earlier = json!({ "partition": { "server": site.name }, "offset": merged(offset, json!({ "page": 1 })) });
    worker.on("PATCH", "c", "/offsets", json!({ "offsets": [earlier] })).expect(200);
    worker.order("c", "resume");
    worker.await_failure("c", "pages up to 4 are purged");
}

#[test]
fn each_type_is_the_same_in_the_snapshot_and_the_stream_whatever_the_writers_settings() {
    let site = Site::new(Kind::Triggers);
    let table = r#"$s."a ""b'; c""#;
    Database::shared(Engine::Postgres).sql(
        &site.name,
        &format!(
            r#"CREATE TABLE {table} (id bigint PRIMARY KEY, "it's ?" bool, b real, c float8, d numeric(30, 4), e bytea, f date, g time,
                 h timestamp, i timestamptz, j jsonb, k uuid, l int[], m interval, o char(3), p text) PARTITION BY HASH (id);
               CREATE TABLE $s.part PARTITION OF {table} FOR VALUES WITH (MODULUS 1, REMAINDER 0);
               INSERT INTO {table} VALUES (-1, true, 0.1, 0.30000000000000004, -12345678901234567890123456.7891, '\x00ff', '0001-01-01',
                 '23:59:59.999999', '2020-01-02 03:04:05.678901', '2020-01-02 03:04:05+02', '{{"a": [1, "\""]}}',
                 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{{1,NULL}}', '1 day 2 hours', 'é', E'😀\r\n' || repeat('x', 100000))"#
        )
        .replace("$s", &site.name),
    );
    let worker = site.streaming(json!({ "decimal.handling.mode": "string" }));
    let settings =
        "SET DateStyle = 'German'; SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -5; SET bytea_output = escape";
    site.run(&format!("{settings}; DELETE FROM $s.part"));
    let row = json!({
        "id": -1, "it's ?": true, "b": 0.1, "c": 0.30000000000000004, "d": "-12345678901234567890123456.7891", "e": "AP8=", "f": -719_162,
        "g": 86_399_999_999u64, "h": 1_577_934_245_678_901u64, "i": "2020-01-02T01:04:05.000000Z", "j": r#"{"a": [1, "\""]}"#,
        "k": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "l": "{1,NULL}", "m": "P1DT2H", "o": "é  ", "p": format!("😀\r\n{}", "x".repeat(100_000)),
    });
    let events = site.events(&worker, "a__b___c", 2);
    assert!(
        events[0]["after"] == row && events[1]["before"] == row,
        "{:.1500} {:.1500}",
        events[0].to_string(),
        events[1].to_string()
    );
}
