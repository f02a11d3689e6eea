//! `/connectors`.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Json};
use ferrule_model::plugin::PluginKind;
use ferrule_worker::config::{Access, NewConnector};
use ferrule_worker::{ConnectorInfo, ConnectorStatus, OffsetEntry, Restart, Status, TargetState, Worker};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::{ApiError, Result};
use crate::extract::{Body, Path, Query};
use crate::server::Scheme;
use crate::{Routes, Shared};

type Name = Path<String>;
type Caller = Extension<Access>;

pub fn routes() -> Routes {
    let set_target = |target, code| {
        put(async move |State(worker): Shared, Path(name): Name| {
            worker.set_target(&name, target).await.map(|()| code).map_err(ApiError::from)
        })
    };
    Routes::new()
        .route("/connectors", get(list).post(create))
        .route("/connectors/{name}", get(info).delete(delete))
        .route("/connectors/{name}/config", get(config).put(put_config).patch(patch_config))
        .route("/connectors/{name}/status", get(status))
        .route("/connectors/{name}/restart", post(restart))
        .route("/connectors/{name}/pause", set_target(TargetState::Paused, StatusCode::ACCEPTED))
        .route("/connectors/{name}/resume", set_target(TargetState::Started, StatusCode::ACCEPTED))
        .route("/connectors/{name}/stop", set_target(TargetState::Stopped, StatusCode::NO_CONTENT))
        .route("/connectors/{name}/tasks", get(tasks))
        .route("/connectors/{name}/tasks/{task}/status", get(task_status))
        .route("/connectors/{name}/tasks/{task}/restart", post(restart_task))
        .route("/connectors/{name}/topics", get(topics))
        .route("/connectors/{name}/topics/reset", put(reset_topics))
        .route("/connectors/{name}/offsets", get(offsets).patch(alter_offsets).delete(reset_offsets))
}

fn kind_name(kind: Option<PluginKind>) -> &'static str {
    kind.map_or("unknown", PluginKind::name)
}

fn info_json(ConnectorInfo { name, config, task_count, kind }: ConnectorInfo) -> Value {
    let tasks: Value = (0..task_count).map(|task| json!({ "connector": name, "task": task })).collect();
    json!({ "name": name, "config": config, "tasks": tasks, "type": kind_name(kind) })
}

fn state_json(worker: &Worker, task: Option<usize>, Status { state, trace, version, worker_id }: Status) -> Value {
    let worker_id = worker_id.as_ref().unwrap_or(&worker.id);
    let mut members = json!({ "id": task, "state": state, "worker_id": worker_id, "trace": trace, "version": version });
    members.as_object_mut().iter_mut().for_each(|members| members.retain(|_, value| !value.is_null()));
    members
}

fn status_json(worker: &Worker, ConnectorStatus { name, kind, connector, tasks }: ConnectorStatus) -> Value {
    let tasks: Value = tasks.into_iter().enumerate().map(|(id, task)| state_json(worker, Some(id), task)).collect();
    json!({ "name": name, "connector": state_json(worker, None, connector), "tasks": tasks, "type": kind_name(kind) })
}

/// Those who may only read are not shown passwords.
async fn info_for(worker: &Worker, name: &str, access: Access) -> Result<ConnectorInfo> {
    let mut info = worker.info(name)?;
    if access == Access::ReadOnly {
        worker.hide_passwords(name, &mut info.config).await;
    }
    Ok(info)
}

fn created(worker: &Worker, Scheme(scheme): Scheme, headers: &HeaderMap, info: ConnectorInfo) -> Response {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'+').remove(b':').remove(b'@');
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or(&worker.id);
    let name = match info.name.as_str() {
        dots @ ("." | "..") => dots.replace('.', "%2E"),
        name => utf8_percent_encode(name, ESCAPED).to_string(),
    };
    let location = [(header::LOCATION, format!("{scheme}://{host}/connectors/{name}"))];
    (StatusCode::CREATED, location, Json(info_json(info))).into_response()
}

async fn list(State(worker): Shared, Extension(access): Caller, query: Query) -> Json<Value> {
    let names = worker.connector_names();
    if query.get("expand").is_none() {
        return Json(names.into());
    }
    // A connector that is deleted meanwhile is left out.
    let expand = async |name: String| {
        let mut parts = Map::new();
        for part in query.all("expand").collect::<Vec<_>>() {
            match part {
                "status" => parts.insert(part.into(), status_json(&worker, worker.status(&name).ok()?)),
                "info" => parts.insert(part.into(), info_json(info_for(&worker, &name, access).await.ok()?)),
                _ => None,
            };
        }
        Some((name, parts.into()))
    };
    let mut expanded = Map::new();
    for name in names {
        expanded.extend(expand(name).await);
    }
    Json(expanded.into())
}

