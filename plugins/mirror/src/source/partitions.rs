//! Where the task is in each of its partitions.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::connector::RESET;

/// The state's key for the id of the topic that the offset belongs to.
const TOPIC_ID: &str = "topic-id";

pub struct Partition {
    /// The source partition, under which the offset is stored.
    key: Json,
    pub next: i64,
    /// It is empty if the broker has no ids.
    topic_id: String,
    is_id_stored: bool,
    /// How many more records may pass before one needs a checkpoint of its own, from which its offset sync is made.
    pub until_sync: u64,
    pub is_new: bool,
}

pub struct Topic {
    pub remote_name: String,
    pub id: String,
    pub count: u32,
    pub partitions: BTreeMap<i32, Partition>,
}

impl Partition {
    pub fn load(alias: &str, at: &TopicPartition) -> Result<Self> {
        let key = json!({ "cluster": alias, "topic": at.topic, "partition": at.partition });
        let stored = position(&key)?;
        let last = stored.as_ref().and_then(|stored| stored.offset["offset"].as_i64());
        let topic_id = stored.filter(|stored| !stored.stale).and_then(|mut stored| stored.state.remove(TOPIC_ID));
        Ok(Self {
            key,
            next: last.map_or(0, |last| last.saturating_add(1)),
            topic_id: String::from_utf8_lossy(&topic_id.unwrap_or_default()).into(),
            is_id_stored: false,
            until_sync: 0,
            is_new: last.is_none(),
        })
    }

    /// Makes the position one that the partition holds. `reset` is the operator's choice of where to go on, or is empty.
    pub fn fit(&mut self, at: &TopicPartition, topic_id: &str, held: &Range<i64>, reset: &str) -> Result<()> {
        let is_recreated = !self.topic_id.is_empty() && !topic_id.is_empty() && self.topic_id != topic_id;
        let is_held = (held.start..=held.end).contains(&self.next);
        if is_recreated {
            runtime::log(Level::Warn, format!("{at} was created again, and is mirrored from its beginning"));
            self.next = held.start;
        } else if !self.is_new && !is_held && !matches!(reset, "earliest" | "latest") {
            let Range { start, end } = held;
            return Err(Error::fatal(format!(
                "the mirror is at offset {} of {at}, which holds only those from {start} up to {end}, so records are lost. \
                 To go on from what is left, set {RESET}=earliest",
                self.next
            )));
        } else if self.is_new && reset == "none" {
            return Err(Error::fatal(format!(
                "{at} has no stored offset, and {RESET}=none forbids choosing one. Set its offset, or remove that key"
            )));
        } else if self.is_new || !is_held {
            self.next = if reset == "latest" { held.end } else { held.start };
        }
        self.is_id_stored &= !is_recreated;
        self.is_new &= reset != "latest";
        self.topic_id = topic_id.into();
        self.until_sync = 0;
        Ok(())
    }

    /// As in MirrorMaker, the offset is that of the last record which was read.
    pub fn checkpoint(&mut self, out: &mut SourceBatch, next: i64) {
        self.next = next;
        self.is_new = false;
        let checkpoint = out.checkpoint(&self.key, &json!({ "offset": next - 1 }));
        if !std::mem::replace(&mut self.is_id_stored, true) {
            checkpoint.put(TOPIC_ID, self.topic_id.as_str());
        }
    }
}

pub fn check_change(change: &OffsetChange) -> Result<()> {
    let Some(offset) = &change.offset else { return Ok(()) };
    let is_named = |key: &Json| key["cluster"].is_string() && key["topic"].is_string() && key["partition"].is_u64();
    if change.partition.as_ref().is_some_and(is_named) && offset["offset"].as_i64() >= Some(-1) {
        return Ok(());
    }
    Err(Error::bad_config(
        "the partition must have cluster, topic and partition, and the offset that of the last record read",
    ))
}
