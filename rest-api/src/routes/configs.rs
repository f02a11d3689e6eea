//! Connectors' configs: reading them, planning a change, and making it.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use ferrule_config::{Access, Caller, ConnectorConfig, CreateRequest, NewConnector, SentConfig};
use ferrule_deploy::Granted;
use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_worker::Worker;
use ferrule_worker::api::configs::{self, Edited};
use ferrule_worker::api::plan::{self, ConfigPlan, PlanOptions};
use ferrule_worker::api::preview::{PreviewRequest, PreviewStep, preview};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Body, Name, Path, Query, Scheme, WorkerState};
use crate::headers::WARNING_HEADER;

/// Clients limit the size of a response's headers. The log and a plan have all the warnings.
const MAX_WARNINGS: usize = 10;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(get_config, put_config, patch_config))
        .routes(routes!(list_tasks))
        .routes(routes!(plan_config))
        .routes(routes!(edit_config))
        .routes(routes!(preview_records))
        .routes(routes!(get_grants))
}

pub fn kind_name(kind: Option<PluginKind>) -> &'static str {
    kind.map_or("unknown", PluginKind::name)
}

#[derive(Serialize, ToSchema)]
struct TaskId {
    connector: String,
    task: usize,
}

#[derive(Serialize, ToSchema)]
pub struct ConnectorInfo {
    name: String,
    #[schema(value_type = BTreeMap<String, String>)]
    config: ConnectorConfig,
    tasks: Vec<TaskId>,
    #[serde(rename = "type")]
    kind: &'static str,
}

impl From<ferrule_control::ConnectorInfo> for ConnectorInfo {
    fn from(ferrule_control::ConnectorInfo { name, config, task_count, kind }: ferrule_control::ConnectorInfo) -> Self {
        let tasks = (0..task_count).map(|task| TaskId { connector: name.clone(), task }).collect();
        Self { name, config, tasks, kind: kind_name(kind) }
    }
}

/// Read-only users are not shown passwords.
pub async fn info_for(worker: &Worker, name: &str, caller: &Caller) -> Result<ConnectorInfo> {
    let mut info = worker.control.info(name)?;
    if caller.access == Access::ReadOnly {
        worker.secret_keys(&info.config).await.hide(&mut info.config);
    }
    Ok(info.into())
}

/// Escapes a connector's name for a URL.
pub fn path_segment(name: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'+').remove(b':').remove(b'@');
    match name {
        dots @ ("." | "..") => dots.replace('.', "%2E"),
        name => utf8_percent_encode(name, ESCAPED).to_string(),
    }
}

fn location(worker: &Worker, Scheme(scheme): Scheme, headers: &HeaderMap, name: &str) -> String {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or(&worker.services.worker_id);
    format!("{scheme}://{host}/connectors/{}", path_segment(name))
}

fn respond(
    worker: &Worker,
    scheme: Scheme,
    headers: &HeaderMap,
    Edited { is_new, info, warnings }: Edited,
) -> Response {
    let warnings = warnings.iter().take(MAX_WARNINGS);
    let warnings =
        warnings.map(|warning| (WARNING_HEADER, utf8_percent_encode(&warning.message, CONTROLS).to_string()));
    let location = is_new.then(|| (header::LOCATION, location(worker, scheme, headers, &info.name)));
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    (status, AppendHeaders(warnings.chain(location)), Json(ConnectorInfo::from(info))).into_response()
}

/// Creates a connector. `Ferrule-Warning` headers tell of mistyped keys and of old offsets.
#[utoipa::path(post, path = "/connectors", request_body = CreateRequest, responses((status = CREATED, body = ConnectorInfo)))]
pub async fn create_connector(
    State(worker): WorkerState,
    Extension(scheme): Extension<Scheme>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let edited = configs::create(&worker, NewConnector::from_json(&body.0)?, caller.user).await?;
    Ok(respond(&worker, scheme, &headers, edited))
}

/// A connector's config.
#[utoipa::path(get, path = "/connectors/{name}/config", responses((status = OK, body = BTreeMap<String, String>)))]
async fn get_config(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
) -> Result<Json<ConnectorConfig>> {
    Ok(Json(info_for(&worker, &name, &caller).await?.config))
}

