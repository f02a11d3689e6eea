//! The status topic, in Connect's format.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Entry, Unit};
use crate::config::ClusterConfig;
use crate::{State, Status};

/// A connector's name, and one of its tasks or none.
pub type Subject = (String, Option<usize>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reported {
    pub state: State,
    pub trace: Option<String>,
    pub worker_id: String,
    /// The version of the unit, so that an earlier task's status is not taken for its successor's.
    pub generation: i32,
    pub version: Option<String>,
}

impl Reported {
    pub fn new(unit: &Unit, worker_id: &str, Status { state, trace, version, .. }: Status) -> Self {
        Self { state, trace, worker_id: worker_id.into(), generation: unit.version as i32, version }
    }
}

#[derive(Default)]
pub struct Statuses {
    pub reported: BTreeMap<Subject, Reported>,
    /// Pairs of connector and topic.
    pub topics: BTreeSet<(String, String)>,
}

impl Statuses {
    /// `None` if the record cannot be read. `value` is null for a tombstone.
    pub fn apply(&mut self, key: &str, value: &Value) -> Option<()> {
        if let Some(pair) = key.strip_prefix("status-topic-") {
            let pair = pair.split_once(":connector-").map(|(topic, connector)| (connector.into(), topic.into()))?;
            let _ = if value.is_null() { self.topics.remove(&pair) } else { self.topics.insert(pair) };
            return Some(());
        }
        let subject = match key.strip_prefix("status-task-") {
            Some(task) => task.rsplit_once('-').and_then(|(name, id)| Some((name.into(), Some(id.parse().ok()?))))?,
            None => (key.strip_prefix("status-connector-")?.into(), None),
        };
        match Option::<Reported>::deserialize(value).ok()? {
            Some(reported) => self.reported.insert(subject, reported),
            None => self.reported.remove(&subject),
        };
        Some(())
    }

    pub fn topics_of<'a>(&'a self, connector: &'a str) -> impl Iterator<Item = &'a String> {
        let own = self.topics.range((connector.into(), String::new())..).take_while(move |(name, _)| name == connector);
        own.map(|(_, topic)| topic)
    }
}

pub fn status_entry(config: &ClusterConfig, (name, task): &Subject) -> Entry {
    let key = task.map_or_else(|| format!("status-connector-{name}"), |task| format!("status-task-{name}-{task}"));
    Entry::new(&config.status_topic.name, key)
}

/// Without the task that found the topic, it is a tombstone.
pub fn topic_entry(config: &ClusterConfig, connector: &str, topic: &str, task: Option<usize>) -> Entry {
    let entry = Entry::new(&config.status_topic.name, format!("status-topic-{topic}:connector-{connector}"));
    let Some(task) = task else { return entry };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    entry.with(&json!({ "topic": { "name": topic, "connector": connector, "task": task, "discoverTimestamp": now } }))
}
