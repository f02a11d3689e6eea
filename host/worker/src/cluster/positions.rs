//! One source connector's offsets and plugin state, in the cluster's topics.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_model::config::{Settings, trim};
use ferrule_model::plugin::Position;
use ferrule_store::{MAX_CONNECTOR_BYTES, PositionUpdate};
use ferrule_topics::{Client, Fetched, Log, NewTopic, Role, TopicsError};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::mirror::{Mirror, value_of};
use super::offsets::OffsetTable;
use super::own::OwnKey;
use super::{Cluster, Entry, Part};
use crate::config::WorkerConfig;
use crate::config::keys::OFFSETS_TOPIC;

type Result<T> = std::result::Result<T, TopicsError>;

/// Past this, partitions are looked up again.
const MAX_KNOWN_PARTITIONS: usize = 100_000;
/// Offsets and state lie in two topics, so a reader can see a running task's transaction in one before the other.
const TORN_READS: usize = 40;
const TORN_READ_PAUSE: Duration = Duration::from_millis(10);

pub struct SharedPositions {
    cluster: Arc<Cluster>,
    connector: String,
    separate: Option<Separate>,
}

/// A connector's `offsets.storage.topic`. Reads prefer it, and writes go to the worker's topic as well.
struct Separate {
    topic: NewTopic,
    clients: [Client; 2],
    table: Arc<Mutex<OffsetTable>>,
    log: OnceCell<Log>,
}

/// What writing a partition needs to know.
#[derive(Clone)]
struct Known {
    /// A tombstone for each key in each topic.
    places: Vec<Entry>,
    has_state: bool,
}

impl SharedPositions {
    pub fn new(cluster: Arc<Cluster>, worker: &WorkerConfig, connector: &str, config: &Settings) -> Self {
        let shared = &cluster.config.offset_topic;
        let separate =
            config.get(OFFSETS_TOPIC).map(|name| trim(name)).filter(|name| *name != shared.name).map(|name| Separate {
                topic: NewTopic { name: name.into(), ..shared.clone() },
                clients: [Role::Admin, Role::Consumer].map(|role| worker.internal_client(role, "ferrule-offsets")),
                table: Arc::default(),
                log: OnceCell::new(),
            });
        Self { cluster, connector: connector.into(), separate }
    }

    pub fn is_kept_in(&self, topic: &str) -> bool {
        let mut own =
            self.cluster.config.topics().into_iter().chain(self.separate.as_ref().map(|separate| &separate.topic));
        own.any(|own| own.name == topic)
    }

    async fn catch_up(&self) -> Result<()> {
        if let Some(Separate { topic, clients: [admin, consumer], table, log }) = &self.separate {
            let (cluster, table) = (self.cluster.clone(), table.clone());
            let apply = move |Fetched { batch, offsets }: &Fetched| {
                for (record, offset) in batch.iter().zip(offsets) {
                    let applied = value_of(record)
                        .and_then(|value| table.lock().apply(record.key().bytes, value, record.descriptor.timestamp));
                    applied.unwrap_or_else(|| cluster.mirror.lock().pass_over(record, *offset));
                }
                Ok(())
            };
            let open = async || {
                let partitions = self.cluster.kafka.compacted_topic(admin.clone(), topic.clone()).await?;
                self.cluster.kafka.follow(consumer.clone(), &self.cluster.config.group, partitions, apply).await
            };
            log.get_or_try_init(open).await?.catch_up(|_| true).await?;
        }
        self.cluster.catch_up(&[Part::Offsets, Part::State]).await
    }

    fn offset(&self, mirror: &Mirror, partition: &str) -> Option<String> {
        let preferred =
            self.separate.as_ref().and_then(|separate| separate.table.lock().get(&self.connector, partition));
        preferred.or_else(|| mirror.offsets.get(&self.connector, partition))
    }

    pub async fn position(&self, partition: &str) -> Result<Option<Position>> {
        let mut position = None;
        for _ in 0..TORN_READS {
            self.catch_up().await?;
            position = self.read(partition);
            if position.as_ref().is_none_or(|position| !position.stale) {
                break;
            }
            tokio::time::sleep(TORN_READ_PAUSE).await;
        }
        Ok(position)
    }

    fn read(&self, partition: &str) -> Option<Position> {
        let mirror = self.cluster.mirror.lock();
        let (offset, state) = (self.offset(&mirror, partition)?, mirror.state(&self.connector, partition));
        let stale = state.is_some_and(|state| state.offset.as_ref() != Some(&offset) && !state.entries.is_empty());
        Some(Position { offset, state: state.iter().flat_map(|state| state.entries.clone()).collect(), stale })
    }

    pub async fn offsets(&self) -> Result<BTreeMap<String, String>> {
        self.catch_up().await?;
        let mut all = self.cluster.mirror.lock().offsets.all(&self.connector);
        all.extend(self.separate.iter().flat_map(|separate| separate.table.lock().all(&self.connector)));
        Ok(all)
    }

    fn places(&self, mirror: &Mirror, partition: &str) -> Vec<Entry> {
        let of = |topic: &NewTopic, table: &OffsetTable| {
            Vec::from_iter(table.keys(&self.connector, partition).into_iter().map(|key| Entry::new(&topic.name, key)))
        };
        let mut places = of(&self.cluster.config.offset_topic, &mirror.offsets);
        places.extend(self.separate.iter().flat_map(|separate| of(&separate.topic, &separate.table.lock())));
        places
    }

