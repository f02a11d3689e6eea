//! `/connectors/{name}/offsets`.

use axum::Json;
use axum::extract::State;
use ferrule_worker::api::offsets::{self, OffsetEntry, OffsetsRequest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{Body, Name, Path, WorkerState};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_offsets, alter_offsets, reset_offsets))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Offsets {
    offsets: Option<Vec<OffsetEntry>>,
}

#[derive(Serialize, ToSchema)]
struct Message {
    message: String,
}

/// A connector's stored offsets.
#[utoipa::path(get, path = "/connectors/{name}/offsets", responses((status = OK, body = Offsets)))]
async fn get_offsets(State(worker): WorkerState, Path(name): Name) -> Result<Json<Offsets>> {
    let view = worker.control.view(&name)?;
    Ok(Json(Offsets { offsets: Some(offsets::read(&worker, &view).await?) }))
}

/// Changes offsets of a stopped connector.
#[utoipa::path(patch, path = "/connectors/{name}/offsets", request_body = Offsets, responses((status = OK, body = Message)))]
async fn alter_offsets(State(worker): WorkerState, Path(name): Name, body: Body) -> Result<Json<Message>> {
    let entries = body.json::<Offsets>()?.offsets.filter(|entries| !entries.is_empty());
    let missing = || ApiError::bad_request("Partitions / offsets need to be provided for an alter offsets request");
    let request = OffsetsRequest::Alter(entries.ok_or_else(missing)?);
    Ok(Json(Message { message: offsets::change(&worker, &name, request).await? }))
}

/// Forgets all offsets of a stopped connector.
#[utoipa::path(delete, path = "/connectors/{name}/offsets", responses((status = OK, body = Message)))]
async fn reset_offsets(State(worker): WorkerState, Path(name): Name) -> Result<Json<Message>> {
    Ok(Json(Message { message: offsets::change(&worker, &name, OffsetsRequest::Reset).await? }))
}