async fn create(
    State(worker): Shared,
    Extension(scheme): Extension<Scheme>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    Ok(created(&worker, scheme, &headers, worker.create(NewConnector::from_json(&body.0)?).await?))
}

async fn info(State(worker): Shared, Extension(access): Caller, Path(name): Name) -> Result<Json<Value>> {
    Ok(Json(info_json(info_for(&worker, &name, access).await?)))
}

async fn delete(State(worker): Shared, Path(name): Name) -> Result<StatusCode> {
    worker.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn config(State(worker): Shared, Extension(access): Caller, Path(name): Name) -> Result<Json<Value>> {
    Ok(Json(json!(info_for(&worker, &name, access).await?.config)))
}

async fn put_config(
    State(worker): Shared,
    Extension(scheme): Extension<Scheme>,
    Path(name): Name,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let (is_new, info) = worker.put_config(&name, body.json()?).await?;
    Ok(if is_new { created(&worker, scheme, &headers, info) } else { Json(info_json(info)).into_response() })
}

async fn patch_config(State(worker): Shared, Path(name): Name, body: Body) -> Result<Json<Value>> {
    Ok(Json(info_json(worker.patch_config(&name, body.json()?).await?)))
}

async fn status(State(worker): Shared, Path(name): Name) -> Result<Json<Value>> {
    Ok(Json(status_json(&worker, worker.status(&name)?)))
}

async fn restart(State(worker): Shared, Path(name): Name, query: Query) -> Result<Response> {
    let restart =
        Restart { include_tasks: query.flag("includeTasks", false), only_failed: query.flag("onlyFailed", false) };
    if !restart.include_tasks && !restart.only_failed {
        worker.restart_connector(&name).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok((StatusCode::ACCEPTED, Json(status_json(&worker, worker.restart(&name, restart).await?))).into_response())
}

async fn tasks(State(worker): Shared, Extension(access): Caller, Path(name): Name) -> Result<Json<Value>> {
    let mut configs = worker.task_configs(&name)?;
    if access == Access::ReadOnly {
        worker.hide_passwords(&name, configs.iter_mut().flatten().collect::<Vec<_>>()).await;
    }
    let configs = configs.into_iter().enumerate();
    Ok(Json(
        configs.map(|(task, config)| json!({ "id": { "connector": name, "task": task }, "config": config })).collect(),
    ))
}

async fn task_status(State(worker): Shared, Path((name, task)): Path<(String, i32)>) -> Result<Json<Value>> {
    let id = usize::try_from(task).ok();
    let status = worker.status(&name).ok().zip(id).and_then(|(status, id)| status.tasks.into_iter().nth(id));
    let missing = || ApiError::new(StatusCode::NOT_FOUND, format!("No status found for task {name}-{task}"));
    Ok(Json(state_json(&worker, id, status.ok_or_else(missing)?)))
}

async fn restart_task(State(worker): Shared, Path((name, task)): Path<(String, i32)>) -> Result<StatusCode> {
    worker.restart_task(&name, task).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn topics(State(worker): Shared, Path(name): Name) -> Result<Json<Value>> {
    Ok(Json(json!({ &name: { "topics": worker.active_topics(&name)? } })))
}

async fn reset_topics(State(worker): Shared, Path(name): Name) -> Result<StatusCode> {
    worker.reset_active_topics(&name).await?;
    Ok(StatusCode::ACCEPTED)
}

async fn offsets(State(worker): Shared, Path(name): Name) -> Result<Json<Value>> {
    Ok(Json(json!({ "offsets": worker.offsets(&name).await? })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AlterOffsets {
    offsets: Option<Vec<OffsetEntry>>,
}

async fn alter_offsets(State(worker): Shared, Path(name): Name, body: Body) -> Result<Json<Value>> {
    let entries = body.json::<AlterOffsets>()?.offsets.filter(|entries| !entries.is_empty());
    let missing = || ApiError::bad_request("Partitions / offsets need to be provided for an alter offsets request");
    Ok(Json(json!({ "message": worker.change_offsets(&name, Some(entries.ok_or_else(missing)?)).await? })))
}

async fn reset_offsets(State(worker): Shared, Path(name): Name) -> Result<Json<Value>> {
    Ok(Json(json!({ "message": worker.change_offsets(&name, None).await? })))
}
