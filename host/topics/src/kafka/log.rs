//! Follows compacted topics from their start, outside any group, and sees only what is committed.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::Offset;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::consumer::check_passing;
use super::context::Context;
use super::elsewhere::DropElsewhere;
use super::records::RecordQueue;
use super::wakeup::Wakeup;
use super::{client_config, partition_list};
use crate::{Client, Fetched, Result, TopicsError, blocking};

const ATTEMPT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Longer than a transaction may last.
const LONG_WAIT: Duration = Duration::from_secs(75);
const RECORDS_AT_ONCE: usize = 1000;

type Native = DropElsewhere<BaseConsumer<Context<()>>>;

pub struct Log {
    partitions: Vec<TopicPartition>,
    /// A client of its own, since the reader is told only how far transactions are decided, and its fetches wait.
    surveyor: Arc<Native>,
    /// For each partition, the offset before which all is applied.
    reached: watch::Receiver<Result<Offsets>>,
    _reader: AbortOnDropHandle<()>,
}

struct Reader {
    /// The queues are dropped before their clients.
    records: RecordQueue,
    events: Wakeup,
    surveyors_events: Wakeup,
    consumer: Native,
    surveyor: Arc<Native>,
}

impl Log {
    pub(super) async fn follow(
        client: Client,
        group: String,
        partitions: Vec<TopicPartition>,
        apply: impl FnMut(&Fetched) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let assigned = partitions.clone();
        let reader = blocking(move || {
            let mut config = client_config(client.native()?);
            // librdkafka wants a group even for a consumer that never joins it.
            config.set("group.id", group).set("allow.auto.create.topics", "false");
            let surveyor = Arc::new(Native::new(config.create_with_context(Context::new(&client))?));
            config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
            config.set("queued.max.messages.kbytes", "2048");
            let consumer = Native::new(config.create_with_context(Context::new(&client))?);
            let native = consumer.client().native_ptr();
            // SAFETY: the handles are new, and the order of the fields keeps the client alive for longer.
            let reader = unsafe {
                let (records, events) =
                    (RecordQueue::new(native), Wakeup::new(sys::rd_kafka_queue_get_consumer(native)));
                assigned.iter().for_each(|at| records.receive_from(native, at));
                let surveyors_events = Wakeup::new(sys::rd_kafka_queue_get_consumer(surveyor.client().native_ptr()));
                Reader { records, events, surveyors_events, consumer, surveyor }
            };
            reader.consumer.assign(&partition_list(assigned.iter().map(|at| (at, Offset::Beginning)))?)?;
            Ok(reader)
        })
        .await?;
        let (surveyor, (progress, reached)) = (reader.surveyor.clone(), watch::channel(Ok(Offsets::new())));
        let read = async move {
            drop(progress.send_replace(reader.run(apply, &progress).await));
        };
        Ok(Self { partitions, surveyor, reached, _reader: AbortOnDropHandle::new(tokio::spawn(read)) })
    }

    /// Returns once all that was written before this call is applied. Outages and open transactions are waited out.
    pub async fn catch_up(&self, is_wanted: impl Fn(&TopicPartition) -> bool) -> Result<()> {
        let wanted: Vec<_> = self.partitions.iter().filter(|at| is_wanted(at)).cloned().collect();
        let ends = loop {
            let (surveyor, wanted) = (self.surveyor.clone(), wanted.clone());
            match blocking(move || ends(&surveyor, &wanted)).await {
                Ok(ends) => break ends,
                Err(error) => tracing::debug!("cannot find the end of a topic yet: {error}"),
            }
            self.reached.borrow().as_ref().map_err(Clone::clone)?;
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        let behind =
            |reached: &Offsets| ends.iter().find(|(at, end)| reached.get(at).unwrap_or(&0) < end).map(|(at, _)| at);
        loop {
            if let Ok(outcome) = tokio::time::timeout(LONG_WAIT, self.wait(|reached| behind(reached).is_none())).await {
                return outcome;
            } else if let Some(at) = self.reached.borrow().as_ref().ok().and_then(behind) {
                tracing::warn!(
                    "still waiting to read {at} to its end. If Kafka is up, a transaction is open there: look for it with kafka-transactions.sh find-hanging"
                );
            }
        }
    }

    /// Resolves when the topics can be read no further.
    pub async fn failure(&self) -> TopicsError {
        self.wait(|_| false).await.expect_err("only an error ends the wait")
    }

    async fn wait(&self, is_enough: impl Fn(&Offsets) -> bool) -> Result<()> {
        let mut reached = self.reached.clone();
        let last = reached.wait_for(|reached| reached.as_ref().map_or(true, &is_enough)).await;
        last.map_err(|_| TopicsError::Failed("the reader has ended".into()))?.as_ref().map(drop).map_err(Clone::clone)
    }
}

fn ends(surveyor: &Native, partitions: &[TopicPartition]) -> Result<Offsets> {
    let found = surveyor.offsets_for_times(partition_list(partitions.iter().map(|at| (at, Offset::End)))?, ATTEMPT)?;
    let end = |at: &TopicPartition| match found
        .find_partition(&at.topic, at.partition)
        .map(|end| (end.error(), end.offset()))
    {
        Some((Ok(()), Offset::Offset(end))) => Ok((at.clone(), end)),
        other => Err(TopicsError::Failed(format!("{at}: {other:?}"))),
    };
    partitions.iter().map(end).collect()
}

fn check(code: RDKafkaErrorCode, reason: &str, topic: Option<&str>) -> Result<()> {
    match (code, topic) {
        (RDKafkaErrorCode::TopicAuthorizationFailed, Some(topic)) => Err(TopicsError::Invalid(format!(
            "Kafka refuses to read the topic {topic}. Grant the permission READ on it"
        ))),
        // The worker is told when it joins its group.
        (RDKafkaErrorCode::GroupAuthorizationFailed, _) => Ok(()),
        _ => check_passing(code, reason),
    }
}

impl Reader {
    async fn run(
        self,
        mut apply: impl FnMut(&Fetched) -> Result<()>,
        progress: &watch::Sender<Result<Offsets>>,
    ) -> Result<Offsets> {
        loop {
            tokio::select! {
                () = self.records.wakeup.non_empty() => {}
                () = self.events.non_empty() => {}
                () = self.surveyors_events.non_empty() => drop(self.surveyor.poll(Duration::ZERO)),
            }
            let mut reached = Vec::new();
            apply(&self.records.drain(RECORDS_AT_ONCE, |code, reason, place| match code {
                RDKafkaErrorCode::PartitionEOF => {
                    reached.extend(place);
                    Ok(())
                }
                _ => check(code, reason, place.as_ref().map(|(at, _)| at.topic.as_str())),
            })?)?;
            if let Some(Err(KafkaError::MessageConsumption(code) | KafkaError::MessageConsumptionFatal(code))) =
                self.consumer.poll(Duration::ZERO)
            {
                check(code, &code.to_string(), None)?;
            }
            self.consumer.context().check_login()?;
            // A position also passes the markers that end transactions.
            for at in self.consumer.position()?.elements() {
                if let Offset::Offset(offset) = at.offset() {
                    reached.push((TopicPartition { topic: at.topic().into(), partition: at.partition() }, offset));
                }
            }
            progress.send_modify(|known| {
                let Ok(known) = known else { return };
                for (at, offset) in reached {
                    known.entry(at).and_modify(|known| *known = offset.max(*known)).or_insert(offset);
                }
            });
        }
    }
}
