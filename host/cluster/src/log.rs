//! Reads the cluster's four topics into memory, and writes the records that need no transaction.

use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{ClusterConfig, Result, WorkerError};
use ferrule_control::Services;
use ferrule_model::plugin::TopicPartition;
use ferrule_task::Backoff;
use ferrule_topics::{Fetched, Kafka, Log, NewTopic, Producer, Role, Topics, TopicsError};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, watch};

use crate::record::{self, LogRecord, to_json};
use crate::state::configs::{ConfigCommand, ConfigRecords};
use crate::state::ferrule_topic::{self, FerruleKey};
use crate::state::statuses::status_tombstone;
use crate::state::{ClusterState, Section};

/// A request waits this long for Kafka or for another worker.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(5);
const CLIENT_ID: &str = "ferrule-cluster";

pub struct ClusterLog {
    pub config: ClusterConfig,
    pub kafka: Arc<Kafka>,
    pub state: Mutex<ClusterState>,
    /// This is marked when configs, members or assignments have changed.
    pub changed: watch::Sender<()>,
    /// This is notified when what the topics say about this worker may be out of date.
    pub report_due: Notify,
    services: Arc<Services>,
    /// After an error the producer is dropped, and the next write makes a new one.
    producer: tokio::sync::Mutex<Option<Box<dyn Producer>>>,
    reader: SetOnce<Log>,
}

impl ClusterLog {
    pub fn new(services: Arc<Services>, config: ClusterConfig, kafka: Arc<Kafka>) -> Self {
        Self {
            config,
            kafka,
            state: Mutex::default(),
            changed: watch::Sender::default(),
            report_due: Notify::new(),
            services,
            producer: tokio::sync::Mutex::default(),
            reader: SetOnce::new(),
        }
    }

    /// Creates the topics if they are missing, and begins to read them. `on_command` is called with the state locked.
    pub async fn open(
        self: &Arc<Self>,
        on_command: impl Fn(ConfigCommand) + Send + Sync + 'static,
    ) -> Result<(), TopicsError> {
        let config = &self.config;
        let client = self.services.config.internal_client(Role::Consumer, CLIENT_ID);
        let partitions = try_join_all(config.topics().map(|topic| self.create_topic(topic))).await?;
        for (topic, found) in [(&config.config_topic, partitions[0].len()), (&config.own_topic, partitions[3].len())] {
            let NewTopic { name, partitions: needed, .. } = topic;
            if found != *needed as usize {
                return Err(TopicsError::Invalid(format!(
                    "The topic {name} has {found} partitions, and must have {needed}. Name another"
                )));
            }
        }
        let log = self.clone();
        let apply = move |records: &Fetched| log.apply(records, &on_command);
        let reader = self.kafka.follow(client, &config.group, partitions.concat(), apply).await?;
        let _ = self.reader.set(reader);
        let first_read = async {
            self.check_write_access().await?;
            self.catch_up(&[Section::Configs, Section::Control]).await
        };
        // A leader that died in a transaction blocks readers until the next one, perhaps this worker, fences it.
        if let Ok(result) = tokio::time::timeout(FIRST_READ_TIMEOUT, first_read).await {
            result?;
        }
        self.state.lock().is_live = true;
        Ok(())
    }

    async fn create_topic(&self, topic: &NewTopic) -> Result<Vec<TopicPartition>, TopicsError> {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        loop {
            let admin = self.services.config.internal_client(Role::Admin, CLIENT_ID);
            match self.kafka.compacted_topic(admin, topic.clone()).await {
                Err(TopicsError::Failed(reason)) => tracing::warn!("waiting for the topic {}. {reason}", topic.name),
                // Brokers learn of a new topic a moment after it is made.
                Err(TopicsError::NotFound(_)) => {}
                result => return result,
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// Writes a harmless tombstone to each topic, so that a missing permission shows now and not at the first change.
    async fn check_write_access(&self) -> Result<(), TopicsError> {
        let config = &self.config;
        // No connector can have a control character in its name.
        let nobody = "\tferrule";
        let [_, target] = ConfigRecords(config).deletion(nobody);
        let offset = LogRecord::tombstone(&config.offset_topic.name, to_json(&(nobody, ())));
        let status = status_tombstone(config, &(nobody.into(), None));
        let member = FerruleKey::MemberInfo { member: nobody.into() }.tombstone(config);
        self.write(&[target, offset, status, member]).await
    }

    fn apply(
        &self,
        Fetched { batch, offsets }: &Fetched,
        on_command: &impl Fn(ConfigCommand),
    ) -> Result<(), TopicsError> {
        let mut state = self.state.lock();
        let mut commands = Vec::new();
        let mut has_changed = false;
        for (record, &offset) in batch.iter().zip(offsets) {
            let topic = record.topic();
            let section = self.section_of(topic, record.descriptor.partition);
            let is_ferrule_topic = matches!(section, Section::Control | Section::TaskData);
            if is_ferrule_topic && ferrule_topic::has_newer_format(record.value().bytes) {
                return Err(TopicsError::Invalid(format!(
                    "{topic} holds records of a newer format. Run a newer Ferrule"
                )));
            }
            if state.apply(section, record, offset, &mut commands).is_none() {
                state.count_unreadable(record, offset);
            }
            for command in commands.drain(..) {
                if state.is_live {
                    on_command(command);
                }
            }
            has_changed |= matches!(section, Section::Configs | Section::Control);
            if !matches!(section, Section::Offsets | Section::TaskData) {
                self.report_due.notify_one();
            }
        }
        if has_changed {
            self.changed.send_replace(());
        }
        if batch.topics.contains(&self.config.offset_topic.name) {
            self.services.offsets_stored.send_replace(());
        }
        Ok(())
    }

    fn section_of(&self, topic: &str, partition: i32) -> Section {
        match topic {
            _ if topic == self.config.config_topic.name => Section::Configs,
            _ if topic == self.config.offset_topic.name => Section::Offsets,
            _ if topic == self.config.status_topic.name => Section::Statuses,
            _ if partition == ferrule_topic::CONTROL_PARTITION => Section::Control,
            _ => Section::TaskData,
        }
    }

    /// Returns once the state has all that was written to these sections before the call.
    pub async fn catch_up(&self, sections: &[Section]) -> Result<(), TopicsError> {
        let is_wanted = |at: &TopicPartition| sections.contains(&self.section_of(&at.topic, at.partition));
        self.reader.wait().await.catch_up(is_wanted).await
    }

    /// Returns only if the topics can no longer be read.
    pub async fn failure(&self) -> TopicsError {
        self.reader.wait().await.failure().await
    }

    /// Writes outside any transaction, so a worker that has been fenced can still do it.
    pub async fn write(&self, records: &[LogRecord]) -> Result<(), TopicsError> {
        let mut slot = self.producer.lock().await;
        let mut producer = match slot.take() {
            Some(producer) => producer,
            None => self.kafka.producer(self.services.config.internal_client(Role::Producer, CLIENT_ID))?,
        };
        record::send(&mut *producer, records).await?;
        *slot = Some(producer);
        Ok(())
    }

    pub fn connector_names(&self) -> Vec<String> {
        self.state.lock().configs.connectors.keys().cloned().collect()
    }
}

/// Background work waits out an outage, but a request gives up.
pub async fn with_request_timeout<T, E: Into<WorkerError>>(work: impl Future<Output = Result<T, E>>) -> Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(WorkerError::Unavailable(format!(
            "The cluster gave no answer in {} s. Check Kafka, and ask again",
            REQUEST_TIMEOUT.as_secs()
        ))),
    }
}
