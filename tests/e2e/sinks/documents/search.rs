//! From real PostgreSQL capture to a search through LangChain.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use super::*;

on_stores!(
    a_search_finds_a_row_follows_its_update_and_loses_it,
    large_values_key_changes_soft_deletes_and_truncates_are_followed,
    the_store_equals_the_table_after_outages_and_kills,
);

const PRODUCTS: &str = "CREATE TABLE products (id INT PRIMARY KEY, name TEXT NOT NULL, description TEXT, price NUMERIC(8,2), cost NUMERIC);";

struct Shop {
    db: Schema<'static>,
    worker: Worker,
    sink: Value,
}

impl Shop {
    fn open(shelf: &Shelf, embedder: &Embedder, script: &str, settings: Value) -> Self {
        let db = Schema::shared(Engine::Postgres, &format!("{PRODUCTS} {script}"));
        let worker = ferrule(&[("embedded.partitions", "3")]).started();
        worker.create("shop", db.source(merged(json_converters(true), json!({ "skipped.operations": "none" }))));
        let own = json!({
            "topics": db.topic("products"), "table.products.content.template": "$name: $description", "table.products.exclude.fields": "cost",
        });
        let sink = merged(merged(merged(shelf.settings(embedder), json_converters(true)), own), settings);
        worker.create("search", sink.clone());
        Self { db, worker, sink }
    }
}

struct LangChain(Child);

