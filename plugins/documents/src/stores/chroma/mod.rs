//! Chroma, by version 2 of its HTTP API. The ledger is a second collection, named after the first one's id.

mod quotas;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_http::{self as web, LOG_ANSWERS};
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::settings::{COLLECTION, DATABASE, PASSWORD, STORE_URL, TENANT, TOKEN, USER};
use crate::store::{Document, Entries, Metadata, Note, PAGE_SIZE, Store, Write, wrong_dimension};

const TIMEOUT: Duration = Duration::from_secs(30);

/// What is done with a metadata text that is over Chroma Cloud's quota.
#[derive(Clone, Copy)]
enum LongTexts {
    Whole,
    Split,
}

pub struct Chroma {
    url: String,
    headers: Vec<(String, String)>,
    name: String,
    /// The collections' paths under `url`. They are empty until the first request.
    documents: String,
    ledger: String,
    logs_answers: bool,
    /// The number of pieces of each note that was read since `begin`.
    note_pieces: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Collection {
    id: String,
}

#[derive(Deserialize)]
struct Items {
    ids: Vec<String>,
    documents: Option<Vec<Option<String>>>,
    metadatas: Option<Vec<Option<Metadata>>>,
}

impl Items {
    fn into_documents(self) -> impl Iterator<Item = (String, Document)> {
        let mut contents = self.documents.into_iter().flatten();
        let mut metadatas = self.metadatas.into_iter().flatten();
        self.ids.into_iter().map(move |id| {
            let content = contents.next().flatten();
            let metadata = metadatas.next().flatten();
            (id, Document { content: content.unwrap_or_default(), metadata: metadata.unwrap_or_default() })
        })
    }
}

/// Returns the update that makes the old metadata the new. Chroma stores no null: it merges an update into the old
/// metadata, and a null removes a key.
fn replace_metadata(old: Option<&Document>, mut new: Metadata) -> Metadata {
    new.retain(|_, value| !value.is_null());
    for key in old.iter().flat_map(|old| old.metadata.keys()) {
        new.entry(key).or_insert(Json::Null);
    }
    new
}

fn check_name(name: &str) -> Result<(), Problem> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    let has_only_legal = name.chars().all(|letter| is_plain(letter) || "._-".contains(letter));
    if (3..=512).contains(&name.len()) && has_only_legal && name.starts_with(is_plain) && name.ends_with(is_plain) {
        return Ok(());
    }
    let rule = "Chroma takes 3 to 512 letters, digits, '.', '_' and '-', with a letter or digit at each end";
    Err(Problem::invalid(COLLECTION, name, rule))
}

