//! One source connector's offsets and plugin state, in the cluster's topics.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_config::keys::OFFSETS_TOPIC;
use ferrule_config::{Result, WorkerConfig, WorkerError};
use ferrule_control::{SourcePositions, canonical_partition};
use ferrule_model::Error;
use ferrule_model::config::{Settings, trim};
use ferrule_model::plugin::Position;
use ferrule_sandbox::PositionReader;
use ferrule_store::{MAX_CONNECTOR_BYTES, PositionUpdate};
use ferrule_task::OffsetReader;
use ferrule_topics::{Client, Fetched, Log, NewTopic, Role, TopicsError};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::group::Group;
use crate::log::{ClusterLog, with_request_timeout};
use crate::record::LogRecord;
use crate::state::ferrule_topic::FerruleKey;
use crate::state::offsets::OffsetTable;
use crate::state::{ClusterState, Section, json_value};

/// A writer that has cached more partitions than this looks them up again.
const MAX_CACHED_PARTITIONS: usize = 100_000;
/// Offsets and state lie in two topics, so a reader can see a running task's transaction in one before the other.
const TORN_READ_ATTEMPTS: usize = 40;
const TORN_READ_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct ClusterPositions {
    log: Arc<ClusterLog>,
    group: Arc<Group>,
    connector: String,
    custom_topic: Option<Arc<CustomTopic>>,
}

/// A connector's own `offsets.storage.topic`. Reads prefer it, and writes go to the worker's topic as well.
struct CustomTopic {
    topic: NewTopic,
    admin: Client,
    consumer: Client,
    table: Arc<Mutex<OffsetTable>>,
    reader: OnceCell<Log>,
}

impl CustomTopic {
    async fn open(&self, log: &Arc<ClusterLog>) -> Result<Log, TopicsError> {
        let partitions = log.kafka.compacted_topic(self.admin.clone(), self.topic.clone()).await?;
        let table = self.table.clone();
        let cluster_log = log.clone();
        let apply = move |Fetched { batch, offsets }: &Fetched| {
            for (record, offset) in batch.iter().zip(offsets) {
                let apply = |value| table.lock().apply(record.key().bytes, value, record.descriptor.timestamp);
                if json_value(record).and_then(apply).is_none() {
                    cluster_log.state.lock().count_unreadable(record, *offset);
                }
            }
            Ok(())
        };
        log.kafka.follow(self.consumer.clone(), &log.config.group, partitions, apply).await
    }
}

impl ClusterPositions {
    pub fn new(
        log: Arc<ClusterLog>,
        group: Arc<Group>,
        worker: &WorkerConfig,
        connector: &str,
        config: &Settings,
    ) -> Self {
        let shared = &log.config.offset_topic;
        let custom_name = config.get(OFFSETS_TOPIC).map(|name| trim(name)).filter(|name| *name != shared.name);
        let custom_topic = custom_name.map(|name| {
            Arc::new(CustomTopic {
                topic: NewTopic { name: name.into(), ..shared.clone() },
                admin: worker.internal_client(Role::Admin, "ferrule-offsets"),
                consumer: worker.internal_client(Role::Consumer, "ferrule-offsets"),
                table: Arc::default(),
                reader: OnceCell::new(),
            })
        });
        Self { log, group, connector: connector.into(), custom_topic }
    }

    async fn catch_up(&self) -> Result<(), TopicsError> {
        if let Some(custom) = &self.custom_topic {
            let reader = custom.reader.get_or_try_init(|| custom.open(&self.log)).await?;
            reader.catch_up(|_| true).await?;
        }
        self.log.catch_up(&[Section::Offsets, Section::TaskData]).await
    }

    fn offset(&self, state: &ClusterState, partition: &str) -> Option<String> {
        let preferred =
            self.custom_topic.as_ref().and_then(|custom| custom.table.lock().get(&self.connector, partition));
        preferred.or_else(|| state.offsets.get(&self.connector, partition))
    }

