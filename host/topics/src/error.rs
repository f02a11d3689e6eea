//! The errors of this crate, and the messages that Kafka and embedded topics share.

use std::ops::Range;

use ferrule_model::plugin::TopicPartition;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TopicsError {
    #[error("{0}")]
    NotFound(String),
    /// The request is wrong or is not permitted, so a retry will not help.
    #[error("{0}")]
    Invalid(String),
    /// A retry may succeed.
    #[error("{0}")]
    Failed(String),
}

impl From<ferrule_store::StoreError> for TopicsError {
    fn from(error: ferrule_store::StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, TopicsError>;

pub fn no_such_topic(topic: &str) -> TopicsError {
    TopicsError::NotFound(format!("Topic {topic} not found"))
}

/// Explains that a sink's next offset lies outside what the partition holds.
pub fn out_of_range(at: &TopicPartition, offset: i64, Range { start, end }: Range<i64>) -> TopicsError {
    let cause = if offset < start {
        let count = start - offset;
        format!(
            "{count} records of {at} were removed before this sink had read them: it is at offset {offset}, and retention has kept those from {start} on"
        )
    } else {
        format!(
            "This sink is at offset {offset} of {at}, which the partition has lost or never had: it holds those from {start} up to {end}"
        )
    };
    TopicsError::Invalid(format!(
        "{cause}. Have the source send them again if the target needs them. To go on from what is left, stop the sink and \
         PATCH its offset to {start}. To do so unasked, set consumer.override.auto.offset.reset=earliest"
    ))
}

pub fn group_has_members(group: &str) -> TopicsError {
    TopicsError::Failed(format!(
        "The consumer group {group} still has members. Stop whatever else reads in it, or wait until a member \
         that was not closed has timed out, then try again"
    ))
}

pub fn too_large(limit: usize) -> String {
    format!(
        "the record is larger than {limit} bytes. Raise producer.override.max.request.size, and on Kafka \
         the topic's max.message.bytes"
    )
}

pub fn stopped_producer() -> TopicsError {
    TopicsError::Failed("not sent, because an earlier record failed".into())
}
