//! Records that are refused, replayed or out of order, and settings that are wrong.

use super::*;

on_stores!(
    a_replayed_dead_letter_never_overwrites_a_newer_document,
    an_update_leaves_no_stale_metadata_and_a_rewind_embeds_nothing_again,
    a_truncate_removes_older_rows_of_other_partitions_whenever_they_come,
    a_wrong_key_or_another_model_fails_the_task_and_loses_nothing,
    a_store_for_other_vectors_fails_the_task_whatever_it_tolerates,
);

pub struct Rig {
    pub name: String,
    topic: String,
    pub worker: Worker,
}

impl Rig {
    pub fn new(shelf: &Shelf, embedder: &Embedder, more: Value) -> Self {
        let name = shelf.db.name.clone();
        let kafka = Kafka::shared();
        let topic = format!("{name}.s.t");
        let worker = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
        kafka.create_topic(&topic, 2);
        let own = json!({ "topics": topic, "content.template": "$name" });
        worker.create(&name, merged(merged(merged(shelf.settings(embedder), json_converters(false)), own), more));
        Self { name, topic, worker }
    }

    pub fn send(&self, partition: i32, records: &[(Value, Value)]) {
        Kafka::shared().produce(&self.topic, partition, records);
    }

    pub fn counter(&self, name: &str) -> u64 {
        counter(&self.worker, &self.name, name)
    }
}

pub fn row(id: i32, name: &str) -> (Value, Value) {
    (json!({ "id": id }), json!({ "id": id, "name": name }))
}

fn a_replayed_dead_letter_never_overwrites_a_newer_document(shelf: Shelf) {
    let embedder = Embedder::start(false);
    let rig = Rig::new(
        &shelf,
        &embedder,
        json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{}-dead", shelf.db.name) }),
    );
    let unstorable = if shelf.is_chroma { json!({ "name": "x", "#key": 1 }) } else { json!({ "name": "x\0" }) };
    let unknown = json!({ "op": "z", "source": {}, "after": { "name": "x" } });
    let key = json!({ "id": 9 });
    rig.send(
        0,
        &[
            row(1, "a"),
            row(1, "refused 1"),
            row(2, "refused 2"),
            row(3, "refused 3"),
            (key.clone(), unknown),
            (key, unstorable),
            row(4, "d"),
        ],
    );
    wait_eq(|| rig.counter("dead_letters"), 5);
    shelf.await_contents("1=a 4=d");
    let letters = rig.worker.get(&format!("/ferrule/v1/connectors/{}/dead-letters", rig.name)).to_string();
    assert!(letters.contains("endpoint answers 400") && letters.contains("the op 'z'"), "{letters}");
    // A server's message may repeat the row.
    assert!(!["the input is too long", "#key"].iter().any(|words| rig.worker.log().contains(words)));

    rig.send(0, &[row(1, "newer"), (json!({ "id": 2 }), NONE), row(5, "e")]);
    shelf.await_contents("1=newer 4=d 5=e");
    embedder.set("lenient", "");
    rig.worker.send("POST", &format!("/ferrule/v1/connectors/{}/dead-letters/replay", rig.name), NONE).expect(200);
    shelf.await_contents("1=newer 3=refused 3 4=d 5=e");
    assert_eq!(rig.counter("outdated_changes"), 2);
}

fn an_update_leaves_no_stale_metadata_and_a_rewind_embeds_nothing_again(shelf: Shelf) {
    let embedder = Embedder::start(false);
    let rig = Rig::new(&shelf, &embedder, json!({ "extra.metadata": "shop:north" }));
    let key = json!({ "schema": {}, "payload": { "b": "x|'y", "a": 1 } });
    rig.send(0, &[(key.clone(), json!({ "name": "first", "old": true }))]);
    shelf.await_contents(r"1|x\|'y=first");
    rig.send(
        0,
        &[(key, json!({ "name": "second", "old": null, "big": u64::MAX, "tags": [1, "a"], "secret": "hidden" }))],
    );
    let mut expected = json!({
        "content": "second", "name": "second", "big": u64::MAX.to_string(), "tags": "[1,\"a\"]", "secret": "hidden", "shop": "north",
        "_table": "t", "_schema": "s", "_op": "u", "_doc_id": r"s.t:1|x\|'y",
    });
    if !shelf.is_chroma {
        expected["old"] = NONE;
    }
    wait_eq(|| Vec::from_iter(shelf.documents().into_values()), [expected.clone()]);

    stop(&rig.worker, &rig.name);
    rig.worker.on("DELETE", &rig.name, "/offsets", NONE).expect(200);
    reconfigure(&rig.worker, &rig.name, json!({ "table.t.exclude.fields": "Secret" }));
    expected.as_object_mut().unwrap().remove("secret");
    wait_eq(|| Vec::from_iter(shelf.documents().into_values()), [expected]);
    wait_eq(|| shelf.everything().contains("hidden"), false);
    assert_eq!(embedder.embedded(), ["first", "second"]);
}

fn a_truncate_removes_older_rows_of_other_partitions_whenever_they_come(shelf: Shelf) {
    let rig = Rig::new(&shelf, Embedder::shared(), json!({}));
    let source = |lsn: i32| json!({ "ts_ms": 1000, "lsn": lsn });
    let insert = |id, lsn| (json!({ "id": id }), json!({ "op": "c", "source": source(lsn), "after": row(id, "x").1 }));
    rig.send(1, &Vec::from_iter((10..1210).map(|id| insert(id, 10)).chain([insert(2, 30)])));
    wait_eq(|| shelf.documents().len(), 1201);
    rig.send(0, &[insert(3, 11), (NONE, json!({ "op": "t", "source": source(20) })), insert(4, 31)]);
    shelf.await_contents("2=x 4=x");
    rig.send(1, &[insert(5, 12), insert(6, 32)]);
    shelf.await_contents("2=x 4=x 6=x");
}

