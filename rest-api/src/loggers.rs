//! `/admin/loggers`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ferrule_worker::config::SentConfig;
use ferrule_worker::{Level, Logger};

use crate::error::{ApiError, Result};
use crate::extract::{Body, Path, Query};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new().route("/admin/loggers", get(list)).route("/admin/loggers/{logger}", get(one).put(set_level))
}

async fn list(State(worker): Shared) -> Json<BTreeMap<String, Logger>> {
    Json(worker.loggers.all().into_iter().filter(|(_, logger)| logger.level != Level::Off).collect())
}

async fn one(State(worker): Shared, Path(name): Path<String>) -> Result<Json<Logger>> {
    let logger = worker.loggers.all().remove(if name.eq_ignore_ascii_case("root") { "root" } else { &name });
    logger.map(Json).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("Logger {name} not found.")))
}

async fn set_level(State(worker): Shared, Path(name): Path<String>, query: Query, body: Body) -> Result<Response> {
    let level = body.json::<SentConfig>()?.0.swap_remove("level").flatten();
    let level =
        level.ok_or_else(|| ApiError::bad_request("Desired 'level' parameter was not specified in request."))?;
    if query.get("scope").is_some_and(|scope| scope.eq_ignore_ascii_case("cluster")) {
        worker.set_level_everywhere(&name, level.parse()?).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(worker.loggers.set(&name, level.parse()?)?).into_response())
}
