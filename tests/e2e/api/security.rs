//! HTTPS, users and roles, and pages of other origins.

use std::process::Command;

use crate::support::*;

fn quiet() -> Value {
    json!({ "connector.class": "Datagen", "topic": "t", "count": 0 })
}

/// Returns the response with its headers, or an empty string if there is none.
fn curl(url: &str, arguments: &[&str]) -> String {
    let output = Command::new("curl").args(["-si", "--noproxy", "*", "--max-time", "60", url]).args(arguments).output();
    String::from_utf8(output.expect("the tests need curl").stdout).unwrap()
}

#[test]
fn an_admin_may_change_and_a_reader_may_see_all_but_passwords() {
    let mut worker = with_probe(ferrule(&[("rest.auth.admin.file", "admins"), ("rest.auth.readonly.file", "readers")]));
    worker.append("admins", "\u{feff}# Who runs it\r\nada = se:cret é \r\n");
    worker.append("readers", "bob: other\n");
    worker.spawn();
    wait_until("an answer", || worker.try_send("GET", "/", &[], b"").is_ok());
    let send = |login: &str, method, path: &str, body: Value| {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        worker.try_send(method, path, &[("Authorization", &basic(login))], body.as_bytes()).unwrap()
    };
    let admin = "ada:se:cret é";
    let reader = "bob:other";
    for path in ["/", "/health", "/metrics", "/connectors", "/admin/loggers", "/ferrule/v1/topics", "/nowhere"] {
        worker.send("GET", path, NONE).expect(401);
        ["ada:other", "bob:", "eve:other", ""].iter().for_each(|login| _ = send(login, "GET", path, NONE).expect(401));
        send(reader, "GET", path, NONE).expect(if path == "/nowhere" { 404 } else { 200 });
    }
    let config = json!({
        "connector.class": "test.Rogue", "topic": "t", "password": "hunter2", "url": "http://u:hunter2@127.0.0.1:1/",
        "producer.override.sasl.jaas.config": "hunter2", "endpoint": "http://127.0.0.1:1/?a=1&api_key=hunter2",
        "slip": "jdbc:postgresql:/127.0.0.1/db?password=hunter2", "column.mask.hash.MD5.with.salt.hunter2": "a.b",
    });
    send(reader, "PUT", "/connectors/n/config", config.clone()).expect_error(403, "may only read");
    send(admin, "PUT", "/connectors/n/config", config).expect(201);
    for path in ["/connectors/n", "/connectors/n/config", "/connectors/n/tasks", "/connectors?expand=info"] {
        let shown = |login| send(login, "GET", path, NONE).expect(200).to_string();
        assert!(
            shown(admin).contains("hunter2")
                && !shown(reader).contains("hunter2")
                && shown(reader).contains("test.Rogue"),
            "{path}"
        );
    }
    send(reader, "POST", "/ferrule/v1/preview", NONE).expect(403);
    send(reader, "DELETE", "/connectors/n", NONE).expect(403);
    let leak = json!({ "connector.class": "FileStreamSource", "file": "admins", "topic": "t" });
    send(admin, "PUT", "/connectors/leak/config", leak).expect_error(400, "the worker's own");
}

#[test]
fn a_mistake_never_leaves_the_api_open() {
    let extension = "org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension";
    let cases = [
        ("rest.extension.classes", extension, "Set rest.auth.admin.file"),
        ("rest.extension.classes", "com.example.Extension", "cannot run Java classes"),
        ("rest.auth.admins.file", "empty", "is not a worker setting"),
        ("rest.auth.admin.file", "missing", "cannot read missing"),
        ("rest.auth.admin.file", "empty", "must have lines of user=password"),
        ("listeners", "https://127.0.0.1:1", "set ssl.keystore.location"),
        ("listeners.https.ssl.client.auth", "required", "no listener is https"),
        ("ssl.client.auth", "required", "ssl.client.auth would have no effect"),
        ("rest.advertised.listener", "https", "but no listener is"),
        ("rest.allowed.hosts", "a.example:8083", "a host name with no port"),
        ("connector.client.config.override.allowlist", "linger.ms", "policy=Allowlist"),
        ("connector.client.config.overide.policy", "None", "Did you mean"),
    ];
    for (key, value, words) in cases {
        let mut worker = ferrule(&[(key, value)]);
        worker.append("empty", "# nobody\n");
        worker.expect_refusal(1, words);
    }
}

#[test]
fn a_listener_beyond_loopback_with_no_login_is_refused() {
    assert!(!ferrule(&[]).started().log().contains("WARN"));
    for key in ["listeners", "admin.listeners"] {
        let mut worker = ferrule(&[(key, &format!("http://:{}", free_port()))]);
        worker.expect_refusal(1, "Set rest.auth.admin.file, or rest.allow.unauthenticated=true");
    }
}

