//! Readies the cluster's topics, and joins.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::plugin::TopicPartition;
use ferrule_topics::{NewTopic, Role, TopicsError};
use futures_util::future::try_join_all;

use super::configs::ConfigRecords;
use super::own::OwnKey;
use super::statuses::status_entry;
use super::{Cluster, Entry, Part};
use crate::Worker;
use crate::backoff::Backoff;

const SLOW_START: Duration = Duration::from_secs(5);

impl Cluster {
    /// Works in the background until the worker is told to stop, or cannot go on.
    pub(crate) fn start(self: &Arc<Self>, worker: &Arc<Worker>) {
        let (cluster, worker) = (self.clone(), worker.clone());
        let run = tokio::spawn(async move {
            let Some(opened) = worker.stopping.run_until_cancelled(cluster.open(&worker)).await else { return Ok(()) };
            opened?;
            tokio::select! {
                ended = cluster.serve(&worker) => ended,
                failure = cluster.log.wait().await.failure() => Err(failure),
            }
        });
        let cluster = self.clone();
        tokio::spawn(async move {
            let ended =
                run.await.map_err(|error| error.to_string()).and_then(|ended| ended.map_err(|error| error.to_string()));
            let _ = cluster.ended.set(ended.err());
        });
    }

    /// With the reason, unless the worker was told to stop.
    pub(crate) async fn ended(&self) -> Option<String> {
        self.ended.wait().await.clone()
    }

    async fn open(self: &Arc<Self>, worker: &Worker) -> Result<(), TopicsError> {
        let (config, client) = (&self.config, worker.config.internal_client(Role::Consumer, "ferrule-cluster"));
        let partitions = try_join_all(config.topics().map(|topic| self.prepare(worker, topic))).await?;
        for (topic, found) in [(&config.config_topic, partitions[0].len()), (&config.own_topic, partitions[3].len())] {
            let NewTopic { name, partitions: needed, .. } = topic;
            if found != *needed as usize {
                return Err(TopicsError::Invalid(format!(
                    "The topic {name} has {found} partitions, and must have {needed}. Name another"
                )));
            }
        }
        let (cluster, loggers, stored) = (self.clone(), worker.loggers.clone(), worker.offsets_stored.clone());
        let log = self.kafka.follow(client, &config.group, partitions.concat(), move |records| {
            cluster.apply(records, &loggers, &stored)
        });
        let _ = self.log.set(log.await?);
        let read = async {
            self.check_writes().await?;
            self.catch_up(&[Part::Configs, Part::Control]).await
        };
        let mut read = std::pin::pin!(read);
        // A leader that died in a transaction holds readers up until its successor, which may be this worker, fences it.
        if let Ok(read) = tokio::time::timeout(SLOW_START, &mut read).await {
            read?;
        }
        self.mirror.lock().is_live = true;
        Ok(())
    }

    async fn prepare(&self, worker: &Worker, topic: &NewTopic) -> Result<Vec<TopicPartition>, TopicsError> {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        loop {
            match self
                .kafka
                .compacted_topic(worker.config.internal_client(Role::Admin, "ferrule-cluster"), topic.clone())
                .await
            {
                Err(TopicsError::Failed(reason)) => tracing::warn!("waiting for the topic {}. {reason}", topic.name),
                // Brokers learn of a new topic a moment after it is made.
                Err(TopicsError::NotFound(_)) => {}
                settled => return settled,
            }
            tokio::time::sleep(backoff.next()).await;
        }
    }

    /// Deletes what does not exist in each topic, so that a missing permission shows now and not at the first change.
    async fn check_writes(&self) -> Result<(), TopicsError> {
        // No connector can have a control character in its name.
        let (config, nobody) = (&self.config, "\tferrule");
        let [_, target] = ConfigRecords(config).deletion(nobody);
        let offset = Entry::new(&config.offset_topic.name, super::entry::json(&(nobody, ())));
        let profile = OwnKey::Profile { member: nobody.into() }.tombstone(config);
        self.write(&[target, offset, status_entry(config, &(nobody.into(), None)), profile]).await
    }
}
