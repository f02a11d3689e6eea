//! Changes that the server keeps out of its binlog.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [
    a_server_that_does_not_log_a_captured_database_is_refused,
    a_change_that_may_cascade_into_a_captured_table_stops_the_task,
    ddl_that_moves_rows_stops_the_task_or_has_them_read,
    a_table_that_is_created_again_begins_with_a_truncate,
]);

const KEY: &str = "unlogged.changes.handling.mode";

fn a_server_that_does_not_log_a_captured_database_is_refused(engine: Engine) {
    let mut server = Database::start(engine, &["--binlog-ignore-db=hidden", "--log-slave-updates=OFF"]);
    server.sql("", "CREATE DATABASE shown; CREATE TABLE shown.t (id INT)");
    let worker = ferrule(&[]).started();
    worker.create("all", source(&server, "all", json!({})));
    worker.create("one", source(&server, "one", json!({ "table.include.list": "shown.t" })));
    ["all", "one"].into_iter().for_each(|name| await_streaming(&worker, name));
    server.sql("", "CREATE DATABASE hidden; CREATE TABLE hidden.t (id INT)");
    let errors = |server: &Database, settings| objections(&worker, source(server, "p", settings));
    let ignored = "binlog-ignore-db keeps the captured database hidden out";
    assert!(errors(&server, json!({ "table.include.list": ".*\\.t" })).contains(ignored));
    assert_eq!(errors(&server, json!({ "database.exclude.list": "hidden" })), "");
    assert_eq!(errors(&server, json!({ "snapshot.mode": "initial_only" })), "");
    worker.await_failure("all", ignored);

    let primary = Relay::to(server.port);
    primary.cut();
    let (change, prefix) =
        if engine == Engine::MySql { ("REPLICATION SOURCE", "SOURCE") } else { ("MASTER", "MASTER") };
    let source = format!("{prefix}_HOST = '127.0.0.1', {prefix}_PORT = {}", primary.port);
    server.sql("", &format!("CHANGE {change} TO {source}; START REPLICA SQL_THREAD"));
    assert!(errors(&server, json!({ "database.include.list": "shown" })).contains("_updates=OFF"));
    server.sql("", "STOP REPLICA; RESET REPLICA ALL");

    stop(&worker, "one");
    server.stop();
    server.flags = vec!["--binlog-do-db=hidden".into()];
    server.start_again();
    worker.order("one", "resume");
    worker.await_failure("one", "binlog-do-db keeps the captured database shown out");
    assert_eq!(errors(&server, json!({ "database.include.list": "hidden" })), "");
}

fn a_change_that_may_cascade_into_a_captured_table_stops_the_task(engine: Engine) {
    let db = Schema::shared(
        engine,
        "CREATE TABLE top (note TEXT, id INT PRIMARY KEY); INSERT INTO top (id) VALUES (1), (2), (3), (4);
         CREATE TABLE middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE);
         CREATE TABLE deleted (id INT PRIMARY KEY, CONSTRAINT far FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE);
         CREATE TABLE updated (id INT PRIMARY KEY, top INT)",
    );
    let worker = ferrule(&[]).started();
    let names = ["deleted", "updated"];
    for name in names {
        worker.create(name, db.source(json!({ "table.include.list": db.table(name) })));
        await_streaming(&worker, name);
    }
    let insert = |id: u32| {
        db.sql(&format!(
            "INSERT INTO middle VALUES ({id}); INSERT INTO deleted VALUES ({id}); INSERT INTO updated (id) VALUES ({id})"
        ))
    };
    insert(1);
    await_events(&worker, "updated", &db.topic("updated"), 1);
    db.sql(
        "ALTER TABLE updated ADD CONSTRAINT late FOREIGN KEY (top) REFERENCES top (id) ON UPDATE CASCADE;
         UPDATE top SET note = 'harmless'; SET foreign_key_checks = 0; DELETE FROM top WHERE id = 4",
    );
    insert(2);
    names.into_iter().for_each(|name| _ = await_events(&worker, name, &db.topic(name), 2));

    db.sql("UPDATE top SET id = 5 WHERE id = 3; DELETE FROM top WHERE id = 1");
    insert(5);
    let top = db.table("top");
    let stops = [("deleted", "a delete from", "far"), ("updated", "an update of a key of", "late")];
    for (name, change, foreign_key) in stops {
        let way = format!("{} through its foreign key {foreign_key}", db.table(name));
        assert!(
            worker.await_failure(name, &format!("{change} {top} may have cascaded to rows of {way}")).contains(KEY)
        );
        reconfigure(&worker, name, json!({ KEY: "skip" }));
        assert_eq!(story(&await_events(&worker, name, &db.topic(name), 3)), "c1 c2 c5");
    }
}

