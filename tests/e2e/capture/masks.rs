//! Column masks and filters, on every path of every capture connector.

use std::collections::BTreeSet;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::polling::{Kind, Site};
use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb, on_postgres Postgres] [
    no_path_shows_a_hidden_value,
    what_cannot_hold_is_refused,
    tables_never_share_a_topic,
]);

const HASH: &str = "column.mask.hash.v2.SHA-256.with.salt.s";

fn signal(worker: &Rest, data: Value) {
    let signal = json!({ "type": "execute-snapshot", "data": data });
    worker.send("POST", "/ferrule/v1/connectors/c/signals", signal).expect(202);
}

/// Stops the connector `c`, and returns its offsets and state.
fn stored(worker: &Worker) -> String {
    stop(worker, "c");
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    output_of(command.args(["state", "export", "export.json", "--url", &worker.id()]).current_dir(worker.path("")));
    let text = worker.read("export.json");
    let decoded = text.split('"').filter_map(|word| BASE64_STANDARD.decode(word).ok());
    String::from_iter(decoded.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())) + &text
}

fn no_path_shows_a_hidden_value(engine: Engine) {
    let (json, more) = match engine {
        Engine::Postgres => {
            ("JSONB", "CREATE TYPE mood AS ENUM ('quiet'); ALTER TABLE t ADD mood mood, REPLICA IDENTITY FULL;")
        }
        _ => ("JSON", "ALTER TABLE t ADD mood ENUM('quiet');"),
    };
    let db = Schema::shared(
        engine,
        &format!(
            "CREATE TABLE t (ssn VARCHAR(9) PRIMARY KEY, n INT, doc {json}, card VARCHAR(40) DEFAULT 'quiet', gone TEXT, cut TEXT); {more}
             INSERT INTO t SELECT CONCAT('hush', n), n, '{{\"hushed\": 1}}', 'hushed', 'hushed', 'open hushed', 'quiet' FROM {} WHERE n <= 300;",
            numbers()
        ),
    );
    let worker = ferrule(&[]).started();
    let settings = json!({
        HASH: r".*\.(ssn|doc|mood)", "column.mask.with.3.chars": r".*\.card", "column.exclude.list": r".*\.gone",
        "column.truncate.to.4.chars": r".*\.(cut|card|doc)", "include.schema.changes": false, "incremental.snapshot.chunk.size": 1,
    });
    worker.create("c", db.source(merged(json_converters(true), settings)));
    await_streaming(&worker, "c");
    db.sql("UPDATE t SET n = 0 WHERE n = 1; UPDATE t SET ssn = 'hushed' WHERE n = 2; DELETE FROM t WHERE n = 3");
    let topic = db.topic("t");
    let events = await_events(&worker, "c", &topic, 306);
    reconfigure(&worker, "c", json!({ "rate.limit.records.per.second": 20 }));
    await_streaming(&worker, "c");
    signal(&worker, json!({ "data-collections": [db.table("t")] }));
    await_events(&worker, "c", &topic, 309);
    let stored = stored(&worker);
    assert!(stored.contains("sent_key"), "{stored}");

    let records = worker.records(&topic);
    for text in [json!(records).to_string(), stored, worker.log()] {
        assert!(!text.contains("hush"), "{:.2000}", &text[text.find("hush").unwrap_or(0).saturating_sub(200)..]);
    }
    // Defaults and labels are part of the table's definition, which MySQL's connector has to store.
    assert!(!json!(records).to_string().contains("quiet") && !worker.log().contains("quiet"));
    assert!(json!(records).to_string().contains("__debezium.oldkey"));
    let key = |record: &Value| parsed(&record["key"])["payload"]["ssn"].as_str().unwrap().to_owned();
    assert_eq!(BTreeSet::from_iter(records[..300].iter().map(key)).len(), 300);
    let row = &events[0]["payload"]["after"];
    assert_eq!([&row["ssn"], &row["card"], &row["cut"]], [&key(&records[0]), "***", "open"]);
    assert_eq!([&row["ssn"], &row["doc"], &row["mood"]].map(|hash| hash.as_str().unwrap().len()), [64, 4, 64]);
}

/// Lists the settings to refuse, each with its message, for a table `t` with the key `id` and the number `n`.
fn refusals() -> [(Value, &'static str); 9] {
    [
        (json!({ "column.exclude.list": r".*\.t\.id" }), "t.id is left out"),
        (json!({ "column.include.list": r".*\.t\.n" }), "t.id is left out"),
        (json!({ HASH: r".*\.t\.n" }), "only text can be masked"),
        (json!({ "column.truncate.to.4.chars": r".*\.t\.n" }), "only text and bytes can be truncated"),
        (json!({ "column.mask.with.3.chars": r".*\.note", "message.key.columns": r".*\.t:note" }), "would become one"),
        (
            json!({ "column.truncate.to.2.chars": r".*\.note", "message.key.columns": r".*\.t:note" }),
            "would become one",
        ),
        (json!({ "column.blacklist": r".*\.note", "column.exclude.list": r".*\.t\.n" }), "they differ"),
        (json!({ "table.whitelist": r".*\.old", "table.include.list": r".*\.t" }), "they differ"),
        (json!({ "column.exclude.list": "t.note" }), "SCHEMA.TABLE.COLUMN"),
    ]
}

fn expect_refusals(worker: &Worker, source: impl Fn(Value) -> Value) {
    for (settings, words) in refusals() {
        let errors = objections(worker, source(settings.clone()));
        assert!(errors.contains(words), "{settings}: {errors}");
    }
    assert_eq!(objections(worker, source(json!({ "column.truncate.to.100.chars": ".*" }))), "");
}

fn what_cannot_hold_is_refused(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY, n INT, note VARCHAR(1000))");
    expect_refusals(&ferrule(&[]).started(), |settings| db.source(settings));
}

