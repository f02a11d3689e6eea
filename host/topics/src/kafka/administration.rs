//! The requests about topics and groups that only plugins make.

use std::collections::BTreeSet;

use ferrule_model::plugin::Offsets;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions};
use rdkafka::types::RDKafkaErrorCode as Code;

use super::client::{Context, TIMEOUT, client_config};
use super::ffi::{TopicSetting, alter_topic, describe_configs, list_groups};
use super::{Kafka, groups};
use crate::error::{Result, TopicsError};
use crate::subscription::check_topic_name;

/// A request about this many topics is answered well within its time limit.
const TOPICS_PER_REQUEST: usize = 200;

impl Kafka {
    /// Gives the host and port that each broker advertises.
    pub async fn brokers(&self) -> Result<Vec<(String, u16)>> {
        self.with_admin(self.admin.clone(), |admin| {
            // Any topic will do, and asking for none would list them all.
            let metadata = admin.client().fetch_metadata(Some("__consumer_offsets"), TIMEOUT);
            let metadata = metadata.map_err(|error| admin.explain(error))?;
            Ok(metadata.brokers().iter().map(|broker| (broker.host().into(), broker.port() as u16)).collect())
        })
        .await
    }

    /// A topic is left out if it does not exist, or its settings may not be read.
    pub async fn topic_settings(&self, topics: BTreeSet<String>) -> Result<Vec<(String, Vec<TopicSetting>)>> {
        let topics = Vec::from_iter(topics.into_iter().filter(|topic| check_topic_name(topic).is_ok()));
        self.with_admin(self.admin.clone(), move |admin| {
            let mut all = Vec::new();
            for some in topics.chunks(TOPICS_PER_REQUEST) {
                let described = describe_configs(admin.client(), some).map_err(|code| admin.explain(code))?;
                for (topic, settings) in described {
                    match settings {
                        Ok(settings) => all.push((topic, settings)),
                        Err(Code::TopicAuthorizationFailed | Code::UnknownTopicOrPartition) => {}
                        Err(code) => return Err(admin.explain(format!("cannot describe {topic}: {code}"))),
                    }
                }
            }
            Ok(all)
        })
        .await
    }

    /// Does nothing if the topic has that many partitions already.
    pub async fn add_partitions(&self, topic: String, total: u32) -> Result<()> {
        check_topic_name(&topic).map_err(TopicsError::Invalid)?;
        let client = self.admin.clone();
        self.with_admin(client.clone(), move |admin| {
            let creator: AdminClient<Context<()>> = client_config(&client)?.create_with_context(Context::new(&client))?;
            let wanted = NewPartitions::new(&topic, total as usize);
            let added = creator.create_partitions([&wanted], &AdminOptions::new().request_timeout(Some(TIMEOUT)));
            match tokio::runtime::Handle::current().block_on(added)?.pop() {
                None | Some(Ok(_) | Err((_, Code::InvalidPartitions))) => Ok(()),
                Some(Err((_, Code::TopicAuthorizationFailed | Code::PolicyViolation))) => Err(TopicsError::Invalid(format!(
                    "Kafka will not add partitions to {topic}. Grant the permission ALTER on it, or give it {total} partitions"
                ))),
                Some(Err((_, code))) => Err(admin.explain(format!("cannot add partitions to {topic}: {code}"))),
            }
        })
        .await
    }

    /// A setting with no value goes back to its default.
    pub async fn alter_topic(&self, topic: String, changes: Vec<(String, Option<String>)>) -> Result<()> {
        check_topic_name(&topic).map_err(TopicsError::Invalid)?;
        self.with_admin(self.admin.clone(), move |admin| {
            let answer = alter_topic(admin.client(), &topic, &changes).map_err(|code| admin.explain(code))?;
            answer.map_err(|reason| {
                TopicsError::Invalid(format!("Kafka will not change the settings of {topic}: {reason}"))
            })
        })
        .await
    }

    pub async fn groups(&self) -> Result<Vec<String>> {
        self.with_admin(self.admin.clone(), |admin| list_groups(admin.client()).map_err(|code| admin.explain(code)))
            .await
    }

    /// Returns false, and changes nothing, if the group has members.
    pub async fn set_idle_group_offsets(&self, group: String, offsets: Offsets) -> Result<bool> {
        self.with_admin(self.admin.clone(), move |admin| groups::set_if_idle(admin, &group, &offsets)).await
    }
}
