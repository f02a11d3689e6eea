//! The first snapshot, and those that signals ask for.

use super::*;

#[test]
fn a_snapshot_resumes_across_ids_of_every_type_and_the_stream_brings_what_changed_meanwhile() {
    let server = MongoDb::shared();
    let name = new_name();
    let ids = (0..300)
        .flat_map(|n| [json!(n), json!(format!("{n}")), json!({ "n": n }), json!({ "$oid": format!("{n:024}") })]);
    server.insert(&name, "a", ids.map(|id| json!({ "_id": id })));
    server.insert(&name, "b", with_ids(0..2));
    server.run(&name, json!({ "create": "view", "viewOn": "b", "pipeline": [] }));
    let bed = Bed::new(None, 1, &[]);
    bed.create(&name, capture(server, &name, json!({ "rate.limit.records.per.second": 300 })));
    let topic = format!("{name}.{name}.a");
    for count in [350, 700] {
        await_events(&bed, &name, &topic, count);
        stop(&bed, &name);
        assert_eq!(bed.offsets(&name)[0]["initsync"], true);
        bed.order(&name, "resume");
    }
    server.delete(&name, "a", json!(0));
    await_told(&bed, &name, "view", "r0 r1");
    await_events(&bed, &name, &topic, 1202);
    let all = told(&bed, &topic);
    assert_eq!(all[1200..], ["d0", "-"]);
    assert_eq!(std::collections::BTreeSet::from_iter(&all[..1200]).len(), 1200);
    await_told(&bed, &name, "b", "r0 r1");
}

#[test]
fn signals_and_a_rename_start_snapshots_beside_the_stream() {
    let server = MongoDb::shared();
    let name = new_name();
    server.insert(&name, "c", with_ids(1..6).chain([json!({ "_id": "x" })]));
    let bed = Bed::new(None, 1, &[]);
    let own = json!({
        "snapshot.mode": "no_data", "signal.data.collection": format!("{name}.signals"), "incremental.snapshot.chunk.size": 2,
        "collection.include.list": format!("{name}.c,{name}.report"), "filters.match.mode": "literal",
    });
    bed.create(&name, capture(server, &name, own));
    await_streaming(&bed, &name);
    let collection = format!("{name}.c");
    server.insert(
        &name,
        "signals",
        [json!({ "type": "execute-snapshot", "data": { "data-collections": [collection] } })],
    );
    await_told(&bed, &name, "c", r#"r1 r2 r3 r4 r5 r"x""#);
    let conditions = json!([{ "data-collection": collection, "filter": "{_id: {$lt: 3}}" }]);
    let data = json!({ "data-collections": [collection], "type": "blocking", "additional-conditions": conditions });
    server.insert(&name, "signals", [json!({ "type": "execute-snapshot", "data": data })]);
    await_told(&bed, &name, "c", r#"r1 r2 r3 r4 r5 r"x" r1 r2"#);
    server.run(&name, json!({ "aggregate": "c", "pipeline": [{ "$limit": 2 }, { "$out": "report" }], "cursor": {} }));
    await_told(&bed, &name, "report", "r1 r2");
}