    fn position_in_memory(&self, partition: &str) -> Option<Position> {
        let state = self.log.state.lock();
        let offset = self.offset(&state, partition)?;
        let stored = state.plugin_states.get(&self.connector, partition);
        let stale = stored.is_some_and(|stored| stored.offset.as_ref() != Some(&offset) && !stored.entries.is_empty());
        Some(Position { offset, state: stored.iter().flat_map(|stored| stored.entries.clone()).collect(), stale })
    }

    /// Returns a tombstone for each key of the partition, in each offsets topic.
    fn offset_tombstones(&self, state: &ClusterState, partition: &str) -> Vec<LogRecord> {
        let mut tombstones = Vec::new();
        let mut add = |topic: &NewTopic, table: &OffsetTable| {
            let keys = table.keys(&self.connector, partition);
            tombstones.extend(keys.into_iter().map(|key| LogRecord::tombstone(&topic.name, key)));
        };
        add(&self.log.config.offset_topic, &state.offsets);
        if let Some(custom) = &self.custom_topic {
            add(&custom.topic, &custom.table.lock());
        }
        tombstones
    }

    fn state_key(&self, partition: &str, key: &str) -> FerruleKey {
        FerruleKey::State { connector: self.connector.clone(), partition: partition.into(), key: key.into() }
    }

    fn state_offset_key(&self, partition: &str) -> FerruleKey {
        FerruleKey::StateOffset { connector: self.connector.clone(), partition: partition.into() }
    }

    fn state_tombstones(&self, state: &ClusterState, partition: &str) -> Vec<LogRecord> {
        let Some(stored) = state.plugin_states.get(&self.connector, partition) else { return Vec::new() };
        let mut keys = vec![self.state_offset_key(partition)];
        keys.extend(stored.entries.keys().map(|key| self.state_key(partition, key)));
        keys.iter().map(|key| key.tombstone(&self.log.config)).collect()
    }
}

#[async_trait]
impl PositionReader for ClusterPositions {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error> {
        let partition = canonical_partition(partition).map_err(Error::fatal)?;
        let mut position = None;
        for _ in 0..TORN_READ_ATTEMPTS {
            self.catch_up().await.map_err(|error| match error {
                TopicsError::Invalid(reason) => Error::fatal(reason),
                outage => Error::retriable(outage),
            })?;
            position = self.position_in_memory(&partition);
            if position.as_ref().is_none_or(|position| !position.stale) {
                break;
            }
            tokio::time::sleep(TORN_READ_DELAY).await;
        }
        Ok(position)
    }
}

#[async_trait]
impl OffsetReader for ClusterPositions {
    async fn offsets(&self) -> Result<BTreeMap<String, String>> {
        with_request_timeout(self.catch_up()).await?;
        let mut offsets = self.log.state.lock().offsets.all(&self.connector);
        if let Some(custom) = &self.custom_topic {
            offsets.extend(custom.table.lock().all(&self.connector));
        }
        Ok(offsets)
    }
}

#[async_trait]
impl SourcePositions for ClusterPositions {
    async fn position_for_request(&self, partition: &str) -> Result<Option<Position>> {
        let position = async { self.position(partition).await.map_err(|error| WorkerError::Internal(error.message)) };
        with_request_timeout(position).await
    }

    async fn alter_offsets(&self, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        with_request_timeout(async {
            self.catch_up().await?;
            let mut records = Vec::new();
            for (partition, offset) in changes {
                let state = self.log.state.lock();
                for tombstone in self.offset_tombstones(&state, &partition) {
                    records.push(LogRecord { value: offset.clone().map(Into::into), ..tombstone });
                }
                if offset.is_none() {
                    records.extend(self.state_tombstones(&state, &partition));
                }
            }
            self.group.current_session()?.commit(records).await.map_err(WorkerError::from)
        })
        .await
    }

    async fn checkpoint(&self, updates: BTreeMap<String, PositionUpdate>) -> Result<()> {
        let session = self.group.current_session()?;
        let mut writer = PositionWriter::new(self.clone());
        with_request_timeout(writer.write(&updates, |records| session.commit(records))).await
    }
}

