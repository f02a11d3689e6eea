//! Passes an operator's signal to a source's tasks.

use ferrule_config::{Result, WorkerError};
use ferrule_control::{ControlPlane, TaskCall, not_found};
use ferrule_model::plugin::PluginKind;
use ferrule_task::{MAX_SIGNAL_BYTES, State};
use futures_util::future::try_join_all;

use super::task_calls::{self, not_running};

/// Returns whether the signal is stored yet, which happens once the records before it are delivered.
pub async fn send(control: &dyn ControlPlane, name: &str, signal: &serde_json::Value) -> Result<bool> {
    let status = control.status(name).ok_or_else(|| not_found(name))?;
    let json = signal.to_string();
    if json.len() > MAX_SIGNAL_BYTES {
        return Err(WorkerError::Invalid(format!("A signal may have {MAX_SIGNAL_BYTES} bytes. Send several")));
    }
    if status.kind == Some(PluginKind::Sink) {
        return Err(WorkerError::Invalid(format!("{name} is a sink, and only sources take signals")));
    }
    if status.tasks.is_empty() || status.tasks.iter().any(|task| task.state != State::Running) {
        return Err(not_running(name));
    }
    let members = control.task_owners(name);
    let call = TaskCall::Signal { name: name.into(), json };
    let stored: Vec<bool> =
        try_join_all(members.iter().map(|member| task_calls::send(control, member, call.clone()))).await?;
    Ok(!stored.contains(&false))
}
