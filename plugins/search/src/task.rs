//! The sink task, which is the same for all classes.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use ferrule_lib_common::counters;
use ferrule_lib_common::repeats::with_repeats;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::bulk::{Bulk, Limits};
use crate::client::Client;
use crate::settings::{self, Rules, Target};
use crate::{indices, operations};

/// Past this many, the indices are looked up again.
const MAX_KNOWN_TOPICS: usize = 10_000;

pub trait Class: 'static {
    const NAME: &str;
    const ON_NULL: &str = "ignore";
}

pub struct Confluent;
pub struct Aiven;
pub struct AivenBefore4;

impl Class for Confluent {
    const NAME: &str = "io.confluent.connect.elasticsearch.ElasticsearchSinkConnector";
    const ON_NULL: &str = "fail";
}

impl Class for Aiven {
    const NAME: &str = "io.aiven.kafka.connect.opensearch.OpenSearchSinkConnector";
}

impl Class for AivenBefore4 {
    const NAME: &str = "io.aiven.kafka.connect.opensearch.OpensearchSinkConnector";
}

struct Prepared {
    target: Target,
    /// The topics whose records have come this way, before any transform.
    origins: Vec<String>,
    has_seen_value: bool,
}

pub struct SearchSink<C> {
    rules: Rules,
    client: Client,
    limits: Limits,
    topics: BTreeMap<String, Prepared>,
    buffer: Vec<u8>,
    class: PhantomData<C>,
}

impl<C: Class> Plugin for SearchSink<C> {
    const CLASS: &str = C::NAME;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys(C::ON_NULL)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        [Rules::new(config).err(), Client::new(config).err()].into_iter().flatten().collect()
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        let note = "a date is written in milliseconds and not in days, a null stays null, and a topic that is created again or gets more \
                    partitions stops the task. For the original's behaviour, set errors.strict=false";
        Ok(Vec::from_iter(Rules::new(config)?.is_strict.then(|| note.into())))
    }
}

impl<C> SearchSink<C> {
    fn prepare(&mut self, record: SinkRecord<'_>) -> Result<()> {
        if !self.topics.contains_key(record.topic()) {
            let target = self.rules.target(record.topic());
            self.topics.insert(record.topic().into(), Prepared { target, origins: Vec::new(), has_seen_value: false });
        }
        let prepared = self.topics.get_mut(record.topic()).expect("it was just added");
        let origin = record.original_topic();
        let has_value = !record.value().is_null();
        if (has_value && !prepared.has_seen_value) || !prepared.origins.iter().any(|known| known == origin) {
            indices::prepare(&mut self.client, &self.rules, &prepared.target, origin, record.value().schema())?;
            prepared.has_seen_value |= has_value;
            prepared.origins.push(origin.into());
        }
        Ok(())
    }
}

impl<C: Class> Sink for SearchSink<C> {
    fn start(config: &Config, _group: &str) -> Result<Self> {
        let bytes = config.get("bulk.size.bytes").ok().filter(|bytes| *bytes > 0).unwrap_or(5 << 20);
        Ok(Self {
            rules: Rules::new(config)?,
            client: Client::new(config)?,
            limits: Limits {
                lanes: config.get("max.in.flight.requests")?,
                operations: config.get("batch.size")?,
                bytes,
            },
            topics: BTreeMap::new(),
            buffer: Vec::new(),
            class: PhantomData,
        })
    }

    /// A topic may have changed, so each index is checked again.
    fn open(&mut self, _: &[TopicPartition]) -> Result<Offsets> {
        self.topics.clear();
        Ok(Offsets::new())
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        if self.topics.len() > MAX_KNOWN_TOPICS {
            self.topics.clear();
        }
        self.buffer.clear();
        let mut operations = Vec::with_capacity(batch.len());
        for (record, repeat) in with_repeats(batch) {
            self.prepare(record)?;
            match operations::write(&self.rules, &self.topics[record.topic()].target, record, repeat, &mut self.buffer)
            {
                Ok(operation) => operations.extend(operation),
                Err(error) if self.rules.drops_invalid => counters::add("documents_dropped", 1, Level::Warn, error),
                Err(error) => record.reject(error),
            }
        }
        let drops_malformed = self.rules.drops_malformed;
        Bulk {
            client: &mut self.client,
            limits: &mut self.limits,
            drops_malformed,
            buffer: &self.buffer,
            conflicts: Vec::new(),
        }
        .send(operations)
    }

    /// Nothing is buffered, since `put` returns only once the server has answered.
    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }

    fn alter_offsets(_: &Config, _: &OffsetChanges) -> Result<bool> {
        Ok(true)
    }
}
