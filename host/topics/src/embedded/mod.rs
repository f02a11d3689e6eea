//! Topics as checksummed, append-only files, for one machine with no broker.

mod broker;
mod consumer;
mod files;
mod groups;
mod producer;
mod retention;
mod tail;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use ferrule_store::Store;

use self::broker::Broker;
pub use self::broker::EmbeddedOptions;
use self::files::Cursor;
use self::producer::{EmbeddedProducer, Purpose};
use crate::api::{Consumer, Extent, GroupsInUse, NewTopic, Page, Producer, Selection, Tail, TopicIds, Topics};
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError, no_such_topic};
use crate::subscription::{Subscription, check_topic_name};

pub struct Embedded(Arc<Broker>);

impl Embedded {
    pub async fn open(folder: PathBuf, options: EmbeddedOptions, store: Store) -> Result<Self> {
        let broker = Broker::open(folder, options, store).await?;
        if let Some(retention) = options.retention {
            tokio::spawn(retention::remove_expired_for_ever(Arc::downgrade(&broker), retention));
        }
        Ok(Self(broker))
    }
}

#[async_trait]
impl Topics for Embedded {
    fn producer(&self, client: Client) -> Result<Box<dyn Producer>> {
        Ok(Box::new(EmbeddedProducer::new(self.0.clone(), &client, Purpose::Records)))
    }

    fn dead_letter_producer(&self, client: Client) -> Result<Box<dyn Producer>> {
        Ok(Box::new(EmbeddedProducer::new(self.0.clone(), &client, Purpose::DeadLetters)))
    }

    async fn check_login(&self, _: Client) -> Result<()> {
        Ok(())
    }

    async fn create_topic(&self, _admin: Client, NewTopic { name, partitions, settings, .. }: NewTopic) -> Result<()> {
        check_topic_name(&name).map_err(TopicsError::Invalid)?;
        if !settings.is_empty() && self.0.topic(&name).is_none() {
            tracing::warn!("{name} is an embedded topic, on which {:?} have no effect", settings.keys());
        }
        let broker = self.0.clone();
        let partitions = if partitions > 0 { partitions } else { self.0.options.partitions };
        blocking(move || broker.create(&name, partitions).map(drop)).await
    }

    async fn consumer(&self, client: Client, group: &str, subscription: Subscription) -> Result<Box<dyn Consumer>> {
        if let Subscription::Names(names) = &subscription
            && client.may_create_topics()
        {
            for name in names {
                self.0.create_if_missing(name).await?;
            }
        }
        Ok(Box::new(consumer::EmbeddedConsumer::join(self.0.clone(), &client, group, subscription)))
    }

    async fn list(&self) -> Result<Vec<(String, i32)>> {
        Ok(self.0.list())
    }

    async fn ids(&self, _: Client, topics: Vec<String>) -> Result<TopicIds> {
        Ok(topics.into_iter().filter_map(|topic| self.0.id(&topic).map(|id| (topic, id))).collect())
    }

    fn set_groups_in_use(&self, groups: GroupsInUse) {
        let _ = self.0.groups_in_use.set(groups);
    }

    async fn browse(&self, _admin: Client, topic: &str, selection: Selection) -> Result<Page> {
        let partitions = self.0.topic(topic).ok_or_else(|| no_such_topic(topic))?;
        let selected = selection.partitions(topic, partitions.len() as i32)?;
        blocking(move || {
            let mut page = Page::default();
            for number in selected {
                let partition = partitions[number as usize].clone();
                let bounds = partition.bounds();
                let mut cursor = Cursor::new(partition, selection.first_offset(&bounds));
                cursor.read(&mut page.records, |records| selection.is_met(records))?;
                page.bounds.push((number, bounds.start..bounds.end.max(cursor.next_offset)));
            }
            Ok(page)
        })
        .await
    }

    async fn extent(&self, _: Client, topic: &str) -> Result<Extent> {
        let bounds = self.0.topic(topic).ok_or_else(|| no_such_topic(topic))?.iter().map(|at| at.bounds()).collect();
        Ok(Extent { id: self.0.id(topic).ok_or_else(|| no_such_topic(topic))?, bounds, tombstone_retention: None })
    }

    async fn tail(&self, client: Client, from: Offsets) -> Result<Box<dyn Tail>> {
        Ok(Box::new(tail::EmbeddedTail::new(&self.0, &client, &from)?))
    }

    async fn back_to(&self, _: Client, from: Offsets, time_ms: i64) -> Result<Offsets> {
        let broker = self.0.clone();
        let earlier = move |(at, offset): (TopicPartition, i64)| {
            let first = Cursor::first_since(broker.partition(&at)?, time_ms, offset)?;
            Ok((at, first))
        };
        blocking(move || from.into_iter().map(earlier).collect()).await
    }

    async fn group_offsets(&self, _admin: Client, group: &str) -> Result<Offsets> {
        Ok(self.0.groups.entries(group).into_iter().filter_map(|(at, offset)| Some((at, offset?))).collect())
    }

    async fn alter_group_offsets(&self, _admin: Client, group: &str, changes: OffsetChanges) -> Result<()> {
        self.0.groups.check_empty(group)?;
        let (set, forget): (OffsetChanges, OffsetChanges) =
            changes.into_iter().partition(|(_, offset)| offset.is_some());
        for at in set.keys() {
            self.0.partition(at)?;
        }
        self.0.update_group(group, set, forget.into_keys().collect()).await
    }

    async fn delete_group(&self, _admin: Client, group: &str) -> Result<()> {
        self.0.groups.check_empty(group)?;
        self.0.update_group(group, OffsetChanges::new(), self.0.groups.entries(group).into_keys().collect()).await
    }
}
