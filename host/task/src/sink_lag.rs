//! How far a sink is behind, in records and in time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use ferrule_topics::{Client, LagGauge, Selection, Topics, Unread};
use futures_util::future::join_all;
use parking_lot::Mutex;

/// For this long after a put, its last record is about as old as the next one, which then need not be read.
const RECENT: Duration = Duration::from_secs(2);
/// Each read of a record takes a client of its own. Later requests read the other partitions.
const READS_PER_REQUEST: usize = 8;
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct SinkLag {
    /// How many records each assigned partition has left to read.
    pub by_partition: Offsets,
    /// The age of the oldest of them, or 0 if there is none.
    pub ms: Option<u64>,
}

pub(crate) struct LagMeter {
    gauge: Arc<dyn LagGauge>,
    topics: Arc<dyn Topics>,
    client: Client,
    /// When the last put ended, and the timestamp of its last record.
    last_put: Mutex<Option<(Instant, i64)>>,
    /// Each partition's next offset, with the timestamp of the record that is read from there.
    next_records: Mutex<BTreeMap<TopicPartition, (i64, i64)>>,
}

impl LagMeter {
    pub fn new(gauge: Arc<dyn LagGauge>, topics: Arc<dyn Topics>, client: Client) -> Self {
        Self { gauge, topics, client, last_put: Mutex::default(), next_records: Mutex::default() }
    }

    pub fn note_put(&self, last_timestamp: Option<i64>) {
        *self.last_put.lock() = last_timestamp.map(|timestamp| (Instant::now(), timestamp));
    }

    /// Returns `None` if the broker does not answer.
    pub async fn measure(&self, positions: OffsetChanges) -> Option<SinkLag> {
        let mut unread = self.gauge.unread(positions).await.ok()?;
        let by_partition = unread.iter().map(|(at, offsets)| (at.clone(), offsets.end - offsets.start)).collect();
        unread.retain(|_, offsets| !offsets.is_empty());
        if unread.is_empty() {
            return Some(SinkLag { by_partition, ms: Some(0) });
        }
        let recent = self.last_put.lock().filter(|(at, _)| at.elapsed() < RECENT);
        let oldest = match recent {
            Some((_, timestamp)) => Some(timestamp),
            None => self.oldest_timestamp(&unread).await,
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Some(SinkLag { by_partition, ms: oldest.map(|timestamp| now.saturating_sub(timestamp as u64)) })
    }

    async fn oldest_timestamp(&self, unread: &Unread) -> Option<i64> {
        let mut known = self.next_records.lock().clone();
        known.retain(|at, (offset, _)| unread.get(at).is_some_and(|offsets| offsets.start == *offset));
        let mut unknown = Vec::from_iter(unread.iter().filter(|(at, _)| !known.contains_key(at)));
        unknown.sort_by_key(|(_, offsets)| offsets.start - offsets.end);
        unknown.truncate(READS_PER_REQUEST);
        let reads = Vec::from_iter(unknown.iter().map(|(at, offsets)| self.timestamp_at(at, offsets.start)));
        for ((at, offsets), timestamp) in unknown.iter().zip(join_all(reads).await) {
            known.extend(timestamp.map(|timestamp| ((*at).clone(), (offsets.start, timestamp))));
        }
        let oldest = known.values().map(|(_, timestamp)| *timestamp).min();
        *self.next_records.lock() = known;
        oldest
    }

    async fn timestamp_at(&self, at: &TopicPartition, offset: i64) -> Option<i64> {
        let selection = Selection { partition: Some(at.partition), offset, limit: 1 };
        let read = self.topics.browse(self.client.clone(), &at.topic, selection);
        let page = tokio::time::timeout(READ_TIMEOUT, read).await.ok()?.ok()?;
        page.records.batch.iter().next()?.timestamp()
    }
}
