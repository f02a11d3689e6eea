//! Reads given partitions from given offsets, outside any group, and sees only what is committed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset};

use crate::api::{Fetched, Tail};
use crate::blocking::blocking;
use crate::budget::ConsumerBudget;
use crate::client::Client;
use crate::error::{Result, TopicsError};
use crate::kafka::client::{
    BlockingDrop, Context, PlainConsumer, check_consumer_error, groupless_config, list_offsets, partition_list,
};
use crate::kafka::ffi::{FetchError, Queue};

pub type SharedConsumer = Arc<BlockingDrop<PlainConsumer>>;

pub struct Reader {
    records: Queue,
    events: Queue,
    consumer: SharedConsumer,
    /// Offsets are listed by a second client, since on the first the request would wait behind a fetch.
    pub offsets_client: SharedConsumer,
    offsets_client_events: Queue,
}

fn check(code: RDKafkaErrorCode, reason: &str, topic: Option<&str>) -> Result<()> {
    match (code, topic) {
        (RDKafkaErrorCode::TopicAuthorizationFailed, Some(topic)) => Err(TopicsError::Invalid(format!(
            "Kafka refuses to read the topic {topic}. Grant the permission READ on it"
        ))),
        // The group is never joined here.
        (RDKafkaErrorCode::GroupAuthorizationFailed, _) => Ok(()),
        (RDKafkaErrorCode::AutoOffsetReset, _) => Err(TopicsError::NotFound(format!("Kafka: {reason}"))),
        _ => check_consumer_error(code, reason),
    }
}

impl Reader {
    /// The client that lists offsets gets `config` unchanged. This call blocks.
    pub fn open(
        client: &Client,
        mut config: ClientConfig,
        queue_bytes: usize,
        from: &[(TopicPartition, Offset)],
    ) -> Result<Self> {
        let offsets_client: SharedConsumer =
            Arc::new(BlockingDrop::new(config.create_with_context(Context::new(client))?));
        config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
        config.set("queued.max.messages.kbytes", (queue_bytes >> 10).to_string());
        let consumer: SharedConsumer = Arc::new(BlockingDrop::new(config.create_with_context(Context::new(client))?));
        let records = Queue::new(&consumer);
        let events = Queue::of_consumer(&consumer);
        for (at, _) in from {
            records.receive_from(at);
        }
        consumer.assign(&partition_list(from.iter().map(|(at, offset)| (at, *offset)))?)?;
        Ok(Self {
            records,
            events,
            consumer,
            offsets_client_events: Queue::of_consumer(&offsets_client),
            offsets_client,
        })
    }

    /// Gives the next records, which may be none, and the positions that are known. This is safe to cancel.
    pub async fn next(&self, max_records: usize) -> Result<(Fetched, Offsets)> {
        tokio::select! {
            () = self.records.non_empty() => {}
            () = self.events.non_empty() => {}
            () = self.offsets_client_events.non_empty() => drop(self.offsets_client.poll(Duration::ZERO)),
        }
        let mut reached = Offsets::new();
        let fetched = self.records.drain(max_records, |FetchError { code, reason, position }| match code {
            RDKafkaErrorCode::PartitionEOF => {
                reached.extend(position);
                Ok(())
            }
            _ => check(code, &reason, position.as_ref().map(|(at, _)| at.topic.as_str())),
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
                advance(&mut reached, TopicPartition { topic: at.topic().into(), partition: at.partition() }, offset);
            }
        }
        Ok((fetched, reached))
    }
}

/// Moves a position forwards, and never back.
pub fn advance(positions: &mut Offsets, at: TopicPartition, offset: i64) {
    let position = positions.entry(at).or_insert(offset);
    *position = offset.max(*position);
}

pub struct KafkaTail {
    reader: Reader,
    partitions: Arc<[TopicPartition]>,
    max_records: usize,
    _budget: ConsumerBudget,
}

impl KafkaTail {
    /// This call blocks.
    pub fn open(client: &Client, from: Offsets, budget: ConsumerBudget) -> Result<Self> {
        let mut config = groupless_config(client)?;
        config.set("isolation.level", "read_committed").set("auto.offset.reset", "error");
        let starts = Vec::from_iter(from.iter().map(|(at, offset)| (at.clone(), Offset::Offset(*offset))));
        Ok(Self {
            reader: Reader::open(client, config, budget.queue_bytes, &starts)?,
            partitions: from.into_keys().collect(),
            max_records: client.max_poll_records(),
            _budget: budget,
        })
    }
}

#[async_trait]
impl Tail for KafkaTail {
    async fn next(&mut self) -> Result<(Fetched, Offsets)> {
        self.reader.next(self.max_records).await
    }

    async fn ends(&mut self) -> Result<Offsets> {
        let offsets_client = self.reader.offsets_client.clone();
        let partitions = self.partitions.clone();
        blocking(move || list_offsets(&offsets_client, &partitions, Offset::End)).await
    }
}
