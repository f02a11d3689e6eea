//! Skipping a record, rewinding a sink, and a config's history.

use axum::extract::State;
use axum::{Extension, Json};
use ferrule_config::Caller;
use ferrule_worker::api::history::{self, RolledBack, ShownRevision};
use ferrule_worker::api::rewind::{Rewound, rewind};
use ferrule_worker::api::skip::{SkipRequest, Skipped, skip};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{Body, Name, Path, WorkerState};

/// As milliseconds these lie in the first months of 1970, and as seconds between 2001 and 2286.
const LIKE_SECONDS: std::ops::Range<i64> = 1_000_000_000..10_000_000_000;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(skip_record))
        .routes(routes!(rewind_sink))
        .routes(routes!(get_history))
        .routes(routes!(roll_back))
}

/// Restarts the tasks that have failed on a record. Each writes its record as a dead letter, and continues.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/skip", request_body = Option<SkipRequest>, responses((status = OK, body = Skipped)))]
async fn skip_record(State(worker): WorkerState, Path(name): Name, body: Body) -> Result<Json<Skipped>> {
    Ok(Json(skip(&worker, &name, body.json_or_default()?).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "'time' must be a string, or a whole number of ms since 1970")]
enum Time {
    /// Milliseconds since 1970.
    Milliseconds(i64),
    /// A time with its zone, as in RFC 3339.
    Text(String),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RewindRequest {
    time: Time,
}

/// Sets a sink back to the first record of each partition from a time on.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/rewind", request_body = RewindRequest, responses((status = OK, body = Rewound)))]
async fn rewind_sink(State(worker): WorkerState, Path(name): Name, body: Body) -> Result<Json<Rewound>> {
    let time_ms = match body.json::<RewindRequest>()?.time {
        Time::Milliseconds(ms) if LIKE_SECONDS.contains(&ms) => Err("'time' looks like seconds. Give milliseconds"),
        Time::Milliseconds(ms) => Ok(ms),
        Time::Text(text) => (text.trim().parse().map(jiff::Timestamp::as_millisecond))
            .map_err(|_| "Write 'time' with its zone, as in 2026-12-24T03:00:00Z or 2026-12-24 04:00+01:00"),
    };
    Ok(Json(rewind(&worker, &name, time_ms.map_err(ApiError::bad_request)?).await?))
}

#[derive(Serialize, ToSchema)]
struct History {
    /// The newest revision comes first.
    revisions: Vec<ShownRevision>,
}

/// A connector's configs, with who changed what.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/history", responses((status = OK, body = History)))]
async fn get_history(State(worker): WorkerState, Path(name): Name) -> Result<Json<History>> {
    Ok(Json(History { revisions: history::list(&worker, &name).await? }))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RollbackRequest {
    /// By default, this is the revision before the current one.
    revision: Option<u64>,
    /// The rollback is refused unless this is still the newest revision.
    current_revision: Option<u64>,
}

/// Gives a connector an earlier config again.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/rollback", request_body = Option<RollbackRequest>, responses((status = OK, body = RolledBack)))]
async fn roll_back(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    Path(name): Name,
    body: Body,
) -> Result<Json<RolledBack>> {
    let RollbackRequest { revision, current_revision } = body.json_or_default()?;
    Ok(Json(history::roll_back(&worker, &name, revision, current_revision, caller.user).await?))
}
