//! Chroma, by version 2 of its HTTP API. The ledger is a second collection, named after the first one's id.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_plugin_lib::settings::{Read, text};
use ferrule_plugin_lib::web;
use ferrule_sdk::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::{COLLECTION, Document, Holdings, Note, PAGE, PASSWORD, Store, URL, USER, Write, refusal};

const TOKEN: &str = "store.token";
const TENANT: &str = "store.tenant";
const DATABASE: &str = "store.database";
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn keys() -> Vec<Key> {
    vec![
        Key::new(TOKEN, KeyType::Password, "Chroma's API key or token."),
        text(TENANT, "Chroma's tenant. The default is default_tenant."),
        text(DATABASE, "Chroma's database. The default is default_database."),
    ]
}

pub struct Chroma {
    url: String,
    headers: Vec<(String, String)>,
    name: String,
    /// The collections' paths under `url`. Empty until the first request.
    documents: String,
    ledger: String,
}

#[derive(Deserialize)]
struct Collection {
    id: String,
}

#[derive(Deserialize)]
struct Items {
    ids: Vec<String>,
    documents: Option<Vec<Option<String>>>,
    metadatas: Option<Vec<Option<serde_json::Map<String, Json>>>>,
}

impl Items {
    fn each(self) -> impl Iterator<Item = (String, Document)> {
        let (mut contents, mut metadatas) =
            (self.documents.into_iter().flatten(), self.metadatas.into_iter().flatten());
        self.ids.into_iter().map(move |id| {
            let (content, metadata) = (contents.next().flatten(), metadatas.next().flatten());
            (id, Document { content: content.unwrap_or_default(), metadata: metadata.unwrap_or_default() })
        })
    }
}

/// Chroma merges metadata, and a null removes a key.
fn replacing_metadata(Write { old, new, .. }: &Write<'_>) -> Json {
    let stale = old.iter().flat_map(|old| old.metadata.keys()).map(|key| (key.clone(), Json::Null));
    stale.chain(new.document.iter().flat_map(|new| new.metadata.clone())).collect()
}

impl Chroma {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let (url, name) = (config.given(URL).unwrap_or_default(), config.given(COLLECTION).unwrap_or_default());
        web::check_url(URL, url)?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric();
        let has_only_legal = name.chars().all(|letter| is_plain(letter) || "._-".contains(letter));
        if !((3..=512).contains(&name.len())
            && has_only_legal
            && name.starts_with(is_plain)
            && name.ends_with(is_plain))
        {
            let rule = "Chroma takes 3 to 512 letters, digits, '.', '_' and '-', with a letter or digit at each end";
            return Err(Problem::invalid(COLLECTION, name, rule));
        }
        let basic = |user| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", config.text(PASSWORD).unwrap_or_default())))
        };
        let login = config.given(USER).map(basic).or(config.given(TOKEN).map(|token| format!("Bearer {token}")));
        let headers = [("authorization", login), ("x-chroma-token", config.given(TOKEN).map(Into::into))];
        let [tenant, database] = [(TENANT, "default_tenant"), (DATABASE, "default_database")]
            .map(|(key, default)| utf8_percent_encode(config.given(key).unwrap_or(default), NON_ALPHANUMERIC));
        Ok(Self {
            url: format!(
                "{}/api/v2/tenants/{tenant}/databases/{database}/collections",
                url.trim_end_matches('/').trim_end_matches("/api/v2")
            ),
            headers: headers.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
            name: name.into(),
            documents: String::new(),
            ledger: String::new(),
        })
    }

    fn ask<T: DeserializeOwned>(&self, collection: &str, verb: &str, body: Json) -> Result<T> {
        let response = web::send(&format!("{}{collection}{verb}", self.url), &self.headers, &body, TIMEOUT)?;
        let complaint = || format!("Chroma answers {}", web::complaint(&response));
        match response.status {
            200..300 => serde_json::from_slice(&response.body)
                .map_err(|_| Error::bad_config(format!("the answer is not Chroma's. Check {URL}"))),
            status if web::may_pass(status) => Err(Error::retriable(complaint())),
            status if web::blames_the_body(status) && !collection.is_empty() => Err(refusal(complaint())),
            404 if !collection.is_empty() => {
                Err(Error::fatal(format!("{}. To fill a new collection, reset the offsets and restart", complaint())))
            }
            _ => Err(Error::bad_config(format!("{}. Check the store.* settings", complaint()))),
        }
    }

    /// Sends nothing if there are no writes.
    fn change<'a>(
        &self,
        (collection, verb): (&str, &str),
        writes: impl Iterator<Item = &'a Write<'a>>,
        columns: &[Column],
    ) -> Result<()> {
        let writes = Vec::from_iter(writes);
        let mut body = json!({ "ids": Json::from_iter(writes.iter().map(|write| write.id)) });
        for (name, value) in columns {
            body[name] = writes.iter().map(|write| value(write)).collect();
        }
        if writes.is_empty() { Ok(()) } else { self.ask::<serde::de::IgnoredAny>(collection, verb, body).map(drop) }
    }
}

