//! `/ferrule/v1/connectors/{name}/dead-letters`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use ferrule_worker::{Listing, Replayed};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::error::Result;
use crate::extract::{Body, Name, Path, Query};
use crate::topics::{TopicRecord, limit, shown};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_dead_letters)).routes(routes!(replay_dead_letters))
}

#[derive(Serialize, ToSchema)]
struct Origin {
    topic: String,
    partition: Option<i32>,
    offset: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct Cause {
    task: u32,
    stage: String,
    class: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
struct DeadLetter {
    #[serde(flatten)]
    record: TopicRecord,
    origin: Origin,
    cause: Cause,
    replayed: bool,
}

#[derive(Serialize, ToSchema)]
struct Place {
    partition: i32,
    offset: i64,
}

#[derive(Serialize, ToSchema)]
struct DeadLetters {
    topic: String,
    dead_letters: Vec<DeadLetter>,
    /// Records of which nothing says whose they are.
    unattributed: usize,
    next: Option<Place>,
}

/// A connector's dead letters.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/dead-letters", responses((status = OK, body = DeadLetters)), params(
    ("partition" = Option<i32>, Query, description = "Of an earlier answer's `next`"),
    ("offset" = Option<i64>, Query, description = "Of an earlier answer's `next`"),
    ("limit" = Option<u32>, Query, description = "By default 100, and at most 10,000"),
    ("replayed" = Option<bool>, Query, description = "Includes those that were replayed"),
))]
async fn list_dead_letters(State(worker): Shared, Path(name): Name, query: Query) -> Result<Json<DeadLetters>> {
    let from = (query.number("partition")?.unwrap_or(0), query.number("offset")?.unwrap_or(0));
    let listing = Listing { from, limit: limit(&query)?, with_replayed: query.flag("replayed", false) };
    let listed = worker.dead_letters(&name, listing).await?;
    let letters = shown(&listed.records).zip(listed.letters).map(|(record, letter)| {
        let cause = letter.cause;
        DeadLetter {
            record,
            origin: Origin { topic: cause.topic, partition: cause.partition, offset: cause.offset },
            cause: Cause { task: cause.task, stage: cause.stage, class: cause.class, message: cause.message },
            replayed: letter.replayed,
        }
    });
    Ok(Json(DeadLetters {
        topic: listed.topic,
        dead_letters: letters.collect(),
        unattributed: listed.unattributed,
        next: listed.next.map(|(partition, offset)| Place { partition, offset }),
    }))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct ReplayRequest {
    /// Accepts that the sink cannot tell a replayed record from a newer one.
    overwrite_newer: bool,
}

/// Feeds a sink its dead letters again.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/dead-letters/replay", request_body = Option<ReplayRequest>,
    responses((status = OK, body = Replayed), (status = ACCEPTED, body = Replayed, description = "It goes on")))]
async fn replay_dead_letters(
    State(worker): Shared,
    Path(name): Name,
    body: Body,
) -> Result<(StatusCode, Json<Replayed>)> {
    let replayed = worker.replay(&name, body.json_or_default::<ReplayRequest>()?.overwrite_newer).await?;
    Ok((if replayed.finished { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(replayed)))
}
