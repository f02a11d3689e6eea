//! Requests that pass between workers: checking their signatures, forwarding them, and asking several workers at once.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ferrule_config::{Access, Caller};
use ferrule_control::{Membership, PeerRequest, PeerResponse, SIGNATURE_HEADER};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;

use crate::error::{ApiError, Result};
use crate::extract::{WorkerState, read_body};
use crate::headers::{LEFTOVERS_HEADER, WARNING_HEADER};

/// A call may carry a connector's task configs, or a page of dead letters.
pub const MAX_PEER_BODY_BYTES: usize = 128 << 20;
/// A worker that takes longer than this is left out of a report.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// Marks a request that another worker has signed. It is answered here, and never forwarded again.
#[derive(Clone, Copy)]
pub struct FromPeer;

fn path_and_query(parts: &Parts) -> &str {
    parts.uri.path_and_query().map_or("/", |path| path.as_str())
}

pub fn unsigned() -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "Only a worker of this cluster may send this")
}

/// Gives a request with a valid signature its `Caller`.
pub async fn check_signature(members: &dyn Membership, request: Request) -> Result<Request> {
    let (mut parts, body) = request.into_parts();
    let signature = parts.headers.get(SIGNATURE_HEADER).and_then(|value| value.to_str().ok()).ok_or_else(unsigned)?;
    let (caller, is_signed) = members.verify(signature, &parts.method, path_and_query(&parts)).ok_or_else(unsigned)?;
    let body = to_bytes(body, MAX_PEER_BODY_BYTES).await.ok().filter(|body| is_signed(body)).ok_or_else(unsigned)?;
    parts.extensions.insert(caller);
    parts.extensions.insert(FromPeer);
    Ok(Request::from_parts(parts, body.into()))
}

fn only(names: &[HeaderName], headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn copy_for_peer(parts: &Parts, body: Bytes) -> PeerRequest {
    PeerRequest {
        method: parts.method.clone(),
        path: path_and_query(parts).into(),
        headers: only(&[header::HOST, header::CONTENT_TYPE], &parts.headers),
        body: body.into(),
        caller: parts.extensions.get().cloned().unwrap_or(Caller { access: Access::ReadOnly, user: None }),
    }
}

/// Brings this worker up to date, and forwards the request if its handler says that another worker has to answer.
pub async fn answer_or_forward(State(worker): WorkerState, request: Request, next: Next) -> Result<Response> {
    worker.control.await_connectors_known().await?;
    worker.control.refresh().await;
    if request.extensions().get::<FromPeer>().is_some() {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    let body = read_body(Request::from_parts(parts.clone(), body)).await?;
    let response = next.run(Request::from_parts(parts.clone(), body.clone().into())).await;
    let Some(member) = response.extensions().get::<ApiError>().and_then(|error| error.forward_to.clone()) else {
        return Ok(response);
    };
    let PeerResponse { status, headers, body } = worker.control.forward(&member, copy_for_peer(&parts, body)).await?;
    let headers = only(&[header::CONTENT_TYPE, header::LOCATION, WARNING_HEADER, LEFTOVERS_HEADER], &headers);
    Ok((status, headers, Body::from(body)).into_response())
}

/// Sends the same request to the other workers among `asked`, and returns the answers of those that can be reached.
pub async fn ask_others<T: DeserializeOwned>(members: &dyn Membership, parts: &Parts, asked: Vec<String>) -> Vec<T> {
    if parts.extensions.get::<FromPeer>().is_some() {
        return Vec::new();
    }
    let others = asked.iter().filter(|member| !members.is_this_worker(member));
    let requests = Vec::from_iter(others.map(|member| ask(members, parts, member)));
    join_all(requests).await.into_iter().flatten().collect()
}

async fn ask<T: DeserializeOwned>(members: &dyn Membership, parts: &Parts, member: &str) -> Option<T> {
    let response = members.forward(member, copy_for_peer(parts, Bytes::new()));
    match tokio::time::timeout(REPORT_TIMEOUT, response).await.ok()? {
        Ok(response) if response.status.is_success() => serde_json::from_slice(&response.body).ok(),
        Ok(_) => None,
        Err(error) => {
            tracing::warn!("{error}");
            None
        }
    }
}
