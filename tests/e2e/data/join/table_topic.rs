//! Dimension topics of each kind, and changes to them while records flow.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::*;

#[test]
fn an_empty_dimension_gives_nulls_until_its_rows_come() {
    let mut rig = Rig::new(1, &[]);
    rig.start(json!({}));
    rig.expect(&[1], "null");
    rig.change(0, &[customer(1, "a")]);
    rig.expect(&[1, 2], "a null");
    assert_eq!(["join_hits", "join_misses"].map(|name| counter(&rig.worker, &rig.name, name)), [1, 2]);
    let parts = rig.worker.progress(&rig.name)["parts"].take();
    assert_eq!(parts[0], json!({ "name": rig.dimension, "state": "ready", "done": 1, "total": 1 }));
    assert_eq!([&parts[1]["done"], &parts[1]["total"]], [115, 160 << 20]);
}

#[test]
fn each_of_several_tasks_reads_all_three_partitions_and_any_that_is_added() {
    let mut rig = Rig::new(3, &[]);
    (0..3).for_each(|at| {
        rig.change(
            at,
            &[customer(at, "old"), customer(at, &format!("c{at}")), customer(at + 10, "x"), tombstone(at + 10)],
        )
    });
    rig.worker.create(
        &rig.name,
        merged(rig.config(json!({})), json!({ "tasks.max": 3, "consumer.override.metadata.max.age.ms": 500 })),
    );
    let path = format!("/ferrule/v1/connectors/{}/progress", rig.name);
    let tasks = |worker: &Worker| worker.get(&path)["tasks"].as_array().unwrap().clone();
    wait_until("a partition for each task", || {
        tasks(&rig.worker).iter().filter(|task| task["lag"]["partitions"][0].is_object()).count() == 3
    });
    (0..3).for_each(|partition| _ = rig.order(partition, &[0, 1, 2, 11]));
    wait_eq(|| Vec::from_iter(rig.joined().into_values()).join(" "), ["c0 c1 c2 null"; 3].join(" "));
    assert!(tasks(&rig.worker).iter().all(|task| task["counters"]["join_hits"] == 3));

    let admin = Kafka::shared().admin();
    let more = NewPartitions::new(&rig.dimension, 4);
    futures_executor::block_on(admin.create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
    wait_until("the new partition", || admin.inner().fetch_watermarks(&rig.dimension, 3, PATIENCE).is_ok());
    rig.change(3, &[customer(3, "c3")]);
    wait_until("each task to read it", || tasks(&rig.worker).iter().all(|task| task["parts"][0]["done"] == 13));
    rig.expect(&[3], "c3");
}

#[test]
fn a_record_sees_every_change_that_was_committed_before_it_and_no_aborted_one() {
    let mut rig = Rig::new(1, &[]);
    rig.start(json!({}));
    let kafka = Kafka::shared();
    let writer: BaseProducer = kafka.client_config().set("transactional.id", &rig.name).create().unwrap();
    let orders: BaseProducer =
        kafka.client_config().set("linger.ms", "0").set("enable.idempotence", "true").create().unwrap();
    writer.init_transactions(PATIENCE).unwrap();
    let plain = |topic: &str, (key, value): (Value, Value)| {
        orders.send(BaseRecord::to(topic).key(&key.to_string()).payload(&value.to_string())).unwrap();
    };
    rig.expect(&[1], "null");
    for version in 1..=30 {
        (0..100).for_each(|id| plain(&rig.dimension, customer(id, &version.to_string())));
        orders.flush(PATIENCE).unwrap();
        plain(&rig.name, (NONE, json!({ "number": version, "customer": 99 })));
    }
    orders.flush(PATIENCE).unwrap();
    wait_eq(|| rig.joined().len(), 31);
    assert!(
        rig.joined().iter().skip(1).all(|(number, name)| name.parse::<usize>().unwrap() >= *number),
        "{:?}",
        rig.joined()
    );

    rig.orders = 31;
    writer.begin_transaction().unwrap();
    writer.send(BaseRecord::to(&rig.dimension).key(r#"{"id":1}"#).payload(r#"{"id":1,"name":"aborted"}"#)).unwrap();
    writer.flush(PATIENCE).unwrap();
    rig.expect(&[1], "30");
    writer.abort_transaction(PATIENCE).unwrap();
    rig.change(0, &[customer(2, "after")]);
    wait_eq(|| rig.worker.progress(&rig.name)["parts"][0]["done"].take(), 3003);
    rig.expect(&[1, 2], "30 after");
}

#[test]
fn an_inner_miss_is_dropped_dead_lettered_or_fatal() {
    let mut rig = Rig::new(1, &[]);
    rig.change(0, &[customer(1, "a")]);
    rig.start(json!({ "join.type": "inner" }));
    rig.order(0, &[2]);
    rig.expect(&[1], "a");
    assert_eq!(["join_misses", "records_filtered"].map(|name| counter(&rig.worker, &rig.name, name)), [1, 1]);
    rig.worker.await_log("1 records match no row");

    let letters =
        json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{}-dead", rig.name) });
    reconfigure(&rig.worker, &rig.name, merged(letters, json!({ "transforms.j.join.on.miss": "dead-letter" })));
    rig.order(0, &[2]);
    wait_eq(|| counter(&rig.worker, &rig.name, "dead_letters"), 1);
    rig.change(0, &[customer(2, "late")]);
    rig.worker
        .send(
            "POST",
            &format!("/ferrule/v1/connectors/{}/dead-letters/replay", rig.name),
            json!({ "overwrite_newer": true }),
        )
        .expect(200);
    assert_eq!(Vec::from_iter(rig.joined().into_values()), ["a", "late"]);

    reconfigure(&rig.worker, &rig.name, json!({ "transforms.j.join.on.miss": "fail" }));
    rig.order(0, &[3]);
    rig.worker.await_failure(&rig.name, "matches its customer");
    assert_eq!(rig.worker.offsets(&rig.name), [json!({ "kafka_offset": 3 })]);
}

#[test]
fn a_reached_budget_or_an_unreadable_row_fails_the_task_even_while_it_is_idle() {
    let mut rig = Rig::new(1, &[]);
    rig.worker.create(
        &rig.name,
        merged(rig.config(json!({ "dimension.max.bytes": 300 })), json!({ "errors.tolerance": "all" })),
    );
    rig.change(0, &[customer(1, "a"), customer(2, "b"), tombstone(1), customer(3, "c"), customer(3, "d")]);
    rig.expect(&[1, 2, 3], "null b d");
    rig.change(0, &[customer(4, "e")]);
    rig.worker.await_failure(&rig.name, "the table's 3 rows take more than dimension.max.bytes=300");
    reconfigure(&rig.worker, &rig.name, json!({ "transforms.j.dimension.max.bytes": 400 }));
    rig.expect(&[3, 4], "d e");
    rig.change(0, &[(json!({ "id": 5 }), json!("text"))]);
    rig.worker.await_failure(&rig.name, &format!("at offset 6 of {}-0, the value is string", rig.dimension));
}

#[test]
fn a_source_joins_too_with_converters_of_its_own_and_waits_for_the_topic() {
    let worker = with_probe(ferrule(&[])).started();
    let converters = json!({ "dimension.topic": "customers", "dimension.ready": "caught-up", "fact.key": "line", "dimension.key": "code" });
    let mut config = merged(
        join(merged(converters, json_converters(false))),
        json!({ "connector.class": "FileStreamSource", "file": "in", "topic": "joined" }),
    );
    config = merged(
        config,
        json!({ "transforms": "hoist,j", "transforms.hoist.type": "org.apache.kafka.connect.transforms.HoistField$Value", "transforms.hoist.field": "line" }),
    );
    worker.append("in", "x\ny\n");
    worker.create("lines", merged(config, json!({ "transforms.j.value.converter.schemas.enable": true })));
    wait_eq(|| worker.progress("lines")["cause"].take(), "transforms.j waits for the topic customers to exist");
    let row = crate::sinks::sql::typed(json!({ "code": "x", "name": "a" })).to_string();
    worker.create("customers", json!({ "connector.class": "test.Scripted", "topic": "other", "records": json!([{ "topic": "customers", "value": row }]).to_string() }));
    wait_eq(|| worker.values("joined").len(), 2);
    // The topic may have been found while it was still empty.
    worker.append("in", "x\n");
    wait_eq(|| worker.values("joined").split_off(1), ["Struct{line=y}", "Struct{line=x,name=a}"]);
}

#[test]
fn wrong_settings_are_refused_with_the_reason() {
    let worker = ferrule(&[]).started();
    let sound = json!({ "dimension.topic": "t", "dimension.connector": "c" });
    assert_eq!(objections(&worker, file_sink("f", sound.clone())), "");
    let cases = [
        (json!({ "fact.key": "a, b" }), "fact.key names 2 fields and dimension.key 1"),
        (json!({ "dimension.connector": " " }), "Set either dimension.connector"),
        (json!({ "dimension.ready": "caught-up" }), "Set either dimension.connector"),
        (json!({ "join.fields": "a as b, b" }), "b is named twice"),
        (json!({ "join.fields": "a as" }), "Write 'column' or 'column as name'"),
        (json!({ "dimension.key": "" }), "Give 1 to 1000 names"),
        (json!({ "join.type": "RIGHT" }), "must be one of"),
        (json!({ "join.on.miss": "fail" }), "needs join.type=INNER"),
        (json!({ "dimension.topic": "a,b" }), "Name one topic"),
        (json!({ "dimension.start.offsets": "7" }), "Write PARTITION:OFFSET"),
    ];
    for (change, words) in cases {
        let errors = objections(&worker, file_sink("f", merged(sound.clone(), change)));
        assert!(errors.contains(words), "{words}: {errors}");
    }
    let preview = json!({ "config": file_sink("f", sound), "records": [{ "value": "{}" }] });
    worker.send("POST", "/ferrule/v1/preview", preview).expect_error(400, "which a preview never does");
}
