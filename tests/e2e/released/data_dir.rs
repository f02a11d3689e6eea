//! A `data.dir`: the store, embedded topics, and a join's saved table.

use super::*;
use crate::support::databases::json_converters;

#[test]
fn a_worker_goes_on_from_a_released_data_dir() {
    open_or_write("data-dir", write, open);
}

fn file_source(name: &str) -> Value {
    json!({ "connector.class": "FileStreamSource", "file": name, "topic": name })
}

fn write(sample: &Sample) {
    let mut worker = with_probe(ferrule(&[])).started();
    scene::play(&worker);

    let rows = json!([1, 2].map(
        |id| json!({ "key": format!("{{\"id\":{id}}}"), "value": format!("{{\"id\":{id},\"name\":\"n{id}\"}}") })
    ));
    // The store keeps entries of this size in separate files.
    let customers = json!({ "connector.class": "test.Scripted", "topic": "customers", "records": rows.to_string(), "state.bytes": 200_000 });
    worker.create("customers", customers);
    wait_eq(|| worker.offsets("customers"), [json!({ "sent": 2 })]);
    worker.append("orders", "{\"customer\":1}\n");
    worker.create("orders", file_source("orders"));
    let join = json!({
        "type": "ferrule.LookupJoin", "dimension.topic": "customers", "dimension.ready": "caught-up", "dimension.key": "id",
        "fact.key": "customer", "join.fields": "name",
    });
    let sink = json!({ "connector.class": "FileStreamSink", "file": "joined", "topics": "orders", "transforms": "j" });
    worker.create("joined", merged(merged(sink, json_converters(false)), prefixed("transforms.j.", join)));
    wait_eq(|| [worker.offsets("joined"), worker.offsets("orders")].concat().len(), 2);
    wait_eq(|| worker.read("joined"), "{customer=1, name=n1}\n");

    sample.write_json("answers.json", &scene::answers(&worker));
    assert!(worker.terminate().success());
    // This removes the records as retention would, so that only the saved table has the customers.
    let segment = |offset: u64| format!("data/topics/customers/0/{offset:020}.log");
    fs::remove_file(worker.path(&segment(0))).unwrap();
    worker.append(&segment(2), "");
    sample.pack(&worker, "data");
}

fn open(sample: &Sample) {
    let mut worker = with_probe(ferrule(&[]));
    sample.unpack(&worker, "data");
    worker.append("orders", "{\"customer\":1}\n{\"customer\":2}\n");
    scene::resume(&mut worker, sample);
    wait_eq(|| worker.read("joined"), "{customer=2, name=n2}\n");
    worker.await_log("started at 2 with 2 state entries, stale false");

    assert!(worker.terminate().success());
    worker.set("bootstrap.servers", &format!("127.0.0.1:{}", free_port()));
    worker.expect_refusal(1, "data.dir was used with embedded topics");
}
