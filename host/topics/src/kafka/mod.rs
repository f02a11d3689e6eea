//! Topics on Kafka, through librdkafka.

mod administration;
mod client;
mod consumer;
mod ffi;
mod groups;
mod member;
mod producer;
mod reader;

use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use tokio::sync::Semaphore;

use self::client::Admin;
use self::consumer::{KafkaConsumer, SharedByConsumers};
pub use self::ffi::{GroupMember, Origin, TopicSetting};
pub use self::member::Member;
pub use self::producer::Transactional;
use self::producer::{KafkaProducer, SharedByProducers};
use self::reader::KafkaTail;
pub use self::reader::Log;
use crate::api::{Consumer, Extent, Fetched, NewTopic, Page, Producer, Selection, Tail, TopicIds, Topics};
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError};
use crate::subscription::{Subscription, check_topic_name};

/// Each admin request has a client of its own, with several threads.
const CONCURRENT_REQUESTS: usize = 16;

pub struct Kafka {
    admin: Client,
    producers: SharedByProducers,
    consumers: SharedByConsumers,
    requests: Semaphore,
}

impl Kafka {
    /// `admin` has the worker's own connection settings.
    pub fn new(admin: Client) -> Self {
        Self {
            admin,
            producers: SharedByProducers::default(),
            consumers: SharedByConsumers::default(),
            requests: Semaphore::new(CONCURRENT_REQUESTS),
        }
    }

    pub async fn cluster_id(&self) -> Result<String> {
        self.with_admin(self.admin.clone(), Admin::cluster_id).await
    }

    /// Creates the topic if it is missing, checks that it is only compacted, and lists its partitions.
    pub async fn compacted_topic(&self, client: Client, topic: NewTopic) -> Result<Vec<TopicPartition>> {
        self.with_admin(client.clone(), move |admin| {
            admin.create_if_missing(&client, &topic)?;
            let name = &topic.name;
            let count = admin.partition_count(&topic.name)?;
            match admin.topic_settings(name)?.remove("cleanup.policy") {
                Some(policy) if policy != "compact" => Err(TopicsError::Invalid(format!(
                    "The topic {name} has cleanup.policy={policy}, and would lose what the cluster stores in it. Set it to compact"
                ))),
                _ => Ok((0..count).map(|partition| TopicPartition { topic: name.clone(), partition }).collect()),
            }
        }).await
    }

    /// `group` is never joined. An error of `apply` ends the reading.
    pub async fn follow(
        &self,
        client: Client,
        group: &str,
        partitions: Vec<TopicPartition>,
        apply: impl FnMut(&Fetched) -> Result<()> + Send + 'static,
    ) -> Result<Log> {
        Log::follow(client, group.into(), partitions, apply).await
    }

    pub async fn join(&self, client: Client, group: &str, topic: &str) -> Result<Member> {
        Member::join(client, group.into(), topic.into()).await
    }

    /// Fences every earlier producer of this id. `timeout` holds unless the client sets `transaction.timeout.ms`.
    pub async fn transactional(&self, client: Client, id: String, timeout: Duration) -> Result<Transactional> {
        Transactional::start(client, id, timeout, &self.producers).await
    }

    /// A client lives for one request, so an idle worker has none.
    async fn with_admin<T: Send + 'static>(
        &self,
        client: Client,
        request: impl FnOnce(&Admin) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.requests.acquire().await;
        blocking(move || request(&Admin::connect(&client)?)).await
    }
}

#[async_trait]
impl Topics for Kafka {
    fn producer(&self, client: Client) -> Result<Box<dyn Producer>> {
        Ok(Box::new(KafkaProducer::new(client, &self.producers)?))
    }

    fn dead_letter_producer(&self, client: Client) -> Result<Box<dyn Producer>> {
        self.producer(client)
    }

    async fn check_login(&self, client: Client) -> Result<()> {
        if !client.is_secured() {
            return Ok(());
        }
        // Connecting checks the login.
        self.with_admin(client.to_admin(), |_| Ok(())).await
    }

    async fn create_topic(&self, client: Client, topic: NewTopic) -> Result<()> {
        self.with_admin(client.clone(), move |admin| admin.create_if_missing(&client, &topic)).await
    }

    async fn consumer(&self, client: Client, group: &str, subscription: Subscription) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(KafkaConsumer::join(&client, group, subscription, &self.consumers).await?))
    }

    async fn list(&self) -> Result<Vec<(String, i32)>> {
        self.with_admin(self.admin.clone(), Admin::topics).await
    }

    async fn ids(&self, client: Client, mut topics: Vec<String>) -> Result<TopicIds> {
        topics.retain(|topic| check_topic_name(topic).is_ok());
        topics.sort_unstable();
        topics.dedup();
        let mut ids = self.with_admin(client.to_admin(), move |admin| admin.topic_ids(&topics)).await?;
        ids.retain(|_, id| !id.is_empty());
        Ok(ids)
    }

    async fn browse(&self, client: Client, topic: &str, selection: Selection) -> Result<Page> {
        let topic = topic.to_owned();
        self.with_admin(client.clone(), move |admin| reader::browse(admin, &client, &topic, selection)).await
    }

    async fn extent(&self, client: Client, topic: &str) -> Result<Extent> {
        let topic = topic.to_owned();
        self.with_admin(client.to_admin(), move |admin| reader::extent(admin, &client, &topic)).await
    }

    async fn tail(&self, client: Client, from: Offsets) -> Result<Box<dyn Tail>> {
        let budget = self.consumers.budget.for_consumer(Duration::ZERO);
        Ok(Box::new(blocking(move || KafkaTail::open(&client, from, budget)).await?))
    }

    async fn back_to(&self, client: Client, from: Offsets, time_ms: i64) -> Result<Offsets> {
        self.with_admin(client.to_admin(), move |_| reader::back_to(&client, from, time_ms)).await
    }

    async fn group_offsets(&self, client: Client, group: &str) -> Result<Offsets> {
        let group = group.to_owned();
        self.with_admin(client.clone(), move |admin| groups::offsets(admin, &client, &group)).await
    }

    async fn alter_group_offsets(&self, admin: Client, group: &str, changes: OffsetChanges) -> Result<()> {
        let group = group.to_owned();
        self.with_admin(admin, move |admin| groups::alter(admin, &group, &changes)).await
    }

    async fn delete_group(&self, admin: Client, group: &str) -> Result<()> {
        let group = group.to_owned();
        self.with_admin(admin, move |admin| groups::delete(admin, &group)).await
    }
}
