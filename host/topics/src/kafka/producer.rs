use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::Batch;
use ferrule_model::batch::Descriptor;
use ferrule_model::plugin::Rejection;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::types::RDKafkaErrorCode;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::Context;
use super::elsewhere::DropElsewhere;
use super::enqueue::Enqueuer;
use super::native_producer::{NativeProducer, refusal};
use crate::budget::{Budget, DEFAULT_PRODUCER_BYTES, Window};
use crate::{Client, OnRejection, Producer, Receipt, Result, blocking, check_topic_name, stopped_producer, too_large};

/// More than librdkafka adds to a record when it checks its size.
const RECORD_OVERHEAD: usize = 100;

/// An idle client keeps four threads, which wake every second. A new one takes a new producer id, which brokers
/// remember for a day, so the limit grows each time that a client is needed again.
const IDLE_LIMITS: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(3600);

pub struct KafkaProducer {
    client: Client,
    config: ClientConfig,
    reports_places: bool,
    max_record_bytes: usize,
    window: Window,
    /// Opened by a send, and closed when it is idle.
    connection: Arc<Mutex<Option<Arc<Connection>>>>,
    _reports: Option<AbortOnDropHandle<()>>,
    idle_limit: Duration,
    /// Records are numbered, so that a delivery report finds its batch.
    next_number: usize,
}

impl KafkaProducer {
    pub fn new(client: Client, budget: &Budget, reports_places: bool) -> Result<Self> {
        Ok(Self {
            config: super::client_config(client.native()?),
            reports_places,
            max_record_bytes: client.max_record_bytes(),
            window: budget.for_producer(client.number("buffer.memory", DEFAULT_PRODUCER_BYTES)),
            connection: Arc::default(),
            _reports: None,
            idle_limit: *IDLE_LIMITS.start(),
            next_number: 0,
            client,
        })
    }

    /// For a client whose identity matters: it is never closed for being idle.
    pub fn lasting(client: Client, config: ClientConfig, budget: &Budget) -> Result<Self> {
        Ok(Self { config, idle_limit: Duration::MAX, ..Self::new(client, budget, false)? })
    }

    pub async fn connection(&mut self) -> Result<Arc<Connection>> {
        if let Some(connection) = self.connection.lock().clone() {
            return Ok(connection);
        }
        let (config, context) = (self.config.clone(), Context::new(&self.client));
        let connection =
            Arc::new(Connection(DropElsewhere::new(blocking(move || NativeProducer::open(&config, context)).await?)));
        *self.connection.lock() = Some(connection.clone());
        let reports = connection.clone().serve_reports(self.connection.clone(), self.idle_limit);
        self._reports = Some(AbortOnDropHandle::new(tokio::spawn(reports.in_current_span())));
        self.idle_limit = self.idle_limit.saturating_mul(4).min(*IDLE_LIMITS.end());
        Ok(connection)
    }
}

#[async_trait]
impl Producer for KafkaProducer {
    async fn send(&mut self, batch: &Batch, on_rejection: OnRejection) -> Result<(Receipt, Vec<Rejection>)> {
        let room = self.window.room(batch.weight()).await;
        let connection = self.connection().await?;
        let client = &connection.producer().client;
        let (ledger, first) = (&client.context().state, self.next_number);
        let receipt = ledger.lock().open(first, batch.len(), self.reports_places, room)?;
        self.next_number += batch.len();

        let bad_names: Vec<_> = batch.topics.iter().map(|topic| check_topic_name(topic).err()).collect();
        // SAFETY: the connection, and so its client, is held until the end of this call.
        let mut enqueuer = unsafe { Enqueuer::new(client.native_ptr(), batch) };
        let (mut at, mut queued, mut rejections, mut outcome) = (0, 0, Vec::new(), Ok(()));
        while at < batch.len() && outcome.is_ok() && (rejections.is_empty() || on_rejection == OnRejection::Continue) {
            let record = batch.record(at);
            let is_plain = |other: &&Descriptor| {
                let size = (other.key.span.len + other.value.span.len) as usize + RECORD_OVERHEAD;
                other.topic == record.descriptor.topic
                    && size <= self.max_record_bytes
                    && other.headers.len == 0
                    && other.partition < 0
                    && other.timestamp < 0
            };
            let run = batch.records[at..].iter().take_while(is_plain).count();
            let mut reject = |message: String| rejections.push(Rejection { index: at as u32, message });
            if let Some(reason) = &bad_names[record.descriptor.topic as usize] {
                reject(reason.clone());
                at += 1;
                continue;
            }
            let (taken, error) = match run {
                0 => enqueuer.one(at, first + at).map_or_else(|code| (0, Some(code)), |()| (1, None)),
                _ => enqueuer.run(at..at + run, first + at),
            };
            match error {
                None => {}
                Some(RDKafkaErrorCode::MessageSizeTooLarge) if run == 0 => reject(too_large(self.max_record_bytes)),
                Some(RDKafkaErrorCode::UnknownPartition) if run == 0 => {
                    reject("the record's partition does not exist".into())
                }
                Some(code) => {
                    let fatal = client.fatal_error().map(|(_, reason)| reason);
                    outcome = Err(refusal(record.topic(), code, &fatal.unwrap_or_else(|| code.to_string())));
                }
            }
            (at, queued) = (at + run.max(1), queued + taken);
        }
        drop(enqueuer);
        ledger.lock().settle(first, batch.len() - queued + 1, outcome.map(|()| None));
        Ok((Box::pin(async { receipt.await.unwrap_or_else(|_| Err(stopped_producer())) }), rejections))
    }
}

pub struct Connection(DropElsewhere<NativeProducer>);

impl Connection {
    pub fn producer(&self) -> &NativeProducer {
        &self.0
    }

    /// Ends once it has taken the connection out of `slot`, after it was idle for this long.
    async fn serve_reports(self: Arc<Self>, slot: Arc<Mutex<Option<Arc<Self>>>>, idle_limit: Duration) {
        let (producer, context) = (self.producer(), self.producer().client.context());
        loop {
            if tokio::time::timeout(idle_limit, producer.events.non_empty()).await.is_err() {
                // A send holds a third handle until its batch is in the ledger.
                let is_unused = |_: &mut Arc<Self>| Arc::strong_count(&self) == 2 && context.state.lock().is_clear();
                if slot.lock().take_if(is_unused).is_some() {
                    return;
                }
            }
            producer.serve_event();
            if let Err(refusal) = context.check_login() {
                context.state.lock().abandon(&refusal);
            }
        }
    }
}
