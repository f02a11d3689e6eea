//! The change stream: large events, dropped collections, elections, shards and a lost oplog.

use super::*;

#[test]
fn an_event_of_over_16_mb_arrives_whole_and_a_stream_outlives_its_collection() {
    let server = MongoDb::shared();
    let name = new_name();
    server.run(&name, json!({ "create": "c", "changeStreamPreAndPostImages": { "enabled": true } }));
    server.insert(&name, "c", [json!({ "_id": 1, "large": "x".repeat(9 << 20) })]);
    let bed = Bed::new(None, 1, &[]);
    let own = json!({
        "snapshot.mode": "no_data", "capture.mode": "change_streams_update_full_with_pre_image", "capture.scope": "collection",
        "capture.target": format!("{name}.c"), "field.exclude.list": format!("{name}.c.large"),
    });
    bed.create(&name, capture(server, &name, own));
    await_streaming(&bed, &name);
    server.update(&name, "c", json!(1), json!({ "$set": { "n": { "$numberDouble": "NaN" } } }));
    let event = await_events(&bed, &name, &format!("{name}.{name}.c"), 1).remove(0);
    assert_eq!(
        [parsed(&event["before"]), parsed(&event["after"])],
        [json!({ "_id": 1 }), json!({ "_id": 1, "n": { "$numberDouble": "NaN" } })]
    );
    server.run(&name, json!({ "drop": "c" }));
    server.insert(&name, "c", with_ids(2..3));
    await_told(&bed, &name, "c", "u1 c2");
}

#[test]
fn an_offset_that_has_left_the_oplog_stops_the_task_unless_the_mode_takes_a_snapshot() {
    let [server] = MongoDb::replica_set("small", &["--oplogSize", "1", "--syncdelay", "1"]);
    let name = new_name();
    server.insert(&name, "c", with_ids(1..2));
    let bed = Bed::new(None, 1, &[]);
    bed.create(&name, capture(&server, &name, json!({})));
    await_told(&bed, &name, "c", "r1");
    await_streaming(&bed, &name);
    stop(&bed, &name);
    server.insert(&name, "c", with_ids(2..3));
    wait_until("the oplog to be cut", || {
        server.insert("other", "filler", [json!({ "text": "x".repeat(1 << 20) })]);
        let find = json!({ "find": "oplog.rs", "filter": { "ns": format!("{name}.c") } });
        server.run("local", find)["cursor"]["firstBatch"] == json!([])
    });
    bed.order(&name, "resume");
    bed.await_failure(&name, "no longer in the oplog");
    reconfigure(&bed, &name, json!({ "snapshot.mode": "when_needed" }));
    await_told(&bed, &name, "c", "r1 r1 r2");
}

#[test]
fn an_offset_that_is_older_than_the_replica_set_stops_the_task() {
    let server = MongoDb::shared();
    let name = new_name();
    server.insert(&name, "c", with_ids(1..2));
    let bed = Bed::new(None, 1, &[]);
    bed.create(&name, capture(server, &name, json!({})));
    await_told(&bed, &name, "c", "r1");
    stop(&bed, &name);
    let offset = json!({ "partition": { "server_id": name }, "offset": { "sec": 1_700_000_000, "ord": 1 } });
    bed.on("PATCH", &name, "/offsets", json!({ "offsets": [offset] })).expect(200);
    bed.order(&name, "resume");
    bed.await_failure(&name, "the replica set was created again");
    reconfigure(&bed, &name, json!({ "snapshot.mode": "when_needed" }));
    await_told(&bed, &name, "c", "r1 r1");
}

#[test]
fn capture_and_the_sink_follow_an_election() {
    let mut members = MongoDb::replica_set::<3>("three", &[]);
    let name = new_name();
    let bed = Bed::new(None, 1, &[]);
    let write = |member: &MongoDb, id: u32| {
        member.run(&name, json!({ "insert": "c", "documents": [{ "_id": id }], "writeConcern": { "w": "majority" } }))
    };
    write(&members[0], 1);
    bed.create(&name, capture(&members[0], &name, json!({})));
    bed.await_log("cannot follow an election");
    let url = format!("mongodb://{}/?replicaSet=three", Vec::from_iter(members.iter().map(MongoDb::address)).join(","));
    reconfigure(&bed, &name, json!({ "mongodb.connection.string": url }));
    let own = json!({ "connection.uri": url, "collection": "c", "change.data.capture.handler": HANDLER });
    bed.create("copy", mongo_sink(&members[0], "copy", &format!("{name}.{name}.c"), own));
    write(&members[0], 2);
    wait_eq(|| members[0].documents("copy", "c").len(), 2);
    members[0].kill();
    let primary = wait_for("an election", || members[1..].iter().find(|member| member.is_primary()));
    write(primary, 3);
    wait_eq(|| primary.documents("copy", "c").len(), 3);
    assert_eq!(told(&bed, &format!("{name}.{name}.c")).iter().filter(|event| event.ends_with('3')).count(), 1);
}

#[test]
fn a_sharded_collection_is_read_through_mongos() {
    let [router, ..] = &MongoDb::sharded();
    let name = new_name();
    router.run("admin", json!({ "shardCollection": format!("{name}.c"), "key": { "_id": "hashed" } }));
    router.insert(&name, "c", with_ids(1..7));
    let bed = Bed::new(None, 1, &[]);
    bed.create(&name, capture(router, &name, json!({})));
    await_told(&bed, &name, "c", "r1 r2 r3 r4 r5 r6");
    (1..4).for_each(|id| router.delete(&name, "c", json!(id)));
    await_told(&bed, &name, "c", "r1 r2 r3 r4 r5 r6 d1 - d2 - d3 -");
}
