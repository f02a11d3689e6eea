//! `/ferrule/v1/connectors/{name}/dead-letters`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use ferrule_worker::api::dead_letters::{self, Handling, Listing, Place};
use ferrule_worker::api::discard::{DiscardRequest, discard};
use ferrule_worker::api::replay::{ReplayRequest, Replayed, replay};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::topics::{TopicRecord, limit, shown};
use crate::error::Result;
use crate::extract::{Body, Name, Path, Query, WorkerState};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(list_dead_letters))
        .routes(routes!(replay_dead_letters))
        .routes(routes!(discard_dead_letters))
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
    discarded: bool,
    /// It is of a deleted connector that had this name, and is replayed only if a request names it.
    inherited: bool,
}

#[derive(Serialize, ToSchema)]
struct DeadLetters {
    topic: String,
    dead_letters: Vec<DeadLetter>,
    /// How many records have no known connector.
    unattributed: usize,
    next: Option<Place>,
}

/// A connector's dead letters.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/dead-letters", responses((status = OK, body = DeadLetters)), params(
    ("partition" = Option<i32>, Query, description = "From an earlier response's `next`"),
    ("offset" = Option<i64>, Query, description = "From an earlier response's `next`"),
    ("limit" = Option<u32>, Query, description = "By default 100, and at most 10,000"),
    ("replayed" = Option<bool>, Query, description = "Includes those that were replayed, discarded or inherited"),
))]
async fn list_dead_letters(State(worker): WorkerState, Path(name): Name, query: Query) -> Result<Json<DeadLetters>> {
    let listing = Listing {
        first_partition: query.number("partition")?.unwrap_or(0),
        first_offset: query.number("offset")?.unwrap_or(0),
        limit: limit(&query)?,
        include_handled: query.flag("replayed", false),
    };
    let listed = dead_letters::list(&worker, &name, listing).await?;
    let records = shown(&listed.records).zip(listed.details).map(|(record, details)| {
        let cause = details.cause;
        DeadLetter {
            record,
            origin: Origin { topic: cause.topic, partition: cause.partition, offset: cause.offset },
            cause: Cause { task: cause.task, stage: cause.stage, class: cause.class, message: cause.message },
            replayed: details.handling == Some(Handling::Replayed),
            discarded: details.handling == Some(Handling::Discarded),
            inherited: details.handling == Some(Handling::Inherited),
        }
    });
    Ok(Json(DeadLetters {
        topic: listed.topic,
        dead_letters: records.collect(),
        unattributed: listed.unattributed,
        next: listed.next.map(|(partition, offset)| Place { partition, offset }),
    }))
}

/// Feeds a sink its dead letters again.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/dead-letters/replay", request_body = Option<ReplayRequest>,
    responses((status = OK, body = Replayed), (status = ACCEPTED, body = Replayed, description = "The replay continues in the background")))]
async fn replay_dead_letters(
    State(worker): WorkerState,
    Path(name): Name,
    body: Body,
) -> Result<(StatusCode, Json<Replayed>)> {
    let replayed = replay(&worker, &name, body.json_or_default()?).await?;
    Ok((if replayed.finished { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(replayed)))
}

/// Marks dead letters as discarded. Their records stay in the topic.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/dead-letters/discard", request_body = DiscardRequest, responses((status = NO_CONTENT)))]
async fn discard_dead_letters(State(worker): WorkerState, Path(name): Name, body: Body) -> Result<StatusCode> {
    discard(&worker, &name, body.json_or_default()?).await?;
    Ok(StatusCode::NO_CONTENT)
}
