//! A client for requests about the cluster. Every call blocks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ferrule_model::config::Settings;
use rdkafka::admin::{AdminClient, AdminOptions, TopicReplication};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::config::client_config;
use super::context::Context;
use super::metadata::{self, is_internal};
use crate::api::{NewTopic, TopicIds};
use crate::client::Client;
use crate::error::{Result, TopicsError, no_such_topic};
use crate::kafka::ffi::TopicDescription;
use crate::kafka::ffi::describe_cluster;
use crate::subscription::check_topic_name;

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// The first request may include connecting.
const ROUND_TRIP_SAMPLES: usize = 3;

/// This wraps a producer, because rust-rdkafka's admin client brings a polling thread and lacks the group calls.
pub struct Admin(BaseProducer<Context<()>>);

impl ProducerContext for Context<()> {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, _: ()) {}
}

impl Admin {
    pub fn new(client: &Client) -> Result<Self> {
        Ok(Self(client_config(client)?.create_with_context(Context::new(client))?))
    }

    /// Fails if the login is refused.
    pub fn connect(client: &Client) -> Result<Self> {
        let admin = Self::new(client)?;
        let started = Instant::now();
        while client.is_secured() && started.elapsed() < TIMEOUT {
            if admin.client().fetch_cluster_id(Duration::from_millis(100)).is_some() {
                break;
            }
            admin.0.poll(Duration::from_millis(10));
            admin.0.context().check_login()?;
        }
        Ok(admin)
    }

    /// Asks the broker to create the topics, which it does if `auto.create.topics.enable` is on.
    pub fn auto_create(client: &Client, topics: &[String]) -> Result<()> {
        let mut config = client_config(&client.to_admin())?;
        let admin = Self(config.set("allow.auto.create.topics", "true").create_with_context(Context::new(client))?);
        for topic in topics {
            metadata::refresh_metadata(admin.client(), topic);
        }
        Ok(())
    }

    pub fn client(&self) -> &rdkafka::client::Client<Context<()>> {
        self.0.client()
    }

    /// A time-out says little, so this adds what the connection last reported.
    pub fn explain(&self, error: impl std::fmt::Display) -> TopicsError {
        self.0.poll(Duration::from_millis(10));
        let cause = self.0.context().last_error().map(|cause| format!(" ({cause})")).unwrap_or_default();
        TopicsError::Failed(format!("Kafka: {error}{cause}"))
    }

    pub fn cluster_id(&self) -> Result<String> {
        self.client().fetch_cluster_id(TIMEOUT).ok_or_else(|| self.explain("no broker answered"))
    }

    /// Gives the shortest time in which a broker answers a trivial request, or `None` if none does.
    pub fn round_trip(&self) -> Option<Duration> {
        let time_one = |_| {
            let asked = Instant::now();
            describe_cluster(self.client()).ok().map(|()| asked.elapsed())
        };
        (0..ROUND_TRIP_SAMPLES).map_while(time_one).min()
    }

    pub fn topics(&self) -> Result<Vec<(String, i32)>> {
        let metadata = self.client().fetch_metadata(None, TIMEOUT).map_err(|error| self.explain(error))?;
        let topics = metadata.topics().iter().filter(|topic| !is_internal(topic.name()));
        let mut topics: Vec<_> = topics.map(|topic| (topic.name().into(), topic.partitions().len() as i32)).collect();
        topics.sort();
        Ok(topics)
    }

