//! Sends the same requests to Kafka Connect and to Ferrule.

use std::collections::BTreeMap;

use crate::support::comparison::{Answers, assert_agree, assert_documented, real_connect, recorded};
use crate::support::*;

/// Ferrule bundles classes of these packages, which the recorded Connect did not have installed.
const PACKAGES_NOT_IN_CONNECT: [&str; 9] = [
    "com.mongodb.",
    "ferrule.",
    "io.aiven.",
    "io.apicurio.",
    "io.confluent.",
    "io.debezium.",
    "io.tabular.",
    "org.apache.iceberg.",
    "org.apache.kafka.connect.mirror.",
];

#[test]
fn ferrule_answers_as_connect_does() {
    let settings = [("bootstrap.servers", &*Kafka::shared().address), ("offset.flush.interval.ms", "100")];
    let connect = recorded("rest", || {
        let answers = Script::run(real_connect(&settings).started(), false).answers;
        Kafka::shared().delete_topic("compared");
        answers
    });
    let ferrule = Script::run(ferrule(&settings).started(), true);
    assert_agree(&connect, &ferrule.answers, &ferrule.differences);
    ["own-words", "order", "extra-plugins", "commit"].into_iter().for_each(assert_documented);
}

struct Script {
    worker: Worker,
    is_ferrule: bool,
    answers: Answers,
    differences: BTreeMap<String, String>,
    /// A key's definition is compared the first time only. Later validations keep just the values.
    definitions_seen: BTreeMap<String, Value>,
}

fn source(more: Value) -> Value {
    merged(json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "compared" }), more)
}

fn sink(more: Value) -> Value {
    merged(json!({ "connector.class": "FileStreamSink", "file": "out", "topics": "compared" }), more)
}

fn offsets(partition: Value, offset: Value) -> Value {
    json!({ "offsets": [{ "partition": partition, "offset": offset }] })
}

impl Script {
    fn run(worker: Worker, is_ferrule: bool) -> Self {
        let (answers, differences, definitions_seen) = Default::default();
        let mut script = Self { worker, is_ferrule, answers, differences, definitions_seen };
        script.plugins();
        script.validation();
        script.unknown_connector();
        script.bad_requests();
        script.lifecycle();
        script.offsets();
        script.spellings();
        script.failures();
        script.loggers();
        script
    }

