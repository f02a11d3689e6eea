//! `/ferrule/v1/workers`, and the route on which workers call each other.

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::routing::post;
use axum::{Extension, Json};
use ferrule_control::{CALLS_PATH, ClusterReport};
use ferrule_worker::api;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::WorkerState;
use crate::peers::{FromPeer, MAX_PEER_BODY_BYTES, unsigned};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_workers))
}

/// This route is kept apart, because a call must not wait for the worker to be ready or up to date.
pub fn call_route() -> Routes {
    Routes::default().route(CALLS_PATH, post(answer_call))
}

/// The workers of the cluster, and what each runs.
#[utoipa::path(get, path = "/ferrule/v1/workers", responses((status = OK, body = ClusterReport)))]
async fn list_workers(State(worker): WorkerState) -> Result<Json<ClusterReport>> {
    Ok(Json(worker.control.cluster_report()?))
}

async fn answer_call(
    State(worker): WorkerState,
    peer: Option<Extension<FromPeer>>,
    request: Request,
) -> Result<Vec<u8>> {
    let Extension(FromPeer) = peer.ok_or_else(unsigned)?;
    let body = to_bytes(request.into_body(), MAX_PEER_BODY_BYTES).await.map_err(|_| unsigned())?;
    Ok(api::task_calls::answer(&*worker.control, &body).await?)
}
