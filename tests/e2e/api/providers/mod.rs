//! Config providers.

mod admission;

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

/// Returns a worker whose providers may read `secrets/` and the variables that start with `SHARED_`.
fn with_providers() -> Worker {
    let mut worker = with_probe(ferrule(&[("config.providers", "file, dir,env")]));
    fs::create_dir(worker.path("secrets")).unwrap();
    let allowed = worker.path("secrets").to_str().unwrap().to_owned();
    for (alias, class) in [("file", "File"), ("dir", "Directory"), ("env", "EnvVar")] {
        worker.set(
            &format!("config.providers.{alias}.class"),
            &format!("org.apache.kafka.common.config.provider.{class}ConfigProvider"),
        );
    }
    worker.set("config.providers.file.param.allowed.paths", &allowed);
    worker.set("config.providers.dir.param.allowed.paths", &allowed);
    worker.set("config.providers.env.param.allowlist.pattern", "SHARED_.*");
    worker.wrapper = ["env", "SHARED_ONE=from-env", "OTHER=private"].map(Into::into).into();
    worker
}

fn placeholder(worker: &Worker, provider: &str, path: &str, key: &str) -> String {
    format!("${{{provider}:{}:{key}}}", worker.path(path).display())
}

/// Returns the config of a generator that puts the text into a header of its records.
fn stamping(text: &str, more: Value) -> Value {
    let own = json!({
        "connector.class": "Datagen", "topic": "t", "rate": 20, "value.converter": "JsonConverter", "transforms": "h",
        "transforms.h.type": "InsertHeader", "transforms.h.header": "h", "transforms.h.value.literal": text,
    });
    merged(own, more)
}

fn last_stamp(worker: &Worker, topic: &str) -> Value {
    worker.records(topic).pop().unwrap_or_default()["headers"][0]["value"].clone()
}

#[test]
fn placeholders_are_filled_in_once_and_within_their_allow_lists() {
    let worker = with_providers().started();
    worker.append("secrets/db.properties", "\u{feff}# saved on Windows\r\nuser = é${env:SHARED_ONE}\r\n");
    worker.append("secrets/token", "from-dir\n");
    worker.append("outside", "key=private\n");
    let at = |provider, path, key| placeholder(&worker, provider, path, key);
    let filled =
        [at("file", "secrets/db.properties", "user"), at("dir", "secrets", "token"), "${env:SHARED_ONE}".into()];
    worker.create("n", stamping(&format!("{}|${{topic}}:1", filled.join("|")), json!({})));
    wait_eq(|| last_stamp(&worker, "t"), "é${env:SHARED_ONE}|from-dir\n|from-env|${topic}:1");

    symlink("../outside", worker.path("secrets/link")).unwrap();
    let refused = [
        (at("file", "secrets/db.properties", "mistyped"), "has no such key"),
        (at("file", "secrets/none", "key"), "cannot read"),
        (at("file", "secrets/../outside", "key"), "outside the provider's allowed.paths"),
        (at("file", "secrets/link", "key"), "a link leads outside"),
        (at("dir", "secrets", "link"), "a link leads outside"),
        (at("dir", "secrets", "../outside"), "must be a file's name"),
        ("${env:OTHER}".into(), "outside the provider's allowlist.pattern"),
        ("${env:SHARED_TWO}".into(), "no such variable"),
        ("${env:SHARED_ONE".into(), "no closing brace"),
        ("${vault:a:b}".into(), "is not in the worker's config.providers"),
    ];
    for (text, words) in refused {
        let config = stamping(&text, json!({ "name": "m" }));
        worker.on("PUT", "m", "/config", config.clone()).expect_error(400, words);
        let validation = worker.send("PUT", "/connector-plugins/Datagen/config/validate", config).expect(200);
        let mut entries = validation["configs"].as_array().unwrap().iter().map(|entry| &entry["value"]);
        let faulty = entries.find(|entry| entry["errors"] != json!([])).unwrap();
        assert_eq!(faulty["name"], "transforms.h.value.literal");
    }
    let literal = json!({ "topic": "literal", "config.literal.keys": "transforms.h.value.literal" });
    worker.create("literal", stamping("${vault:a:b}${env:SHARED_ONE}", literal));
    wait_eq(|| last_stamp(&worker, "literal"), "${vault:a:b}${env:SHARED_ONE}");
}

#[test]
fn a_stored_connector_whose_secret_is_gone_fails_until_it_is_back() {
    let mut worker = with_providers().started();
    worker.append("secrets/file", "key=first");
    worker.create("n", stamping(&placeholder(&worker, "file", "secrets/file", "key"), json!({})));
    worker.kill();
    fs::write(worker.path("secrets/file"), "").unwrap();
    worker.start();
    worker.await_states("n", &["FAILED"]);
    assert!(worker.status("n")["connector"]["trace"].as_str().unwrap().contains("has no such key"));
    worker.append("secrets/file", "key=second");
    wait_eq(|| last_stamp(&worker, "t"), "second");
}

