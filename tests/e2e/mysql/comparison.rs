//! Captures the scripts in `tests/sql/mysql` with Debezium and with Ferrule.

use std::collections::BTreeMap;

use crate::support::comparison::{Answers, assert_agree, events_by_topic, real_debezium, recorded};
use crate::support::databases::*;
use crate::support::*;

pub const SCRIPTS: [&str; 3] = [
    include_str!("../../sql/mysql/before.sql"),
    include_str!("../../sql/mysql/rows.sql"),
    include_str!("../../sql/mysql/ddl.sql"),
];

fn whole() -> Value {
    json!({ "table.exclude.list": "shop.ignored", "provide.transaction.metadata": true, "skipped.operations": "none" })
}

fn only(tables: &str, more: Value) -> Value {
    let list: Vec<_> = tables.split(' ').chain(["the_end"]).map(|table| format!("shop.{table}")).collect();
    merged(json!({ "table.include.list": list.join(","), "include.schema.changes": false }), more)
}

fn handling_modes() -> Vec<Value> {
    let time = |mode: &str| json!({ "time.precision.mode": mode, "column.include.list": r"shop\.\w+\.(id|n|day|clock.*|local.*|zoned.*)" });
    vec![
        only(
            "types defaults odd-name",
            json!({
                "time.precision.mode": "connect", "decimal.handling.mode": "string", "binary.handling.mode": "hex",
                "bigint.unsigned.handling.mode": "precise", "column.propagate.source.type": ".*", "schema.name.adjustment.mode": "avro",
                "field.name.adjustment.mode": "avro", "column.truncate.to.2.chars": "shop.types.name,shop.types.loose",
                "converters": "flags", "flags.type": "io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter",
            }),
        ),
        only(
            "pairs odd-name keyless types",
            json!({
                "column.mask.hash.SHA-256.with.salt.pepper": "shop.pairs.secret", "column.mask.with.3.chars": "shop.pairs.b",
                "column.mask.hash.v2.MD5.with.salt.pepper": "shop.types.body", "message.key.columns": "shop.keyless:n;shop.types:tiny,id",
                "column.exclude.list": r"shop\.types\.(?!id|tiny$|price|lump|body).*", "decimal.handling.mode": "double", "binary.handling.mode": "base64-url-safe",
                "schema.name.adjustment.mode": "avro_unicode", "field.name.adjustment.mode": "avro_unicode", "tombstones.on.delete": false,
                "skip.messages.without.change": true, "datatype.propagate.source.type": r".+\.DECIMAL", "extended.headers.enabled": false,
            }),
        ),
        only(
            "pairs keyless",
            json!({ "skipped.operations": "u,d", "snapshot.include.collection.list": "shop.pairs,shop.the_end", "topic.delimiter": "-" }),
        ),
        only("types defaults", time("isostring")),
        only("types", time("microseconds")),
        only("types", merged(time("nanoseconds"), json!({ "enable.time.adjuster": false }))),
        // Debezium fails on a default in this mode.
        only(
            "types",
            merged(time("structured"), json!({ "column.include.list": r"shop\.\w+\.(id|n|clock.*|local3|zoned6)" })),
        ),
    ]
}

/// Every topic prefix starts with `tag`.
fn capture(worker: &Worker, tag: &str, reader: &Worker, engine: Engine, flags: &[&str], variants: &[Value]) -> Answers {
    let server = Database::start(engine, flags);
    let kafka = &Kafka::shared().address;
    server.sql("", if engine == Engine::MySql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" });
    server.sql("", SCRIPTS[0]);
    let prefixes: Vec<_> = (0..variants.len()).map(|number| format!("{tag}{number}")).collect();
    for (prefix, variant) in prefixes.iter().zip(variants) {
        let history = prefixed(
            "schema.history.internal.kafka.",
            json!({ "topic": format!("history-{prefix}"), "bootstrap.servers": kafka }),
        );
        let as_in_java =
            json!({ "database.include.list": "shop", "errors.strict": false, "enable.time.adjuster": true });
        let config = [json_converters(true), history, as_in_java, variant.clone()].into_iter().reduce(merged);
        worker.create(prefix, source(&server, prefix, config.unwrap()));
    }
    let await_end = |count: usize| {
        for (prefix, variant) in prefixes.iter().zip(variants) {
            let topic = [prefix, "shop", "the_end"].join(variant["topic.delimiter"].as_str().unwrap_or("."));
            wait_until(&topic, || {
                assert!(worker.status(prefix)["tasks"][0]["trace"].is_null(), "{}", worker.status(prefix));
                reader.records(&topic).len() == count
            });
        }
    };
    await_end(1);
    // Debezium's parser for MariaDB ignores what is in a versioned comment.
    let ddl = if engine == Engine::MySql {
        SCRIPTS[2].into()
    } else {
        SCRIPTS[2].replace("/*!50600 DEFAULT 'b' */", "DEFAULT 'b'")
    };
    [SCRIPTS[1], &ddl, "INSERT INTO shop.the_end VALUES (2)"].into_iter().for_each(|script| _ = server.sql("", script));
    await_end(2);
    for prefix in prefixes
        .iter()
        .zip(variants)
        .filter(|(_, variant)| variant["provide.transaction.metadata"] == true)
        .map(|(prefix, _)| prefix)
    {
        wait_until("the last transaction's end", || {
            reader
                .values(&format!("{prefix}.transaction"))
                .last()
                .is_some_and(|last| last.to_string().contains("shop.the_end"))
        });
    }
    prefixes.iter().for_each(|prefix| _ = worker.on("DELETE", prefix, "", NONE).expect(204));

    let uuid = server.try_sql("", "SELECT @@server_uuid").unwrap_or("none of MariaDB's".into());
    let neutral = |text: &str| text.replace(tag, "x").replace(&uuid, "SERVER");
    events_by_topic(reader, tag, neutral)
}

fn compare(name: &str, engine: Engine, flags: &[&str], variants: &[Value]) {
    let ours = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    let theirs = recorded(name, || capture(&real_debezium(), &format!("theirs{name}"), &ours, engine, flags, variants));
    assert_agree(&theirs, &capture(&ours, &format!("ours{name}"), &ours, engine, flags, variants), &BTreeMap::new());
}

#[test]
fn the_filter_for_schema_changes_agrees_with_debeziums() {
    let filter = json!({ "type": "io.debezium.transforms.SchemaChangeEventFilter", "schema.change.event.exclude.list": "CREATE,DATABASE" });
    let settings = json!({ "include.schema.changes": true, "transforms": "it" });
    compare("ddl", Engine::MySql, &[], &[only("pairs", merged(settings, prefixed("transforms.it.", filter)))]);
}

#[test]
fn events_from_mysql_agree_with_debezium() {
    compare("mysql", Engine::MySql, &[], &[vec![whole()], handling_modes()].concat());
}

#[test]
fn events_with_gtids_agree_with_debezium() {
    let flags = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--binlog-rows-query-log-events=ON"];
    let variant = only(
        "pairs t",
        json!({
            "include.query": true, "include.schema.changes": true, "provide.transaction.metadata": true, "include.schema.comments": true,
            "schema.history.internal.store.only.captured.tables.ddl": true,
        }),
    );
    compare("gtids", Engine::MySql, &flags, &[variant]);
}

#[test]
fn events_from_mariadb_agree_with_debezium() {
    compare("mariadb", Engine::MariaDb, &[], &[merged(whole(), json!({ "include.schema.comments": true }))]);
}
