//! Lookups of topics. Every call blocks, and one that fails refreshes the client's metadata.

use std::time::Duration;

use ferrule_model::config::Settings;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::kafka::ffi::{ByTopic, TopicDescription, TopicSetting, describe_configs, describe_topics};

const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the client learn the brokers and a topic's leaders again, and gives the topic's error.
///
/// librdkafka sends a request to the broker that it last heard of, and learns nothing when that broker is gone.
pub fn refresh_metadata<C: ClientContext>(client: &Client<C>, topic: &str) -> Option<Code> {
    let metadata = client.fetch_metadata(Some(topic), REFRESH_TIMEOUT).ok()?;
    metadata.topics().first()?.error().map(Code::from)
}

/// An id is empty if the broker has none. `topics` must be legal names, with no repeats.
pub fn topic_ids<C: ClientContext>(client: &Client<C>, topics: &[String]) -> Result<ByTopic<String>, Code> {
    let described = topic_descriptions(client, topics)?;
    Ok(described.into_iter().map(|(topic, description)| (topic, description.map(|found| found.id))).collect())
}

/// `topics` must be legal names, with no repeats.
pub fn topic_descriptions<C: ClientContext>(
    client: &Client<C>,
    topics: &[String],
) -> Result<ByTopic<TopicDescription>, Code> {
    describe(client, topics, describe_topics)
}

/// The error for a topic is `TopicAuthorizationFailed` if the client lacks the permission `DESCRIBE_CONFIGS`.
pub fn topic_settings<C: ClientContext>(client: &Client<C>, topics: &[String]) -> Result<ByTopic<Settings>, Code> {
    let plain = |settings: Vec<TopicSetting>| settings.into_iter().map(|one| (one.name, one.value)).collect();
    let described = describe(client, topics, describe_configs)?;
    Ok(described.into_iter().map(|(topic, settings)| (topic, settings.map(plain))).collect())
}

fn describe<C: ClientContext, T>(
    client: &Client<C>,
    topics: &[String],
    request: impl FnOnce(&Client<C>, &[String]) -> Result<ByTopic<T>, Code>,
) -> Result<ByTopic<T>, Code> {
    let Some(first) = topics.first() else { return Ok(ByTopic::new()) };
    let answer = request(client, topics);
    if answer.is_err() {
        refresh_metadata(client, first);
    }
    answer
}

pub fn is_internal(topic: &str) -> bool {
    matches!(topic, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}
