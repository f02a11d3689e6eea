//! `/ferrule/v1/connectors/{name}/signals`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::routes;

use crate::error::Result;
use crate::extract::{Body, Name, Path};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(send_signal))
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Signalled {
    /// Whether it already outlasts a crash.
    stored: bool,
}

/// Gives a source an order, such as for a snapshot.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/signals", request_body = Object, responses((status = ACCEPTED, body = Signalled)))]
async fn send_signal(State(worker): Shared, Path(name): Name, body: Body) -> Result<(StatusCode, Json<Signalled>)> {
    Ok((StatusCode::ACCEPTED, Json(Signalled { stored: worker.signal(&name, &body.json()?).await? })))
}
