//! Kafka clusters that the connector's config grants, through the worker's own client. A native test has none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ferrule_model::Batch;
use ferrule_model::config::Settings;
use ferrule_model::plugin::Offsets;

use super::backend::kafka as backend;
use super::types::{IoResult, millis, none_on_timeout};

/// Where the value of a topic's setting comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It was set for the topic, or for the brokers while they ran.
    Assigned,
    /// It is in the brokers' files, or cannot be changed.
    Fixed,
    Default,
}

#[derive(Clone, Debug)]
pub struct TopicSetting {
    pub name: String,
    pub value: String,
    pub origin: Origin,
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replicas: i32,
    /// With this, a smaller cluster gets fewer replicas.
    pub cap_replicas: bool,
    pub settings: Vec<(String, String)>,
}

pub struct Fetched {
    /// Keys, values and headers are bytes.
    pub batch: Batch,
    /// The offset of each record.
    pub offsets: Vec<i64>,
    /// The offsets to read next, where they are known. They also pass the markers that end transactions.
    pub positions: Offsets,
}

pub struct Cluster(backend::Cluster);

impl Cluster {
    /// `settings` are those of Java's clients. Every broker needs a grant, as do the files and servers that its login uses.
    pub fn open(settings: &Settings) -> IoResult<Self> {
        Ok(Self(backend::Cluster::open(&Vec::from_iter(settings.clone()))?))
    }

    /// Gives each topic's partition count, without Kafka's internal topics.
    pub fn topics(&self) -> IoResult<BTreeMap<String, u32>> {
        Ok(self.0.topics()?.into_iter().collect())
    }

    /// A topic is left out if it does not exist, or its broker is too old to have ids.
    pub fn topic_ids(&self, topics: &[String]) -> IoResult<BTreeMap<String, String>> {
        Ok(self.0.topic_ids(topics)?.into_iter().collect())
    }

    /// A topic is left out if its settings may not be read.
    pub fn topic_settings(&self, topics: &[String]) -> IoResult<BTreeMap<String, Vec<TopicSetting>>> {
        let described = self.0.topic_settings(topics)?.into_iter();
        Ok(described.map(|(topic, settings)| (topic, settings.into_iter().map(Into::into).collect())).collect())
    }

    /// Leaves a topic that exists as it is.
    pub fn create_topic(&self, topic: &NewTopic<'_>) -> IoResult<()> {
        let NewTopic { name, partitions, replicas, cap_replicas, settings } = topic;
        self.0.create_topic(name, *partitions, *replicas, *cap_replicas, settings).map_err(Into::into)
    }

    /// Does nothing if the topic has that many already.
    pub fn add_partitions(&self, topic: &str, total: u32) -> IoResult<()> {
        self.0.add_partitions(topic, total).map_err(Into::into)
    }

    /// A setting with no value goes back to its default.
    pub fn alter_topic(&self, topic: &str, changes: &[(String, Option<String>)]) -> IoResult<()> {
        self.0.alter_topic(topic, changes).map_err(Into::into)
    }

    /// Gives the offsets that each of the topic's partitions holds. The end lies past open transactions.
    pub fn bounds(&self, topic: &str) -> IoResult<Vec<Range<i64>>> {
        Ok(self.0.bounds(topic)?.into_iter().map(|(start, end)| start..end).collect())
    }

    pub fn groups(&self) -> IoResult<Vec<String>> {
        self.0.groups().map_err(Into::into)
    }

    pub fn group_offsets(&self, group: &str) -> IoResult<Offsets> {
        Ok(backend::to_offsets(self.0.group_offsets(group)?))
    }

    /// Returns false, and changes nothing, if the group has members.
    pub fn set_group_offsets(&self, group: &str, offsets: &Offsets) -> IoResult<bool> {
        self.0.set_group_offsets(group, &backend::to_list(offsets)).map_err(Into::into)
    }

    /// Starts to read committed records from these offsets, outside any group, in place of what was read before.
    pub fn assign(&self, offsets: &Offsets) -> IoResult<()> {
        self.0.assign(&backend::to_list(offsets)).map_err(Into::into)
    }

    /// Returns `None` on a timeout or an interrupt. `NotFound` says that an offset is not in its partition. After an
    /// error, nothing is assigned.
    pub fn read(&self, timeout: Duration) -> IoResult<Option<Fetched>> {
        none_on_timeout(backend::read(&self.0, millis(timeout)))
    }

    /// Gives the offsets up to which the assigned partitions could be read now.
    pub fn ends(&self) -> IoResult<Offsets> {
        Ok(backend::to_offsets(self.0.ends()?))
    }

    /// Queues records whose keys, values and headers are bytes, once those of the last call are delivered.
    pub fn write(&self, batch: Batch, timeout: Duration) -> IoResult<()> {
        backend::write(&self.0, batch, millis(timeout))
    }
}
