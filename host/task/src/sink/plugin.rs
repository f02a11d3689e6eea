//! The calls that the sink loop makes to its plugin. Tests put a fake behind them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use ferrule_model::Batch;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{Offsets, Origins, Rejection, TopicPartition};
use ferrule_sandbox::{Fault, SinkControl, SinkGuest};

#[async_trait]
pub trait SinkPlugin: Send {
    fn set_topic_id(&mut self, topic: &str, id: Option<String>);
    fn set_partition_counts(&mut self, counts: BTreeMap<String, u32>);
    fn control(&mut self) -> &mut SinkControl;
    async fn start(&mut self, config: &Settings, group: &str) -> Result<(), Fault>;
    async fn keeps_positions(&mut self) -> Result<bool, Fault>;
    async fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets, Fault>;
    async fn put(&mut self, batch: &mut Batch, origins: Origins) -> Result<Vec<Rejection>, Fault>;
    async fn flush(&mut self, current: &Offsets) -> Result<Offsets, Fault>;
    async fn close(&mut self, partitions: &[TopicPartition]) -> Result<(), Fault>;
    async fn keep_alive(&mut self) -> Result<(), Fault>;
    async fn stop(self) -> Result<(), Fault>;
}

#[async_trait]
impl SinkPlugin for SinkGuest {
    fn set_topic_id(&mut self, topic: &str, id: Option<String>) {
        self.subscription().set_identity(topic, id);
    }

    fn set_partition_counts(&mut self, counts: BTreeMap<String, u32>) {
        self.subscription().set_partition_counts(counts);
    }

    fn control(&mut self) -> &mut SinkControl {
        SinkGuest::control(self)
    }

    async fn start(&mut self, config: &Settings, group: &str) -> Result<(), Fault> {
        SinkGuest::start(self, config, group).await
    }

    async fn keeps_positions(&mut self) -> Result<bool, Fault> {
        SinkGuest::keeps_positions(self).await
    }

    async fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets, Fault> {
        SinkGuest::open(self, partitions).await
    }

    async fn put(&mut self, batch: &mut Batch, origins: Origins) -> Result<Vec<Rejection>, Fault> {
        SinkGuest::put(self, batch, origins).await
    }

    async fn flush(&mut self, current: &Offsets) -> Result<Offsets, Fault> {
        SinkGuest::flush(self, current).await
    }

    async fn close(&mut self, partitions: &[TopicPartition]) -> Result<(), Fault> {
        SinkGuest::close(self, partitions).await
    }

    async fn keep_alive(&mut self) -> Result<(), Fault> {
        SinkGuest::keep_alive(self).await
    }

    async fn stop(self) -> Result<(), Fault> {
        SinkGuest::stop(self).await
    }
}
