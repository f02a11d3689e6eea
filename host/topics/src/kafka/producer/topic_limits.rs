//! What a producer knows of the topics that it writes to: that they exist, and what they refuse.
//!
//! A broker refuses a whole request for its size or for one record in it. Java's client splits such a request and sends
//! it again. librdkafka does not, so the request must not be made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::batch::{Encoding, Record};
use ferrule_model::config::{Settings, split_list};
use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::error::{Result, TopicsError};
use crate::kafka::client::{Context, refresh_metadata, topic_ids, topic_settings};

/// Past this many, topics are looked up again.
const MAX_KNOWN_TOPICS: usize = 100_000;
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// Kafka's default for `max.message.bytes`.
const USUAL_MAX_BYTES: usize = 1_048_588;
const BATCH_HEADER_BYTES: usize = 61;
/// This is more than the batch's header and a record's own framing take together.
pub const RECORD_OVERHEAD: usize = 100;
const HEADER_OVERHEAD: usize = 10;

/// For each topic, the smallest request that was refused for its size. It outlasts a task, so that a restarted task sends less.
#[derive(Clone, Default)]
pub struct RefusedSizes(Arc<Mutex<HashMap<String, usize>>>);

impl RefusedSizes {
    pub fn record(&self, topic: &str, bytes: usize) {
        let mut sizes = self.0.lock();
        if sizes.len() >= MAX_KNOWN_TOPICS {
            sizes.clear();
        }
        let smallest = sizes.entry(topic.into()).or_insert(bytes);
        *smallest = bytes.min(*smallest);
    }
}

/// What a topic takes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// This limits one request's records for one partition.
    pub max_bytes: usize,
    /// If this is false, the producer may not read the topic's settings, and `max_bytes` is a guess.
    pub is_known: bool,
    pub needs_key: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_bytes: USUAL_MAX_BYTES, is_known: false, needs_key: false }
    }
}

/// The bytes of a record's key, value and headers.
#[inline]
pub fn content_bytes(record: Record<'_>) -> usize {
    let descriptor = record.descriptor;
    let bytes = (descriptor.key.span.len + descriptor.value.span.len) as usize;
    if descriptor.headers.len == 0 {
        return bytes;
    }
    bytes + record.headers().map(|(name, value)| name.len() + value.bytes.len()).sum::<usize>()
}

/// Gives an upper bound for what the record takes in a request of its own.
#[inline]
pub fn request_bytes(record: Record<'_>) -> usize {
    content_bytes(record) + RECORD_OVERHEAD + HEADER_OVERHEAD * record.descriptor.headers.len as usize
}

impl Limits {
    fn of(settings: &Settings) -> Self {
        let max_bytes = settings.get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
        Self {
            max_bytes: max_bytes.unwrap_or(USUAL_MAX_BYTES),
            is_known: max_bytes.is_some(),
            needs_key: settings.get("cleanup.policy").is_some_and(|policy| split_list(policy).any(|p| p == "compact")),
        }
    }

    #[inline]
    pub fn may_refuse(&self, record: Record<'_>) -> bool {
        request_bytes(record) > self.max_bytes || self.needs_key && record.descriptor.key.encoding == Encoding::Null
    }

    /// Says why the broker is sure to refuse the record. Compression may make a large one fit.
    pub fn refusal(&self, record: Record<'_>, is_compressed: bool) -> Option<String> {
        let topic = record.topic();
        if self.needs_key && record.descriptor.key.encoding == Encoding::Null {
            return Some(format!(
                "the record has no key, and the topic {topic} is compacted. Give it a key, or leave such records out"
            ));
        }
        let is_too_large = content_bytes(record) + BATCH_HEADER_BYTES > self.max_bytes;
        (self.is_known && !is_compressed && is_too_large).then(|| {
            format!("the record is larger than {} bytes. Raise max.message.bytes of the topic {topic}", self.max_bytes)
        })
    }
}

