//! The routes for an orchestrator's probes. They need no login, so they tell nothing but their status.

use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::routes;

use super::Routes;
use crate::extract::WorkerState;

const LIVE: &str = "/ferrule/v1/live";
const READY: &str = "/ferrule/v1/ready";

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_live)).routes(routes!(get_ready))
}

pub fn is_probe(path: &str) -> bool {
    [LIVE, READY].contains(&path)
}

/// Whether the process answers. A restart would not end an outage of Kafka, so that does not count.
#[utoipa::path(get, path = LIVE, responses((status = OK)))]
async fn get_live() -> StatusCode {
    StatusCode::OK
}

/// Whether the worker has started, is in its cluster, and is not stopping.
#[utoipa::path(get, path = READY, responses((status = OK), (status = SERVICE_UNAVAILABLE)))]
async fn get_ready(State(worker): WorkerState) -> StatusCode {
    let is_running = worker.services.ready.initialized() && !worker.services.stopping.is_cancelled();
    if is_running && worker.control.health_problem().is_none() {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}