impl LangChain {
    fn open(config: &Value) -> Self {
        let mut command = Command::new(tool("vectors/bin/python"));
        Self(
            command
                .args(["tests/python/search.py", &config.to_string()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn search(&mut self, query: &str, filter: Value) -> Value {
        writeln!(self.0.stdin.as_mut().unwrap(), "{}", json!([query, filter])).unwrap();
        parsed(&BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap().into())
    }
}

/// Only `make test-full` has a real model, and searches with words that the rows do not contain.
fn a_search_finds_a_row_follows_its_update_and_loses_it(shelf: Shelf) {
    let [warmth, light] =
        if is_full_run() { ["clothing for freezing weather", "illumination at night"] } else { ["winter", "lamp"] };
    let embedder = Embedder::start(is_full_run());
    let rows = "INSERT INTO products VALUES (1, 'Kettle', 'Boils water for tea', 20, 7654321), (2, 'Hammer', NULL, 9.5, 7654321)";
    let shop = Shop::open(&shelf, &embedder, rows, json!({}));
    shelf.await_contents("1=Kettle: Boils water for tea 2=Hammer: ");
    let mut client = LangChain::open(&shop.sink);

    shop.db.sql("INSERT INTO products VALUES (3, 'Parka', 'A padded winter coat', 120.25, 7654321)");
    wait_eq(|| shelf.documents().len(), 3);
    let mut found = client.search(warmth, NONE)[0].take();
    assert!(found.as_object_mut().unwrap().remove("_ts_ms").unwrap().is_i64());
    let expected = json!({
        "id": 3, "content": "Parka: A padded winter coat", "name": "Parka", "description": "A padded winter coat", "price": 120.25,
        "_table": "products", "_schema": "public", "_op": "c", "_doc_id": "public.products:3",
    });
    assert_eq!(found, expected);

    shop.db.sql("UPDATE products SET name = 'Lantern', description = 'A bright lamp' WHERE id = 3; UPDATE products SET price = 25 WHERE id = 1");
    wait_eq(|| client.search("tea", json!({ "price": { "$gt": 21 } })).as_array().unwrap().len(), 2);
    shelf.await_contents("1=Kettle: Boils water for tea 2=Hammer:  3=Lantern: A bright lamp");
    assert_eq!(client.search(light, NONE)[0]["_doc_id"], "public.products:3");
    assert_eq!(embedder.embedded().iter().filter(|text| text.starts_with("Kettle")).count(), 1);
    assert!(!shelf.everything().contains("7654321") && !shelf.everything().contains("cost"));

    shop.db.sql("DELETE FROM products WHERE id = 3");
    wait_eq(|| client.search(light, NONE).to_string().contains("Lantern"), false);
    // In Chroma, the ledger's entry is written after the document.
    wait_eq(|| shelf.everything().contains("Lantern"), false);
    assert!(client.0.wait().unwrap().success());
}

fn large_values_key_changes_soft_deletes_and_truncates_are_followed(shelf: Shelf) {
    let script = "ALTER TABLE products ALTER description SET STORAGE EXTERNAL; \
                  INSERT INTO products VALUES (1, 'Atlas', repeat('map ', 2000)), (2, 'Pen', 'blue')";
    let shop =
        Shop::open(&shelf, Embedder::shared(), script, json!({ "soft.delete": true, "metadata.fields": "name" }));
    let maps = "map ".repeat(2000);
    shelf.await_contents(&format!("1=Atlas: {maps} 2=Pen: blue"));
    shop.db.sql("UPDATE products SET name = 'Globe' WHERE id = 1");
    shelf.await_contents(&format!("1=Globe: {maps} 2=Pen: blue"));
    assert!(
        events(&shop.worker, &shop.db.topic("products"))
            .iter()
            .any(|event| event.to_string().contains("unavailable_value"))
    );

    shop.db.sql("UPDATE products SET id = 5 WHERE id = 1; DELETE FROM products WHERE id = 2");
    shelf.await_contents(&format!("1=(Globe: {maps}) 2=(Pen: blue) 5=Globe: {maps}"));
    let pen = &shelf.documents()["public.products:2"];
    assert_eq!([&pen["name"], &pen["_op"], &pen["description"]], [&json!("Pen"), &json!("d"), &NONE]);

    shop.db.sql("BEGIN; INSERT INTO products VALUES (6, 'Old', 'a'), (7, 'Old', 'b'); TRUNCATE products; INSERT INTO products VALUES (2, 'Pen', 'red'), (8, 'New', 'c'); COMMIT");
    shelf.await_contents(&format!("1=(Globe: {maps}) 2=Pen: red 5=(Globe: {maps}) 6=(Old: a) 7=(Old: b) 8=New: c"));
}

fn the_store_equals_the_table_after_outages_and_kills(shelf: Shelf) {
    let embedder = Embedder::start(is_full_run());
    let mut random = fastrand::Rng::with_seed(8);
    let settings = json!({ "tasks.max": 3, "embedding.timeout.ms": 2000, "embedding.retry.initial.delay.ms": 20, "embedding.retry.max.delay.ms": 200 });
    let mut shop = Shop::open(&shelf, &embedder, "", settings);
    await_streaming(&shop.worker, "shop");
    for round in 0..if is_full_run() { 12 } else { 4 } {
        let fault = ["503", "429", "hang", "500"][round % 4];
        embedder.set("fault", fault);
        let change = |step: usize| match (random.u32(..300), random.u32(..10)) {
            _ if step == 100 && round % 3 == 1 => "TRUNCATE products;".into(),
            (id, 0) => format!("DELETE FROM products WHERE id = {id};"),
            (id, 1) => format!("UPDATE products SET id = {} WHERE id = {id};", 1000 * (round + 1) + step),
            (id, 2) => format!("UPDATE products SET price = {step} WHERE id = {id};"),
            (id, _) => format!(
                "INSERT INTO products VALUES ({id}, 'n{round}', 'd{step}', 1) ON CONFLICT (id) DO UPDATE SET name = excluded.name;"
            ),
        };
        shop.db.sql(&(0..400).map(change).collect::<String>());
        let words = if fault == "hang" { "no answer in 2000 ms".into() } else { format!("answers {fault}") };
        wait_until("the cause in progress", || {
            shop.worker.get("/ferrule/v1/connectors/search/progress").to_string().contains(&words)
        });
        let embedded = embedder.embedded().len();
        embedder.set("fault", "");
        wait_until("the endpoint to be used again", || embedder.embedded().len() > embedded);
        shop.worker.start();
    }
    let table = shop.db.sql("SELECT 'public.products:' || id, name || ': ' || description, price::int FROM products");
    let line = |(id, document): (String, Value)| {
        format!("{id}\t{}\t{}", document["content"].as_str().unwrap(), document["price"].as_f64().unwrap())
    };
    let expected = std::collections::BTreeSet::from_iter(table.lines().map(String::from));
    assert!(expected.len() > 100);
    wait_eq(|| shelf.documents().into_iter().map(line).collect::<std::collections::BTreeSet<_>>(), expected);
    assert_eq!(shop.worker.states("search").len(), if shelf.is_chroma { 2 } else { 4 });
}
