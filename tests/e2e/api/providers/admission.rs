//! Which files and variables a new config may read, and which keys get it refused.

use super::{last_stamp, placeholder, stamping, with_providers};
use crate::support::*;

const LOGIN: &str = r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b";"#;

/// Asserts that every route that takes a whole config refuses this one with these words.
#[track_caller]
fn expect_refusal_everywhere(worker: &Worker, config: Value, words: &str) {
    let config = merged(config, json!({ "name": "m" }));
    let request = json!({ "name": "m", "config": config });
    worker.send("POST", "/connectors", request.clone()).expect_error(400, words);
    worker.on("PUT", "m", "/config", config.clone()).expect_error(400, words);
    worker.send("POST", "/ferrule/v1/differences", json!({ "config": config })).expect_error(400, words);
    let preview = json!({ "config": config, "records": [{ "value": 1 }] });
    worker.send("POST", "/ferrule/v1/preview", preview).expect_error(400, words);
    let validate = format!("/connector-plugins/{}/config/validate", config["connector.class"].as_str().unwrap());
    for answer in [worker.send("PUT", &validate, config), worker.send("POST", "/ferrule/v1/plan", request)] {
        let answer = answer.expect(200).to_string();
        assert!(answer.contains(words), "{answer}");
    }
}

#[test]
fn a_provider_with_no_allow_list_serves_only_the_operators_files() {
    let mut worker = with_providers();
    worker.settings.retain(|(key, _)| !key.contains(".param."));
    worker.append("secrets/file", "key=private");
    worker.append("own.json", stamping("${env:OTHER}", json!({ "name": "own" })).to_string());
    worker.arguments = vec!["own.json".into()];
    worker.start();
    wait_eq(|| last_stamp(&worker, "t"), "private");
    let cases = [
        (placeholder(&worker, "file", "secrets/file", "key"), "config.providers.file.param.allowed.paths"),
        (placeholder(&worker, "dir", "secrets", "file"), "config.providers.dir.param.allowed.paths"),
        ("${env:OTHER}".into(), "config.providers.env.param.allowlist.pattern"),
    ];
    cases.iter().for_each(|(text, key)| expect_refusal_everywhere(&worker, stamping(text, json!({})), key));
    worker.on("PATCH", "own", "/config", json!({ "topic": "other" })).expect_error(400, "allowlist.pattern");

    // The connector is stored now, and keeps running without its file.
    worker.arguments.clear();
    worker.start();
    worker.await_states("own", &["RUNNING", "RUNNING"]);
    worker.on("PUT", "own", "/config", stamping("plain", json!({}))).expect(200);
    worker.send("POST", "/ferrule/v1/connectors/own/rollback", NONE).expect_error(400, "allowlist.pattern");
}

#[test]
fn a_worker_that_other_machines_reach_gives_requests_only_the_allowed_paths() {
    // This setting marks the API as exposed, so the test needs no non-loopback listener.
    let mut worker = with_probe(ferrule(&[("rest.allowed.hosts", "connect.example")]));
    let reading = |file: &str| json!({ "connector.class": "FileStreamSource", "file": file, "topic": "t" });
    worker.append("private", "a line\n");
    worker.append("own.json", merged(reading("private"), json!({ "name": "own" })).to_string());
    worker.arguments = vec!["own.json".into()];
    worker.start();
    wait_eq(|| worker.values("t"), ["a line"]);

    let generating = |more| stamping("text", more);
    let store = generating(
        json!({ "producer.override.security.protocol": "SSL", "producer.override.ssl.truststore.location": "private" }),
    );
    let registry = json!({
        "value.converter": "AvroConverter", "value.converter.schema.registry.url": worker.id(),
        "value.converter.schema.registry.ssl.keystore.location": "private",
    });
    let cases = [
        reading("private"),
        json!({ "connector.class": "FileStreamSink", "file": "private", "topics": "t" }),
        generating(json!({ "sandbox.read.paths": "private" })),
        generating(json!({ "sandbox.write.paths": "private" })),
        generating(registry),
        store.clone(),
        json!({ "connector.class": "Datagen", "topic": "t", "transforms": "s", "transforms.s.type": "test.Splitter", "transforms.s.outage": "private" }),
    ];
    cases.into_iter().for_each(|config| expect_refusal_everywhere(&worker, config, "sandbox.allowed.paths"));

    std::fs::create_dir(worker.path("shared")).unwrap();
    worker.arguments.clear();
    worker.set("sandbox.allowed.paths", "shared");
    worker.start();
    worker.create("allowed", reading("shared/in"));
    worker.on("PUT", "m", "/config", reading("private")).expect_error(400, "sandbox.allowed.paths");
    expect_refusal_everywhere(&worker, store, "sandbox.allowed.paths");
}