#[test]
fn a_provided_value_reaches_no_response_no_log_and_no_store() {
    let mut worker = with_providers().started();
    worker.append("secrets/db", "password=hunter2\nlist=hunter2 one , hunter2 two\n");
    let [secret, list] = ["password", "list"].map(|key| placeholder(&worker, "file", "secrets/db", key));
    // The plugin copies `target` to `file` in its task's config, and names it in its error.
    let config =
        json!({ "connector.class": "test.Rogue", "topic": "t", "action": "read", "target": format!("/x/{secret}") });
    worker.create("n", config.clone());
    worker.await_failure("n", &format!("not granted to read /x/{secret}"));
    assert_eq!(worker.get("/connectors/n/tasks")[0]["config"]["file"], config["target"]);

    let mut answers = vec![
        worker.get("/connectors?expand=info&expand=status"),
        worker.get("/connectors/n/tasks"),
        worker.progress("n"),
    ];
    let mistakes = [
        json!({ "tasks.max": secret }),
        json!({ "objection": secret }),
        json!({ "connector.class": secret }),
        json!({ "value.converter": secret }),
        json!({ "producer.override.acks": secret }),
        json!({ "connector.class": "FileStreamSink", "topics": list }),
    ];
    for mistake in mistakes.map(|mistake| merged(merged(config.clone(), json!({ "name": "m" })), mistake)) {
        let class = mistake["connector.class"].as_str().unwrap().replace(&secret, "Connector");
        answers.push(worker.send("PUT", &format!("/connector-plugins/{class}/config/validate"), mistake.clone()).body);
        answers.push(worker.on("PUT", "m", "/config", mistake).expect(400));
    }
    let preview = json!({ "config": stamping(&secret, json!({})), "records": [{ "value": 1 }] });
    answers.push(worker.send("POST", "/ferrule/v1/preview", preview).expect(200));
    for answer in answers.iter().map(Value::to_string) {
        assert!(!answer.contains("hunter2") && answer.contains("${file:"), "{answer}");
    }
    worker.terminate();
    let stored = String::from_utf8_lossy(&fs::read(worker.path("data/store/db")).unwrap()).into_owned();
    assert!([stored, worker.log()].iter().all(|text| text.contains(&secret) && !text.contains("hunter2")));
}

#[test]
fn a_changed_secret_restarts_the_connectors_that_use_it() {
    let worker = with_providers().started();
    // Kubernetes mounts a secret in this way.
    let mount = |version: &str| {
        fs::create_dir(worker.path(&format!("secrets/{version}"))).unwrap();
        worker.append(&format!("secrets/{version}/token"), version);
        symlink(version, worker.path("secrets/..next")).unwrap();
        fs::rename(worker.path("secrets/..next"), worker.path("secrets/..data")).unwrap();
    };
    mount("first");
    symlink("..data/token", worker.path("secrets/token")).unwrap();
    worker.append("secrets/file", "key=written");
    let mounted = placeholder(&worker, "dir", "secrets", "token");
    let written = placeholder(&worker, "file", "secrets/file", "key");
    worker.create("mounted", stamping(&mounted, json!({ "topic": "mounted" })));
    worker.create("written", stamping(&written, json!({ "topic": "written" })));
    worker.create("kept", stamping(&written, json!({ "topic": "kept", "config.action.reload": "none" })));
    wait_eq(|| last_stamp(&worker, "mounted"), "first");
    mount("second");
    wait_eq(|| last_stamp(&worker, "mounted"), "second");

    fs::write(worker.path("secrets/file"), "").unwrap();
    worker.await_log("[written] keeps the secrets that it has");
    worker.append("secrets/file", "key=rewritten");
    wait_eq(|| last_stamp(&worker, "written"), "rewritten");
    assert_eq!(last_stamp(&worker, "kept"), "written");
    assert_eq!(worker.log().matches("because a secret file has changed").count(), 2);
}

#[test]
fn the_workers_own_settings_are_provided_too_and_a_mistyped_allow_list_is_refused() {
    let mut worker = with_providers();
    worker.set("rest.advertised.host.name", "${env:SHARED_ONE}");
    worker.start();
    worker.create("n", json!({ "connector.class": "Datagen", "topic": "t", "count": 0 }));
    assert_eq!(worker.status("n")["connector"]["worker_id"], format!("from-env:{}", worker.port));
    worker.set("offset.flush.interval.ms", "${env:SHARED_ONE}");
    worker.expect_refusal(1, "Invalid value ${env:SHARED_ONE} for configuration offset.flush.interval.ms");
    worker.set("offset.flush.interval.ms", "${env:SHARED_TWO}");
    worker.expect_refusal(1, "${env:SHARED_TWO} cannot be resolved");
    worker.set("config.providers.file.param.allowed.path", "/tmp");
    worker.expect_refusal(1, "param.allowed.path is not a setting");
}
