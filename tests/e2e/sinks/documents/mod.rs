//! The document sink, on real pgvector and Chroma.

mod quotas;
mod records;
mod search;
mod topic_changes;

use std::collections::BTreeMap;

use crate::support::databases::*;
use crate::support::*;

/// A collection that no other test uses.
pub struct Shelf {
    /// The collection is named after this database, and with pgvector is also stored in it.
    db: Schema<'static>,
    is_chroma: bool,
}

impl Shelf {
    pub fn pgvector() -> Self {
        Self { db: Schema::shared(Engine::Postgres, ""), is_chroma: false }
    }

    fn chroma() -> Self {
        Self { is_chroma: true, ..Self::pgvector() }
    }

    pub fn settings(&self, embedder: &Embedder) -> Value {
        let store = match self.is_chroma {
            true => json!({ "type": "chroma", "url": format!("http://127.0.0.1:{}", Chroma::shared().rest.port) }),
            false => json!({
                "type": "pgvector", "url": self.db.server.url(&self.db.name).replace("jdbc:", ""),
                "username": Database::USER, "password": Database::PASSWORD,
            }),
        };
        let rest = json!({
            "connector.class": "ferrule.DocumentSinkConnector", "store.collection": self.db.name,
            "embedding.url": embedder.url, "embedding.model": Embedder::MODEL, "embedding.api.key": Embedder::KEY,
        });
        merged(prefixed("store.", store), rest)
    }

    fn chroma_items(name: &str) -> (Value, Value) {
        let rest = &Chroma::shared().rest;
        let all = Chroma::COLLECTIONS;
        let id = rest.send("GET", &format!("{all}/{name}"), NONE).body["id"].take();
        let path = format!("{all}/{}/get", id.as_str().unwrap_or("none"));
        (id, rest.send("POST", &path, json!({ "include": ["documents", "metadatas"] })).body)
    }

    /// Returns each document's metadata and `content`, by id.
    fn documents(&self) -> BTreeMap<String, Value> {
        let query = "SELECT json_build_object('ids', json_agg(id), 'documents', json_agg(document), 'metadatas', json_agg(cmetadata)) \
                     FROM langchain_pg_embedding";
        let items = match self.is_chroma {
            true => Self::chroma_items(&self.db.name).1,
            false => parsed(&self.db.server.try_sql(&self.db.name, query).unwrap_or("{}".into()).into()),
        };
        let document = |at: usize| merged(items["metadatas"][at].clone(), json!({ "content": items["documents"][at] }));
        let ids = items["ids"].as_array().into_iter().flatten().enumerate();
        ids.map(|(at, id)| (id.as_str().unwrap().into(), document(at))).collect()
    }

    /// Returns the documents and the ledger as text.
    fn everything(&self) -> String {
        let ledger = match self.is_chroma {
            true => {
                Self::chroma_items(&format!("ferrule-ledger-{}", Self::chroma_items(&self.db.name).0.as_str().unwrap()))
                    .1
            }
            false => self.db.sql("SELECT * FROM ferrule_document_ledger").into(),
        };
        assert!(ledger.to_string().contains("origin"), "{ledger}");
        json!([self.documents(), ledger]).to_string()
    }

    /// `expected` looks like `1=lamp 2=(desk)`, where the desk is marked as deleted.
    #[track_caller]
    fn await_contents(&self, expected: &str) {
        let show = |(id, document): (String, Value)| {
            let key = id.split_once(':').unwrap().1;
            let content = document["content"].as_str().unwrap();
            if document["_is_deleted"] == true { format!("{key}=({content})") } else { format!("{key}={content}") }
        };
        wait_eq(|| Vec::from_iter(self.documents().into_iter().map(show)).join(" "), expected);
    }
}

/// Makes a test for each store out of each `fn(Shelf)`.
macro_rules! on_stores {
    ($($test:ident),* $(,)?) => {
        mod in_pgvector {
            $(#[test] fn $test() { super::$test(super::Shelf::pgvector()) })*
        }
        mod in_chroma {
            $(#[test] fn $test() { super::$test(super::Shelf::chroma()) })*
        }
    };
}
use on_stores;
