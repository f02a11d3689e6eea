//! Which topics each connector has used.

use ferrule_config::{Result, WorkerConfig, WorkerError};

use crate::worker::Worker;

pub fn list(worker: &Worker, name: &str) -> Result<Vec<String>> {
    require_tracking(&worker.services.config)?;
    Ok(worker.control.active_topics(name))
}

pub async fn reset(worker: &Worker, name: &str) -> Result<()> {
    let config = &worker.services.config;
    require_tracking(config)?;
    if !config.topic_tracking_reset {
        return Err(WorkerError::Forbidden("Topic tracking reset is disabled.".into()));
    }
    worker.control.reset_active_topics(name).await
}

fn require_tracking(config: &WorkerConfig) -> Result<()> {
    if config.topic_tracking { Ok(()) } else { Err(WorkerError::Forbidden("Topic tracking is disabled.".into())) }
}
