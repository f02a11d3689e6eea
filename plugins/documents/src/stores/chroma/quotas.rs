//! The quotas that Chroma Cloud publishes. A self-hosted server has none, and an account's can be raised.

use ferrule_sdk::prelude::*;
use sha2::{Digest, Sha256};

use crate::settings::{METADATA, STRATEGY, TEMPLATE};
use crate::store::{Document, Metadata};

/// The most records in one read or write.
pub const RECORDS: usize = 300;
pub const ID_BYTES: usize = 128;
const DOCUMENT_BYTES: usize = 16_384;
const VALUE_BYTES: usize = 4096;
const KEY_BYTES: usize = 36;
const KEYS: usize = 32;
/// This leaves room for a note's other keys.
const NOTE_PIECES: usize = KEYS - 4;

/// Splits text into at most `most` pieces, of which only the last can be too large for a metadata value.
fn pieces(mut text: &str, most: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    while text.len() > VALUE_BYTES && pieces.len() + 1 < most {
        let (piece, rest) = text.split_at(text.floor_char_boundary(VALUE_BYTES));
        pieces.push(piece);
        text = rest;
    }
    pieces.push(text);
    pieces
}

/// The key of a note's piece, counted from 0.
pub fn note_key(index: usize) -> String {
    if index == 0 { "note".into() } else { format!("note#{}", index + 1) }
}

pub fn note_pieces(note: &str) -> Vec<&str> {
    pieces(note, NOTE_PIECES)
}

/// The id under which the ledger keeps a document's note.
pub fn note_id(id: &str) -> String {
    if id.len() <= ID_BYTES { id.into() } else { format!("hash {}", hex::encode(Sha256::digest(id))) }
}

fn long_text(value: &Json) -> Option<&str> {
    value.as_str().filter(|text| text.len() > VALUE_BYTES)
}

pub fn has_long_text(document: &Document) -> bool {
    document.metadata.values().any(|value| long_text(value).is_some())
}

/// Each text that is too long for one value becomes `name#1`, `name#2` and so on.
pub fn split_long_texts(metadata: &Metadata) -> Result<Metadata> {
    let mut split = Metadata::new();
    for (name, value) in metadata {
        let Some(text) = long_text(value) else {
            split.insert(name.clone(), value.clone());
            continue;
        };
        for (number, piece) in (1..).zip(pieces(text, usize::MAX)) {
            let key = format!("{name}#{number}");
            if metadata.contains_key(&key) {
                return Err(Error::bad_record(format!(
                    "a piece of '{name}' would replace '{key}'. Leave one out of {METADATA}"
                )));
            }
            split.insert(key, piece.into());
        }
    }
    Ok(split)
}

/// Describes the quota that a refused document exceeds, with its remedy.
pub fn exceeded(id: &str, content: &str, metadata: &Metadata) -> Option<String> {
    if id.len() > ID_BYTES {
        Some(format!("Chroma Cloud takes {ID_BYTES} bytes in an id. Set {STRATEGY}=composite"))
    } else if content.len() > DOCUMENT_BYTES {
        Some(format!("Chroma Cloud takes {DOCUMENT_BYTES} bytes in a document. Use fewer fields in {TEMPLATE}"))
    } else if let Some(name) = metadata.keys().find(|name| name.len() > KEY_BYTES) {
        Some(format!("Chroma Cloud takes {KEY_BYTES} bytes in a name such as '{name}'. Leave it out of {METADATA}"))
    } else if metadata.len() > KEYS {
        Some(format!("Chroma Cloud takes {KEYS} metadata keys. Name fewer in {METADATA}"))
    } else {
        None
    }
}
