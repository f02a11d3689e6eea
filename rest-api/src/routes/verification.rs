//! `/ferrule/v1/connectors/{name}/verification`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use ferrule_worker::verification::{self, Report, VerificationRequest};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Body, Name, Path, WorkerState};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_verification, start_verification, cancel_verification))
}

/// A sink's verification that is running, or else its last one.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/verification", responses((status = OK, body = Report)))]
async fn get_verification(State(worker): WorkerState, Path(name): Name) -> Result<Json<Report>> {
    Ok(Json(verification::report(&worker, &name).await?))
}

/// Starts to compare a sink's tables with those of a source.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/verification", request_body = VerificationRequest,
    responses((status = ACCEPTED, body = Report)))]
async fn start_verification(
    State(worker): WorkerState,
    Path(name): Name,
    body: Body,
) -> Result<(StatusCode, Json<Report>)> {
    Ok((StatusCode::ACCEPTED, Json(verification::start(&worker, &name, body.json_or_default()?).await?)))
}

/// Cancels a sink's verification. It can be resumed later.
#[utoipa::path(delete, path = "/ferrule/v1/connectors/{name}/verification", responses((status = OK, body = Report)))]
async fn cancel_verification(State(worker): WorkerState, Path(name): Name) -> Result<Json<Report>> {
    Ok(Json(verification::cancel(&worker, &name).await?))
}
