//! `/connector-plugins`, and Ferrule's own routes about plugins.

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use ferrule_config::{Origin, SentConfig};
use ferrule_deploy::{Definition, KeyInfo, PluginInfo, ValidationEntry};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{Body, Name, Path, Query, WorkerState};
use crate::peers::ask_others;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(list_plugins))
        .routes(routes!(list_plugin_keys))
        .routes(routes!(validate_config))
        .routes(routes!(get_plugin))
        .routes(routes!(list_plugin_files))
}

/// The plugins of this worker.
#[utoipa::path(get, path = "/connector-plugins", responses((status = OK, body = Vec<PluginInfo>)),
    params(("connectorsOnly" = Option<bool>, Query, description = "True by default")))]
async fn list_plugins(State(worker): WorkerState, query: Query) -> Json<Vec<PluginInfo>> {
    let plugins = &worker.services.deployer.plugins;
    Json(if query.flag("connectorsOnly", true) { plugins.connectors() } else { plugins.all() })
}

/// A plugin's keys.
#[utoipa::path(get, path = "/connector-plugins/{plugin}/config", responses((status = OK, body = Vec<KeyInfo>)),
    params(("version" = Option<String>, Query, description = "One version, or a Maven range")))]
async fn list_plugin_keys(State(worker): WorkerState, Path(plugin): Name, query: Query) -> Result<Json<Vec<KeyInfo>>> {
    let range = query.get("version").unwrap_or_default();
    let keys = worker.services.deployer.plugins.keys(&plugin, range, &*worker.control).await?;
    Ok(Json(keys.into_iter().map(Into::into).collect()))
}

/// A plugin's keys with their choices and grants, and its imports.
#[utoipa::path(get, path = "/ferrule/v1/plugins/{plugin}", responses((status = OK, body = Definition)),
    params(("version" = Option<String>, Query, description = "One version, or a Maven range")))]
async fn get_plugin(State(worker): WorkerState, Path(plugin): Name, query: Query) -> Result<Json<Definition>> {
    let range = query.get("version").unwrap_or_default();
    Ok(Json(ferrule_deploy::definition(&worker.services.deployer.plugins, &plugin, range, &*worker.control).await?))
}

#[derive(Serialize, ToSchema)]
struct CheckedValue {
    name: String,
    value: Option<String>,
    recommended_values: Vec<String>,
    errors: Vec<String>,
    visible: bool,
}

#[derive(Serialize, ToSchema)]
struct CheckedKey {
    definition: Option<KeyInfo>,
    value: CheckedValue,
}

#[derive(Serialize, ToSchema)]
struct Validation {
    name: Option<String>,
    error_count: usize,
    groups: Vec<String>,
    configs: Vec<CheckedKey>,
}

/// Checks a config, key by key.
#[utoipa::path(put, path = "/connector-plugins/{plugin}/config/validate", request_body = SentConfig, responses((status = OK, body = Validation)))]
async fn validate_config(State(worker): WorkerState, Path(plugin): Name, body: Body) -> Result<Json<Validation>> {
    let config: SentConfig = body.json()?;
    let class = config.0.get("connector.class").cloned().flatten();
    let stem = |name: &str| name.strip_suffix("Connector").unwrap_or(name).to_owned();
    if let Some(class) = class.as_ref().filter(|class| !stem(class).ends_with(&stem(&plugin))) {
        return Err(ApiError::bad_request(format!(
            "Included connector type {class} does not match request type {plugin}"
        )));
    }
    let validation = worker.services.deployer.validate(&config, Origin::Request, &*worker.control).await?;
    let checked = |entry: ValidationEntry| {
        let visible = entry.is_visible();
        let ValidationEntry { definition, name, value, recommended_values, errors } = entry;
        let value = CheckedValue { name, value, recommended_values, errors, visible };
        CheckedKey { definition: definition.map(Into::into), value }
    };
    Ok(Json(Validation {
        name: class,
        error_count: validation.errors().count(),
        groups: validation.groups().into_iter().map(Into::into).collect(),
        configs: validation.entries.into_iter().map(checked).collect(),
    }))
}

#[derive(Serialize, Deserialize, ToSchema)]
struct PluginFile {
    worker_id: String,
    path: String,
    /// One of `loading`, `loaded` and `failed`.
    state: String,
    error: Option<String>,
    plugins: Vec<PluginInfo>,
}

/// What became of each file in `plugin.path`, on every worker.
#[utoipa::path(get, path = "/ferrule/v1/plugin-files", responses((status = OK, body = Vec<PluginFile>)))]
async fn list_plugin_files(State(worker): WorkerState, parts: Parts) -> Json<Vec<PluginFile>> {
    let others: Vec<Vec<PluginFile>> = ask_others(&*worker.control, &parts, worker.control.members()).await;
    let files = worker.services.deployer.plugins.catalog.files().into_iter().map(|(path, file)| PluginFile {
        worker_id: worker.services.worker_id.clone(),
        path: path.display().to_string(),
        state: match &file.error {
            _ if file.loading => "loading".into(),
            Some(_) => "failed".into(),
            None => "loaded".into(),
        },
        error: file.error,
        plugins: file.plugins.iter().map(|plugin| (&**plugin).into()).collect(),
    });
    Json(files.chain(others.into_iter().flatten()).collect())
}
