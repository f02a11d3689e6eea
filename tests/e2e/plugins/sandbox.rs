//! Limits and grants. Every address here is a listener of the test's own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::support::*;

fn rogue(action: &str, more: Value) -> Value {
    merged(json!({ "connector.class": "test.Rogue", "topic": "outcomes", "action": action }), more)
}

/// Serves every connection on a thread that ends with the test run.
fn serve(handle: impl Fn(TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(handle));
    port
}

fn pong(mut stream: impl Read + Write) {
    if stream.read_exact(&mut [0; 4]).is_ok() {
        stream.write_all(b"pong").and_then(|()| stream.flush()).unwrap();
    }
}

/// Runs the plugin `test.Rogue`, and returns its record, or `failed: ` and its trace.
fn outcome(bed: &Bed, action: &str, more: Value) -> String {
    let name = format!("rogue-{}", bed.get("/connectors").as_array().unwrap().len());
    bed.create(&name, rogue(action, merged(json!({ "topic": name }), more)));
    wait_for("an outcome", || match (bed.values(&name).pop(), bed.status(&name)["tasks"][0].take()) {
        (Some(value), _) => Some(value.as_str().unwrap().into()),
        (_, task) => (task["state"] == "FAILED").then(|| format!("failed: {}", task["trace"].as_str().unwrap())),
    })
}

#[track_caller]
fn assert_fails(outcome: String, words: &str) {
    assert!(outcome.starts_with("failed: ") && outcome.contains(words), "{outcome}");
}

#[test]
fn rogues_fail_alone_while_a_neighbour_flows() {
    let bed = Bed::new(None, 1, &[("sandbox.call.timeout.ms", "300"), ("sandbox.restart.limit", "1")]);
    bed.append("plugins/malformed.wasm", built_plugin("ferrule_test_malformed"));
    bed.append("granted", "yours");
    bed.append("beside", "not yours");
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    let granted = serve(pong);
    let other = serve(|_| panic!("a port that was not granted was reached"));
    let malformed = |flaw| json!({ "connector.class": "test.Malformed", "flaw": flaw });
    let rogues = [
        (rogue("spin", json!({})), "ran for 300 ms without returning"),
        (rogue("allocate", json!({ "sandbox.memory.bytes": 16 << 20 })), "more than its 16777216 bytes of memory"),
        (rogue("panic", json!({})), "the rogue gave up"),
        (rogue("recurse", json!({})), "call stack exhausted"),
        (rogue("read", json!({ "file": "granted", "target": "beside" })), "not granted to read beside"),
        (
            rogue("connect", json!({ "host": "127.0.0.1", "port": granted, "target": format!("127.0.0.1:{other}") })),
            "not granted to connect to 127.0.0.1",
        ),
        (malformed("span"), "record 0 points outside the batch's data"),
        (malformed("topic"), "points outside the batch's topics"),
        (malformed("headers"), "points outside the batch's headers"),
        (malformed("encoding"), "record 0 has an unknown encoding"),
        (malformed("ragged"), "48 bytes each"),
        (malformed("schema"), "schema 7 is used but was never defined"),
        (malformed("utf8"), "not valid UTF-8"),
        (malformed("misfit"), "the schema says int8, but the value is string"),
        (malformed("nesting"), "nested more than 100 deep"),
        (malformed("overlap"), "a batch may hold 67108864 bytes"),
        (malformed("checkpoint"), "past the last record"),
        (malformed("offset"), "only contain primitive types"),
    ];
    for (index, (config, _)) in rogues.iter().enumerate() {
        bed.create(&index.to_string(), config.clone());
    }
    for (index, (_, words)) in rogues.iter().enumerate() {
        bed.append("in", format!("{index}\n"));
        wait_eq(|| bed.read("out"), bed.read("in"));
        let trace = bed.await_failure(&index.to_string(), words);
        assert_eq!(trace.contains("Restarted 1 times"), index < 4, "{trace}");
        assert_eq!(bed.offsets(&index.to_string()), [NONE; 0]);
    }
    assert_eq!([bed.states(&bed.source), bed.states(&bed.sink)].concat(), ["RUNNING"; 4]);
    assert_eq!([bed.values("malformed"), bed.values("outcomes")].concat(), [NONE; 0]);
}