#[test]
fn a_name_that_is_not_the_workers_reads_nothing() {
    let worker = ferrule(&[("rest.allowed.hosts", "Proxy.example")]).started();
    worker.create("n", quiet());
    let ask = |method, path, host| worker.try_send(method, path, &[("Host", host)], b"").unwrap();
    for path in ["/connectors/n/config", "/ferrule/v1/topics/t/records", "/metrics", "/admin/loggers", "/ui", "/"] {
        for host in ["other.example", "localhost.other.example:8083", "127.0.0.1.other.example"] {
            ask("GET", path, host).expect_error(403, "rest.allowed.hosts");
        }
    }
    ask("DELETE", "/connectors/n", "other.example").expect(403);
    let unsigned = [("Host", "other.example"), ("X-Ferrule-Signature", "none")];
    worker.try_send("GET", "/connectors/n/config", &unsigned, b"").unwrap().expect(401);
    for host in ["LOCALHOST:8083", "127.0.0.1", "[::1]:8083", "proxy.example:443"] {
        ask("GET", "/connectors/n/config", host).expect(200);
    }
}

#[test]
fn https_is_served_from_a_java_key_store_and_can_require_certificates() {
    let pki = Pki::shared();
    let port = free_port();
    let mut worker = ferrule(&[]);
    worker.set("listeners", &format!("http://127.0.0.1:{},https://127.0.0.1:{port}", worker.port));
    worker.set(
        "listeners.https.ssl.keystore.location",
        &pki.java_store("server", "server.jks", &["-deststoretype", "JKS"]),
    );
    worker.set("listeners.https.ssl.keystore.password", Pki::PASSWORD);
    worker.start();
    let url = format!("https://localhost:{port}/connectors");
    let authority = pki.path("ca.pem");
    let body = quiet().to_string();
    let put = ["--cacert", &authority, "-XPUT", "-HContent-Type: application/json", "-d", &body];
    assert!(curl(&format!("{url}/n/config"), &put).contains(&format!("location: {url}/n\r")));
    assert_eq!(worker.status("n")["connector"]["worker_id"], format!("127.0.0.1:{port}"));

    worker.set("listeners.https.ssl.client.auth", "required");
    worker.set("listeners.https.ssl.truststore.type", "PEM");
    worker.set("listeners.https.ssl.truststore.location", &authority);
    worker.start();
    assert_eq!(curl(&url, &put[..2]), "");
    assert!(curl(&url, &["--cacert", &authority, "--cert", &pki.path("client.pem")]).ends_with(r#"["n"]"#));
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart() {
    let port = free_port();
    let mut worker = ferrule(&[("ssl.keystore.type", "PEM"), ("ssl.keystore.location", "own.pem")]);
    worker.set("listeners", &format!("http://127.0.0.1:{},https://127.0.0.1:{port}", worker.port));
    let install =
        |worker: &Worker, name: &str| std::fs::copy(Pki::shared().path(name), worker.path("own.pem")).unwrap();
    let serves = |name: &str| {
        curl(&format!("https://localhost:{port}/"), &["-kw%{certs}"])
            .replace(' ', "")
            .contains(&format!("Subject:CN={name}"))
    };
    install(&worker, "client.pem");
    worker.start();
    assert!(serves("client"));
    install(&worker, "ca.pem");
    assert!(serves("client"));
    worker.await_log("its earlier content stays in use");
    install(&worker, "server.pem");
    assert!(serves("server"));
}

#[test]
fn a_foreign_web_page_and_a_huge_body_are_refused() {
    let worker = ferrule(&[]).started();
    let body = json!({ "name": "n", "config": quiet() }).to_string();
    let post = |headers: &[(&str, &str)]| worker.try_send("POST", "/connectors", headers, body.as_bytes()).unwrap();
    post(&[("Origin", "http://page.example")]).expect_error(403, "another origin");
    post(&[("Origin", "null")]).expect(403);
    // A browser sends this when the page's host name has been pointed at this machine.
    post(&[("Origin", "http://page.example:8083"), ("Host", "page.example:8083")]).expect(403);
    post(&[("Origin", &format!("http://127.0.0.1:{}", worker.port))]).expect(201);
    worker.try_send("POST", "/connectors", &[], &vec![b' '; (4 << 20) + 1]).unwrap().expect_error(413, "4194304 bytes");
}

#[test]
fn an_operator_can_admit_an_origin_and_add_headers() {
    let settings = [
        ("access.control.allow.origin", "https://ui.example"),
        ("access.control.allow.methods", "GET,put"),
        ("response.http.headers.config", r#"set X-Frame-Options: DENY, "add Cache-Control: no-cache, no-store""#),
    ];
    let worker = ferrule(&settings).started();
    let url = format!("http://127.0.0.1:{}/connectors/n/config", worker.port);
    let preflight = curl(&url, &["-XOPTIONS", "-HOrigin: https://ui.example", "-HAccess-Control-Request-Method: PUT"]);
    for header in [
        "access-control-allow-origin: https://ui.example",
        "x-frame-options: DENY",
        "cache-control: no-cache, no-store",
    ] {
        assert!(preflight.contains(header), "{preflight}");
    }
    let send = |method, origin| {
        worker.try_send(method, "/connectors/n/config", &[("Origin", origin)], quiet().to_string().as_bytes())
    };
    send("PUT", "https://other.example").unwrap().expect(403);
    send("PATCH", "https://ui.example").unwrap().expect(403);
    send("PUT", "https://ui.example").unwrap().expect(201);
}
