//! `/ferrule/v1/`: topics, plugin files and previews.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Extension, Json};
use ferrule_topics::{Fetched, Selection};
use ferrule_worker::config::Access;
use ferrule_worker::samples::show_bytes;
use serde_json::{Value, json};

use crate::cluster::ask_others;
use crate::error::{ApiError, Result};
use crate::extract::{Body, Path, Query};
use crate::{Routes, Shared};

const DEFAULT_RECORDS: usize = 100;
const MAX_RECORDS: usize = 10_000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/ferrule/v1/topics", get(topics))
        .route("/ferrule/v1/topics/{topic}/records", get(records))
        .route("/ferrule/v1/plugin-files", get(plugin_files))
        .route("/ferrule/v1/preview", post(preview))
}

async fn topics(State(worker): Shared) -> Result<Json<Value>> {
    let topics = worker.topics.list().await?.into_iter();
    Ok(Json(topics.map(|(name, partitions)| json!({ "name": name, "partitions": partitions })).collect()))
}

pub fn limit(query: &Query) -> Result<usize> {
    let too_many = || ApiError::bad_request(format!("'limit' may be at most {MAX_RECORDS}. Use 'offset' to read on"));
    Some(query.number("limit")?.unwrap_or(DEFAULT_RECORDS)).filter(|limit| *limit <= MAX_RECORDS).ok_or_else(too_many)
}

pub fn records_json(Fetched { batch, offsets }: &Fetched) -> impl Iterator<Item = Value> {
    batch.iter().zip(offsets).map(|(record, &offset)| {
        let mut shown = show_bytes(record);
        shown.as_object_mut().map(|members| members.shift_insert(1, "offset".into(), offset.into()));
        shown
    })
}

async fn records(
    State(worker): Shared,
    Extension(access): Extension<Access>,
    Path(topic): Path<String>,
    query: Query,
) -> Result<Json<Value>> {
    if access != Access::Admin && worker.cluster().is_some_and(|cluster| cluster.holds_secrets(&topic)) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "This topic holds the cluster's secrets, so only an admin may read it",
        ));
    }
    let selection = Selection {
        partition: query.number("partition")?,
        offset: query.number("offset")?.unwrap_or(0),
        limit: limit(&query)?,
    };
    let page = worker.topics.browse(worker.config.admin_client(), &topic, selection).await?;
    let partitions = (page.bounds.iter()).map(
        |(partition, bounds)| json!({ "partition": partition, "start_offset": bounds.start, "end_offset": bounds.end }),
    );
    let records = records_json(&page.records);
    Ok(Json(
        json!({ "topic": topic, "partitions": partitions.collect::<Value>(), "records": records.collect::<Value>() }),
    ))
}

async fn plugin_files(State(worker): Shared, parts: Parts) -> Json<Value> {
    let members =
        worker.cluster().map(|cluster| cluster.workers()).unwrap_or_default().into_iter().map(|one| one.member);
    let others = ask_others(&worker, &parts, members).await;
    let files = worker.catalog.files().into_iter().map(|(path, file)| {
        let plugins = (file.plugins.iter())
            .map(|plugin| json!({ "class": plugin.class, "type": plugin.kind.name(), "version": plugin.version.to_string() }));
        let state = if file.loading { "loading" } else if file.error.is_some() { "failed" } else { "loaded" };
        json!({ "worker_id": worker.id, "path": path.to_string_lossy(), "state": state, "error": file.error, "plugins": plugins.collect::<Value>() })
    });
    Json(files.chain(others.iter().filter_map(Value::as_array).flatten().cloned()).collect())
}

async fn preview(State(worker): Shared, body: Body) -> Result<Json<Value>> {
    let records = worker.preview(body.json()?).await?.into_iter().map(|steps| json!({ "steps": steps }));
    Ok(Json(json!({ "records": records.collect::<Value>() })))
}
