//! `/ferrule/v1/connectors/{name}/signals`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use ferrule_worker::api::signals;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Body, Name, Path, WorkerState};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(send_signal))
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Signalled {
    /// Whether the signal is stored yet, so that it would survive a crash.
    stored: bool,
}

/// Sends a source a signal, such as to take a snapshot.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/signals", request_body = Object, responses((status = ACCEPTED, body = Signalled)))]
async fn send_signal(
    State(worker): WorkerState,
    Path(name): Name,
    body: Body,
) -> Result<(StatusCode, Json<Signalled>)> {
    let stored = signals::send(&*worker.control, &name, &body.json()?).await?;
    Ok((StatusCode::ACCEPTED, Json(Signalled { stored })))
}