#[test]
fn readers_have_their_tasks_grants_and_limits() {
    let bed = Bed::new(None, 1, &[("sandbox.call.timeout.ms", "300"), ("sandbox.restart.limit", "1")]);
    bed.append("granted", "yours");
    bed.append("beside", "not yours");
    let run = |readers: u32, action: &str, target: &str| {
        let limits = json!({ "sandbox.memory.bytes": 16 << 20, "file": "granted", "target": target });
        outcome(&bed, "readers", merged(limits, json!({ "readers": readers, "reader.action": action })))
    };
    assert_eq!([run(2, "read", "granted"), run(1, "hold", "")], ["all have read"; 2]);
    assert_fails(run(2, "read", "beside"), "not granted to read beside");
    assert_fails(run(3, "hold", ""), "more than its 16777216 bytes of memory");
    assert_fails(run(1, "spin", ""), "ran for 300 ms without returning");
    assert_fails(run(1, "readers", ""), "only a source task may open readers");
    assert_fails(run(33, "log", ""), "from 1 to 32 readers");
    let trapped = run(2, "panic", "");
    assert!(trapped.contains("the rogue gave up") && trapped.contains("Restarted 1 times"), "{trapped}");
}

#[test]
fn guests_that_spin_on_every_core_starve_nobody_and_can_be_stopped() {
    let bed = Bed::new(None, 1, &[("sandbox.call.timeout.ms", "600000"), ("task.shutdown.graceful.timeout.ms", "200")]);
    let tasks = std::thread::available_parallelism().unwrap().get() * 2;
    bed.create("spinners", rogue("spin", json!({ "tasks": tasks, "tasks.max": tasks })));
    bed.await_states("spinners", &vec!["RUNNING"; tasks + 1]);
    bed.append("in", "through\n");
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    wait_eq(|| bed.read("out"), "through\n");
    bed.order("spinners", "stop");
    assert_eq!(bed.log().matches("killed, as it did not stop in time").count(), tasks);
}

