//! TLS and SASL, against a real broker, from Java's settings and stores.

use crate::support::*;

fn jaas(mechanism: &str, password: &str) -> Value {
    let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    let line = format!(
        "org.apache.kafka.common.security.{module} required username=\"{}\" password=\"{password}\";",
        Kafka::USER
    );
    json!({ "sasl.mechanism": mechanism, "sasl.jaas.config": line })
}

/// Returns the client settings for a listener. They trust the test authority's PEM file.
fn listener(protocol: &str, more: Value) -> Value {
    let at =
        ["SSL", "SASL_SSL", "SASL_PLAINTEXT"].iter().position(|known| known.eq_ignore_ascii_case(protocol)).unwrap();
    let own = json!({
        "bootstrap.servers": format!("localhost:{}", Kafka::shared().secured.unwrap()[at]),
        "security.protocol": protocol,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": Pki::shared().path("ca.pem"),
    });
    merged(own, more)
}

fn store(kind: &str, file_type: &str, location: String) -> Value {
    prefixed(&format!("ssl.{kind}."), json!({ "type": file_type, "location": location, "password": Pki::PASSWORD }))
}

/// Creates a source and a sink that reach the broker with these settings, and returns their names.
fn connect(bed: &Bed, name: &str, settings: &Value) -> [String; 2] {
    let topic = format!("{}-{name}", bed.topic);
    let names = ["in", "out"].map(|side| format!("{}-{name}-{side}", bed.topic));
    let source = json!({ "connector.class": "FileStreamSource", "file": "in", "topic": topic });
    bed.create(&names[0], merged(source, prefixed("producer.override.", settings.clone())));
    let sink = json!({ "connector.class": "FileStreamSink", "file": name, "topics": topic });
    bed.create(&names[1], merged(sink, prefixed("consumer.override.", settings.clone())));
    names
}

#[test]
fn every_login_and_kind_of_store_works() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let pki = Pki::shared();
    let read = |name: &str| std::fs::read_to_string(pki.path(name)).unwrap().replace('\n', " ");
    let jks = pki.java_store("client", "client.jks", &["-deststoretype", "JKS", "-destkeypass", "key-secret"]);
    let old_ciphers = pki.java_store("client", "old.p12", &["-J-Dkeystore.pkcs12.legacy", "-deststoretype", "PKCS12"]);
    let trust_jks = json!({ "ssl.truststore.type": "JKS", "ssl.truststore.location": pki.java_store("ca", "ca.jks", &["-storetype", "JKS"]) });
    // The store's type is left at its default, which is JKS.
    let trust_pkcs12 = store("truststore", "", pki.java_store("ca", "ca.p12", &["-storetype", "PKCS12"]));
    let inline = json!({
        "ssl.truststore.location": "", "ssl.truststore.certificates": read("ca.pem"), "ssl.key.password": Pki::PASSWORD,
        "ssl.keystore.key": read("client.encrypted.pem").split("-----BEGIN CERT").next(),
        "ssl.keystore.certificate.chain": format!("-----BEGIN CERT{}", read("client.pem").split("-----BEGIN CERT").nth(1).unwrap()),
    });
    let by_address = json!({
        "bootstrap.servers": format!("127.0.0.1:{}", Kafka::shared().secured.unwrap()[1]),
        "ssl.endpoint.identification.algorithm": "",
    });
    let cases = [
        ("plain", listener("SASL_PLAINTEXT", jaas("PLAIN", Kafka::PASSWORD))),
        ("scram256", listener("sasl_ssl", merged(jaas("SCRAM-SHA-256", Kafka::PASSWORD), by_address))),
        ("scram512", listener("SASL_SSL", merged(jaas("SCRAM-SHA-512", Kafka::PASSWORD), trust_pkcs12))),
        (
            "jks",
            listener(
                "SSL",
                merged(merged(store("keystore", "JKS", jks), trust_jks), json!({ "ssl.key.password": "key-secret" })),
            ),
        ),
        ("pkcs12", listener("SSL", store("keystore", "PKCS12", pki.path("client.p12")))),
        ("old-pkcs12", listener("SSL", store("keystore", "pkcs12", old_ciphers))),
        (
            "pem",
            listener("SSL", json!({ "ssl.keystore.type": "PEM", "ssl.keystore.location": pki.path("client.pem") })),
        ),
        ("inline", listener("SSL", inline)),
    ];
    bed.append("in", "a line\n");
    cases.iter().for_each(|(name, settings)| _ = connect(&bed, name, settings));
    for (name, _) in cases {
        wait_until(name, || bed.read(name) == "a line\n");
    }
}

#[test]
fn a_renewed_key_store_is_used_for_the_next_connection() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let install = |name: &str| std::fs::copy(Pki::shared().path(name), bed.path("own.pem")).unwrap();
    install("client.pem");
    let own = json!({ "ssl.keystore.type": "PEM", "ssl.keystore.location": "own.pem", "connections.max.idle.ms": 300 });
    bed.file_source(prefixed("producer.override.", listener("SSL", own)));
    bed.append("in", "first\n");
    wait_eq(|| bed.values(&bed.topic), ["first"]);

    // A store that is half written holds the records up, and fails nothing.
    install("ca.pem");
    let mut count = 1;
    wait_until("a new connection", || {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let is_idle = bed.progress(&bed.source)["last_progress"].as_u64() < Some(now - 2000);
        if is_idle && bed.values(&bed.topic).len() == count {
            bed.append("in", "another\n");
            count += 1;
        }
        bed.log().contains("it holds no private key")
    });
    install("server.pem");
    bed.append("in", "last\n");
    wait_eq(|| bed.values(&bed.topic).len(), count + 1);
    bed.await_states(&bed.source, &["RUNNING", "RUNNING"]);
}

