//! A component that was built against a release's WIT, from `tests/plugins/released`.

use super::*;
use crate::polling::DRIVER;
use crate::support::databases::{next_number, objections, stop};
use crate::support::web_server::{Reply, WebServer};

#[test]
fn a_released_plugin_runs() {
    open_or_write("plugin", write, open);
}

fn write(sample: &Sample) {
    let mut component = built_plugin("ferrule_test_released");
    let worker = ferrule(&[]);
    // The file paths in panic messages contain cargo's home folder.
    let cargo_home = std::env::var("CARGO_HOME").expect("cargo sets it for tests");
    while let Some(at) = component.windows(cargo_home.len()).position(|bytes| bytes == cargo_home.as_bytes()) {
        // The part to replace includes `registry/src/` and the registry's own folder.
        let folders = component[at + cargo_home.len()..].split_inclusive(|byte| *byte == b'/').take(4);
        let len = cargo_home.len() + folders.map(<[u8]>::len).sum::<usize>();
        component[at..][..len].fill(b'_');
    }
    worker.append("plugins/released.wasm", component);
    sample.pack(&worker, "plugins");
}

fn open(sample: &Sample) {
    let mut worker = ferrule(&[("odbc.driver.postgresql", DRIVER)]);
    sample.unpack(&worker, "plugins");
    worker.start();
    let web = WebServer::start(|request| {
        let body = format!("{} {:?} {}", request.method, request.headers.get("from"), request.body);
        Reply { body, ..Reply::status(201) }
    });
    let json = json!({ "value.converter": "JsonConverter" });
    let source = json!({
        "connector.class": "released.Reporter", "topic": "t", "file": "scratch", "url": web.url, "host": "127.0.0.1",
        "port": web.url.rsplit(':').next(), "database.host": "127.0.0.1", "database.port": Database::shared(Engine::Postgres).port,
        "database.user": Database::USER, "database.password": Database::PASSWORD,
    });
    let sink = json!({
        "connector.class": "released.Writer", "topics": "t", "file": "out", "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "dead", "transforms": "t", "transforms.t.type": "released.Tagger", "transforms.t.topics": "tags",
        "transforms.t.value.converter": "StringConverter",
    });
    worker.append("tags", "a\nb\n");
    worker.create("tags", json!({ "connector.class": "FileStreamSource", "file": "tags", "topic": "tags" }));
    wait_eq(|| worker.values("tags"), ["a", "b"]);
    worker.create("source", merged(source.clone(), json.clone()));
    worker.create("sink", merged(sink, json));
    let lines = concat!(
        "0 runtime true true false tag=ab\n",
        "1 files [false, true] bc true Some(Denied) tag=ab\n",
        "2 console [Some(Denied), Some(Denied)] tag=ab\n",
        "3 tcp HTTP/1.1 201 false false tag=ab\n",
        "4 http 201 PUT Some(\"plugin\") in tag=ab\n",
        "5 odbc 1 true Some((Missing, \"42P01\")) tag=ab\n",
        "7 Struct{price=12.34,day=Fri Jan 02 00:00:00 UTC 1970} own=header tag=ab\n",
    );
    wait_eq(|| worker.read("out"), lines);
    let typed = &worker.records("t")[7];
    assert_eq!((&typed["key"], &typed["timestamp"]), (&json!("key"), &json!(5)));
    wait_eq(|| worker.records("dead").len(), 1);
    let progress = worker.progress("source");
    assert_eq!(progress["reported"], json!({ "phase": "reporting", "done": 1, "total": 2 }));
    assert_eq!(progress["lag"]["ms"], 3);
    assert_eq!(progress["parts"], json!([{ "name": "part", "state": "running", "done": 4, "total": 5 }]));
    assert_eq!(progress["counters"]["rounds"], 1);
    worker.await_log("durable at {\"starts\":1}");

    assert!(worker.terminate().success());
    worker.start();
    wait_eq(
        || worker.read("out"),
        format!("{lines}8 read tag=AB\n9 position {{\"starts\":1}} {{\"entry\": [7]}} false tag=AB\n"),
    );

    assert!(objections(&worker, merged(source.clone(), json!({ "mood": "sad" }))).contains("cheer up"));
    assert!(objections(&worker, merged(source.clone(), json!({ "port": 0 }))).contains("at least 1"));
    let request = json!({ "config": merged(source, json!({ "name": "n", "errors.strict": true })), "version": "3" });
    assert_eq!(
        worker.send("POST", "/ferrule/v1/differences", request).expect(200)["differences"],
        json!(["from Some(\"3\")"])
    );
    let signal = |kind| worker.send("POST", "/ferrule/v1/connectors/source/signals", json!({ "type": kind }));
    signal("other").expect_error(400, "\"other\" is not known");
    signal("panic");
    worker.await_log("the signal says so");
    for name in ["source", "sink"] {
        stop(&worker, name);
        let answer = worker.on("DELETE", name, "/offsets", NONE).body;
        assert!(answer["message"].as_str().unwrap().contains(&format!("the {name} refuses 1 changes")), "{answer}");
    }
    assert_eq!(
        worker.send("POST", "/ferrule/v1/connectors/source/hand-back", NONE).expect(200),
        json!({ "settings": { "always": "yes" }, "first_start": { "first": "yes" }, "started_topic": "started" })
    );

    let warnings = worker.on("DELETE", "sink", "", NONE).warnings;
    if sample.0.ends_with("0.1/plugin") {
        // That release had neither `subscription` nor `leftovers`.
        assert!(warnings.is_empty(), "{warnings:?}");
    } else {
        worker.await_log("Some(\"connect-sink\") knows the identity of t: true");
        assert!(warnings.concat().contains("the file out on disk"), "{warnings:?}");
        worker.send("DELETE", "/ferrule/v1/leftovers/sink", NONE).expect(200);
        worker.await_log("asked to remove the file out on disk");
        newer_imports_answer(&worker, &web);
    }
}

fn newer_imports_answer(worker: &Worker, web: &WebServer) {
    let topic = format!("released{}", next_number());
    let converter = json!({
        "value.converter": "released.Labeller", "value.converter.schema.registry.url": Apicurio::shared().url(Apicurio::CONFLUENT_PATH),
    });
    let source = json!({ "connector.class": "released.Reporter", "topic": topic, "url": web.url, "brokers": Kafka::shared().address });
    let sink = json!({ "connector.class": "released.Writer", "topics": topic, "file": "newer", "restarts": true });
    worker.create("newer-source", merged(source, converter.clone()));
    worker.create("newer-sink", merged(sink, converter));
    let lines = concat!(
        "0 requests true PUT None store to true\n",
        "1 aws true true\n",
        "2 zstd true true\n",
        "3 dns [Some(Denied), Some(Denied)] true\n",
        "4 kafka [0] [1] [0..1] true true true true true\n",
        "5 deliveries 0 true\n",
    );
    wait_eq(|| worker.read("newer"), lines);
    worker.await_log(&format!("{topic} has Some(1) partitions"));
    worker.await_log("the flush is Scheduled");
}
