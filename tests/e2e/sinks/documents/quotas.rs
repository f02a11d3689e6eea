//! A real Chroma behind a server that enforces the quotas which Chroma Cloud publishes.

use super::records::{Rig, row};
use super::*;
use crate::support::web_server::{Reply, WebServer};

fn is_within_quotas(body: &Value) -> bool {
    let each = |name: &str| body[name].as_array().into_iter().flatten();
    let fits = |text: &Value, most: usize| text.as_str().is_none_or(|text| text.len() <= most);
    let mut metadatas = each("metadatas").filter_map(Value::as_object);
    each("ids").count() <= 300
        && body["limit"].as_u64().is_none_or(|limit| limit <= 300)
        && each("ids").all(|id| fits(id, 128))
        && each("documents").all(|document| fits(document, 16_384))
        && metadatas.all(|all| all.len() <= 32 && all.iter().all(|(key, value)| key.len() <= 36 && fits(value, 4096)))
}

fn in_the_cloud(shelf: &Shelf, more: Value) -> Rig {
    let cloud = WebServer::start(|request| {
        let body = serde_json::from_str(&request.body).unwrap_or(NONE);
        if !is_within_quotas(&body) {
            return Reply { body: json!({ "message": "Quota exceeded" }).to_string(), ..Reply::status(422) };
        }
        let answer = Chroma::shared().rest.send(&request.method, &request.target, body);
        Reply { body: answer.body.to_string(), ..Reply::status(answer.status) }
    });
    Rig::new(shelf, Embedder::shared(), merged(json!({ "store.url": cloud.url }), more))
}

#[test]
fn many_rows_are_written_and_truncated() {
    let shelf = Shelf::chroma();
    let rig = in_the_cloud(&shelf, json!({ "embedding.batch.size": 512 }));
    rig.send(0, &Vec::from_iter((0..700).map(|id| row(id, "x"))));
    wait_eq(|| shelf.documents().len(), 700);
    rig.send(0, &[(NONE, json!({ "op": "t", "source": {} })), row(1, "after")]);
    shelf.await_contents("1=after");
}

#[test]
fn a_long_text_is_stored_whole_and_leaves_nothing_behind() {
    let shelf = Shelf::chroma();
    let rig = in_the_cloud(&shelf, json!({ "content.template": "$name$text" }));
    let long = "é".repeat(2500);
    let change = |name: &str, text: &str| rig.send(0, &[(json!(1), json!({ "name": name, "text": text }))]);
    change("a", &long);
    shelf.await_contents(&format!("1=a{long}"));
    let stored = &shelf.documents()["s.t:1"];
    assert_eq!(["text#1", "text#2"].map(|key| stored[key].as_str().unwrap()).concat(), long);
    change("b", "__debezium_unavailable_value");
    shelf.await_contents(&format!("1=b{long}"));
    change("c", "short");
    shelf.await_contents("1=cshort");
    wait_eq(|| shelf.everything().contains('é'), false);
}

#[test]
fn a_row_that_no_quota_allows_is_a_bad_record_with_a_remedy() {
    let shelf = Shelf::chroma();
    let tolerant =
        json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{}-dead", shelf.db.name) });
    let rig = in_the_cloud(&shelf, tolerant);
    let wide: Value = (0..30).map(|number| (format!("c{number}"), json!(1))).collect();
    let records = [
        (json!("k".repeat(200)), json!({ "name": "a" })),
        row(2, &"b".repeat(200_000)),
        (json!(3), merged(wide, json!({ "name": "c" }))),
        row(4, "d"),
    ];
    rig.send(0, &records);
    shelf.await_contents("4=d");
    wait_eq(|| rig.counter("dead_letters"), 3);
    let letters = rig.worker.get(&format!("/ferrule/v1/connectors/{}/dead-letters", rig.name));
    for (at, remedy) in ["id.strategy=composite", "content.template", "metadata.fields"].into_iter().enumerate() {
        let cause = &letters["dead_letters"][at]["cause"];
        assert!(cause["message"].as_str().unwrap().contains(remedy), "{cause}");
    }
    rig.send(0, &[(NONE, json!({ "op": "t", "source": {} })), row(5, "e")]);
    shelf.await_contents("5=e");
}
