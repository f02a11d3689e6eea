//! Captures the scripts in `tests/sql/postgres` with Debezium and with Ferrule.

use std::collections::BTreeMap;

use crate::support::comparison::{Answers, assert_agree, assert_documented, events_by_topic, real_debezium, recorded};
use crate::support::databases::*;
use crate::support::*;

pub const SCRIPTS: [&str; 2] =
    [include_str!("../../sql/postgres/before.sql"), include_str!("../../sql/postgres/rows.sql")];

pub fn only(tables: &str, more: Value) -> Value {
    let list: Vec<_> = tables.split(' ').chain(["the_end"]).map(|table| format!("public.{table}")).collect();
    merged(
        json!({ "table.include.list": list.join(","), "publication.autocreate.mode": "filtered", "message.prefix.exclude.list": ".*" }),
        more,
    )
}

fn variants() -> Vec<Value> {
    let time = |mode: &str| json!({ "time.precision.mode": mode, "column.include.list": r"public\.\w+\.(id|days?|clock.*|local.*|zoned.*|span)" });
    vec![
        json!({ "provide.transaction.metadata": true, "skipped.operations": "none" }),
        only(
            "types arrays defaults required toasted",
            json!({
                "time.precision.mode": "connect", "decimal.handling.mode": "string", "binary.handling.mode": "hex", "hstore.handling.mode": "map",
                "interval.handling.mode": "string", "include.unknown.datatypes": true, "column.propagate.source.type": r"(?!.*\.loose$).*",
                "unavailable.value.placeholder": "hex:6e2f61", "message.prefix.exclude.list": "inside",
            }),
        ),
        only(
            "types pairs parts",
            json!({
                "decimal.handling.mode": "double", "time.precision.mode": "adaptive_time_microseconds", "publish.via.partition.root": true,
                "column.include.list": r"public\.types\.(id|price|loose|cash|clock3?|name),public\.(pairs|parts|the_end)\..*",
                "column.mask.hash.SHA-256.with.salt.pepper": "public.pairs.secret", "column.truncate.to.2.chars": "public.types.name",
            }),
        ),
        only("types", time("isostring")),
        only("types", time("structured")),
    ]
}

/// Every topic prefix starts with `tag`, and a variant can write the prefix as `@`. Each variant extends `base`.
fn capture(
    worker: &Worker,
    tag: &str,
    reader: &Worker,
    scripts: [&str; 2],
    variants: &[Value],
    base: Value,
) -> Answers {
    let db = Schema::shared(Engine::Postgres, scripts[0]);
    let prefixes: Vec<_> = (0..variants.len()).map(|number| format!("{tag}{number}")).collect();
    for (prefix, variant) in prefixes.iter().zip(variants) {
        let config = merged(
            merged(merged(json_converters(true), base.clone()), json!({ "database.dbname": db.name })),
            parsed(&variant.to_string().replace('@', prefix).into()),
        );
        worker.create(prefix, source(db.server, prefix, config));
    }
    let await_record = |prefix: &str, topic: &str, count: usize, words: &str| {
        wait_until(topic, || {
            assert!(worker.status(prefix)["tasks"][0]["trace"].is_null(), "{}", worker.status(prefix));
            let values = reader.values(&format!("{prefix}.{topic}"));
            values.iter().filter(|value| value.to_string().contains(words)).count() == count
        });
    };
    prefixes.iter().for_each(|prefix| await_record(prefix, "public.the_end", 1, ""));
    db.sql(scripts[1]);
    prefixes.iter().for_each(|prefix| await_record(prefix, "public.the_end", 2, ""));
    if variants[0]["provide.transaction.metadata"] == true {
        await_record(&prefixes[0], "transaction", 1, "public.the_end");
    }
    prefixes.iter().for_each(|prefix| _ = worker.on("DELETE", prefix, "", NONE).expect(204));
    events_by_topic(reader, tag, |text| text.replace(tag, "x").replace(&db.name, "DATABASE"))
}

/// Each of Debezium's `faults` is an id, the label of an answer, and the place in that answer that must differ.
pub fn compare(name: &str, scripts: [&str; 2], variants: &[Value], faults: &[(&str, &str, &str)]) {
    let ours = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    let mut theirs =
        recorded(name, || capture(&real_debezium(), &format!("theirs{name}"), &ours, scripts, variants, json!({})));
    let mut ours = capture(&ours, &format!("ours{name}"), &ours, scripts, variants, json!({ "errors.strict": false }));
    for (id, label, pointer) in faults {
        let [their_value, our_value] = [&mut theirs, &mut ours]
            .map(|answers| answers.get_mut(*label).and_then(|answer| answer.pointer_mut(pointer)).map(Value::take));
        assert_ne!(their_value, our_value, "{label} {pointer} no longer differs as `{id}`");
        assert_documented(id);
    }
    assert_agree(&theirs, &ours, &BTreeMap::new());
}

#[test]
fn events_agree_with_debezium() {
    let after = |column: &str| format!("/1/payload/after/{column}");
    let lumps = after("lumps");
    let days = after("days");
    let clock = after("clock");
    let faults = [
        ("message-counts", "x0.transaction 27", "/1/payload/data_collections"),
        ("array-placeholders", "x1.public.toasted 01", &lumps),
        ("array-placeholders", "x1.public.toasted 01", &days),
        ("end-of-day", "x3.public.types 03", &clock),
        ("end-of-day", "x3.public.types 10", &clock),
        ("end-of-day", "x4.public.types 03", &clock),
        ("end-of-day", "x4.public.types 10", &clock),
    ];
    compare("postgres", SCRIPTS, &variants(), &faults);
}

#[test]
fn events_under_full_replica_identity_agree_with_debezium() {
    let variant =
        only("types arrays required toasted pairs", json!({ "replica.identity.autoset.values": "public.*:FULL" }));
    compare("identity", SCRIPTS, &[variant], &[]);
}
