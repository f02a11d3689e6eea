//! A sink's consumer on Kafka.

mod commit;
mod lag;
mod membership;
mod progress;
mod subscriber;
mod topic_ids;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::commit::Commit;
use self::lag::KafkaLag;
use self::membership::{GroupConsumer, Membership, answer_pending};
use self::progress::{Commits, Progress};
use self::subscriber::keep_subscribed;
use self::topic_ids::{AssignedTopics, FETCH_ERROR_BACKOFF, SharedAdmins};
use super::client::{Context, check_consumer_error, client_config, list_offsets, offsets_of, partition_list};
use super::ffi::Queue;
use crate::api::{Consumer, Event, Fetched, LagGauge};
use crate::blocking::blocking;
use crate::budget::{Budget, ConsumerBudget};
use crate::client::{Client, LastError};
use crate::error::{Result, TopicsError, out_of_range};
use crate::subscription::Subscription;

/// Topic ids are checked this often, since a re-created topic with no record past the old offsets causes no event.
const IDLE_CHECK: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Brokers learn of a new topic a moment after it is made.
const NEW_TOPIC_ATTEMPTS: usize = 30;

/// What all consumers of a worker share.
#[derive(Default)]
pub struct SharedByConsumers {
    pub budget: Budget,
    admins: SharedAdmins,
}

pub struct KafkaConsumer {
    // The queues come first, so that `membership` drops the client last, on a blocking thread.
    group_events: Queue,
    /// Records have a queue of their own, which can be read in batches.
    records: Queue,
    membership: Membership,
    topics: AssignedTopics,
    progress: Progress,
    /// These records were taken from the queue, and wait for a check of their topics' ids.
    unchecked: Option<Fetched>,
    /// The broker does not have this offset of this partition.
    out_of_range: Option<(TopicPartition, i64)>,
    /// After an error, the client's positions have passed records that were not handed out.
    has_failed: bool,
    idle_check_at: Instant,
    /// A group with no offset starts here.
    unread: Offset,
    max_records: usize,
    /// A member that does not poll this often is evicted, even if nothing arrives.
    poll_every: Duration,
    paused: bool,
    last_error: LastError,
    lag: Arc<KafkaLag>,
    _subscriber: AbortOnDropHandle<()>,
    _budget: ConsumerBudget,
}

impl KafkaConsumer {
    pub async fn join(
        client: &Client,
        group: &str,
        subscription: Subscription,
        shared: &SharedByConsumers,
    ) -> Result<Self> {
        let topics = AssignedTopics::new(&shared.admins, client).await?;
        if let Some(round_trip) = topics.round_trip().await? {
            client.round_trips.add(round_trip);
        }
        let budget = shared.budget.for_consumer(client.round_trips.shortest());
        let mut config = client_config(client)?;
        config.set("group.id", group).set("queued.max.messages.kbytes", (budget.queue_bytes >> 10).to_string());
        if config.get("max.partition.fetch.bytes").is_none() {
            config.set("max.partition.fetch.bytes", budget.partition_fetch_bytes.to_string());
        }
        config.set("fetch.error.backoff.ms", FETCH_ERROR_BACKOFF.as_millis().to_string());
        let reset = client.get("auto.offset.reset");
        if reset.is_none() {
            config.set("auto.offset.reset", "error");
        }
        let context = Context::new(client);
        let consumer: Arc<GroupConsumer> = Arc::new(blocking(move || Ok(config.create_with_context(context)?)).await?);
        let skips_to_end = reset.is_some_and(|reset| reset.eq_ignore_ascii_case("latest"));
        let start = if skips_to_end { Offset::End } else { Offset::Beginning };
        let subscriber = keep_subscribed(consumer.clone(), subscription, client.clone());
        let subscriber = tokio::spawn(subscriber.in_current_span());
        Ok(Self {
            group_events: Queue::of_consumer(&consumer),
            records: Queue::new(&consumer),
            lag: KafkaLag { consumer: Arc::downgrade(&consumer), start }.into(),
            membership: Membership::new(consumer),
            topics,
            progress: Progress::default(),
            unchecked: None,
            out_of_range: None,
            has_failed: false,
            idle_check_at: Instant::now() + IDLE_CHECK,
            unread: if reset.is_none() { Offset::Beginning } else { Offset::Invalid },
            max_records: client.max_poll_records(),
            poll_every: Duration::from_millis(client.number("max.poll.interval.ms", 300_000) as u64 / 3),
            paused: false,
            last_error: client.last_error.clone(),
            _subscriber: AbortOnDropHandle::new(subscriber),
            _budget: budget,
        })
    }

