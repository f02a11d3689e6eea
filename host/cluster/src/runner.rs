//! Runs one connector or one task that is assigned to this worker.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ferrule_config::{Resolved, WorkerError};
use ferrule_control::{ConnectorView, StartRetry, command_for, log_started, report_failure};
use ferrule_deploy::StartFailure;
use ferrule_model::config::Settings;
use ferrule_store::TargetState;
use ferrule_task::{State, Status, Task, TaskError, sweep_side_inputs};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::group::Session;
use crate::leader::LeaderCall;
use crate::state::configs::{ConnectorEntry, GENERATED_FROM};
use crate::state::members::Unit;
use crate::task_host::ClusterTaskHost;

pub struct Runner {
    pub unit: Unit,
    pub stop: CancellationToken,
    cluster: Arc<Cluster>,
    session: Arc<Session>,
    restart: Notify,
    /// This status is shown while there is no task.
    status: Mutex<Status>,
    task: Mutex<Option<Arc<Task>>>,
    /// The config at the last attempt to start, if its placeholders could be read.
    resolved: Mutex<Option<Arc<Resolved>>>,
}

/// What a unit was started from. When this changes, the unit starts again.
#[derive(PartialEq, Eq)]
enum Inputs {
    Deleted,
    Connector { version: i64, target: TargetState },
    Task { version: i64, tasks_version: i64 },
}

impl Runner {
    pub fn new(unit: Unit, cluster: Arc<Cluster>, session: Arc<Session>) -> Self {
        Self {
            unit,
            stop: CancellationToken::new(),
            cluster,
            session,
            restart: Notify::new(),
            status: Mutex::default(),
            task: Mutex::default(),
            resolved: Mutex::default(),
        }
    }

    pub fn status(&self) -> Status {
        self.task().map_or_else(|| self.status.lock().clone(), |task| task.status())
    }

    pub fn task(&self) -> Option<Arc<Task>> {
        self.task.lock().clone()
    }

    pub fn resolved(&self) -> Option<Arc<Resolved>> {
        self.resolved.lock().clone()
    }

    pub fn restart(&self) {
        if let Some(task) = self.task() {
            task.mark_restarting();
        }
        self.set_status(State::Restarting, None);
        self.restart.notify_one();
    }

    fn set_status(&self, state: State, trace: Option<String>) {
        self.status.lock().set(state, trace);
        self.cluster.log.report_due.notify_one();
    }

    fn connector(&self) -> Option<ConnectorEntry> {
        self.cluster.log.state.lock().configs.connectors.get(&self.unit.connector).cloned()
    }

    fn inputs(&self, connector: Option<&ConnectorEntry>) -> Inputs {
        let Some(ConnectorEntry { stored, version, tasks }) = connector else { return Inputs::Deleted };
        match self.unit.task {
            None => Inputs::Connector { version: *version, target: stored.target },
            Some(_) => Inputs::Task { version: *version, tasks_version: tasks.version },
        }
    }

    /// Returns once the runner is told to stop, and nothing of its unit runs.
    pub async fn run(&self) {
        let Cluster { services, log, .. } = &*self.cluster;
        while !self.stop.is_cancelled() {
            let changed = log.changed.subscribe();
            let connector = self.connector();
            let inputs = self.inputs(connector.as_ref());
            tokio::select! {
                biased;
                () = self.stop.cancelled() => {}
                () = self.restart.notified() => {}
                () = self.follow_changes(changed, inputs) => {}
                () = self.start_and_idle(connector) => {}
            }
            if let Some(task) = self.task() {
                // Once the session has ended the task may run elsewhere, so it is killed at once.
                let deadline = self.session.ended.run_until_cancelled(sleep(services.config.stop_timeout));
                task.stop_before(deadline).await;
                *self.task.lock() = None;
                tokio::task::spawn_blocking(ferrule_sandbox::release_free_memory);
            }
        }
        if self.connector().is_none() {
            sweep_side_inputs(&services.config, || log.connector_names()).await;
        }
    }

    /// Pauses and resumes the task. Returns once the unit must start again.
    async fn follow_changes(&self, mut changed: watch::Receiver<()>, started_from: Inputs) {
        while changed.changed().await.is_ok() {
            let connector = self.connector();
            if self.inputs(connector.as_ref()) != started_from {
                self.set_status(State::Unassigned, None);
                return;
            }
            if let (Some(task), Some(connector)) = (self.task(), connector) {
                task.command(command_for(connector.stored.target));
            }
        }
    }

