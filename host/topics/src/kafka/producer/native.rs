//! A producer's librdkafka client, which turns delivery reports into the outcomes of batches.

use parking_lot::{Mutex, MutexGuard};
use rdkafka::ClientConfig;
use rdkafka::client::Client;
use rdkafka::types::RDKafkaErrorCode;

use super::in_flight::{InFlight, Undelivered};
use super::topic_limits::{RECORD_OVERHEAD, RefusedSizes};
use crate::error::{Result, TopicsError};
use crate::kafka::client::Context;
use crate::kafka::ffi::{DeliveryReport, NativeProducer};

pub struct ProducerClient {
    native: NativeProducer,
    in_flight: Mutex<InFlight>,
    refused_sizes: RefusedSizes,
}

impl ProducerClient {
    /// This call blocks.
    pub fn open(config: &ClientConfig, context: Context<()>, refused_sizes: RefusedSizes) -> Result<Self> {
        Ok(Self { native: NativeProducer::open(config, context)?, in_flight: Mutex::default(), refused_sizes })
    }

    pub fn client(&self) -> &Client<Context<()>> {
        &self.native.client
    }

    pub fn context(&self) -> &Context<()> {
        self.native.client.context()
    }

    pub fn in_flight(&self) -> MutexGuard<'_, InFlight> {
        self.in_flight.lock()
    }

    pub async fn has_event(&self) {
        self.native.events.non_empty().await;
    }

    /// Takes one event, if there is one.
    pub fn serve_event(&self) {
        self.native.serve_event(|reports| self.settle(reports));
    }

    fn settle(&self, reports: &mut dyn Iterator<Item = DeliveryReport<'_>>) {
        let mut in_flight = self.in_flight();
        let mut too_large = None::<(String, usize)>;
        for report in reports {
            // A broker refuses whole requests, so its error does not show which record was at fault.
            let outcome = report.outcome().map_err(|code| refusal(&report.topic(), code, &code.to_string()));
            if let Err(Undelivered { is_too_large: true, .. }) = outcome {
                let (_, bytes) = too_large.get_or_insert_with(|| (report.topic().into(), 0));
                *bytes += report.key_and_value_bytes() + RECORD_OVERHEAD;
            }
            in_flight.settle(report.number(), 1, outcome.map(Some));
        }
        if let Some((topic, bytes)) = too_large {
            self.refused_sizes.record(&topic, bytes);
        }
    }
}

impl Drop for ProducerClient {
    /// Records that still wait must not be sent after those of a later producer.
    fn drop(&mut self) {
        self.native.purge();
        while !self.native.events.is_empty() {
            self.serve_event();
        }
    }
}

/// The error is `Invalid` if a new producer would fail in the same way.
pub fn error_of(code: RDKafkaErrorCode, message: String) -> TopicsError {
    use RDKafkaErrorCode as Code;
    match code {
        Code::InvalidRecord
        | Code::InvalidTimestamp
        | Code::InvalidTopic
        | Code::PolicyViolation
        | Code::InvalidTransactionTimeout
        | Code::TopicAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::ClusterAuthorizationFailed => TopicsError::Invalid(message),
        _ => TopicsError::Failed(message),
    }
}

pub fn refusal(topic: &str, code: RDKafkaErrorCode, reason: &str) -> Undelivered {
    let is_too_large = matches!(code, RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge);
    let remedy = match code {
        _ if is_too_large => {
            ". Requests will be smaller. With the permission DESCRIBE_CONFIGS, they are so from the start"
        }
        RDKafkaErrorCode::TopicAuthorizationFailed => ". Grant the permission WRITE on the topic",
        _ => "",
    };
    let error = error_of(code, format!("Kafka did not take a record for the topic {topic}: {reason}{remedy}"));
    Undelivered { error, is_too_large }
}
