//! The statements of MongoDB's write commands. A record's names and values never act as operators in them.

use ferrule_lib_bson::{Bson, Document};
use ferrule_sdk::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Insert,
    Update,
    Delete,
}

pub struct Write {
    pub command: Command,
    pub statement: Document,
}

fn check_names(document: &Document) -> Result<()> {
    match document.keys().find(|name| name.starts_with('$')) {
        Some(name) => {
            Err(Error::bad_record(format!("MongoDB would take the field {name:.100} for an operator. Rename it")))
        }
        None => Ok(()),
    }
}

/// Makes the query for a document whose fields have these values.
fn filter(fields: Document) -> Result<Document> {
    check_names(&fields)?;
    if fields.is_empty() {
        return Err(Error::bad_record("the record has no fields to find its document by"));
    }
    Ok(fields.into_iter().map(|(name, value)| (name, Document::of("$eq", value).into())).collect())
}

pub fn by_id(id: Bson) -> Document {
    Document::of("_id", id)
}

impl Write {
    pub fn insert(document: Document) -> Self {
        Self { command: Command::Insert, statement: document }
    }

    /// A missing document is created.
    pub fn replace(fields: Document, document: Document) -> Result<Self> {
        check_names(&document)?;
        Self::upsert(fields, document)
    }

    pub fn upsert(fields: Document, operators: Document) -> Result<Self> {
        let mut write = Self::update(fields, operators)?;
        write.statement.insert("upsert".into(), true.into());
        Ok(write)
    }

    pub fn update(fields: Document, operators: Document) -> Result<Self> {
        Ok(Self { command: Command::Update, statement: Document::of("q", filter(fields)?).with("u", operators) })
    }

    pub fn delete(fields: Document) -> Result<Self> {
        Ok(Self { command: Command::Delete, statement: Document::of("q", filter(fields)?).with("limit", 1) })
    }
}
