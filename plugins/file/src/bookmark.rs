//! A position in a file, with the fingerprints that tell that file from another.

use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::files::File;
use ferrule_sdk::prelude::*;

use crate::lines::{CONTEXT, Lines};

const CONTEXT_KEY: &str = "fingerprint";
const HEAD_KEY: &str = "head";

/// A fingerprint is a checksum, so that none of the user's data is stored.
type Fingerprint = [u8; 4];

fn fingerprint(bytes: &[u8]) -> Fingerprint {
    crc32fast::hash(bytes).to_be_bytes()
}

#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    pub position: u64,
    /// The fingerprint of the bytes before the position. An offset that the operator has set has none.
    context: Option<Fingerprint>,
    /// The fingerprint of the file's first bytes. Version 0.1 stored none.
    head: Option<Fingerprint>,
}

impl Bookmark {
    pub fn stored(position: u64, stored: &ferrule_sdk::Position) -> Self {
        let read = |key: &str| stored.state.get(key).filter(|_| !stored.stale)?[..].try_into().ok();
        Self { position, context: read(CONTEXT_KEY), head: read(HEAD_KEY) }
    }

    pub fn of(lines: &Lines) -> Self {
        Self {
            position: lines.position(),
            context: Some(fingerprint(lines.context())),
            head: Some(fingerprint(lines.head())),
        }
    }

    /// Puts the state that `stored` reads.
    pub fn store(lines: &Lines, checkpoint: NewCheckpoint<'_>) {
        checkpoint.put(CONTEXT_KEY, fingerprint(lines.context())).put(HEAD_KEY, fingerprint(lines.head()));
    }

    /// Without a fingerprint, any file that is long enough would pass for the bookmarked one.
    pub fn has_identity(&self) -> bool {
        self.context.is_some()
    }

    /// Returns the lines from here on, if this is the bookmarked file.
    pub fn resume_in(&self, file: &File) -> Result<Option<Lines>> {
        let len = self.position.min(CONTEXT as u64);
        let head = file.read(0, len as u32)?;
        let context = file.read(self.position - len, len as u32)?;
        let agrees = |expected: Option<Fingerprint>, bytes: &[u8]| {
            bytes.len() as u64 == len && expected.is_none_or(|expected| expected == fingerprint(bytes))
        };
        let is_same = agrees(self.head, &head) && agrees(self.context, &context);
        Ok(is_same.then(|| Lines::resume(self.position, head, context)))
    }
}
