//! `/ferrule/v1/connectors/{name}/dead-letters`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use ferrule_worker::{DeadLetter, Listing, Replayed};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::extract::{Body, Path, Query};
use crate::own::{limit, records_json};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new()
        .route("/ferrule/v1/connectors/{name}/dead-letters", get(list))
        .route("/ferrule/v1/connectors/{name}/dead-letters/replay", post(replay))
}

async fn list(State(worker): Shared, Path(name): Path<String>, query: Query) -> Result<Json<Value>> {
    let from = (query.number("partition")?.unwrap_or(0), query.number("offset")?.unwrap_or(0));
    let listing = Listing { from, limit: limit(&query)?, with_replayed: query.flag("replayed", false) };
    let listed = worker.dead_letters(&name, listing).await?;
    let letters =
        records_json(&listed.records).zip(&listed.letters).map(|(mut record, DeadLetter { cause, replayed, .. })| {
            record["origin"] = json!({ "topic": cause.topic, "partition": cause.partition, "offset": cause.offset });
            record["cause"] =
                json!({ "task": cause.task, "stage": cause.stage, "class": cause.class, "message": cause.message });
            record["replayed"] = (*replayed).into();
            record
        });
    Ok(Json(json!({
        "topic": listed.topic,
        "dead_letters": letters.collect::<Value>(),
        "unattributed": listed.unattributed,
        "next": listed.next.map(|(partition, offset)| json!({ "partition": partition, "offset": offset })),
    })))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReplayRequest {
    overwrite_newer: bool,
}

async fn replay(State(worker): Shared, Path(name): Path<String>, body: Body) -> Result<(StatusCode, Json<Replayed>)> {
    let request = if body.0.is_empty() { ReplayRequest::default() } else { body.json()? };
    let replayed = worker.replay(&name, request.overwrite_newer).await?;
    Ok((if replayed.finished { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(replayed)))
}
