//! A producer on Kafka.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::Batch;
use ferrule_model::batch::Descriptor;
use ferrule_model::plugin::Rejection;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::types::RDKafkaErrorCode;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::connection::{Connection, topics_in_use};
use super::in_flight::{Outcome, Undelivered};
use super::native::{ProducerClient, refusal};
use super::splitter::Splitter;
use super::topic_limits::{KnownTopics, RECORD_OVERHEAD, RefusedSizes, content_bytes};
use crate::api::{OnRejection, Place, Producer, Receipt};
use crate::blocking::blocking;
use crate::budget::{Budget, ProducerBudget, Reservation};
use crate::client::Client;
use crate::error::{Result, TopicsError, too_large};
use crate::kafka::client::{Context, client_config};
use crate::kafka::ffi::Enqueuer;
use crate::subscription::check_topic_name;

/// librdkafka's default for `batch.size`.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;

/// An idle client keeps four threads, which wake every second. A new one takes a new producer id, which brokers
/// remember for a day, so the limit grows each time that a client is needed again.
const IDLE_LIMITS: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(3600);

/// What all producers of a worker share.
#[derive(Default)]
pub struct SharedByProducers {
    budget: Budget,
    refused_sizes: RefusedSizes,
}

pub struct KafkaProducer {
    client: Client,
    config: ClientConfig,
    max_record_bytes: usize,
    max_request_bytes: usize,
    budget: ProducerBudget,
    refused_sizes: RefusedSizes,
    /// A send opens the connection, which closes itself when it is idle.
    connection: Arc<Mutex<Option<Arc<Connection>>>>,
    _reports: Option<AbortOnDropHandle<()>>,
    idle_limit: Duration,
    /// Records are numbered, so that a delivery report finds its batch.
    next_number: usize,
}

/// Records of one batch that are queued together.
struct Piece<'a> {
    batch: &'a Batch,
    records: Range<usize>,
    on_rejection: OnRejection,
    reservation: Option<Reservation>,
}

impl KafkaProducer {
    pub fn new(client: Client, shared: &SharedByProducers) -> Result<Self> {
        Ok(Self {
            config: client_config(&client)?,
            max_record_bytes: client.max_record_bytes(),
            max_request_bytes: client.max_record_bytes().min(DEFAULT_BATCH_BYTES.max(client.number("batch.size", 0))),
            budget: shared.budget.for_producer(&client),
            refused_sizes: shared.refused_sizes.clone(),
            connection: Arc::default(),
            _reports: None,
            idle_limit: *IDLE_LIMITS.start(),
            next_number: 0,
            client,
        })
    }

    /// The client is then never closed for being idle, since a new one would fence it.
    pub fn transactional(self, config: ClientConfig) -> Self {
        Self { config, idle_limit: Duration::MAX, ..self }
    }

    pub async fn connection(&mut self) -> Result<Arc<Connection>> {
        if let Some(connection) = self.connection.lock().clone() {
            return Ok(connection);
        }
        let config = self.config.clone();
        let context = Context::new(&self.client);
        let refused_sizes = self.refused_sizes.clone();
        let producer = blocking(move || ProducerClient::open(&config, context, refused_sizes)).await?;
        let connection = Arc::new(Connection::new(producer, KnownTopics::new(self.refused_sizes.clone())));
        *self.connection.lock() = Some(connection.clone());
        let reports = connection.clone().serve_reports(self.connection.clone(), self.idle_limit);
        self._reports = Some(AbortOnDropHandle::new(tokio::spawn(reports.in_current_span())));
        self.idle_limit = self.idle_limit.saturating_mul(4).min(*IDLE_LIMITS.end());
        Ok(connection)
    }

