use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::{Offsets, TopicPartition};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList, bindings as sys};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::Context;
use super::lag::KafkaLag;
use super::records::RecordQueue;
use super::subscriber::keep_subscribed;
use super::wakeup::Wakeup;
use super::{client_config, partition_list};
use crate::budget::Budget;
use crate::{Client, Consumer, Event, Fetched, LagGauge, Result, Subscription, TopicsError, blocking};

pub type Native = BaseConsumer<Context<Mutex<Rebalancing>>>;

/// A rebalance is answered later, by the task, which may first have to flush and commit.
#[derive(Default)]
pub struct Rebalancing {
    unanswered: Option<Change>,
    /// Nobody will answer any more.
    pub closing: bool,
}

#[derive(Clone)]
struct Change {
    assign: bool,
    partitions: Vec<TopicPartition>,
}

impl ConsumerContext for Context<Mutex<Rebalancing>> {
    fn rebalance(&self, consumer: &Native, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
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

fn answer(consumer: &Native, assign: bool, list: &TopicPartitionList) -> KafkaResult<()> {
    match (assign, consumer.rebalance_protocol()) {
        (true, RebalanceProtocol::Cooperative) => consumer.incremental_assign(list),
        (true, _) => consumer.assign(list),
        (false, RebalanceProtocol::Cooperative) => consumer.incremental_unassign(list),
        (false, _) => consumer.unassign(),
    }
}

fn answer_pending(consumer: &Native, seeks: &Offsets, paused: bool) -> Result<()> {
    let Some(change) = consumer.context().state.lock().unanswered.take() else { return Ok(()) };
    let start = |at| (at, seeks.get(at).map_or(Offset::Invalid, |&offset| Offset::Offset(offset)));
    let list = partition_list(change.partitions.iter().map(start))?;
    answer(consumer, change.assign, &list)?;
    // A pause outlasts the assignment that it was made in.
    match (change.assign, paused) {
        (true, true) => Ok(consumer.pause(&list)?),
        (true, false) => Ok(consumer.resume(&list)?),
        (false, _) => Ok(()),
    }
}

pub struct KafkaConsumer {
    /// For the group's events.
    wakeup: Wakeup,
    records: RecordQueue,
    membership: Membership,
    max_records: usize,
    /// A member that does not poll this often is thrown out, even if nothing arrives.
    poll_every: Duration,
    paused: bool,
    lag: Arc<KafkaLag>,
    _subscriber: AbortOnDropHandle<()>,
    _budget: Option<OwnedSemaphorePermit>,
}

/// Leaves the group when dropped, which blocks, and so happens on another thread.
struct Membership(Option<Arc<Native>>);

impl Membership {
    fn leave(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let consumer = self.0.take()?;
        Some(tokio::task::spawn_blocking(move || {
            consumer.context().state.lock().closing = true;
            let _ = answer_pending(&consumer, &Offsets::new(), true);
            if consumer.close_queue().is_ok() {
                while !consumer.closed() {
                    consumer.poll(Duration::from_millis(5));
                }
            }
        }))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}

impl KafkaConsumer {
    pub async fn join(client: &Client, group: &str, subscription: Subscription, budget: &Budget) -> Result<Self> {
        let (queue_bytes, permit) = budget.for_consumer();
        let mut config = client_config(client.native()?);
        config.set("group.id", group).set("queued.max.messages.kbytes", (queue_bytes >> 10).to_string());
        let context = Context::new(client);
        let consumer: Arc<Native> = Arc::new(blocking(move || Ok(config.create_with_context(context)?)).await?);
        let skips_to_end = client.get("auto.offset.reset").is_some_and(|reset| reset.eq_ignore_ascii_case("latest"));
        let start = if skips_to_end { Offset::End } else { Offset::Beginning };
        let refresh = Duration::from_millis(client.number("metadata.max.age.ms", usize::MAX).clamp(100, 30_000) as u64);
        let subscriber = tokio::spawn(keep_subscribed(consumer.clone(), subscription, refresh).in_current_span());
        Ok(Self {
            // SAFETY: the handle is new, and `wakeup` is dropped before `membership`.
            wakeup: unsafe { Wakeup::new(sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr())) },
            // SAFETY: as above.
            records: unsafe { RecordQueue::new(consumer.client().native_ptr()) },
            lag: KafkaLag { consumer: Arc::downgrade(&consumer), start }.into(),
            membership: Membership(Some(consumer)),
            max_records: client.max_poll_records(),
            poll_every: Duration::from_millis(client.number("max.poll.interval.ms", 300_000) as u64 / 3),
            paused: false,
            _subscriber: AbortOnDropHandle::new(subscriber),
            _budget: permit,
        })
    }

    fn native(&self) -> &Arc<Native> {
        self.membership.0.as_ref().expect("not closed")
    }

    fn call<F>(&self, call: F) -> impl Future<Output = Result<()>> + use<F>
    where
        F: FnOnce(&Native) -> Result<()> + Send + 'static,
    {
        let consumer = self.native().clone();
        blocking(move || call(&consumer))
    }

    fn unanswered(&self) -> Option<Event> {
        let Change { assign, partitions } = self.native().context().state.lock().unanswered.clone()?;
        let lost = self.native().assignment_lost();
        Some(if assign { Event::Assigned(partitions) } else { Event::Revoked { partitions, lost } })
    }

    /// Takes what is queued, without waiting.
    fn drain(&self) -> Result<Fetched> {
        let consumer = self.native();
        let fetched = self.records.drain(self.max_records, |code, reason, _| check_passing(code, reason))?;
        // Polling also tells the group that this member is alive.
        match consumer.poll(Duration::ZERO) {
            Some(Ok(_)) => return Err(TopicsError::Failed("Kafka's client delivered a record out of turn".into())),
            Some(Err(error)) => {
                let fatal = matches!(error, KafkaError::MessageConsumptionFatal(_)).then_some(RDKafkaErrorCode::Fatal);
                let reason = consumer.context().last_error().unwrap_or_else(|| error.to_string());
                check_passing(fatal.or(error.rdkafka_error_code()).unwrap_or(RDKafkaErrorCode::Fail), &reason)?;
            }
            None => {}
        }
        consumer.context().check_login().map(|()| fetched)
    }
}

#[async_trait]
impl Consumer for KafkaConsumer {
    async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.unanswered() {
                return Ok(event);
            }
            tokio::select! {
                biased;
                () = self.records.wakeup.non_empty() => {}
                () = self.wakeup.non_empty() => {}
                () = tokio::time::sleep(self.poll_every) => {}
            }
            let fetched = self.drain()?;
            if !fetched.batch.is_empty() {
                return Ok(Event::Records(fetched));
            }
        }
    }

