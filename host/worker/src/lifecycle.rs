//! Brings a standalone worker's connector and its tasks to their target state.

use std::sync::Arc;

use ferrule_model::config::Settings;

use ferrule_store::TargetState;
use futures_util::future::{BoxFuture, join_all};

use crate::backoff::Backoff;

use crate::config::providers::Resolved;
use crate::connectors::{Turn, View};
use crate::deployment::Deployment;
use crate::launch::Setback;
use crate::task::{Control, Task};
use crate::{State, Status, Worker};

/// How much is made anew. Tasks are replaced in any case if a config has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renew {
    /// Keep the plugin, even if its file has changed or gone.
    Nothing,
    /// Look the plugin up again, for the tasks that start from now on.
    Connector,
    /// Also replace the tasks if that gives another plugin.
    Plugin,
}

impl Turn {
    /// After a change of target. As in Connect, only a stop moves a connector that has failed.
    pub async fn follow_target(&self) {
        let Ok(view) = self.view() else { return };
        if view.status.state == State::Failed && view.stored.target != TargetState::Stopped {
            view.tasks.iter().for_each(|task| task.control(control(&view)));
        } else {
            self.reconcile(Renew::Nothing).await;
        }
    }

    pub async fn reconcile(&self, renew: Renew) {
        self.attempt(renew, Backoff::default()).await;
    }

    async fn attempt(&self, renew: Renew, backoff: Backoff) {
        self.update(|view| view.generation += 1);
        let Ok(view) = self.view() else { return };

        let outcome = match view.stored.target {
            TargetState::Stopped => {
                self.remove_tasks().await;
                Ok(State::Stopped)
            }
            TargetState::Paused => {
                view.tasks.iter().for_each(|task| task.control(Control::Pause));
                Ok(State::Paused)
            }
            TargetState::Started => {
                let resolved = self.worker.resolve_to_start(&self.name, view.settings()).await;
                self.update(|view| view.resolved = resolved.as_ref().ok().cloned());
                let is_same = |old: &Resolved| {
                    old.written == view.settings()
                        && resolved.as_ref().ok().is_none_or(|new| new.settings == old.settings)
                };
                let is_outdated = view.deployment.as_ref().is_some_and(|deployment| !is_same(&deployment.resolved));
                if is_outdated {
                    // First, so that they cannot go on under the old config if the new one fails.
                    self.stop_tasks(&view.tasks).await;
                }
                let started = tokio::select! {
                    started = self.generate_tasks(&view, resolved, renew, is_outdated) => started,
                    () = self.worker.stopping.cancelled() => return,
                };
                match started {
                    Ok((deployment, configs)) => {
                        self.run_tasks(&view, deployment, configs, is_outdated, renew).await;
                        Ok(State::Running)
                    }
                    Err(setback) => {
                        if is_outdated {
                            self.remove_tasks().await;
                        }
                        Err(setback)
                    }
                }
            }
        };
        let (state, trace) = match &outcome {
            Ok(state) => (*state, None),
            Err(setback) => (setback.status().0, Some(setback.status().1)),
        };
        match &trace {
            Some(trace) if view.status.trace.as_ref() == Some(trace) => {}
            Some(trace) => tracing::error!(connector = self.name, "cannot start: {trace}"),
            None => tracing::info!(connector = self.name, "{}", format!("{state:?}").to_lowercase()),
        }
        self.update(|view| view.status.set(state, trace));
        if let Err(setback @ (Setback::NoPlugin(_) | Setback::Passing(_))) = outcome {
            tokio::spawn(retry(self.worker.clone(), view, setback, backoff));
        }
    }

    async fn generate_tasks(
        &self,
        view: &View,
        resolved: Result<Arc<Resolved>, Setback>,
        renew: Renew,
        is_outdated: bool,
    ) -> Result<(Arc<Deployment>, Vec<Settings>), Setback> {
        let worker = &self.worker;
        let deployment = match view.deployment.clone().filter(|_| renew == Renew::Nothing && !is_outdated) {
            Some(deployment) => deployment,
            None => worker.deploy_to_start(&resolved?).await?.into(),
        };
        let configs = deployment.task_configs(worker).await?;
        Ok((deployment, configs))
    }

    async fn run_tasks(
        &self,
        old: &View,
        deployment: Arc<Deployment>,
        configs: Vec<Settings>,
        is_outdated: bool,
        renew: Renew,
    ) {
        let same_plugin =
            |task: &Arc<Task>| renew != Renew::Plugin || Arc::ptr_eq(&task.deployment.plugin, &deployment.plugin);
        let unchanged =
            !is_outdated && old.tasks.iter().map(|task| &task.config).eq(&configs) && old.tasks.iter().all(same_plugin);
        let tasks = if unchanged {
            old.tasks.iter().for_each(|task| task.control(Control::Run));
            old.tasks.clone()
        } else {
            self.stop_tasks(&old.tasks).await;
            let start =
                |(id, config)| Task::spawn(&self.worker, &deployment, id, config, Control::Run, Status::default());
            configs.into_iter().enumerate().map(start).collect()
        };
        self.update(|view| (view.deployment, view.tasks) = (Some(deployment), tasks));
    }

    /// Restarts those of `tasks` that have not been replaced meanwhile.
    pub async fn restart_tasks(&self, tasks: &[Arc<Task>]) {
        self.stop_tasks(tasks).await;
        self.update(|view| {
            let (Some(deployment), control) = (&view.deployment, control(view)) else { return };
            for task in view.tasks.iter_mut().filter(|task| tasks.iter().any(|chosen| Arc::ptr_eq(chosen, task))) {
                *task = task.successor(&self.worker, deployment, control);
            }
        });
    }

    pub async fn remove_tasks(&self) {
        if let Ok(view) = self.view() {
            self.stop_tasks(&view.tasks).await;
            self.update(|view| (view.deployment, view.tasks) = (None, Vec::new()));
        }
    }

    async fn stop_tasks(&self, tasks: &[Arc<Task>]) {
        join_all(tasks.iter().map(|task| task.stop_before(tokio::time::sleep(self.worker.config.stop_timeout)))).await;
        if !tasks.is_empty() {
            tokio::task::spawn_blocking(ferrule_sandbox::release_free_memory);
        }
    }
}

fn control(view: &View) -> Control {
    if view.stored.target == TargetState::Started { Control::Run } else { Control::Pause }
}

fn retry(worker: Arc<Worker>, failed: View, setback: Setback, mut backoff: Backoff) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let name = &failed.stored.name;
        let is_current = |view: View| Arc::ptr_eq(&view.stored, &failed.stored) && view.generation == failed.generation;
        if let Setback::NoPlugin(_) = setback {
            let (mut files, config) =
                (worker.catalog.subscribe(), worker.resolve(failed.settings()).await.unwrap_or_default());
            while worker.await_connector(&config.settings).await.is_err() {
                if files.changed().await.is_err() || !worker.view(name).is_ok_and(is_current) {
                    return;
                }
            }
        } else {
            tokio::time::sleep(backoff.next()).await;
        }
        if let Ok(turn) = worker.turn(name).await
            && turn.view().is_ok_and(is_current)
        {
            turn.attempt(Renew::Connector, backoff).await;
        }
    })
}