    fn enqueue(
        &mut self,
        connection: &Connection,
        Piece { batch, records, on_rejection, reservation }: Piece<'_>,
        rejections: &mut Vec<Rejection>,
    ) -> Result<oneshot::Receiver<Outcome>> {
        let producer = connection.producer();
        let first = self.next_number;
        let report = producer.in_flight().open(first, records.len(), reservation)?;
        self.next_number += records.len();

        let bad_names: Vec<_> = batch.topics.iter().map(|topic| check_topic_name(topic).err()).collect();
        let mut enqueuer = Enqueuer::new(producer.client(), batch);
        let mut at = records.start;
        let mut queued = 0;
        let mut outcome = Ok(None);
        while at < records.end && outcome.is_ok() && (rejections.is_empty() || on_rejection == OnRejection::Continue) {
            let record = batch.record(at);
            // Records with only a key and a value can be queued in one call.
            let is_plain = |other: &&Descriptor| {
                let size = (other.key.span.len + other.value.span.len) as usize + RECORD_OVERHEAD;
                other.topic == record.descriptor.topic
                    && size <= self.max_record_bytes
                    && other.headers.len == 0
                    && other.partition < 0
                    && other.timestamp < 0
            };
            let run = batch.records[at..records.end].iter().take_while(is_plain).count();
            let mut reject = |message: String| rejections.push(Rejection { index: at as u32, message });
            if let Some(reason) = &bad_names[record.descriptor.topic as usize] {
                reject(reason.clone());
                at += 1;
                continue;
            }
            let number = first + at - records.start;
            let (taken, error) = match run {
                0 => enqueuer.push_one(at, number).map_or_else(|code| (0, Some(code)), |()| (1, None)),
                _ => enqueuer.push_many(at..at + run, number),
            };
            match error {
                None => {}
                Some(RDKafkaErrorCode::MessageSizeTooLarge) if run == 0 => reject(too_large(self.max_record_bytes)),
                Some(RDKafkaErrorCode::UnknownPartition) if run == 0 => {
                    reject("the record's partition does not exist".into())
                }
                Some(code) => {
                    let fatal = producer.client().fatal_error().map(|(_, reason)| reason);
                    outcome = Err(refusal(record.topic(), code, &fatal.unwrap_or_else(|| code.to_string())));
                }
            }
            at += run.max(1);
            queued += taken;
        }
        drop(enqueuer);
        producer.in_flight().settle(first, records.len() - queued + 1, outcome);
        Ok(report)
    }

    /// Each piece is acknowledged before the next is queued, so no request outgrows a piece, and none overtakes a refused one.
    async fn send_in_pieces(
        &mut self,
        connection: &Arc<Connection>,
        splitter: Splitter<'_>,
        on_rejection: OnRejection,
    ) -> Result<(Vec<Place>, Vec<Rejection>)> {
        let batch = splitter.batch;
        let topics = topics_in_use(batch);
        let is_compressed = self.config.get("compression.type").is_some_and(|codec| codec != "none");
        let is_transactional = self.config.get("transactional.id").is_some();
        let mut places = Vec::new();
        let mut rejections = Vec::new();
        let mut end = 0;
        while end < batch.len() && (rejections.is_empty() || on_rejection == OnRejection::Continue) {
            let start = end;
            end = splitter.end_of_piece(start);
            let record = batch.record(start);
            let rejection = |message| Rejection { index: start as u32, message };
            if content_bytes(record) > self.max_record_bytes {
                rejections.push(rejection(too_large(self.max_record_bytes)));
                continue;
            }
            if let Some(message) = splitter.limits[record.descriptor.topic as usize].refusal(record, is_compressed) {
                rejections.push(rejection(message));
                continue;
            }
            let piece = Piece { batch, records: start..end, on_rejection, reservation: None };
            let report = self.enqueue(connection, piece, &mut rejections)?;
            match connection.outcome(report, topics.clone()).await {
                Ok(delivered) => places.extend(delivered),
                Err(Undelivered { is_too_large: true, .. }) if splitter.may_be_refused(start) => {
                    let topic = record.topic();
                    let message = format!("the record is too large for the topic {topic}. Raise its max.message.bytes");
                    // The broker's refusal has made the transaction one that can only be aborted.
                    if is_transactional {
                        return Err(TopicsError::Invalid(message));
                    }
                    connection.producer().in_flight().clear_failure(self.next_number - 1);
                    rejections.push(rejection(message));
                }
                Err(undelivered) => return Err(undelivered.error),
            }
        }
        Ok((places, rejections))
    }
}

#[async_trait]
impl Producer for KafkaProducer {
    async fn send(&mut self, batch: &Batch, on_rejection: OnRejection) -> Result<(Receipt, Vec<Rejection>)> {
        let connection = self.connection().await?;
        let topics = topics_in_use(batch);
        connection.look_up(connection.unknown_among(&topics)).await?;
        connection.learn_partitions(batch).await?;
        let reservation = self.budget.reserve(batch.weight()).await;
        let mut splitter =
            Splitter { batch, limits: connection.limits(batch), max_request_bytes: self.max_request_bytes };
        if splitter.fits_whole() {
            let mut rejections = Vec::new();
            let piece = Piece { batch, records: 0..batch.len(), on_rejection, reservation: Some(reservation) };
            let outcome = connection.outcome(self.enqueue(&connection, piece, &mut rejections)?, topics);
            return Ok((Box::pin(async { outcome.await.map_err(|undelivered| undelivered.error) }), rejections));
        }
        // The topic's limits may have been raised, so they are read again before a record is rejected.
        if (0..batch.len()).any(|at| splitter.may_be_refused(at)) {
            connection.look_up(topics).await?;
            splitter.limits = connection.limits(batch);
        }
        let (places, rejections) = self.send_in_pieces(&connection, splitter, on_rejection).await?;
        Ok((Box::pin(std::future::ready(Ok(places))), rejections))
    }
}
