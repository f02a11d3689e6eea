//! A sink's consumer in its group: answering rebalances, and leaving.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::plugin::TopicPartition;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use crate::api::Event;
use crate::error::Result;
use crate::kafka::client::{Context, partition_list};

pub type GroupConsumer = BaseConsumer<Context<Mutex<Rebalancing>>>;

/// A rebalance is answered later, by the task, which may first have to flush and commit.
#[derive(Default)]
pub struct Rebalancing {
    unanswered: Option<Change>,
    /// The task has ended, so rebalances are answered at once.
    pub closing: bool,
}

#[derive(Clone)]
struct Change {
    assign: bool,
    partitions: Vec<TopicPartition>,
}

impl ConsumerContext for Context<Mutex<Rebalancing>> {
    fn rebalance(&self, consumer: &GroupConsumer, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let change = Change { assign, partitions: partitions_of(list) };
        let mut state = self.state.lock();
        if state.closing {
            let _ = answer(consumer, assign, list);
        } else {
            state.unanswered = Some(change);
        }
    }
}

fn partitions_of(list: &TopicPartitionList) -> Vec<TopicPartition> {
    list.elements().iter().map(|at| TopicPartition { topic: at.topic().into(), partition: at.partition() }).collect()
}

fn answer(consumer: &GroupConsumer, assign: bool, list: &TopicPartitionList) -> KafkaResult<()> {
    match (assign, consumer.rebalance_protocol()) {
        (true, RebalanceProtocol::Cooperative) => consumer.incremental_assign(list),
        (true, _) => consumer.assign(list),
        (false, RebalanceProtocol::Cooperative) => consumer.incremental_unassign(list),
        (false, _) => consumer.unassign(),
    }
}

/// This call blocks.
pub fn answer_pending(consumer: &GroupConsumer, starts: &BTreeMap<TopicPartition, Offset>, paused: bool) -> Result<()> {
    let Some(change) = consumer.context().state.lock().unanswered.take() else { return Ok(()) };
    let start = |at| (at, starts.get(at).copied().unwrap_or(Offset::Invalid));
    let list = partition_list(change.partitions.iter().map(start))?;
    answer(consumer, change.assign, &list)?;
    // A pause outlasts the assignment that it was made in.
    match (change.assign, paused) {
        (true, true) => Ok(consumer.pause(&list)?),
        (true, false) => Ok(consumer.resume(&list)?),
        (false, _) => Ok(()),
    }
}

/// Dropping this leaves the group. That blocks, so it happens on another thread.
pub struct Membership(Option<Arc<GroupConsumer>>);

impl Membership {
    pub fn new(consumer: Arc<GroupConsumer>) -> Self {
        Self(Some(consumer))
    }

    pub fn unanswered(&self) -> Option<Event> {
        let Change { assign, partitions } = self.context().state.lock().unanswered.clone()?;
        let lost = self.assignment_lost();
        Some(if assign { Event::Assigned(partitions) } else { Event::Revoked { partitions, lost } })
    }

    pub fn leave(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let consumer = self.0.take()?;
        Some(tokio::task::spawn_blocking(move || {
            consumer.context().state.lock().closing = true;
            let _ = answer_pending(&consumer, &BTreeMap::new(), true);
            if consumer.close_queue().is_ok() {
                while !consumer.closed() {
                    consumer.poll(Duration::from_millis(5));
                }
            }
        }))
    }
}

impl Deref for Membership {
    type Target = Arc<GroupConsumer>;

    fn deref(&self) -> &Arc<GroupConsumer> {
        self.0.as_ref().expect("the consumer has not left")
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}
