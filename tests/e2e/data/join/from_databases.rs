//! Dimensions that a capture connector fills.

use super::*;
use crate::cluster::member;

#[test]
fn the_example_joins_orders_to_customers_as_they_change() {
    let file = |name: &str| format!("{}/examples/orders-with-customers/{name}", env!("CARGO_MANIFEST_DIR"));
    let read = |name| std::fs::read_to_string(file(name)).unwrap();
    let db = Schema::shared(Engine::Postgres, &read("schema.sql"));
    let mut worker = ferrule(&[]);
    worker.append("worker", read("worker.properties").replace("8083", &worker.port.to_string()));
    let port = db.server.port;
    let name = &db.name;
    let user = Database::USER;
    let password = Database::PASSWORD;
    let variables = format!("env PGHOST=localhost PGPORT={port} PGDATABASE={name} PGUSER={user} PGPASSWORD={password}");
    worker.wrapper = variables.split(' ').map(Into::into).collect();
    worker.arguments = vec![file("orders.properties"), file("shop.properties")];
    worker.spawn_with("worker");
    let mut expected = vec![
        "Struct{id=10,customer_id=1,item=shelf,customer_name=North Books,country=NO}",
        "Struct{id=11,customer_id=2,item=kettle,customer_name=Harbour Cafe,country=PT}",
        "Struct{id=12,item=lamp}",
    ];
    wait_eq(|| Vec::from_iter(worker.read("orders.txt").lines().map(String::from)), expected.clone());

    db.sql("ALTER TABLE customers ADD since date; UPDATE customers SET id = 3, country = 'ES' WHERE id = 2");
    wait_eq(|| worker.values("shop.public.customers").len(), 5);
    db.sql("INSERT INTO orders VALUES (13, 2, 'cup'), (14, 3, 'pot')");
    expected.extend([
        "Struct{id=13,customer_id=2,item=cup}",
        "Struct{id=14,customer_id=3,item=pot,customer_name=Harbour Cafe,country=ES}",
    ]);
    wait_eq(|| Vec::from_iter(worker.read("orders.txt").lines().map(String::from)), expected);
}

/// The source is stalled in its snapshot, so reaching the topic's end does not mean that the table is complete.
fn no_record_passes_while_the_dimensions_snapshot_is_stalled(worker: Worker, source: Value) {
    let script = "CREATE TABLE customers (id INT PRIMARY KEY, name TEXT); INSERT INTO customers SELECT n, 'c' || n FROM generate_series(1, 3000) n";
    let db = Schema::shared(Engine::Postgres, script);
    let worker = worker.started();
    let sink = format!("{}-sink", db.name);
    let orders = format!("{}-orders", db.name);
    worker.append("in", "{\"customer\": 3000}\n");
    worker.create("orders", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": orders }));
    worker.create(
        &sink,
        file_sink(&orders, json!({ "dimension.topic": db.topic("customers"), "dimension.connector": "shop" })),
    );
    let cause = || worker.progress(&sink)["cause"].as_str().unwrap_or_default().to_owned();
    wait_eq(cause, "transforms.j waits for the connector shop to be created");

    worker.create(
        "shop",
        db.source(merged(merged(json_converters(true), json!({ "rate.limit.records.per.second": 1 })), source)),
    );
    wait_until("the wait for the snapshot", || cause().ends_with("snapshot is not finished"));
    assert_eq!(worker.progress(&sink)["waiting_on"], "side_input");
    worker.await_log("transforms.j waits for the connector shop: its");
    worker.await_states(&sink, &["RUNNING", "RUNNING"]);
    worker.order(&sink, "pause");
    worker.await_states(&sink, &["PAUSED", "PAUSED"]);
    reconfigure(&worker, &sink, json!({ "transforms.j.dimension.ready.timeout.ms": 3000 }));
    worker.await_failure(&sink, "timed out while transforms.j waits for");
    assert_eq!((worker.read("out"), worker.offsets(&sink)), (String::new(), vec![]));

    reconfigure(&worker, &sink, json!({ "transforms.j.dimension.ready.timeout.ms": 0 }));
    reconfigure(&worker, "shop", json!({ "rate.limit.records.per.second": 100_000 }));
    wait_until("the order", || worker.read("out").ends_with('\n'));
    assert_eq!(field(worker.read("out").trim(), "name"), "c3000");
}

#[test]
fn a_stalled_snapshot_holds_records_back() {
    no_record_passes_while_the_dimensions_snapshot_is_stalled(ferrule(&[]), json!({}));
}

#[test]
fn a_stalled_first_snapshot_in_chunks_holds_records_back_in_a_cluster() {
    let chunked = json!({ "incremental.snapshot.initial": true, "incremental.snapshot.chunk.size": 10 });
    no_record_passes_while_the_dimensions_snapshot_is_stalled(member(&new_group(), &[]), chunked);
}
