//! What a task needs from the worker that runs it. Each control plane implements these traits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_config::{Resolved, Result, WorkerConfig};
use ferrule_sandbox::PositionReader;
use ferrule_store::{DeadLetterPartition, Note};
use ferrule_topics::{Client, Producer, Topics, TopicsError};
use tokio::sync::watch;

use crate::checkpoints::PositionUpdates;
use crate::error::TaskError;

/// A dead producer that nobody fences keeps readers waiting for this long.
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Environment {
    pub config: Arc<WorkerConfig>,
    pub topics: Arc<dyn Topics>,
    /// This changes whenever any source has stored offsets. Side inputs wait on it.
    pub offsets_stored: watch::Sender<()>,
    pub host: Arc<dyn TaskHost>,
}

#[async_trait]
pub trait TaskHost: Send + Sync {
    /// Lets a source's plugin read its stored offsets and state.
    fn positions(&self) -> Arc<dyn PositionReader>;

    /// Each run of a source asks for a new writer, before its plugin reads any position.
    fn offset_writer(&self) -> OffsetWriter;

    /// Whether the task may have been given to another worker. It writes no records while that is so.
    fn may_have_moved(&self) -> bool;

    fn status_changed(&self);

    /// This is called for every batch, unless `topic.tracking.enable` is false.
    fn topics_used(&self, connector: &str, task: usize, topics: &[String]);

    /// Stores why the dead letters from `first_offset` on were written. Returns how many older notes that displaces.
    async fn note_dead_letters(&self, dlq: DeadLetterPartition, first_offset: i64, notes: Vec<Note>) -> Result<usize>;

    /// Finds the connector that fills a side input's topics. Returns `None` if it does not exist yet.
    async fn find_connector(&self, name: &str) -> Result<Option<OtherConnector>>;
}

pub struct OtherConnector {
    pub config: Arc<Resolved>,
    pub offsets: Box<dyn OffsetReader>,
}

#[async_trait]
pub trait OffsetReader: Send + Sync {
    /// Gives a source's stored offsets by source partition, both as JSON.
    async fn offsets(&self) -> Result<BTreeMap<String, String>>;
}

pub enum OffsetWriter {
    /// Offsets are stored after their records are acknowledged.
    AtLeastOnce(Box<dyn OffsetStore>),
    /// Offsets are committed in one transaction with their records.
    ExactlyOnce(Box<dyn TransactionStarter>),
}

#[async_trait]
pub trait OffsetStore: Send {
    /// Stores all of the updates or none, and returns once they are durable.
    async fn store(&mut self, updates: &PositionUpdates) -> Result<(), TaskError>;
}

#[async_trait]
pub trait TransactionStarter: Send {
    /// Fences the task's earlier producers, and fails if the task has moved to another worker.
    async fn start(self: Box<Self>, client: Client, timeout: Duration) -> Result<Box<dyn Transactions>, TopicsError>;
}

/// The first send begins a transaction. Dropping the producer aborts the one that is open.
#[async_trait]
pub trait Transactions: Producer {
    /// Adds the updates to the open transaction, and commits it.
    async fn commit(&mut self, updates: &PositionUpdates) -> Result<(), TopicsError>;

    async fn abort(&mut self) -> Result<(), TopicsError>;
}
