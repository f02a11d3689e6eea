//! A worker's membership of its cluster's group. The consumer reads nothing, and may or may not own a partition.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaRespErr};
use rdkafka::{ClientConfig, TopicPartitionList};
use tokio::sync::{Notify, SetOnce};
use tokio_util::task::AbortOnDropHandle;

use super::client::{BlockingDrop, Context, PlainConsumer, client_config, group_name};
use super::ffi::{GroupMember, Queue, describe_group};
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError};

const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct GroupEvents {
    rebalanced: Notify,
    refusal: SetOnce<TopicsError>,
}

impl ConsumerContext for Context<GroupEvents> {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, _: &mut TopicPartitionList) {
        let _ = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => consumer.assign(&TopicPartitionList::new()),
            _ => consumer.unassign(),
        };
        self.state.rebalanced.notify_one();
    }
}

struct GroupConsumer {
    events: Queue,
    consumer: Arc<BlockingDrop<BaseConsumer<Context<GroupEvents>>>>,
    /// librdkafka asks the coordinator that it first found about a group for ever, even when that has moved. So each
    /// failure makes a new client, which asks in place of the member and never joins.
    describer: Mutex<Option<BlockingDrop<PlainConsumer>>>,
    client: Client,
    config: ClientConfig,
    group: String,
}

/// A member leaves the group when it is dropped.
pub struct Member {
    member: Arc<GroupConsumer>,
    _poller: AbortOnDropHandle<()>,
}

impl Member {
    pub(super) async fn join(client: Client, group: String, topic: String) -> Result<Self> {
        let member = Arc::new(blocking(move || GroupConsumer::new(client, group, &topic)).await?);
        Ok(Self { _poller: AbortOnDropHandle::new(tokio::spawn(member.clone().keep_polling())), member })
    }

    /// Resolves after the next step of a rebalance, or fails once the group refuses this member.
    pub async fn rebalanced(&self) -> Result<()> {
        let events = &self.member.consumer.context().state;
        tokio::select! {
            biased;
            refusal = events.refusal.wait() => Err(refusal.clone()),
            () = events.rebalanced.notified() => Ok(()),
        }
    }

    pub async fn describe(&self) -> Result<Vec<GroupMember>> {
        let member = self.member.clone();
        blocking(move || member.describe()).await
    }

    /// Returns once the coordinator knows that this member has left.
    pub async fn leave(self) {
        let Self { member, _poller: poller } = self;
        drop(poller);
        let leave = move || {
            member.consumer.close_queue()?;
            while !member.consumer.closed() {
                member.consumer.poll(Duration::from_millis(5));
            }
            Ok(())
        };
        let _ = blocking(leave).await;
    }
}

impl GroupConsumer {
    /// This call blocks.
    fn new(client: Client, group: String, topic: &str) -> Result<Self> {
        let mut config = client_config(&client)?;
        config.set("group.id", &group).set("allow.auto.create.topics", "false");
        let consumer: BaseConsumer<_> = config.create_with_context(Context::new(&client))?;
        consumer.subscribe(&[topic])?;
        let consumer = Arc::new(BlockingDrop::new(consumer));
        Ok(Self { events: Queue::of_consumer(&consumer), consumer, describer: Mutex::default(), client, config, group })
    }

    async fn keep_polling(self: Arc<Self>) {
        loop {
            let _ = tokio::time::timeout(POLL_EVERY, self.events.non_empty()).await;
            let member = self.clone();
            let poll = move || match member.consumer.poll(Duration::ZERO) {
                Some(Err(KafkaError::MessageConsumption(code) | KafkaError::MessageConsumptionFatal(code))) => {
                    Err(member.explain(code))
                }
                _ => Ok(()),
            };
            let polled = blocking(poll).await;
            if let Err(refusal @ TopicsError::Invalid(_)) = self.consumer.context().check_login().and(polled) {
                let _ = self.consumer.context().state.refusal.set(refusal);
            }
        }
    }

    fn explain(&self, code: Code) -> TopicsError {
        let group = &self.group;
        TopicsError::Invalid(match code {
            Code::InconsistentGroupProtocol => format!(
                "The group {group} has live members of another kind, such as Java workers of Kafka Connect. Stop them \
                 all first. One that was killed counts until its session.timeout.ms has passed"
            ),
            Code::GroupAuthorizationFailed => format!("Kafka refuses the group {group}. Grant the permissions READ and DESCRIBE on it"),
            Code::InvalidSessionTimeout => "session.timeout.ms must lie between the broker's group.min.session.timeout.ms and group.max.session.timeout.ms".into(),
            Code::InvalidGroupId | Code::GroupMaxSizeReached => format!("Kafka refuses to add a worker to the group {group}: {code}"),
            _ => return TopicsError::Failed(format!("Kafka: group {group}: {code}")),
        })
    }

    /// This call blocks.
    fn describe(&self) -> Result<Vec<GroupMember>> {
        let group = group_name(&self.group)?;
        let mut describer = self.describer.lock();
        let described = match &*describer {
            Some(describer) => {
                describer.poll(Duration::ZERO);
                describe_group(describer.client(), &group)
            }
            None => describe_group(self.consumer.client(), &group),
        };
        if matches!(described, Err(Code::NotCoordinator | Code::OperationTimedOut | Code::BrokerTransportFailure)) {
            *describer = Some(BlockingDrop::new(self.config.create_with_context(Context::new(&self.client))?));
        }
        described.map_err(|code| self.explain(code))
    }
}