    /// Never returns. A panic is caught, since it would otherwise leave a unit that cannot be revoked.
    async fn start_and_idle(&self, connector: Option<ConnectorEntry>) {
        if let Some(connector) = connector
            && AssertUnwindSafe(self.start(&connector)).catch_unwind().await.is_err()
        {
            self.set_status(State::Failed, Some(TaskError::internal().into_trace()));
        }
        std::future::pending().await
    }

    async fn start(&self, connector: &ConnectorEntry) {
        let mut retry = StartRetry::new(&self.cluster.services);
        while let Err(failure) = self.attempt(connector).await {
            let (state, trace) = report_failure(&self.unit.connector, self.unit.task, &self.status(), &failure);
            self.set_status(state, Some(trace));
            if !retry.wait(&failure).await {
                return;
            }
        }
    }

    async fn attempt(&self, connector: &ConnectorEntry) -> Result<(), StartFailure> {
        if let Some(id) = self.unit.task {
            return self.start_task(connector, id).await;
        }
        let state = self.start_connector(connector).await?;
        log_started(&self.unit.connector, state);
        self.set_status(state, None);
        Ok(())
    }

    async fn resolve(&self, connector: &ConnectorEntry) -> Result<Arc<Resolved>, StartFailure> {
        let resolved = self.cluster.services.resolve_to_start(connector.settings()).await;
        *self.resolved.lock() = resolved.as_ref().ok().cloned();
        resolved
    }

    /// Generates the task configs, and has the leader store them.
    async fn start_connector(&self, connector: &ConnectorEntry) -> Result<State, StartFailure> {
        let services = &self.cluster.services;
        let plugin = ConnectorView::idle(connector.stored.clone()).plugin(services);
        self.status.lock().version = plugin.map(|plugin| plugin.version.to_string());
        let state = match connector.stored.target {
            TargetState::Stopped => return Ok(State::Stopped),
            TargetState::Paused if connector.tasks.configs.is_empty() || connector.has_current_tasks() => {
                return Ok(State::Paused);
            }
            TargetState::Paused => State::Paused,
            TargetState::Started => State::Running,
        };
        let resolved = self.resolve(connector).await?;
        let deployment = services.deployer.deploy_to_start(&resolved, &*self.cluster).await?;
        let to_store = |config: &Settings| {
            let mut stored = deployment.hide_secrets(config);
            stored.insert(GENERATED_FROM.into(), connector.version.to_string());
            stored
        };
        let configs = deployment.task_configs().await?.iter().map(to_store).collect();
        let call = LeaderCall::SetTasks { name: self.unit.connector.clone(), version: connector.version, configs };
        match self.cluster.ask_leader(call).await {
            Ok(()) => Ok(state),
            Err(WorkerError::Invalid(reason)) => Err(StartFailure::Fatal(reason)),
            Err(error) => Err(StartFailure::Retriable(format!("its task configs cannot be stored: {error}"))),
        }
    }

    /// Does nothing if the task's set has been replaced, since the leader will then revoke the task.
    async fn start_task(&self, connector: &ConnectorEntry, id: usize) -> Result<(), StartFailure> {
        let services = &self.cluster.services;
        let tasks = &connector.tasks;
        let is_current = connector.has_current_tasks() && tasks.version == self.unit.version;
        let Some(stored) = tasks.configs.get(id).filter(|_| is_current) else { return Ok(()) };
        let resolved = self.resolve(connector).await?;
        let deployment = services.deployer.deploy_task_to_start(&resolved, tasks.configs.len(), &*self.cluster).await?;
        let mut config = deployment.restore_secrets(stored);
        config.remove(GENERATED_FROM);
        let environment = services.task_environment(ClusterTaskHost {
            cluster: self.cluster.clone(),
            session: self.session.clone(),
            unit: self.unit.clone(),
            positions: self.cluster.source_positions(&deployment.name, deployment.config()),
        });
        // The target state may have changed during the deployment.
        let target = self.connector().map_or(connector.stored.target, |now| now.stored.target);
        let status = Status { trace: None, ..self.status() };
        *self.task.lock() = Some(Task::spawn(environment, deployment.into(), id, config, command_for(target), status));
        Ok(())
    }
}
