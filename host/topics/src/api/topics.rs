use std::collections::BTreeMap;

use async_trait::async_trait;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{OffsetChanges, Offsets};

use super::{Consumer, Extent, Page, Producer, Selection, Tail};
use crate::client::Client;
use crate::error::Result;
use crate::subscription::Subscription;

/// The id of each topic, by its name. A topic that is deleted and created again gets a new id.
pub type TopicIds = BTreeMap<String, String>;

/// Gives the consumer group of each sink that exists, with what it reads. `None` may be any topic.
pub type GroupsInUse = Box<dyn Fn() -> Vec<(String, Option<Subscription>)> + Send + Sync>;

#[async_trait]
pub trait Topics: Send + Sync {
    /// The producer connects on first use.
    fn producer(&self, client: Client) -> Result<Box<dyn Producer>>;

    /// This producer reports where each record went, and does not wait at the size cap of embedded topics.
    fn dead_letter_producer(&self, client: Client) -> Result<Box<dyn Producer>>;

    /// Fails if the client's credentials or certificates are refused. It does not fail during an outage.
    async fn check_login(&self, client: Client) -> Result<()>;

    /// Leaves a topic that exists as it is.
    async fn create_topic(&self, admin: Client, topic: NewTopic) -> Result<()>;

    async fn consumer(&self, client: Client, group: &str, subscription: Subscription) -> Result<Box<dyn Consumer>>;

    /// Lists names and partition counts, without Kafka's internal topics.
    async fn list(&self) -> Result<Vec<(String, i32)>>;

    /// The answer leaves out topics that do not exist, and those of brokers too old to have ids.
    async fn ids(&self, client: Client, topics: Vec<String>) -> Result<TopicIds>;

    /// Embedded topics keep records until they are read, and must not wait for the group of a deleted sink.
    fn set_groups_in_use(&self, _: GroupsInUse) {}

    /// Reads outside any group, and never waits for new records.
    async fn browse(&self, admin: Client, topic: &str, selection: Selection) -> Result<Page>;

    async fn extent(&self, consumer: Client, topic: &str) -> Result<Extent>;

    /// `from` must name at least one partition, and all of them must exist.
    async fn tail(&self, consumer: Client, from: Offsets) -> Result<Box<dyn Tail>>;

    /// Moves each offset back to its partition's first record from that time on, if that is earlier.
    async fn back_to(&self, consumer: Client, from: Offsets, time_ms: i64) -> Result<Offsets>;

    async fn group_offsets(&self, admin: Client, group: &str) -> Result<Offsets>;

    /// The group must have no members.
    async fn alter_group_offsets(&self, admin: Client, group: &str, changes: OffsetChanges) -> Result<()>;

    /// The group must have no members. It is no error if the group does not exist.
    async fn delete_group(&self, admin: Client, group: &str) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    /// The value -1, here and for `replicas`, asks for the broker's default.
    pub partitions: i32,
    pub replicas: i32,
    /// With this, the topic gets fewer replicas if there are fewer brokers.
    pub cap_replicas: bool,
    pub settings: Settings,
}
