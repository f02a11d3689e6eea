//! A short-lived client for requests about the cluster. Every call blocks.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::context::Context;
use super::{client_config, is_internal};
use crate::{Client, Result, TopicsError, check_topic_name, no_such_topic};

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// A producer, because rust-rdkafka's admin client brings a polling thread and lacks the group calls.
pub struct Admin(BaseProducer<Context<()>>);

impl ProducerContext for Context<()> {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, _: ()) {}
}

impl Admin {
    pub fn connect(client: &Client) -> Result<Self> {
        Ok(Self(client_config(client.native()?).create_with_context(Context::default())?))
    }

    pub fn client(&self) -> &rdkafka::client::Client<Context<()>> {
        self.0.client()
    }

    /// A time-out says little, so add what the connection last reported.
    pub fn explain(&self, error: impl std::fmt::Display) -> TopicsError {
        self.0.poll(Duration::from_millis(10));
        let cause = self.0.context().last_error().map(|cause| format!(" ({cause})")).unwrap_or_default();
        TopicsError::Failed(format!("Kafka: {error}{cause}"))
    }

    pub fn cluster_id(&self) -> Result<String> {
        self.client().fetch_cluster_id(TIMEOUT).ok_or_else(|| self.explain("no broker answered"))
    }

    pub fn topics(&self) -> Result<Vec<(String, i32)>> {
        let metadata = self.client().fetch_metadata(None, TIMEOUT).map_err(|error| self.explain(error))?;
        let topics = metadata.topics().iter().filter(|topic| !is_internal(topic.name()));
        let mut topics: Vec<_> = topics.map(|topic| (topic.name().into(), topic.partitions().len() as i32)).collect();
        topics.sort();
        Ok(topics)
    }

    /// With one partition.
    pub fn create_if_missing(&self, client: &Client, topic: &str, replicas: i16) -> Result<()> {
        match self.partition_count(topic) {
            Err(TopicsError::NotFound(_)) => {}
            found => return found.map(drop),
        }
        let brokers =
            self.client().fetch_metadata(Some(topic), TIMEOUT).map_err(|error| self.explain(error))?.brokers().len();
        let new = NewTopic::new(topic, 1, TopicReplication::Fixed(i32::from(replicas).min(brokers as i32)));
        let creator: AdminClient<Context<()>> =
            client_config(client.native()?).create_with_context(Context::default())?;
        let created = creator.create_topics([&new], &AdminOptions::new().request_timeout(Some(TIMEOUT)));
        match tokio::runtime::Handle::current().block_on(created)?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(self.explain(format!("cannot create the topic {topic}: {code}")))
            }
            _ => Ok(()),
        }
    }

    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        check_topic_name(topic).map_err(|_| no_such_topic(topic))?;
        let metadata = self.client().fetch_metadata(Some(topic), TIMEOUT).map_err(|error| self.explain(error))?;
        match metadata.topics().first().map(|found| (found.error(), found.partitions().len())) {
            Some((None, count)) => Ok(count as i32),
            None | Some((Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART), _)) => {
                Err(no_such_topic(topic))
            }
            Some((Some(error), _)) => Err(self.explain(RDKafkaErrorCode::from(error))),
        }
    }
}
