//! Offsets: exact resumption, offsets from elsewhere, and a log that is purged.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [
    a_stop_inside_a_transaction_resumes_at_the_next_row,
    an_offset_without_history_is_used_unless_a_captured_table_has_changed,
    the_offset_keeps_up_through_a_restart_and_a_purge_is_noticed,
]);

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE other (id INT);";

/// Returns the binlog's current file and position.
pub fn end_of_log(server: &Database) -> (Value, Value) {
    let status =
        server.sql("", if server.engine == Engine::MySql { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" });
    let mut parts = status.split('\t');
    (parts.next().into(), parts.next().unwrap().parse::<u64>().unwrap().into())
}

fn a_stop_inside_a_transaction_resumes_at_the_next_row(engine: Engine) {
    let db = Schema::shared(engine, TABLE);
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "provide.transaction.metadata": true })));
    await_streaming(&worker, "c");
    let compressed = if engine == Engine::MySql { "SET binlog_transaction_compression = 1;" } else { "" };
    for (round, session) in ["", compressed].into_iter().enumerate() {
        reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": 200 }));
        let insert = |half: usize| {
            format!(
                "INSERT INTO t SELECT n + {} FROM {} WHERE n <= 2000 ORDER BY n;",
                4000 * round + 2000 * half,
                numbers()
            )
        };
        db.sql(&format!("{session} BEGIN; {} {} COMMIT", insert(0), insert(1)));
        await_events(&worker, "c", &db.topic("t"), 4000 * round + 1);
        stop(&worker, "c");
        let offset = worker.offsets("c").remove(0);
        assert!(offset[if session.is_empty() { "row" } else { "payload_row" }].is_u64(), "{offset}");
        reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": null }));
        await_events(&worker, "c", &db.topic("t"), 4000 * round + 4000);
    }
    let sent: Vec<_> = events(&worker, &db.topic("t"))
        .iter()
        .map(|event| [&event["after"]["id"], &event["transaction"]["total_order"]].map(Value::as_u64))
        .collect();
    assert!(sent.into_iter().eq((0..8000).map(|number| [Some(number + 1), Some(number % 4000 + 1)])));
}

fn an_offset_without_history_is_used_unless_a_captured_table_has_changed(engine: Engine) {
    let db = Schema::shared(engine, TABLE);
    let worker = ferrule(&[]).started();
    let start_at = |name: &str, (file, pos): &(Value, Value)| {
        let config = db.source(json!({ "topic.prefix": name, "table.exclude.list": r".*\.other" }));
        worker
            .send("POST", "/connectors", json!({ "name": name, "config": config, "initial_state": "STOPPED" }))
            .expect(201);
        let patch = |offset| {
            worker.on(
                "PATCH",
                name,
                "/offsets",
                json!({ "offsets": [{ "partition": { "server": name }, "offset": offset }] }),
            )
        };
        patch(json!({ "pos": pos })).expect_error(400, "must name a binlog 'file'");
        // As in Debezium's offsets, the time is not that of the event before the position.
        let gtids = (engine == Engine::MariaDb).then(|| db.sql(&format!("SELECT BINLOG_GTID_POS({file}, {pos})")));
        patch(json!({ "file": file, "pos": pos, "gtids": gtids, "ts_sec": 1, "server_id": 1 })).expect(200);
        worker.order(name, "resume");
    };
    let offset = end_of_log(db.server);
    db.sql("INSERT INTO t VALUES (1); ALTER TABLE other ADD a INT; CREATE TABLE new (id INT); INSERT INTO new VALUES (2); ALTER TABLE new ADD a INT");
    start_at("fine", &offset);
    assert_eq!(story(&await_events(&worker, "fine", &format!("fine.{}.new", db.name), 1)), "c2");
    assert_eq!(story(&await_events(&worker, "fine", &format!("fine.{}.t", db.name), 1)), "c1");

    db.sql("ALTER TABLE t RENAME COLUMN id TO renamed");
    start_at("late", &offset);
    worker.await_failure("late", &format!("{}.t cannot be known as it was then", db.name));
    assert_eq!(worker.offsets("late")[0]["pos"], offset.1);
}

fn the_offset_keeps_up_through_a_restart_and_a_purge_is_noticed(engine: Engine) {
    let flags = if engine == Engine::MySql { &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"][..] } else { &[] };
    let mut server = Database::start(engine, flags);
    let mut worker = ferrule(&[]).started();
    server.sql("", &format!("CREATE DATABASE d; USE d; {TABLE}"));
    let names = ["gtids", "files"];
    for name in names {
        let settings = json!({ "table.include.list": "d.t", "gtid.ignore.on.recovery": name == "files", "heartbeat.interval.ms": if name == "files" { 50 } else { 0 } });
        worker.create(name, source(&server, name, settings));
        await_streaming(&worker, name);
    }
    let await_all = |worker: &Worker, server: &Database, expected: &str| {
        for name in names {
            wait_eq(|| story(&events(worker, &format!("{name}.d.t"))), expected);
            wait_until("the end of the log", || {
                Some(end_of_log(server))
                    == worker.offsets(name).pop().map(|offset| (offset["file"].clone(), offset["pos"].clone()))
            });
        }
    };
    server.sql("d", "INSERT INTO t VALUES (1); FLUSH LOGS; INSERT INTO other VALUES (1)");
    await_all(&worker, &server, "c1");
    assert!(worker.offsets("gtids")[0]["gtids"].is_string());
    assert!(await_events(&worker, "files", "__debezium-heartbeat.files", 3)[2]["ts_ms"].is_u64());
    assert_eq!(parsed(&worker.records("__debezium-heartbeat.files")[0]["key"]), json!({ "serverName": "files" }));

    server.stop();
    assert!(worker.terminate().success());
    worker.start();
    wait_eq(|| worker.progress("gtids")["waiting_on"].clone(), "retry");
    server.start_again();
    server.sql("d", "INSERT INTO t VALUES (2)");
    await_all(&worker, &server, "c1 c2");

    names.into_iter().for_each(|name| stop(&worker, name));
    server.sql("d", "INSERT INTO t VALUES (3); FLUSH LOGS");
    let newest = end_of_log(&server).0;
    // The server keeps a file for as long as it believes that a closed connection still reads it.
    wait_until("the purge", || {
        server
            .sql("d", &format!("INSERT INTO other VALUES (2); PURGE BINARY LOGS TO {newest}; SHOW BINARY LOGS"))
            .lines()
            .count()
            == 1
    });
    for name in names {
        worker.order(name, "resume");
        worker.await_failure(name, "no longer reaches back to the offset");
        reconfigure(&worker, name, json!({ "snapshot.mode": "when_needed" }));
    }
    await_all(&worker, &server, "c1 c2 r1 r2 r3");

    server.sql("", "SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = NOBLOB");
    let errors = objections(&worker, source(&server, "p", json!({})));
    assert!(errors.contains("Set binlog_format='ROW'") && errors.contains("Set binlog_row_image='FULL'"), "{errors}");
}