    fn call<F, T>(&self, call: F) -> impl Future<Output = Result<T>> + use<F, T>
    where
        F: FnOnce(&GroupConsumer) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let consumer = Arc::clone(&self.membership);
        blocking(move || call(&consumer))
    }

    /// Takes what is queued, without waiting.
    fn drain(&mut self) -> Result<Fetched> {
        let fetched = self.records.drain(self.max_records, |error| match (error.code, error.position) {
            (RDKafkaErrorCode::AutoOffsetReset, Some((at, offset))) if offset >= 0 => {
                self.out_of_range = Some((at, offset));
                Ok(())
            }
            (code, _) => check_consumer_error(code, &error.reason),
        })?;
        // Polling also tells the group that this member is alive.
        match self.membership.poll(Duration::ZERO) {
            Some(Ok(_)) => {
                return Err(TopicsError::Failed("Kafka's client put a record among the group's events".into()));
            }
            Some(Err(error)) => {
                let fatal = matches!(error, KafkaError::MessageConsumptionFatal(_)).then_some(RDKafkaErrorCode::Fatal);
                let reason = self.membership.context().last_error().unwrap_or_else(|| error.to_string());
                check_consumer_error(fatal.or(error.rdkafka_error_code()).unwrap_or(RDKafkaErrorCode::Fail), &reason)?;
            }
            None => {}
        }
        self.membership.context().check_login().map(|()| fetched)
    }

    /// Gives the client's positions, which also pass transaction markers, unless they are ahead of the sink.
    fn positions(&self) -> Result<Offsets> {
        let is_ahead = self.has_failed || self.unchecked.is_some();
        Ok(if is_ahead { Offsets::new() } else { offsets_of(&self.membership.position()?) })
    }

    /// Learns the ids of newly assigned topics, and the group's offsets. Names a topic that has gone meanwhile.
    async fn prepare(&mut self, partitions: &[TopicPartition]) -> Result<Option<String>> {
        if partitions.iter().all(|at| self.progress.contains(at)) {
            return Ok(None);
        }
        let names = BTreeSet::from_iter(partitions.iter().map(|at| at.topic.clone()));
        for _ in 0..NEW_TOPIC_ATTEMPTS {
            let unknown = Vec::from_iter(names.iter().filter(|name| !self.topics.known.contains_key(*name)).cloned());
            if unknown.is_empty() {
                break;
            }
            let found = self.topics.look_up(unknown.clone()).await?;
            let is_complete = found.len() == unknown.len();
            self.topics.known.extend(found);
            if !is_complete {
                sleep(RETRY_PAUSE).await;
            }
        }
        if let Some(gone) = names.into_iter().find(|name| !self.topics.known.contains_key(name)) {
            return Ok(Some(gone));
        }
        let asked = partitions.to_vec();
        let mut commits = self.call(move |consumer| read_commits(consumer, &asked)).await?;
        for at in partitions {
            self.progress.add(at.clone(), self.topics.known[&at.topic].id.clone(), commits.remove(at));
        }
        Ok(None)
    }

    /// Turns what `drain` has taken, or a rebalance, into an event. A `Failed` error is worth a retry.
    async fn pending_event(&mut self) -> Result<Option<Event>> {
        let is_idle_check_due = Instant::now() >= self.idle_check_at;
        if is_idle_check_due || self.out_of_range.is_some() || self.unchecked.is_some() && !self.topics.is_confirmed() {
            self.idle_check_at = Instant::now() + IDLE_CHECK;
            if let Some(topic) = self.topics.find_recreated().await? {
                self.progress.retain(|at| at.topic != topic);
                return Ok(Some(Event::TopicReplaced(topic)));
            }
        }
        if let Some(fetched) = self.unchecked.take() {
            self.progress.hand_out(&fetched);
            return Ok(Some(Event::Records(fetched)));
        }
        if let Some((at, offset)) = self.out_of_range.clone() {
            return self.call(move |consumer| explain_out_of_range(consumer, at, offset)).await.map(Some);
        }
        let event = self.membership.unanswered();
        match &event {
            Some(Event::Assigned(partitions)) => {
                Ok(self.prepare(partitions).await?.map(Event::TopicReplaced).or(event))
            }
            None if is_idle_check_due => self.update_commits().map(|()| None),
            _ => Ok(event),
        }
    }

    fn update_commits(&mut self) -> Result<()> {
        let commits = self.progress.outdated_commits(&self.positions()?);
        if !commits.is_empty() {
            self.membership.commit(&self.progress.committing(commits)?, CommitMode::Async)?;
        }
        Ok(())
    }
}