    pub fn create_if_missing(&self, client: &Client, topic: &NewTopic) -> Result<()> {
        use RDKafkaErrorCode as Code;
        let NewTopic { name, partitions, mut replicas, cap_replicas, settings } = topic.clone();
        match self.partition_count(&name) {
            Err(TopicsError::NotFound(_)) => {}
            found => return found.map(drop),
        }
        if cap_replicas {
            let metadata = self.client().fetch_metadata(Some(&name), TIMEOUT).map_err(|error| self.explain(error))?;
            replicas = replicas.min(metadata.brokers().len() as i32);
        }
        let mut new = rdkafka::admin::NewTopic::new(&name, partitions, TopicReplication::Fixed(replicas));
        new.config = settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let creator: AdminClient<Context<()>> = client_config(client)?.create_with_context(Context::new(client))?;
        let created = creator.create_topics([&new], &AdminOptions::new().request_timeout(Some(TIMEOUT)));
        match tokio::runtime::Handle::current().block_on(created)?.pop() {
            None | Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) => Ok(()),
            Some(Err((
                _,
                code @ (Code::InvalidPartitions
                | Code::InvalidReplicationFactor
                | Code::InvalidConfig
                | Code::InvalidTopic
                | Code::PolicyViolation),
            ))) => {
                let asked = format!("{partitions} partitions, {replicas} replicas and the settings {settings:?}");
                Err(TopicsError::Invalid(format!("Kafka will not create the topic {name} with {asked}: {code}")))
            }
            Some(Err((_, Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed))) => {
                Err(TopicsError::Invalid(format!(
                    "Kafka will not create the topic {name}. Grant the permission CREATE on it, or create it with the settings {settings:?}"
                )))
            }
            Some(Err((_, code))) => Err(self.explain(format!("cannot create the topic {name}: {code}"))),
        }
    }

    /// The settings are empty if the client may not read them.
    pub fn topic_settings(&self, topic: &str) -> Result<Settings> {
        let described = metadata::topic_settings(self.client(), &[topic.into()]);
        let mut described = described.map_err(|code| self.explain(format!("cannot describe {topic}: {code}")))?;
        Ok(described.remove(topic).and_then(|settings| settings.ok()).unwrap_or_default())
    }

    /// A topic that does not exist is left out, and an id is empty if the broker has none.
    /// `topics` must be legal names, with no repeats.
    pub fn topic_ids(&self, topics: &[String]) -> Result<TopicIds> {
        Ok(self.describe_topics(topics)?.into_iter().map(|(topic, description)| (topic, description.id)).collect())
    }

    /// A topic that does not exist is left out. `topics` must be legal names, with no repeats.
    pub fn describe_topics(&self, topics: &[String]) -> Result<BTreeMap<String, TopicDescription>> {
        // A long-lived client must take its errors and log lines from its queue.
        for _ in 0..self.0.in_flight_count() {
            self.0.poll(Duration::ZERO);
        }
        let failure = |topic: &str, code| self.explain(format!("cannot describe {topic}: {code}"));
        let answers = metadata::topic_descriptions(self.client(), topics).map_err(|code| failure(&topics[0], code))?;
        let mut described = BTreeMap::new();
        for (topic, answer) in answers {
            match answer {
                Ok(description) => {
                    described.insert(topic, description);
                }
                Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Err(RDKafkaErrorCode::TopicAuthorizationFailed) => return Err(may_not_describe(&topic)),
                Err(code) => return Err(failure(&topic, code)),
            }
        }
        Ok(described)
    }

    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        check_topic_name(topic).map_err(|_| no_such_topic(topic))?;
        let metadata = self.client().fetch_metadata(Some(topic), TIMEOUT).map_err(|error| self.explain(error))?;
        match metadata.topics().first().map(|found| (found.error(), found.partitions().len())) {
            Some((None, count)) => Ok(count as i32),
            None | Some((Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART), _)) => {
                Err(no_such_topic(topic))
            }
            Some((Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED), _)) => {
                Err(may_not_describe(topic))
            }
            Some((Some(error), _)) => Err(self.explain(RDKafkaErrorCode::from(error))),
        }
    }
}

fn may_not_describe(topic: &str) -> TopicsError {
    TopicsError::Invalid(format!("Kafka refuses to describe the topic {topic}. Grant the permission DESCRIBE on it"))
}
