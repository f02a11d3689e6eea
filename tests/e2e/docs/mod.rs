//! Runs the commands in the documentation exactly as they are written, and checks its references.

mod pages;
mod references;
mod shell;

use std::fs;

use pages::Step;
use shell::Shell;

use crate::cluster::{member, new_group};
use crate::support::databases::*;
use crate::support::*;

const PIPELINE: [&str; 2] = ["examples/pipeline/source.properties", "examples/pipeline/sink.properties"];
const ELSEWHERE: &str = "tests/e2e/docs/elsewhere.txt";

fn listed_elsewhere() -> Vec<[String; 4]> {
    let text = fs::read_to_string(ELSEWHERE).unwrap();
    let rows = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| Vec::from_iter(row.split(" | ").map(|cell| cell.trim().into())).try_into().expect(row)).collect()
}

fn is_run_elsewhere(page: &str, command: &str) -> bool {
    listed_elsewhere().iter().any(|[own, start, ..]| own == page && command.starts_with(start))
}

/// Makes a test for each page. Its function sets up what the commands need, runs them, and checks the result.
macro_rules! run_pages {
    ($($test:ident: $page:literal,)*) => {
        const RUN_HERE: &[&str] = &[$($page),*];
        mod page {
            $(#[test] fn $test() { super::$test(super::Shell::new($page)) })*
        }
    };
}

run_pages! {
    readme: "README.md",
    tutorial: "docs/start/tutorial.md",
    operations: "docs/guides/operations.md",
    cli: "docs/reference/cli.md",
    cluster: "docs/guides/cluster.md",
    backups: "docs/guides/backups.md",
    migrate: "docs/guides/migrating.md",
    plugins: "docs/plugins/writing.md",
    signals: "docs/connectors/signals.md",
    transforms: "docs/reference/transforms.md",
}

#[test]
fn every_command_is_run_here_or_is_listed() {
    for page in pages::all().iter().filter(|page| !RUN_HERE.contains(&page.as_str())) {
        for Step { command, .. } in pages::steps(page) {
            assert!(is_run_elsewhere(page, &command), "add {page} to run_pages!, or this to {ELSEWHERE}: {command}");
        }
    }
    for [page, start, file, words] in listed_elsewhere() {
        assert!(pages::steps(&page).iter().any(|step| step.command.starts_with(&start)), "{page} has no {start}");
        let holds_words = fs::read_to_string(&file).is_ok_and(|text| text.contains(&words));
        assert!(file == "lacks" || holds_words, "{file} does not have {words}, so what runs {start}?");
    }
}

fn on_kafka() -> Worker {
    ferrule(&[("bootstrap.servers", &Kafka::shared().address)])
}

fn with_generator(worker: Worker, name: &str) -> Worker {
    let worker = worker.started();
    worker.create(name, json!({ "connector.class": "Datagen", "topic": new_group(), "count": 3 }));
    wait_eq(|| worker.offsets(name), [json!({ "next_id": 3 })]);
    worker
}

fn write_distributed_properties(shell: &Shell) {
    write_properties(&shell.path("connect-distributed.properties"), &member(&new_group(), &[]).settings);
}

fn readme(shell: Shell) {
    let connect = with_generator(ferrule(&[]), "orders");
    let topic = new_group();
    let shell = shell.with("connect", &connect);
    write_properties(&shell.path("connect-standalone.properties"), &on_kafka().settings);
    write_distributed_properties(&shell);
    shell.write("test.txt", "a line\n");
    for (kind, settings) in [("source", "Source\nfile=test.txt\ntopic"), ("sink", "Sink\nfile=test.sink.txt\ntopics")] {
        let properties = format!("name={topic}-{kind}\nconnector.class=FileStream{settings}={topic}\n");
        shell.write(&format!("connect-file-{kind}.properties"), properties);
    }
    let printed = shell.run();
    assert!(printed.contains("orders: would run") && shell.path("test.sink.txt").exists(), "{printed}");
}

fn tutorial(shell: Shell) {
    let server = Database::start(Engine::Postgres, &[]);
    let printed = shell.with_free_localhost().with_postgres(&server).run();
    assert!(printed.contains("4|screw|500"), "{printed}");
    assert_eq!(server.sql("", "SELECT count(*) FROM pg_replication_slots"), "0");
}

fn operations(shell: Shell) {
    let mut worker = ferrule(&[]);
    worker.arguments = PIPELINE.map(|file| std::path::absolute(file).unwrap().display().to_string()).into();
    worker.append("in.txt", "a line\n");
    worker.start();
    wait_eq(|| worker.offsets("example-sink"), [json!({ "kafka_offset": 1 })]);
    let printed = shell.with("localhost", &worker).run();
    assert!(printed.contains("out.txt"), "{printed}");
    wait_eq(|| worker.read("out.txt"), "a line\na line\n");
}

fn cli(shell: Shell) {
    let worker = ferrule(&[]).started();
    PIPELINE.iter().for_each(|file| shell.write(file, fs::read(file).unwrap()));
    // A person is slower than a script, so the topic would exist by the time they ran `tail`.
    worker.append("in.txt", "a line\n");
    worker.create("earlier", json!({ "connector.class": "FileStreamSource", "file": "in.txt", "topic": "lines" }));
    wait_eq(|| worker.values("lines"), ["a line"]);
    let printed = shell.with("localhost", &worker).run();
    assert!(printed.contains("a line"), "{printed}");
    wait_eq(|| worker.read("out.txt"), "a line\na line\n");
}

fn cluster(shell: Shell) {
    write_distributed_properties(&shell);
    let printed = shell.run();
    assert!(printed.contains("ready at"), "{printed}");
}

fn backups(shell: Shell) {
    let old = with_generator(on_kafka(), "orders");
    let new = on_kafka().started();
    shell.with("old", &old).with("new", &new).run();
    assert_eq!(new.offsets("orders"), old.offsets("orders"));
}

fn migrate(shell: Shell) {
    let old = with_generator(on_kafka(), "orders");
    let new = on_kafka().started();
    shell.with("connect", &old).with("ferrule", &new).run();
    assert_eq!([old.states("orders"), new.states("orders")].concat(), ["STOPPED", "RUNNING", "RUNNING"]);
}

fn plugins(shell: Shell) {
    let printed = shell.with_free_localhost().run();
    assert!(printed.contains("the *** is out"), "{printed}");
}

fn signals(shell: Shell) {
    let db =
        Schema::shared(Engine::Postgres, "CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1)");
    let worker = ferrule(&[]).started();
    worker.create("shop", db.source(json!({ "snapshot.mode": "no_data" })));
    await_streaming(&worker, "shop");
    shell.with("localhost", &worker).run();
    assert_eq!(await_events(&worker, "shop", &db.topic("orders"), 1)[0]["op"], "r");
}

fn transforms(shell: Shell) {
    let worker = ferrule(&[]).started();
    let printed = shell.with("localhost", &worker).run();
    assert!(printed.contains(r#""ssn":"""#), "{printed}");
}
