//! Configs that are kept in a folder.

use std::fs::{self, File};

use super::{command, expect, json};
use crate::support::*;

const RESOURCES: &str = r#"
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaTopic
metadata: {name: t}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: out
  labels: {strimzi.io/cluster: connect}
spec:
  class: FileStreamSink
  tasksMax: 2
  autoRestart: {enabled: true}
  config:
    topics: 007
    file: 1.10
    errors.log.enable: true
"#;

fn write(worker: &Worker, name: &str, text: &str) {
    fs::create_dir_all(worker.path(name).parent().unwrap()).unwrap();
    fs::write(worker.path(name), text).unwrap();
}

#[test]
fn a_folder_of_any_formats_is_applied_and_pruned() {
    let worker = ferrule(&[]).started();
    write(&worker, "git/a/strimzi.YAML", &format!("\u{feff}{}", RESOURCES.replace('\n', "\r\n")));
    write(&worker, "git/flat.yml", "name: flat\nconnector.class: Datagen\ntopic: 'no'\ncount: 0\nowner: me\n---\n");
    write(
        &worker,
        "git/in.properties",
        "name=in\nconnector.class=FileStreamSource\nfile=in\ntopic=t\nproducer.overide.acks=1",
    );
    write(&worker, "git/.github/ci.yml", "jobs: [");
    write(&worker, "git/README.md", "Our connectors");
    worker.create("stray", json!({ "connector.class": "Datagen", "topic": "t", "count": 0 }));

    let unknown = ["'owner' is not a known key", "'producer.overide.acks' is not a known key"];
    expect(&worker, "apply git --prune --dry-run", 0, &[&unknown[..], &["stray: would be deleted"]].concat());
    assert_eq!(worker.get("/connectors"), json!(["stray"]));
    expect(&worker, "apply git --prune", 0, &["out: created flat: created in: created stray: deleted"]);
    let expected = json!({
        "name": "out", "connector.class": "FileStreamSink", "tasks.max": "2", "restart.failed.tasks": "true",
        "topics": "007", "file": "1.10", "errors.log.enable": "true",
    });
    assert_eq!(worker.get("/connectors/out/config"), expected);

    write(&worker, "git/a/strimzi.YAML", &format!("{RESOURCES}  state: paused"));
    expect(&worker, "apply git --prune", 0, &["out: updated ~ its state is PAUSED flat: unchanged in: unchanged"]);
    worker.await_states("out", &["PAUSED"; 3]);
    write(&worker, "piped", RESOURCES);
    let printed = output_of(command(&worker, "apply -").stdin(File::open(worker.path("piped")).unwrap()));
    assert!(printed.contains("its state is RUNNING"), "{printed}");
    worker.await_states("out", &["RUNNING"; 3]);
}

#[test]
fn every_error_is_reported_at_once_and_nothing_is_changed() {
    let worker = ferrule(&[]).started();
    worker.create("kept", json!({ "connector.class": "Datagen", "topic": "t", "count": 0 }));
    write(&worker, "git/broken.yaml", "name: [");
    write(&worker, "git/good.yaml", "name: good\nconfig:\n  connector.class: Datagen\n  topic: t");
    write(&worker, "git/kind.yaml", &RESOURCES.replace("KafkaConnector", "KafkaConector"));
    write(&worker, "git/list.yaml", "name: list\nconnector.class: FileStreamSink\ntopics: [a, b]");
    write(&worker, "git/wrong.json", r#"{"name": "wrong", "connector.class": "FileStreamSink", "tasks.max": "x"}"#);
    let errors =
        ["broken.yaml: ", "must be KafkaConnector", "list.yaml: topics: ", "Must configure one of", "tasks.max"];
    expect(&worker, "apply git --prune", 1, &[&errors[..], &["good: not applied"]].concat());
    expect(&worker, "validate git", 1, &[&errors[..], &["good: valid wrong: invalid"]].concat());
    write(&worker, "empty/README.md", "");
    expect(&worker, "apply empty --prune", 1, &["there is no connector"]);
    assert_eq!(worker.get("/connectors"), json!(["kept"]));
}

#[test]
fn an_unchanged_connector_is_not_validated() {
    let provider = "org.apache.kafka.common.config.provider.FileConfigProvider";
    let mut worker = ferrule(&[("config.providers", "file"), ("config.providers.file.class", provider)]);
    let secrets = worker.path("secrets").display().to_string();
    worker.set("config.providers.file.param.allowed.paths", &secrets);
    worker.append("secrets", "topic=t");
    let worker = worker.started();
    write(&worker, "c.yaml", &format!("name: c\nconnector.class: Datagen\ncount: 0\ntopic: ${{file:{secrets}:topic}}"));
    expect(&worker, "apply c.yaml", 0, &["c: created"]);
    write(&worker, "secrets", "");
    expect(&worker, "apply c.yaml", 0, &["c: unchanged"]);
    expect(&worker, "validate c.yaml", 1, &["c: invalid"]);
}

#[test]
fn a_reader_can_plan_but_gets_no_secret_and_no_connection() {
    let mut worker = ferrule(&[("rest.auth.admin.file", "admins"), ("rest.auth.readonly.file", "readers")]);
    worker.append("admins", "ada=first\n");
    worker.append("readers", "bob=second\n");
    worker.log_in("ada:first");
    let worker = worker.started();
    let sink = |password: &str| json!({ "name": "s", "connector.class": "ferrule.HttpSinkConnector", "topics": "t", "http.url": "http://127.0.0.1:1/", "http.header.X-Team": "a", "note.password": password });
    worker.create("s", sink("right"));
    let as_reader = |arguments: &str| format!("{arguments} --url bob:second@{}", worker.id());
    let plans = ["right", "wrong"].map(|guess| {
        write(&worker, "s.json", &sink(guess).to_string());
        json(&worker, &as_reader("validate s.json"), 0)
    });
    assert_eq!(plans[0], plans[1]);
    assert_eq!(plans[0][0]["unknown_keys"], json!(["note.password"]));

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let source = json!({
        "name": "p", "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "topic.prefix": "p",
        "database.hostname": "127.0.0.1", "database.port": listener.local_addr().unwrap().port(), "database.dbname": "d",
        "database.user": "u", "database.password": "${file:admins:ada}", "column.mask.with.3.chars": "public.t.c",
    });
    write(&worker, "p.json", &source.to_string());
    expect(&worker, &as_reader("apply --dry-run p.json"), 0, &["p: would be created", "no server was asked"]);
    assert_eq!(json(&worker, &as_reader("validate p.json"), 0)[0]["unknown_keys"], json!([]));
    assert!(listener.accept().is_err());
    expect(&worker, &as_reader("apply p.json"), 1, &["may only read"]);
    write(&worker, "p.json", &merged(source, json!({ "tasks.max": "many" })).to_string());
    expect(&worker, &as_reader("apply --dry-run p.json"), 1, &["tasks.max"]);
}
