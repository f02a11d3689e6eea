use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};

use super::Fetched;
use crate::error::Result;

#[derive(Debug)]
pub enum Event {
    Records(Fetched),
    /// Answer with [`Consumer::assign`].
    Assigned(Vec<TopicPartition>),
    /// Commit unless they are `lost`, then answer with [`Consumer::release`].
    Revoked {
        partitions: Vec<TopicPartition>,
        lost: bool,
    },
    /// The topic has been deleted, and may have been created again. Only a new consumer can go on.
    TopicReplaced(String),
}

#[async_trait]
pub trait Consumer: Send {
    /// This is safe to cancel. A paused consumer must keep calling it, to stay in its group.
    async fn next(&mut self) -> Result<Event>;

    /// Gives the id of an assigned topic, unless its broker is too old to have ids.
    fn topic_id(&self, topic: &str) -> Option<String>;

    /// Gives the number of partitions of each assigned topic, with those that other members read.
    fn partition_counts(&self) -> BTreeMap<String, u32>;

    /// Starts on the assigned partitions: at `seeks`, else at the group's offsets.
    async fn assign(&mut self, seeks: &Offsets) -> Result<()>;

    async fn release(&mut self) -> Result<()>;

    async fn set_paused(&mut self, paused: bool) -> Result<()>;

    async fn commit(&mut self, offsets: &Offsets) -> Result<()>;

    fn lag_gauge(&self) -> Arc<dyn LagGauge>;

    /// Leaves the group.
    async fn close(self: Box<Self>);
}

/// The offsets that are yet to be read in each partition.
pub type Unread = BTreeMap<TopicPartition, Range<i64>>;

/// A gauge works even while the consumer's task is busy or stuck.
#[async_trait]
pub trait LagGauge: Send + Sync {
    /// Gives the offsets past each position. A partition with no position starts at the group's offset.
    async fn unread(&self, positions: OffsetChanges) -> Result<Unread>;
}
