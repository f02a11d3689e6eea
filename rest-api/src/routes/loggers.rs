//! `/admin/loggers`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrule_config::{Level, Logger, SentConfig};
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{Body, Path, Query, WorkerState};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_loggers)).routes(routes!(get_logger, set_level))
}

/// The loggers and their levels.
#[utoipa::path(get, path = "/admin/loggers", responses((status = OK, body = BTreeMap<String, Logger>)))]
async fn list_loggers(State(worker): WorkerState) -> Json<BTreeMap<String, Logger>> {
    Json(worker.services.loggers.all().into_iter().filter(|(_, logger)| logger.level != Level::Off).collect())
}

/// One logger's level.
#[utoipa::path(get, path = "/admin/loggers/{logger}", responses((status = OK, body = Logger)))]
async fn get_logger(State(worker): WorkerState, Path(name): Path<String>) -> Result<Json<Logger>> {
    let logger = worker.services.loggers.all().remove(if name.eq_ignore_ascii_case("root") { "root" } else { &name });
    logger.map(Json).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("Logger {name} not found.")))
}

/// Gives a logger, and those below it, the body's `level`. Answers with their names.
#[utoipa::path(put, path = "/admin/loggers/{logger}", request_body = SentConfig,
    params(("scope" = Option<String>, Query, description = "`worker` or `cluster`")),
    responses((status = OK, body = Vec<String>), (status = NO_CONTENT, description = "For the cluster")))]
async fn set_level(State(worker): WorkerState, Path(name): Path<String>, query: Query, body: Body) -> Result<Response> {
    let level = body.json::<SentConfig>()?.0.swap_remove("level").flatten();
    let level =
        level.ok_or_else(|| ApiError::bad_request("Desired 'level' parameter was not specified in request."))?;
    let level: Level = level.parse()?;
    let changed = worker.services.loggers.set(&name, level)?;
    if query.get("scope").is_some_and(|scope| scope.eq_ignore_ascii_case("cluster")) {
        worker.control.broadcast_log_level(&name, level).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(changed).into_response())
}
