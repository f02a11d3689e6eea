//! Passes an operator's signal to a source's tasks.

use std::time::Duration;

use ferrule_model::ErrorKind;
use ferrule_model::plugin::PluginKind;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::task::{Signal, Task};
use crate::{Result, State, Worker, WorkerError};

const MAX_BYTES: usize = 64 << 10;
const ACCEPTED_WITHIN: Duration = Duration::from_secs(30);
const STORED_WITHIN: Duration = Duration::from_secs(10);

impl Worker {
    /// Says whether the signal is on disk yet. That waits for the records before it to be delivered.
    pub async fn signal(&self, name: &str, signal: &serde_json::Value) -> Result<bool> {
        let (tasks, json) = (self.view(name)?.tasks, signal.to_string());
        if json.len() > MAX_BYTES {
            return Err(WorkerError::Invalid(format!("A signal may have {MAX_BYTES} bytes. Send several")));
        } else if tasks.iter().any(|task| task.deployment.plugin.kind != PluginKind::Source) {
            return Err(WorkerError::Invalid(format!("{name} is a sink, and only sources take signals")));
        } else if tasks.is_empty() || tasks.iter().any(|task| task.status().state != State::Running) {
            return Err(WorkerError::Conflict(format!("{name} is not running. Resume or restart it first")));
        }
        Ok(!try_join_all(tasks.iter().map(|task| deliver(task, &json))).await?.contains(&false))
    }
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
