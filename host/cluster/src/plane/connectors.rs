//! Answers questions about connectors from the state in memory.

use async_trait::async_trait;
use ferrule_config::{ConnectorConfig, Result};
use ferrule_control::{ConnectorInfo, ConnectorStatus, ConnectorView, Connectors};
use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_store::{DeletedConnector, History};
use ferrule_task::Status;

use super::ClusterControlPlane;
use crate::log::with_request_timeout;
use crate::runners::Runners;
use crate::state::configs::GENERATED_FROM;
use crate::state::statuses::StatusRecord;
use crate::state::{ClusterState, Section};

#[async_trait]
impl Connectors for ClusterControlPlane {
    fn names(&self) -> Vec<String> {
        self.cluster.log.connector_names()
    }

    fn view(&self, name: &str) -> Result<ConnectorView> {
        let stored = self.cluster.log.state.lock().configs.get(name)?.stored.clone();
        let tasks = self.runners.of_connector(name).iter().filter_map(|runner| runner.task()).collect();
        Ok(ConnectorView { stored, deployment: None, tasks })
    }

    fn kind_of(&self, view: &ConnectorView) -> Option<PluginKind> {
        match view.plugin(&self.cluster.services) {
            Some(plugin) => Some(plugin.kind),
            None => self.cluster.log.state.lock().members.kind_of(&view.stored),
        }
    }

    fn info(&self, name: &str) -> Result<ConnectorInfo> {
        let connector = self.cluster.log.state.lock().configs.get(name)?.clone();
        Ok(ConnectorInfo {
            name: name.into(),
            config: connector.stored.config.clone(),
            task_count: connector.tasks.configs.len(),
            kind: self.kind_of(&ConnectorView::idle(connector.stored)),
        })
    }

    fn status(&self, name: &str) -> Option<ConnectorStatus> {
        let kind = self.kind_of(&self.view(name).ok()?);
        // Outside its group a worker runs nothing, whatever it has last reported.
        let absent_worker = (!self.cluster.group.is_member()).then_some(&self.cluster.services.worker_id);
        let state = self.cluster.log.state.lock();
        let status_of = |task| match unit_status(&state, &self.runners, name, task) {
            Status { worker_id, version, .. } if worker_id.is_some() && worker_id.as_ref() == absent_worker => {
                Status { worker_id, version, ..Status::default() }
            }
            status => status,
        };
        let configured_tasks = state.configs.connectors.get(name)?.tasks.configs.len();
        // A task is listed until it has stopped.
        let last_owned_task = state.members.owners_of(name).filter_map(|(unit, _)| unit.task).max();
        let task_count = configured_tasks.max(last_owned_task.map_or(0, |task| task + 1));
        Some(ConnectorStatus {
            name: name.into(),
            kind,
            connector: status_of(None),
            tasks: (0..task_count).map(Some).map(status_of).collect(),
        })
    }

    fn task_configs(&self, name: &str) -> Result<Vec<Settings>> {
        let mut configs = self.cluster.log.state.lock().configs.get(name)?.tasks.configs.clone();
        for config in &mut configs {
            config.remove(GENERATED_FROM);
        }
        Ok(configs)
    }

    async fn history(&self, name: &str) -> Result<(Option<ConnectorConfig>, History)> {
        Ok(self.cluster.log.state.lock().history(name))
    }

    async fn deleted_configs(&self) -> Result<Vec<DeletedConnector>> {
        let log = &self.cluster.log;
        with_request_timeout(log.catch_up(&[Section::Control])).await?;
        Ok(log.state.lock().deleted_configs.values().cloned().collect())
    }

    fn active_topics(&self, name: &str) -> Vec<String> {
        self.cluster.log.state.lock().statuses.topics_of(name).cloned().collect()
    }
}

/// A worker's report counts only while that worker owns the unit, and the unit is still current.
fn unit_status(state: &ClusterState, runners: &Runners, name: &str, task: Option<usize>) -> Status {
    let last = state.statuses.reported.get(&(name.into(), task));
    let unassigned =
        |worker_id| Status { worker_id, version: last.and_then(|last| last.version.clone()), ..Status::default() };
    let owner = state.members.owner(name, task);
    let owner = owner.and_then(|(unit, member)| Some((unit, &state.members.info.get(member)?.worker_id)));
    let Some((unit, worker_id)) = owner else { return unassigned(last.map(|last| last.worker_id.clone())) };
    let is_current = state.configs.connectors.get(name).is_some_and(|connector| {
        task.is_none() || connector.has_current_tasks() && connector.tasks.version == unit.version
    });
    let local = runners.get(unit).map(|runner| StatusRecord::new(unit, worker_id, runner.status()));
    match local.or_else(|| last.cloned()) {
        Some(report) if is_current && report.worker_id == *worker_id && report.generation == unit.version as i32 => {
            let StatusRecord { state, trace, version, worker_id, .. } = report;
            Status { state, trace, version, worker_id: Some(worker_id) }
        }
        _ => unassigned(Some(worker_id.clone())),
    }
}