#[test]
fn a_request_names_only_the_allowed_brokers_and_registries() {
    let allowed = format!("127.0.0.1:{}", free_port());
    let other = format!("127.0.0.1:{}", free_port());
    let worker = ferrule(&[("sandbox.allowed.hosts", &allowed)]).started();
    let avro = |urls: String| {
        let converter = json!({ "value.converter": "AvroConverter", "value.converter.schema.registry.url": urls });
        stamping("text", merged(converter, json!({ "count": 0 })))
    };
    let refusal = format!("{other} is outside the worker's sandbox.allowed.hosts");
    expect_refusal_everywhere(&worker, avro(format!("http://{allowed}, http://me:secret@{other}/path")), &refusal);
    let brokers = json!({ "producer.override.bootstrap.servers": other });
    expect_refusal_everywhere(&worker, stamping("text", brokers), &refusal);
    worker.create("n", avro(format!("http://{allowed}")));
}

#[test]
fn a_stored_connector_fails_once_its_security_key_would_do_nothing() {
    let settings = [
        ("bootstrap.servers", Kafka::shared().address.as_str()),
        ("consumer.security.protocol", "SASL_PLAINTEXT"),
        ("consumer.sasl.mechanism", "PLAIN"),
        ("consumer.sasl.jaas.config", LOGIN),
    ];
    let mut worker = ferrule(&settings).started();
    worker.create("n", stamping("text", json!({ "count": 0, "consumer.override.sasl.jaas.config": LOGIN })));
    worker.settings.retain(|(key, _)| !key.starts_with("consumer."));
    worker.start();
    wait_until("the refusal", || worker.status("n").to_string().contains("Set consumer.override.security.protocol"));
    assert_eq!(worker.status("n")["connector"]["state"], "FAILED");
}

#[test]
fn settings_under_an_alias_that_is_not_listed_are_refused() {
    let worker = ferrule(&[]).started();
    let cases = [
        (
            json!({ "transforms.mask.type": "org.apache.kafka.connect.transforms.MaskField$Value" }),
            "'transforms' does not list 'mask'",
        ),
        (json!({ "transforms": "H" }), "'transforms' does not list 'h'"),
        (json!({ "predicates.p.type": "RecordIsTombstone" }), "'predicates' does not list 'p'"),
        (json!({ "topic.creation.compact.cleanup.policy": "compact" }), "does not list 'compact'"),
    ];
    cases.into_iter().for_each(|(more, words)| expect_refusal_everywhere(&worker, stamping("text", more), words));

    let unused = json!({ "count": 0, "predicates": "p.q", "predicates.p.q.type": "RecordIsTombstone" });
    let created = worker.on("PUT", "n", "/config", stamping("text", unused));
    assert_eq!(created.warnings, ["No transform names the predicate 'p.q'. Set transforms.ALIAS.predicate"]);
    created.expect(201);
}

