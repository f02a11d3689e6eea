//! Files in `plugin.path`.

use std::fs;

use crate::support::*;

fn probe(version: &str) -> Vec<u8> {
    let mut bytes = built_plugin("ferrule_test_probe");
    let old = b"1.0.0-probe";
    for at in 0..bytes.len() - old.len() {
        if bytes[at..].starts_with(old) {
            bytes[at..at + old.len()].copy_from_slice(format!("{version}-probe").as_bytes());
        }
    }
    bytes
}

fn versions(worker: &Worker) -> Vec<Value> {
    let plugins = worker.get("/connector-plugins");
    plugins
        .as_array()
        .unwrap()
        .iter()
        .filter(|p| p["class"] == "test.Recording")
        .map(|p| p["version"].clone())
        .collect()
}

fn report(worker: &Worker, name: &str) -> Value {
    let files = worker.get("/ferrule/v1/plugin-files");
    files.as_array().unwrap().iter().find(|file| file["path"] == format!("plugins/{name}")).cloned().unwrap_or_default()
}

#[test]
fn versions_live_side_by_side_and_files_come_and_go_under_running_tasks() {
    let mut worker = ferrule(&[]).started();
    worker.append("plugins/one.wasm", probe("1.0.0"));
    wait_eq(|| versions(&worker), ["1.0.0-probe"]);
    fs::create_dir(worker.path("plugins/sub")).unwrap();
    worker.append("plugins/sub/TWO.WASM", probe("2.0.0"));
    wait_eq(|| versions(&worker), ["1.0.0-probe", "2.0.0-probe"]);

    worker.create("source", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "t" }));
    let sinks = [
        ("pinned", "1.0.0-probe", "1.0.0-probe"),
        ("range", "[0,2)", "1.0.0-probe"),
        ("newest", "latest", "2.0.0-probe"),
    ];
    for (name, wanted, version) in sinks {
        worker.create(
            name,
            json!({ "connector.class": "Recording", "connector.plugin.version": wanted, "file": name, "topics": "t" }),
        );
        worker.await_states(name, &["RUNNING", "RUNNING"]);
        assert_eq!(worker.status(name)["tasks"][0]["version"], version);
    }

    fs::remove_file(worker.path("plugins/one.wasm")).unwrap();
    fs::write(worker.path("plugins/sub/TWO.WASM"), probe("3.0.0")).unwrap();
    wait_eq(|| versions(&worker), ["3.0.0-probe"]);
    worker.order("pinned", "pause");
    worker.order("pinned", "resume");
    worker.append("in", "still flowing\n");
    for (name, _, version) in sinks {
        wait_until("the record", || worker.read(name).contains("still flowing"));
        assert_eq!(worker.read(name).matches("start").count(), 1);
        assert_eq!(worker.status(name)["tasks"][0]["version"], version);
    }
    worker.on("POST", "newest", "/restart?includeTasks=true", NONE).expect(202);
    wait_eq(|| worker.status("newest")["tasks"][0]["version"].take(), "3.0.0-probe");

    worker.start();
    worker.await_states("pinned", &["FAILED"]);
    assert!(
        worker.status("pinned")["connector"]["trace"].as_str().unwrap().contains("available versions: [3.0.0-probe]")
    );
    worker.append("plugins/back.wasm", probe("1.0.0"));
    worker.await_states("pinned", &["RUNNING", "RUNNING"]);
}

#[test]
fn a_bad_file_is_reported_by_name_and_harms_nothing_else() {
    let worker = ferrule(&[]).started();
    let whole = probe("1.0.0");
    let files: [(&str, &[u8], &str); 5] = [
        ("half.wasm", &whole[..whole.len() / 2], "still being copied"),
        ("empty.wasm", b"", "it is empty"),
        ("text.wasm", b"<html>404</html>", "it is not WebAssembly"),
        ("module.wasm", &wat::parse_str("(module)").unwrap(), "not a component"),
        ("other-world.wasm", &wat::parse_str("(component)").unwrap(), "does not fit the contract"),
    ];
    for (name, bytes, reason) in files {
        worker.append(&format!("plugins/{name}"), bytes);
        wait_until(reason, || report(&worker, name)["error"].as_str().is_some_and(|error| error.contains(reason)));
        worker.await_log(&format!("plugins/{name} is not loaded"));
    }
    worker
        .on("PUT", "n", "/config", json!({ "connector.class": "test.Rogue" }))
        .expect_error(400, "plugins/half.wasm is not loaded");
    worker.create("bundled", json!({ "connector.class": "Datagen", "topic": "t", "count": 1 }));
    wait_eq(|| worker.values("t").len(), 1);

    // The request waits for the file that has just been completed.
    worker.append("plugins/half.wasm", &whole[whole.len() / 2..]);
    worker.create("n", json!({ "connector.class": "test.Rogue", "topic": "t" }));
    assert_eq!(report(&worker, "half.wasm")["state"], "loaded");
}

#[test]
fn an_import_that_is_not_served_fails_by_name_when_it_is_called() {
    let worker = ferrule(&[]);
    let mut plugin = built_plugin("ferrule_test_probe");
    let served = b"ferrule:plugin/console";
    let other = b"elsewhe:plugin/console";
    for at in 0..plugin.len() - served.len() {
        if plugin[at..].starts_with(served) {
            plugin[at..at + served.len()].copy_from_slice(other);
        }
    }
    worker.append("plugins/probe.wasm", plugin);
    let worker = worker.started();
    worker.create(
        "n",
        json!({ "connector.class": "test.Rogue", "topic": "t", "action": "console", "sandbox.restart.limit": 0 }),
    );
    worker.await_failure("n", "elsewhe:plugin/console@0.1.0#write, which Ferrule does not serve");
}

#[test]
fn a_plugins_logger_is_named_after_its_class() {
    let bed = Bed::new(None, 1, &[]);
    bed.create("quiet", json!({ "connector.class": "test.Rogue", "topic": "t", "action": "log" }));
    bed.await_log("[quiet|task-0] an info line");
    assert!(!bed.log().contains("a debug line"));
    bed.send("PUT", "/admin/loggers/test", json!({ "level": "debug" })).expect(200);
    bed.on("POST", "quiet", "/tasks/0/restart", NONE).expect(204);
    bed.await_log("a debug line");
}
