//! `/ferrule/v1/connectors/{name}/state`: a source's offsets with their plugin state, for `ferrule state`.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use ferrule_config::{Access, Caller};
use ferrule_store::TargetState;
use ferrule_worker::api::state::{self, PartitionState};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{Body, Path, WorkerState};

/// This is enough for all that a connector may store, as Base64 in JSON.
const MAX_BYTES: usize = 512 << 20;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Partitions {
    partitions: Vec<PartitionState>,
}

#[derive(Serialize, ToSchema)]
struct Exported {
    /// The connector's target state.
    state: ferrule_task::State,
    partitions: Vec<PartitionState>,
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(export_state, import_state)).route_layer(DefaultBodyLimit::max(MAX_BYTES))
}

/// A source's offsets, with its plugin's state.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/state", responses((status = OK, body = Exported)))]
async fn export_state(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<Json<Exported>> {
    if caller.access != Access::Admin {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "A plugin's state may hold secrets, so only an admin may read it",
        ));
    }
    worker.control.refresh().await;
    let (target, partitions) = state::export(&worker, &name).await?;
    let state = match target {
        TargetState::Started => ferrule_task::State::Running,
        TargetState::Paused => ferrule_task::State::Paused,
        TargetState::Stopped => ferrule_task::State::Stopped,
    };
    Ok(Json(Exported { state, partitions }))
}

/// Replaces the offsets and state of a stopped source.
#[utoipa::path(put, path = "/ferrule/v1/connectors/{name}/state", request_body = Partitions, responses((status = NO_CONTENT)))]
async fn import_state(State(worker): WorkerState, Path(name): Path<String>, body: Body) -> Result<StatusCode> {
    worker.control.refresh().await;
    state::import(&worker, &name, body.json::<Partitions>()?.partitions).await?;
    Ok(StatusCode::NO_CONTENT)
}
