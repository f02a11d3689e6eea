//! Restarts tasks that have failed on a record, which then becomes a dead letter.

use ferrule_config::keys::{self, DEAD_LETTER_TOPIC};
use ferrule_config::{Result, WorkerError};
use ferrule_control::TaskCall;
use ferrule_model::plugin::PluginKind;
use ferrule_store::Cause;
use serde::{Deserialize, Serialize};

use super::task_calls;
use crate::worker::Worker;

/// The record that a task has failed on. A source's record has no topic, partition or offset yet.
#[derive(PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FailedRecord {
    task: u32,
    topic: Option<String>,
    partition: Option<i32>,
    offset: Option<i64>,
    stage: String,
    class: String,
    message: String,
}

impl From<Cause> for FailedRecord {
    fn from(Cause { topic, partition, offset, task, stage, class, message }: Cause) -> Self {
        Self { task, topic: offset.is_some().then_some(topic), partition, offset, stage, class, message }
    }
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Skipped {
    dead_letter_topic: String,
    skipped: Vec<FailedRecord>,
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SkipRequest {
    /// Only these are skipped, as the progress has shown them. By default, whatever the tasks have failed on is.
    records: Option<Vec<FailedRecord>>,
}

/// Returns once the tasks are told. Each writes the dead letter when it meets its record again.
pub async fn skip(worker: &Worker, name: &str, request: SkipRequest) -> Result<Skipped> {
    let control = &*worker.control;
    let view = control.view(name)?;
    let resolved = view.resolved(&worker.services).await?;
    let topic = keys::dead_letter_topic(name, &resolved.settings);
    let is_subscribed = keys::subscription(&resolved.settings).is_ok_and(|subscription| subscription.matches(&topic));
    if is_subscribed && control.kind_of(&view) == Some(PluginKind::Sink) {
        return Err(WorkerError::Invalid(format!(
            "{name} would read its own dead letters in {topic}. Set {DEAD_LETTER_TOPIC} to a topic that it does not read"
        )));
    }
    let members = control.task_owners(name);
    let mut records = Vec::new();
    for member in &members {
        let failed: Vec<Cause> =
            task_calls::send(control, member, TaskCall::FailedRecords { name: name.into() }).await?;
        records.extend(failed);
    }
    if let Some(named) = &request.records {
        records.retain(|record| named.contains(&record.clone().into()));
        if records.len() < named.len() {
            return Err(WorkerError::Conflict(format!(
                "{name} is no longer held up by that record, so nothing was skipped. Check its status"
            )));
        }
    }
    if records.is_empty() {
        return Err(WorkerError::Conflict(format!(
            "No task of {name} has failed on a record, so there is nothing to skip. Check its status"
        )));
    }
    // Every task is told of every record, since a sink's partitions may move to other tasks.
    for member in &members {
        task_calls::send::<()>(control, member, TaskCall::Skip { name: name.into(), records: records.clone() }).await?;
    }
    Ok(Skipped { dead_letter_topic: topic, skipped: records.into_iter().map(Into::into).collect() })
}