    fn raw(&mut self, request: &str, headers: &[(&str, &str)], body: &str) -> &mut Self {
        let (method, path) = request.split_once(' ').unwrap();
        let Answer { status, location, body: mut answer, .. } =
            self.worker.try_send(method, path, headers, body.as_bytes()).unwrap();
        self.normalise(&mut answer);
        let location = location.map(|url| url.replace(&self.worker.port.to_string(), "PORT"));
        let label = format!("{:03} {request} {headers:?} {body}", self.answers.len())
            .replace(r#"[("Content-Type", "application/json")] "#, "");
        self.answers
            .insert(label.replace(" [] ", ""), json!({ "status": status, "location": location, "body": answer }));
        self
    }

    fn text(&mut self, request: &str, body: &str) -> &mut Self {
        self.raw(request, &[("Content-Type", "application/json")], body)
    }

    fn send(&mut self, request: &str, body: Value) -> &mut Self {
        self.text(request, &body.to_string())
    }

    fn ask(&mut self, request: &str) -> &mut Self {
        self.raw(request, &[], "")
    }

    /// Asserts that Ferrule's last answer, which differs from Connect's, has this status and these words.
    #[track_caller]
    fn differs(&mut self, id: &str, status: u16, words: &str) {
        let (label, answer) = self.answers.last_key_value().unwrap();
        assert!(
            !self.is_ferrule || (answer["status"] == status && answer.to_string().contains(words)),
            "{label}: {answer}"
        );
        self.differences.insert(label.clone(), id.into());
    }

    /// Removes what is specific to this run, what has no fixed order, and the differences that apply everywhere.
    fn normalise(&mut self, value: &mut Value) {
        match value {
            Value::Object(members) => {
                for key in ["worker_id", "kafka_cluster_id", "commit", "last_modified", "trace", "documentation"] {
                    members
                        .get_mut(key)
                        .filter(|value| !value.is_null())
                        .into_iter()
                        .for_each(|value| *value = "*".into());
                }
                if let Some(order) = members.remove("order") {
                    assert_eq!(order, members["order_in_group"]);
                }
                // This hides the documented difference `null-defaults`.
                let name = members.get("name").and_then(Value::as_str).unwrap_or_default();
                let is_null_default = self.is_ferrule && name.ends_with("replace.null.with.default");
                for key in ["default_value", "value"].into_iter().filter(|_| is_null_default) {
                    if let Some(shown) = members.get_mut(key).filter(|shown| shown.is_string()) {
                        assert_eq!(*shown, "false");
                        *shown = "true".into();
                    }
                }
                members.values_mut().for_each(|member| self.normalise(member));
                members
                    .get_mut("groups")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .for_each(|all| all.sort_by_key(Value::to_string));
                if let Some(Value::Array(configs)) = members.remove("configs") {
                    let by_name =
                        configs.into_iter().map(|entry| (entry["value"]["name"].as_str().unwrap().to_owned(), entry));
                    let is_new = |(name, entry): &(String, Value)| {
                        self.definitions_seen.insert(name.clone(), entry.clone()).as_ref() != Some(entry)
                    };
                    members.insert(
                        "changed configs".into(),
                        by_name.filter(is_new).collect::<BTreeMap<_, _>>().into_iter().collect(),
                    );
                }
                members.sort_keys();
            }
            Value::Array(items) => {
                let is_extra = |class: &str| PACKAGES_NOT_IN_CONNECT.iter().any(|start| class.starts_with(start));
                items.retain(|item| !item.get("class").unwrap_or(item).as_str().is_some_and(is_extra));
                items.iter_mut().for_each(|item| self.normalise(item));
                if items.iter().all(|item| item.is_string() || item["class"].is_string()) {
                    items.sort_by_key(Value::to_string);
                }
            }
            _ => {}
        }
    }

    fn plugins(&mut self) {
        self.ask("GET /")
            .ask("GET /health")
            .ask("GET /connector-plugins")
            .ask("GET /connector-plugins/?connectorsOnly=false");
        let names =
            ["FileStreamSource", "FileStreamSinkConnector", "org.apache.kafka.connect.file.FileStreamSourceConnector"];
        for plugin in names.into_iter().chain([
            "Json",
            "StringConverter",
            "ByteArrayConverter",
            "SimpleHeaderConverter",
            "LongConverter",
        ]) {
            self.ask(&format!("GET /connector-plugins/{plugin}/config"));
        }
        self.ask("GET /connector-plugins/filestreamsource/config");
        for version in ["4.3.1", "9", "%5B4,5)", "%5B1"] {
            self.ask(&format!("GET /connector-plugins/FileStreamSink/config?version={version}"));
        }
    }

    fn validation(&mut self) {
        let request = "PUT /connector-plugins/FileStreamSourceConnector/config/validate";
        self.send(request, json!({ "connector.class": "FileStreamSource" }));
        let changes = [
            json!({ "unknown": "kept out", "batch.size": " +07 ", "tasks.max.enforce": "FALSE" }),
            json!({ "name": "", "topic": "" }),
            json!({ "name": "a\u{1}b" }),
            json!({ "tasks.max": "0" }),
            json!({ "tasks.max": "x", "batch.size": "1.5", "tasks.max.enforce": "yes", "errors.retry.timeout": "" }),
            json!({ "errors.tolerance": "NONE", "config.action.reload": "x", "exactly.once.support": "x", "transaction.boundary": "x" }),
            json!({ "transaction.boundary.interval.ms": -1, "offsets.storage.topic": "" }),
            json!({ "unknown": null, "tasks.max": null }),
            json!({ "value.converter": "JsonConverter", "value.converter.decimal.format": "x", "key.converter.schemas.enable": "x" }),
            json!({ "key.converter": "StringConverter", "header.converter": "org.apache.kafka.connect.json.JsonConverter" }),
            json!({ "value.converter": "nope", "header.converter": "nope" }),
            json!({ "connector.plugin.version": "4.3.1" }),
            json!({ "connector.plugin.version": "9" }),
        ];
        for change in changes {
            self.send(request, source(merged(json!({ "name": "n" }), change)));
        }
        self.send(request, source(json!({ "name": "n", "exactly.once.support": "required" })));
        self.differs("exactly-once-required", 200, "does not have exactly-once");
        self.send(request, source(json!({ "name": "n", "producer.override.linger.ms": "x" })));
        self.differs("client-mistakes", 200, "Not a number");
        self.send(request, source(json!({ "connector.plugin.version": "[1" }))).differs(
            "client-mistakes",
            400,
            "Invalid version",
        );
        self.send(request, json!({})).differs("client-mistakes", 400, "no connector type");
        self.send(request, sink(json!({})));
        self.send("PUT /connector-plugins/Nope/config/validate", json!({ "connector.class": "Nope" }));
        self.differs("client-mistakes", 400, "Failed to find any class that implements Connector");

        self.definitions_seen.clear();
        let request = "PUT /connector-plugins/FileStreamSink/config/validate";
        for change in [
            json!({}),
            json!({ "topics": " " }),
            json!({ "topics.regex": "a" }),
            json!({ "topics": "a,,b" }),
            json!({ "topics": "a , b" }),
        ] {
            self.send(request, sink(merged(json!({ "name": "n" }), change)));
        }
        self.send(request, sink(json!({ "name": "n", "topics": "", "topics.regex": "(" }))).differs(
            "own-words",
            200,
            "Invalid regex",
        );
    }

    fn unknown_connector(&mut self) {
        for route in
            ["", "/config", "/status", "/tasks", "/tasks/0/status", "/tasks/x/status", "/topics", "/offsets", "/other"]
        {
            self.ask(&format!("GET /connectors/no{route}"));
        }
        self.ask("PUT /connectors/no/pause").ask("PUT /connectors/no/resume").ask("PUT /connectors/no/topics/reset");
        self.ask("DELETE /connectors/no")
            .ask("DELETE /connectors/no/offsets")
            .ask("POST /connectors/no/restart?includeTasks=true");
        self.send("PATCH /connectors/no/config", json!({}))
            .send("PATCH /connectors/no/offsets", offsets(json!({}), NONE));
        for request in ["PUT /connectors/no/stop", "POST /connectors/no/restart", "POST /connectors/no/tasks/0/restart"]
        {
            self.ask(request).differs("client-mistakes", 404, "no");
        }
    }

    fn bad_requests(&mut self) {
        self.ask("GET /nowhere").ask("POST /connectors/no").ask("DELETE /connectors");
        self.raw("POST /connectors", &[("Content-Type", "text/plain")], "{}");
        self.raw("GET /connectors", &[("Accept", "text/plain")], "").raw(
            "GET /connectors",
            &[("Accept", "text/html, */*;q=0.1")],
            "",
        );
        self.send(
            "POST /connectors",
            json!({ "name": "n", "config": { "connector.class": "FileStreamSource", "tasks.max": 0 } }),
        );
        self.send("POST /connectors", json!({ "name": "n", "config": source(json!({ "name": "other" })) }));
        self.send("POST /connectors", json!({ "config": source(json!({})) }));
        self.send("PUT /connectors/n/config", source(json!({ "name": "other" })));
        self.send("PUT /connectors/n/config", source(json!({ "extra": null })));
        self.send("PUT /connectors/n/config", json!({})).differs("own-words", 400, "contains no connector type");
        self.send("PUT /connectors/n/config", json!({ "connector.class": "Nope" }));
        self.differs(
            "own-words",
            400,
            "Failed to find any class that implements Connector and which name matches Nope",
        );
        let mistakes = [
            ("", "EOF"),
            ("{", "EOF"),
            (r#"{"name": "n", "config": {}} x"#, "trailing characters"),
            (r#"{"name": "n"}"#, "'config'"),
            (r#"{"name": "n", "config": {"a": []}}"#, "'a' must be a string"),
            (r#"{"name": "n", "config": {}, "other": 1}"#, "unknown field `other`"),
            (r#"{"name": "n", "config": {}, "initial_state": "FAILED"}"#, "initial_state"),
        ];
        for (body, words) in mistakes {
            self.text("POST /connectors", body).differs("client-mistakes", 400, words);
        }
    }

    fn show(&mut self, name: &str, states: &[&str]) {
        self.worker.await_states(name, states);
        for route in ["", "/status", "/tasks"] {
            self.ask(&format!("GET /connectors/{name}{route}"));
        }
    }

    fn lifecycle(&mut self) {
        self.worker.append("in", "a\nb\n");
        self.send(
            "POST /connectors/",
            json!({ "name": " in ", "config": source(json!({ "value.converter": "StringConverter" })) }),
        );
        self.send("POST /connectors", json!({ "name": "in", "config": source(json!({})) }));
        self.send("POST /connectors", json!({ "name": "in", "config": source(json!({ "topic": "" })) }));
        self.send("PUT /connectors/out/config", sink(json!({ "tasks.max": 2 })));
        self.show("in", &["RUNNING"; 2]);
        self.show("out", &["RUNNING"; 3]);
        wait_eq(|| self.worker.offsets("out"), [json!({ "kafka_offset": 2 })]);
        wait_eq(|| self.worker.offsets("in"), [json!({ "position": 4 })]);
        for query in ["", "/", "?expand=status", "?expand=info&expand=status", "?expand=other"] {
            self.ask(&format!("GET /connectors{query}"));
        }
        for route in ["/config/", "/topics", "/offsets", "/tasks/0/status", "/tasks/5/status"] {
            self.ask(&format!("GET /connectors/in{route}")).ask(&format!("GET /connectors/out{route}"));
        }
        self.ask("PUT /connectors/in/topics/reset").ask("GET /connectors/in/topics");
        self.send("PUT /connectors/out/config", sink(json!({})));
        self.send("PATCH /connectors/in/config", json!({ "batch.size": 5, "value.converter": null }));
        self.send("PATCH /connectors/in/config", json!({ "topic": null }));
        for query in
            ["", "?includeTasks=1", "?includeTasks=True", "?onlyFailed=true", "?includeTasks=true&onlyFailed=true"]
        {
            self.worker.await_states("in", &["RUNNING"; 2]);
            self.ask(&format!("POST /connectors/in/restart{query}"));
        }
        self.ask("POST /connectors/in/tasks/0/restart");
        for name in ["in", "out"] {
            self.worker.await_states(name, &["RUNNING"; 2]);
            self.ask(&format!("PUT /connectors/{name}/pause"))
                .ask(&format!("PUT /connectors/{name}/pause"))
                .show(name, &["PAUSED"; 2]);
            self.ask(&format!("PUT /connectors/{name}/resume")).show(name, &["RUNNING"; 2]);
        }
        for (name, state) in [("born-paused", "paused"), ("born-stopped", "STOPPED")] {
            self.send(
                "POST /connectors",
                json!({ "name": name, "config": source(json!({ "file": "none" })), "initial_state": state }),
            );
            self.show(name, &[&state.to_uppercase()]);
            self.send(&format!("PUT /connectors/{name}/config"), source(json!({ "file": "other" })))
                .show(name, &[&state.to_uppercase()]);
            self.ask(&format!("PUT /connectors/{name}/resume")).show(name, &["RUNNING"; 2]);
            self.ask(&format!("DELETE /connectors/{name}")).ask(&format!("GET /connectors/{name}/status"));
        }
    }

    fn offsets(&mut self) {
        let file = json!({ "filename": "in" });
        let partition = json!({ "kafka_topic": "compared", "kafka_partition": 0 });
        self.ask("DELETE /connectors/in/offsets").send("PATCH /connectors/in/offsets", offsets(file.clone(), NONE));
        for name in ["in", "out"] {
            self.ask(&format!("PUT /connectors/{name}/stop"))
                .ask(&format!("PUT /connectors/{name}/stop"))
                .show(name, &["STOPPED"]);
        }
        let request = "PATCH /connectors/in/offsets";
        self.send(request, json!({})).send(request, json!({ "offsets": [] }));
        self.send(request, offsets(file.clone(), json!({ "position": 2, "note": "x" })))
            .ask("GET /connectors/in/offsets");
        self.send(request, offsets(NONE, NONE))
            .send(request, offsets(file.clone(), NONE))
            .ask("GET /connectors/in/offsets");
        for (offset, words) in [
            (json!({ "position": -1 }), "non-negative"),
            (json!({ "position": "1" }), "Long"),
            (json!({ "position": 1, "x": [] }), "ARRAY"),
        ] {
            self.send(request, offsets(file.clone(), offset)).differs("client-mistakes", 400, words);
        }
        let request = "PATCH /connectors/out/offsets";
        self.send(request, offsets(partition.clone(), json!({ "kafka_offset": "1" })))
            .ask("GET /connectors/out/offsets");
        for offset in [json!({}), json!({ "kafka_offset": "x" })] {
            self.send(request, offsets(partition.clone(), offset));
        }
        for wrong in
            [json!({ "kafka_topic": null }), json!({ "kafka_partition": null }), json!({ "kafka_partition": "x" })]
        {
            self.send(request, offsets(merged(partition.clone(), wrong), NONE));
        }
        self.send(request, offsets(json!({}), NONE)).send(request, offsets(NONE, NONE));
        self.send(request, offsets(partition.clone(), json!({ "kafka_offset": -5 }))).differs(
            "client-mistakes",
            400,
            "negative",
        );
        self.send(request, offsets(partition, NONE)).ask("GET /connectors/out/offsets");
        for name in ["in", "out", "out"] {
            self.ask(&format!("DELETE /connectors/{name}/offsets")).ask(&format!("GET /connectors/{name}/offsets"));
        }
        self.ask("PUT /connectors/out/pause").show("out", &["PAUSED"]);
        self.ask("DELETE /connectors/out").ask("GET /connectors/out/topics");
    }

    fn spellings(&mut self) {
        let config = r#""connector.class": "FileStreamSource", "file": "none", "topic": "first", "topic": " t ""#;
        self.text(
            "PUT /connectors/spelled/config",
            &format!("\u{feff}{{{config}, \"a\": 1.50, \"b\": 1e3, \"c\": true}}"),
        );
        self.raw(
            "PUT /connectors/spelled/config",
            &[("Content-Type", "Application/JSON; charset=UTF-8")],
            &format!("{{{config}}}"),
        );
        self.send("PATCH /connectors/spelled/config", json!({ "name": "renamed" })).differs(
            "patch-name",
            400,
            "doesn't match",
        );
        for (name, path) in [("a b+c", "a%20b+c"), ("a->b", "a-%3Eb"), ("x:y@z", "x:y@z")] {
            self.send("POST /connectors", json!({ "name": name, "config": source(json!({ "file": "none" })) }));
            self.ask(&format!("GET /connectors/{path}/config"));
        }
        self.send("POST /connectors", json!({ "name": "a/b", "config": source(json!({ "file": "none" })) }));
        self.differs("addressable-names", 201, "a%2Fb");
        self.ask("POST /connectors/a-%3Eb/tasks/5/restart");
        self.ask("GET /connectors/a%2Fb/config").differs("addressable-names", 200, "a/b");
    }

    fn failures(&mut self) {
        self.send("PUT /connectors/failing/config", sink(json!({ "value.converter": "JsonConverter" })));
        self.show("failing", &["RUNNING", "FAILED"]);
        self.ask("PUT /connectors/failing/pause").show("failing", &["PAUSED", "FAILED"]);
        self.ask("PUT /connectors/failing/resume").show("failing", &["RUNNING", "FAILED"]);
        self.ask("POST /connectors/failing/restart").show("failing", &["RUNNING", "FAILED"]);
        self.ask("POST /connectors/failing/restart?includeTasks=true&onlyFailed=true")
            .show("failing", &["RUNNING", "FAILED"]);
        self.ask("PUT /connectors/failing/stop").show("failing", &["STOPPED"]);
    }

    fn loggers(&mut self) {
        self.ask("GET /admin/loggers/x")
            .send("PUT /admin/loggers/x.y", json!({ "level": "debug" }))
            .ask("GET /admin/loggers/x.y/");
        self.send("PUT /admin/loggers/x", json!({ "level": "loud" })).send("PUT /admin/loggers/x", json!({}));
        self.send("PUT /admin/loggers/x?scope=other", json!({ "level": "TRACE" }))
            .send("PUT /admin/loggers/x", json!({ "level": "TRACE" }));
        self.send("PUT /admin/loggers/x?scope=cluster", json!({ "level": "FATAL" })).ask("GET /admin/loggers/x.y");
        self.send("PUT /admin/loggers/root?scope=cluster", json!({ "level": "FATAL" })).ask("GET /admin/loggers/root");
        self.differs("root-modified", 200, r#""last_modified":"*""#);
        let loggers = self.worker.get("/admin/loggers");
        assert!(["root", "x", "x.y"].iter().all(|name| loggers[name]["level"] == "FATAL"), "{loggers}");
        self.send("PUT /admin/loggers/root?scope=cluster", json!({ "level": "OFF" })).ask("GET /admin/loggers");
    }
}
