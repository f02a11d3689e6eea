//! `/ferrule/v1/connectors/{name}/state`: a source's offsets with their plugin state, for `ferrule state`.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use ferrule_worker::config::{Access, Caller};
use ferrule_worker::{PartitionState, TargetState, Worker};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::error::{ApiError, Result};
use crate::extract::{Body, Path};
use crate::{Routes, Shared};

/// All that a connector may store, as Base64 in JSON.
const MAX_BYTES: usize = 512 << 20;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Partitions {
    partitions: Vec<PartitionState>,
}

#[derive(Serialize, ToSchema)]
struct Exported {
    /// The one that the connector is meant to have.
    state: ferrule_worker::State,
    partitions: Vec<PartitionState>,
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(export_state, import_state)).route_layer(DefaultBodyLimit::max(MAX_BYTES))
}

async fn refresh(worker: &Worker) {
    if let Some(cluster) = worker.cluster() {
        cluster.refresh().await;
    }
}

/// A source's offsets, with its plugin's state.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/state", responses((status = OK, body = Exported)))]
async fn export_state(
    State(worker): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<Json<Exported>> {
    if caller.access != Access::Admin {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "A plugin's state may hold secrets, so only an admin may read it",
        ));
    }
    refresh(&worker).await;
    let (target, partitions) = worker.export_positions(&name).await?;
    let state = match target {
        TargetState::Started => ferrule_worker::State::Running,
        TargetState::Paused => ferrule_worker::State::Paused,
        TargetState::Stopped => ferrule_worker::State::Stopped,
    };
    Ok(Json(Exported { state, partitions }))
}

/// Replaces the offsets and state of a stopped source.
#[utoipa::path(put, path = "/ferrule/v1/connectors/{name}/state", request_body = Partitions, responses((status = NO_CONTENT)))]
async fn import_state(State(worker): Shared, Path(name): Path<String>, body: Body) -> Result<StatusCode> {
    refresh(&worker).await;
    worker.import_positions(&name, body.json::<Partitions>()?.partitions).await?;
    Ok(StatusCode::NO_CONTENT)
}
