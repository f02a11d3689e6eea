//! The S3 sink's task.

use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::subscription::{group, topic_identity};

use super::ledger::Ledger;
use super::settings;
use super::writer::S3Writer;
use crate::io::jobs::{self, Slice, block_on};
use crate::task::{Task, is_retriable};

const PARTITIONS_AT_ONCE: usize = 16;
const VALIDATION_TIME: Duration = Duration::from_secs(5);

pub struct S3Sink(Task<S3Writer>);

impl Plugin for S3Sink {
    const CLASS: &str = "io.confluent.connect.s3.S3SinkConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let problems = Vec::from_iter(settings::unsupported(config));
        let store = match S3Writer::new(config, "validation") {
            Ok(writer) if problems.is_empty() => writer.store,
            other => return problems.into_iter().chain(other.err()).collect(),
        };
        // An outage is no fault of the config.
        let answer = Slice::waiting(VALIDATION_TIME).run(store.bucket.get(&store.commits_dir).send(&[404]));
        let refusal = answer.and_then(Result::err).filter(|error| !is_retriable(error));
        Vec::from_iter(refusal.map(|error| Problem::new(settings::BUCKET, error.message)))
    }
}

impl Sink for S3Sink {
    fn start(config: &Config, group: &str) -> Result<Self> {
        settings::unsupported(config).next().map_or(Ok(()), Err)?;
        Ok(Self(Task::new(S3Writer::new(config, group)?)))
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        let writer = &self.0.writer;
        let uploads = match block_on(writer.store.bucket.uploads()) {
            Err(error) if !is_retriable(&error) => {
                runtime::log(Level::Warn, format!("abandoned uploads are not cleaned up: {}", error.message));
                Vec::new()
            }
            listed => listed?,
        };
        let recover = async |partition: &TopicPartition| {
            let own = Vec::from_iter(uploads.iter().filter(|(key, _)| writer.is_own_key(key, partition)));
            let mut ledger = Ledger::load(writer.store.clone(), partition, topic_identity(&partition.topic)).await?;
            let written = ledger.recover(&own).await?;
            Ok((ledger, written))
        };
        let recovered = block_on(jobs::all(PARTITIONS_AT_ONCE, partitions.iter().map(&recover)))?;
        for (partition, (ledger, written)) in partitions.iter().zip(recovered) {
            self.0.writer.open(partition.clone(), ledger, written);
        }
        // The group's offsets are never ahead of the bucket, and what lies between is skipped.
        Ok(Offsets::new())
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.0.put(batch)
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        self.0.flush(current)
    }

    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.0.staged.forget(partitions);
        self.0.writer.close(partitions)
    }

    fn alter_offsets(config: &Config, changes: &OffsetChanges) -> Result<bool> {
        let store = S3Writer::new(config, &group().unwrap_or_default())?.store;
        let rewind = async |partition: &TopicPartition, offset: Option<i64>| {
            let mut ledger = Ledger::load(store.clone(), partition, topic_identity(&partition.topic)).await?;
            ledger.rewind(offset.unwrap_or_default()).await
        };
        block_on(jobs::all(PARTITIONS_AT_ONCE, changes.iter().map(|(partition, offset)| rewind(partition, *offset))))?;
        Ok(true)
    }
}
