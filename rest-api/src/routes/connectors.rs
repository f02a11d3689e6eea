//! `/connectors`: listing connectors, their statuses, and pausing, restarting and deleting them.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use ferrule_config::Caller;
use ferrule_control::Restart;
use ferrule_store::TargetState;
use ferrule_task::Status;
use ferrule_worker::Worker;
use ferrule_worker::api::{active_topics, connectors};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::configs::{ConnectorInfo, info_for, kind_name};
use crate::error::{ApiError, Result};
use crate::extract::{Name, Path, Query, WorkerState};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(list_connectors, super::configs::create_connector))
        .routes(routes!(get_connector, delete_connector))
        .routes(routes!(get_status))
        .routes(routes!(restart_connector))
        .routes(routes!(pause_connector))
        .routes(routes!(resume_connector))
        .routes(routes!(stop_connector))
        .routes(routes!(get_task_status))
        .routes(routes!(restart_task))
        .routes(routes!(get_active_topics))
        .routes(routes!(reset_active_topics))
}

/// The status of a connector or of a task.
#[derive(Serialize, ToSchema)]
struct UnitStatus {
    /// Only a task has an id.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    state: ferrule_task::State,
    worker_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

impl UnitStatus {
    fn new(worker: &Worker, id: Option<usize>, Status { state, trace, version, worker_id }: Status) -> Self {
        Self { id, state, worker_id: worker_id.unwrap_or_else(|| worker.services.worker_id.clone()), trace, version }
    }
}

#[derive(Serialize, ToSchema)]
struct ConnectorStatus {
    name: String,
    connector: UnitStatus,
    tasks: Vec<UnitStatus>,
    #[serde(rename = "type")]
    kind: &'static str,
}

impl ConnectorStatus {
    fn new(worker: &Worker, status: ferrule_control::ConnectorStatus) -> Self {
        let tasks = status.tasks.into_iter().enumerate().map(|(id, task)| UnitStatus::new(worker, Some(id), task));
        let connector = UnitStatus::new(worker, None, status.connector);
        Self { name: status.name, connector, tasks: tasks.collect(), kind: kind_name(status.kind) }
    }
}

#[derive(Default, Serialize, ToSchema)]
struct Expanded {
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<ConnectorStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    info: Option<ConnectorInfo>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Connectors {
    Names(Vec<String>),
    Expanded(BTreeMap<String, Expanded>),
}

/// The connectors' names, or with `expand` an object by name.
#[utoipa::path(get, path = "/connectors", responses((status = OK, body = Connectors)),
    params(("expand" = Option<Vec<String>>, Query, description = "`status`, `info` or both")))]
async fn list_connectors(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    query: Query,
) -> Json<Connectors> {
    let names = worker.control.names();
    if query.get("expand").is_none() {
        return Json(Connectors::Names(names));
    }
    let with_status = query.all("expand").any(|part| part == "status");
    let with_info = query.all("expand").any(|part| part == "info");
    // A connector that is deleted meanwhile is left out.
    let expand = async |name: String| {
        let mut parts = Expanded::default();
        if with_status {
            parts.status = Some(ConnectorStatus::new(&worker, worker.control.status(&name)?));
        }
        if with_info {
            parts.info = Some(info_for(&worker, &name, &caller).await.ok()?);
        }
        Some((name, parts))
    };
    let mut expanded = BTreeMap::new();
    for name in names {
        expanded.extend(expand(name).await);
    }
    Json(Connectors::Expanded(expanded))
}

/// A connector's config and tasks.
#[utoipa::path(get, path = "/connectors/{name}", responses((status = OK, body = ConnectorInfo)))]
async fn get_connector(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
) -> Result<Json<ConnectorInfo>> {
    Ok(Json(info_for(&worker, &name, &caller).await?))
}

/// Deletes a connector and its history. Its offsets stay. `Ferrule-Warning` names what it has left on its server.
#[utoipa::path(delete, path = "/connectors/{name}", responses((status = NO_CONTENT)))]
async fn delete_connector(State(worker): WorkerState, Path(name): Name) -> Result<Response> {
    let left = connectors::delete(&worker, &name).await?;
    Ok((StatusCode::NO_CONTENT, AppendHeaders(super::leftovers::headers(&left))).into_response())
}