#[test]
fn confluents_monitoring_interceptors_only_warn() {
    let class = "io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor";
    let bed = Bed::new(Some(Kafka::shared()), 1, &[("producer.interceptor.classes", class)]);
    bed.await_log("the producer setting interceptor.classes has no effect");
    bed.scripted_source(lines(&["a"]), json!({}));
    wait_eq(|| bed.values(&bed.topic), ["a"]);
    let other = json!({ "producer.override.interceptor.classes": format!("{class},com.example.Encrypt") });
    bed.on("PATCH", &bed.source, "/config", other).expect_error(400, "cannot run Java classes");
}

#[test]
fn a_refused_login_fails_the_task_even_before_it_has_records() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let pki = Pki::shared();
    let right = jaas("PLAIN", Kafka::PASSWORD);
    let by_address = json!({ "bootstrap.servers": format!("127.0.0.1:{}", Kafka::shared().secured.unwrap()[1]) });
    let stranger = json!({ "ssl.truststore.location": pki.path("stranger.pem") });
    let cases = [
        ("scram", listener("SASL_SSL", jaas("SCRAM-SHA-512", "wrong-secret")), "invalid credentials"),
        ("plain", listener("SASL_PLAINTEXT", jaas("PLAIN", "wrong-secret")), "Invalid username or password"),
        ("untrusted", listener("SASL_SSL", merged(right.clone(), stranger)), "certificate verify failed"),
        ("misnamed", listener("SASL_SSL", merged(right, by_address)), "certificate verify failed"),
        ("no-key", listener("SSL", json!({})), "certificate"),
    ];
    for (names, words) in cases.map(|(name, settings, words)| (connect(&bed, name, &settings), words)) {
        names.iter().for_each(|name| assert!(bed.await_failure(name, words).starts_with("Cannot log in to Kafka")));
    }
    assert!(!bed.log().contains("-secret"));
}

#[test]
fn a_worker_runs_on_a_secured_broker_or_says_why_not() {
    let mut bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let secure = |bed: &mut Bed, prefix: &str, password| {
        let settings = prefixed(prefix, listener("SASL_SSL", jaas("SCRAM-SHA-256", password)));
        settings.as_object().unwrap().iter().for_each(|(key, value)| bed.set(key, value.as_str().unwrap()));
    };
    secure(&mut bed, "", "wrong-secret");
    bed.expect_refusal(1, "Cannot log in to Kafka");
    ["", "producer.", "consumer."].iter().for_each(|prefix| secure(&mut bed, prefix, Kafka::PASSWORD));
    bed.start();
    bed.scripted_source(lines(&["good", "bad"]), json!({}));
    let dead = format!("{}-dead", bed.topic);
    bed.recording_sink(
        json!({ "reject": "bad", "errors.tolerance": "all", "errors.deadletterqueue.topic.name": dead }),
    );
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 2 })]);
    assert_eq!((bed.put_values(), bed.values(&dead)), (vec![json!("good")], vec![json!("bad")]));
}

#[test]
fn security_settings_that_cannot_work_are_refused_by_name() {
    let worker = ferrule(&[]).started();
    let pki = Pki::shared();
    let jks = pki.java_store("client", "other.jks", &["-deststoretype", "JKS"]);
    let whole = std::fs::read(&jks).unwrap();
    worker.append("cut.jks", &whole[..whole.len() / 2]);
    let wrong = |key: &str| json!({ key: "wrong-secret" });
    let cases = [
        (
            merged(store("keystore", "JKS", jks.clone()), wrong("ssl.keystore.password")),
            "the store's password is wrong",
        ),
        (merged(store("keystore", "JKS", jks), wrong("ssl.key.password")), "Check ssl.key.password"),
        (
            merged(store("keystore", "PKCS12", pki.path("client.p12")), wrong("ssl.keystore.password")),
            "password is wrong",
        ),
        (json!({ "ssl.keystore.location": "cut.jks" }), "the JKS file is damaged"),
        (store("keystore", "JKS", pki.path("client.pem")), "set its type to PEM"),
        (store("keystore", "PEM", pki.path("ca.pem")), "it holds no private key"),
        (json!({ "ssl.truststore.location": "missing" }), "No such file"),
        (json!({ "ssl.cipher.suites": "TLS_AES_128_GCM_SHA256" }), "ssl.cipher.suites"),
        (json!({ "sasl.mechanism": "DIGEST-MD5" }), "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER"),
        (json!({ "sasl.mechanism": "GSSAPI" }), "Krb5LoginModule required"),
        (json!({ "sasl.jaas.config": "password=wrong-secret" }), "write it as"),
        (json!({ "sasl.login.callback.handler.class": "com.example.Handler" }), "cannot run Java classes"),
    ];
    for (settings, words) in cases {
        let settings =
            prefixed("producer.override.", listener("SASL_SSL", merged(jaas("PLAIN", "wrong-secret"), settings)));
        let config = merged(json!({ "name": "n", "connector.class": "Datagen", "topic": "t" }), settings);
        let validation =
            worker.send("PUT", "/connector-plugins/Datagen/config/validate", config).expect(200).to_string();
        assert!(validation.contains(words) && !validation.contains("-secret"), "{words}");
    }
}
