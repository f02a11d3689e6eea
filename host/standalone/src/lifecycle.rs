//! Brings one connector and its tasks to their target state.

use std::sync::Arc;

use ferrule_config::{ConnectorConfig, Resolved, Result, WorkerError};
use ferrule_control::{
    ConnectorLock, ConnectorView, MAX_CONNECTORS, StartRetry, command_for, log_started, now_ms, report_failure,
};
use ferrule_deploy::{Deployment, StartFailure};
use ferrule_model::config::Settings;
use ferrule_store::{Author, DeletedConnector, StoredConnector, TargetState};
use ferrule_task::{Command, State, Status, Task, sweep_side_inputs};
use futures_util::future::join_all;

use crate::registry::{Connector, Registry};
use crate::task_host::StandaloneTaskHost;

/// Whether the connector's plugin is looked up again. A changed config always does that, and replaces the tasks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PluginLookup {
    /// The connector keeps its plugin, even if the file has changed or gone.
    Skip,
    /// Only the tasks that start from now on get the plugin that is found.
    ForNewTasks,
    /// Running tasks are replaced too, if they have another plugin.
    ForAllTasks,
}

/// A connector that nothing else can change meanwhile. It may not exist yet, or no longer.
pub struct LockedConnector {
    registry: Arc<Registry>,
    lock: ConnectorLock,
}

/// An attempt to start that has failed, and the connector as it was for that attempt.
struct FailedAttempt {
    failure: StartFailure,
    connector: Connector,
}

impl LockedConnector {
    pub async fn lock(registry: &Arc<Registry>, name: &str) -> Self {
        Self { registry: registry.clone(), lock: registry.services.locks.lock(name).await }
    }

    /// Fails if the worker is starting or stopping.
    pub async fn lock_for_request(registry: &Arc<Registry>, name: &str) -> Result<Self> {
        Ok(Self { registry: registry.clone(), lock: registry.services.lock_for_request(name).await? })
    }

    pub fn name(&self) -> &str {
        self.lock.name()
    }

    pub fn get(&self) -> Result<Connector> {
        self.registry.get(self.name())
    }

    pub fn update(&self, change: impl FnOnce(&mut Connector)) {
        if let Some(connector) = self.registry.connectors.write().get_mut(self.name()) {
            change(connector);
        }
    }

    /// Writes the connector to the store, and only then shows it to requests.
    pub async fn save(&self, config: ConnectorConfig, target: TargetState, author: Author) -> Result<()> {
        let registry = &self.registry;
        let stored = StoredConnector { name: self.name().into(), config, target };
        if self.get().is_ok() {
            registry.store.put_connector(stored.clone(), author).await?;
            self.update(|connector| connector.view.stored = stored.into());
        } else {
            let is_full = |_| WorkerError::Invalid(format!("A worker runs at most {MAX_CONNECTORS} connectors"));
            let slot = registry.free_slots.try_acquire().map_err(is_full)?;
            registry.store.put_connector(stored.clone(), author).await?;
            registry.connectors.write().insert(stored.name.clone(), Connector::new(stored));
            slot.forget();
        }
        Ok(())
    }

    pub async fn delete(&self) -> Result<()> {
        let registry = &self.registry;
        let config = self.get()?.view.stored.config.clone();
        registry
            .store
            .put_deleted_connector(DeletedConnector { name: self.name().into(), time_ms: now_ms(), config })
            .await?;
        registry.store.delete_connector(self.name()).await?;
        self.remove_tasks().await;
        registry.connectors.write().remove(self.name());
        registry.free_slots.add_permits(1);
        sweep_side_inputs(&registry.services.config, || registry.names()).await;
        tracing::info!(connector = self.name(), "deleted");
        Ok(())
    }

    /// Follows a change of the target state. As in Connect, only a stop affects a connector that has failed.
    pub async fn follow_target(&self) {
        let Ok(Connector { view, status, .. }) = self.get() else { return };
        if status.state == State::Failed && view.stored.target != TargetState::Stopped {
            command_all(&view.tasks, command_for(view.stored.target));
        } else {
            self.reconcile(PluginLookup::Skip).await;
        }
    }

    /// Makes one attempt to reach the target state. Any retries happen in the background.
    pub async fn reconcile(&self, lookup: PluginLookup) {
        let retry = StartRetry::new(&self.registry.services);
        if let Some(failed) = self.attempt(lookup).await {
            tokio::spawn(keep_retrying(self.registry.clone(), retry, failed));
        }
    }

    async fn attempt(&self, lookup: PluginLookup) -> Option<FailedAttempt> {
        self.update(|connector| connector.attempts += 1);
        let connector = self.get().ok()?;
        let outcome = match connector.view.stored.target {
            TargetState::Stopped => {
                self.remove_tasks().await;
                Ok(State::Stopped)
            }
            TargetState::Paused => {
                command_all(&connector.view.tasks, Command::Pause);
                Ok(State::Paused)
            }
            TargetState::Started => self.start(&connector.view, lookup).await?.map(|()| State::Running),
        };
        match outcome {
            Ok(state) => {
                log_started(self.name(), state);
                self.update(|connector| connector.status.set(state, None));
                None
            }
            Err(failure) => {
                let (state, trace) = report_failure(self.name(), None, &connector.status, &failure);
                self.update(|connector| connector.status.set(state, Some(trace)));
                Some(FailedAttempt { failure, connector })
            }
        }
    }