    fn state_key(&self, partition: &str, key: &str) -> OwnKey {
        OwnKey::State { connector: self.connector.clone(), partition: partition.into(), key: key.into() }
    }

    fn state_offset_key(&self, partition: &str) -> OwnKey {
        OwnKey::StateOffset { connector: self.connector.clone(), partition: partition.into() }
    }

    fn clear_state(&self, mirror: &Mirror, partition: &str) -> Vec<Entry> {
        let Some(state) = mirror.state(&self.connector, partition) else { return Vec::new() };
        let keys = state.entries.keys().map(|key| self.state_key(partition, key));
        [self.state_offset_key(partition)]
            .into_iter()
            .chain(keys)
            .map(|key| key.tombstone(&self.cluster.config))
            .collect()
    }

    /// An operator's changes. A moved offset keeps its state, which is then stale.
    pub async fn alter(&self, changes: BTreeMap<String, Option<String>>) -> crate::Result<()> {
        self.catch_up().await?;
        let mut entries = Vec::new();
        for (partition, offset) in changes {
            let mirror = self.cluster.mirror.lock();
            let places = self.places(&mirror, &partition).into_iter();
            entries.extend(places.map(|place| Entry { value: offset.clone().map(Into::into), ..place }));
            if offset.is_none() {
                entries.extend(self.clear_state(&mirror, &partition));
            }
        }
        Ok(self.cluster.lease()?.commit(entries).await?)
    }

    /// For a writer that is no task.
    pub async fn checkpoint(self: &Arc<Self>, updates: &BTreeMap<String, PositionUpdate>) -> crate::Result<()> {
        let lease = self.cluster.lease()?;
        Ok(Journal::new(self.clone()).write(updates, |entries| lease.commit(entries)).await?)
    }
}

/// Turns one task's checkpoints into records. It remembers what it wrote, since the mirror lags behind that.
pub struct Journal {
    positions: Arc<SharedPositions>,
    known: HashMap<String, Known>,
}

impl Journal {
    pub fn new(positions: Arc<SharedPositions>) -> Self {
        Self { positions, known: HashMap::new() }
    }

    /// `commit` must store all the entries or none. Stale state is dropped first.
    pub async fn write<F: Future<Output = Result<()>>>(
        &mut self,
        updates: &BTreeMap<String, PositionUpdate>,
        commit: impl FnOnce(Vec<Entry>) -> F,
    ) -> Result<()> {
        if self.known.len() > MAX_KNOWN_PARTITIONS {
            self.known.clear();
        }
        if updates.keys().any(|partition| !self.known.contains_key(partition)) {
            self.positions.catch_up().await?;
        }
        self.check_size(updates)?;
        let mut entries = Vec::new();
        let known = Vec::from_iter(updates.iter().map(|(at, update)| (at.clone(), self.add(at, update, &mut entries))));
        commit(entries).await?;
        self.known.extend(known);
        Ok(())
    }

    fn check_size(&self, updates: &BTreeMap<String, PositionUpdate>) -> Result<()> {
        let (mirror, connector) = (self.positions.cluster.mirror.lock(), &self.positions.connector);
        let (mut bytes, mut growth) = (mirror.states.get(connector).map_or(0, |state| state.bytes) as i64, 0);
        for (partition, update) in updates {
            let old = |key| mirror.state(connector, partition)?.entries.get(key);
            for (key, new) in &update.state {
                let size = |value: Option<&Vec<u8>>| value.map_or(0, |value| (key.len() + value.len()) as i64);
                growth += size(new.as_ref()) - size(old(key));
            }
        }
        bytes += growth;
        if growth > 0 && bytes > MAX_CONNECTOR_BYTES {
            return Err(TopicsError::Invalid(format!(
                "a connector's state may take {MAX_CONNECTOR_BYTES} bytes. Delete the offsets of partitions that are no longer read"
            )));
        }
        Ok(())
    }

    fn add(
        &self,
        partition: &str,
        PositionUpdate { offset, state }: &PositionUpdate,
        entries: &mut Vec<Entry>,
    ) -> Known {
        let (positions, config) = (&self.positions, &self.positions.cluster.config);
        let mut known = self.known.get(partition).cloned().unwrap_or_else(|| {
            let mirror = positions.cluster.mirror.lock();
            let stored = mirror.state(&positions.connector, partition);
            let has_state = stored
                .is_some_and(|state| state.offset.is_some() && state.offset == positions.offset(&mirror, partition));
            if !has_state {
                entries.extend(positions.clear_state(&mirror, partition));
            }
            Known { places: positions.places(&mirror, partition), has_state }
        });
        entries.extend(known.places.iter().map(|place| Entry { value: Some(offset.clone().into()), ..place.clone() }));
        // Whoever reads only a part of the changes then sees that the state belongs to no offset.
        entries.extend((!state.is_empty()).then(|| positions.state_offset_key(partition).tombstone(config)));
        entries.extend(state.iter().map(|(key, value)| match value {
            Some(value) => positions.state_key(partition, key).entry(config, &BASE64_STANDARD.encode(value)),
            None => positions.state_key(partition, key).tombstone(config),
        }));
        known.has_state |= !state.is_empty();
        entries.extend(known.has_state.then(|| positions.state_offset_key(partition).entry(config, offset)));
        known
    }
}
