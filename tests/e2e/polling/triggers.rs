//! Tests of the trigger connector that can run only with PostgreSQL's dialect.

use super::{Kind, Site};
use crate::support::databases::*;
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
    site.await_story(&worker, "c1 t c2");
    assert_eq!(statements(), before);

    reconfigure(&worker, "c", json!({ "trigger.mode": "remove" }));
    site.await_rows(OWN_OBJECTS, "0");
    site.run("INSERT INTO $t (id) VALUES (3)");
    reconfigure(&worker, "c", json!({ "trigger.mode": "install" }));
    worker.await_failure("c", "removed and installed again");
    reconfigure(&worker, "c", json!({ "snapshot.mode": "when_needed" }));
    await_streaming(&worker, "c");
    site.run("TRUNCATE $t");
    site.await_story(&worker, "c1 t c2 r2 r3 t");
}

#[test]
fn deleting_the_connector_names_its_triggers_and_tables_and_one_step_removes_them() {
    let site = Site::new(Kind::Triggers);
    site.run("CREATE TABLE $u (id int) PARTITION BY LIST (id); CREATE TABLE $s.part PARTITION OF $u DEFAULT");
    let worker = site.streaming(json!({}));
    let warnings = worker.on("DELETE", "c", "", NONE).warnings.concat();
    assert!(warnings.contains("trigger"), "{warnings}");
    let route = "/ferrule/v1/leftovers/c";
    let named = worker.get(route)["leftovers"].to_string();
    for words in [format!("_rows on {}.t", site.name), own_table(&site, "queue"), own_table(&site, "rows_2")] {
        assert!(named.contains(&words), "{words} in {named}");
    }
    worker.send("DELETE", route, NONE).expect(200);
    assert_eq!(site.session().rows(OWN_OBJECTS, 1), "0");
    site.run("INSERT INTO $t (id) VALUES (1); TRUNCATE $s.part");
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
    assert_eq!(events[2]["before"], json!({ "id": 2, "n": null, "note": null }));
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
fn a_table_whose_triggers_were_off_for_a_moment_is_sent_again_after_a_truncate() {
    let site = Site::new(Kind::Triggers);
    site.run("INSERT INTO $t (id) VALUES (1)");
    let worker = site.streaming(json!({}));
    let unseen = |changes| {
        site.run(&format!(
            "BEGIN; ALTER TABLE $t DISABLE TRIGGER ALL; {changes}; ALTER TABLE $t ENABLE TRIGGER ALL; COMMIT"
        ))
    };
    unseen("UPDATE $t SET id = 2");
    site.await_story(&worker, "r1 t r2");

    await_streaming(&worker, "c");
    reconfigure(&worker, "c", json!({ "snapshot.mode": "no_data" }));
    unseen("UPDATE $t SET id = 3");
    worker.await_failure("c", "may have lost rows that no trigger saw");
    reconfigure(&worker, "c", json!({ "snapshot.mode": "initial" }));
    site.await_story(&worker, "r1 t r2 t r3");
}

#[test]
fn a_partition_that_is_truncated_or_attached_has_its_table_sent_again() {
    let site = Site::new(Kind::Triggers);
    let partition = |name: &str, id| format!("CREATE TABLE $s.{name} PARTITION OF $u FOR VALUES IN ({id})");
    site.run("CREATE TABLE $u (id int PRIMARY KEY) PARTITION BY LIST (id)");
    site.run(&[partition("one", 1), partition("two", 2), "INSERT INTO $u VALUES (1), (2)".into()].join("; "));
    let worker = site.streaming(json!({ "table.include.list": r".*\.u" }));
    let mut expected = "r1 r2".to_owned();
    let mut expect = |more: &str| {
        expected = format!("{expected} {more}");
        assert_eq!(story(&site.events(&worker, "u", expected.split(' ').count())), expected);
        await_streaming(&worker, "c");
    };
    site.run("TRUNCATE $s.one");
    expect("t r2");
    site.run("BEGIN; TRUNCATE $u; COMMIT; INSERT INTO $u VALUES (1)");
    expect("t c1");
    site.run(&partition("three", 3));
    site.await_rows("SELECT count(*) FROM pg_trigger WHERE tgrelid = '$s.three'::regclass", "2");
    site.run("INSERT INTO $u VALUES (3)");
    expect("c3");
    site.run("CREATE TABLE $s.four (LIKE $u); INSERT INTO $s.four VALUES (4)");
    site.run("ALTER TABLE $u ATTACH PARTITION $s.four FOR VALUES IN (4)");
    expect("r1 r3 r4");
    site.run("ALTER TABLE $u DETACH PARTITION $s.two; TRUNCATE $s.two; DELETE FROM $u WHERE id = 4");
    worker.await_failure("c", "was dropped or detached");
    reconfigure(&worker, "c", json!({ "unlogged.changes.handling.mode": "skip" }));
    expect("d4 -");

    stop(&worker, "c");
    site.run(&format!("{}; INSERT INTO $u VALUES (5); TRUNCATE $s.five", partition("five", 5)));
    worker.order("c", "resume");
    expect("c5 t r1 r3");
    reconfigure(&worker, "c", json!({ "trigger.mode": "remove" }));
    site.await_rows(OWN_OBJECTS, "0");
}

#[test]
fn a_partition_that_goes_while_the_connector_is_stopped_fails_it_and_is_read_if_it_returns() {
    let site = Site::new(Kind::Triggers);
    site.run("CREATE TABLE $u (id int PRIMARY KEY) PARTITION BY RANGE (id)");
    site.run("CREATE TABLE $s.low PARTITION OF $u FOR VALUES FROM (0) TO (5); INSERT INTO $u VALUES (1)");
    let worker = site.streaming(json!({ "table.include.list": r".*\.u" }));
    stop(&worker, "c");
    site.run("ALTER TABLE $u DETACH PARTITION $s.low; INSERT INTO $s.low VALUES (2)");
    worker.order("c", "resume");
    worker.await_failure("c", "set unlogged.changes.handling.mode=skip");
    site.run("ALTER TABLE $u ATTACH PARTITION $s.low FOR VALUES FROM (0) TO (5)");
    reconfigure(&worker, "c", json!({}));
    assert_eq!(story(&site.events(&worker, "u", 3)), "r1 r1 r2");
}

#[test]
fn a_virtual_column_is_refused_until_it_is_excluded() {
    let site = Site::new(Kind::Triggers);
    let worker = site.streaming(json!({}));
    site.add_table("u", "id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL");
    worker.await_failure("c", "u.twice has the type VIRTUAL");
    site.run("INSERT INTO $u VALUES (1)");
    reconfigure(&worker, "c", json!({ "column.exclude.list": r".*\.twice" }));
    assert_eq!(site.events(&worker, "u", 1)[0]["after"], json!({ "id": 1 }));
}

#[test]
fn the_last_changes_of_a_dropped_table_are_sent() {
    let site = Site::new(Kind::Triggers);
    let worker = site.streaming(json!({}));
    stop(&worker, "c");
    site.run("INSERT INTO $t (id, n) VALUES (1, 5); DROP TABLE $t");
    worker.order("c", "resume");
    assert_eq!(site.await_story(&worker, "c1")[0]["after"]["n"], 5);
}

#[test]
fn an_offset_inside_a_page_that_a_restore_has_taken_back_stops_the_task() {
    let site = Site::new(Kind::Triggers);
    let worker = site.streaming(json!({}));
    stop(&worker, "c");
    let inside = merged(worker.offsets("c").remove(0), json!({ "change": 5 }));
    let offsets = json!({ "offsets": [{ "partition": { "server": site.name }, "offset": inside }] });
    worker.on("PATCH", "c", "/offsets", offsets).expect(200);
    worker.order("c", "resume");
    worker.await_failure("c", "as after a restore");
}

#[test]
fn dates_beyond_four_digits_are_carried_and_what_fits_no_mode_stops_the_task() {
    let site = Site::new(Kind::Triggers);
    site.add_table("u", "id int PRIMARY KEY, day date, at timestamptz, price numeric(5, 2)");
    let worker = site.streaming(json!({}));
    site.run("INSERT INTO $u VALUES (1, '0044-03-15 BC', '12345-06-07 08:09:10+00', NULL)");
    let row = site.events(&worker, "u", 1)[0]["after"].take();
    assert_eq!(row["day"].to_string(), site.session().rows("SELECT day - '1970-01-01' FROM $u", 1));
    assert_eq!(row["at"], "+12345-06-07T08:09:10.000000Z");
    site.run("UPDATE $u SET price = 'NaN'");
    assert!(worker.await_failure("c", "u.price cannot be represented").contains("decimal.handling.mode=string"));
    reconfigure(&worker, "c", json!({ "decimal.handling.mode": "string" }));
    assert_eq!(site.events(&worker, "u", 2)[1]["after"]["price"], "NAN");
}

#[test]
fn changes_are_purged_only_behind_a_durable_offset() {
    let site = Site::new(Kind::Triggers);
    let mut worker = site.streaming(json!({ "rate.limit.records.per.second": 500 }));
    let queue = own_table(&site, "queue");
    let images = own_table(&site, "rows_1");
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
