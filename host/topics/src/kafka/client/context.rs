//! Receives the errors and log lines of a librdkafka client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::client::{Client, LastError, RoundTrips};
use crate::error::{Result, TopicsError};

/// During an outage every reconnection fails, many times a second.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A client's context: the logging that all share, around the state of one role.
pub struct Context<S> {
    pub state: S,
    pub round_trips: Arc<RoundTrips>,
    last_error: LastError,
    refusal: Mutex<Option<String>>,
    last_logged: Mutex<Option<Instant>>,
}

/// A consumer that has no rebalances to answer.
pub type PlainConsumer = BaseConsumer<Context<()>>;

impl ConsumerContext for Context<()> {}

impl<S: Default> Context<S> {
    pub fn new(client: &Client) -> Self {
        Self {
            state: S::default(),
            round_trips: client.round_trips.clone(),
            last_error: client.last_error.clone(),
            refusal: Mutex::default(),
            last_logged: Mutex::default(),
        }
    }

    pub fn last_error(&self) -> Option<String> {
        self.last_error.recent()
    }

    pub fn set_last_error(&self, reason: &str) {
        self.last_error.set(reason);
    }

    /// librdkafka would try a refused login for ever. Java's client gives up at once.
    pub fn check_login(&self) -> Result<()> {
        let Some(reason) = self.refusal.lock().clone() else { return Ok(()) };
        let remedy = "Check the client's sasl.* and ssl.* settings";
        Err(TopicsError::Invalid(format!("Cannot log in to Kafka: {reason}\n{remedy}")))
    }
}

/// A login that may succeed later arrives as a transport error. A TLS handshake has one code for all failures.
fn is_refusal(code: RDKafkaErrorCode, reason: &str) -> bool {
    let refusals = ["certificate verify failed", "alert bad certificate", "alert certificate", "alert unknown ca"];
    code == RDKafkaErrorCode::Authentication || refusals.iter().any(|words| reason.contains(words))
}

impl<S: Send + Sync> ClientContext for Context<S> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // librdkafka reports each failure as an error too.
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
        self.last_error.set(reason);
        if error.rdkafka_error_code().is_some_and(|code| is_refusal(code, reason)) {
            // The errors of the requests that waited for the login follow, and do not name the cause.
            self.refusal.lock().get_or_insert_with(|| reason.into());
        }
        let mut last_logged = self.last_logged.lock();
        if last_logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *last_logged = Some(Instant::now());
            tracing::warn!("Kafka: {reason}");
        }
    }
}
