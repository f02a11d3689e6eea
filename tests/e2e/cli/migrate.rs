//! `ferrule migrate`, and a Java worker's file of offsets.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use crate::support::comparison::{real_connect, real_debezium, recorded};
use crate::support::databases::*;
use crate::support::*;

/// Returns the exit code and everything that was printed.
fn migrate(from: &Rest, to: Option<&Rest>, arguments: &[&str]) -> (i32, String) {
    let url = |rest: &Rest| format!("http://127.0.0.1:{}", rest.port);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.args(["migrate", "--from", &url(from)]).args(to.iter().flat_map(|to| ["--to".into(), url(to)]));
    let output = command.args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[track_caller]
pub fn hand_over(from: &Rest, to: &Rest, name: &str) {
    let (code, printed) = migrate(from, Some(to), &["--apply"]);
    assert!(code == 0 && from.states(name) == ["STOPPED"], "{printed}");
}

/// Starts the worker to migrate from: Debezium in a full run, and otherwise a second Ferrule.
fn original() -> Worker {
    if is_full_run() { real_debezium() } else { on_kafka().started() }
}

fn on_kafka() -> Worker {
    ferrule(&[("bootstrap.servers", &Kafka::shared().address)])
}

#[test]
fn the_report_says_what_would_not_run_and_changes_nothing() {
    let bed = Bed::new(None, 1, &[]);
    let db = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, span interval); CREATE TABLE other (id int)",
    );
    // An open transaction keeps the slot unfinished during the report.
    let mut holder = db.server.client(&db.name).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writeln!(holder.stdin.as_ref().unwrap(), "BEGIN; INSERT INTO other VALUES (1);").unwrap();
    db.await_rows(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL",
        "1",
    );
    bed.create("a/b c", db.source(json!({ "table.include.list": "public.t" })));
    bed.scripted_source(lines(&["a"]), json!({}));
    db.await_rows("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()", "1");
    let (code, printed) = migrate(&bed, None, &[]);
    holder.wait().unwrap();
    let expected = [
        "a/b c: would run",
        "  public.t.span: an interval is exact",
        &format!("{}: would not run", bed.source),
        "test.Scripted",
        "1 of 2 connectors would run",
    ];
    assert!(
        code == 0 && expected.iter().all(|line| printed.contains(line)) && !printed.contains(Database::PASSWORD),
        "{printed}"
    );
    bed.await_states("a/b c", &["RUNNING", "RUNNING"]);
    assert!(
        matches!(migrate(&bed, None, &["missing"]), (1, printed) if printed.contains("has no connector named missing"))
    );
    assert!(matches!(migrate(&bed, None, &["--apply"]), (2, printed) if printed.contains("--to")));
}

#[test]
fn connectors_move_with_their_offsets_and_one_that_fails_is_resumed() {
    let old = Bed::new(Some(Kafka::shared()), 1, &[]);
    let new = on_kafka().started();
    let [input, output] = ["in", "out"].map(|name| old.path(name));
    old.append("in", numbered(0..3));
    old.file_source(json!({ "file": input }));
    old.file_sink(json!({ "file": output }));
    // The relative path differs for each worker, and a folder blocks it on the new one.
    std::fs::create_dir(new.path("copy")).unwrap();
    old.create("fails", json!({ "connector.class": "FileStreamSink", "file": "copy", "topics": old.topic }));
    wait_eq(|| old.read("out"), numbered(0..3));
    old.order(&old.sink, "pause");
    old.await_states(&old.sink, &["PAUSED", "PAUSED"]);
    let (code, printed) = migrate(&old, Some(&new), &["--apply", "--timeout", "10"]);
    let expected =
        ["fails: not moved", "is resumed", &format!("{}: moved", old.source), "only 2 of 3 connectors moved"];
    assert!(code == 1 && expected.iter().all(|line| printed.contains(line)), "{printed}");
    assert_eq!(
        (new.states(&old.sink)[0].as_str(), old.states(&old.source), new.on("GET", "fails", "", NONE).status),
        ("PAUSED", vec!["STOPPED".into()], 404)
    );
    new.order(&old.sink, "resume");
    old.append("in", numbered(3..5));
    wait_eq(|| [old.read("out"), old.read("copy")], [numbered(0..5), numbered(0..5)]);
    assert!(
        matches!(migrate(&old, Some(&new), &["--apply", &old.source]), (0, printed) if printed.contains("moved before"))
    );
}