struct KnownTopic {
    id: String,
    limits: Limits,
    /// The client has heard of at least this many.
    partitions: usize,
}

pub struct KnownTopics {
    known: Mutex<HashMap<String, KnownTopic>>,
    refused_sizes: RefusedSizes,
}

pub fn missing_topic(topic: &str) -> String {
    format!(
        "The topic {topic} does not exist. Create it, or have the connector do so with \
         topic.creation.default.partitions and topic.creation.default.replication.factor"
    )
}

impl KnownTopics {
    pub fn new(refused_sizes: RefusedSizes) -> Self {
        Self { known: Mutex::default(), refused_sizes }
    }

    pub fn limits(&self, topic: &str) -> Option<Limits> {
        self.known.lock().get(topic).map(|known| known.limits)
    }

    pub fn lacks_partition(&self, topic: &str, partition: i32) -> bool {
        self.known.lock().get(topic).is_some_and(|known| partition as usize >= known.partitions)
    }

    /// The client learns from the same answer. This call blocks.
    pub fn count_partitions(&self, client: &Client<Context<()>>, topic: &str) -> Result<()> {
        let outage = |error| TopicsError::Failed(format!("Kafka does not describe the topic {topic}: {error}"));
        let metadata = client.fetch_metadata(Some(topic), COUNT_TIMEOUT).map_err(outage)?;
        if let (Some(known), Some(found)) = (self.known.lock().get_mut(topic), metadata.topics().first()) {
            known.partitions = found.partitions().len();
        }
        Ok(())
    }

    /// Gives the topics that do not exist yet. The broker is asked to create them, which it may decline. This call blocks.
    pub fn look_up(&self, client: &Client<Context<()>>, topics: &[String]) -> Result<Vec<String>> {
        let outage = |code| TopicsError::Failed(format!("Kafka does not describe the topic {}: {code}", topics[0]));
        let mut ids = topic_ids(client, topics).map_err(outage)?;
        // Any other error is one that the first record meets too, and is reported there.
        ids.retain(|topic, id| {
            *id != Err(Code::UnknownTopicOrPartition) || refresh_metadata(client, topic) == Some(Code::InvalidTopic)
        });
        let described = Vec::from_iter(ids.iter().filter(|(_, id)| id.is_ok()).map(|(topic, _)| topic.clone()));
        let settings = topic_settings(client, &described).map_err(outage)?;
        ids.retain(|topic, _| !matches!(settings.get(topic), Some(Err(Code::UnknownTopicOrPartition))));
        let missing = topics.iter().filter(|topic| !ids.contains_key(*topic)).cloned().collect();

        let mut known = self.known.lock();
        if known.len() >= MAX_KNOWN_TOPICS {
            known.clear();
        }
        for (topic, id) in ids {
            let mut limits =
                settings.get(&topic).and_then(|found| found.as_ref().ok()).map(Limits::of).unwrap_or_default();
            if let Some(refused) = self.refused_sizes.0.lock().get(&topic).filter(|_| !limits.is_known) {
                limits.max_bytes = limits.max_bytes.min(refused / 2);
            }
            known.insert(topic, KnownTopic { id: id.unwrap_or_default(), limits, partitions: 1 });
        }
        Ok(missing)
    }

    /// Names a topic that has been deleted, to explain why records are not acknowledged. This call blocks.
    ///
    /// It fails for a topic that was created again, whose leaders librdkafka may take for outdated ones.
    pub fn find_deleted(&self, client: &Client<Context<()>>, topics: &[String]) -> Result<Option<String>> {
        let current = topic_ids(client, topics).unwrap_or_default();
        let known = self.known.lock();
        for (topic, id) in current {
            match (id, known.get(&topic)) {
                (Err(Code::UnknownTopicOrPartition), _) => return Ok(Some(topic)),
                (Ok(id), Some(earlier)) if !earlier.id.is_empty() && id != earlier.id => {
                    return Err(TopicsError::Failed(format!("the topic {topic} was deleted and created again")));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
