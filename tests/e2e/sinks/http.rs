//! The HTTP sink, against servers on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::Duration;

use crate::support::web_server::{Received, Reply, WebServer};
use crate::support::*;

on_both!(an_outage_holds_the_offset_and_a_kill_loses_nothing);

/// The records are in the topic before the sink starts, so they reach it as one batch.
fn bed_with(kafka: Option<&Kafka>, records: Value) -> Bed {
    let bed = Bed::new(kafka, 1, &[]);
    let count = records.as_array().unwrap().len();
    bed.scripted_source(records, json!({}));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": count })]);
    bed
}

fn numbers(count: usize) -> Value {
    (0..count).map(|number| json!({ "value": number.to_string() })).collect()
}

fn config(bed: &Bed, url: &str, more: Value) -> Value {
    let config = json!({
        "connector.class": "ferrule.HttpSinkConnector", "topics": bed.topic, "http.url": url,
        "value.converter": "JsonConverter", "value.converter.schemas.enable": false,
    });
    merged(config, more)
}

fn tolerant(more: Value) -> Value {
    merged(json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": "dead" }), more)
}

fn items(requests: &[Received]) -> Vec<usize> {
    requests.iter().flat_map(|request| serde_json::from_str::<Vec<usize>>(&request.body).unwrap()).collect()
}

#[track_caller]
fn await_commit(bed: &Bed, offset: usize) {
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": offset })]);
}

fn causes(bed: &Bed) -> Vec<String> {
    bed.dead_letters("").iter().map(|letter| letter["cause"]["message"].as_str().unwrap().into()).collect()
}

fn accepting() -> WebServer {
    WebServer::start(|_| Reply::status(204))
}

#[test]
fn each_format_is_sent_in_order_with_its_login() {
    let bed = bed_with(None, lines(&[r#"{"a":"é"}"#, "2", "[3]"]));
    let cases = [
        (
            json!({ "http.auth.token": "t0ken" }),
            &[r#"[{"a":"é"},2]"#, "[[3]]"][..],
            ("POST", "application/json"),
            ("authorization", "Bearer t0ken".into()),
        ),
        (
            json!({ "http.body.format": "json-lines", "http.auth.user": "me", "http.auth.password": "p:w" }),
            &["{\"a\":\"é\"}\n2\n", "[3]\n"],
            ("POST", "application/x-ndjson"),
            ("authorization", basic("me:p:w")),
        ),
        (
            json!({ "http.body.format": "json", "http.method": "put", "http.auth.token": "k", "http.auth.token.header": "X-Key" }),
            &[r#"{"a":"é"}"#, "2", "[3]"],
            ("PUT", "application/json"),
            ("x-key", "k".into()),
        ),
        (
            json!({
                "http.body.format": "raw", "value.converter": "ByteArrayConverter",
                "http.header.Content-Type": "text/plain", "http.header.X-Price": "$$5",
            }),
            &[r#"{"a":"é"}"#, "2", "[3]"],
            ("POST", "text/plain"),
            ("x-price", "$5".into()),
        ),
    ];
    for (number, (settings, bodies, (method, content_type), (header, value))) in cases.into_iter().enumerate() {
        let server = accepting();
        bed.create(&number.to_string(), config(&bed, &server.url, merged(settings, json!({ "http.batch.size": 2 }))));
        wait_eq(|| Vec::from_iter(server.received().into_iter().map(|request| request.body)), bodies);
        for request in server.received() {
            assert_eq!(Vec::from_iter(request.headers.get_all("content-type")), [content_type]);
            assert_eq!((&*request.method, request.headers[header].to_str().unwrap()), (method, &*value));
        }
    }
}

#[test]
fn record_text_changes_neither_the_path_nor_the_query_nor_the_headers() {
    let long = "/".repeat(6000);
    let keys = ["a", "a", "../b?c=d&e#f", "@x\\%2e é", "x\r\nX-Own: 1", "..", ".", "", &long, "a"];
    let record =
        |key: &str| json!({ "key": key, "value": r#"{"in":{"n":7}}"#, "headers": [{ "key": "h.1", "value": key }] });
    let bed = bed_with(None, keys.into_iter().map(record).chain(numbers(1).as_array().unwrap().clone()).collect());
    let server = accepting();
    let url = format!("{}/${{topic}}/${{key}}/x?k=${{key}}&n=${{value.in.n}}", server.url);
    bed.create(&bed.sink, config(&bed, &url, tolerant(json!({ "http.header.X-From": "${partition}:${header.h.1}" }))));
    await_commit(&bed, keys.len() + 1);

    let escaped = ["a", "..%2Fb%3Fc%3Dd%26e%23f", "%40x%5C%252e%20%C3%A9", "x%0D%0AX-Own%3A%201", "a"];
    let seen = |request: &Received| (request.target.clone(), request.headers["x-from"].to_str().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(server.received().iter().map(seen)),
        escaped.map(|key| (format!("/{}/{key}/x?k={key}&n=7", bed.topic), format!("0:{key}")))
    );
    assert_eq!(server.received()[0].body, r#"[{"in":{"n":7}},{"in":{"n":7}}]"#);
    let elsewhere = "${key} makes a part of the path empty, '.' or '..'";
    let others = ["its URL and headers have more than 16384 bytes", "${key} is missing or null"];
    assert_eq!(causes(&bed), [&[elsewhere; 3][..], &others].concat());

    let in_host = config(&bed, "http://127.0.0.1:1/a ${key}", json!({}));
    bed.on("PUT", "other", "/config", in_host).expect_error(400, "http.url is not valid");
    let misspelled = config(&bed, &server.url, json!({ "http.headers.X-From": "a" }));
    bed.on("PUT", "other", "/config", misspelled).expect_error(400, "http.headers.X-From is not a setting");
}

#[test]
fn passing_failures_are_retried_and_nothing_is_sent_twice_or_out_of_order() {
    // Every second request fails, even while the sink is searching for the rejected record.
    let failures = [Some(429), None, Some(408), Some(500), Some(503)];
    let mut failures = failures.into_iter().chain(std::iter::repeat(Some(429)));
    let mut fails = false;
    let mut waits = std::iter::once("2").chain(std::iter::repeat("0"));
    let server = WebServer::start(move |request| {
        fails = !fails;
        match fails.then(|| failures.next().unwrap()) {
            Some(status) => {
                Reply { status, headers: vec![("retry-after", waits.next().unwrap().into())], body: "".into() }
            }
            None => Reply::status(if request.body.contains('5') { 400 } else { 200 }),
        }
    });
    let bed = bed_with(None, numbers(10));
    let settings = tolerant(json!({ "http.batch.size": 4, "http.timeout.ms": 3000 }));
    bed.create(&bed.sink, config(&bed, &server.url, settings));
    await_commit(&bed, 10);
    assert_eq!(items(&server.accepted()), [0, 1, 2, 3, 4, 6, 7, 8, 9]);
    assert_eq!(bed.values("dead"), ["5"]);
    assert!(server.received()[1].at - server.received()[0].at >= Duration::from_secs(2));
    assert!(bed.log().contains("no answer in 3000 ms"));
}

fn an_outage_holds_the_offset_and_a_kill_loses_nothing(kafka: Option<&Kafka>) {
    let down_from = Arc::new(AtomicU16::new(15));
    let limit = down_from.clone();
    let server = WebServer::start(move |request| {
        let is_down = items(std::slice::from_ref(request)).iter().any(|item| *item >= limit.load(SeqCst).into());
        Reply::status(if is_down { 503 } else { 200 })
    });
    let mut bed = bed_with(kafka, numbers(30));
    let settings = json!({ "http.batch.size": 5, "consumer.override.max.poll.records": 10 });
    bed.create(&bed.sink, config(&bed, &server.url, settings));
    bed.await_log("the endpoint answers 503");
    let committed = wait_for("a commit", || bed.offsets(&bed.sink).pop())["kafka_offset"].as_u64().unwrap() as usize;
    let delivered = items(&server.accepted());
    assert!(
        committed <= delivered.len() && delivered == Vec::from_iter(0..delivered.len()),
        "{committed} {delivered:?}"
    );

    bed.kill();
    down_from.store(u16::MAX, SeqCst);
    bed.start();
    await_commit(&bed, 30);
    assert_eq!(items(&server.accepted()), Vec::from_iter(delivered.into_iter().chain(committed..30)));
}

#[test]
fn a_refused_record_stops_the_task_before_its_followers_or_is_the_only_dead_letter() {
    let server = WebServer::start(|request| match request.body.contains("37") {
        true => Reply { body: json!({ "message": "alice is taken" }).to_string(), ..Reply::status(422) },
        false => Reply::status(200),
    });
    let bed = bed_with(None, numbers(100));
    bed.create(&bed.sink, config(&bed, &server.url, json!({})));
    assert!(bed.await_failure(&bed.sink, "answers 422").contains("the record at offset 37"));
    assert!(!(bed.status(&bed.sink).to_string() + &bed.log()).contains("alice"));
    await_commit(&bed, 37);
    assert_eq!(items(&server.accepted()), Vec::from_iter(0..37));
    assert!(server.received().len() < 20, "{} requests", server.received().len());

    bed.on("PATCH", &bed.sink, "/config", tolerant(json!({ "log.answers": true }))).expect(200);
    await_commit(&bed, 100);
    assert_eq!(items(&server.accepted()), Vec::from_iter((0..100).filter(|number| *number != 37)));
    assert_eq!(causes(&bed), ["the endpoint answers 422 (alice is taken)"]);
}

#[test]
fn an_answer_that_no_record_causes_fails_the_task_with_a_remedy_and_no_secret() {
    let server = WebServer::start(|request| {
        let status = request.target[1..4].parse().unwrap();
        let body = json!({ "error": format!("no to {:?}, hunter22", request.headers["authorization"]) }).to_string();
        Reply { status: Some(status), headers: vec![("location", "/200".into())], body }
    });
    let bed = bed_with(None, numbers(50));
    let cases = [
        (401, "Check http.auth.token"),
        (403, "and their rights"),
        (404, "Check http.url"),
        (400, "It has refused 21 records in a row"),
        (207, "does not say that it took every record"),
        (301, "This redirect would drop the body"),
        (302, "This redirect would drop the body"),
        (303, "This redirect would drop the body"),
    ];
    let login = tolerant(json!({ "http.auth.user": "me", "http.auth.password": "hunter22", "log.answers": true }));
    let sink_for = |status: u16| {
        bed.create(&status.to_string(), config(&bed, &format!("{}/{status}?sig=hunter33", server.url), login.clone()));
        status.to_string()
    };
    for (status, remedy) in cases {
        let name = sink_for(status);
        let trace = bed.await_failure(&name, remedy);
        assert!(trace.contains(&format!(r#"answers {status} (no to "Basic [hidden]", [hidden])"#)), "{trace}");
        assert!(bed.offsets(&name).is_empty() && bed.records("dead").is_empty() && !trace.contains("hunter"));
    }
    assert!(server.accepted().iter().all(|request| request.target.starts_with("/207")));
    assert!(!bed.log().contains("hunter") && !bed.log().contains(&basic("me:hunter22")));

    let before = server.accepted().len();
    sink_for(307);
    wait_eq(|| items(&server.accepted()[before..]), Vec::from_iter(0..50));
}

#[test]
fn a_tombstone_is_rejected_skipped_or_a_delete() {
    let records = [("a", Some("1")), ("a", None), ("gone", None), ("a", Some("2"))];
    let bed = bed_with(None, records.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect());
    let cases = [
        ("reject", &["POST /a [1]"][..], 1),
        ("skip", &["POST /a [1]", "POST /a [2]"], 4),
        ("delete", &["POST /a [1]", "DELETE /a ", "DELETE /gone ", "POST /a [2]"], 4),
    ];
    for (name, requests, offset) in cases {
        let server = WebServer::start(|request| Reply::status(if request.target == "/gone" { 404 } else { 200 }));
        bed.create(name, config(&bed, &format!("{}/${{key}}", server.url), json!({ "http.tombstones": name })));
        wait_eq(|| bed.offsets(name), [json!({ "kafka_offset": offset })]);
        let line = |request: Received| format!("{} {} {}", request.method, request.target, request.body);
        assert_eq!(Vec::from_iter(server.received().into_iter().map(line)), requests);
    }
    bed.await_failure("reject", "it is a tombstone. Set http.tombstones");
}

#[test]
fn a_slow_endpoint_lets_the_task_pause_within_a_batch() {
    let server = WebServer::start(|_| {
        std::thread::sleep(Duration::from_millis(500));
        Reply::status(200)
    });
    let bed = bed_with(None, numbers(24));
    bed.create(&bed.sink, config(&bed, &server.url, json!({ "http.batch.size": 1 })));
    wait_until("a request", || !server.received().is_empty());
    bed.order(&bed.sink, "pause");
    bed.await_states(&bed.sink, &["PAUSED", "PAUSED"]);
    assert!(server.received().len() < 24 && bed.offsets(&bed.sink).is_empty());
    bed.order(&bed.sink, "resume");
    await_commit(&bed, 24);
    assert_eq!(items(&server.accepted()), Vec::from_iter(0..24));
}
