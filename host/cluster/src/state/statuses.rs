//! The status topic, in Connect's format.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_config::ClusterConfig;
use ferrule_control::now_ms;
use ferrule_task::{State, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::members::Unit;
use crate::record::LogRecord;

/// A connector's name, and one of its tasks or none.
pub type StatusKey = (String, Option<usize>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatusRecord {
    pub state: State,
    pub trace: Option<String>,
    pub worker_id: String,
    /// This is the version of the unit, so that an earlier task's status is not taken for its successor's.
    pub generation: i32,
    pub version: Option<String>,
}

impl StatusRecord {
    pub fn new(unit: &Unit, worker_id: &str, Status { state, trace, version, .. }: Status) -> Self {
        Self { state, trace, worker_id: worker_id.into(), generation: unit.version as i32, version }
    }
}

#[derive(Default)]
pub struct Statuses {
    pub reported: BTreeMap<StatusKey, StatusRecord>,
    /// Each pair is a connector and a topic that it has used.
    pub topics: BTreeSet<(String, String)>,
}

impl Statuses {
    /// Returns `None` if the record cannot be read. `value` is null for a tombstone.
    pub fn apply(&mut self, key: &str, value: &Value) -> Option<()> {
        if let Some(pair) = key.strip_prefix("status-topic-") {
            let pair = pair.split_once(":connector-").map(|(topic, connector)| (connector.into(), topic.into()))?;
            if value.is_null() {
                self.topics.remove(&pair);
            } else {
                self.topics.insert(pair);
            }
            return Some(());
        }
        let status_key = match key.strip_prefix("status-task-") {
            Some(task) => task.rsplit_once('-').and_then(|(name, id)| Some((name.into(), Some(id.parse().ok()?))))?,
            None => (key.strip_prefix("status-connector-")?.into(), None),
        };
        match Option::<StatusRecord>::deserialize(value).ok()? {
            Some(reported) => self.reported.insert(status_key, reported),
            None => self.reported.remove(&status_key),
        };
        Some(())
    }

    pub fn topics_of<'a>(&'a self, connector: &'a str) -> impl Iterator<Item = &'a String> {
        let own = self.topics.range((connector.into(), String::new())..).take_while(move |(name, _)| name == connector);
        own.map(|(_, topic)| topic)
    }
}

pub fn status_tombstone(config: &ClusterConfig, (name, task): &StatusKey) -> LogRecord {
    let key = task.map_or_else(|| format!("status-connector-{name}"), |task| format!("status-task-{name}-{task}"));
    LogRecord::tombstone(&config.status_topic.name, key)
}

pub fn unassigned_record(config: &ClusterConfig, key: &StatusKey, last: &StatusRecord) -> LogRecord {
    status_tombstone(config, key).with_value(&StatusRecord { state: State::Unassigned, trace: None, ..last.clone() })
}

pub fn topic_tombstone(config: &ClusterConfig, connector: &str, topic: &str) -> LogRecord {
    LogRecord::tombstone(&config.status_topic.name, format!("status-topic-{topic}:connector-{connector}"))
}

/// Says that a task has used a topic.
pub fn topic_record(config: &ClusterConfig, connector: &str, topic: &str, task: usize) -> LogRecord {
    let usage = json!({ "name": topic, "connector": connector, "task": task, "discoverTimestamp": now_ms() });
    topic_tombstone(config, connector, topic).with_value(&json!({ "topic": usage }))
}