    async fn assign(&mut self, seeks: &Offsets) -> Result<()> {
        if let Some(Event::Assigned(partitions)) = self.unanswered() {
            // SAFETY: the queue was made for this client.
            partitions
                .iter()
                .for_each(|at| unsafe { self.records.receive_from(self.native().client().native_ptr(), at) });
        }
        let (seeks, paused) = (seeks.clone(), self.paused);
        self.call(move |consumer| answer_pending(consumer, &seeks, paused)).await
    }

    async fn release(&mut self) -> Result<()> {
        self.assign(&Offsets::new()).await
    }

    async fn set_paused(&mut self, paused: bool) -> Result<()> {
        if std::mem::replace(&mut self.paused, paused) == paused {
            return Ok(());
        }
        self.call(move |consumer| {
            let assignment = consumer.assignment()?;
            Ok(if paused { consumer.pause(&assignment) } else { consumer.resume(&assignment) }?)
        })
        .await
    }

    async fn commit(&mut self, offsets: &Offsets) -> Result<()> {
        let list = partition_list(offsets.iter().map(|(at, &offset)| (at, Offset::Offset(offset))))?;
        self.call(move |consumer| Ok(consumer.commit(&list, CommitMode::Sync)?)).await
    }

    fn lag_gauge(&self) -> Arc<dyn LagGauge> {
        self.lag.clone()
    }

    async fn close(self: Box<Self>) {
        let Self { wakeup, records, mut membership, _subscriber: subscriber, .. } = *self;
        drop((wakeup, records, subscriber));
        if let Some(left) = membership.leave() {
            let _ = left.await;
        }
    }
}

/// Most errors are only news of a retry. These are not, and after some librdkafka would skip records.
pub fn check_passing(code: RDKafkaErrorCode, reason: &str) -> Result<()> {
    use RDKafkaErrorCode as Code;
    match code {
        Code::BadMessage
        | Code::BadCompression
        | Code::InvalidMessage
        | Code::NotImplemented
        | Code::UnsupportedCompressionType
        | Code::AutoOffsetReset
        | Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::InconsistentGroupProtocol
        | Code::InvalidGroupId
        | Code::InvalidSessionTimeout
        | Code::Fatal => Err(TopicsError::Failed(format!("Kafka: {reason}"))),
        _ => {
            tracing::debug!("Kafka: {reason}");
            Ok(())
        }
    }
}
