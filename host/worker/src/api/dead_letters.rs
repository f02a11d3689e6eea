//! Lists a connector's dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ferrule_config::{Result, WorkerError, keys};
use ferrule_control::{Connectors, Storage};
use ferrule_model::config::Settings;
pub use ferrule_store::Handling;
use ferrule_store::{Cause, DeadLetterPartition, HandledLetters};
use ferrule_task::dead_letters::{checksum, read_headers};
use ferrule_topics::{Client, Fetched, Selection, Topics, TopicsError};
use serde::{Deserialize, Serialize};

use super::sink_offsets::admin_client;
use crate::worker::Worker;

const PAGE_RECORDS: usize = 2000;
/// A listing ends early once it has read this many records, most of which may be those of other connectors.
const MAX_SCANNED_RECORDS: usize = 100_000;
const MAX_LISTED_BYTES: usize = 16 << 20;
/// A request may name this many letters.
const MAX_CHOSEN: usize = 1000;
const MAX_CHOSEN_BYTES: usize = 64 << 20;

/// A record's place in the dead-letter topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub struct Listing {
    pub first_partition: i32,
    /// This applies only to the first partition.
    pub first_offset: i64,
    pub limit: usize,
    pub include_handled: bool,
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

#[derive(Clone)]
pub struct DeadLetter {
    pub cause: Cause,
    /// It is `None` while the letter is waiting.
    pub handling: Option<Handling>,
    /// The record had this many headers before those of the error were added.
    pub(super) original_headers: usize,
}

pub async fn list(worker: &Worker, name: &str, listing: Listing) -> Result<DeadLetters> {
    let resolved = worker.control.view(name)?.resolved(&worker.services).await?;
    let listed = DeadLetterTopic::new(worker, name, &resolved.settings).list(listing).await;
    listed.map_err(|error| error.map_message(|text| resolved.secrets.redact(text)))
}

/// Which of a page's letters to take.
#[derive(Clone, Copy)]
pub(super) enum Pick {
    All,
    Waiting,
    Listed(Listing),
}

/// Reads one connector's records from its dead-letter topic, which other connectors may share.
pub(super) struct DeadLetterTopic<'a> {
    topics: &'a dyn Topics,
    storage: &'a dyn Storage,
    connectors: &'a dyn Connectors,
    connector: &'a str,
    topic: String,
    admin: Client,
}