/// A member of a request, with one value for each write.
type Column = (&'static str, fn(&Write<'_>) -> Json);

const METADATA: Column = ("metadatas", replacing_metadata);
const DOCUMENT: [Column; 3] = [
    ("embeddings", |write| json!(write.vector)),
    ("documents", |write| json!(write.new.document.as_ref().map(|new| &new.content))),
    METADATA,
];
const NOTE: [Column; 2] = [
    // Every item needs a vector, and an index of equal ones is slow.
    ("embeddings", |write| json!(Sha256::digest(write.id)[..3])),
    ("metadatas", |write| json!({ "table": write.new.note.table, "note": write.new.note.to_text() })),
];

impl Store for Chroma {
    fn begin(&mut self) -> Result<()> {
        if self.ledger.is_empty() {
            let open = |name: &str, space: &str| {
                self.ask::<Collection>(
                    "",
                    "",
                    json!({ "name": name, "get_or_create": true, "metadata": { "hnsw:space": space } }),
                )
            };
            let own = open(&self.name, "cosine")?.id;
            let ledger = open(&format!("ferrule-ledger-{own}"), "l2")?.id;
            (self.documents, self.ledger) = (format!("/{own}"), format!("/{ledger}"));
        }
        Ok(())
    }

    fn read(&mut self, ids: &[String]) -> Result<Holdings> {
        let get = |collection| {
            self.ask::<Items>(collection, "/get", json!({ "ids": ids, "include": ["documents", "metadatas"] }))
        };
        let mut held = Holdings::new();
        for (id, document) in get(&self.documents)?.each() {
            held.entry(id).or_default().document = Some(document);
        }
        for (id, Document { metadata, .. }) in get(&self.ledger)?.each() {
            held.entry(id).or_default().note =
                Note::parse(metadata.get("note").and_then(Json::as_str).unwrap_or_default())?;
        }
        Ok(held)
    }

    fn has_documents(&mut self) -> Result<bool> {
        Ok(self.ask::<u64>(&self.documents, "/count", Json::Null)? > 0)
    }

    fn commit(&mut self, writes: &[Write<'_>]) -> Result<()> {
        let names = writes.iter().flat_map(|write| &write.new.document).flat_map(|new| new.metadata.keys());
        if let Some(name) = names.into_iter().find(|name| name.starts_with("chroma:")) {
            return Err(Error::bad_record(format!(
                "Chroma keeps the name '{name}' for itself. Leave it out of the metadata"
            )));
        }
        self.change((&self.documents, "/upsert"), writes.iter().filter(|write| write.vector.is_some()), &DOCUMENT)?;
        self.change((&self.documents, "/update"), writes.iter().filter(|write| write.is_amendment()), &[METADATA])?;
        self.change((&self.documents, "/delete"), writes.iter().filter(|write| write.is_removal()), &[])?;
        self.change((&self.ledger, "/upsert"), writes.iter(), &NOTE)
    }

    fn next_ids(&mut self, table: &str, cursor: &mut String) -> Result<Vec<String>> {
        // Notes are never removed, and keep their order.
        let offset: usize = cursor.parse().unwrap_or(0);
        let page: Items = self.ask(
            &self.ledger,
            "/get",
            json!({ "where": { "table": table }, "offset": offset, "limit": PAGE, "include": [] }),
        )?;
        *cursor = (offset + page.ids.len()).to_string();
        Ok(page.ids)
    }
}