/// This call blocks.
fn read_commits(consumer: &GroupConsumer, partitions: &[TopicPartition]) -> Result<Commits> {
    let asked = partition_list(partitions.iter().map(|at| (at, Offset::Invalid)))?;
    let refusal = |error: KafkaError| match error.rdkafka_error_code() {
        Some(RDKafkaErrorCode::GroupAuthorizationFailed | RDKafkaErrorCode::TopicAuthorizationFailed) => {
            TopicsError::Invalid(format!("Kafka: {error}"))
        }
        _ => error.into(),
    };
    let mut commits = Commits::new();
    for entry in consumer.committed_offsets(asked, REQUEST_TIMEOUT).map_err(refusal)?.elements() {
        entry.error().map_err(refusal)?;
        if let Offset::Offset(offset) = entry.offset() {
            let at = TopicPartition { topic: entry.topic().into(), partition: entry.partition() };
            commits.insert(at, Commit::read(offset, entry.metadata()));
        }
    }
    Ok(commits)
}

/// This call blocks.
fn explain_out_of_range(consumer: &GroupConsumer, at: TopicPartition, offset: i64) -> Result<Event> {
    let locate = |place| list_offsets(consumer, std::slice::from_ref(&at), place).map(|found| found[&at]);
    let bounds = locate(Offset::Beginning)?..locate(Offset::End)?;
    Err(out_of_range(&at, offset, bounds))
}

#[async_trait]
impl Consumer for KafkaConsumer {
    async fn next(&mut self) -> Result<Event> {
        loop {
            match self.pending_event().await {
                Ok(Some(event)) => return Ok(event),
                Ok(None) => {}
                Err(TopicsError::Failed(reason)) => {
                    self.last_error.set(&reason);
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
                Err(refusal) => return Err(refusal),
            }
            let waiting_since = self.records.is_empty().then(Instant::now);
            tokio::select! {
                biased;
                () = self.records.non_empty() => {
                    if let Some(since) = waiting_since {
                        self.membership.context().round_trips.add_for_records(since.elapsed());
                    }
                }
                () = self.group_events.non_empty() => {}
                () = sleep_until(self.idle_check_at.min(Instant::now() + self.poll_every)) => {}
            }
            let drained = self.drain();
            self.has_failed |= drained.is_err();
            self.unchecked = Some(drained?).filter(|fetched| !fetched.batch.is_empty());
        }
    }

    fn topic_id(&self, topic: &str) -> Option<String> {
        self.topics.known.get(topic).map(|known| known.id.clone()).filter(|id| !id.is_empty())
    }

    fn partition_counts(&self) -> BTreeMap<String, u32> {
        self.topics.known.iter().map(|(topic, known)| (topic.clone(), known.partitions)).collect()
    }

    async fn assign(&mut self, seeks: &Offsets) -> Result<()> {
        let mut starts = BTreeMap::new();
        if let Some(Event::Assigned(partitions)) = self.membership.unanswered() {
            for at in partitions {
                self.records.receive_from(&at);
                let start = self.progress.start(&at, seeks.get(&at).copied(), self.unread);
                starts.insert(at, start);
            }
        }
        let paused = self.paused;
        self.call(move |consumer| answer_pending(consumer, &starts, paused)).await
    }

    async fn release(&mut self) -> Result<()> {
        if let Some(Event::Revoked { partitions, .. }) = self.membership.unanswered() {
            let revoked = BTreeSet::from_iter(partitions);
            self.progress.retain(|at| !revoked.contains(at));
            let still_read = BTreeSet::from_iter(self.progress.topics());
            self.topics.known.retain(|topic, _| still_read.contains(topic.as_str()));
        }
        self.call(|consumer| answer_pending(consumer, &BTreeMap::new(), false)).await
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
        let commits = self.progress.commits(offsets, &self.positions()?);
        if commits.is_empty() {
            return Ok(());
        }
        let list = self.progress.committing(commits)?;
        self.call(move |consumer| Ok(consumer.commit(&list, CommitMode::Sync)?)).await
    }

    fn lag_gauge(&self) -> Arc<dyn LagGauge> {
        self.lag.clone()
    }

    async fn close(self: Box<Self>) {
        let Self { group_events, records, mut membership, _subscriber: subscriber, .. } = *self;
        drop((group_events, records, subscriber));
        if let Some(left) = membership.leave() {
            let _ = left.await;
        }
    }
}
