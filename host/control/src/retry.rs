//! What happens after an attempt to start a connector or a task: its status, its log line, and the next attempt.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ferrule_deploy::StartFailure;
use ferrule_sandbox::FileReport;
use ferrule_task::{Backoff, State, Status};
use tokio::sync::watch;

use crate::services::Services;

pub struct StartRetry {
    backoff: Backoff,
    plugin_files: watch::Receiver<BTreeMap<PathBuf, FileReport>>,
}

impl StartRetry {
    /// Call this before the first attempt, so that a plugin which arrives during that attempt is not missed.
    pub fn new(services: &Services) -> Self {
        Self { backoff: Backoff::default(), plugin_files: services.deployer.plugins.catalog.subscribe() }
    }

    /// Waits until another attempt could succeed. Returns false if none could.
    pub async fn wait(&mut self, failure: &StartFailure) -> bool {
        match failure {
            StartFailure::Retriable(_) => {
                tokio::time::sleep(self.backoff.next_delay()).await;
                self.plugin_files.mark_unchanged();
                true
            }
            StartFailure::MissingPlugin(_) => self.plugin_files.changed().await.is_ok(),
            StartFailure::Fatal(_) => false,
        }
    }
}

pub fn log_started(connector: &str, state: State) {
    tracing::info!(connector, "{}", format!("{state:?}").to_lowercase());
}

/// Logs the failure, unless the `previous` status shows it already. Returns the state and the trace to show.
pub fn report_failure(
    connector: &str,
    task: Option<usize>,
    previous: &Status,
    failure: &StartFailure,
) -> (State, String) {
    let (state, trace) = match failure {
        StartFailure::Retriable(trace) => (State::Restarting, trace),
        StartFailure::MissingPlugin(trace) | StartFailure::Fatal(trace) => (State::Failed, trace),
    };
    if previous.trace.as_ref() != Some(trace) {
        tracing::error!(connector, task, "cannot start: {trace}");
    }
    (state, trace.clone())
}
