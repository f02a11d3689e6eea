//! Any worker answers any request.

use super::*;

#[test]
fn a_write_is_read_back_on_every_worker_and_stored_in_connects_formats() {
    let (group, [leader, other]) = cluster(&[]);
    let topic = format!("{group}-t");
    let input = other.path("in");
    other.append("in", numbered(0..2));
    let config = json!({ "connector.class": "FileStreamSource", "file": input, "topic": topic, "name": "a-1" });
    other.create("a-1", config.clone());
    for worker in [&other, &leader] {
        assert_eq!((worker.get("/connectors"), worker.get("/connectors/a-1/config")), (json!(["a-1"]), config.clone()));
        worker
            .send("POST", "/connectors", json!({ "name": "a-1", "config": config }))
            .expect_error(409, "already exists");
        worker.await_states("a-1", &["RUNNING", "RUNNING"]);
        wait_eq(|| worker.offsets("a-1"), [json!({ "position": 14 })]);
        wait_eq(|| worker.get("/connectors/a-1/topics"), json!({ "a-1": { "topics": [topic] } }));
        assert_eq!(worker.get("/connectors/a-1/tasks")[0]["config"]["topic"], topic);
    }
    let [configs, offsets, statuses] = ["config", "offset", "status"].map(|kind| latest(&format!("{group}-{kind}")));
    assert_eq!(Vec::from_iter(configs.keys()), ["commit-a-1", "connector-a-1", "target-state-a-1", "task-a-1-0"]);
    assert_eq!(
        [&configs["connector-a-1"], &configs["commit-a-1"]],
        [&json!({ "properties": config }), &json!({ "tasks": 1 })]
    );
    assert_eq!(offsets, [(json!(["a-1", { "filename": input }]).to_string(), json!({ "position": 14 }))].into());
    assert_eq!(statuses["status-task-a-1-0"]["state"], "RUNNING");
    assert_eq!(statuses[&format!("status-topic-{topic}:connector-a-1")]["topic"]["task"], 0);

    other.order("a-1", "pause");
    leader.await_states("a-1", &["PAUSED", "PAUSED"]);
    leader.on("DELETE", "a-1", "/offsets", NONE).expect_error(400, "STOPPED");
    leader.order("a-1", "stop");
    let moved = json!({ "offsets": [{ "partition": { "filename": input }, "offset": { "position": 7 } }] });
    other.on("PATCH", "a-1", "/offsets", moved).expect(200);
    assert_eq!(leader.offsets("a-1"), [json!({ "position": 7 })]);
    assert_eq!(
        latest(&format!("{group}-config"))["target-state-a-1"],
        json!({ "state": "PAUSED", "state.v2": "STOPPED" })
    );
    assert_eq!(
        other.on("PATCH", "a-1", "/config", json!({ "batch.size": 5 })).expect(200)["config"]["batch.size"],
        "5"
    );
    other.order("a-1", "resume");
    wait_eq(|| values(&topic), ["line 0", "line 1", "line 1"]);

    other.on("DELETE", "a-1", "", NONE).expect(204);
    for (method, route) in [("GET", ""), ("GET", "/status"), ("DELETE", ""), ("PUT", "/pause"), ("POST", "/restart")] {
        leader.on(method, "a-1", route, NONE).expect(404);
    }
    wait_eq(|| latest(&format!("{group}-status")).len(), 0);
    other.send("PUT", "/admin/loggers/acme?scope=cluster", json!({ "level": "DEBUG" })).expect(204);
    wait_eq(|| leader.send("GET", "/admin/loggers/acme", NONE).body["level"].take(), "DEBUG");
}

