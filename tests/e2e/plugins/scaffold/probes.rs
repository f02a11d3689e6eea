//! The `Counter` source and the `Relay` sink of `sdk/*/tests/probe.*`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use crate::support::*;

pub fn source_resumes(worker: &Worker, language: &str) {
    let name = &format!("{language}-counter");
    let config =
        |count: Value| merged(json!({ "connector.class": format!("{language}.Counter"), "topic": name }), count);
    for (count, words) in [(-1, "at least 0"), (13, "13 is unlucky")] {
        worker.on("PUT", name, "/config", config(json!({ "count": count }))).expect_error(400, words);
    }
    let numbers = |end| Vec::from_iter((0..end).map(|number| format!("number {number}")));
    let logged = |words: &str| worker.await_log(&format!("[{name}|task-0] {words}"));

    worker.create(name, config(json!({ "count": 2500 })));
    wait_eq(|| worker.offsets(name), [json!({ "next": 2500, "wide": i64::MAX })]);
    logged("durable up to 2500");
    worker.on("PATCH", name, "/config", json!({ "count": 2502 })).expect(200);
    wait_eq(|| worker.values(name), numbers(2502));
    logged("stopped before 2500");
    logged(&format!("resumed with {} and its state", i64::MAX));
    worker.send("POST", &format!("/ferrule/v1/connectors/{name}/signals"), json!({ "more": 1 })).expect(202);
    wait_eq(|| worker.values(name), numbers(2503));
    assert_eq!(worker.progress(name)["reported"]["done"], 2503);
    assert_eq!(worker.progress(name)["gauges"], json!([{ "name": "next_number", "subject": "main", "value": 2503.0 }]));

    worker.order(name, "stop");
    let wrong = json!({ "offsets": [{ "partition": { "counter": "main" }, "offset": { "other": 1 } }] });
    worker.on("PATCH", name, "/offsets", wrong).expect(200);
    worker.order(name, "resume");
    wait_until("the restart", || worker.states(name).len() == 2);
    let trace = worker.await_failure(name, if language == "python" { "KeyError: 'next'" } else { "TypeError" });
    assert!(trace.contains(if language == "python" { "probe.py" } else { "Counter@" }), "{trace}");
}

/// Answers each connection with `serve`, and passes on what that returns.
fn listen(
    mut serve: impl FnMut(&mut BufReader<std::net::TcpStream>) -> String + Send + 'static,
) -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, received) = mpsc::channel();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().try_for_each(|peer| sender.send(serve(&mut BufReader::new(peer.unwrap()))))
    });
    (port, received)
}

pub fn sink_retries_and_rejects(worker: &Worker, language: &str) {
    let mut is_busy = true;
    let (http_port, _requests) = listen(move |peer| {
        let body = peer.lines().map(Result::unwrap).skip_while(|line| !line.is_empty()).nth(1).unwrap();
        let status = if std::mem::take(&mut is_busy) {
            503
        } else if body.ends_with("bad") {
            400
        } else {
            200
        };
        let head =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nRetry-After: 0\r\nContent-Length: {}", body.len() + 1);
        write!(peer.get_mut(), "{head}\r\n\r\n{body}\n").unwrap();
        body
    });
    let (tcp_port, relayed) = listen(|peer| peer.lines().next().unwrap().unwrap());

    let name = &format!("{language}-relay");
    worker.append(name, "one\nbad\ntwo\n");
    let feed = json!({ "connector.class": "FileStreamSource", "file": name, "topic": name });
    worker.create(&format!("{name}-feed"), feed);
    let config = json!({
        "connector.class": format!("{language}.Relay"), "topics": name, "url": format!("http://127.0.0.1:{http_port}/"),
        "host": "127.0.0.1", "port": tcp_port, "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{name}-dead"),
    });
    worker.create(name, config);
    for expected in ["0 one", "2 two"] {
        assert_eq!(relayed.recv_timeout(PATIENCE).unwrap(), format!("{name} {expected}"));
    }
    wait_eq(|| worker.values(&format!("{name}-dead")), ["bad"]);
    worker.order(name, "stop");
    wait_eq(|| worker.offsets(name), [json!({ "kafka_offset": 3 })]);
}

pub fn sink_knows_its_group_and_leftovers(worker: &Worker, language: &str) {
    let name = format!("{language}-leaving");
    worker.create(&name, json!({ "connector.class": format!("{language}.Relay"), "topics": name, "lease": language }));
    worker.await_log(&format!("in connect-{name} with no identity"));
    worker.await_log("an unread topic has no partitions");
    worker.await_log("a lease costs money");
    let warnings = worker.on("DELETE", &name, "", NONE).warnings;
    assert!(warnings.concat().contains(&format!("the lease {language} on nowhere")), "{warnings:?}");
    worker.send("DELETE", &format!("/ferrule/v1/leftovers/{name}"), NONE).expect(200);
    worker.await_log(&format!("gave up the lease {language}"));
}

pub fn an_exception_names_its_record_and_its_line(worker: &Worker, language: &str) {
    let (file, statement) = if language == "python" {
        ("probe.py", "int(str(record.value))")
    } else {
        ("probe.js", "BigInt(String(record.value))")
    };
    let source = std::fs::read_to_string(format!("sdk/{language}/tests/{file}")).unwrap();
    let line = source.lines().position(|line| line.contains(statement)).unwrap() + 1;
    let name = &format!("{language}-crash");
    worker.append(name, "1\nprivate\n3\n");
    let transform =
        json!({ "transforms": "t", "transforms.t.type": format!("{language}.Values"), "transforms.t.action": "parse" });
    worker
        .create(name, merged(json!({ "connector.class": "FileStreamSource", "file": name, "topic": name }), transform));
    let trace = worker.await_failure(name, &format!("{file}:{line}"));
    assert!(!trace.contains("private"), "{trace}");
    output_of(
        std::process::Command::new(env!("CARGO_BIN_EXE_ferrule")).args(["skip", name]).env("FERRULE_URL", worker.id()),
    );
    // The records before it in its batch come again, since their checkpoint was not stored.
    wait_eq(|| worker.values(name).last().cloned(), Some(json!("3")));
    assert!(worker.values(name).iter().all(|value| value == "1" || value == "3"));
}

pub fn pythons_library_is_whole(worker: &Worker) {
    let config = json!({ "transforms": "t", "transforms.t.type": "python.Values", "transforms.t.action": "library" });
    let request = json!({ "config": config, "records": [{ "value": "1 July 2024 12:00" }] });
    let answer = worker.send("POST", "/ferrule/v1/preview", request).expect(200);
    assert_eq!(answer["records"][0]["steps"][1]["records"][0]["value"], "2024-07-01T12:00:00+02:00 €x", "{answer}");
}

pub fn sink_uploads_from_a_scratch_file(worker: &Worker, language: &str) {
    let server = web_server::WebServer::start(|_| web_server::Reply::status(200));
    let name = &format!("{language}-upload");
    worker.append(name, "one\ntwo\n");
    worker
        .create(&format!("{name}-feed"), json!({ "connector.class": "FileStreamSource", "file": name, "topic": name }));
    worker
        .create(name, json!({ "connector.class": format!("{language}.Uploader"), "topics": name, "url": server.url }));
    let request = wait_for("the upload", || server.received().into_iter().find(|request| request.body == "onetwo"));
    assert_eq!(request.headers["about"], "scheduled a note");
    assert!(request.headers["authorization"].to_str().unwrap().contains("Credential=dummy/"));
}
