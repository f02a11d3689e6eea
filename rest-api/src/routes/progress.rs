//! What connectors' tasks have done, and what they wait on.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use ferrule_model::plugin::TopicPartition;
use ferrule_task::Status;
use ferrule_worker::Worker;
use ferrule_worker::api::skip::FailedRecord;
use ferrule_worker::api::{connectors, progress};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::configs::kind_name;
use crate::error::Result;
use crate::extract::{Name, Path, WorkerState};
use crate::peers::ask_others;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_progress)).routes(routes!(list_progress))
}

/// Returns an enum variant's name as JSON has it.
pub fn name_of(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ConnectorProgress {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    class: Option<String>,
    state: ferrule_task::State,
    cause: Option<String>,
    tasks: Vec<TaskProgress>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct TaskProgress {
    id: usize,
    worker_id: Option<String>,
    state: ferrule_task::State,
    /// The error behind the wait.
    cause: Option<String>,
    /// These are missing if the task runs nowhere, or if its worker does not answer.
    #[serde(flatten)]
    metrics: Option<TaskMetrics>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Figures)]
struct TaskMetrics {
    waiting_on: Option<String>,
    /// The stage that holds the task back, if it cannot keep up.
    bottleneck: Option<String>,
    /// A record that can be skipped.
    failed_record: Option<FailedRecord>,
    /// Times are in ms since 1970.
    restart_at: Option<u64>,
    last_progress: Option<u64>,
    rates: Rates,
    lag: Lag,
    counters: BTreeMap<String, u64>,
    #[serde(default)]
    gauges: Vec<Gauge>,
    cpu_ms: u64,
    plugin_cpu_ms: u64,
    plugin_memory_bytes: u64,
    reported: Option<Reported>,
    parts: Vec<WorkPart>,
}

/// Something that the plugin measures, such as the WAL that its slot retains.
#[derive(Serialize, Deserialize, ToSchema)]
struct Gauge {
    name: String,
    /// What was measured, such as a table. It may be empty.
    subject: String,
    value: f64,
}

/// Records per second, over the last ten seconds.
#[derive(Serialize, Deserialize, ToSchema)]
struct Rates {
    records_read: f64,
    records_written: f64,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Lag {
    records: Option<u64>,
    ms: Option<u64>,
    /// A source's records that it has sent, and that are not yet acknowledged.
    unacknowledged: Option<u64>,
    partitions: Vec<PartitionLag>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct PartitionLag {
    topic: String,
    partition: i32,
    records: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Reported {
    phase: String,
    done: Option<u64>,
    total: Option<u64>,
}

/// One part of a plugin's work, such as a table of a snapshot.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Part)]
struct WorkPart {
    name: String,
    state: String,
    done: u64,
    total: Option<u64>,
}

impl TaskProgress {
    fn new(worker: &Worker, task: progress::TaskProgress) -> Self {
        let counters = task.counters.into_iter().map(|(counter, total)| (name_of(counter), total));
        let partitions = task.lag_by_partition.into_iter();
        let partitions =
            partitions.map(|(TopicPartition { topic, partition }, records)| PartitionLag { topic, partition, records });
        let parts = task.parts.into_iter().map(|part| WorkPart {
            name: part.name,
            state: part.state,
            done: part.done,
            total: part.total,
        });
        let rounded = |rate: f64| (rate * 10.0).round() / 10.0;
        let millis =
            |time: Option<SystemTime>| Some(time?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64);
        let (waiting_on, cause) = task.waiting_on.unzip();
        let metrics = TaskMetrics {
            waiting_on: waiting_on.map(name_of),
            bottleneck: task.bottleneck.map(name_of),
            failed_record: task.failed_record,
            restart_at: millis(task.restart_at),
            last_progress: millis(task.last_progress),
            rates: Rates {
                records_read: rounded(task.read_per_second),
                records_written: rounded(task.written_per_second),
            },
            lag: Lag {
                records: task.lag_records,
                ms: task.lag_ms,
                unacknowledged: task.unacknowledged,
                partitions: partitions.collect(),
            },
            counters: task.plugin_counters.into_iter().chain(counters).collect(),
            gauges: task.gauges.into_iter().map(|(name, subject, value)| Gauge { name, subject, value }).collect(),
            cpu_ms: task.cpu.as_millis() as u64,
            plugin_cpu_ms: task.plugin_cpu.as_millis() as u64,
            plugin_memory_bytes: task.plugin_memory_bytes,
            reported: task.reported.map(|report| Reported {
                phase: report.phase,
                done: report.done,
                total: report.total,
            }),
            parts: parts.collect(),
        };
        Self {
            id: task.id,
            worker_id: Some(worker.services.worker_id.clone()),
            state: task.state,
            cause: cause.flatten(),
            metrics: Some(metrics),
        }
    }
}

impl ConnectorProgress {
    /// Only the tasks that run on this worker get their metrics.
    async fn local(worker: &Worker, name: String) -> Result<Self> {
        let local = progress::of_local_tasks(&*worker.control, &name).await?;
        let status = connectors::status(&*worker.control, &name)?;
        let isolation = worker.control.isolation();
        let without_metrics = |(id, task): (_, Status)| TaskProgress {
            id,
            worker_id: task.worker_id,
            state: task.state,
            cause: task.trace.or(isolation.clone()),
            metrics: None,
        };
        let mut progress = Self {
            class: worker.control.info(&name)?.config.swap_remove("connector.class"),
            name,
            kind: kind_name(status.kind).into(),
            state: status.connector.state,
            cause: status.connector.trace.or(isolation.clone().filter(|_| status.tasks.is_empty())),
            tasks: status.tasks.into_iter().enumerate().map(without_metrics).collect(),
        };
        progress.add(local.into_iter().map(|task| TaskProgress::new(worker, task)));
        Ok(progress)
    }

    /// Fills in the metrics of the tasks that have none yet.
    fn add(&mut self, tasks: impl IntoIterator<Item = TaskProgress>) {
        for task in tasks.into_iter().filter(|task| task.metrics.is_some()) {
            if let Some(known) = self.tasks.get_mut(task.id).filter(|known| known.metrics.is_none()) {
                *known = task;
            }
        }
    }
}

/// Each task's metrics, and what it waits on.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/progress", responses((status = OK, body = ConnectorProgress)))]
async fn get_progress(State(worker): WorkerState, Path(name): Name, parts: Parts) -> Result<Json<ConnectorProgress>> {
    let owners = worker.control.task_owners(&name);
    let (local, others) = tokio::join!(
        ConnectorProgress::local(&worker, name),
        ask_others::<ConnectorProgress>(&*worker.control, &parts, owners)
    );
    let mut progress = local?;
    progress.add(others.into_iter().flat_map(|other| other.tasks));
    Ok(Json(progress))
}

/// The progress of all connectors.
#[utoipa::path(get, path = "/ferrule/v1/progress", responses((status = OK, body = Vec<ConnectorProgress>)))]
async fn list_progress(State(worker): WorkerState, parts: Parts) -> Json<Vec<ConnectorProgress>> {
    let local = join_all(worker.control.names().into_iter().map(|name| ConnectorProgress::local(&worker, name)));
    let (local, others) =
        tokio::join!(local, ask_others::<Vec<ConnectorProgress>>(&*worker.control, &parts, worker.control.members()));
    // A connector that is deleted meanwhile is left out.
    let mut all = BTreeMap::from_iter(local.into_iter().flatten().map(|progress| (progress.name.clone(), progress)));
    for other in others.into_iter().flatten() {
        if let Some(known) = all.get_mut(&other.name) {
            known.add(other.tasks);
        }
    }
    Json(all.into_values().collect())
}
