use std::cell::RefCell;
use std::rc::Rc;

use ferrule_sdk::http::Response;
use ferrule_sdk::prelude::*;
use ferrule_sdk::testing::{SinkTask, TestRecord, serve_http};

use crate::task::DocumentSink;

fn row(names: &[&str]) -> Value {
    Value::Map(names.iter().map(|&name| (name.into(), "u".into())).collect())
}

/// Puts one record, and returns the request that stores its document in an empty Chroma.
fn stored(settings: &[(&str, &str)], value: Value) -> Json {
    let upsert = Rc::new(RefCell::new(Json::Null));
    let seen = upsert.clone();
    serve_http(move |request| {
        let body: Json = serde_json::from_slice(&request.body).unwrap_or_default();
        if body.get("documents").is_some() {
            seen.replace(body);
        }
        let body = json!({ "id": "c", "ids": [], "data": [{ "embedding": [1] }] });
        Response { status: 200, headers: Vec::new(), body: body.to_string().into() }
    });
    let required = [
        ("store.type", "chroma"),
        ("store.url", "http://chroma"),
        ("store.collection", "rows"),
        ("embedding.url", "http://embedder"),
        ("embedding.model", "m"),
    ];
    let mut task = SinkTask::<DocumentSink>::start(&[&required, settings].concat()).unwrap();
    let record = TestRecord { key: "1".into(), ..TestRecord::new("db.s.t", value) };
    assert!(task.put(&[record]).unwrap().is_empty());
    upsert.take()
}

#[test]
fn a_column_that_starts_with_two_underscores_is_kept() {
    let after = row(&["a", "__own", "__table"]);
    let envelope = vec![("op".into(), "c".into()), ("source".into(), row(&[])), ("after".into(), after)];
    let request = stored(&[], Value::Map(envelope));
    assert_eq!(request["ids"][0], "s.t:1");
    assert_eq!(request["documents"][0], "a: u\n__own: u\n__table: u");
    assert_eq!(request["metadatas"][0]["__own"], "u");
}

#[test]
fn only_the_fields_that_unwrapping_adds_are_left_out() {
    let added = ["__op", "__deleted", "__table", "__source_ts_ms", "__transaction_id", "__before_a"];
    let flat = row(&[&["a", "__own", "__source_system", "__version"], &added[..]].concat());
    let content = "a: u\n__own: u\n__source_system: u\n__version: u";
    let request = stored(&[], flat.clone());
    assert_eq!(request["documents"][0], content);
    assert!(added.iter().all(|name| request["metadatas"][0].get(name).is_none()));

    let request = stored(&[("metadata.fields", "__table")], flat);
    assert_eq!(request["documents"][0], content);
    assert_eq!(request["metadatas"][0]["__table"], "u");
}