fn ddl_that_moves_rows_stops_the_task_or_has_them_read(engine: Engine) {
    let partitions =
        "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (9), PARTITION high VALUES LESS THAN (99))";
    let db = Schema::shared(
        engine,
        &format!(
            "CREATE TABLE parted (id INT PRIMARY KEY) {partitions}; CREATE TABLE other (id INT PRIMARY KEY) {partitions};
             CREATE TABLE staging (id INT PRIMARY KEY); INSERT INTO staging VALUES (1), (2)"
        ),
    );
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "table.include.list": r".*\.(parted|live)" })));
    await_streaming(&worker, "c");
    db.sql("ALTER TABLE other TRUNCATE PARTITION low; RENAME TABLE staging TO live");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("live"), 2)), "r1 r2");
    for change in ["ALTER TABLE other EXCHANGE PARTITION low WITH TABLE live", "ALTER TABLE parted DROP PARTITION low"]
    {
        reconfigure(&worker, "c", json!({ KEY: null }));
        db.sql(change);
        worker.await_failure("c", "an ALTER TABLE may have removed or added rows of");
        reconfigure(&worker, "c", json!({ KEY: "skip" }));
        let sent = events(&worker, &db.topic("parted")).len();
        db.sql(&format!("INSERT INTO parted VALUES ({})", 10 + sent));
        await_events(&worker, "c", &db.topic("parted"), sent + 1);
    }
}

fn a_table_that_is_created_again_begins_with_a_truncate(engine: Engine) {
    const CREATE: &str = "CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY)";
    let db = Schema::shared(engine, "");
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "table.include.list": db.table("(t|other)") })));
    await_streaming(&worker, "c");
    let mut expected = String::new();
    let mut expect = |script: &str, events_of_script: &str| {
        db.sql(script);
        expected = format!("{expected} {events_of_script}").trim().into();
        wait_eq(|| story(&events(&worker, &db.topic("t"))), expected.as_str());
    };
    expect(&format!("DROP TABLE IF EXISTS t; {CREATE}; INSERT INTO t VALUES (1); {CREATE}"), "c1");

    // The drop is remembered with the offset.
    db.sql("DROP TABLE t; CREATE TABLE other (id INT PRIMARY KEY); INSERT INTO other VALUES (1)");
    await_events(&worker, "c", &db.topic("other"), 1);
    reconfigure(&worker, "c", json!({}));
    expect(&format!("{CREATE}; INSERT INTO t VALUES (2); {CREATE}; INSERT INTO t VALUES (3)"), "t c2 c3");
    expect("DROP TABLE t; RENAME TABLE other TO t", "t r1");
    expect("CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho VALUES (1); RENAME TABLE t TO _t_del, _t_gho TO t", "r1");
    expect("CREATE TABLE fresh LIKE t; INSERT INTO fresh VALUES (7); RENAME TABLE t TO stale, fresh TO t", "t r7");
    let name = &db.name;
    expect(
        &format!("DROP DATABASE {name}; CREATE DATABASE {name}; USE {name}; {CREATE}; INSERT INTO t VALUES (4)"),
        "t c4",
    );
    if engine == Engine::MariaDb {
        expect("CREATE OR REPLACE TABLE t (id INT PRIMARY KEY) SELECT 5 AS id", "t c5");
    }
}
