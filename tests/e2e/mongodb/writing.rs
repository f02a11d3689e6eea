//! The sink's repeats, bad records and changes that lack a whole document.

use super::*;

#[test]
fn a_topic_that_is_read_again_adds_nothing_and_only_the_refused_record_is_bad() {
    let kafka = Kafka::shared();
    let server = MongoDb::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    let db = new_name();
    server.run(
        &db,
        json!({ "createIndexes": "inserted", "indexes": [{ "key": { "mail": 1 }, "name": "mail", "unique": true }] }),
    );
    let values = [json!({ "mail": "secret" }), json!({ "mail": "secret" }), json!(7), json!({ "mail": "other" })];
    kafka.produce(&bed.topic, 0, &values.map(|value| (NONE, value)));
    let own = json!({
        "collection": "inserted", "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{db}-dead"),
        "errors.deadletterqueue.topic.replication.factor": 1,
        format!("topic.override.{}.writemodel.strategy", bed.topic): "com.mongodb.kafka.connect.sink.writemodel.strategy.InsertOneDefaultStrategy",
    });
    bed.create(&bed.sink, mongo_sink(server, &db, &bed.topic, own));
    wait_eq(|| bed.dead_letters("").len(), 2);
    stop(&bed, &bed.sink);
    bed.on("DELETE", &bed.sink, "/offsets", NONE).expect(200);
    bed.order(&bed.sink, "resume");
    wait_eq(|| kafka.committed(&format!("{db}-dead")).len(), 4);
    assert_eq!(server.documents(&db, "inserted").len(), 2);
    assert!(!bed.log().contains("secret"), "{}", bed.log());
}

#[test]
fn a_record_cannot_act_as_a_query_and_a_time_series_is_created() {
    let kafka = Kafka::shared();
    let server = MongoDb::shared();
    let bed = Bed::new(Some(kafka), 1, &[]);
    let db = new_name();
    server.insert(&db, "c", with_ids(1..2));
    kafka.produce(
        &bed.topic,
        0,
        &[(json!({ "_id": { "$ne": null } }), NONE), (json!({ "_id": 2 }), json!({ "at": "2020-01-02 03:04:05" }))],
    );
    let ids = "com.mongodb.kafka.connect.sink.processor.id.strategy.ProvidedInKeyStrategy";
    bed.create(
        &bed.sink,
        mongo_sink(
            server,
            &db,
            &bed.topic,
            json!({ "collection": "c", "document.id.strategy": ids, "delete.on.null.values": true }),
        ),
    );
    wait_eq(|| server.documents(&db, "c").len(), 2);
    let series = json!({ "collection": "series", "timeseries.timefield": "at", "timeseries.timefield.auto.convert": true, "errors.tolerance": "all" });
    bed.create(&db, mongo_sink(server, &db, &bed.topic, series));
    wait_eq(
        || server.documents(&db, "series").pop().map(|point| point["at"].clone()),
        Some(json!({ "$date": { "$numberLong": "1577934245000" } })),
    );
}

#[test]
fn updates_without_their_documents_keep_a_copy_equal() {
    let server = MongoDb::shared();
    let name = new_name();
    let bed = Bed::new(None, 1, &[]);
    server.insert(&name, "c", [json!({ "_id": 1, "list": Value::from_iter(0..50), "gone": 1, "in": { "a": 1 } })]);
    bed.create(&name, capture(server, &name, json!({ "capture.mode": "change_streams" })));
    await_told(&bed, &name, "c", "r1");
    server.update(&name, "c", json!(1), json!({ "$set": { "in.b": 2 }, "$unset": { "gone": 1 } }));
    server.update(&name, "c", json!(1), json!([{ "$set": { "list": { "$slice": ["$list", 49] } } }]));
    let copy = format!("{name}copy");
    bed.create(
        &copy,
        mongo_sink(
            server,
            &copy,
            &format!("{name}.{name}.c"),
            json!({ "collection": "c", "change.data.capture.handler": HANDLER }),
        ),
    );
    wait_eq(|| server.documents(&copy, "c"), server.documents(&name, "c"));
}
