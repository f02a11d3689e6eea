//! What holds for every route.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Shared;
use crate::error::{ApiError, Result};
use crate::extract::media_type;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

pub async fn check_accept(request: Request, next: Next) -> Result<Response> {
    let values = request.headers().get_all(header::ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    let accepted: Vec<_> =
        values.flat_map(|value| value.split(',')).map(media_type).filter(|t| !t.is_empty()).collect();
    if accepted.is_empty()
        || accepted.iter().any(|t| matches!(t.as_str(), "application/json" | "application/*" | "*/*" | "*"))
    {
        return Ok(next.run(request).await);
    }
    Err(ApiError::plain(StatusCode::NOT_ACCEPTABLE))
}

/// axum adds the `Allow` header.
pub async fn wrong_method(method: Method) -> Result<()> {
    if method == Method::OPTIONS { Ok(()) } else { Err(ApiError::plain(StatusCode::METHOD_NOT_ALLOWED)) }
}

/// An error from Kafka may quote what a provider gave the worker's own settings.
pub async fn limit_time_and_redact(State(worker): Shared, request: Request, next: Next) -> Result<Response> {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let response = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await;
    let mut response = response.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "Request timed out"))?;
    tracing::debug!("{method} {path}: {}", response.status());
    let error = response.extensions_mut().remove::<ApiError>();
    Ok(error.map_or(response, |error| {
        ApiError::new(error.status, worker.loggers.redact(None, &error.message)).into_response()
    }))
}
