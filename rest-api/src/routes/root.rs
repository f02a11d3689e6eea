//! The worker's version and health, and the caller's session.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use ferrule_config::{Access, Caller};
use ferrule_data::KAFKA_VERSION;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::extract::WorkerState;

/// Until Kafka has answered, a request waits this long for its cluster id.
const CLUSTER_ID_TIMEOUT: Duration = Duration::from_millis(800);

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_server_info)).routes(routes!(get_health)).routes(routes!(get_session))
}

#[derive(Serialize, ToSchema)]
struct ServerInfo {
    /// The version of Kafka Connect whose API Ferrule has.
    version: &'static str,
    commit: &'static str,
    kafka_cluster_id: Option<String>,
}

/// The worker's version, and its Kafka.
#[utoipa::path(get, path = "/", responses((status = OK, body = ServerInfo)))]
async fn get_server_info(State(worker): WorkerState) -> Json<ServerInfo> {
    let kafka_cluster_id =
        tokio::time::timeout(CLUSTER_ID_TIMEOUT, worker.services.kafka_cluster_id.wait()).await.ok().cloned();
    Json(ServerInfo {
        version: KAFKA_VERSION,
        commit: concat!("ferrule-", env!("CARGO_PKG_VERSION")),
        kafka_cluster_id,
    })
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
    message: String,
}

/// Whether the worker is ready for requests.
#[utoipa::path(get, path = "/health", responses(
    (status = OK, body = Health),
    (status = INTERNAL_SERVER_ERROR, body = Health, description = "It is not in its cluster, or cannot reach its leader"),
    (status = SERVICE_UNAVAILABLE, body = Health, description = "It is starting"),
))]
async fn get_health(State(worker): WorkerState) -> (StatusCode, Json<Health>) {
    let is_ready = worker.services.await_ready().await.is_ok();
    let (code, status, message) = match worker.control.health_problem() {
        Some(problem) => (StatusCode::INTERNAL_SERVER_ERROR, "unhealthy", problem),
        None if is_ready => {
            (StatusCode::OK, "healthy", "Worker has completed startup and is ready to handle requests.".into())
        }
        None => (StatusCode::SERVICE_UNAVAILABLE, "starting", "Worker is still starting up.".into()),
    };
    (code, Json(Health { status, message }))
}

#[derive(Serialize, ToSchema)]
struct Session {
    /// Null where nobody has to log in.
    user: Option<String>,
    /// Either `admin` or `readonly`.
    access: &'static str,
    /// The version of Ferrule.
    version: &'static str,
    worker_id: String,
    /// Either `standalone` or `cluster`.
    mode: &'static str,
}

/// Who the caller is, and which worker answers.
#[utoipa::path(get, path = "/ferrule/v1/session", responses((status = OK, body = Session)))]
async fn get_session(
    State(worker): WorkerState,
    Extension(Caller { access, user }): Extension<Caller>,
) -> Json<Session> {
    Json(Session {
        user,
        access: if access == Access::Admin { "admin" } else { "readonly" },
        version: env!("CARGO_PKG_VERSION"),
        worker_id: worker.services.worker_id.clone(),
        mode: worker.control.mode(),
    })
}
