//! The way to the registry: logins, TLS, several URLs and outages.

use std::process::Command;

use super::*;

/// Stands before the real registry, with TLS and a login.
struct Gateway {
    port: u16,
    dir: tempfile::TempDir,
    _process: Process,
}

impl Gateway {
    fn start() -> Self {
        let dir = scratch();
        let port = free_port();
        let mut command = Command::new(tool("python/bin/python"));
        command.arg(std::path::absolute("tests/python/registry_gateway.py").unwrap()).current_dir(&dir);
        command
            .args([port, Apicurio::shared().port].map(|port| port.to_string()))
            .arg(Pki::shared().path("server.pem"));
        let process = Process::spawn(command, &dir.path().join("log"));
        wait_until("the gateway", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, dir, _process: process }
    }

    fn converter(&self, class: &str, more: Value) -> Value {
        let trust = json!({ "ssl.truststore.type": "PEM", "ssl.truststore.location": Pki::shared().path("ca.pem") });
        let url = format!("https://localhost:{}", self.port);
        let own = match class {
            APICURIO_AVRO => {
                merged(json!({ "apicurio.registry.url": url }), prefixed("apicurio.registry.request.", trust))
            }
            _ => prefixed("schema.registry.", merged(trust, json!({ "url": url + Apicurio::CONFLUENT_PATH }))),
        };
        converter("value", class, merged(own, more))
    }
}

fn basic_login(password: &str) -> Value {
    json!({ "basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": format!("ferrule:{password}") })
}

fn oauth_login() -> Value {
    let options = json!({ "credentials.source": "OAUTHBEARER", "issuer.endpoint.url": TokenServer::shared().url("token"), "client.id": "a", "client.secret": "client-secret" });
    prefixed("bearer.auth.", options)
}

#[test]
fn basic_and_bearer_logins_work_over_tls() {
    let gateway = Gateway::start();
    let tokens = TokenServer::shared().url("token");
    let jaas = "a.OAuthBearerLoginModule required clientId=a clientSecret=client-secret;";
    let ways = [
        (AVRO, basic_login("registry-secret")),
        (PROTOBUF, json!({ "bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.token": "static-secret" })),
        (JSON_SCHEMA, oauth_login()),
        (
            AVRO,
            json!({ "bearer.auth.credentials.source": "SASL_OAUTHBEARER_INHERIT", "sasl.jaas.config": jaas, "sasl.oauthbearer.token.endpoint.url": tokens }),
        ),
        (APICURIO_AVRO, json!({ "apicurio.auth.username": "ferrule", "apicurio.auth.password": "registry-secret" })),
        (
            APICURIO_AVRO,
            prefixed(
                "apicurio.auth.",
                json!({ "service.token.endpoint": tokens, "client.id": "a", "client.secret": "client-secret" }),
            ),
        ),
    ];
    for (class, login) in ways {
        let bed = Bed::new(None, 1, &[]);
        bed.echo_source(json!([id_row(1)]), gateway.converter(class, login.clone()));
        await_records(&bed, &bed.source, &bed.topic, 1);
        bed.recording_sink(gateway.converter(class, login));
        wait_eq(|| bed.put_values(), ["Struct{id=1}"]);
        assert!(!bed.log().contains("-secret"));
    }
}

#[test]
fn an_outage_a_wrong_login_and_a_stranger_make_no_record_bad() {
    let gateway = Gateway::start();
    let outage = gateway.dir.path().join("outage");
    for class in CONFLUENTS {
        let bed = Bed::new(None, 1, &[]);
        let tolerant = |options: Value| merged(gateway.converter(class, options), json!({ "errors.tolerance": "all" }));
        let urls = format!(
            "https://localhost:{}, https://localhost:{}{}",
            free_port(),
            gateway.port,
            Apicurio::CONFLUENT_PATH
        );
        let config = tolerant(merged(basic_login("registry-secret"), json!({ "schema.registry.url": urls })));
        let await_retries = |name: &str, words: &str| {
            wait_until("retries", || {
                let task = bed.progress(name);
                task["waiting_on"] == "schema_registry"
                    && task["counters"]["retries"].as_u64() >= Some(2)
                    && task.to_string().contains(words)
            });
        };
        std::fs::write(&outage, "").unwrap();
        bed.echo_source(json!([id_row(1), id_row(2)]), config.clone());
        await_retries(&bed.source, "Schema Registry");
        std::fs::remove_file(&outage).unwrap();
        await_records(&bed, &bed.source, &bed.topic, 2);
        std::fs::write(&outage, "").unwrap();
        bed.recording_sink(config);
        await_retries(&bed.sink, "Schema Registry");
        std::fs::remove_file(&outage).unwrap();
        wait_eq(|| bed.put_values(), ["Struct{id=1}", "Struct{id=2}"]);

        let sink = json!({ "connector.class": "FileStreamSink", "topics": bed.topic, "file": "out" });
        bed.create("wrong", merged(sink.clone(), tolerant(basic_login("wrong"))));
        bed.await_failure("wrong", "answers 401");
        let stranger = json!({ "schema.registry.ssl.truststore.location": Pki::shared().path("stranger.pem") });
        bed.create("stranger", merged(sink, tolerant(merged(basic_login("registry-secret"), stranger))));
        await_retries("stranger", "certificate");
        assert_eq!([bed.offsets("wrong"), bed.offsets("stranger")], [[NONE; 0], []]);
    }
}
