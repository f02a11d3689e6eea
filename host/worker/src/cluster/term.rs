//! The leader's writes. They happen one at a time, each on top of all earlier ones.

use ferrule_model::config::Settings;
use ferrule_store::TargetState;
use ferrule_topics::Transactional;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::configs::{ConfigRecords, Configs, Configured};
use super::mirror::Mirror;
use super::{Cluster, Entry, Part};
use crate::config::ConnectorConfig;
use crate::connectors::{MAX_CONNECTORS, not_found};
use crate::{Result, WorkerError};

pub struct Term {
    pub producer: tokio::sync::Mutex<Transactional>,
    /// A write did not finish, so only a new producer can tell what the topics hold.
    pub broken: CancellationToken,
}

/// What must be true of a connector for its config to be written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Condition {
    Nothing,
    Absent,
    Version(i64),
}

impl Cluster {
    /// Returns once the mirror has what `decide` made of it.
    pub(super) async fn write_as_leader<T>(
        &self,
        decide: impl FnOnce(&Mirror) -> Result<(Vec<Entry>, T)>,
    ) -> Result<T> {
        let not_leading = || WorkerError::Unavailable("The cluster has no leader during a rebalance".into());
        let term = self.term.lock().clone().ok_or_else(not_leading)?;
        let write = async {
            let mut producer = term.producer.lock().await;
            let (entries, outcome) = decide(&self.mirror.lock())?;
            if !entries.is_empty() {
                let unfinished = term.broken.drop_guard_ref();
                let committed = async {
                    Entry::commit(&mut producer, &entries).await?;
                    self.catch_up(&[Part::Configs, Part::Control]).await
                };
                committed.await.map_err(|error| match error {
                    ferrule_topics::TopicsError::Failed(reason) => WorkerError::Unavailable(reason),
                    refusal => refusal.into(),
                })?;
                unfinished.disarm();
            }
            Ok(outcome)
        };
        tokio::select! {
            biased;
            () = term.broken.cancelled() => Err(not_leading()),
            outcome = write => outcome,
        }
    }
}

/// What each request adds to the config topic.
impl ConfigRecords<'_> {
    pub fn existing<'a>(configs: &'a Configs, name: &str) -> Result<&'a Configured> {
        configs.connectors.get(name).ok_or_else(|| not_found(name))
    }

    /// Also says whether the connector is new.
    pub fn put(
        &self,
        configs: &Configs,
        name: &str,
        config: &ConnectorConfig,
        initial: TargetState,
        condition: Condition,
    ) -> Result<(Vec<Entry>, bool)> {
        let old = configs.connectors.get(name);
        match (condition, old) {
            (Condition::Absent, Some(_)) => Err(WorkerError::Conflict(format!("Connector {name} already exists"))),
            (Condition::Version(version), _) if Self::existing(configs, name)?.version != version => {
                Err(WorkerError::Conflict(format!("The config of {name} was changed meanwhile. Ask again")))
            }
            (_, None) if configs.connectors.len() >= MAX_CONNECTORS => {
                Err(WorkerError::Invalid(format!("A cluster runs at most {MAX_CONNECTORS} connectors")))
            }
            (_, None) => Ok((vec![self.target(name, initial), self.connector(name, config)], true)),
            // As in Connect, the same config restarts the connector and leaves its tasks alone.
            (_, Some(old)) if old.stored.config == *config => {
                Ok((vec![self.restart(name, crate::Restart { include_tasks: false, only_failed: false })], false))
            }
            (_, Some(_)) => Ok((vec![self.connector(name, config)], false)),
        }
    }

    pub fn set_target(&self, configs: &Configs, name: &str, target: TargetState) -> Result<Vec<Entry>> {
        let old =
            configs.connectors.get(name).ok_or_else(|| WorkerError::NotFound(format!("Unknown connector {name}")))?;
        let mut entries = Vec::from_iter((old.stored.target != target).then(|| self.target(name, target)));
        if target == TargetState::Stopped && !old.tasks.configs.is_empty() {
            entries.extend(self.tasks(name, &[]));
        }
        Ok(entries)
    }

    /// Nothing, if the connector has changed since they were generated.
    pub fn set_tasks(&self, configs: &Configs, name: &str, version: i64, tasks: &[Settings]) -> Vec<Entry> {
        let is_news = |now: &Configured| {
            now.version == version && now.stored.target != TargetState::Stopped && now.tasks.configs != tasks
        };
        if configs.connectors.get(name).is_some_and(is_news) { self.tasks(name, tasks) } else { Vec::new() }
    }
}
