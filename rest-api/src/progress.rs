//! What connectors' tasks have done, and what they wait on.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use ferrule_worker::{FailedRecord, Status, Worker};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::cluster::{ask_all_others, ask_others};
use crate::connectors::kind_name;
use crate::error::Result;
use crate::extract::{Name, Path};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_progress)).routes(routes!(list_progress))
}

/// As JSON spells it.
pub fn name_of(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ConnectorProgress {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    class: Option<String>,
    state: ferrule_worker::State,
    cause: Option<String>,
    tasks: Vec<TaskProgress>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct TaskProgress {
    id: usize,
    worker_id: Option<String>,
    state: ferrule_worker::State,
    /// The error behind the wait.
    cause: Option<String>,
    /// Missing if the task runs nowhere, or if its worker does not answer.
    #[serde(flatten)]
    figures: Option<Figures>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Figures {
    waiting_on: Option<String>,
    /// A record that can be skipped.
    failed_record: Option<FailedRecord>,
    /// Times are in ms since 1970.
    restart_at: Option<u64>,
    last_progress: Option<u64>,
    rates: Rates,
    lag: Lag,
    counters: BTreeMap<String, u64>,
    cpu_ms: u64,
    plugin_cpu_ms: u64,
    plugin_memory_bytes: u64,
    reported: Option<Reported>,
    parts: Vec<Part>,
}

/// A second, over the last ten.
#[derive(Serialize, Deserialize, ToSchema)]
struct Rates {
    records_read: f64,
    records_written: f64,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Lag {
    records: Option<u64>,
    ms: Option<u64>,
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

/// Such as one table of a snapshot.
#[derive(Serialize, Deserialize, ToSchema)]
struct Part {
    name: String,
    state: String,
    done: u64,
    total: Option<u64>,
}

impl TaskProgress {
    fn new(worker: &Worker, task: ferrule_worker::TaskProgress) -> Self {
        let counters = task.counters.into_iter().map(|(counter, total)| (name_of(counter), total));
        let partitions = (task.lag_by_partition.into_iter()).map(|(at, records)| PartitionLag {
            topic: at.topic,
            partition: at.partition,
            records,
        });
        let parts = task.parts.into_iter().map(|part| Part {
            name: part.name,
            state: part.state,
            done: part.done,
            total: part.total,
        });
        let rounded = |rate: f64| (rate * 10.0).round() / 10.0;
        let millis = |at: Option<SystemTime>| Some(at?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64);
        let (waiting_on, cause) = task.waiting_on.unzip();
        let figures = Figures {
            waiting_on: waiting_on.map(name_of),
            failed_record: task.failed_record,
            restart_at: millis(task.restart_at),
            last_progress: millis(task.last_progress),
            rates: Rates {
                records_read: rounded(task.read_per_second),
                records_written: rounded(task.written_per_second),
            },
            lag: Lag { records: task.lag_records, ms: task.lag_ms, partitions: partitions.collect() },
            counters: task.plugin_counters.into_iter().chain(counters).collect(),
            cpu_ms: task.cpu.as_millis() as u64,
            plugin_cpu_ms: task.plugin_cpu.as_millis() as u64,
            plugin_memory_bytes: task.plugin_memory_bytes,
            reported: task.reported.map(|at| Reported { phase: at.phase, done: at.done, total: at.total }),
            parts: parts.collect(),
        };
        Self {
            id: task.id,
            worker_id: Some(worker.id.clone()),
            state: task.state,
            cause: cause.flatten(),
            figures: Some(figures),
        }
    }
}

impl ConnectorProgress {
    /// With figures for the tasks that run here.
    async fn here(worker: &Worker, name: String) -> Result<Self> {
        let (here, status) = (worker.progress(&name).await?, worker.status(&name)?);
        let bare = |(id, task): (_, Status)| TaskProgress {
            id,
            worker_id: task.worker_id,
            state: task.state,
            cause: task.trace,
            figures: None,
        };
        let mut progress = Self {
            class: worker.info(&name)?.config.swap_remove("connector.class"),
            name,
            kind: kind_name(status.kind).into(),
            state: status.connector.state,
            cause: status.connector.trace,
            tasks: status.tasks.into_iter().enumerate().map(bare).collect(),
        };
        progress.add(here.into_iter().map(|task| TaskProgress::new(worker, task)));
        Ok(progress)
    }

    fn add(&mut self, tasks: impl IntoIterator<Item = TaskProgress>) {
        for task in tasks.into_iter().filter(|task| task.figures.is_some()) {
            if let Some(bare) = self.tasks.get_mut(task.id).filter(|known| known.figures.is_none()) {
                *bare = task;
            }
        }
    }
}

/// Why nothing is moving: each task's figures, and what it waits on.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/progress", responses((status = OK, body = ConnectorProgress)))]
async fn get_progress(State(worker): Shared, Path(name): Name, parts: Parts) -> Result<Json<ConnectorProgress>> {
    let hosts = worker.cluster().map(|cluster| cluster.task_hosts(&name)).unwrap_or_default();
    let (here, others) =
        tokio::join!(ConnectorProgress::here(&worker, name), ask_others::<ConnectorProgress>(&worker, &parts, hosts));
    let mut progress = here?;
    progress.add(others.into_iter().flat_map(|other| other.tasks));
    Ok(Json(progress))
}

/// The progress of all connectors.
#[utoipa::path(get, path = "/ferrule/v1/progress", responses((status = OK, body = Vec<ConnectorProgress>)))]
async fn list_progress(State(worker): Shared, parts: Parts) -> Json<Vec<ConnectorProgress>> {
    let here = join_all(worker.connector_names().into_iter().map(|name| ConnectorProgress::here(&worker, name)));
    let (here, others) = tokio::join!(here, ask_all_others::<Vec<ConnectorProgress>>(&worker, &parts));
    // A connector that is deleted meanwhile is left out.
    let mut all = BTreeMap::from_iter(here.into_iter().flatten().map(|one| (one.name.clone(), one)));
    for other in others.into_iter().flatten() {
        all.entry(other.name).and_modify(|known| known.add(other.tasks));
    }
    Json(all.into_values().collect())
}
