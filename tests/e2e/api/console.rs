//! The web console in Chromium. Each test starts the servers for one file of tests/browser.

use std::path::Path;
use std::process::Command;

use crate::cluster::{member, new_group};
use crate::support::databases::*;
use crate::support::*;

fn node(file: &str) -> Command {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/browser/{file}.test.js"));
    let mut node = Command::new("node");
    node.arg("--test-reporter=spec").arg(script);
    node
}

/// Runs a browser test file. It receives `more` as `given`, with the worker's address and folder.
fn browse(file: &str, worker: &Worker, more: Value) {
    let given = json!({
        "url": format!("http://{}", worker.id()), "folder": worker.path(""), "chromium": tool("chromium/chromium"),
        "screenshots": target_dir().join("screenshots"),
    });
    print!("{}", output_of(node(file).env("FERRULE_BROWSER_TEST", merged(given, more).to_string())));
}

/// The full run uses a cluster. It has a broker of its own, because the scenarios' topics have fixed names.
fn worker_with_partitions(partitions: &str) -> (Option<Kafka>, Worker) {
    if !is_full_run() {
        return (None, ferrule(&[("embedded.partitions", partitions)]));
    }
    let kafka = Kafka::start(QUICK_JVM, &[("num.partitions", partitions)]);
    let worker = ferrule(&[]).in_cluster(&kafka, &new_group());
    (Some(kafka), worker)
}

#[test]
fn judges_the_health_of_tasks() {
    output_of(&mut node("health"));
}

#[test]
fn shows_what_connectors_are_doing() {
    let rows = "CREATE TABLE customers AS SELECT generate_series(1, 20) AS id;
                CREATE TABLE orders AS SELECT generate_series(1, 200000) AS id; ANALYZE";
    let shop = Schema::shared(Engine::Postgres, rows);
    let source = shop.source(json!({ "snapshot.tables.order.by.row.count": "ascending", "slot.drop.on.stop": true }));
    browse("watching", &with_probe(ferrule(&[])).started(), json!({ "postgres": source }));
}

#[test]
fn creates_and_edits_connectors() {
    let (_kafka, worker) = worker_with_partitions("1");
    browse("editing", &with_probe(worker).started(), json!({}));
}

#[test]
fn operates_connectors() {
    let (_kafka, worker) = worker_with_partitions("1");
    let worker = with_probe(worker);
    worker.append("plugins/page.wasm", "<html>");
    browse("operating", &worker.started(), json!({}));
}

#[test]
fn verifies_a_copy_and_sends_signals() {
    let source = Schema::shared(Engine::MySql, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let target = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (7)");
    let worker = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    worker.create("source", source.source(json_converters(true)));
    worker.create("sink", target.sink(JDBC_SINK, &source.topic("t"), upserting(json!({ "table.name.format": "t" }))));
    let given = json!({ "table": source.table("t"), "topic": source.topic("t"), "mysql": source.source(json!({})) });
    browse("copying", &worker, given);
    assert_eq!(target.sql("SELECT count(*) FROM t"), "2");
}

#[test]
fn guards_against_mistakes_and_shows_any_record() {
    let (_kafka, worker) = worker_with_partitions("2");
    browse("mistakes", &worker.started(), json!({}));
}

#[test]
fn honours_the_roles() {
    let mut worker = with_probe(ferrule(&[("rest.auth.admin.file", "admins"), ("rest.auth.readonly.file", "readers")]));
    worker.append("admins", "ada=first\n");
    worker.append("readers", "bob=second\n");
    worker.spawn();
    let login = basic("ada:first");
    let health = || worker.try_send("GET", "/health", &[("Authorization", &login)], b"");
    wait_until("the worker's health", || health().is_ok_and(|answer| answer.status == 200));
    let user = |name, password| json!({ "username": name, "password": password });
    browse("roles", &worker, json!({ "admin": user("ada", "first"), "reader": user("bob", "second") }));
}

#[test]
fn shows_a_cluster() {
    let group = new_group();
    let [leader, other] = [(); 2].map(|()| member(&group, &[]).started());
    let topic = format!("{group}-orders");
    Kafka::shared().create_topic(&topic, 3);
    browse("cluster", &other, json!({ "leader": leader.id(), "other": other.id(), "topic": topic }));
}
