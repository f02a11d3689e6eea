//! What a cluster provides to one task: where its offsets go, and whether it is still this worker's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_config::Result;
use ferrule_control::MAX_TRACKED_TOPICS;
use ferrule_model::Batch;
use ferrule_model::plugin::Rejection;
use ferrule_sandbox::PositionReader;
use ferrule_store::{DeadLetterPartition, Note, PositionUpdate};
use ferrule_task::{OffsetStore, OffsetWriter, OtherConnector, TaskError, TaskHost, TransactionStarter, Transactions};
use ferrule_topics::{Client, OnRejection, Producer, Receipt, TopicsError, Transactional};

use crate::cluster::Cluster;
use crate::group::Session;
use crate::positions::{ClusterPositions, PositionWriter};
use crate::state::Section;
use crate::state::members::Unit;
use crate::{dead_letters, record};

#[derive(Clone)]
pub struct ClusterTaskHost {
    pub cluster: Arc<Cluster>,
    pub session: Arc<Session>,
    pub unit: Unit,
    pub positions: ClusterPositions,
}

#[async_trait]
impl TaskHost for ClusterTaskHost {
    fn positions(&self) -> Arc<dyn PositionReader> {
        Arc::new(self.positions.clone())
    }

    fn offset_writer(&self) -> OffsetWriter {
        if self.cluster.log.config.exactly_once {
            OffsetWriter::ExactlyOnce(Box::new(self.clone()))
        } else {
            let writer = PositionWriter::new(self.positions.clone());
            OffsetWriter::AtLeastOnce(Box::new(SessionOffsets { session: self.session.clone(), writer }))
        }
    }

    fn may_have_moved(&self) -> bool {
        self.session.has_expired()
    }

    fn status_changed(&self) {
        self.cluster.log.report_due.notify_one();
    }

    fn topics_used(&self, connector: &str, task: usize, topics: &[String]) {
        let log = &self.cluster.log;
        let state = log.state.lock();
        let reported = &state.statuses.topics;
        let mut unreported = self.cluster.unreported_topics.lock();
        for topic in topics.iter().take(MAX_TRACKED_TOPICS.saturating_sub(reported.len() + unreported.len())) {
            if !reported.contains(&(connector.into(), topic.clone()))
                && unreported.insert((connector.into(), topic.clone(), task))
            {
                log.report_due.notify_one();
            }
        }
    }

    async fn note_dead_letters(&self, dlq: DeadLetterPartition, first_offset: i64, notes: Vec<Note>) -> Result<usize> {
        dead_letters::add_notes(&self.cluster.log, dlq, first_offset, notes).await
    }

    async fn find_connector(&self, name: &str) -> Result<Option<OtherConnector>> {
        let settings = self.cluster.log.state.lock().configs.connectors.get(name).map(|connector| connector.settings());
        let Some(settings) = settings else { return Ok(None) };
        let config = self.cluster.services.resolve(settings).await?;
        let offsets = Box::new(self.cluster.source_positions(name, &config.settings));
        Ok(Some(OtherConnector { config, offsets }))
    }
}

/// Stores offsets through the producer that all tasks of the session share.
struct SessionOffsets {
    session: Arc<Session>,
    writer: PositionWriter,
}

#[async_trait]
impl OffsetStore for SessionOffsets {
    async fn store(&mut self, updates: &BTreeMap<String, PositionUpdate>) -> Result<(), TaskError> {
        let session = &self.session;
        self.writer.write(updates, |records| session.commit(records)).await.map_err(TaskError::from_write)
    }
}

#[async_trait]
impl TransactionStarter for ClusterTaskHost {
    async fn start(self: Box<Self>, client: Client, timeout: Duration) -> Result<Box<dyn Transactions>, TopicsError> {
        let log = &self.cluster.log;
        let id = log.config.task_transactional_id(&self.unit.connector, self.unit.task.unwrap_or(0));
        let producer = log.kafka.transactional(client, id, timeout).await?;
        // That has fenced the task's other producers. If this worker was frozen, the task may have moved meanwhile.
        log.catch_up(&[Section::Control]).await?;
        let state = log.state.lock();
        let assignment = state.members.assignment(&self.session.member);
        if !assignment.is_some_and(|assignment| assignment.units.contains(&self.unit)) {
            return Err(TopicsError::Failed("the task has been given to another worker".into()));
        }
        Ok(Box::new(TaskTransactions { producer, writer: PositionWriter::new(self.positions.clone()) }))
    }
}

/// Commits a task's records and its offsets together.
struct TaskTransactions {
    producer: Transactional,
    writer: PositionWriter,
}

#[async_trait]
impl Producer for TaskTransactions {
    async fn send(
        &mut self,
        batch: &Batch,
        on_rejection: OnRejection,
    ) -> Result<(Receipt, Vec<Rejection>), TopicsError> {
        self.producer.send(batch, on_rejection).await
    }
}

#[async_trait]
impl Transactions for TaskTransactions {
    async fn commit(&mut self, updates: &BTreeMap<String, PositionUpdate>) -> Result<(), TopicsError> {
        let producer = &mut self.producer;
        self.writer.write(updates, |records| async move { record::commit(producer, &records).await }).await
    }

    async fn abort(&mut self) -> Result<(), TopicsError> {
        self.producer.abort().await
    }
}
