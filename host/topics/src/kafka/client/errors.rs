use std::ffi::CString;

use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::error::{Result, TopicsError};

impl From<KafkaError> for TopicsError {
    fn from(error: KafkaError) -> Self {
        match error {
            // Its own text quotes the value, which may be a secret.
            KafkaError::ClientConfig(_, _, key, _) => {
                Self::Invalid(format!("Kafka's client refuses the value of {key}"))
            }
            other => Self::Failed(other.to_string()),
        }
    }
}

/// Fails unless librdkafka retries after this error. After some of the others it would skip records.
pub fn check_consumer_error(code: RDKafkaErrorCode, reason: &str) -> Result<()> {
    use RDKafkaErrorCode as Code;
    match code {
        Code::BadMessage
        | Code::BadCompression
        | Code::InvalidMessage
        | Code::NotImplemented
        | Code::UnsupportedCompressionType
        | Code::AutoOffsetReset
        | Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::InconsistentGroupProtocol
        | Code::InvalidGroupId
        | Code::InvalidSessionTimeout
        | Code::Fatal => Err(TopicsError::Failed(format!("Kafka: {reason}"))),
        _ => {
            tracing::debug!("Kafka: {reason}");
            Ok(())
        }
    }
}

pub fn group_name(group: &str) -> Result<CString> {
    CString::new(group).map_err(|_| TopicsError::Invalid("A group id cannot hold a NUL character".into()))
}
