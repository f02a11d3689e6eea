//! What is known about dead letters besides their topics, for every worker to see.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrule_store::{Mailbox, NOTED_OFFSETS, Note};

use super::own::OwnKey;
use super::{Cluster, Entry, Part, in_time};
use crate::Result;

#[derive(Default)]
pub struct Letters {
    pub notes: BTreeMap<i64, Note>,
    pub replayed: i64,
}

/// As the store's calls of the same names.
impl Cluster {
    fn mark(&self, Mailbox { connector, topic, partition }: Mailbox, next_offset: i64) -> Entry {
        OwnKey::Replayed { connector, topic, partition }.entry(&self.config, &next_offset)
    }

    pub(crate) async fn add_dead_letters(&self, mailbox: Mailbox, first: i64, notes: Vec<Note>) -> Result<usize> {
        let Mailbox { connector, topic, partition } = mailbox.clone();
        let key = |offset| OwnKey::Note { connector: connector.clone(), topic: topic.clone(), partition, offset };
        let (mut entries, mut forgotten) = (Vec::new(), 0);
        if let Some(known) = self.mirror.lock().letters.get(&mailbox) {
            entries.extend(
                known.notes.range(..first - NOTED_OFFSETS).map(|(offset, _)| key(*offset).tombstone(&self.config)),
            );
            forgotten = entries.len();
            entries.extend((known.replayed > first).then(|| self.mark(mailbox, 0)));
        }
        entries.extend(notes.iter().map(|note| key(note.offset).entry(&self.config, note)));
        self.write(&entries).await?;
        Ok(forgotten)
    }

    pub(crate) async fn notes(&self, mailbox: &Mailbox, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>> {
        in_time(self.catch_up(&[Part::State])).await?;
        let mirror = self.mirror.lock();
        let notes = mirror.letters.get(mailbox).into_iter().flat_map(|known| known.notes.range(offsets.clone()));
        Ok(notes.map(|(offset, note)| (*offset, note.clone())).collect())
    }

    pub(crate) async fn replayed(&self, mailbox: &Mailbox) -> Result<i64> {
        in_time(self.catch_up(&[Part::State])).await?;
        Ok(self.mirror.lock().letters.get(mailbox).map_or(0, |known| known.replayed))
    }

    pub(crate) async fn mark_replayed(&self, mailbox: Mailbox, next_offset: i64) -> Result<()> {
        in_time(self.write(&[self.mark(mailbox, next_offset)])).await
    }
}
