//! The config topic, in Connect's format.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_store::{StoredConnector, TargetState};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Entry;
use crate::config::{ClusterConfig, ConnectorConfig};
use crate::{Level, Restart};

/// In each task config that Ferrule writes: the offset of the connector's record that it was generated from.
pub const GENERATED_FROM: &str = "ferrule.config.offset";
const TARGETS: [(TargetState, &str); 3] =
    [(TargetState::Started, "STARTED"), (TargetState::Paused, "PAUSED"), (TargetState::Stopped, "STOPPED")];

#[derive(Clone)]
pub struct Configured {
    pub stored: Arc<StoredConnector>,
    /// The offset of its record.
    pub version: i64,
    pub tasks: Arc<TaskSet>,
}

#[derive(Default)]
pub struct TaskSet {
    pub configs: Vec<Settings>,
    /// The offset of its commit record.
    pub version: i64,
}

impl Configured {
    /// Tasks that a Java worker generated, or that an earlier config did, do not run.
    pub fn has_current_tasks(&self) -> bool {
        let origin = self.tasks.configs.first().and_then(|config| config.get(GENERATED_FROM));
        origin.is_some_and(|origin| origin.parse() == Ok(self.version))
    }

    pub fn settings(&self) -> Settings {
        self.stored.config.clone().into_iter().collect()
    }
}

/// What is done when it is read, and never on replay.
pub enum Order {
    Restart(String, Restart),
    Logger(String, Level),
}

#[derive(Default)]
pub struct Configs {
    pub connectors: BTreeMap<String, Configured>,
    /// A target may come before its connector.
    targets: HashMap<String, TargetState>,
    uncommitted: HashMap<String, BTreeMap<usize, Settings>>,
    /// The offset of each connector's last fencing record, and its task count.
    pub fenced: HashMap<String, (i64, usize)>,
}

fn properties<T: FromIterator<(String, String)>>(value: &Value) -> Option<T> {
    let all = IndexMap::<String, Option<String>>::deserialize(&value["properties"]).ok()?;
    Some(all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

impl Configs {
    /// `None` if the record cannot be read. `value` is null for a tombstone.
    pub fn apply(&mut self, key: &str, value: &Value, offset: i64) -> Option<Option<Order>> {
        let count = |name: &str| value[name].as_u64().map(|count| count as usize);
        if let Some(name) = key.strip_prefix("connector-") {
            if value.is_null() {
                self.connectors.remove(name);
                self.uncommitted.remove(name);
            } else {
                let target = self.targets.get(name).copied().unwrap_or(TargetState::Started);
                let stored = StoredConnector { name: name.into(), config: properties(value)?, target }.into();
                let tasks = self.connectors.get(name).map(|old| old.tasks.clone()).unwrap_or_default();
                self.connectors.insert(name.into(), Configured { stored, version: offset, tasks });
            }
        } else if let Some(name) = key.strip_prefix("target-state-") {
            if value.is_null() {
                self.targets.remove(name);
            } else {
                let state = value.get("state.v2").unwrap_or(&value["state"]);
                let (target, _) = TARGETS.into_iter().find(|(_, word)| state == word)?;
                self.targets.insert(name.into(), target);
                self.connectors
                    .get_mut(name)
                    .into_iter()
                    .for_each(|known| Arc::make_mut(&mut known.stored).target = target);
            }
        } else if let Some(name) = key.strip_prefix("tasks-fencing-") {
            self.fenced.insert(name.into(), (offset, count("task-count")?));
        } else if let Some(task) = key.strip_prefix("task-") {
            let (name, id) = task.rsplit_once('-')?;
            if self.connectors.contains_key(name) {
                self.uncommitted.entry(name.into()).or_default().insert(id.parse().ok()?, properties(value)?);
            }
        } else if let Some(name) = key.strip_prefix("commit-") {
            let mut given = self.uncommitted.remove(name).unwrap_or_default();
            // Compaction may have left a set incomplete. It is then generated again.
            let configs: Option<_> = (0..count("tasks")?).map(|id| given.remove(&id)).collect();
            if let Some(connector) = self.connectors.get_mut(name) {
                connector.tasks = TaskSet { configs: configs.unwrap_or_default(), version: offset }.into();
            }
        } else if let Some(name) = key.strip_prefix("restart-connector-") {
            let restart =
                Restart { include_tasks: value["include-tasks"] == true, only_failed: value["only-failed"] == true };
            return Some(Some(Order::Restart(name.into(), restart)));
        } else if let Some(name) = key.strip_prefix("logger-cluster-") {
            return Some(Some(Order::Logger(name.into(), value["level"].as_str()?.parse().ok()?)));
        } else if key != "session-key" {
            return None;
        }
        Some(None)
    }
}

/// Makes the topic's records.
pub struct ConfigRecords<'a>(pub &'a ClusterConfig);

impl ConfigRecords<'_> {
    fn entry(&self, key: String) -> Entry {
        Entry::new(&self.0.config_topic.name, key)
    }

    pub fn connector(&self, name: &str, config: &ConnectorConfig) -> Entry {
        self.entry(format!("connector-{name}")).with(&json!({ "properties": config }))
    }

    pub fn deletion(&self, name: &str) -> [Entry; 2] {
        [self.entry(format!("connector-{name}")), self.entry(format!("target-state-{name}"))]
    }

    pub fn target(&self, name: &str, target: TargetState) -> Entry {
        let word = |target| TARGETS.into_iter().find(|(known, _)| *known == target).map(|(_, word)| word);
        let for_old_workers = if target == TargetState::Stopped { TargetState::Paused } else { target };
        self.entry(format!("target-state-{name}"))
            .with(&json!({ "state": word(for_old_workers), "state.v2": word(target) }))
    }

    pub fn tasks(&self, name: &str, configs: &[Settings]) -> Vec<Entry> {
        let task = |(id, config)| self.entry(format!("task-{name}-{id}")).with(&json!({ "properties": config }));
        let commit = self.entry(format!("commit-{name}")).with(&json!({ "tasks": configs.len() }));
        configs.iter().enumerate().map(task).chain([commit]).collect()
    }

    pub fn fencing(&self, name: &str, count: usize) -> Entry {
        self.entry(format!("tasks-fencing-{name}")).with(&json!({ "task-count": count }))
    }

    pub fn restart(&self, name: &str, Restart { include_tasks, only_failed }: Restart) -> Entry {
        self.entry(format!("restart-connector-{name}"))
            .with(&json!({ "include-tasks": include_tasks, "only-failed": only_failed }))
    }

    pub fn logger(&self, name: &str, level: Level) -> Entry {
        self.entry(format!("logger-cluster-{name}")).with(&json!({ "level": level }))
    }
}
