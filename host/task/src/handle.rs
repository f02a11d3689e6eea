//! The handle by which a control plane starts, watches and stops a task.

use std::sync::Arc;

use ferrule_deploy::Deployment;
use ferrule_model::config::Settings;
use ferrule_store::Cause;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::context::Context;
use crate::host::Environment;
use crate::monitor::Monitor;
use crate::signals::Signal;
use crate::sink_handle::SinkHandle;
use crate::skips::Failure;
use crate::status::{Command, State, Status};
use crate::supervisor::Supervisor;

pub struct Task {
    pub id: usize,
    pub deployment: Arc<Deployment>,
    /// The task's config as the plugin generated it.
    pub config: Settings,
    context: Arc<Context>,
    running: Mutex<Option<JoinHandle<()>>>,
}

impl Task {
    /// `status` is shown until the task reports its own.
    pub fn spawn(
        environment: Environment,
        deployment: Arc<Deployment>,
        id: usize,
        config: Settings,
        command: Command,
        status: Status,
    ) -> Arc<Self> {
        let status = Status { version: Some(deployment.plugin.version.to_string()), ..status };
        let context = Arc::new(Context::new(environment, deployment.pipeline.clone(), id, command, status));
        let supervisor =
            Supervisor { context: context.clone(), deployment: deployment.clone(), config: config.clone() };
        let span = tracing::info_span!(parent: None, "task", connector = deployment.name, task = id);
        let run = async move { supervisor.context.monitor.count_cpu(supervisor.run()).await };
        let running = Mutex::new(Some(tokio::spawn(run.instrument(span))));
        Arc::new(Self { id, deployment, config, context, running })
    }

    pub fn status(&self) -> Status {
        self.context.status.lock().clone()
    }

    pub fn monitor(&self) -> &Monitor {
        &self.context.monitor
    }

    pub fn failure(&self) -> Failure {
        self.context.skips.failure()
    }

    /// Returns `None` unless the task is a sink that has started.
    pub fn sink(&self) -> Option<Arc<SinkHandle>> {
        self.context.sink.lock().upgrade()
    }

    /// Returns false if no source is running, or if too many signals wait for it.
    pub fn signal(&self, signal: Signal) -> bool {
        self.context.signals.lock().as_ref().is_some_and(|signals| signals.send(signal))
    }

    pub fn command(&self, command: Command) {
        self.context.command.send_if_modified(|current| {
            let is_change = *current != Command::Stop && *current != command;
            if is_change {
                *current = command;
            }
            is_change
        });
    }

    /// Tells the task to stop, and shows it as restarting until another takes its place.
    pub fn mark_restarting(&self) {
        let mut status = self.context.status.lock();
        self.command(Command::Stop);
        status.state = State::Restarting;
    }

    /// Lets the task skip these records, and restarts it if it has failed on one of them.
    pub fn skip(&self, records: &[Cause]) {
        self.context.skips.add(self.id as u32, records, || self.context.status.lock().set(State::Restarting, None));
        self.context.env.host.status_changed();
    }

    /// Returns once every dead letter that the task has written so far has its cause stored.
    pub async fn await_dead_letters(&self) {
        drop(self.context.writing_dead_letters.write().await);
    }

    /// Kills the task if it has not stopped when `deadline` resolves. Nothing of it runs afterwards.
    pub async fn stop_before(&self, deadline: impl Future) {
        self.command(Command::Stop);
        let Some(mut running) = self.running.lock().take() else { return };
        tokio::select! {
            _ = &mut running => return,
            _ = deadline => {}
        }
        tracing::warn!(
            connector = self.deployment.name,
            task = self.id,
            "killed, as it did not stop in time. Its unconfirmed records will come again"
        );
        running.abort();
        let _ = running.await;
    }
}
