//! What librdkafka tells a client besides records.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

/// During an outage every reconnection fails, many times a second.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A client's context: the logging that all share, around the state of one role.
#[derive(Default)]
pub struct Context<S> {
    pub state: S,
    last_error: Mutex<Option<String>>,
    last_logged: Mutex<Option<Instant>>,
}

impl<S> Context<S> {
    /// Why the client cannot reach Kafka, as far as it has said.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}

impl<S: Send + Sync> ClientContext for Context<S> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // Failures come again as errors.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && !matches!(facility, "FAIL" | "CONFWARN") {
            tracing::warn!("Kafka: {message}");
        } else {
            tracing::debug!("Kafka: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            return;
        }
        *self.last_error.lock() = Some(reason.into());
        let mut last_logged = self.last_logged.lock();
        if last_logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *last_logged = Some(Instant::now());
            tracing::warn!("Kafka: {reason}");
        }
    }
}