/// Turns one task's checkpoints into records. It remembers what it wrote, since the state in memory lags behind that.
pub struct PositionWriter {
    positions: ClusterPositions,
    cache: HashMap<String, CachedPartition>,
}

#[derive(Clone)]
struct CachedPartition {
    offset_tombstones: Vec<LogRecord>,
    has_state: bool,
}

impl PositionWriter {
    pub fn new(positions: ClusterPositions) -> Self {
        Self { positions, cache: HashMap::new() }
    }

    /// `commit` must store all the records or none. A partition's stale state is dropped first.
    pub async fn write<F: Future<Output = Result<(), TopicsError>>>(
        &mut self,
        updates: &BTreeMap<String, PositionUpdate>,
        commit: impl FnOnce(Vec<LogRecord>) -> F,
    ) -> Result<(), TopicsError> {
        if self.cache.len() > MAX_CACHED_PARTITIONS {
            self.cache.clear();
        }
        if updates.keys().any(|partition| !self.cache.contains_key(partition)) {
            self.positions.catch_up().await?;
        }
        self.check_size(updates)?;
        let mut records = Vec::new();
        let mut written = Vec::new();
        for (partition, update) in updates {
            written.push((partition.clone(), self.add(partition, update, &mut records)));
        }
        commit(records).await?;
        self.cache.extend(written);
        Ok(())
    }

    fn check_size(&self, updates: &BTreeMap<String, PositionUpdate>) -> Result<(), TopicsError> {
        let ClusterPositions { log, connector, .. } = &self.positions;
        let state = log.state.lock();
        let mut growth = 0;
        for (partition, update) in updates {
            let stored = state.plugin_states.get(connector, partition);
            for (key, new) in &update.state {
                let size = |value: Option<&Vec<u8>>| value.map_or(0, |value| (key.len() + value.len()) as i64);
                growth += size(new.as_ref()) - size(stored.and_then(|stored| stored.entries.get(key)));
            }
        }
        if growth > 0 && state.plugin_states.bytes(connector) as i64 + growth > MAX_CONNECTOR_BYTES {
            return Err(TopicsError::Invalid(format!(
                "a connector's state may take {MAX_CONNECTOR_BYTES} bytes. Delete the offsets of partitions that are no longer read"
            )));
        }
        Ok(())
    }

    /// Looks up a partition that is not in the cache. If its state is stale, adds the records that drop that.
    fn look_up(&self, partition: &str, records: &mut Vec<LogRecord>) -> CachedPartition {
        let positions = &self.positions;
        let state = positions.log.state.lock();
        let stored = state.plugin_states.get(&positions.connector, partition);
        let has_state = stored
            .is_some_and(|stored| stored.offset.is_some() && stored.offset == positions.offset(&state, partition));
        if !has_state {
            records.extend(positions.state_tombstones(&state, partition));
        }
        CachedPartition { offset_tombstones: positions.offset_tombstones(&state, partition), has_state }
    }

    fn add(&self, partition: &str, update: &PositionUpdate, records: &mut Vec<LogRecord>) -> CachedPartition {
        let positions = &self.positions;
        let config = &positions.log.config;
        let mut cached = self.cache.get(partition).cloned().unwrap_or_else(|| self.look_up(partition, records));
        for tombstone in &cached.offset_tombstones {
            records.push(LogRecord { value: Some(update.offset.clone().into()), ..tombstone.clone() });
        }
        if !update.state.is_empty() {
            cached.has_state = true;
            // A reader that has only a part of the changes then sees that the state belongs to no offset.
            records.push(positions.state_offset_key(partition).tombstone(config));
        }
        for (key, value) in &update.state {
            let key = positions.state_key(partition, key);
            records.push(match value {
                Some(value) => key.record(config, &BASE64_STANDARD.encode(value)),
                None => key.tombstone(config),
            });
        }
        if cached.has_state {
            records.push(positions.state_offset_key(partition).record(config, &update.offset));
        }
        cached
    }
}
