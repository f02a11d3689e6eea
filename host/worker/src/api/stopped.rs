//! Holds a connector still while its offsets are changed.

use ferrule_config::{Result, WorkerError};
use ferrule_control::{ConnectorLock, ConnectorView};
use ferrule_store::TargetState;

use crate::worker::Worker;

pub struct StoppedConnector {
    pub worker: Worker,
    pub view: ConnectorView,
    lock: ConnectorLock,
}

impl StoppedConnector {
    /// Returns once no task of the connector runs on any worker.
    pub async fn lock(worker: &Worker, name: &str) -> Result<Self> {
        let lock = worker.services.lock_for_request(name).await?;
        let view = worker.control.view(name)?;
        if view.stored.target != TargetState::Stopped {
            return Err(WorkerError::Invalid(format!(
                "Connectors must be in the STOPPED state before their offsets can be modified. This can be done for the \
                 specified connector by issuing a 'PUT' request to the '/connectors/{name}/stop' endpoint"
            )));
        }
        worker.control.await_tasks_stopped(name).await?;
        Ok(Self { worker: worker.clone(), view, lock })
    }

    /// The lock does not hold back requests to other workers, which may have resumed the connector.
    pub async fn check_still_stopped(&self) -> Result<()> {
        let name = self.lock.name();
        self.worker.control.refresh().await;
        if self.worker.control.view(name)?.stored.target != TargetState::Stopped {
            return Err(WorkerError::Conflict(format!(
                "{name} was resumed while its offsets were changed. Stop it, and check them"
            )));
        }
        Ok(())
    }
}