impl Chroma {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let url = config.given(STORE_URL).unwrap_or_default();
        let name = config.given(COLLECTION).unwrap_or_default();
        web::check_url(STORE_URL, url)?;
        check_name(name)?;
        if config.given(PASSWORD).is_some() && config.given(USER).is_none() {
            return Err(Problem::new(PASSWORD, format!("{PASSWORD} needs {USER}. For an API key, set {TOKEN}")));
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
            logs_answers: config.is_on(LOG_ANSWERS),
            note_pieces: BTreeMap::new(),
        })
    }

    fn request<T: DeserializeOwned>(&self, collection: &str, path: &str, body: Json) -> Result<T> {
        let response = web::send_json(&format!("{}{collection}{path}", self.url), &self.headers, &body, TIMEOUT)?;
        // A request that opens a collection holds no row.
        let may_quote = self.logs_answers || collection.is_empty();
        let message = || web::status_and_message(&response, &[]);
        let cause = || format!("Chroma answers {}", if may_quote { message() } else { web::status_only(&response) });
        match response.status {
            200..300 => serde_json::from_slice(&response.body)
                .map_err(|_| Error::bad_config(format!("the answer is not Chroma's. Check {STORE_URL}"))),
            status if web::is_retriable(status) => Err(Error::retriable(cause())),
            400 if message().contains("expecting embedding with dimension") => Err(wrong_dimension()),
            status if web::is_bad_body(status) && !collection.is_empty() => Err(Error::bad_record(cause())),
            404 if !collection.is_empty() => {
                Err(Error::fatal(format!("{}. To fill a new collection, reset the offsets and restart", cause())))
            }
            _ => Err(Error::bad_config(format!("{}. Check the store.* settings", cause()))),
        }
    }

    fn get(&self, collection: &str, ids: &[String]) -> Result<Vec<(String, Document)>> {
        let (short, long): (Vec<_>, Vec<_>) = ids.iter().partition(|id| id.len() <= quotas::ID_BYTES);
        let request = |ids| {
            self.request::<Items>(collection, "/get", json!({ "ids": ids, "include": ["documents", "metadatas"] }))
        };
        let mut items = Vec::new();
        for ids in short.chunks(quotas::RECORDS) {
            items.extend(request(ids)?.into_documents());
        }
        for ids in long.chunks(quotas::RECORDS) {
            match request(ids) {
                // A server that refuses such ids holds none.
                Err(error) if error.kind == ErrorKind::BadRecord => {}
                found => items.extend(found?.into_documents()),
            }
        }
        Ok(items)
    }

    /// Each row has a value for each of the request's members.
    fn send_rows<const N: usize>(
        &self,
        collection: &str,
        path: &str,
        members: [&str; N],
        rows: &[[Json; N]],
    ) -> Result<()> {
        for rows in rows.chunks(quotas::RECORDS) {
            let column = |at: usize| Json::from_iter(rows.iter().map(|row| row[at].clone()));
            let body = members.iter().enumerate().map(|(at, name)| (*name, column(at))).collect();
            self.request::<serde::de::IgnoredAny>(collection, path, body)?;
        }
        Ok(())
    }

    fn write_documents(&self, writes: &[Write<'_>], long_texts: LongTexts) -> Result<()> {
        let mut embedded = Vec::new();
        let mut updated = Vec::new();
        let mut remedy = None;
        for write in writes.iter().filter(|write| write.vector.is_some() || write.changes_only_metadata()) {
            let Some(new) = &write.new.document else { continue };
            let metadata = match long_texts {
                LongTexts::Whole => new.metadata.clone(),
                LongTexts::Split => quotas::split_long_texts(&new.metadata)?,
            };
            let metadata = replace_metadata(write.old, metadata);
            remedy = remedy.or_else(|| quotas::exceeded(write.id, &new.content, &metadata));
            match write.vector {
                Some(vector) => embedded.push([write.id.into(), json!(vector), json!(new.content), metadata.into()]),
                None => updated.push([write.id.into(), metadata.into()]),
            }
        }
        let written = self
            .send_rows(&self.documents, "/upsert", ["ids", "embeddings", "documents", "metadatas"], &embedded)
            .and_then(|()| self.send_rows(&self.documents, "/update", ["ids", "metadatas"], &updated));
        written.map_err(|error| match remedy {
            Some(remedy) if error.kind == ErrorKind::BadRecord => Error::bad_record(format!("{error}. {remedy}")),
            _ => error,
        })
    }

    fn note_row(&self, Write { id, new, .. }: &Write<'_>) -> [Json; 3] {
        let text = new.note.to_text();
        let pieces = quotas::note_pieces(&text);
        let mut metadata = json!({ "table": new.note.table });
        // The pieces that are no longer needed are removed with nulls.
        for index in 0..pieces.len().max(self.note_pieces.get(*id).copied().unwrap_or_default()) {
            metadata[quotas::note_key(index)] = pieces.get(index).copied().into();
        }
        let note_id = quotas::note_id(id);
        if note_id != *id {
            metadata["id"] = (*id).into();
        }
        // Every item needs a vector. Each gets a different one, since an index of equal ones is slow.
        [note_id.into(), json!(Sha256::digest(id)[..3]), metadata]
    }
}

