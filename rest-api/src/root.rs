//! `/` and `/health`.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use ferrule_worker::KAFKA_VERSION;
use serde_json::{Value, json};

use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new().route("/", get(server_info)).route("/health", get(health))
}

async fn server_info(State(worker): Shared) -> Json<Value> {
    let cluster_id = worker.cluster_id(Duration::from_millis(800)).await;
    let commit = concat!("ferrule-", env!("CARGO_PKG_VERSION"));
    Json(json!({ "version": KAFKA_VERSION, "commit": commit, "kafka_cluster_id": cluster_id }))
}

async fn health(State(worker): Shared) -> (StatusCode, Json<Value>) {
    let is_ready = worker.is_ready(Duration::from_secs(10)).await;
    let (code, status, message) = if is_ready && worker.cluster().is_some_and(|cluster| !cluster.is_member()) {
        (
            StatusCode::INTERNAL_SERVER_ERROR,
            "unhealthy",
            "Worker cannot confirm that it is in its cluster, and runs no tasks.",
        )
    } else if is_ready {
        (StatusCode::OK, "healthy", "Worker has completed startup and is ready to handle requests.")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting", "Worker is still starting up.")
    };
    (code, Json(json!({ "status": status, "message": message })))
}
