//! `/ferrule/v1/connectors/{name}/signals`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use serde_json::{Value, json};

use crate::error::Result;
use crate::extract::{Body, Path};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new().route("/ferrule/v1/connectors/{name}/signals", post(signal))
}

async fn signal(State(worker): Shared, Path(name): Path<String>, body: Body) -> Result<(StatusCode, Json<Value>)> {
    Ok((StatusCode::ACCEPTED, Json(json!({ "stored": worker.signal(&name, &body.json()?).await? }))))
}
