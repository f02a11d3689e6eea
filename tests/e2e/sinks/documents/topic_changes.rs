//! Two topics whose names end in the same schema and table.

use super::records::row;
use super::*;

on_stores!(two_topics_never_share_a_document);

struct Regions {
    name: String,
    worker: Worker,
}

impl Regions {
    fn new(shelf: &Shelf) -> Self {
        let kafka = Kafka::shared();
        let regions =
            Self { name: shelf.db.name.clone(), worker: ferrule(&[("bootstrap.servers", &kafka.address)]).started() };
        let topics = ["eu", "us"].map(|region| regions.topic(region));
        topics.iter().for_each(|topic| kafka.create_topic(topic, 1));
        let own = json!({ "topics": topics.join(","), "content.template": "$name" });
        regions
            .worker
            .create(&regions.name, merged(merged(shelf.settings(Embedder::shared()), json_converters(false)), own));
        regions
    }

    fn topic(&self, region: &str) -> String {
        format!("{}-{region}.s.t", self.name)
    }

    fn send(&self, region: &str, records: &[(Value, Value)]) {
        Kafka::shared().produce(&self.topic(region), 0, records);
    }

    #[track_caller]
    fn await_documents(&self, shelf: &Shelf, expected: &str) {
        let show = |(id, document): (String, Value)| {
            format!("{}={}", id.replace(&format!("{}-", self.name), ""), document["content"].as_str().unwrap())
        };
        wait_eq(|| Vec::from_iter(shelf.documents().into_iter().map(show)).join(" "), expected);
    }
}

fn truncate() -> (Value, Value) {
    (NONE, json!({ "op": "t", "source": { "ts_ms": 1000 } }))
}

fn two_topics_never_share_a_document(shelf: Shelf) {
    let mut regions = Regions::new(&shelf);
    regions.send("eu", &[row(1, "a")]);
    regions.await_documents(&shelf, "s.t:1=a");
    regions.worker.terminate();
    regions.worker.start();
    regions.send("us", &[row(1, "b"), row(2, "c"), (json!({ "id": 1 }), NONE), row(1, "d")]);
    regions.await_documents(&shelf, "@us.s.t:1=d @us.s.t:2=c s.t:1=a");
    regions.send("eu", &[truncate(), row(2, "e")]);
    regions.await_documents(&shelf, "@us.s.t:1=d @us.s.t:2=c s.t:2=e");
    regions.send("us", &[truncate()]);
    regions.await_documents(&shelf, "s.t:2=e");
}

#[test]
fn documents_that_version_0_1_stored_for_both_topics_keep_their_ids() {
    let shelf = Shelf::pgvector();
    let regions = Regions::new(&shelf);
    regions.send("eu", &[row(1, "a")]);
    regions.await_documents(&shelf, "s.t:1=a");
    regions.send("us", &[row(2, "b"), row(3, "c")]);
    regions.await_documents(&shelf, "@us.s.t:2=b @us.s.t:3=c s.t:1=a");

    // Release 0.1 gave every topic the short ids, and its ledger had neither an owner nor a topic's id.
    stop(&regions.worker, &regions.name);
    shelf.db.sql(
        "DELETE FROM ferrule_document_ledger WHERE id = 'owner s.t'; \
         UPDATE langchain_pg_embedding SET id = 's.t:' || split_part(id, ':', 2); \
         UPDATE ferrule_document_ledger SET id = 's.t:' || split_part(id, ':', 2), source_table = 's.t', \
         note = ((note::jsonb - 'topic' #- '{origin,topic_id}') || '{\"table\": \"s.t\"}')::text WHERE id LIKE '%:%'",
    );
    regions.worker.order(&regions.name, "resume");
    regions.send("us", &[row(1, "d"), row(2, "e"), row(4, "f")]);
    regions.await_documents(&shelf, "@us.s.t:1=d @us.s.t:4=f s.t:1=a s.t:2=e s.t:3=c");
    regions.send("eu", &[row(1, "g"), row(3, "h"), row(5, "i")]);
    regions.await_documents(&shelf, "@eu.s.t:3=h @us.s.t:1=d @us.s.t:4=f s.t:1=g s.t:2=e s.t:3=c s.t:5=i");
    regions.send("us", &[truncate()]);
    regions.await_documents(&shelf, "@eu.s.t:3=h s.t:1=g s.t:5=i");
}