impl<'a> DeadLetterTopic<'a> {
    pub fn new(worker: &'a Worker, connector: &'a str, config: &Settings) -> Self {
        Self {
            topics: &*worker.services.topics,
            storage: &*worker.control,
            connectors: &*worker.control,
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

    pub async fn handled(&self, partition: i32) -> Result<HandledLetters> {
        self.storage.handled_letters(&self.partition(partition)).await
    }

    pub async fn set_handled(&self, partition: i32, handled: HandledLetters) -> Result<()> {
        self.storage.set_handled_letters(self.partition(partition), handled).await
    }

    /// Marks every letter that is waiting now.
    pub async fn mark_all(&self, handling: Handling) -> Result<()> {
        self.mark_all_before(self.end_offsets().await?, handling).await
    }

    pub async fn mark_all_before(&self, end_offsets: Vec<(i32, i64)>, handling: Handling) -> Result<()> {
        for (partition, end) in end_offsets {
            let mut handled = self.handled(partition).await?;
            handled.add_all_before(end, handling);
            self.set_handled(partition, handled).await?;
        }
        Ok(())
    }

    pub async fn has_waiting(&self) -> Result<bool> {
        let first = Listing { first_partition: 0, first_offset: 0, limit: 1, include_handled: false };
        Ok(!self.list(first).await?.details.is_empty())
    }

    /// Returns the offsets at which other connectors that share the topic have their letters.
    async fn offsets_of_others(&self, partition: i32, offsets: Range<i64>) -> Result<BTreeSet<i64>> {
        let mut found = BTreeSet::new();
        for connector in self.connectors.names().into_iter().filter(|other| other != self.connector) {
            let Ok(view) = self.connectors.view(&connector) else { continue };
            if keys::dead_letter_topic(&connector, &view.settings()) == self.topic {
                let theirs = DeadLetterPartition { connector, ..self.partition(partition) };
                found.extend(self.storage.dead_letter_notes(&theirs, offsets.clone()).await?.into_keys());
            }
        }
        Ok(found)
    }

    /// Reads the letters at these places, by partition. It fails unless each is this connector's, and is waiting.
    pub async fn read_chosen(&self, places: &[Place]) -> Result<BTreeMap<i32, DeadLetters>> {
        if places.is_empty() || places.len() > MAX_CHOSEN {
            return Err(WorkerError::Invalid(format!("Name from 1 to {MAX_CHOSEN} dead letters")));
        }
        let ends = BTreeMap::from_iter(self.end_offsets().await?);
        let wanted = BTreeSet::from_iter(places.iter().copied());
        let mut chosen = BTreeMap::<i32, DeadLetters>::new();
        let mut page = DeadLetters::default();
        let mut page_end = Place { partition: i32::MIN, offset: 0 };
        for place @ Place { partition, offset } in wanted {
            let end = ends.get(&partition).copied().unwrap_or(0);
            if place >= page_end {
                page = DeadLetters::default();
                let is_there = (0..end).contains(&offset);
                let next =
                    if is_there { self.read_page(partition, offset..end, Pick::All, &mut page).await? } else { 0 };
                page_end = Place { partition, offset: next };
            }
            let connector = self.connector;
            let Ok(index) = page.records.offsets.binary_search(&offset) else {
                return Err(WorkerError::NotFound(format!("{connector} has no dead letter {partition}:{offset}")));
            };
            if page.details[index].handling.is_some_and(|handling| handling != Handling::Inherited) {
                return Err(WorkerError::Conflict(format!(
                    "The dead letter {partition}:{offset} of {connector} was replayed or discarded already"
                )));
            }
            let found = chosen.entry(partition).or_default();
            found.records.batch.push_copy(page.records.batch.record(index));
            found.records.offsets.push(offset);
            found.details.push(page.details[index].clone());
            if chosen.values().map(|found| found.records.batch.weight()).sum::<usize>() > MAX_CHOSEN_BYTES {
                return Err(WorkerError::Invalid(format!(
                    "These letters have over {MAX_CHOSEN_BYTES} bytes. Name fewer"
                )));
            }
        }
        Ok(chosen)
    }

    /// Returns the partition's marks with those of these letters added. It stores nothing.
    pub async fn with_marks(&self, partition: i32, offsets: &[i64], handling: Handling) -> Result<HandledLetters> {
        let mut handled = self.handled(partition).await?;
        if !offsets.iter().all(|offset| handled.add_one(*offset, handling)) {
            return Err(WorkerError::Conflict(format!(
                "Too many dead letters of {} were handled one by one. Replay or discard all of the rest",
                self.connector
            )));
        }
        Ok(handled)
    }

    /// Adds the connector's records among the next page, as far as `pick` takes them. Returns the offset to continue at.
    pub async fn read_page(
        &self,
        partition: i32,
        offsets: Range<i64>,
        pick: Pick,
        found: &mut DeadLetters,
    ) -> Result<i64> {
        let selection = Selection { partition: Some(partition), offset: offsets.start, limit: PAGE_RECORDS };
        let page = self.topics.browse(self.admin.clone(), &self.topic, selection).await?.records;
        let Some((&first, &last)) = page.offsets.first().zip(page.offsets.last()) else { return Ok(offsets.end) };
        let mut notes = self.storage.dead_letter_notes(&self.partition(partition), first..last + 1).await?;
        let of_others = self.offsets_of_others(partition, first..last + 1).await?;
        let handled = self.handled(partition).await?;
        let (limit, include_handled) = match pick {
            Pick::All => (usize::MAX, true),
            Pick::Waiting => (usize::MAX, false),
            Pick::Listed(listing) => (listing.limit, listing.include_handled),
        };
        for (record, &offset) in page.batch.iter().zip(&page.offsets) {
            if offset >= offsets.end || found.details.len() >= limit {
                return Ok(offset.min(offsets.end));
            }
            let handling = handled.handling(offset);
            if handling.is_some() && !include_handled {
                continue;
            }
            let note = notes.remove(&offset).filter(|note| note.checksum == checksum(record));
            let (cause, original_headers) = match (note, read_headers(record)) {
                (Some(note), _) => (note.cause, record.headers().len()),
                (None, Some((connector, cause, original_headers))) if connector == self.connector => {
                    (cause, original_headers)
                }
                (None, Some(_)) => continue,
                (None, None) => {
                    found.unattributed += usize::from(!of_others.contains(&offset));
                    continue;
                }
            };
            found.records.batch.push_copy(record);
            found.records.offsets.push(offset);
            found.details.push(DeadLetter { cause, handling, original_headers });
        }
        Ok(last + 1)
    }

    async fn list(&self, listing: Listing) -> Result<DeadLetters> {
        let Listing { first_partition, first_offset, limit, include_handled } = listing;
        let mut found = DeadLetters { topic: self.topic.clone(), ..Default::default() };
        let mut scanned = 0;
        for (partition, end) in self.end_offsets().await? {
            if partition < first_partition {
                continue;
            }
            let start = if include_handled { 0 } else { self.handled(partition).await?.next_offset };
            let mut offset = if partition == first_partition { start.max(first_offset) } else { start };
            while offset < end {
                let is_full = found.details.len() >= limit || found.records.batch.weight() >= MAX_LISTED_BYTES;
                if is_full || scanned >= MAX_SCANNED_RECORDS {
                    return Ok(DeadLetters { next: Some((partition, offset)), ..found });
                }
                offset = self.read_page(partition, offset..end, Pick::Listed(listing), &mut found).await?;
                scanned += PAGE_RECORDS;
            }
        }
        Ok(found)
    }
}