    /// Returns `None` if the worker began to shut down meanwhile.
    async fn start(&self, old: &ConnectorView, lookup: PluginLookup) -> Option<Result<(), StartFailure>> {
        let services = &self.registry.services;
        let resolved = services.resolve_to_start(old.settings()).await;
        self.update(|connector| connector.resolved = resolved.as_ref().ok().cloned());
        let config_changed = old.deployment.as_ref().is_some_and(|running| {
            running.resolved.written != old.settings()
                || resolved.as_ref().is_ok_and(|new| new.settings != running.resolved.settings)
        });
        if config_changed {
            // The tasks stop first, so that they cannot continue under the old config if the new one fails.
            self.stop_tasks(&old.tasks).await;
        }
        let reusable = old.deployment.clone().filter(|_| lookup == PluginLookup::Skip && !config_changed);
        let generated = tokio::select! {
            generated = self.generate_tasks(reusable, resolved) => generated,
            () = services.stopping.cancelled() => return None,
        };
        let (deployment, configs) = match generated {
            Ok(generated) => generated,
            Err(failure) => {
                if config_changed {
                    self.remove_tasks().await;
                }
                return Some(Err(failure));
            }
        };

        let may_keep_plugin = |task: &Arc<Task>| {
            lookup != PluginLookup::ForAllTasks || Arc::ptr_eq(&task.deployment.plugin, &deployment.plugin)
        };
        let same_task_configs = old.tasks.iter().map(|task| &task.config).eq(&configs);
        let tasks = if !config_changed && same_task_configs && old.tasks.iter().all(may_keep_plugin) {
            command_all(&old.tasks, Command::Run);
            old.tasks.clone()
        } else {
            self.stop_tasks(&old.tasks).await;
            let spawn = |(id, config)| self.spawn_task(&deployment, id, config, Command::Run, Status::default());
            configs.into_iter().enumerate().map(spawn).collect()
        };
        self.update(|connector| {
            connector.view.deployment = Some(deployment);
            connector.view.tasks = tasks;
        });
        Some(Ok(()))
    }

    async fn generate_tasks(
        &self,
        reusable: Option<Arc<Deployment>>,
        resolved: Result<Arc<Resolved>, StartFailure>,
    ) -> Result<(Arc<Deployment>, Vec<Settings>), StartFailure> {
        let deployment = match reusable {
            Some(deployment) => deployment,
            None => self.registry.services.deployer.deploy_to_start(&resolved?, &*self.registry).await?.into(),
        };
        let configs = deployment.task_configs().await?;
        Ok((deployment, configs))
    }

    fn spawn_task(
        &self,
        deployment: &Arc<Deployment>,
        id: usize,
        config: Settings,
        command: Command,
        status: Status,
    ) -> Arc<Task> {
        let host = StandaloneTaskHost { registry: self.registry.clone(), connector: self.name().into() };
        Task::spawn(self.registry.services.task_environment(host), deployment.clone(), id, config, command, status)
    }

    /// Restarts those of the `chosen` tasks that have not been replaced meanwhile.
    pub async fn restart_tasks(&self, chosen: &[Arc<Task>]) {
        self.stop_tasks(chosen).await;
        self.update(|Connector { view, .. }| {
            let Some(deployment) = &view.deployment else { return };
            let command = command_for(view.stored.target);
            for task in view.tasks.iter_mut().filter(|task| chosen.iter().any(|chosen| Arc::ptr_eq(chosen, task))) {
                *task = self.spawn_task(deployment, task.id, task.config.clone(), command, task.status());
            }
        });
    }

    pub async fn remove_tasks(&self) {
        let Ok(connector) = self.get() else { return };
        self.stop_tasks(&connector.view.tasks).await;
        self.update(|connector| {
            connector.view.deployment = None;
            connector.view.tasks.clear();
        });
    }

    async fn stop_tasks(&self, tasks: &[Arc<Task>]) {
        let timeout = self.registry.services.config.stop_timeout;
        join_all(tasks.iter().map(|task| task.stop_before(tokio::time::sleep(timeout)))).await;
        if !tasks.is_empty() {
            tokio::task::spawn_blocking(ferrule_sandbox::release_free_memory);
        }
    }
}

fn command_all(tasks: &[Arc<Task>], command: Command) {
    for task in tasks {
        task.command(command);
    }
}

impl FailedAttempt {
    /// Whether nothing has changed or restarted the connector since.
    fn is_latest(&self, registry: &Registry) -> bool {
        let Connector { view, attempts, .. } = &self.connector;
        registry
            .get(&view.stored.name)
            .is_ok_and(|now| Arc::ptr_eq(&now.view.stored, &view.stored) && now.attempts == *attempts)
    }

    async fn still_lacks_plugin(&self, registry: &Registry) -> bool {
        if !matches!(self.failure, StartFailure::MissingPlugin(_)) {
            return false;
        }
        let resolved = registry.services.resolve(self.connector.view.settings()).await.unwrap_or_default();
        registry.services.deployer.plugins.find_connector(&resolved.settings).await.is_err()
    }
}

async fn keep_retrying(registry: Arc<Registry>, mut retry: StartRetry, mut failed: FailedAttempt) {
    let name = failed.connector.view.stored.name.clone();
    while retry.wait(&failed.failure).await && failed.is_latest(&registry) {
        // This may wait for plugin files to be compiled, so it comes before the lock.
        if failed.still_lacks_plugin(&registry).await {
            continue;
        }
        let connector = LockedConnector::lock(&registry, &name).await;
        if !failed.is_latest(&registry) {
            return;
        }
        match connector.attempt(PluginLookup::ForNewTasks).await {
            Some(again) => failed = again,
            None => return,
        }
    }
}
