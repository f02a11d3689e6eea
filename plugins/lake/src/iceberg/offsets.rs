//! How far a consumer group has written its partitions to a table. Each of its snapshots holds that.

use std::collections::BTreeMap;

use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::catalog::Table;

const FORMAT: u32 = 1;

/// The identity of each topic that a task reads, if the broker gives one.
pub type TopicIds = BTreeMap<String, Option<String>>;

#[derive(Default, Serialize, Deserialize)]
struct TopicOffsets {
    id: Option<String>,
    offsets: BTreeMap<i32, i64>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredOffsets {
    format: u32,
    topics: BTreeMap<String, TopicOffsets>,
}

/// Names the offsets in a snapshot's summary. Other writers may expire every such snapshot, so the table has a
/// property of this name too.
pub fn property_name(group: &str, branch: &str) -> String {
    format!("ferrule.offsets.{branch}.{group}")
}

impl StoredOffsets {
    pub fn of(table: &Table, group: &str, branch: &str) -> Result<Self> {
        let name = property_name(group, branch);
        let in_snapshot = table.metadata.history(branch).find_map(|snapshot| snapshot.summary.get(&name));
        let Some(text) = in_snapshot.or(table.metadata.properties.get(&name)) else {
            return Ok(Self { format: FORMAT, topics: BTreeMap::new() });
        };
        let stored = serde_json::from_str::<Self>(text).ok().filter(|stored| stored.format == FORMAT);
        stored.ok_or_else(|| {
            Error::fatal(format!("{name} of {} is damaged, or a newer Ferrule has written it", table.name))
        })
    }

    /// The offsets of an earlier topic of the same name do not count.
    pub fn get(&self, partition: &TopicPartition, ids: &TopicIds) -> Option<i64> {
        let topic = self.topics.get(&partition.topic)?;
        let current = ids.get(&partition.topic).and_then(Option::as_ref);
        let is_replaced = topic.id.as_ref().zip(current).is_some_and(|(stored, current)| stored != current);
        topic.offsets.get(&partition.partition).copied().filter(|_| !is_replaced)
    }

    pub fn set(&mut self, partition: &TopicPartition, offset: Option<i64>, ids: &TopicIds) {
        let topic = self.topics.entry(partition.topic.clone()).or_default();
        if let Some(current) = ids.get(&partition.topic).cloned().flatten()
            && topic.id.replace(current.clone()).is_some_and(|stored| stored != current)
        {
            topic.offsets.clear();
        }
        match offset {
            Some(offset) => topic.offsets.insert(partition.partition, offset),
            None => topic.offsets.remove(&partition.partition),
        };
        self.topics.retain(|_, topic| !topic.offsets.is_empty());
    }

    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.topics.keys()
    }

    pub fn text(&self) -> String {
        json!(self).to_string()
    }
}