/// The id that a note of the ledger is about.
fn document_id(note_id: String, note: &Document) -> String {
    note.metadata.get("id").and_then(Json::as_str).map_or(note_id, Into::into)
}

impl Store for Chroma {
    fn begin(&mut self) -> Result<()> {
        self.note_pieces.clear();
        if self.ledger.is_empty() {
            let open = |name: &str, space: &str| {
                self.request::<Collection>(
                    "",
                    "",
                    json!({ "name": name, "get_or_create": true, "metadata": { "hnsw:space": space } }),
                )
            };
            let own = open(&self.name, "cosine")?.id;
            let ledger = open(&format!("ferrule-ledger-{own}"), "l2")?.id;
            self.documents = format!("/{own}");
            self.ledger = format!("/{ledger}");
        }
        Ok(())
    }

    fn read(&mut self, ids: &[String]) -> Result<Entries> {
        let mut entries = Entries::new();
        for (id, document) in self.get(&self.documents, ids)? {
            entries.entry(id).or_default().document = Some(document);
        }
        // Version 0.1 kept a long id's note under that id. One under its hash is newer, and so is read last.
        let long = Vec::from_iter(ids.iter().filter(|id| id.len() > quotas::ID_BYTES).cloned());
        let mut notes = self.get(&self.ledger, &long)?;
        notes.extend(self.get(&self.ledger, &Vec::from_iter(ids.iter().map(|id| quotas::note_id(id))))?);
        for (note_id, note) in notes {
            let id = document_id(note_id, &note);
            let pieces = Vec::from_iter((0..).map_while(|index| note.metadata.get(&quotas::note_key(index))?.as_str()));
            self.note_pieces.insert(id.clone(), pieces.len());
            entries.entry(id).or_default().note = Note::parse(&pieces.concat())?;
        }
        Ok(entries)
    }

    fn has_documents(&mut self) -> Result<bool> {
        Ok(self.request::<u64>(&self.documents, "/count", Json::Null)? > 0)
    }

    fn commit(&mut self, writes: &[Write<'_>]) -> Result<()> {
        let mut names = writes.iter().flat_map(|write| &write.new.document).flat_map(|new| new.metadata.keys());
        if let Some(name) = names.find(|name| name.starts_with("chroma:")) {
            return Err(Error::bad_record(format!(
                "Chroma keeps the name '{name}' for itself. Leave it out of the metadata"
            )));
        }
        let has_long_text = writes.iter().flat_map(|write| &write.new.document).any(quotas::has_long_text);
        match self.write_documents(writes, LongTexts::Whole) {
            // A text is stored whole wherever the server takes it so.
            Err(error) if has_long_text && error.kind == ErrorKind::BadRecord => {
                self.write_documents(writes, LongTexts::Split)?;
            }
            written => written?,
        }
        let removed = Vec::from_iter(writes.iter().filter(|write| write.is_removal()).map(|write| [write.id.into()]));
        self.send_rows(&self.documents, "/delete", ["ids"], &removed)?;
        let notes = Vec::from_iter(writes.iter().map(|write| self.note_row(write)));
        self.send_rows(&self.ledger, "/upsert", ["ids", "embeddings", "metadatas"], &notes)
    }

    fn next_ids(&mut self, table: &str, cursor: &mut String) -> Result<Vec<String>> {
        // Notes are never removed, and keep their order.
        let offset: usize = cursor.parse().unwrap_or(0);
        let page: Items = self.request(
            &self.ledger,
            "/get",
            json!({ "where": { "table": table }, "offset": offset, "limit": PAGE_SIZE, "include": ["metadatas"] }),
        )?;
        *cursor = (offset + page.ids.len()).to_string();
        Ok(page.into_documents().map(|(note_id, note)| document_id(note_id, &note)).collect())
    }
}