/// While writes go on, a connector moves there and back, with an `ALTER` before and after each move.
fn hand_over_and_back(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (0)");
    let first = original();
    let second = on_kafka().started();
    let name = &db.name;
    let history = prefixed(
        "schema.history.internal.kafka.",
        json!({ "topic": format!("{name}-history"), "bootstrap.servers": Kafka::shared().address }),
    );
    first.create(
        name,
        db.source(merged(history, json!({ "schema.history.internal.store.only.captured.databases.ddl": true }))),
    );
    let is_over = AtomicBool::new(false);
    let written = AtomicU32::new(0);
    let columns = AtomicU32::new(0);
    let topic = db.topic("t");
    let newest = || events(&second, &topic).pop().unwrap_or_default()["after"].take();
    let alter = || {
        let column = format!("c{}", columns.fetch_add(1, SeqCst));
        db.sql(&format!("ALTER TABLE t ADD {column} INT DEFAULT 7"));
        wait_until("the new column", || newest()[&column] == 7);
    };
    wait_until("the snapshot", || newest()["id"] == 0);
    let moved = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(SeqCst) && written.load(SeqCst) < 8000 {
                let id = written.fetch_add(2, SeqCst);
                db.sql(&format!(
                    "INSERT INTO t (id) VALUES ({}), ({}); SELECT {}(0.05)",
                    id + 1,
                    id + 2,
                    if engine == Engine::Postgres { "pg_sleep" } else { "SLEEP" }
                ));
            }
        });
        let moves = threads.spawn(|| {
            for (from, to) in [(&first, &second), (&second, &first)] {
                alter();
                hand_over(from, to, name);
                alter();
            }
        });
        (moves.join(), is_over.store(true, SeqCst)).0
    });
    assert!(moved.is_ok());
    wait_eq(|| newest()["id"].clone(), written.load(SeqCst));
    let all = events(&second, &topic);
    assert_eq!(all.iter().filter(|event| event["op"] == "r").count(), 1);
    assert!(
        BTreeSet::from_iter(all.iter().map(|event| event["after"]["id"].as_u64().unwrap()))
            .into_iter()
            .eq(0..=written.load(SeqCst).into())
    );
    assert!(first.get(&format!("/connectors/{name}/config"))["snapshot.mode"].is_null());
}

/// The copied rows share LSNs, which lie before the last commit.
#[test]
fn a_hand_back_inside_an_overtaken_copy_loses_no_row() {
    let db = Schema::shared(Engine::Postgres, "CREATE EXTENSION dblink; CREATE TABLE t (id INT PRIMARY KEY)");
    let ours = on_kafka().started();
    let theirs = original();
    let name = &db.name;
    ours.create(name, db.source(json!({ "rate.limit.records.per.second": 100 })));
    await_streaming(&ours, name);
    let rows: String = (1..600).map(|id| format!("{id}\n")).collect();
    let other = format!(
        "port={} host=localhost dbname={name} user={} password={}",
        db.server.port,
        Database::USER,
        Database::PASSWORD
    );
    db.sql(&format!(
        "BEGIN; COPY t FROM STDIN;\n{rows}\\.\nSELECT dblink_exec('{other}', 'INSERT INTO t VALUES (0)'); COMMIT"
    ));
    await_events(&ours, name, &db.topic("t"), 10);
    ours.order(name, "pause");
    ours.await_states(name, &["PAUSED", "PAUSED"]);
    let (code, printed) = migrate(&ours, Some(&theirs), &["--apply"]);
    let offset = &theirs.offsets(name)[0];
    assert!(code == 0 && offset["lsn_proc"].as_u64() < offset["lsn_commit"].as_u64(), "{printed} {offset}");
    theirs.order(name, "resume");
    db.sql("INSERT INTO t VALUES (600)");
    let ids = || BTreeSet::from_iter(events(&ours, &db.topic("t")).iter().map(|event| event["after"]["id"].as_u64()));
    wait_eq(|| ids().len(), 601);
}

on_engines!([on_mysql MySql, on_postgres Postgres] [hand_over_and_back]);

#[test]
fn a_java_workers_offsets_are_imported_once_and_never_written() {
    let address = &Kafka::shared().address;
    let file = |topic: &str| json!({ "connector.class": "FileStreamSource", "file": "in", "topic": topic });
    let answers = recorded("offsets", || {
        let mut connect =
            real_connect(&[("bootstrap.servers", address), ("offset.flush.interval.ms", "200")]).started();
        connect.append("in", numbered(0..2));
        connect.create("é", file("java-offsets"));
        wait_eq(|| connect.offsets("é"), [json!({ "position": 14 })]);
        connect.terminate();
        [("file".into(), json!(std::fs::read(connect.path("offsets")).unwrap()))].into()
    });
    let (bytes, mut worker): (Vec<u8>, _) = (
        serde_json::from_value(answers["file"].clone()).unwrap(),
        ferrule(&[("offset.storage.file.filename", "offsets")]),
    );
    worker.append("offsets", &bytes[..bytes.len() - 9]);
    worker.expect_refusal(1, "cannot import offsets: it is cut short");
    worker.append("offsets", &bytes[bytes.len() - 9..]);
    worker.append("in", numbered(0..3));
    worker.start();
    worker.create("é", file("t"));
    wait_eq(|| worker.values("t"), ["line 2"]);
    assert!(worker.terminate().success());
    worker.append("in", numbered(3..4));
    worker.start();
    wait_eq(|| worker.values("t"), ["line 2", "line 3"]);
    assert_eq!(std::fs::read(worker.path("offsets")).unwrap(), bytes);
}
