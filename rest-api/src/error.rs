//! The one place where failures become statuses and bodies.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use ferrule_config::WorkerError;

pub const MAX_BODY_BYTES: usize = 4 << 20;

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// The member of the cluster that has to answer instead.
    pub forward_to: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), forward_to: None }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large() -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, format!("A request may have {MAX_BODY_BYTES} bytes"))
    }

    /// Makes an error with Connect's message for a status that has no cause of its own.
    pub fn from_status(status: StatusCode) -> Self {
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
        let forward_to = if let WorkerError::Elsewhere(member) = error { Some(member) } else { None };
        Self { status, message, forward_to }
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
