//! What a vector store holds: a collection of documents, and beside it a ledger with the sink's note on each id.

use std::collections::BTreeMap;

use ferrule_lib_events::Moment;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::settings::COLLECTION;

const FORMAT: u32 = 1;
/// The most ids that `next_ids` returns. Chroma Cloud allows no more.
pub const PAGE_SIZE: usize = 300;

/// A bad-record error says that the store will not take one of the writes. Any error ends the transaction.
pub trait Store {
    /// Locks other writers out of the collection until `commit`, if the store can.
    fn begin(&mut self) -> Result<()>;

    /// Leaves out the ids that have neither a document nor a note.
    fn read(&mut self, ids: &[String]) -> Result<Entries>;

    fn has_documents(&mut self) -> Result<bool>;

    /// Each document is replaced in one step, and no later than its note.
    fn commit(&mut self, writes: &[Write<'_>]) -> Result<()>;

    /// Returns a page of the ids whose notes name this table. The last page is empty, and so is the first `cursor`.
    fn next_ids(&mut self, table: &str, cursor: &mut String) -> Result<Vec<String>>;
}

pub type Metadata = serde_json::Map<String, Json>;

#[derive(Clone, PartialEq)]
pub struct Document {
    pub content: String,
    pub metadata: Metadata,
}

impl Document {
    /// Adds the metadata that names the last change.
    pub fn set_last_change(&mut self, op: &str, ts_ms: Option<i64>) {
        self.metadata.insert("_op".into(), op.into());
        self.metadata.extend(ts_ms.map(|ms| ("_ts_ms".into(), ms.into())));
    }
}

/// Where a record was read, and when its change was made.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub topic: String,
    /// Tells the topic from an earlier one of its name. Version 0.1 stored none, and some brokers give none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub moment: Moment,
}

impl Origin {
    /// Whether the two offsets can be compared.
    pub fn has_same_partition(&self, other: &Self) -> bool {
        let is_created_again =
            self.topic_id.as_ref().zip(other.topic_id.as_ref()).is_some_and(|(own, other)| own != other);
        self.topic == other.topic && self.partition == other.partition && !is_created_again
    }

    /// The timestamps must agree, since a note may lack the identity of a topic that was created again.
    pub fn is_before(&self, other: &Self) -> bool {
        self.has_same_partition(other) && self.offset < other.offset && self.timestamp <= other.timestamp
    }

    pub fn is_removed_by(&self, truncate: &Self) -> bool {
        if self.has_same_partition(truncate) && self.offset > truncate.offset {
            return false;
        }
        // A plain row does not say when it was changed.
        let has_moment = self.moment != Moment::default();
        self.is_before(truncate) || (has_moment && self.moment.is_before(truncate.moment))
    }
}

/// What the ledger has for an id. It outlasts the document, so that no older record brings that back.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub table: String,
    /// The topic after transforms. Version 0.1 stored none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub topic: String,
    /// The origin of the last change that was applied.
    pub origin: Origin,
    /// Whether the row exists in its table.
    pub is_live: bool,
    /// The row's texts, for an update that has only a placeholder for one.
    pub values: BTreeMap<String, String>,
}

impl Note {
    pub fn to_text(&self) -> String {
        let mut note = json!(self);
        note["format"] = FORMAT.into();
        note.to_string()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let note = text.parse::<Json>().ok().filter(|note| note["format"] == FORMAT);
        let unknown = || {
            Error::fatal("the store's ledger is damaged, or from a newer release. Run that, or name another collection")
        };
        note.and_then(|note| serde_json::from_value(note).ok()).ok_or_else(unknown)
    }
}

/// All that the store has under one id.
#[derive(Clone, Default, PartialEq)]
pub struct Entry {
    pub document: Option<Document>,
    pub note: Note,
}

impl Entry {
    pub fn remove_document(&mut self) {
        self.document = None;
        self.note.is_live = false;
    }

    /// Marks the document as deleted. It keeps its content, whatever the delete says of its row.
    pub fn mark_deleted(&mut self, op: &str, ts_ms: Option<i64>) {
        if let Some(document) = &mut self.document {
            let earlier_mark = document.metadata.insert("_is_deleted".into(), true.into());
            if earlier_mark != Some(true.into()) {
                document.set_last_change(op, ts_ms);
            }
        }
        self.note.is_live = false;
    }
}

/// Entries by their ids.
pub type Entries = BTreeMap<String, Entry>;

pub struct Write<'a> {
    pub id: &'a str,
    pub old: Option<&'a Document>,
    pub new: &'a Entry,
    /// There is a vector only if the content is new.
    pub vector: Option<&'a [f32]>,
}

impl Write<'_> {
    pub fn changes_only_metadata(&self) -> bool {
        self.vector.is_none() && self.new.document.as_ref().is_some_and(|new| self.old != Some(new))
    }

    pub fn is_removal(&self) -> bool {
        self.old.is_some() && self.new.document.is_none()
    }
}

/// The error for a vector of the wrong length. It is no bad record, since every other vector would be refused too.
pub fn wrong_dimension() -> Error {
    Error::bad_config(format!(
        "the store holds vectors of another dimension, so it was made for another model. Name another {COLLECTION} or database"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_of_the_first_format_reads_back() {
        let sample = r#"{"table":"s.t","origin":{"topic":"p.s.t","partition":1,"offset":2,"timestamp":3,"moment":{"t":4,"l":5}},"is_live":true,"values":{"a":"b"},"format":1}"#;
        let note = Note::parse(sample).unwrap();
        assert_eq!((note.origin.offset, note.origin.moment.place, note.to_text().as_str()), (2, 5, sample));
        assert!(Note::parse(&sample.replace("\"format\":1", "\"format\":2")).is_err());
    }

    #[test]
    fn offsets_are_compared_only_within_one_life_of_a_topic() {
        let at =
            |topic_id: Option<&str>, offset| Origin { topic_id: topic_id.map(Into::into), offset, ..Origin::default() };
        assert!(at(Some("old"), 0).is_before(&at(Some("old"), 5)));
        assert!(at(Some("old"), 0).is_before(&at(None, 5)));
        assert!(!at(Some("new"), 0).is_before(&at(Some("old"), 5)));
        assert!(!at(Some("new"), 0).is_removed_by(&at(Some("old"), 5)));
    }
}
