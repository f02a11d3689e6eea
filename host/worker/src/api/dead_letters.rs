//! Lists a connector's dead letters.

use std::ops::Range;

use ferrule_config::{Result, keys};
use ferrule_control::Storage;
use ferrule_model::config::Settings;
use ferrule_store::{Cause, DeadLetterPartition};
use ferrule_task::dead_letters::{checksum, read_headers};
use ferrule_topics::{Client, Fetched, Selection, Topics, TopicsError};

use super::sink_offsets::admin_client;
use crate::worker::Worker;

const PAGE_RECORDS: usize = 2000;
/// A listing ends early once it has read this many records, most of which may be those of other connectors.
const MAX_SCANNED_RECORDS: usize = 100_000;
const MAX_LISTED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Listing {
    pub first_partition: i32,
    /// This applies only to the first partition.
    pub first_offset: i64,
    pub limit: usize,
    pub include_replayed: bool,
}

#[derive(Default)]
pub struct DeadLetters {
    pub topic: String,
    pub records: Fetched,
    /// This has one entry for each record.
    pub details: Vec<DeadLetter>,
    /// This counts the records whose connector is not known.
    pub unattributed: usize,
    /// The partition and offset at which the next listing starts.
    pub next: Option<(i32, i64)>,
}

pub struct DeadLetter {
    pub cause: Cause,
    pub replayed: bool,
    /// The record had this many headers before those of the error were added.
    pub(super) original_headers: usize,
}

pub async fn list(worker: &Worker, name: &str, listing: Listing) -> Result<DeadLetters> {
    let resolved = worker.control.view(name)?.resolved(&worker.services).await?;
    let listed = DeadLetterTopic::new(worker, name, &resolved.settings).list(listing).await;
    listed.map_err(|error| error.map_message(|text| resolved.secrets.redact(text)))
}

/// Reads one connector's records from its dead-letter topic, which other connectors may share.
pub(super) struct DeadLetterTopic<'a> {
    topics: &'a dyn Topics,
    storage: &'a dyn Storage,
    connector: &'a str,
    topic: String,
    admin: Client,
}

impl<'a> DeadLetterTopic<'a> {
    pub fn new(worker: &'a Worker, connector: &'a str, config: &Settings) -> Self {
        Self {
            topics: &*worker.services.topics,
            storage: &*worker.control,
            connector,
            topic: keys::dead_letter_topic(connector, config),
            admin: admin_client(&worker.services.config, connector, config),
        }
    }

    pub fn partition(&self, partition: i32) -> DeadLetterPartition {
        DeadLetterPartition { connector: self.connector.into(), topic: self.topic.clone(), partition }
    }

    /// Returns each partition with its end offset.
    pub async fn end_offsets(&self) -> Result<Vec<(i32, i64)>> {
        let no_records = Selection { partition: None, offset: 0, limit: 0 };
        match self.topics.browse(self.admin.clone(), &self.topic, no_records).await {
            Err(TopicsError::NotFound(_)) => Ok(Vec::new()),
            page => Ok(page?.bounds.into_iter().map(|(partition, bounds)| (partition, bounds.end)).collect()),
        }
    }

    /// Adds the connector's records among the next page, until `found` has `limit`. Returns the offset to continue at.
    pub async fn read_page(
        &self,
        partition: i32,
        offsets: Range<i64>,
        limit: usize,
        found: &mut DeadLetters,
    ) -> Result<i64> {
        let selection = Selection { partition: Some(partition), offset: offsets.start, limit: PAGE_RECORDS };
        let page = self.topics.browse(self.admin.clone(), &self.topic, selection).await?.records;
        let Some((&first, &last)) = page.offsets.first().zip(page.offsets.last()) else { return Ok(offsets.end) };
        let partition = self.partition(partition);
        let mut notes = self.storage.dead_letter_notes(&partition, first..last + 1).await?;
        let replayed_offset = self.storage.replayed_offset(&partition).await?;
        for (record, &offset) in page.batch.iter().zip(&page.offsets) {
            if offset >= offsets.end || found.details.len() >= limit {
                return Ok(offset.min(offsets.end));
            }
            let note = notes.remove(&offset).filter(|note| note.checksum == checksum(record));
            let (cause, original_headers) = match (note, read_headers(record)) {
                (Some(note), _) => (note.cause, record.headers().len()),
                (None, Some((connector, cause, original_headers))) if connector == self.connector => {
                    (cause, original_headers)
                }
                (None, Some(_)) => continue,
                (None, None) => {
                    found.unattributed += 1;
                    continue;
                }
            };
            found.records.batch.push_copy(record);
            found.records.offsets.push(offset);
            found.details.push(DeadLetter { cause, replayed: offset < replayed_offset, original_headers });
        }
        Ok(last + 1)
    }

    async fn list(
        &self,
        Listing { first_partition, first_offset, limit, include_replayed }: Listing,
    ) -> Result<DeadLetters> {
        let mut found = DeadLetters { topic: self.topic.clone(), ..Default::default() };
        let mut scanned = 0;
        for (partition, end) in self.end_offsets().await? {
            if partition < first_partition {
                continue;
            }
            let start =
                if include_replayed { 0 } else { self.storage.replayed_offset(&self.partition(partition)).await? };
            let mut offset = if partition == first_partition { start.max(first_offset) } else { start };
            while offset < end {
                let is_full = found.details.len() >= limit || found.records.batch.weight() >= MAX_LISTED_BYTES;
                if is_full || scanned >= MAX_SCANNED_RECORDS {
                    return Ok(DeadLetters { next: Some((partition, offset)), ..found });
                }
                offset = self.read_page(partition, offset..end, limit, &mut found).await?;
                scanned += PAGE_RECORDS;
            }
        }
        Ok(found)
    }
}
