//! OAuth and Kerberos, against a real broker, token server and KDC.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::support::web_server::{Reply, WebServer};
use crate::support::*;

const OAUTH_MODULE: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";

fn kafkas_oauth(url: &str) -> Value {
    json!({
        "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": url,
        "sasl.login.callback.handler.class": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
        "sasl.jaas.config": format!(r#"{OAUTH_MODULE} clientId="connect" clientSecret="client-secret" scope="a b" extension_logicalCluster="lkc-1";"#),
    })
}

fn strimzis_oauth(url: &str) -> Value {
    json!({
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.login.callback.handler.class": "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
        "sasl.jaas.config": format!(r#"{OAUTH_MODULE} oauth.client.id="connect" oauth.client.secret="client-secret" oauth.token.endpoint.uri="{url}";"#),
    })
}

fn kerberos(kdc: &Kdc, keytab: &str) -> Value {
    let options =
        format!(r#"useKeyTab=true storeKey=true keyTab="{}" principal="{}""#, kdc.path(keytab).display(), Kdc::CLIENT);
    json!({ "sasl.kerberos.service.name": "kafka", "sasl.jaas.config": format!("com.sun.security.auth.module.Krb5LoginModule required {options};") })
}

/// Passes requests on to the real token server while it is up, and keeps the tokens.
struct TokenRelay {
    server: WebServer,
    tokens: Arc<Mutex<BTreeSet<String>>>,
    is_down: Arc<Mutex<bool>>,
}

impl TokenRelay {
    fn start() -> Self {
        let tokens = Arc::<Mutex<BTreeSet<String>>>::default();
        let is_down = Arc::<Mutex<bool>>::default();
        let (seen, down) = (tokens.clone(), is_down.clone());
        let server = WebServer::start(move |request| {
            let login = request.headers["authorization"].to_str().unwrap();
            if *down.lock().unwrap() {
                return Reply::status(503);
            }
            if login != basic("connect:client-secret") {
                return Reply { body: json!({ "error": "invalid_client" }).to_string(), ..Reply::status(401) };
            }
            let headers = [("Authorization", login), ("Content-Type", "application/x-www-form-urlencoded")];
            let real =
                Rest::new(TokenServer::shared().port).try_send("POST", "/sso/token", &headers, request.body.as_bytes());
            let answer = real.unwrap().expect(200);
            seen.lock().unwrap().insert(answer["access_token"].as_str().unwrap().into());
            Reply { body: answer.to_string(), ..Reply::status(200) }
        });
        Self { server, tokens, is_down }
    }

    fn count(&self) -> usize {
        self.tokens.lock().unwrap().len()
    }
}

/// One broker serves all these checks, since it takes long to start.
#[test]
fn oauth_and_kerberos_logins_outlast_their_tokens_and_an_outage_and_a_wrong_one_fails() {
    let mut kdc = Kdc::start();
    let relays = [TokenRelay::start(), TokenRelay::start()];
    let (kafka, address) = Kafka::with_logins(TokenServer::shared(), &kdc);
    let secured = |login: Value| {
        let tls = json!({ "bootstrap.servers": address, "security.protocol": "SASL_SSL", "ssl.truststore.type": "PEM", "ssl.truststore.location": Pki::shared().path("ca.pem") });
        merged(tls, login)
    };
    let start_worker = |group: &str, login: Value| {
        let mut worker = ferrule(&[("exactly.once.source.support", "enabled")]).in_cluster(&kafka, group);
        worker.wrapper = vec!["env".into(), format!("KRB5_CONFIG={}", kdc.path("krb5.conf").display())];
        for prefix in ["", "producer.", "consumer."] {
            let settings = prefixed(prefix, secured(login.clone()));
            settings.as_object().unwrap().iter().for_each(|(key, value)| worker.set(key, value.as_str().unwrap()));
        }
        worker.start();
        worker.create("in", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": group }));
        worker.create("out", json!({ "connector.class": "FileStreamSink", "file": "out", "topics": group }));
        worker
    };
    let workers = [
        start_worker("kafkas", kafkas_oauth(&relays[0].server.url)),
        start_worker("strimzis", strimzis_oauth(&relays[1].server.url)),
        start_worker("kerberos", kerberos(&kdc, "connect.keytab")),
    ];
    let mut sent = 0;
    let mut pass_lines = || {
        workers.iter().for_each(|worker| worker.append("in", numbered(sent..sent + 10)));
        sent += 10;
        workers.iter().for_each(|worker| wait_eq(|| worker.read("out"), numbered(0..sent)));
    };

    // By the time that a fourth is needed, the first has expired.
    pass_lines();
    let earlier = [relays[0].count(), relays[1].count(), kdc.logins()];
    wait_until("new tokens and tickets", || {
        pass_lines();
        [relays[0].count(), relays[1].count(), kdc.logins()].iter().zip(earlier).all(|(now, before)| *now >= before + 3)
    });
    assert_eq!(relays[0].server.received()[0].body, "grant_type=client_credentials&scope=a+b");
    // A broker closes a connection if it reads a request late, after the session. That is no failed login.
    for log in workers.iter().map(Worker::log) {
        assert!(log.lines().all(|line| !line.contains("SASL") || line.contains("transport failure")), "{log}");
    }

    kdc.kill();
    relays.iter().for_each(|relay| *relay.is_down.lock().unwrap() = true);
    workers.iter().for_each(|worker| worker.await_log("the login will be tried again"));
    kdc.start_again();
    relays.iter().for_each(|relay| *relay.is_down.lock().unwrap() = false);
    pass_lines();
    // The requests that waited for a login were sent again, and did not get its error.
    for log in workers.iter().map(Worker::log) {
        assert!(!log.contains("Authentication failure"), "{log}");
    }

    let mut wrong_secret = kafkas_oauth(&relays[0].server.url);
    wrong_secret["sasl.oauthbearer.client.credentials.client.secret"] = "wrong-secret".into();
    let fixed_token = json!({ "sasl.mechanism": "OAUTHBEARER", "sasl.jaas.config": format!(r#"{OAUTH_MODULE} oauth.access.token="wrong-secret";"#) });
    let mistakes = [
        (wrong_secret, "answers 401 Unauthorized invalid_client"),
        (fixed_token, "the broker refuses the token"),
        (kerberos(&kdc, "kafka.keytab"), "Kerberos: "),
        (kerberos(&kdc, "missing.keytab"), "missing.keytab: No such file"),
    ];
    let mut worker = ferrule(&[("bootstrap.servers", &kafka.address)]);
    worker.wrapper = workers[0].wrapper.clone();
    worker.start();
    for (number, (login, words)) in mistakes.into_iter().enumerate() {
        let config = json!({ "connector.class": "Datagen", "topic": "t" });
        worker.create(&number.to_string(), merged(config, prefixed("producer.override.", secured(login))));
        assert!(worker.await_failure(&number.to_string(), words).starts_with("Cannot log in to Kafka"));
    }
    for worker in workers.iter().chain([&worker]) {
        assert!(!worker.log().contains("-secret") && !worker.log().contains("eyJ"));
    }
}

#[test]
fn a_worker_that_is_not_asked_for_kerberos_loads_no_library_for_it() {
    let mut bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    bed.scripted_source(lines(&["a"]), json!({}));
    wait_eq(|| bed.values(&bed.topic), ["a"]);
    let libraries = std::fs::read_to_string(format!("/proc/{}/maps", bed.process().child.id())).unwrap();
    assert!(libraries.contains("libc.so") && !libraries.contains("krb5") && !libraries.contains("sasl"));
}
