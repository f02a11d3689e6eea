//! Calls to a connector's tasks: sending one to the worker that runs them, and answering one from this worker's tasks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_config::{Result, WorkerError};
use ferrule_control::{Connectors, ControlPlane, ReplayedRecord, TaskCall, TaskCallHandler, malformed_call};
use ferrule_model::plugin::TopicPartition;
use ferrule_model::{Batch, ErrorKind};
use ferrule_task::{Signal, SinkHandle, State, Task};
use ferrule_topics::Fetched;
use futures_util::future::{join_all, try_join_all};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

const SIGNAL_ACCEPTED_TIMEOUT: Duration = Duration::from_secs(30);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const SIGNAL_STORED_TIMEOUT: Duration = Duration::from_secs(10);

/// `member` may be this worker.
pub(crate) async fn send<T: DeserializeOwned>(control: &dyn ControlPlane, member: &str, call: TaskCall) -> Result<T> {
    let answer = control.call(member, call, &LocalTasks(control)).await?;
    serde_json::from_value(answer).map_err(malformed_call)
}

/// Answers the body of a call from another worker.
pub async fn answer(control: &dyn ControlPlane, body: &[u8]) -> Result<Vec<u8>> {
    control.answer_call(body, &LocalTasks(control)).await
}

pub(super) fn not_running(name: &str) -> WorkerError {
    WorkerError::Conflict(format!("{name} is not running. Resume or restart it first"))
}

struct LocalTasks<'a>(&'a dyn Connectors);

#[async_trait]
impl TaskCallHandler for LocalTasks<'_> {
    async fn handle(&self, call: TaskCall) -> Result<Value> {
        match call {
            TaskCall::Signal { name, json } => Ok(self.signal(&name, &json).await?.into()),
            TaskCall::FindSink { name, origin } => Ok(json!(self.sink(&name, origin).map(|sink| sink.keeps_positions))),
            TaskCall::Replay { name, origin, records } => Ok(self.replay(&name, origin, &records).await?.into()),
            TaskCall::Flush { name } => Ok(json!(self.flush(&name).await?)),
            TaskCall::AwaitDeadLetters { name } => {
                for task in self.tasks(&name)? {
                    task.await_dead_letters().await;
                }
                Ok(Value::Null)
            }
            TaskCall::FailedRecords { name } => {
                Ok(json!(Vec::from_iter(self.tasks(&name)?.iter().filter_map(|task| task.failure().record))))
            }
            TaskCall::Skip { name, records } => {
                for task in self.tasks(&name)? {
                    task.skip(&records);
                }
                Ok(Value::Null)
            }
        }
    }
}

impl LocalTasks<'_> {
    fn tasks(&self, name: &str) -> Result<Vec<Arc<Task>>> {
        Ok(self.0.view(name)?.tasks)
    }

    /// Returns whether every task has stored the signal.
    async fn signal(&self, name: &str, json: &str) -> Result<bool> {
        let tasks = self.tasks(name)?;
        if tasks.is_empty() {
            return Err(not_running(name));
        }
        let stored = try_join_all(tasks.iter().map(|task| signal_task(task, json))).await?;
        Ok(!stored.contains(&false))
    }

    /// A task that does not flush in time is left out.
    async fn flush(&self, name: &str) -> Result<Vec<(String, i32, Option<i64>)>> {
        let sinks = Vec::from_iter(self.tasks(name)?.iter().filter_map(|task| task.sink()));
        let flushed = join_all(sinks.iter().map(|sink| timeout(FLUSH_TIMEOUT, sink.flush()))).await;
        let positions = flushed.into_iter().flatten().flatten().flatten();
        Ok(positions.map(|(at, offset)| (at.topic, at.partition, offset)).collect())
    }

    /// Finds the running task that reads the partition. Any task will do if the sink no longer reads that topic.
    fn sink(&self, name: &str, origin: Option<(String, i32)>) -> Option<Arc<SinkHandle>> {
        let origin = origin.map(|(topic, partition)| TopicPartition { topic, partition });
        let tasks = self.tasks(name).ok()?;
        let mut running =
            tasks.iter().filter(|task| task.status().state == State::Running).filter_map(|task| task.sink());
        running.find(|sink| origin.as_ref().is_none_or(|origin| sink.accepts(origin)))
    }

    /// Returns how many of the records are dead letters again.
    async fn replay(&self, name: &str, origin: (String, i32), records: &[ReplayedRecord]) -> Result<usize> {
        let interrupted = || {
            WorkerError::Conflict(format!(
                "A task of {name} did not finish its part of the replay. Check its status, and ask again"
            ))
        };
        let records = as_fetched(&origin, records);
        let sink = self.sink(name, Some(origin)).ok_or_else(interrupted)?;
        sink.replay(records).await.ok_or_else(interrupted)
    }
}

async fn signal_task(task: &Task, json: &str) -> Result<bool> {
    let (accepted, on_accepted) = oneshot::channel();
    let (stored, on_stored) = oneshot::channel();
    let busy = || WorkerError::Conflict("The task is busy, and did not take the signal. Send it again".into());
    if !task.signal(Signal { json: json.into(), accepted, stored }) {
        return Err(busy());
    }
    let Ok(Ok(answer)) = timeout(SIGNAL_ACCEPTED_TIMEOUT, on_accepted).await else { return Err(busy()) };
    if let Err(refusal) = answer {
        let message = task.deployment.redact(&refusal.message);
        return Err(match refusal.kind {
            ErrorKind::Retriable => WorkerError::Conflict(message),
            _ => WorkerError::Invalid(message),
        });
    }
    Ok(matches!(timeout(SIGNAL_STORED_TIMEOUT, on_stored).await, Ok(Ok(()))))
}

fn as_fetched((topic, partition): &(String, i32), records: &[ReplayedRecord]) -> Fetched {
    let add =
        |batch: &mut Batch, bytes: &Option<ByteBuf>| batch.add_datum(bytes.as_ref().map(|bytes| &bytes[..]).into());
    let mut batch = Batch::default();
    for record in records {
        let key = add(&mut batch, &record.key);
        let value = add(&mut batch, &record.value);
        let descriptor = batch.push(topic, key, value);
        descriptor.partition = *partition;
        descriptor.timestamp = record.timestamp;
        for (name, value) in &record.headers {
            let value = add(&mut batch, value);
            batch.push_header(name, value);
        }
    }
    Fetched { batch, offsets: records.iter().map(|record| record.offset).collect() }
}
