//! `/ferrule/v1/connectors/{name}/progress`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use axum::routing::get;
use ferrule_worker::{TaskProgress, Worker};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::ask_others;
use crate::error::Result;
use crate::extract::Path;
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new().route("/ferrule/v1/connectors/{name}/progress", get(progress))
}

/// As JSON spells it.
pub fn name_of(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

fn task_json(worker: &Worker, task: TaskProgress) -> Value {
    let counters = task.counters.into_iter().map(|(counter, total)| (name_of(counter), total));
    let partitions = task
        .lag_by_partition
        .iter()
        .map(|(at, lag)| json!({ "topic": at.topic, "partition": at.partition, "records": lag }));
    let parts = task
        .parts
        .iter()
        .map(|part| json!({ "name": part.name, "state": part.state, "done": part.done, "total": part.total }));
    let rounded = |rate: f64| (rate * 10.0).round() / 10.0;
    json!({
        "id": task.id,
        "worker_id": worker.id,
        "state": task.state,
        "waiting_on": task.waiting_on.as_ref().map(|(wait, _)| wait),
        "cause": task.waiting_on.as_ref().map(|(_, cause)| cause),
        "last_progress": task.last_progress.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok()).map(|at| at.as_millis() as u64),
        "rates": { "records_read": rounded(task.read_per_second), "records_written": rounded(task.written_per_second) },
        "lag": { "records": task.lag_records, "ms": task.lag_ms, "partitions": partitions.collect::<Value>() },
        "counters": task.plugin_counters.into_iter().chain(counters).collect::<Value>(),
        "cpu_ms": task.cpu.as_millis() as u64,
        "plugin_cpu_ms": task.plugin_cpu.as_millis() as u64,
        "plugin_memory_bytes": task.plugin_memory_bytes,
        "reported": task.reported.map(|at| json!({ "phase": at.phase, "done": at.done, "total": at.total })),
        "parts": parts.collect::<Value>(),
    })
}

async fn progress(State(worker): Shared, Path(name): Path<String>, parts: Parts) -> Result<Json<Value>> {
    let hosts = worker.cluster().map(|cluster| cluster.task_hosts(&name)).unwrap_or_default();
    let (here, others) = tokio::join!(worker.progress(&name), ask_others(&worker, &parts, hosts));
    let here = Vec::from_iter(here?.into_iter().map(|task| task_json(&worker, task)));
    let elsewhere = others
        .iter()
        .filter_map(|answer| answer["tasks"].as_array())
        .flatten()
        .filter(|task| task["counters"].is_object());
    let known: BTreeMap<_, _> = elsewhere.chain(&here).map(|task| (task["id"].as_u64(), task)).collect();
    let status = worker.status(&name)?;
    // A task that runs nowhere, or whose worker does not answer, has only its status.
    let tasks = status.tasks.iter().zip(0..).map(|(task, id)| match known.get(&Some(id)) {
        Some(known) => (*known).clone(),
        None => json!({ "id": id, "worker_id": task.worker_id, "state": task.state, "cause": task.trace }),
    });
    Ok(Json(json!({ "name": name, "state": status.connector.state, "tasks": tasks.collect::<Value>() })))
}
