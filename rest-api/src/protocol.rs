//! What holds for every route.

use std::time::Duration;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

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

/// Any web page can make a browser send a plain POST to a port on loopback, but the browser says whose page it was.
pub async fn check_origin(request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_foreign =
        text(header::ORIGIN).is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != text(header::HOST));
    if is_foreign && !request.method().is_safe() {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "A web page on another origin cannot change anything"));
    }
    Ok(next.run(request).await)
}

/// axum adds the `Allow` header.
pub async fn wrong_method(method: Method) -> Result<()> {
    if method == Method::OPTIONS { Ok(()) } else { Err(ApiError::plain(StatusCode::METHOD_NOT_ALLOWED)) }
}

pub async fn limit_time(request: Request, next: Next) -> Result<Response> {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let response = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await;
    let response = response.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "Request timed out"))?;
    tracing::debug!("{method} {path}: {}", response.status());
    Ok(response)
}
