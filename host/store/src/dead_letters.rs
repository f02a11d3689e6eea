//! What is known about a connector's dead letters besides their topic: causes, and how far they were replayed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Result, Store};

/// Notes are kept for this many offsets at the end of a partition.
pub const NOTED_OFFSETS: i64 = 100_000;

/// What the context headers of a dead letter say, or would.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub topic: String,
    /// A source's record has neither.
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub task: u32,
    pub stage: String,
    pub class: String,
    pub message: String,
}

/// The cause of a dead letter that has no context headers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    /// Of the letter, in its own topic.
    pub offset: i64,
    /// Of its key and value, since a topic that was made anew uses the same offsets again.
    pub checksum: u32,
    pub cause: Cause,
}

#[derive(Serialize, Deserialize)]
struct Replayed {
    next_offset: i64,
}

/// One partition of one connector's dead-letter topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mailbox {
    pub connector: String,
    pub topic: String,
    pub partition: i32,
}

impl Mailbox {
    fn key(&self, table: Table) -> Vec<u8> {
        table.key(&[&self.connector, &self.topic, &self.partition.to_string()])
    }

    fn note_key(&self, offset: i64) -> Vec<u8> {
        [&self.key(Table::Notes)[..], &offset.max(0).to_be_bytes()].concat()
    }

    fn mark(&self, next_offset: i64, db: &mut Transaction<'_>) -> Result<()> {
        db.put(self.key(Table::Replays), &Replayed { next_offset })
    }
}

impl Store {
    /// Call for all new letters, the first of which is at `first`. Returns how many old notes had to go.
    pub async fn add_dead_letters(&self, mailbox: Mailbox, first: i64, notes: Vec<Note>) -> Result<usize> {
        let job = move |db: &mut Transaction<'_>| {
            // A letter before the mark shows that the topic was made anew.
            if db.get::<Replayed>(&mailbox.key(Table::Replays))?.is_some_and(|mark| mark.next_offset > first) {
                mailbox.mark(0, db)?;
            }
            let old = db.range::<Note>(mailbox.note_key(0)..mailbox.note_key(first - NOTED_OFFSETS))?;
            old.iter().for_each(|note| db.delete(mailbox.note_key(note.offset)));
            notes.iter().try_for_each(|note| db.put(mailbox.note_key(note.offset), note))?;
            Ok(old.len())
        };
        self.engine.run(job).await
    }

    pub async fn notes(&self, mailbox: &Mailbox, offsets: std::ops::Range<i64>) -> Result<BTreeMap<i64, Note>> {
        let keys = mailbox.note_key(offsets.start)..mailbox.note_key(offsets.end);
        let notes = self.engine.run(move |db| db.range::<Note>(keys)).await?;
        Ok(notes.into_iter().map(|note| (note.offset, note)).collect())
    }

    /// The offset before which every letter was replayed.
    pub async fn replayed(&self, mailbox: &Mailbox) -> Result<i64> {
        let key = mailbox.key(Table::Replays);
        Ok(self.engine.run(move |db| db.get::<Replayed>(&key)).await?.map_or(0, |mark| mark.next_offset))
    }

    pub async fn mark_replayed(&self, mailbox: Mailbox, next_offset: i64) -> Result<()> {
        self.engine.run(move |db| mailbox.mark(next_offset, db)).await
    }
}
