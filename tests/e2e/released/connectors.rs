//! What MongoDB's capture, the JDBC source, the mirror and the search sink store.

use super::*;
use crate::jdbc_source::jdbc_source;
use crate::mirroring::{await_values, exists, mirror, source_cluster};
use crate::mongodb::{capture, with_ids};
use crate::support::databases::*;

fn new_topic(kafka: &Kafka, topic: &str) {
    if exists(kafka, topic) {
        kafka.delete_topic(topic);
    }
    kafka.create_topic(topic, 1);
}

#[test]
fn a_mongodb_snapshot_goes_on_from_its_released_state() {
    const DOCUMENTS: u32 = 2000;
    const TOPIC: &str = "released.released.c";
    let server = MongoDb::shared();
    let fill = || {
        server.run("released", json!({ "dropDatabase": 1 }));
        server.insert("released", "c", with_ids(0..DOCUMENTS));
    };
    let write = |sample: &Sample| {
        fill();
        let worker = ferrule(&[]).started();
        worker.create("c", capture(server, "released", json!({ "rate.limit.records.per.second": 100 })));
        await_events(&worker, "c", TOPIC, 5);
        stop(&worker, "c");
        sample.export(&worker);
        let sent = worker.records(TOPIC).len();
        assert!(sent < DOCUMENTS as usize, "the snapshot has ended");
        sample.write_json("expected.json", &json!({ "documents_sent": sent }));
    };
    open_or_write("mongodb", write, |sample| {
        fill();
        let worker = ferrule(&[]).started();
        // A sample cannot contain the oplog, so the offset gets a time of its new server.
        let now = &server.run("admin", json!({ "ping": 1 }))["operationTime"]["$timestamp"];
        sample.import_adjusted(&worker, |export| {
            let connector = &mut export["connectors"][0];
            connector["config"]["mongodb.connection.string"] = server.url().into();
            connector["config"].as_object_mut().unwrap().remove("rate.limit.records.per.second");
            let offset = &mut connector["partitions"][0]["offset"];
            offset.as_object_mut().unwrap().remove("resume_token");
            *offset.get_mut("sec").unwrap() = now["t"].clone();
            // The stream starts at this time, so it must lie after that of the last insert.
            *offset.get_mut("ord").unwrap() = json!(now["i"].as_u64().unwrap() + 1);
        });
        let sent = sample.json("expected.json")["documents_sent"].as_u64().unwrap() as u32;
        let events = await_events(&worker, "c", TOPIC, (DOCUMENTS - sent) as usize);
        let ids = events.iter().map(|event| parsed(&event["after"])["_id"].clone());
        assert_eq!(Vec::from_iter(ids), Vec::from_iter(sent..DOCUMENTS));
    });
}

#[test]
fn the_jdbc_source_goes_on_from_its_released_offset() {
    const TOPIC: &str = "released_jdbc-t";
    let script = "CREATE TABLE t (id SERIAL, at TIMESTAMP NOT NULL DEFAULT '2020-02-03 04:05:06.789012'); \
                  INSERT INTO t DEFAULT VALUES; INSERT INTO t DEFAULT VALUES";
    let database = || new_database(Database::shared(Engine::Postgres), "released_jdbc", script);
    let write = |sample: &Sample| {
        let worker = ferrule(&[]).started();
        let own = json!({ "timestamp.column.name": "at", "wait.for.transactions": false });
        worker.create("c", jdbc_source(&database(), "timestamp+incrementing", own));
        await_events(&worker, "c", TOPIC, 2);
        stop(&worker, "c");
        sample.export(&worker);
    };
    open_or_write("jdbc-source", write, |sample| {
        let db = database();
        db.sql("INSERT INTO t DEFAULT VALUES");
        let worker = ferrule(&[]).started();
        sample.import(&worker, db.server, |_| {});
        assert_eq!(await_events(&worker, "c", TOPIC, 1)[0]["id"], 3);
    });
}

#[test]
fn the_mirror_goes_on_from_its_released_state() {
    const NAME: &str = "sampled";
    const TOPICS: [&str; 2] = ["sampled-kept", "sampled-replaced"];
    let [source, target] = [source_cluster(), Kafka::shared()];
    let remote = |topic: &str| format!("{NAME}.{topic}");
    let worker_with_topics = |count: u32| {
        for topic in TOPICS {
            new_topic(source, topic);
            new_topic(target, &remote(topic));
            source.produce(topic, 0, &Vec::from_iter((0..count).map(|n| (NONE, json!(n)))));
        }
        ferrule(&[("bootstrap.servers", &target.address)]).started()
    };
    let write = |sample: &Sample| {
        let worker = worker_with_topics(2);
        worker.create("c", mirror("Source", NAME, json!({})));
        TOPICS.iter().for_each(|topic| await_values(target, &remote(topic), "0 1"));
        stop(&worker, "c");
        sample.export(&worker);
    };
    open_or_write("mirror", write, |sample| {
        let worker = worker_with_topics(3);
        sample.import_adjusted(&worker, |export| {
            export["kafka_cluster_id"] = worker.get("/")["kafka_cluster_id"].clone();
            let connector = &mut export["connectors"][0];
            connector["config"]["source.cluster.bootstrap.servers"] = source.address.as_str().into();
            connector["config"]["target.cluster.bootstrap.servers"] = target.address.as_str().into();
            // Both topics have new ids. Without its stored id, the first is taken for the topic of the sample.
            let mut partitions = connector["partitions"].as_array_mut().unwrap().iter_mut();
            partitions.find(|stored| stored["partition"]["topic"] == TOPICS[0]).unwrap()["state"] = json!({});
        });
        await_values(target, &remote(TOPICS[0]), "2");
        await_values(target, &remote(TOPICS[1]), "0 1 2");
    });
}

#[test]
fn the_search_sink_reads_its_released_note_in_a_mapping() {
    const INDEX: &str = "released-search";
    let kafka = Kafka::shared();
    let server = OpenSearch::shared();
    let path = format!("/{INDEX}");
    let start_sink = || {
        new_topic(kafka, INDEX);
        kafka.produce(INDEX, 0, &[(json!("a"), json!({ "n": 1 }))]);
        let worker = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
        let name = format!("search{}", next_number());
        worker.create(&name, merged(server.sink(INDEX), json_converters(false)));
        (worker, name)
    };
    let write = |sample: &Sample| {
        let _running = start_sink();
        wait_eq(|| server.documents(INDEX), json!({ "a": { "n": 1 } }));
        sample.write_json("index.json", &server.rest.get(&format!("{path}/_mapping"))[INDEX]);
    };
    open_or_write("search", write, |sample| {
        server.rest.send("DELETE", &path, NONE);
        server.rest.send("PUT", &path, sample.json("index.json")).expect(200);
        // The note names the id of the sample's topic, which this topic does not have.
        let (worker, name) = start_sink();
        worker.await_failure(&name, "before it was created again");
    });
}
