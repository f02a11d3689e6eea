//! A sink's offsets, which its consumer group has, and which its plugin may keep as well.

use ferrule_config::{Result, WorkerConfig, WorkerError, keys};
use ferrule_control::Services;
use ferrule_deploy::{Deployment, within_call_timeout};
use ferrule_model::config::Settings;
use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use ferrule_sandbox::SinkGuest;
use ferrule_topics::{Client, Role, Topics};

/// The admin client with which requests about a connector reach its topics.
pub fn admin_client(worker: &WorkerConfig, connector: &str, config: &Settings) -> Client {
    worker.client(Role::Admin, &format!("connector-worker-adminclient-{connector}"), config)
}

pub struct SinkOffsets<'a> {
    topics: &'a dyn Topics,
    admin: Client,
    group: String,
}

impl<'a> SinkOffsets<'a> {
    pub fn new(services: &'a Services, connector: &str, config: &Settings) -> Self {
        Self {
            topics: &*services.topics,
            admin: admin_client(&services.config, connector, config),
            group: services.config.consumer_group(connector, config),
        }
    }

    pub async fn committed(&self) -> Result<Offsets> {
        Ok(self.topics.group_offsets(self.admin.clone(), &self.group).await?)
    }

    /// Returns whether the plugin has changed any offsets of its own too.
    pub async fn alter(&self, deployment: &Deployment, changes: OffsetChanges) -> Result<bool> {
        let is_complete = self.tell_plugin(deployment, &changes).await?;
        self.topics.alter_group_offsets(self.admin.clone(), &self.group, changes).await?;
        Ok(is_complete)
    }

    /// Returns whether the plugin has reset any offsets of its own too.
    pub async fn reset(&self, deployment: &Deployment) -> Result<bool> {
        let mut partitions = Vec::from_iter(self.committed().await?.into_keys());
        // A plugin may have stored positions in partitions for which the group has no offset.
        let subscription = keys::subscription(deployment.config()).map_err(WorkerError::Invalid)?;
        for (topic, count) in self.topics.list().await? {
            if subscription.matches(&topic) {
                partitions.extend((0..count).map(|partition| TopicPartition { topic: topic.clone(), partition }));
            }
        }
        let changes = partitions.into_iter().map(|partition| (partition, None)).collect();
        let is_complete = self.tell_plugin(deployment, &changes).await?;
        self.delete_group().await?;
        Ok(is_complete)
    }

    pub async fn delete_group(&self) -> Result<()> {
        Ok(self.topics.delete_group(self.admin.clone(), &self.group).await?)
    }

    async fn tell_plugin(&self, deployment: &Deployment, changes: &OffsetChanges) -> Result<bool> {
        let topics = changes.keys().map(|partition| partition.topic.clone()).collect();
        let topic_ids = self.topics.ids(self.admin.clone(), topics).await?;
        let call = async {
            let guest = SinkGuest::new(deployment.instantiate().await?)?;
            guest.subscription().set_group(&self.group);
            for (topic, id) in topic_ids {
                guest.subscription().set_identity(&topic, Some(id));
            }
            guest.alter_offsets(&deployment.guest_config, changes).await
        };
        Ok(within_call_timeout(call).await?)
    }
}
