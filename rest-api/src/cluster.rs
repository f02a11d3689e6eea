//! Requests that pass between the workers of a cluster, and `/ferrule/v1/workers`.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json};
use ferrule_worker::config::Access;
use ferrule_worker::{PeerAnswer, PeerRequest, SIGNATURE, Worker};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::{MAX_BODY_BYTES, Routes, Shared};

/// A call may carry a connector's task configs, or a page of dead letters.
const MAX_CALL_BYTES: usize = 128 << 20;
/// A worker that takes longer is left out of a report.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

/// Marks a request that another worker has signed. It is answered here, and never passed on.
#[derive(Clone, Copy)]
pub struct FromPeer;

pub fn routes() -> Routes {
    Routes::new().route("/ferrule/v1/workers", get(workers))
}

/// Apart from the others, since a call waits for nothing that they do.
pub fn call_route() -> Routes {
    Routes::new().route(Worker::CALLS_PATH, post(call))
}

fn path_of(parts: &Parts) -> &str {
    parts.uri.path_and_query().map_or("/", |path| path.as_str())
}

fn unsigned() -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "Only a worker of this cluster may send this")
}

/// Gives a request with a valid signature its caller's access.
pub async fn check_signature(worker: &Worker, request: Request) -> Result<Request> {
    let (mut parts, body) = request.into_parts();
    let signature = parts.headers.get(SIGNATURE).and_then(|value| value.to_str().ok());
    let verified = worker
        .cluster()
        .zip(signature)
        .and_then(|(cluster, signature)| cluster.verify(signature, &parts.method, path_of(&parts)));
    let (access, is_signed) = verified.ok_or_else(unsigned)?;
    let body = to_bytes(body, MAX_CALL_BYTES).await.ok().filter(|body| is_signed(body)).ok_or_else(unsigned)?;
    parts.extensions.insert(access);
    parts.extensions.insert(FromPeer);
    Ok(Request::from_parts(parts, body.into()))
}

async fn call(State(worker): Shared, peer: Option<Extension<FromPeer>>, request: Request) -> Result<Vec<u8>> {
    let Extension(FromPeer) = peer.ok_or_else(unsigned)?;
    Ok(worker.answer_peer(&to_bytes(request.into_body(), MAX_CALL_BYTES).await.map_err(|_| unsigned())?).await?)
}

fn for_peer(parts: &Parts, body: Bytes) -> PeerRequest {
    let kept = [header::HOST, header::CONTENT_TYPE]
        .into_iter()
        .filter_map(|name| Some((name.clone(), parts.headers.get(name)?.clone())));
    let access = parts.extensions.get().copied().unwrap_or(Access::ReadOnly);
    PeerRequest {
        method: parts.method.clone(),
        path: path_of(parts).into(),
        headers: kept.collect(),
        body: body.into(),
        access,
    }
}

/// Brings this worker up to date, and passes the request on if another has to answer it.
pub async fn answer_anywhere(State(worker): Shared, request: Request, next: Next) -> Result<Response> {
    let Some(cluster) = worker.cluster() else { return Ok(next.run(request).await) };
    if !worker.is_ready(Duration::from_secs(10)).await {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The worker is still starting. Its log says what it waits for",
        ));
    }
    cluster.refresh().await;
    if request.extensions().get::<FromPeer>().is_some() {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| ApiError::too_large())?;
    let copy = for_peer(&parts, body.clone());
    let response = next.run(Request::from_parts(parts, body.into())).await;
    let Some(member) = response.extensions().get::<ApiError>().and_then(|error| error.elsewhere.clone()) else {
        return Ok(response);
    };
    let PeerAnswer { status, headers, body } = cluster.ask(&member, copy).await?;
    let kept = [header::CONTENT_TYPE, header::LOCATION]
        .into_iter()
        .filter_map(|name| Some((name.clone(), headers.get(name)?.clone())));
    Ok((status, kept.collect::<HeaderMap>(), Body::from(body)).into_response())
}

/// What those of `members` that can be reached answer to the same request. A standalone worker asks nobody.
pub async fn ask_others(worker: &Worker, parts: &Parts, members: impl IntoIterator<Item = String>) -> Vec<Value> {
    let Some(cluster) = worker.cluster().filter(|_| parts.extensions.get::<FromPeer>().is_none()) else {
        return Vec::new();
    };
    let ask = async |member: String| {
        let answer =
            tokio::time::timeout(REPORT_PATIENCE, cluster.ask(&member, for_peer(parts, Bytes::new()))).await.ok()?;
        let answer =
            answer.inspect_err(|error| tracing::warn!("{error}")).ok().filter(|answer| answer.status.is_success())?;
        serde_json::from_slice::<Value>(&answer.body).ok()
    };
    let asked = Vec::from_iter(members.into_iter().filter(|member| !cluster.is_me(member)).map(ask));
    join_all(asked).await.into_iter().flatten().collect()
}

async fn workers(State(worker): Shared) -> Result<Json<Value>> {
    let standalone = || ApiError::new(StatusCode::NOT_FOUND, "This worker is standalone. group.id makes a cluster");
    let cluster = worker.cluster().ok_or_else(standalone)?;
    Ok(Json(json!({ "workers": cluster.workers(), "unreadable_records": cluster.unreadable_records() })))
}