#[test]
fn a_source_that_waits_on_a_silent_socket_stops_within_a_second() {
    let bed = Bed::new(None, 1, &[("sandbox.call.timeout.ms", "100")]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    bed.create("silent", rogue("silent", json!({ "host": address, "target": address })));
    let (mut peer, _) = listener.accept().unwrap();
    // Waiting uses no CPU time, so this silence may last longer than the call's limit.
    peer.set_read_timeout(Some(Duration::from_millis(400))).unwrap();
    assert!(peer.read(&mut [0]).is_err());
    assert_eq!(bed.states("silent"), ["RUNNING", "RUNNING"]);

    let asked = Instant::now();
    bed.order("silent", "stop");
    assert!(asked.elapsed() < Duration::from_secs(1) && !bed.log().contains("killed"));
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
}

#[test]
fn only_what_the_operator_wrote_is_granted() {
    let bed = Bed::new(None, 1, &[]);
    std::fs::create_dir(bed.path("folder")).unwrap();
    bed.append("folder/inner", "inside");
    bed.append("granted", "yours");
    assert_eq!(outcome(&bed, "read", json!({ "file": "granted", "target": "./granted" })), "yours");
    assert_eq!(outcome(&bed, "read", json!({ "sandbox.read.paths": "folder", "target": "folder/inner" })), "inside");
    assert_eq!(outcome(&bed, "write", json!({ "sandbox.write.paths": "folder", "target": "folder/new" })), "opened");
    assert_eq!(outcome(&bed, "console", json!({ "sandbox.console": true })), "written");
    assert_fails(outcome(&bed, "write", json!({ "file": "granted", "target": "granted" })), "not granted to write");
    assert_fails(
        outcome(&bed, "read", json!({ "sandbox.read.paths": "folder", "target": "folder/../granted" })),
        "not granted",
    );
    assert_fails(outcome(&bed, "read", json!({ "target": "/etc/passwd" })), "not granted");
    assert_fails(outcome(&bed, "console", json!({})), "not granted the console");
    bed.create("granted", rogue("read", json!({ "target": "granted" })));
    bed.await_failure("granted", "not granted");

    let hidden =
        json!({ "value.converter": "StringConverter", "producer.override.acks": "all", "sandbox.hosts": "a:1" });
    assert_eq!(outcome(&bed, "settings", hidden), "action connector.class defaulted name topic");
}

#[test]
fn the_workers_own_files_and_listener_and_its_bounds_hold_against_any_config() {
    let bed =
        Bed::new(None, 1, &[("sandbox.allowed.paths", "."), ("sandbox.allowed.hosts", "localhost:*,127.0.0.1:*")]);
    let refused = [
        (json!({ "file": "data/store/db" }), "the worker's own"),
        (json!({ "file": "worker.properties" }), "the worker's own"),
        (json!({ "sandbox.write.paths": "plugins" }), "the worker's own"),
        (json!({ "sandbox.read.paths": "." }), "the worker's own"),
        (json!({ "file": "../elsewhere" }), "outside the worker's sandbox.allowed.paths"),
        (json!({ "url": "https://example.invalid/" }), "outside the worker's sandbox.allowed.hosts"),
        (json!({ "sandbox.memory.bytes": 1u64 << 40 }), "sandbox.max.memory.bytes"),
        (json!({ "sandbox.host": "a:1" }), "sandbox.host is not a connector setting"),
        (json!({ "objection": "the plugin objects" }), "the plugin objects"),
    ];
    for (config, words) in refused {
        bed.on("PUT", "n", "/config", rogue("read", config)).expect_error(400, words);
    }
    for host in ["localhost", "127.0.0.1"] {
        let own = format!("{host}:{}", bed.port);
        let url = format!("http://{host}:{}/", bed.port);
        assert_fails(
            outcome(&bed, "connect", json!({ "sandbox.hosts": own, "target": own })),
            "the worker's own listener",
        );
        assert_fails(outcome(&bed, "http", json!({ "url": url, "target": url })), "the worker's own listener");
    }
}

#[test]
fn http_is_checked_again_after_a_redirect() {
    let answering = |response: String| {
        serve(move |mut stream| {
            let _ = stream.read(&mut [0; 4096]);
            let _ = write!(stream, "HTTP/1.1 {response}\r\nConnection: close\r\nContent-Length: 2\r\n\r\nhi");
        })
    };
    let end = format!("127.0.0.1:{}", answering("200 OK".into()));
    let url = format!("http://localhost:{}/", answering(format!("302 Found\r\nLocation: http://{end}/")));
    let bed = Bed::new(None, 1, &[]);
    assert_fails(
        outcome(&bed, "http", json!({ "url": url, "target": url })),
        &format!("not granted to connect to {end}"),
    );
    assert_eq!(outcome(&bed, "http", json!({ "url": url, "target": url, "sandbox.hosts": end })), "200 hi");
}

#[test]
fn tls_starts_in_mid_stream_and_verifies_as_much_as_was_asked() {
    let certify = || rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let server = certify();
    let stranger = certify();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the one provider that the worker is built with")]
    let config =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![server.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let port = serve(move |mut stream| {
        stream.read_exact(&mut [0; 8]).unwrap();
        pong(rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream));
    });
    let bed = Bed::new(None, 1, &[]);
    let connect = |host: &str, tls: &str, roots: String| {
        outcome(
            &bed,
            "connect",
            json!({ "host": host, "port": port, "target": format!("{host}:{port}"), "tls": tls, "roots": roots }),
        )
    };
    assert_eq!(connect("localhost", "full", server.cert.pem()), "pong");
    assert_fails(connect("127.0.0.1", "full", server.cert.pem()), "not valid for name");
    assert_eq!(connect("127.0.0.1", "chain", server.cert.pem()), "pong");
    assert_fails(connect("127.0.0.1", "chain", stranger.cert.pem()), "invalid peer certificate");
    assert_eq!(connect("127.0.0.1", "nothing", stranger.cert.pem()), "pong");
}
