//! What `ferrule migrate` asks of plugins.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use ferrule_config::SentConfig;
use ferrule_worker::api::migration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Body, Name, Path, WorkerState};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_differences)).routes(routes!(hand_back))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DifferencesRequest {
    config: SentConfig,
    /// The version of the Java connector.
    version: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Differences {
    differences: Vec<String>,
}

/// What consumers may see change when Ferrule takes a Java connector over.
#[utoipa::path(post, path = "/ferrule/v1/differences", request_body = DifferencesRequest, responses((status = OK, body = Differences)))]
async fn list_differences(State(worker): WorkerState, body: Body) -> Result<Json<Differences>> {
    let DifferencesRequest { config, version } = body.json()?;
    Ok(Json(Differences { differences: migration::differences(&worker, config, version.as_deref()).await? }))
}

#[derive(Serialize, ToSchema)]
struct HandBack {
    settings: BTreeMap<String, String>,
    first_start: BTreeMap<String, String>,
    started_topic: Option<String>,
}

/// The settings with which the Java connector can go on from a stopped one's offsets.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/hand-back", responses((status = OK, body = HandBack)))]
async fn hand_back(State(worker): WorkerState, Path(name): Name) -> Result<Json<HandBack>> {
    let plan = migration::hand_back(&worker, &name).await?;
    Ok(Json(HandBack {
        settings: BTreeMap::from_iter(plan.settings),
        first_start: BTreeMap::from_iter(plan.first_start),
        started_topic: plan.started_topic,
    }))
}
