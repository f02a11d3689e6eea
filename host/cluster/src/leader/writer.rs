//! The leader's writes. They happen one at a time, and each is decided on a state that has all the earlier ones.

use std::sync::Arc;

use ferrule_config::{Result, WorkerError};
use ferrule_topics::{TopicsError, Transactional};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::log::ClusterLog;
use crate::record::{self, LogRecord};
use crate::state::{ClusterState, Section};

pub struct LeaderWriter {
    pub(super) log: Arc<ClusterLog>,
    /// This is set while this worker leads.
    current: Mutex<Option<Arc<LeaderProducer>>>,
}

struct LeaderProducer {
    producer: tokio::sync::Mutex<Transactional>,
    /// This is cancelled if a write does not finish, since only a new producer can then tell what the topics hold.
    unusable: CancellationToken,
}

impl LeaderWriter {
    pub fn new(log: Arc<ClusterLog>) -> Self {
        Self { log, current: Mutex::default() }
    }

    /// Begins to take writes. The token is cancelled when the producer must be replaced.
    pub(super) fn open(&self, producer: Transactional) -> CancellationToken {
        let unusable = CancellationToken::new();
        *self.current.lock() = Some(Arc::new(LeaderProducer { producer: producer.into(), unusable: unusable.clone() }));
        unusable
    }

    /// Refuses new writes, and lets those that have begun continue.
    pub fn close(&self) {
        *self.current.lock() = None;
    }

    /// Refuses new writes, and fails those that have begun.
    pub(super) fn abort(&self) {
        if let Some(current) = self.current.lock().take() {
            current.unusable.cancel();
        }
    }

    /// Commits the records that `decide` adds in one transaction, and returns once this worker has read them back.
    pub(super) async fn write<T>(
        &self,
        decide: impl FnOnce(&ClusterState, &mut Vec<LogRecord>) -> Result<T>,
    ) -> Result<T> {
        let not_leading = || WorkerError::Unavailable("The cluster has no leader during a rebalance".into());
        let current = self.current.lock().clone().ok_or_else(not_leading)?;
        let write = async {
            let mut producer = current.producer.lock().await;
            let mut records = Vec::new();
            let outcome = decide(&self.log.state.lock(), &mut records)?;
            if !records.is_empty() {
                let unfinished = current.unusable.drop_guard_ref();
                self.commit(&mut producer, &records).await.map_err(|error| match error {
                    TopicsError::Failed(reason) => WorkerError::Unavailable(reason),
                    refusal => refusal.into(),
                })?;
                unfinished.disarm();
            }
            Ok(outcome)
        };
        tokio::select! {
            biased;
            () = current.unusable.cancelled() => Err(not_leading()),
            outcome = write => outcome,
        }
    }

    async fn commit(&self, producer: &mut Transactional, records: &[LogRecord]) -> Result<(), TopicsError> {
        record::commit(producer, records).await?;
        self.log.catch_up(&[Section::Configs, Section::Control]).await
    }
}
