//! The writes that workers ask of the leader, and the records that each adds.

use std::sync::Arc;

use ferrule_config::{ClusterConfig, ConnectorConfig, Result, WorkerError};
use ferrule_control::{MAX_CONNECTORS, Restart, already_exists, now_ms, run_detached, unknown_connector};
use ferrule_model::config::Settings;
use ferrule_store::{Author, DeletedConnector, HistoryChange, TargetState};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::writer::LeaderWriter;
use crate::record::LogRecord;
use crate::state::ClusterState;
use crate::state::configs::{ConfigRecords, ConnectorEntry};
use crate::state::ferrule_topic::FerruleKey;

/// Calls are sent between workers as MessagePack, so the serialised names must not change.
#[derive(Clone, Serialize, Deserialize)]
pub enum LeaderCall {
    /// The answer says whether the connector is new.
    Put {
        name: String,
        config: ConnectorConfig,
        initial: TargetState,
        condition: Precondition,
        author: Author,
    },
    Delete {
        name: String,
    },
    KeepReplacedConfig(DeletedConnector),
    #[serde(rename = "Forget")]
    ForgetDeletedConfig {
        name: String,
        time_ms: i64,
    },
    #[serde(rename = "Target")]
    SetTarget {
        name: String,
        target: TargetState,
    },
    Restart {
        name: String,
        restart: Restart,
    },
    /// `version` is that of the config from which the tasks were generated.
    #[serde(rename = "Tasks")]
    SetTasks {
        name: String,
        version: i64,
        configs: Vec<Settings>,
    },
    #[serde(rename = "Logger")]
    SetLogLevel {
        name: String,
        level: String,
    },
}

/// What must be true of a connector for its config to be written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Precondition {
    Nothing,
    Absent,
    Version(i64),
}

/// Fails as unavailable unless this worker leads.
pub async fn answer_call(writer: Arc<LeaderWriter>, call: LeaderCall) -> Result<Value> {
    run_detached(async move {
        let config = &writer.log.config;
        writer.write(|state, records| Transaction { config, state, records }.add(call)).await
    })
    .await
}

struct Transaction<'a> {
    config: &'a ClusterConfig,
    state: &'a ClusterState,
    records: &'a mut Vec<LogRecord>,
}

impl Transaction<'_> {
    fn add(&mut self, call: LeaderCall) -> Result<Value> {
        let config_topic = ConfigRecords(self.config);
        match call {
            LeaderCall::Put { name, config, initial, condition, author } => {
                let is_new = self.put(&name, &config, initial, condition)?;
                self.add_revision(&name, &config, author);
                return Ok(is_new.into());
            }
            LeaderCall::Delete { name } => self.delete(&name)?,
            LeaderCall::KeepReplacedConfig(replaced) => self.keep_config(&replaced),
            LeaderCall::ForgetDeletedConfig { name, time_ms } => {
                self.records.push(FerruleKey::DeletedConfig { connector: name, time_ms }.tombstone(self.config));
            }
            LeaderCall::SetTarget { name, target } => self.set_target(&name, target)?,
            LeaderCall::Restart { name, restart } => {
                self.state.configs.get(&name)?;
                self.records.push(config_topic.restart(&name, restart));
            }
            LeaderCall::SetTasks { name, version, configs } => self.set_tasks(&name, version, &configs),
            LeaderCall::SetLogLevel { name, level } => self.records.push(config_topic.log_level(&name, level.parse()?)),
        }
        Ok(Value::Null)
    }

    /// Returns whether the connector is new.
    fn put(
        &mut self,
        name: &str,
        config: &ConnectorConfig,
        initial: TargetState,
        condition: Precondition,
    ) -> Result<bool> {
        let configs = &self.state.configs;
        let old = configs.connectors.get(name);
        match condition {
            Precondition::Absent if old.is_some() => return Err(already_exists(name)),
            Precondition::Version(version) if configs.get(name)?.version != version => {
                return Err(WorkerError::Conflict(format!("The config of {name} was changed meanwhile. Ask again")));
            }
            _ => {}
        }
        let config_topic = ConfigRecords(self.config);
        match old {
            None if configs.connectors.len() >= MAX_CONNECTORS => {
                return Err(WorkerError::Invalid(format!("A cluster runs at most {MAX_CONNECTORS} connectors")));
            }
            None => self.records.extend([config_topic.target(name, initial), config_topic.connector(name, config)]),
            // As in Connect, the same config restarts the connector and leaves its tasks alone.
            Some(old) if old.stored.config == *config => {
                self.records.push(config_topic.restart(name, Restart { include_tasks: false, only_failed: false }));
            }
            Some(_) => self.records.push(config_topic.connector(name, config)),
        }
        Ok(old.is_none())
    }

    fn add_revision(&mut self, name: &str, config: &ConnectorConfig, author: Author) {
        let (current, history) = self.state.history(name);
        let HistoryChange { added, dropped } = history.amend(current.as_ref(), config, author);
        for revision in &added {
            self.records.push(revision_key(name, revision.number).record(self.config, revision));
        }
        for number in dropped {
            self.records.push(revision_key(name, number).tombstone(self.config));
        }
    }

    fn keep_config(&mut self, deleted: &DeletedConnector) {
        let key = FerruleKey::DeletedConfig { connector: deleted.name.clone(), time_ms: deleted.time_ms };
        self.records.push(key.record(self.config, deleted));
    }

    fn delete(&mut self, name: &str) -> Result<()> {
        let config = self.state.configs.get(name)?.stored.config.clone();
        self.keep_config(&DeletedConnector { name: name.into(), time_ms: now_ms(), config });
        self.records.extend(ConfigRecords(self.config).deletion(name));
        for number in self.state.revisions.get(name).into_iter().flat_map(|revisions| revisions.keys()) {
            self.records.push(revision_key(name, *number).tombstone(self.config));
        }
        Ok(())
    }

    fn set_target(&mut self, name: &str, target: TargetState) -> Result<()> {
        let old = self.state.configs.connectors.get(name).ok_or_else(|| unknown_connector(name))?;
        let config_topic = ConfigRecords(self.config);
        if old.stored.target != target {
            self.records.push(config_topic.target(name, target));
        }
        if target == TargetState::Stopped && !old.tasks.configs.is_empty() {
            self.records.extend(config_topic.tasks(name, &[]));
        }
        Ok(())
    }

    /// Adds nothing if the connector has changed since the tasks were generated, or has these tasks already.
    fn set_tasks(&mut self, name: &str, version: i64, tasks: &[Settings]) {
        let needs_them = |now: &ConnectorEntry| {
            now.version == version && now.stored.target != TargetState::Stopped && now.tasks.configs != tasks
        };
        if self.state.configs.connectors.get(name).is_some_and(needs_them) {
            self.records.extend(ConfigRecords(self.config).tasks(name, tasks));
        }
    }
}

fn revision_key(connector: &str, number: u64) -> FerruleKey {
    FerruleKey::Revision { connector: connector.into(), number }
}
