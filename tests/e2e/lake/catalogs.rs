//! Logins to a catalog, its credentials for the store, and answers that are lost. A mock stands before the real catalog.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::*;
use crate::support::web_server::{Received, Reply, WebServer};

fn forward(request: &Received) -> (u16, Value) {
    let path = request.target.replace("/v1/tenant/", "/v1/");
    let headers = [("content-type", "application/json")];
    let answer = Lake::shared().catalog.try_send(&request.method, &path, &headers, request.body.as_bytes()).unwrap();
    (answer.status, answer.body)
}

fn reply((status, body): (u16, Value)) -> Reply {
    Reply { body: body.to_string(), ..Reply::status(status) }
}

fn header<'a>(request: &'a Received, name: &str) -> &'a str {
    request.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

/// Leaves it to the catalog to say how the store is reached, and grants only its address.
fn without_store_keys(rig: &Rig, mock: &WebServer, more: Value) -> Value {
    let mut config = rig.iceberg_sink(json!({ "iceberg.catalog.uri": mock.url }));
    config.as_object_mut().unwrap().retain(|key, _| !key.starts_with("iceberg.catalog.s3."));
    merged(config, more)
}

fn endpoint() -> Value {
    json!({ "s3.endpoint": format!("http://127.0.0.1:{}", Lake::shared().store_port) })
}

#[test]
fn a_token_is_bought_again_when_it_is_refused_and_vended_credentials_reach_a_granted_store() {
    let rig = Rig::new(1);
    let valid = Arc::new(AtomicU32::new(0));
    let token = valid.clone();
    let mock = WebServer::start(move |request| {
        if request.target == "/v1/oauth/tokens" {
            let is_known =
                request.body == "grant_type=client_credentials&client_id=sink&client_secret=a%26b&scope=catalog";
            return reply(if is_known {
                (200, json!({ "access_token": token.load(SeqCst).to_string(), "expires_in": 3600 }))
            } else {
                (401, json!({}))
            });
        }
        if header(request, "authorization") != format!("Bearer {}", token.load(SeqCst)) {
            return reply((401, json!({})));
        }
        if request.target == "/v1/config?warehouse=shop" {
            return reply((200, json!({ "defaults": endpoint(), "overrides": { "prefix": "tenant" } })));
        }
        assert!(
            request.target.starts_with("/v1/tenant/")
                && header(request, "x-iceberg-access-delegation").contains("vended-credentials")
        );
        let (status, body) = forward(request);
        let keys = json!({ "s3.access-key-id": Lake::KEY, "s3.secret-access-key": Lake::SECRET });
        reply((
            status,
            merged(
                body,
                json!({ "config": {}, "storage-credentials": [{ "prefix": "s3://warehouse/db", "config": keys }] }),
            ),
        ))
    });
    let config = without_store_keys(
        &rig,
        &mock,
        json!({ "iceberg.catalog.credential": "sink:a&b", "iceberg.catalog.warehouse": "shop" }),
    );
    let wrong = merged(config.clone(), json!({ "iceberg.catalog.credential": "sink:wrong" }));
    assert!(databases::objections(&rig.worker, wrong).contains("Check the login"));
    rig.send([json!({ "id": 1 })]);
    rig.create(config);
    let store = format!("127.0.0.1:{}", rig.lake.store_port);
    rig.worker.await_failure(&rig.name, &format!("not granted to connect to {store}"));
    databases::reconfigure(&rig.worker, &rig.name, json!({ "sandbox.hosts": store }));
    wait_eq(|| rig.rows().len(), 1);
    valid.store(1, SeqCst);
    rig.send([json!({ "id": 2 })]);
    rig.await_offset(2);
    assert!(!rig.worker.log().contains("a&b"));
}

#[test]
fn requests_to_a_catalog_have_the_signature_of_awss_sdk_and_the_catalog_can_sign_those_to_the_store() {
    let rig = Rig::new(1);
    let mock = WebServer::start(|request| {
        let lake = Lake::shared();
        let signed_names =
            header(request, "authorization").split("SignedHeaders=").nth(1).unwrap().split(',').next().unwrap();
        let headers = Value::from_iter(signed_names.split(';').map(|name| (name, json!([header(request, name)]))));
        let uri = format!("http://{}{}", header(request, "host"), request.target);
        let question = json!({ "method": request.method, "uri": uri, "headers": headers, "service": "glue", "region": "eu-west-1", "time": header(request, "x-amz-date") });
        let signature = |authorization: &str| authorization.rsplit('=').next().unwrap().to_owned();
        if signature(lake.java("sign", question)["headers"]["Authorization"][0].as_str().unwrap())
            != signature(header(request, "authorization"))
        {
            return reply((403, json!({})));
        }
        if request.target == "/v1/aws/s3/sign" {
            return reply((200, lake.java("sign", request.body.parse().unwrap())));
        }
        let (status, body) = forward(request);
        reply((
            status,
            merged(body, json!({ "config": merged(endpoint(), json!({ "s3.remote-signing-enabled": "true" })) })),
        ))
    });
    let login = json!({ "sigv4-enabled": true, "signing-name": "glue", "signing-region": "eu-west-1", "access-key-id": Lake::KEY, "secret-access-key": Lake::SECRET });
    let own = json!({ "sandbox.hosts": format!("127.0.0.1:{}", rig.lake.store_port), "iceberg.tables": format!("a b.c.{}", rig.name) });
    rig.send([json!({ "id": 1 })]);
    rig.create(without_store_keys(&rig, &mock, merged(prefixed("iceberg.catalog.rest.", login), own)));
    rig.await_offset(1);
    assert_eq!(rows(&format!("a b.c.{}", rig.name)), [json!({ "id": 1 })]);
    assert!(mock.received().iter().any(|request| request.target == "/v1/aws/s3/sign"));
}

#[test]
fn a_commit_is_made_once_whatever_becomes_of_its_answer() {
    let rig = Rig::new(1);
    let mut commits = 0;
    let mut delayed = None;
    let mock = WebServer::start(move |request| {
        if !request.body.contains("add-snapshot") {
            return reply(forward(request));
        }
        commits += 1;
        // The first attempt reaches the catalog only just before the second does.
        if let Some(first) = delayed.take() {
            assert_eq!(forward(&first).0, 200);
        }
        match commits {
            1 => delayed = Some(request.clone()),
            3 => drop(forward(request)),
            // A proxy repeats the request, and passes on the second answer.
            4 => return [(); 2].map(|()| reply(forward(request))).into_iter().next_back().unwrap(),
            _ => return reply(forward(request)),
        }
        reply((504, json!({})))
    });
    rig.create(rig.iceberg_sink(json!({ "iceberg.catalog.uri": mock.url, "iceberg.maintenance.time.percent": 0 })));
    for id in 0..4 {
        rig.send([json!({ "id": id })]);
        rig.await_offset(id + 1);
    }
    assert_eq!(rig.rows(), [0, 1, 2, 3].map(|id| json!({ "id": id })));
    assert_eq!(metadata(&rig.table())["snapshots"].as_array().unwrap().len(), 4);
    assert!(!rig.worker.log().contains("restarting"));
}