/// The states of a connector and its tasks.
#[utoipa::path(get, path = "/connectors/{name}/status", responses((status = OK, body = ConnectorStatus)))]
async fn get_status(State(worker): WorkerState, Path(name): Name) -> Result<Json<ConnectorStatus>> {
    Ok(Json(ConnectorStatus::new(&worker, connectors::status(&*worker.control, &name)?)))
}

/// Restarts a connector, and if asked its tasks.
#[utoipa::path(post, path = "/connectors/{name}/restart",
    params(("includeTasks" = Option<bool>, Query), ("onlyFailed" = Option<bool>, Query)),
    responses((status = NO_CONTENT), (status = ACCEPTED, body = ConnectorStatus, description = "With either parameter")))]
async fn restart_connector(State(worker): WorkerState, Path(name): Name, query: Query) -> Result<Response> {
    let restart =
        Restart { include_tasks: query.flag("includeTasks", false), only_failed: query.flag("onlyFailed", false) };
    if !restart.include_tasks && !restart.only_failed {
        worker.control.restart_connector(&name).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let status = connectors::restart(&*worker.control, &name, restart).await?;
    Ok((StatusCode::ACCEPTED, Json(ConnectorStatus::new(&worker, status))).into_response())
}

/// Pauses a connector's tasks.
#[utoipa::path(put, path = "/connectors/{name}/pause", responses((status = ACCEPTED)))]
async fn pause_connector(State(worker): WorkerState, Path(name): Name) -> Result<StatusCode> {
    worker.control.set_target(&name, TargetState::Paused).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Resumes a connector that is paused or stopped.
#[utoipa::path(put, path = "/connectors/{name}/resume", responses((status = ACCEPTED)))]
async fn resume_connector(State(worker): WorkerState, Path(name): Name) -> Result<StatusCode> {
    worker.control.set_target(&name, TargetState::Started).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Ends a connector's tasks, so that its offsets can be changed.
#[utoipa::path(put, path = "/connectors/{name}/stop", responses((status = NO_CONTENT)))]
async fn stop_connector(State(worker): WorkerState, Path(name): Name) -> Result<StatusCode> {
    worker.control.set_target(&name, TargetState::Stopped).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A task's state.
#[utoipa::path(get, path = "/connectors/{name}/tasks/{task}/status", responses((status = OK, body = UnitStatus)))]
async fn get_task_status(
    State(worker): WorkerState,
    Path((name, task)): Path<(String, i32)>,
) -> Result<Json<UnitStatus>> {
    let id = usize::try_from(task).ok();
    let status = worker.control.status(&name).zip(id).and_then(|(status, id)| status.tasks.into_iter().nth(id));
    let missing = || ApiError::new(StatusCode::NOT_FOUND, format!("No status found for task {name}-{task}"));
    Ok(Json(UnitStatus::new(&worker, id, status.ok_or_else(missing)?)))
}

/// Restarts a task.
#[utoipa::path(post, path = "/connectors/{name}/tasks/{task}/restart", responses((status = NO_CONTENT)))]
async fn restart_task(State(worker): WorkerState, Path((name, task)): Path<(String, i32)>) -> Result<StatusCode> {
    worker.control.restart_task(&name, task).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
struct ActiveTopics {
    topics: Vec<String>,
}

/// The topics that a connector has used, under its name.
#[utoipa::path(get, path = "/connectors/{name}/topics", responses((status = OK, body = BTreeMap<String, ActiveTopics>)))]
async fn get_active_topics(
    State(worker): WorkerState,
    Path(name): Name,
) -> Result<Json<BTreeMap<String, ActiveTopics>>> {
    let topics = active_topics::list(&worker, &name)?;
    Ok(Json([(name, ActiveTopics { topics })].into()))
}

/// Forgets the topics that a connector has used.
#[utoipa::path(put, path = "/connectors/{name}/topics/reset", responses((status = ACCEPTED)))]
async fn reset_active_topics(State(worker): WorkerState, Path(name): Name) -> Result<StatusCode> {
    active_topics::reset(&worker, &name).await?;
    Ok(StatusCode::ACCEPTED)
}
