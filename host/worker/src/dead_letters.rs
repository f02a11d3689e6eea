//! Lists a connector's dead letters.

use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_store::{Cause, Mailbox};
use ferrule_topics::{Client, Fetched, Selection, TopicsError};

use crate::config::keys;
use crate::task::letters::{checksum, read_headers};
use crate::{Result, Worker};

const PAGE_RECORDS: usize = 2000;
/// A listing that has read this much of a shared topic ends early.
const MAX_SCANNED_RECORDS: usize = 100_000;
const MAX_LISTED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Listing {
    /// The partition and offset to start at.
    pub from: (i32, i64),
    pub limit: usize,
    pub with_replayed: bool,
}

#[derive(Default)]
pub struct DeadLetters {
    pub topic: String,
    /// The letters as they are on their topic.
    pub records: Fetched,
    /// One for each record.
    pub letters: Vec<DeadLetter>,
    /// Records of which nothing says whose they are.
    pub unattributed: usize,
    pub next: Option<(i32, i64)>,
}

pub struct DeadLetter {
    pub cause: Cause,
    pub replayed: bool,
    /// How many of its headers the record had.
    pub(crate) own_headers: usize,
}

/// A connector's dead-letter topic.
pub(crate) struct Letterbox<'a> {
    worker: &'a Worker,
    pub connector: &'a str,
    topic: String,
    admin: Client,
}

impl<'a> Letterbox<'a> {
    pub(crate) fn new(worker: &'a Worker, connector: &'a str, config: &Settings) -> Self {
        Self {
            worker,
            connector,
            topic: keys::letters_topic(connector, config),
            admin: worker.admin_of(connector, config),
        }
    }

    pub(crate) fn mailbox(&self, partition: i32) -> Mailbox {
        Mailbox { connector: self.connector.into(), topic: self.topic.clone(), partition }
    }

    pub(crate) async fn ends(&self) -> Result<Vec<(i32, i64)>> {
        match self
            .worker
            .topics
            .browse(self.admin.clone(), &self.topic, Selection { partition: None, offset: 0, limit: 0 })
            .await
        {
            Err(TopicsError::NotFound(_)) => Ok(Vec::new()),
            page => Ok(page?.bounds.into_iter().map(|(partition, bounds)| (partition, bounds.end)).collect()),
        }
    }

    /// Adds this connector's letters among the next records, up to `limit`. Returns the offset to go on at.
    pub(crate) async fn read(
        &self,
        partition: i32,
        offsets: std::ops::Range<i64>,
        limit: usize,
        out: &mut DeadLetters,
    ) -> Result<i64> {
        let (mailbox, selection) = (
            self.mailbox(partition),
            Selection { partition: Some(partition), offset: offsets.start, limit: PAGE_RECORDS },
        );
        let page = self.worker.topics.browse(self.admin.clone(), &self.topic, selection).await?.records;
        let Some((&first, &last)) = page.offsets.first().zip(page.offsets.last()) else { return Ok(offsets.end) };
        let (mut notes, replayed) =
            (self.worker.home.notes(&mailbox, first..last + 1).await?, self.worker.home.replayed(&mailbox).await?);
        for (record, &offset) in page.batch.iter().zip(&page.offsets) {
            if offset >= offsets.end || out.letters.len() >= limit {
                return Ok(offset.min(offsets.end));
            }
            let (cause, own_headers) =
                match (notes.remove(&offset).filter(|note| note.checksum == checksum(record)), read_headers(record)) {
                    (Some(note), _) => (note.cause, record.headers().len()),
                    (_, Some((connector, cause, own_headers))) if connector == self.connector => (cause, own_headers),
                    (_, other) => {
                        out.unattributed += usize::from(other.is_none());
                        continue;
                    }
                };
            out.records.batch.push_copy(record);
            out.records.offsets.push(offset);
            out.letters.push(DeadLetter { cause, replayed: offset < replayed, own_headers });
        }
        Ok(last + 1)
    }

    async fn list(&self, Listing { from, limit, with_replayed }: Listing) -> Result<DeadLetters> {
        let (mut out, mut scanned) = (DeadLetters { topic: self.topic.clone(), ..Default::default() }, 0);
        for (partition, end) in self.ends().await?.into_iter().filter(|(partition, _)| *partition >= from.0) {
            let unseen = if with_replayed { 0 } else { self.worker.home.replayed(&self.mailbox(partition)).await? };
            let mut offset = unseen.max(if partition == from.0 { from.1 } else { 0 });
            while offset < end {
                if out.letters.len() >= limit
                    || scanned >= MAX_SCANNED_RECORDS
                    || out.records.batch.weight() >= MAX_LISTED_BYTES
                {
                    return Ok(DeadLetters { next: Some((partition, offset)), ..out });
                }
                (offset, scanned) = (self.read(partition, offset..end, limit, &mut out).await?, scanned + PAGE_RECORDS);
            }
        }
        Ok(out)
    }
}

impl Worker {
    pub async fn dead_letters(self: &Arc<Self>, name: &str, listing: Listing) -> Result<DeadLetters> {
        let resolved = self.resolved(&self.view(name)?).await?;
        let listed = Letterbox::new(self, name, &resolved.settings).list(listing).await;
        listed.map_err(|error| error.reworded(|text| resolved.secrets.redact(text)))
    }
}
