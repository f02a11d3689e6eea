//! Passes an operator's signal to a source's tasks.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::ErrorKind;
use ferrule_model::plugin::PluginKind;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::cluster::Call;
use crate::task::{Signal, Task};
use crate::{Result, State, Worker, WorkerError};

const MAX_BYTES: usize = 64 << 10;
const ACCEPTED_WITHIN: Duration = Duration::from_secs(30);
const STORED_WITHIN: Duration = Duration::from_secs(10);

impl Worker {
    /// Says whether the signal is stored yet. That waits for the records before it to be delivered.
    pub async fn signal(self: &Arc<Self>, name: &str, signal: &serde_json::Value) -> Result<bool> {
        self.view(name)?;
        let (status, json) = (self.status(name)?, signal.to_string());
        if json.len() > MAX_BYTES {
            return Err(WorkerError::Invalid(format!("A signal may have {MAX_BYTES} bytes. Send several")));
        } else if status.kind == Some(PluginKind::Sink) {
            return Err(WorkerError::Invalid(format!("{name} is a sink, and only sources take signals")));
        } else if status.tasks.is_empty() || status.tasks.iter().any(|task| task.state != State::Running) {
            return Err(not_running(name));
        }
        let (hosts, call) = (self.task_hosts(name), Call::Signal { name: name.into(), json });
        let stored: Vec<bool> = try_join_all(hosts.iter().map(|host| self.call(host.as_deref(), call.clone()))).await?;
        Ok(!stored.contains(&false))
    }

    pub(crate) async fn signal_here(&self, name: &str, json: &str) -> Result<bool> {
        let tasks = Some(self.view(name)?.tasks).filter(|tasks| !tasks.is_empty()).ok_or_else(|| not_running(name))?;
        Ok(!try_join_all(tasks.iter().map(|task| deliver(task, json))).await?.contains(&false))
    }
}

fn not_running(name: &str) -> WorkerError {
    WorkerError::Conflict(format!("{name} is not running. Resume or restart it first"))
}

async fn deliver(task: &Task, json: &str) -> Result<bool> {
    let ((accepted, answer), (stored, receipt)) = (oneshot::channel(), oneshot::channel());
    let busy = || WorkerError::Conflict("The task is busy, and did not take the signal. Send it again".into());
    if !task.signal(Signal { json: json.into(), accepted, stored }) {
        return Err(busy());
    }
    match timeout(ACCEPTED_WITHIN, answer).await.map_err(|_| busy())?.map_err(|_| busy())? {
        Ok(()) => Ok(matches!(timeout(STORED_WITHIN, receipt).await, Ok(Ok(())))),
        Err(refusal) if refusal.kind == ErrorKind::Retriable => {
            Err(WorkerError::Conflict(task.deployment.redact(&refusal.message)))
        }
        Err(refusal) => Err(WorkerError::Invalid(task.deployment.redact(&refusal.message))),
    }
}
