//! The one place where failures become statuses and bodies.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use ferrule_worker::WorkerError;

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// The member of the cluster that has to answer instead.
    pub elsewhere: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), elsewhere: None }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large() -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, format!("A request may have {} bytes", crate::MAX_BODY_BYTES))
    }

    /// With Connect's message for a status that has no cause of its own.
    pub fn plain(status: StatusCode) -> Self {
        Self::new(status, format!("HTTP {status}"))
    }
}

impl<E: Into<WorkerError>> From<E> for ApiError {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error {
            WorkerError::Invalid(_) => StatusCode::BAD_REQUEST,
            WorkerError::NotFound(_) => StatusCode::NOT_FOUND,
            WorkerError::Conflict(_) | WorkerError::Elsewhere(_) => StatusCode::CONFLICT,
            WorkerError::Forbidden(_) => StatusCode::FORBIDDEN,
            WorkerError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            WorkerError::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let message = error.to_string();
        Self {
            status,
            message,
            elsewhere: if let WorkerError::Elsewhere(member) = error { Some(member) } else { None },
        }
    }
}

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct ErrorBody {
    error_code: u16,
    message: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = ErrorBody { error_code: self.status.as_u16(), message: self.message.clone() };
        (self.status, Extension(self), Json(body)).into_response()
    }
}