#[test]
fn keys_that_would_do_nothing_although_they_decide_what_flows_are_refused() {
    let config = |more| merged(json!({ "connector.class": "FileStreamSink", "file": "out", "topics": "unread" }), more);
    let embedded = ferrule(&[("value.converter", "JsonConverter")]).started();
    let hiding = json!({ "transforms": "r", "transforms.r.type": "org.apache.kafka.connect.transforms.ReplaceField$Value", "transforms.r.blocklist": "ssn" });
    let cases = [
        (hiding, "transforms.r.blocklist is not a setting of"),
        (json!({ "transform": "r" }), "Did you mean 'transforms'?"),
        (json!({ "consumer.isolation.level": "read_uncommitted" }), "write consumer.override.isolation.level"),
        (json!({ "value.converter.schemas.enable": false }), "Set value.converter too"),
        (json!({ "consumer.override.bootstrap.servers": embedded.id() }), "topics are embedded"),
    ];
    cases
        .into_iter()
        .for_each(|(more, words)| embedded.on("PUT", "n", "/config", config(more)).expect_error(400, words));
    embedded.create("n", config(json!({ "value.converter.schemas.enable": "TRUE" })));

    let settings = [
        ("bootstrap.servers", Kafka::shared().address.as_str()),
        ("producer.security.protocol", "SASL_PLAINTEXT"),
        ("producer.sasl.mechanism", "PLAIN"),
        ("producer.sasl.jaas.config", LOGIN),
    ];
    let on_kafka = ferrule(&settings).started();
    let cases = [
        (json!({ "consumer.override.sasl.jaas.config": LOGIN }), "Set consumer.override.security.protocol"),
        (
            json!({ "producer.override.bootstrap.servers": on_kafka.id() }),
            "would send the worker's login to other brokers",
        ),
    ];
    cases
        .into_iter()
        .for_each(|(more, words)| on_kafka.on("PUT", "n", "/config", config(more)).expect_error(400, words));
}

#[test]
fn a_request_cannot_use_the_machines_identity_or_files_for_a_login_or_send_the_workers_secret_elsewhere() {
    let oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
    let worker = ferrule(&[
        ("rest.allowed.hosts", "connect.example"),
        ("bootstrap.servers", &Kafka::shared().address),
        ("consumer.security.protocol", "SASL_PLAINTEXT"),
        ("consumer.sasl.mechanism", "OAUTHBEARER"),
        ("consumer.sasl.oauthbearer.token.endpoint.url", "http://127.0.0.1:2"),
        ("consumer.sasl.jaas.config", &format!("{oauth} clientId=a clientSecret=b;")),
    ])
    .started();
    let login = |mechanism: &str, jaas: &str| {
        prefixed(
            "producer.override.",
            json!({ "security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": mechanism, "sasl.jaas.config": jaas }),
        )
    };
    let token_file = format!(r#"{oauth} oauth.access.token.location="private";"#);
    let registry = json!({ "": "AvroConverter", ".schema.registry.url": "http://127.0.0.1:1", ".bearer.auth.credentials.source": "SASL_OAUTHBEARER_INHERIT", ".sasl.jaas.config": token_file });
    let cases = [
        (
            login("GSSAPI", "a.Krb5LoginModule required serviceName=kafka useKeyTab=true keyTab=private principal=a;"),
            "names a file",
        ),
        (
            login("GSSAPI", "a.Krb5LoginModule required serviceName=kafka useTicketCache=true;"),
            "as the worker's machine",
        ),
        (login("AWS_MSK_IAM", "a.IAMLoginModule required;"), "as the worker's machine"),
        (login("OAUTHBEARER", &token_file), "names a file"),
        (prefixed("value.converter", registry), "value.converter names a file"),
        (json!({ "signal.enabled.channels": "file", "signal.file": "private" }), "signal.file names a file"),
        (
            json!({ "consumer.override.sasl.oauthbearer.token.endpoint.url": "http://127.0.0.1:1" }),
            "to another token endpoint",
        ),
    ];
    for (settings, words) in cases {
        expect_refusal_everywhere(
            &worker,
            merged(json!({ "connector.class": "Datagen", "topic": "t" }), settings),
            words,
        );
    }
}
