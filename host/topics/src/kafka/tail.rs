//! Reads given partitions from given offsets, outside any group, and sees only what is committed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, bindings as sys};
use tokio::sync::OwnedSemaphorePermit;

use super::consumer::check_passing;
use super::context::Context;
use super::elsewhere::DropElsewhere;
use super::log::locate;
use super::records::RecordQueue;
use super::wakeup::Wakeup;
use super::{client_config, partition_list};
use crate::{Client, Fetched, Result, Tail, TopicsError, blocking};

pub type Native = DropElsewhere<BaseConsumer<Context<()>>>;

pub struct Reader {
    /// The queues are dropped before their clients.
    records: RecordQueue,
    events: Wakeup,
    surveyors_events: Wakeup,
    consumer: Native,
    /// A client of its own, since the reader's fetches wait.
    pub surveyor: Arc<Native>,
}

pub fn outside_any_group(client: &Client) -> Result<ClientConfig> {
    let mut config = client_config(client.native()?);
    // librdkafka wants a group even for a consumer that never joins it.
    config.set("group.id", "ferrule-browser").set("allow.auto.create.topics", "false").remove("group.instance.id");
    Ok(config)
}

fn check(code: RDKafkaErrorCode, reason: &str, topic: Option<&str>) -> Result<()> {
    match (code, topic) {
        (RDKafkaErrorCode::TopicAuthorizationFailed, Some(topic)) => Err(TopicsError::Invalid(format!(
            "Kafka refuses to read the topic {topic}. Grant the permission READ on it"
        ))),
        // The group is never joined here.
        (RDKafkaErrorCode::GroupAuthorizationFailed, _) => Ok(()),
        (RDKafkaErrorCode::AutoOffsetReset, _) => Err(TopicsError::NotFound(format!("Kafka: {reason}"))),
        _ => check_passing(code, reason),
    }
}

impl Reader {
    /// The surveyor gets `config` as it is. Blocks.
    pub fn open(
        client: &Client,
        mut config: ClientConfig,
        queue_bytes: usize,
        from: &[(TopicPartition, Offset)],
    ) -> Result<Self> {
        let surveyor = Arc::new(Native::new(config.create_with_context(Context::new(client))?));
        config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
        config.set("queued.max.messages.kbytes", (queue_bytes >> 10).to_string());
        let consumer = Native::new(config.create_with_context(Context::new(client))?);
        let native = consumer.client().native_ptr();
        // SAFETY: the handles are new, and the order of the fields keeps the client alive for longer.
        let reader = unsafe {
            let (records, events) = (RecordQueue::new(native), Wakeup::new(sys::rd_kafka_queue_get_consumer(native)));
            from.iter().for_each(|(at, _)| records.receive_from(native, at));
            let surveyors_events = Wakeup::new(sys::rd_kafka_queue_get_consumer(surveyor.client().native_ptr()));
            Self { records, events, surveyors_events, consumer, surveyor }
        };
        reader.consumer.assign(&partition_list(from.iter().map(|(at, offset)| (at, *offset)))?)?;
        Ok(reader)
    }

    /// The next records, which may be none, and the positions that are known. Safe to cancel.
    pub async fn next(&self, max_records: usize) -> Result<(Fetched, Offsets)> {
        tokio::select! {
            () = self.records.wakeup.non_empty() => {}
            () = self.events.non_empty() => {}
            () = self.surveyors_events.non_empty() => drop(self.surveyor.poll(Duration::ZERO)),
        }
        let mut reached = Offsets::new();
        let fetched = self.records.drain(max_records, |code, reason, place| match code {
            RDKafkaErrorCode::PartitionEOF => {
                reached.extend(place);
                Ok(())
            }
            _ => check(code, reason, place.as_ref().map(|(at, _)| at.topic.as_str())),
        })?;
        if let Some(Err(KafkaError::MessageConsumption(code) | KafkaError::MessageConsumptionFatal(code))) =
            self.consumer.poll(Duration::ZERO)
        {
            check(code, &code.to_string(), None)?;
        }
        self.consumer.context().check_login()?;
        // A position also passes the markers that end transactions.
        for at in self.consumer.position()?.elements() {
            if let Offset::Offset(offset) = at.offset() {
                let known = reached.entry(TopicPartition { topic: at.topic().into(), partition: at.partition() });
                known.and_modify(|known| *known = offset.max(*known)).or_insert(offset);
            }
        }
        Ok((fetched, reached))
    }
}

pub struct KafkaTail {
    reader: Reader,
    partitions: Arc<[TopicPartition]>,
    max_records: usize,
    _budget: Option<OwnedSemaphorePermit>,
}

impl KafkaTail {
    /// Blocks.
    pub fn open(client: &Client, from: Offsets, budget: (usize, Option<OwnedSemaphorePermit>)) -> Result<Self> {
        let mut config = outside_any_group(client)?;
        config.set("isolation.level", "read_committed").set("auto.offset.reset", "error");
        let starts = Vec::from_iter(from.iter().map(|(at, offset)| (at.clone(), Offset::Offset(*offset))));
        Ok(Self {
            reader: Reader::open(client, config, budget.0, &starts)?,
            partitions: from.into_keys().collect(),
            max_records: client.max_poll_records(),
            _budget: budget.1,
        })
    }
}

#[async_trait]
impl Tail for KafkaTail {
    async fn next(&mut self) -> Result<(Fetched, Offsets)> {
        self.reader.next(self.max_records).await
    }

    async fn ends(&mut self) -> Result<Offsets> {
        let (surveyor, partitions) = (self.reader.surveyor.clone(), self.partitions.clone());
        blocking(move || locate(&surveyor, &partitions, Offset::End)).await
    }
}
