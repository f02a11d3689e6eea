//! A producer that writes in transactions, and that a later one of the same id fences.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ferrule_model::Batch;
use ferrule_model::plugin::Rejection;
use rdkafka::types::RDKafkaErrorCode;

use super::connection::Connection;
use super::native::error_of;
use super::sender::{KafkaProducer, SharedByProducers};
use crate::api::{OnRejection, Producer, Receipt};
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError};
use crate::kafka::client::client_config;
use crate::kafka::ffi::{TransactionStep as Step, run_transaction_step};

/// A client that was made during an outage can stay stuck after it, so one that does not start is replaced.
const INIT_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(5)..=Duration::from_secs(20);
const ABORT_ON_DROP_TIMEOUT: Duration = Duration::from_secs(5);

/// The first send begins a transaction. Dropping it aborts the one that is open.
pub struct Transactional {
    /// This is `None` only during the drop.
    producer: Option<KafkaProducer>,
    connection: Arc<Connection>,
    id: String,
    /// After this, the broker has ended the transaction in any case.
    timeout: Duration,
    is_open: bool,
}

impl Transactional {
    /// Returns once every earlier producer of this id is fenced, and its transaction has ended. Outages are waited out.
    pub(crate) async fn start(
        mut client: Client,
        id: String,
        timeout: Duration,
        shared: &SharedByProducers,
    ) -> Result<Self> {
        let timeout =
            Duration::from_millis(client.number("transaction.timeout.ms", timeout.as_millis() as usize) as u64);
        client.settings.retain(|key, _| !matches!(key.as_str(), "acks" | "retries" | "enable.idempotence"));
        let mut config = client_config(&client)?;
        config.remove("message.timeout.ms");
        // librdkafka refuses requests that may outlast the transaction.
        let request_timeout = config.get("socket.timeout.ms").and_then(|ms| ms.parse().ok()).unwrap_or(u128::MAX);
        config.set("socket.timeout.ms", request_timeout.min(timeout.as_millis()).to_string());
        config.set("transactional.id", &id).set("transaction.timeout.ms", timeout.as_millis().to_string());
        // librdkafka can lose its coordinator for good when it drops its brokers. A new client finds new brokers too.
        config.set("metadata.recovery.strategy", "none");
        let mut init_timeout = *INIT_TIMEOUTS.start();
        loop {
            let mut producer = KafkaProducer::new(client.clone(), shared)?.transactional(config.clone());
            let connection = producer.connection().await?;
            // No attempt is cut short, or this client would live on and could fence the next.
            let started = Instant::now();
            while started.elapsed() < init_timeout {
                if attempt(&connection, &id, Step::Init).await? {
                    return Ok(Self { producer: Some(producer), connection, id, timeout, is_open: false });
                }
            }
            tracing::warn!(
                "the transactions of {id} wait for Kafka. If it is up, check that it has as many brokers as transaction.state.log.replication.factor"
            );
            init_timeout = (init_timeout * 2).min(*INIT_TIMEOUTS.end());
        }
    }

    /// Fails unless every record was delivered.
    pub async fn commit(&mut self) -> Result<()> {
        self.connection.producer().in_flight().check()?;
        self.end(Step::Commit).await
    }

    /// If this succeeds, the producer can be used again, also after an error.
    pub async fn abort(&mut self) -> Result<()> {
        self.end(Step::Abort).await?;
        let producer = self.connection.producer();
        if let Some((code, reason)) = producer.client().fatal_error() {
            return Err(error_of(code, format!("Kafka has ended the transactions of {}: {reason}", self.id)));
        }
        producer.in_flight().clear_failures();
        Ok(())
    }

    async fn end(&mut self, step: Step) -> Result<()> {
        if self.is_open {
            let ended = tokio::time::timeout(self.timeout, complete(&self.connection, &self.id, step)).await;
            ended.map_err(|_| {
                TopicsError::Failed(format!("Kafka did not end a transaction of {} in time", self.id))
            })??;
            self.is_open = false;
        }
        Ok(())
    }
}

#[async_trait]
impl Producer for Transactional {
    async fn send(&mut self, batch: &Batch, on_rejection: OnRejection) -> Result<(Receipt, Vec<Rejection>)> {
        if !self.is_open {
            complete(&self.connection, &self.id, Step::Begin).await?;
            self.is_open = true;
        }
        self.producer.as_mut().expect("not dropped").send(batch, on_rejection).await
    }
}

impl Drop for Transactional {
    /// Readers would wait for an open transaction until its time is up.
    fn drop(&mut self) {
        if self.is_open {
            let producer = self.producer.take();
            let connection = self.connection.clone();
            let id = self.id.clone();
            tokio::spawn(async move {
                let _ = tokio::time::timeout(ABORT_ON_DROP_TIMEOUT, complete(&connection, &id, Step::Abort)).await;
                drop(producer);
            });
        }
    }
}

async fn complete(connection: &Arc<Connection>, id: &str, step: Step) -> Result<()> {
    while !attempt(connection, id, step).await? {}
    Ok(())
}

/// Returns false if the step must be tried again.
async fn attempt(connection: &Arc<Connection>, id: &str, step: Step) -> Result<bool> {
    let held = connection.clone();
    let failure = blocking(move || Ok(run_transaction_step(held.producer().client(), step).err())).await?;
    let Some(failure) = failure else { return Ok(true) };
    if failure.is_retriable {
        connection.producer().context().check_login()?;
        return Ok(false);
    }
    let message = if failure.code == RDKafkaErrorCode::TransactionalIdAuthorizationFailed {
        format!("Kafka refuses the transactional id {id}. Grant the permissions WRITE and DESCRIBE on it")
    } else {
        format!("A transaction of {id} failed: {}", failure.reason)
    };
    Err(error_of(failure.code, message))
}