#[test]
fn a_worker_that_lacks_the_plugin_answers_and_gets_no_task() {
    let group = new_group();
    let bare = member(&group, &[]).started();
    let mut equipped = with_probe(member(&group, &[])).started();
    let config =
        json!({ "connector.class": "test.Scripted", "topic": group, "records": lines(&["a", "b"]).to_string() });
    let created = bare.send("POST", "/connectors", json!({ "name": "s", "config": config }));
    assert_eq!((created.status, created.location), (201, Some(format!("http://{}/connectors/s", bare.id()))));
    assert_eq!(await_spread(&bare, "s", 1, 1), [equipped.id()]);
    assert_eq!(bare.status("s")["type"], "source");
    bare.get("/connector-plugins/test.Scripted/config");
    wait_eq(|| bare.progress("s")["counters"]["records_written"].take(), 2);
    assert_eq!(bare.get("/ferrule/v1/plugin-files")[0]["worker_id"], equipped.id());
    bare.send("POST", "/ferrule/v1/connectors/s/signals", json!({})).expect_error(400, "takes no signals");
    for (route, status, starts) in [("/tasks/0/restart", 204, 1), ("/restart?includeTasks=true", 202, 2)] {
        bare.on("POST", "s", route, NONE).expect(status);
        wait_eq(|| equipped.log().matches("started at 2 with 2 state entries, stale false").count(), starts);
    }

    assert!(equipped.terminate().success());
    bare.await_states("s", &["FAILED", "UNASSIGNED"]);
    let bare = with_probe(bare);
    bare.await_log("started at 2 with 2 state entries, stale false");
    bare.await_states("s", &["RUNNING", "RUNNING"]);
}

#[test]
fn dead_letters_are_listed_and_replayed_across_workers() {
    let (group, workers) = cluster::<2>(&[]);
    let output = workers[0].path("out");
    let records = json!([{ "value": "no json", "partition": 0 }, { "value": "nor this", "partition": 1 }]);
    Kafka::shared().create_topic(&group, 2);
    let sink = json!({
        "connector.class": "FileStreamSink", "file": output, "topics": group, "tasks.max": 2, "value.converter": "JsonConverter",
        "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{group}-dead"),
    });
    workers[0].create(&group, sink);
    await_spread(&workers[0], &group, 2, 2);
    workers[0]
        .create("s", json!({ "connector.class": "test.Scripted", "topic": group, "records": records.to_string() }));
    let path = format!("/ferrule/v1/connectors/{group}/dead-letters");
    let waiting = |worker: &Worker| worker.get(&path)["dead_letters"].as_array().unwrap().len();
    workers.iter().for_each(|worker| wait_until("both letters", || waiting(worker) >= 2));

    workers[1].on("PATCH", &group, "/config", json!({ "value.converter": null })).expect(200);
    await_spread(&workers[1], &group, 2, 2);
    let shares = || {
        Vec::from_iter(
            workers[1].get(&format!("/ferrule/v1/connectors/{group}/progress"))["tasks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|task| task["lag"]["partitions"].as_array().map(Vec::len)),
        )
    };
    wait_eq(shares, [Some(1), Some(1)]);
    let replay = |worker: &Worker| {
        worker.send("POST", &format!("{path}/replay"), json!({ "overwrite_newer": true })).expect(200)["replayed"]
            .take()
    };
    assert_eq!([replay(&workers[1]), replay(&workers[0])], [2, 0]);
    assert_eq!((workers[0].read("out").as_str(), waiting(&workers[0])), ("no json\nnor this\n", 0));
}

#[test]
fn secrets_stay_out_of_the_topics_and_a_changed_one_restarts_the_task() {
    let group = new_group();
    let mut worker = with_probe(member(&group, &[("config.providers", "file")]));
    let secrets = worker.path("secrets").display().to_string();
    let topic = format!("${{file:{secrets}:topic}}");
    worker.set("config.providers.file.class", "org.apache.kafka.common.config.provider.FileConfigProvider");
    worker.set("config.providers.file.param.allowed.paths", &secrets);
    worker.append("secrets", format!("topic={group}-first-secret\n"));
    worker.start();
    worker.create("g", generator(&topic, 1, json!({})));
    wait_until("records", || !worker.values(&format!("{group}-first-secret")).is_empty());
    worker.append("secrets", format!("topic={group}-second-secret\n"));
    wait_until("records", || !worker.values(&format!("{group}-second-secret")).is_empty());
    assert!(!values(&format!("{group}-config")).concat().contains("-secret"));

    // The plugin builds a placeholder that names a secret of its Kafka client.
    let hidden = json!({ "connector.class": "test.Rogue", "topic": group, "action": "password",
        "producer.override.client.id": topic, "ask.for": format!("file:{secrets}:topic") });
    worker.create("rogue", hidden);
    wait_eq(|| worker.values(&group), [topic.as_str()]);
}

