use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::batch::{Encoding, Record};
use ferrule_model::plugin::Rejection;
use ferrule_model::{Batch, Datum};
use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Message, bindings as sys};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::Context;
use super::wakeup::Wakeup;
use crate::budget::{Budget, DEFAULT_PRODUCER_BYTES, Room, Window};
use crate::{Client, Producer, Receipt, Result, TopicsError, blocking, check_topic_name, stopped_producer, too_large};

pub struct KafkaProducer {
    config: ClientConfig,
    max_record_bytes: usize,
    window: Window,
    connection: Option<(Arc<Connection>, AbortOnDropHandle<()>)>,
    /// Records are numbered, so that a delivery report finds its batch.
    next_number: usize,
}

impl KafkaProducer {
    pub fn new(client: &Client, budget: &Budget) -> Result<Self> {
        Ok(Self {
            config: super::client_config(client.native()?),
            max_record_bytes: client.max_record_bytes(),
            window: budget.for_producer(client.number("buffer.memory", DEFAULT_PRODUCER_BYTES)),
            connection: None,
            next_number: 0,
        })
    }

    async fn connection(&mut self) -> Result<Arc<Connection>> {
        if let Some((connection, _)) = &self.connection {
            return Ok(connection.clone());
        }
        let config = self.config.clone();
        let connection = Arc::new(blocking(move || Connection::open(&config)).await?);
        let reports = tokio::spawn(connection.clone().serve_reports().in_current_span());
        Ok(self.connection.insert((connection, AbortOnDropHandle::new(reports))).0.clone())
    }
}

#[async_trait]
impl Producer for KafkaProducer {
    async fn send(&mut self, batch: Batch) -> Result<Receipt> {
        let room = self.window.room(batch.weight()).await;
        let connection = self.connection().await?;
        let producer = connection.producer();
        let ledger = &producer.context().state;
        let first = self.next_number;
        let receipt = ledger.lock().open(first, batch.len(), room)?;
        self.next_number += batch.len();

        let bad_names: Vec<_> = batch.topics.iter().map(|topic| check_topic_name(topic).err()).collect();
        let mut outcome = Ok(None);
        let mut queued = 0;
        for record in batch.iter() {
            let reason = match &bad_names[record.descriptor.topic as usize] {
                Some(reason) => reason.clone(),
                None => match enqueue(producer, record, first + queued) {
                    Ok(()) => {
                        queued += 1;
                        continue;
                    }
                    Err(error) => match error.rdkafka_error_code() {
                        Some(RDKafkaErrorCode::MessageSizeTooLarge) => too_large(self.max_record_bytes),
                        Some(RDKafkaErrorCode::UnknownPartition) => "the record's partition does not exist".into(),
                        _ => {
                            let fatal = producer.client().fatal_error().map(|(_, reason)| reason);
                            outcome = Err(refusal(record.topic(), &fatal.unwrap_or_else(|| error.to_string())));
                            break;
                        }
                    },
                },
            };
            outcome = Ok(Some(Rejection { index: queued as u32, message: reason }));
            break;
        }
        ledger.lock().seal(first, batch.len() - queued, outcome);
        Ok(Box::pin(async { receipt.await.unwrap_or_else(|_| Err(stopped_producer())) }))
    }
}

#[inline]
fn enqueue(producer: &Native, record: Record<'_>, number: usize) -> std::result::Result<(), KafkaError> {
    fn bytes(datum: Datum<'_>) -> Option<&[u8]> {
        (datum.encoding != Encoding::Null).then_some(datum.bytes)
    }
    let headers = (record.headers().len() > 0).then(|| {
        record.headers().fold(OwnedHeaders::new_with_capacity(record.headers().len()), |headers, (name, value)| {
            headers.insert(Header { key: &String::from_utf8_lossy(name), value: bytes(value) })
        })
    });
    let message = BaseRecord {
        topic: record.topic(),
        partition: record.partition(),
        key: bytes(record.key()),
        payload: bytes(record.value()),
        timestamp: record.timestamp(),
        headers,
        delivery_opaque: number,
    };
    producer.send(message).map_err(|(error, _)| error)
}

fn refusal(topic: &str, reason: &str) -> TopicsError {
    TopicsError::Failed(format!("Kafka did not take a record for the topic {topic}: {reason}"))
}

type Native = BaseProducer<Context<Mutex<Ledger>>>;

/// `None` only while it is being dropped.
struct Connection(Option<(Wakeup, Native)>);

impl Connection {
    fn open(config: &ClientConfig) -> Result<Self> {
        let producer: Native = config.create_with_context(Context::default())?;
        // SAFETY: the handle is new, and a tuple drops the wakeup before the producer.
        let wakeup = unsafe { Wakeup::new(sys::rd_kafka_queue_get_main(producer.client().native_ptr())) };
        Ok(Self(Some((wakeup, producer))))
    }

    fn producer(&self) -> &Native {
        &self.0.as_ref().expect("not dropped").1
    }

    async fn serve_reports(self: Arc<Self>) {
        while let Some((wakeup, producer)) = &self.0 {
            wakeup.non_empty().await;
            producer.poll(Duration::ZERO);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Destroying a client waits for its threads.
        let parts = self.0.take();
        tokio::task::spawn_blocking(move || drop(parts));
    }
}

/// The batches that are on their way, oldest first.
#[derive(Default)]
struct Ledger {
    batches: VecDeque<InFlight>,
    failed: bool,
}

struct InFlight {
    first: usize,
    /// Reports still to come, and one more until the whole batch has been queued.
    awaited: usize,
    outcome: Result<Option<Rejection>>,
    reply: oneshot::Sender<Result<Option<Rejection>>>,
    _room: Room,
}

impl Ledger {
    fn open(&mut self, first: usize, len: usize, room: Room) -> Result<oneshot::Receiver<Result<Option<Rejection>>>> {
        if self.failed {
            return Err(stopped_producer());
        }
        let (reply, receipt) = oneshot::channel();
        self.batches.push_back(InFlight { first, awaited: len + 1, outcome: Ok(None), reply, _room: room });
        Ok(receipt)
    }

    fn seal(&mut self, first: usize, not_queued: usize, outcome: Result<Option<Rejection>>) {
        self.settle(first, not_queued + 1, outcome);
    }

    #[inline]
    fn settle(&mut self, number: usize, reports: usize, outcome: Result<Option<Rejection>>) {
        let index = self.batches.partition_point(|batch| batch.first <= number) - 1;
        let batch = &mut self.batches[index];
        if !matches!(outcome, Ok(None)) && batch.outcome.is_ok() {
            (batch.outcome, self.failed) = (outcome, true);
        }
        batch.awaited -= reports;
        if batch.awaited == 0
            && let Some(done) = self.batches.remove(index)
        {
            let _ = done.reply.send(done.outcome);
        }
    }
}

impl ProducerContext for Context<Mutex<Ledger>> {
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        // A broker refuses whole requests, so its error does not show which record was at fault.
        let outcome = result.as_ref().map(|_| None).map_err(|(error, message)| {
            let remedy = match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge) => {
                    ". Raise the topic's max.message.bytes, or set producer.override.batch.size below it"
                }
                _ => "",
            };
            refusal(message.topic(), &format!("{error}{remedy}"))
        });
        self.state.lock().settle(number, 1, outcome);
    }
}