/// Creates a connector, or replaces its config.
#[utoipa::path(put, path = "/connectors/{name}/config", request_body = SentConfig,
    responses((status = OK, body = ConnectorInfo), (status = CREATED, body = ConnectorInfo)))]
async fn put_config(
    State(worker): WorkerState,
    Extension(scheme): Extension<Scheme>,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let edited = configs::put(&worker, &name, body.json()?, caller.user).await?;
    Ok(respond(&worker, scheme, &headers, edited))
}

/// Changes some keys of a config. Null removes one.
#[utoipa::path(patch, path = "/connectors/{name}/config", request_body = SentConfig, responses((status = OK, body = ConnectorInfo)))]
async fn patch_config(
    State(worker): WorkerState,
    Extension(scheme): Extension<Scheme>,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let edited = configs::patch(&worker, &name, body.json()?, caller.user).await?;
    Ok(respond(&worker, scheme, &headers, edited))
}

#[derive(Serialize, ToSchema)]
struct TaskInfo {
    id: TaskId,
    #[schema(value_type = BTreeMap<String, String>)]
    config: Settings,
}

/// The configs of a connector's tasks.
#[utoipa::path(get, path = "/connectors/{name}/tasks", responses((status = OK, body = Vec<TaskInfo>)))]
async fn list_tasks(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
) -> Result<Json<Vec<TaskInfo>>> {
    let mut configs = worker.control.task_configs(&name)?;
    if caller.access == Access::ReadOnly {
        let secrets = worker.secret_keys(&worker.control.info(&name)?.config).await;
        configs.iter_mut().for_each(|config| secrets.hide(config));
    }
    let info = |(task, config)| TaskInfo { id: TaskId { connector: name.clone(), task }, config };
    Ok(Json(configs.into_iter().enumerate().map(info).collect()))
}

/// Says what a config would change and grant, and what is wrong with it. Nothing is stored.
#[utoipa::path(post, path = "/ferrule/v1/plan", request_body = CreateRequest, responses((status = OK, body = ConfigPlan)),
    params(("validate_unchanged" = Option<bool>, Query, description = "With false, a config that is the stored one is not validated")))]
async fn plan_config(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    query: Query,
    body: Body,
) -> Result<Json<ConfigPlan>> {
    let options = PlanOptions { access: caller.access, validates_unchanged: query.flag("validate_unchanged", true) };
    Ok(Json(plan::plan(&worker, NewConnector::from_json(&body.0)?, options).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct EditRequest {
    /// The config that the edit began with.
    #[schema(value_type = BTreeMap<String, String>)]
    from: ConnectorConfig,
    to: SentConfig,
}

/// Replaces a config, unless it was changed or its connector was deleted since it was read.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/edit", request_body = EditRequest, responses((status = OK, body = ConnectorInfo)))]
async fn edit_config(
    State(worker): WorkerState,
    Extension(scheme): Extension<Scheme>,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let EditRequest { from, to } = body.json()?;
    let edited = configs::replace(&worker, &name, &from, to, caller.user).await?;
    Ok(respond(&worker, scheme, &headers, edited))
}

#[derive(Serialize, ToSchema)]
struct Preview {
    records: Vec<Previewed>,
}

#[derive(Serialize, ToSchema)]
struct Previewed {
    steps: Vec<PreviewStep>,
}

/// Runs sample records through a config's converters and transforms.
#[utoipa::path(post, path = "/ferrule/v1/preview", request_body = PreviewRequest, responses((status = OK, body = Preview)))]
async fn preview_records(State(worker): WorkerState, body: Body) -> Result<Json<Preview>> {
    let records = preview(&worker, body.json()?).await?.into_iter().map(|steps| Previewed { steps });
    Ok(Json(Preview { records: records.collect() }))
}

#[derive(Serialize, ToSchema)]
struct Grants {
    grants: Vec<Granted>,
}

/// The hosts and files that a connector's plugins may use.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/grants", responses((status = OK, body = Grants)))]
async fn get_grants(State(worker): WorkerState, Path(name): Name) -> Result<Json<Grants>> {
    Ok(Json(Grants { grants: plan::grants(&worker, &name).await? }))
}
