//! What is known about a connector's dead letters besides their topic: causes, and which were replayed or discarded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::handled_letters::HandledLetters;
use crate::table::{Table, Transaction};
use crate::{Result, Store};

/// Notes are kept for this many offsets at the end of a partition.
pub const NOTED_OFFSETS: i64 = 100_000;

/// The facts that a dead letter's context headers hold, if those are enabled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub topic: String,
    /// A source's record has no partition and no offset.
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
    /// This is the offset in the dead-letter topic.
    pub offset: i64,
    /// The checksum covers the key and value, since a topic that is created again uses the same offsets again.
    pub checksum: u32,
    pub cause: Cause,
}

/// One partition of one connector's dead-letter topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeadLetterPartition {
    pub connector: String,
    pub topic: String,
    pub partition: i32,
}

impl DeadLetterPartition {
    fn key(&self, table: Table) -> Vec<u8> {
        table.key(&[&self.connector, &self.topic, &self.partition.to_string()])
    }

    fn note_key(&self, offset: i64) -> Vec<u8> {
        [&self.key(Table::Notes)[..], &offset.max(0).to_be_bytes()].concat()
    }
}

impl Store {
    /// Call this for all new dead letters, the first of which is at `first`. Returns how many old notes were removed.
    pub async fn add_dead_letters(&self, dlq: DeadLetterPartition, first: i64, notes: Vec<Note>) -> Result<usize> {
        let job = move |db: &mut Transaction<'_>| {
            if db.get::<HandledLetters>(&dlq.key(Table::Replays))?.is_some_and(|handled| handled.reaches(first)) {
                db.delete(dlq.key(Table::Replays));
            }
            let old = db.range::<Note>(dlq.note_key(0)..dlq.note_key(first - NOTED_OFFSETS))?;
            old.iter().for_each(|note| db.delete(dlq.note_key(note.offset)));
            notes.iter().try_for_each(|note| db.put(dlq.note_key(note.offset), note))?;
            Ok(old.len())
        };
        self.engine.run(job).await
    }

    pub async fn notes(&self, dlq: &DeadLetterPartition, offsets: std::ops::Range<i64>) -> Result<BTreeMap<i64, Note>> {
        let keys = dlq.note_key(offsets.start)..dlq.note_key(offsets.end);
        let notes = self.engine.run(move |db| db.range::<Note>(keys)).await?;
        Ok(notes.into_iter().map(|note| (note.offset, note)).collect())
    }

    pub async fn handled_letters(&self, dlq: &DeadLetterPartition) -> Result<HandledLetters> {
        let key = dlq.key(Table::Replays);
        Ok(self.engine.run(move |db| db.get(&key)).await?.unwrap_or_default())
    }

    pub async fn set_handled_letters(&self, dlq: DeadLetterPartition, handled: HandledLetters) -> Result<()> {
        self.engine.run(move |db| db.put(dlq.key(Table::Replays), &handled)).await
    }
}
