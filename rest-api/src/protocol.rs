//! What holds for every route: the media types, the time limit, and the hiding of secrets in errors.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::error::{ApiError, Result};
use crate::extract::{WorkerState, media_type};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

pub async fn check_accept(request: Request, next: Next) -> Result<Response> {
    let values = request.headers().get_all(header::ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    let mut accepted = Vec::from_iter(values.flat_map(|value| value.split(',')).map(media_type));
    accepted.retain(|media_type| !media_type.is_empty());
    let allows_json =
        |media_type: &String| matches!(media_type.as_str(), "application/json" | "application/*" | "*/*" | "*");
    if !accepted.is_empty() && !accepted.iter().any(allows_json) {
        return Err(ApiError::from_status(StatusCode::NOT_ACCEPTABLE));
    }
    Ok(next.run(request).await)
}

/// axum adds the `Allow` header.
pub async fn wrong_method(method: Method) -> Result<()> {
    if method == Method::OPTIONS { Ok(()) } else { Err(ApiError::from_status(StatusCode::METHOD_NOT_ALLOWED)) }
}

/// An error from Kafka may quote what a provider gave the worker's own settings.
pub async fn limit_time_and_redact(State(worker): WorkerState, request: Request, next: Next) -> Result<Response> {
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    let response = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await;
    let mut response = response.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "Request timed out"))?;
    tracing::debug!("{method} {path}: {}", response.status());
    let error = response.extensions_mut().remove::<ApiError>();
    Ok(match error {
        Some(error) => {
            ApiError::new(error.status, worker.services.loggers.redact(None, &error.message)).into_response()
        }
        None => response,
    })
}
