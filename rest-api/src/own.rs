//! `/ferrule/v1/`: topics, plugin files and counters.

use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_model::Datum;
use ferrule_model::batch::{Encoding, Record};
use ferrule_topics::Selection;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::extract::{Path, Query};
use crate::{Routes, Shared};

const DEFAULT_RECORDS: usize = 100;
const MAX_RECORDS: usize = 10_000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/ferrule/v1/topics", get(topics))
        .route("/ferrule/v1/topics/{topic}/records", get(records))
        .route("/ferrule/v1/plugin-files", get(plugin_files))
        .route("/ferrule/v1/connectors/{name}/progress", get(progress))
}

async fn topics(State(worker): Shared) -> Result<Json<Value>> {
    let topics = worker.topics.list().await?.into_iter();
    Ok(Json(topics.map(|(name, partitions)| json!({ "name": name, "partitions": partitions })).collect()))
}

async fn records(State(worker): Shared, Path(topic): Path<String>, query: Query) -> Result<Json<Value>> {
    let limit = query.number("limit")?.unwrap_or(DEFAULT_RECORDS);
    if limit > MAX_RECORDS {
        return Err(ApiError::bad_request(format!("'limit' may be at most {MAX_RECORDS}. Use 'offset' to read on")));
    }
    let selection =
        Selection { partition: query.number("partition")?, offset: query.number("offset")?.unwrap_or(0), limit };
    let page = worker.topics.browse(&topic, selection).await?;
    let partitions = (page.bounds.iter()).map(
        |(partition, bounds)| json!({ "partition": partition, "start_offset": bounds.start, "end_offset": bounds.end }),
    );
    let records =
        page.records.batch.iter().zip(&page.records.offsets).map(|(record, &offset)| record_json(record, offset));
    Ok(Json(
        json!({ "topic": topic, "partitions": partitions.collect::<Value>(), "records": records.collect::<Value>() }),
    ))
}

fn record_json(record: Record<'_>, offset: i64) -> Value {
    let headers = record
        .headers()
        .map(|(name, value)| json!({ "key": String::from_utf8_lossy(name), "value": bytes_json(value) }));
    json!({
        "partition": record.partition(),
        "offset": offset,
        "timestamp": record.timestamp(),
        "key": bytes_json(record.key()),
        "value": bytes_json(record.value()),
        "headers": headers.collect::<Value>(),
    })
}

/// Text where the bytes are UTF-8.
fn bytes_json(datum: Datum<'_>) -> Value {
    match std::str::from_utf8(datum.bytes) {
        _ if datum.encoding == Encoding::Null => Value::Null,
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(datum.bytes) }),
    }
}

async fn plugin_files(State(worker): Shared) -> Json<Value> {
    let files = worker.catalog.files().into_iter().map(|(path, file)| {
        let plugins = (file.plugins.iter())
            .map(|plugin| json!({ "class": plugin.class, "type": plugin.kind.name(), "version": plugin.version.to_string() }));
        let state = if file.loading { "loading" } else if file.error.is_some() { "failed" } else { "loaded" };
        json!({ "path": path.to_string_lossy(), "state": state, "error": file.error, "plugins": plugins.collect::<Value>() })
    });
    Json(files.collect())
}

async fn progress(State(worker): Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    let tasks = worker.task_usage(&name)?.into_iter().enumerate().map(|(id, usage)| {
        let reported = usage.progress.lock().clone();
        json!({
            "id": id,
            "counters": *usage.counters.lock(),
            "plugin_cpu_ms": usage.cpu_ns.load(Relaxed) / 1_000_000,
            "plugin_memory_bytes": usage.memory_bytes.load(Relaxed),
            "reported": reported.map(|at| json!({ "phase": at.phase, "done": at.done, "total": at.total, "lag_ms": at.lag_ms })),
        })
    });
    Ok(Json(json!({ "name": name, "tasks": tasks.collect::<Value>() })))
}
