//! `/ferrule/v1/connectors/{name}/state`: a source's offsets with their plugin state, for `ferrule state`.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json};
use ferrule_worker::config::Access;
use ferrule_worker::{PartitionState, TargetState, Worker};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::extract::{Body, Path};
use crate::{Routes, Shared};

/// All that a connector may store, as Base64 in JSON.
const MAX_BYTES: usize = 512 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Partitions {
    partitions: Vec<PartitionState>,
}

pub fn routes() -> Routes {
    Routes::new()
        .route("/ferrule/v1/connectors/{name}/state", get(export).put(import).layer(DefaultBodyLimit::max(MAX_BYTES)))
}

async fn refresh(worker: &Worker) {
    if let Some(cluster) = worker.cluster() {
        cluster.refresh().await;
    }
}

async fn export(
    State(worker): Shared,
    Extension(access): Extension<Access>,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    if access != Access::Admin {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "A plugin's state may hold secrets, so only an admin may read it",
        ));
    }
    refresh(&worker).await;
    let (target, partitions) = worker.export_positions(&name).await?;
    let state = match target {
        TargetState::Started => "RUNNING",
        TargetState::Paused => "PAUSED",
        TargetState::Stopped => "STOPPED",
    };
    Ok(Json(json!({ "state": state, "partitions": partitions })))
}

async fn import(State(worker): Shared, Path(name): Path<String>, body: Body) -> Result<StatusCode> {
    refresh(&worker).await;
    worker.import_positions(&name, body.json::<Partitions>()?.partitions).await?;
    Ok(StatusCode::NO_CONTENT)
}
