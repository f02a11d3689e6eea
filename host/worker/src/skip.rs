//! Lets failed tasks pass the records that they failed on, as dead letters.

use std::sync::Arc;

use ferrule_model::plugin::PluginKind;
use ferrule_store::Cause;
use serde::Serialize;

use crate::cluster::Call;
use crate::config::keys::{self, DEAD_LETTER_TOPIC};
use crate::{Result, Worker, WorkerError};

/// The record that a task has failed on. A source's has no place.
#[derive(Serialize, utoipa::ToSchema, serde::Deserialize)]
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
        Self { task, topic: offset.map(|_| topic), partition, offset, stage, class, message }
    }
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Skipped {
    dead_letter_topic: String,
    skipped: Vec<FailedRecord>,
}

impl Worker {
    /// Returns once the tasks are told. Each writes the dead letter when it meets its record again.
    pub async fn skip(self: &Arc<Self>, name: &str) -> Result<Skipped> {
        let view = self.view(name)?;
        let resolved = self.resolved(&view).await?;
        let topic = keys::letters_topic(name, &resolved.settings);
        let reads_it = keys::subscription(&resolved.settings).is_ok_and(|subscription| subscription.matches(&topic));
        if reads_it && self.kind_of(&view) == Some(PluginKind::Sink) {
            return Err(WorkerError::Invalid(format!(
                "{name} would read its own dead letters in {topic}. Set {DEAD_LETTER_TOPIC} to a topic that it does not read"
            )));
        }
        let (hosts, mut records) = (self.task_hosts(name), Vec::new());
        for host in &hosts {
            records.extend(self.call::<Vec<Cause>>(host.as_deref(), Call::FailedRecords { name: name.into() }).await?);
        }
        if records.is_empty() {
            return Err(WorkerError::Conflict(format!(
                "No task of {name} has failed on a record, so there is nothing to skip. Check its status"
            )));
        }
        // All are told of all, since a sink's partitions may go to other tasks.
        for host in &hosts {
            self.call::<()>(host.as_deref(), Call::Skip { name: name.into(), records: records.clone() }).await?;
        }
        Ok(Skipped { dead_letter_topic: topic, skipped: records.into_iter().map(Into::into).collect() })
    }

    pub(crate) fn failed_records_here(&self, name: &str) -> Result<Vec<Cause>> {
        Ok(self.view(name)?.tasks.iter().filter_map(|task| task.revival.failed().record).collect())
    }

    pub(crate) fn skip_here(&self, name: &str, records: &[Cause]) -> Result<()> {
        self.view(name)?.tasks.iter().for_each(|task| task.skip(records));
        self.cluster().inspect(|cluster| cluster.report_due.notify_one());
        Ok(())
    }
}