#[test]
fn a_plugin_cannot_write_the_clusters_topics() {
    let (group, [worker]) = cluster(&[]);
    let records = json!([{ "key": "connector-planted", "value": r#"{"properties":{}}"# }]);
    worker.create("s", json!({ "connector.class": "test.Scripted", "topic": format!("{group}-config"), "records": records.to_string() }));
    worker.await_failure("s", "may not produce to");
    assert_eq!(worker.get("/connectors"), json!(["s"]));
}

#[test]
fn workers_sign_their_requests_and_need_no_users_password() {
    let group = new_group();
    let pki = Pki::shared();
    let users = scratch();
    let file = |name: &str, content: &str| {
        let path = users.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    };
    let admins = file("admins", "ada=secret");
    let readers = file("readers", "bob=other");
    let [leader, other] = [(); 2].map(|()| {
        let mut worker = member(
            &group,
            &[
                ("rest.auth.admin.file", &admins),
                ("rest.auth.readonly.file", &readers),
                ("inter.worker.key.ttl.ms", "2000"),
            ],
        );
        worker.set("listeners", &format!("http://{},https://localhost:{}", worker.id(), free_port()));
        let tls = [
            ("keystore.type", "PEM"),
            ("keystore.location", &pki.path("server.pem")),
            ("truststore.type", "PEM"),
            ("truststore.location", &pki.path("ca.pem")),
        ];
        tls.iter().for_each(|(key, value)| worker.set(&format!("listeners.https.ssl.{key}"), value));
        worker.spawn();
        worker.await_log("ready at https://localhost");
        worker
    });
    let send = |worker: &Worker, method, path: &str, header: (&str, &str), body: &str| {
        worker.try_send(method, path, &[header], body.as_bytes()).unwrap()
    };
    let admin = basic("ada:secret");
    let reader = basic("bob:other");
    let config = generator(&group, 2, json!({})).to_string();
    send(&other, "PUT", "/connectors/g/config", ("Authorization", &reader), &config).expect(403);
    send(&other, "PUT", "/connectors/g/config", ("Authorization", &admin), &config).expect(201);
    let seen = || {
        send(&other, "GET", "/ferrule/v1/connectors/g/progress", ("Authorization", &reader), "").expect(200).to_string()
    };
    wait_eq(|| seen().matches("\"counters\"").count(), 2);
    let workers = send(&other, "GET", "/ferrule/v1/workers", ("Authorization", &reader), "").expect(200);
    assert!(workers["workers"][0]["leader"] == true && !workers.to_string().contains("key"), "{workers}");

    for path in [
        format!("topics/{group}-config/records"),
        format!("topics/{group}-config-ferrule/records"),
        "connectors/g/state".into(),
    ] {
        let status = |login| send(&other, "GET", &format!("/ferrule/v1/{path}"), ("Authorization", login), "").status;
        assert_eq!([status(&reader), status(&admin)], [403, 200], "{path}");
    }
    send(&leader, "POST", "/ferrule/v1/cluster/calls", ("Authorization", &admin), "x")
        .expect_error(401, "Only a worker");
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let unsigned = format!("{now} Admin - 47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU= AAAA");
    send(&leader, "DELETE", "/connectors/g", ("x-ferrule-signature", &unsigned), "").expect_error(401, "Only a worker");
    let keys = || values(&format!("{group}-config-ferrule")).iter().filter(|value| value.contains("\"key\"")).count();
    let before = keys();
    wait_until("new keys", || keys() >= before + 4);
    send(&other, "DELETE", "/connectors/g", ("Authorization", &admin), "").expect(204);
}

#[test]
fn a_worker_that_cannot_reach_its_leader_says_so() {
    let group = new_group();
    let closed_port = free_port().to_string();
    let leader = member(&group, &[("rest.advertised.port", &closed_port)]).started();
    let other = member(&group, &[SHORT_SESSION]).started();
    let words = format!("The worker at http://127.0.0.1:{closed_port} cannot be reached");
    other.await_log(&words);
    let seen_by = |worker: &Worker| worker.get("/ferrule/v1/workers")["workers"].to_string();
    assert!(seen_by(&other).contains(&words) && !seen_by(&leader).contains("cannot be reached"));
    wait_until("bad health", || !other.is_healthy());
    other.send("GET", "/health", NONE).expect_error(500, "Check its listeners and rest.advertised.*");
}
