//! What `ferrule migrate` asks of plugins.

use axum::Json;
use axum::extract::State;
use axum::routing::post;
use ferrule_worker::config::SentConfig;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::extract::{Body, Path};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new()
        .route("/ferrule/v1/differences", post(differences))
        .route("/ferrule/v1/connectors/{name}/hand-back", post(hand_back))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    config: SentConfig,
    version: Option<String>,
}

async fn differences(State(worker): Shared, body: Body) -> Result<Json<Value>> {
    let Question { config, version } = body.json()?;
    Ok(Json(json!({ "differences": worker.differences(config, version.as_deref()).await? })))
}

async fn hand_back(State(worker): Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    let plan = worker.hand_back(&name).await?;
    let [settings, first_start] = [plan.settings, plan.first_start].map(Value::from_iter);
    Ok(Json(json!({ "settings": settings, "first_start": first_start, "started_topic": plan.started_topic })))
}
