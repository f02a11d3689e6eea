//! `/ferrule/v1/topics`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use ferrule_config::{Access, Caller};
use ferrule_task::samples::{ShownRecord, show_bytes};
use ferrule_topics::{Fetched, Selection};
use ferrule_worker::api::decoding::{Decoded, decode};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{Name, Path, Query, WorkerState};

const DEFAULT_RECORDS: usize = 100;
const MAX_RECORDS: usize = 10_000;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_topics)).routes(routes!(list_records))
}

#[derive(Serialize, ToSchema)]
struct Topic {
    name: String,
    partitions: i32,
}

/// The topics, without Kafka's internal ones.
#[utoipa::path(get, path = "/ferrule/v1/topics", responses((status = OK, body = Vec<Topic>)))]
async fn list_topics(State(worker): WorkerState) -> Result<Json<Vec<Topic>>> {
    Ok(Json(
        worker.services.topics.list().await?.into_iter().map(|(name, partitions)| Topic { name, partitions }).collect(),
    ))
}

pub fn limit(query: &Query) -> Result<usize> {
    let limit = query.number("limit")?.unwrap_or(DEFAULT_RECORDS);
    if limit > MAX_RECORDS {
        return Err(ApiError::bad_request(format!("'limit' may be at most {MAX_RECORDS}. Use 'offset' to read on")));
    }
    Ok(limit)
}

#[derive(Serialize, ToSchema)]
pub struct TopicRecord {
    offset: i64,
    #[serde(flatten)]
    record: ShownRecord,
    /// Lists `key` and `value` if they are shown as JSON, and not as the topic holds them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    decoded: Vec<&'static str>,
}

pub fn shown(Fetched { batch, offsets }: &Fetched) -> impl Iterator<Item = TopicRecord> {
    batch.iter().zip(offsets).map(|(record, &offset)| TopicRecord {
        offset,
        record: show_bytes(record),
        decoded: Vec::new(),
    })
}

#[derive(Serialize, ToSchema)]
struct Bounds {
    partition: i32,
    start_offset: i64,
    end_offset: i64,
}

#[derive(Serialize, ToSchema)]
struct Page {
    topic: String,
    partitions: Vec<Bounds>,
    records: Vec<TopicRecord>,
    /// Why a record that seems to have a schema's id is not decoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    decode_error: Option<String>,
}

fn show_decoded(records: &mut [TopicRecord], Decoded { keys, values, .. }: Decoded) {
    for (TopicRecord { record, decoded, .. }, (key, value)) in records.iter_mut().zip(keys.into_iter().zip(values)) {
        for (name, shown, json) in [("key", &mut record.key, key), ("value", &mut record.value, value)] {
            if let Some(json) = json {
                *shown = json.into();
                decoded.push(name);
            }
        }
    }
}

/// Reads records outside any consumer group.
#[utoipa::path(get, path = "/ferrule/v1/topics/{topic}/records", responses((status = OK, body = Page)), params(
    ("partition" = Option<i32>, Query, description = "By default all, in order"),
    ("offset" = Option<i64>, Query, description = "Where to start in each partition. -10 is ten before the end"),
    ("limit" = Option<u32>, Query, description = "By default 100, and at most 10,000"),
    ("decode" = Option<bool>, Query, description = "Shows Avro, Protobuf and JSON Schema as the text of their JSON"),
))]
async fn list_records(
    State(worker): WorkerState,
    Extension(caller): Extension<Caller>,
    Path(topic): Name,
    query: Query,
) -> Result<Json<Page>> {
    if caller.access != Access::Admin && worker.control.keeps_secrets_in(&topic) {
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
    let page = worker.services.topics.browse(worker.services.config.admin_client(), &topic, selection).await?;
    let partitions = (page.bounds.into_iter()).map(|(partition, bounds)| Bounds {
        partition,
        start_offset: bounds.start,
        end_offset: bounds.end,
    });
    let mut records = Vec::from_iter(shown(&page.records));
    let mut decode_error = None;
    if query.flag("decode", false) {
        let mut decoded = decode(&worker, &topic, &page.records.batch).await;
        decode_error = decoded.error.take();
        show_decoded(&mut records, decoded);
    }
    Ok(Json(Page { topic, partitions: partitions.collect(), records, decode_error }))
}