#[test]
fn the_polling_connectors_mask_and_refuse_alike() {
    for kind in [Kind::Db2, Kind::Triggers] {
        let site = Site::new(kind);
        site.add_table("u", "id VARCHAR(9) NOT NULL PRIMARY KEY, gone VARCHAR(9), large TEXT");
        site.run("INSERT INTO $u VALUES ('hush1', 'hushed', 'hushed')");
        let worker = site.streaming(json!({ HASH: r".*\.u\.(id|large)", "column.exclude.list": r".*\.gone" }));
        site.run("UPDATE $u SET id = 'hush2'");
        let events = site.events(&worker, "u", 4);
        assert_eq!(events[3]["after"]["large"], events[0]["after"]["large"]);
        let shown = [json!(worker.records(&site.topic("u"))).to_string(), stored(&worker), worker.log()].concat();
        assert!(!shown.contains("hush"), "{shown}");
        let only_t = json!({ "table.include.list": r".*\.t" });
        expect_refusals(&worker, |settings| site.source(merged(only_t.clone(), settings)));
    }
}

#[test]
fn the_target_keeps_a_masked_large_value_that_an_update_leaves_alone() {
    let db = Schema::shared(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, n int, hashed text, cut text, lump bytea, doc jsonb);
         ALTER TABLE t ALTER hashed SET STORAGE EXTERNAL, ALTER cut SET STORAGE EXTERNAL, ALTER lump SET STORAGE EXTERNAL,
           ALTER doc SET STORAGE EXTERNAL;
         INSERT INTO t SELECT 1, 1, x, x, x::bytea, to_jsonb(x) FROM repeat('x', 9000) x",
    );
    let target = Schema::shared(Engine::Postgres, "");
    let worker = ferrule(&[]).started();
    let masks = json!({ HASH: "public.t.(hashed|doc)", "column.truncate.to.3.chars": "public.t.(cut|lump)" });
    worker.create("c", db.source(merged(json_converters(true), masks)));
    worker.create("sink", target.sink(JDBC_SINK, &db.topic("t"), upserting(json!({ "collection.name.format": "t" }))));
    await_streaming(&worker, "c");
    db.sql("UPDATE t SET n = 2");
    let hash = |value: &str| db.sql(&format!("SELECT encode(sha256(('s' || {value})::bytea), 'hex') FROM t"));
    target.await_rows("SELECT * FROM t", &format!(r"1|2|{}|xxx|\x787878|{}", hash("hashed"), hash("doc::text")));
}

fn tables_never_share_a_topic(engine: Engine) {
    let quoted = |name: &str| if engine == Engine::Postgres { format!("\"{name}\"") } else { format!("`{name}`") };
    let create = |id: usize, name: &str| {
        format!(
            "CREATE TABLE {0} (id INT PRIMARY KEY); INSERT INTO {0} VALUES ({id}1), ({id}2), ({id}3);",
            quoted(name)
        )
    };
    let long = "x".repeat(60);
    let first = ["订单".into(), "a_b".into(), "a b".into(), "a.b".into(), format!("{long}1"), format!("{long}2")];
    let db = Schema::shared(engine, &String::from_iter(first.iter().zip(1..).map(|(name, id)| create(id, name))));
    let worker = ferrule(&[]).started();
    let prefix = format!("{}{}", db.name, "p".repeat(185));
    let settings = json!({ "topic.prefix": prefix, "include.schema.changes": false, "snapshot.max.threads": 2 });
    worker.create("c", db.source(settings));
    await_streaming(&worker, "c");
    stop(&worker, "c");
    db.sql(&create(7, "用户"));
    worker.order("c", "resume");
    await_streaming(&worker, "c");
    let all = Vec::from_iter(first.iter().map(String::as_str).chain(["用户"]).zip(1..));
    all.iter().for_each(|(name, id)| _ = db.sql(&format!("INSERT INTO {} VALUES ({id}4)", quoted(name))));

    // For each topic, this gives the tables whose last row it has, and the tables of all its rows.
    let tables_of = |topic: &str| {
        let ids = Vec::from_iter(events(&worker, topic).iter().filter_map(|event| event["after"]["id"].as_u64()));
        let is_whole = (1..=4).all(|row| ids.iter().any(|id| id % 10 == row));
        Vec::from_iter(BTreeSet::from_iter(ids.iter().filter(|_| is_whole).map(|id| id / 10)))
    };
    let topics = || {
        assert_ne!(worker.status("c")["tasks"][0]["state"], "FAILED", "{}", worker.status("c"));
        let listed = worker.get("/connectors/c/topics")["c"]["topics"].take();
        Vec::from_iter(listed.as_array().unwrap().iter().map(|topic| topic.as_str().unwrap().to_owned()))
    };
    wait_eq(
        || BTreeSet::from_iter(topics().iter().map(|topic| tables_of(topic))),
        BTreeSet::from_iter((1..=7).map(|id| vec![id])),
    );
    assert_eq!(BTreeSet::from_iter(topics().iter().map(|topic| topic.replace('.', "_"))).len(), 7);
    assert_eq!(["__", "a_b"].map(|table| tables_of(&format!("{prefix}.{}", db.table(table)))), [[1], [2]]);
}