fn a_wrong_key_or_another_model_fails_the_task_and_loses_nothing(shelf: Shelf) {
    let rig = Rig::new(
        &shelf,
        Embedder::shared(),
        json!({ "embedding.api.key": "wrong-secret", "embedding.model": "typo", "errors.tolerance": "all" }),
    );
    rig.send(0, &[row(1, "a")]);
    let trace = rig.worker.await_failure(&rig.name, "answers 401");
    assert!(!(trace + &rig.worker.log()).contains("wrong-secret"));
    reconfigure(
        &rig.worker,
        &rig.name,
        json!({ "embedding.api.key": Embedder::KEY, "embedding.model": Embedder::MODEL }),
    );
    shelf.await_contents("1=a");
    reconfigure(&rig.worker, &rig.name, json!({ "embedding.model": "other" }));
    rig.worker
        .await_failure(&rig.name, "vectors are from all-MiniLM-L6-v2, and cannot be compared with those of other");
}

fn a_store_for_other_vectors_fails_the_task_whatever_it_tolerates(shelf: Shelf) {
    let rig = Rig::new(&shelf, Embedder::shared(), json!({ "errors.tolerance": "all" }));
    // A tombstone shows that the collection is there, and gives it no vector.
    rig.send(0, &[(json!({ "id": 0 }), NONE)]);
    wait_eq(|| rig.counter("records_written"), 1);
    stop(&rig.worker, &rig.name);
    if shelf.is_chroma {
        let path = format!("{}/{}/add", Chroma::COLLECTIONS, Shelf::chroma_items(&rig.name).0.as_str().unwrap());
        Chroma::shared().rest.send("POST", &path, json!({ "ids": ["other"], "embeddings": [[1, 2, 3]] })).expect(201);
    } else {
        shelf.db.sql("ALTER TABLE langchain_pg_embedding ALTER embedding TYPE vector(3)");
    }
    rig.worker.order(&rig.name, "resume");
    rig.send(0, &[row(1, "a")]);
    rig.worker.await_failure(&rig.name, "made for another model");
}

#[test]
fn a_document_is_not_taken_from_another_collection_of_the_database() {
    let shelf = Shelf::pgvector();
    let rig = Rig::new(&shelf, Embedder::shared(), json!({}));
    rig.send(0, &[row(1, "a")]);
    shelf.await_contents("1=a");
    let config = rig.worker.on("GET", &rig.name, "/config", NONE).expect(200);
    let name = format!("{}-second", rig.name);
    rig.worker.create(&name, merged(config, json!({ "name": name, "store.collection": "second" })));
    rig.worker.await_failure(&name, "Set id.prefix");
    reconfigure(&rig.worker, &name, json!({ "id.prefix": "second/" }));
    wait_eq(|| Vec::from_iter(shelf.documents().into_keys()), ["s.t:1", "second/s.t:1"]);
}

#[test]
fn a_field_is_neither_overwritten_nor_let_past_its_exclusion() {
    let shelf = Shelf::pgvector();
    let rig = Rig::new(&shelf, Embedder::shared(), json!({ "exclude.fields": "owner.ssn" }));
    rig.send(0, &[(json!(1), json!({ "name": "a", "_table": "oak", "owner": { "ssn": "123" } }))]);
    rig.worker.await_failure(&rig.name, "cannot hide 'owner.ssn'");
    reconfigure(&rig.worker, &rig.name, json!({ "exclude.fields": "owner" }));
    rig.worker.await_failure(&rig.name, "the field '_table' has the name of other metadata");
    assert!(shelf.documents().is_empty());
}

#[test]
fn wrong_settings_are_refused_with_the_reason() {
    let worker = ferrule(&[]).started();
    let sound = merged(Shelf::pgvector().settings(Embedder::shared()), json!({ "topics": "t" }));
    assert_eq!(objections(&worker, sound.clone()), "");
    let cases = [
        (json!({ "table.t.content.template": "$a $cost", "exclude.fields": "COST" }), "cost is in exclude.fields"),
        (
            json!({ "table.t.metadata.fields": "cost", "table.t.exclude.fields": "a", "exclude.fields": "cost" }),
            "cost is in exclude.fields",
        ),
        (json!({ "table.t.exclude.field": "a" }), "table.t.exclude.field is not a setting"),
        (json!({ "table.public.t.exclude.fields": "a" }), "without its schema"),
        (json!({ "table.t.soft.delete": "yes" }), "either true or false"),
        (json!({ "table.other.exclude.fields": "a" }), "is for none of the topics"),
        (json!({ "extra.metadata": "_op:mine" }), "The sink sets _op itself"),
        (json!({ "store.sslmode": "require" }), "store.sslmode is not a setting"),
        (json!({ "content.template": "5 $" }), "Follow each $"),
        (json!({ "store.url": "postgresql://me:secret@db/search" }), "with the login in store.username"),
        (json!({ "store.tenant": "a" }), "store.tenant is for store.type=chroma"),
        (
            json!({ "store.type": "Chroma", "store.url": "http://db", "store.collection": "a b" }),
            "Chroma takes 3 to 512",
        ),
        (json!({ "embedding.url": "ftp://embedder:21" }), "must start with http://"),
    ];
    for (change, words) in cases {
        let errors = objections(&worker, merged(sound.clone(), change));
        assert!(errors.contains(words) && !errors.contains("secret"), "{words}: {errors}");
    }
}
