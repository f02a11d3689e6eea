//! Runs one connector or one task that is assigned to this worker.

use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_store::TargetState;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::configs::{Configured, GENERATED_FROM};
use super::{Call, Cluster, Lease, Unit};
use crate::backoff::Backoff;
use crate::config::providers::Resolved;
use crate::launch::Setback;
use crate::task::{Control, RateLimit, Task, internal_error};
use crate::{State, Status, Worker};

pub struct Runner {
    pub unit: Unit,
    pub(super) stop: CancellationToken,
    worker: Arc<Worker>,
    cluster: Arc<Cluster>,
    lease: Arc<Lease>,
    restart: Notify,
    /// It holds while there is no task.
    status: Mutex<Status>,
    task: Mutex<Option<Arc<Task>>>,
    /// At the last attempt to start, if its placeholders could be read.
    resolved: Mutex<Option<Arc<Resolved>>>,
}

impl Runner {
    pub(super) fn new(unit: Unit, worker: Arc<Worker>, cluster: Arc<Cluster>, lease: Arc<Lease>) -> Self {
        let (stop, restart, status, task, resolved) = Default::default();
        Self { unit, stop, worker, cluster, lease, restart, status, task, resolved }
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
        self.task().inspect(|task| task.mark_restarting());
        self.set(State::Restarting, None);
        self.restart.notify_one();
    }

    fn set(&self, state: State, trace: Option<String>) {
        self.status.lock().set(state, trace);
        self.cluster.report_due.notify_one();
    }

    fn configured(&self) -> Option<Configured> {
        self.cluster.mirror.lock().configs.connectors.get(&self.unit.connector).cloned()
    }

    /// What a change of which makes the unit start afresh.
    fn basis(&self, configured: Option<&Configured>) -> Option<(i64, i64, Option<TargetState>)> {
        configured.map(|connector| match self.unit.task {
            Some(_) => (connector.version, connector.tasks.version, None),
            None => (connector.version, 0, Some(connector.stored.target)),
        })
    }

    pub(super) async fn run(self: Arc<Self>) {
        while !self.stop.is_cancelled() {
            let (mut changed, configured) = (self.cluster.changed.subscribe(), self.configured());
            let basis = self.basis(configured.as_ref());
            let outdated = async {
                while changed.changed().await.is_ok() {
                    let now = self.configured();
                    if self.basis(now.as_ref()) != basis {
                        return self.set(State::Unassigned, None);
                    }
                    self.task().zip(now).inspect(|(task, now)| task.control(control(now)));
                }
            };
            tokio::select! {
                biased;
                () = self.stop.cancelled() => {}
                () = self.restart.notified() => {}
                () = outdated => {}
                () = self.start_guarded(configured) => {}
            }
            if let Some(task) = self.task() {
                let patience = self.lease.lost.run_until_cancelled(sleep(self.worker.config.stop_timeout));
                task.stop_before(patience).await;
                *self.task.lock() = None;
                tokio::task::spawn_blocking(ferrule_sandbox::release_free_memory);
            }
        }
        if self.configured().is_none() {
            self.worker.sweep_side_inputs().await;
        }
        self.cluster.runners.lock().remove(&self.unit);
    }

    /// Never returns. A fault of the worker's own must not leave a unit that cannot be released.
    async fn start_guarded(&self, configured: Option<Configured>) {
        if std::panic::AssertUnwindSafe(self.start(configured)).catch_unwind().await.is_err() {
            self.set(State::Failed, Some(internal_error().into_trace()));
        }
        std::future::pending().await
    }

    /// Tries for as long as that may help.
    async fn start(&self, configured: Option<Configured>) {
        let (connector, mut backoff) = (&self.unit.connector, Backoff::default());
        while let Some(configured) = &configured {
            let mut files = self.worker.catalog.subscribe();
            let started = match self.unit.task {
                Some(id) => self.start_task(configured, id).await,
                None => self.start_connector(configured).await.map(|state| {
                    tracing::info!(connector, "{}", format!("{state:?}").to_lowercase());
                    self.set(state, None);
                }),
            };
            let Err(setback) = started else { break };
            let (state, trace) = setback.status();
            if self.status().trace.as_ref() != Some(&trace) {
                tracing::error!(connector, task = self.unit.task, "cannot start: {trace}");
            }
            self.set(state, Some(trace));
            match setback {
                Setback::Passing(_) => sleep(backoff.next()).await,
                Setback::NoPlugin(_) => _ = files.changed().await,
                Setback::Lasting(_) => break,
            }
        }
    }

    async fn resolve(&self, configured: &Configured) -> Result<Arc<Resolved>, Setback> {
        let resolved = self.worker.resolve_to_start(&self.unit.connector, configured.settings()).await;
        *self.resolved.lock() = resolved.as_ref().ok().cloned();
        resolved
    }

    async fn start_connector(&self, configured: &Configured) -> Result<State, Setback> {
        let version = self.worker.plugin_of(&(*configured.stored).clone().into()).map(|(_, version)| version);
        self.status.lock().version = version;
        let state = match configured.stored.target {
            TargetState::Stopped => return Ok(State::Stopped),
            TargetState::Paused if configured.tasks.configs.is_empty() || configured.has_current_tasks() => {
                return Ok(State::Paused);
            }
            TargetState::Paused => State::Paused,
            TargetState::Started => State::Running,
        };
        let deployment = self.worker.deploy_to_start(&self.resolve(configured).await?).await?;
        let stored = |config: &Settings| {
            let mut stored = deployment.shown(config);
            stored.insert(GENERATED_FROM.into(), configured.version.to_string());
            stored
        };
        let configs = deployment.task_configs(&self.worker).await?.iter().map(stored).collect();
        let call = Call::Tasks { name: self.unit.connector.clone(), version: configured.version, configs };
        match self.cluster.ask_leader::<()>(&self.worker, call).await {
            Ok(()) => Ok(state),
            Err(crate::WorkerError::Invalid(reason)) => Err(Setback::Lasting(reason)),
            Err(error) => Err(Setback::Passing(format!("its task configs cannot be stored: {error}"))),
        }
    }

    /// Does nothing if the task's set has been replaced, since the leader will then take the task away.
    async fn start_task(&self, configured: &Configured, id: usize) -> Result<(), Setback> {
        let is_current = configured.has_current_tasks() && configured.tasks.version == self.unit.version;
        let Some(stored) = configured.tasks.configs.get(id).filter(|_| is_current) else { return Ok(()) };
        let mut deployment = self.worker.deploy_to_start(&self.resolve(configured).await?).await?;
        let share = |limit: RateLimit| limit.share(configured.tasks.configs.len());
        (deployment.rate_limit, deployment.held) =
            (deployment.rate_limit.take().map(share), Some((self.lease.clone(), self.unit.clone())));
        let mut config = deployment.unshown(stored);
        config.remove(GENERATED_FROM);
        let control = control(&self.configured().unwrap_or_else(|| configured.clone()));
        let (status, deployment) = (Status { trace: None, ..self.status() }, Arc::new(deployment));
        *self.task.lock() = Some(Task::spawn(&self.worker, &deployment, id, config, control, status));
        Ok(())
    }
}

fn control(configured: &Configured) -> Control {
    if configured.stored.target == TargetState::Started { Control::Run } else { Control::Pause }
}
