//! Debezium's signals, which come from a table in the database or from the worker.

use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::settings::Patterns;

const TYPES: &str = "execute-snapshot, stop-snapshot, pause-snapshot, resume-snapshot or log";
const COLLECTIONS: &str = "data-collections";
const MAX_ID_CHARACTERS: usize = 250;
const RESEND: &str = "resend-rows";
const CATCH_UP: &str = "catch-up";

/// Refuses a signal's filter, with the reason, if it is not fit for the database's query language.
pub type FilterCheck = fn(&str) -> Result<(), String>;

pub enum Signal {
    Execute(SnapshotRequest),
    /// A request that names no collection stops all snapshots.
    Stop(SnapshotRequest),
    Pause,
    Resume,
    Log(String),
    Resend(ResendRequest),
    /// An incremental snapshot, Debezium's or ours, has written this to mark a position in the log.
    Watermark,
}

/// Which rows a signal asks for. It is stored, so a field may be added but never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SnapshotRequest {
    data_collections: Vec<String>,
    additional_conditions: Vec<Condition>,
    /// Older releases of Debezium take one condition for all collections.
    additional_condition: Option<String>,
    pub(super) surrogate_key: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) signal_id: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Condition {
    data_collection: String,
    filter: String,
}

/// The rows that a verification repairs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ResendRequest {
    pub data_collection: String,
    pub keys: Vec<Vec<String>>,
}

impl ResendRequest {
    pub fn to_signal(&self) -> Json {
        json!({ "type": RESEND, "data": self })
    }

    fn parse(data: Json) -> Result<Self, String> {
        let request: Self = serde_json::from_value(data).map_err(|_| "its data must have a collection and keys")?;
        if request.keys.is_empty() { Err("its data must have keys".into()) } else { Ok(request) }
    }
}

/// Makes the signal with which a verification waits for the task. `id` tells such signals apart.
pub fn catch_up_signal(id: &str) -> Json {
    json!({ "type": CATCH_UP, "id": id })
}

/// Returns the id if this is a signal from [`catch_up_signal`].
pub fn catch_up_id(signal: &Json) -> Option<&str> {
    signal["id"].as_str().filter(|_| signal["type"] == CATCH_UP)
}

/// A collection's name without the quotes that Debezium allows in it.
pub fn unquoted(name: &str) -> String {
    name.replace(['"', '`'], "")
}

fn patterns<'a>(items: impl IntoIterator<Item = &'a String>) -> Result<Patterns, String> {
    Patterns::new(COLLECTIONS, items.into_iter().map(|item| unquoted(item))).map_err(|problem| problem.message)
}

fn trimmed(filter: &str) -> &str {
    filter.trim().trim_end_matches(';')
}

impl SnapshotRequest {
    fn parse(data: Json, check_filter: FilterCheck) -> Result<Self, String> {
        let request: Self = serde_json::from_value(data).map_err(|error| format!("its data does not fit: {error}"))?;
        let conditions = &request.additional_conditions;
        patterns(conditions.iter().map(|condition| &condition.data_collection).chain(&request.data_collections))?;
        for filter in conditions.iter().map(|condition| &condition.filter).chain(&request.additional_condition) {
            check_filter(trimmed(filter))?;
        }
        let is_incremental = request.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case("incremental"));
        if !is_incremental && !request.is_blocking() {
            return Err("its data's type must be incremental or blocking".into());
        }
        Ok(request)
    }

    pub(super) fn blocking(collections: &[String]) -> Self {
        let data_collections = collections.iter().map(|name| fancy_regex::escape(name).into()).collect();
        Self { data_collections, kind: Some("blocking".into()), ..Self::default() }
    }

    pub(super) fn is_blocking(&self) -> bool {
        self.kind.as_ref().is_some_and(|kind| kind.eq_ignore_ascii_case("blocking"))
    }

    pub(super) fn names_no_collection(&self) -> bool {
        self.data_collections.is_empty()
    }

    pub fn collections(&self) -> Patterns {
        patterns(&self.data_collections).unwrap_or_default()
    }

    /// The collection's filter: a condition for an incremental snapshot, and a whole query for a blocking one.
    pub fn filter(&self, collection: &str) -> Option<&str> {
        let applies = |condition: &&Condition| {
            patterns([&condition.data_collection]).is_ok_and(|pattern| pattern.matches(collection))
        };
        let own = self.additional_conditions.iter().find(applies).map(|condition| &condition.filter);
        let filter = trimmed(own.or(self.additional_condition.as_ref())?);
        (!filter.is_empty()).then_some(filter)
    }
}

impl Signal {
    /// The signal's `data` may be an object, or the text of one.
    pub fn parse(signal: &Json, check_filter: FilterCheck) -> Result<Self, String> {
        let kind = signal["type"].as_str().unwrap_or_default();
        if kind.starts_with("snapshot-window-") {
            return Ok(Self::Watermark);
        }
        let data = match &signal["data"] {
            Json::String(text) if !text.trim().is_empty() => {
                serde_json::from_str(text).map_err(|error| format!("its data is not JSON: {error}"))?
            }
            Json::Null | Json::String(_) => json!({}),
            other => other.clone(),
        };
        match kind.trim().to_ascii_lowercase().as_str() {
            "execute-snapshot" => {
                let request = SnapshotRequest::parse(data, check_filter)?;
                if request.names_no_collection() {
                    return Err(format!("its data must name tables, as in {{\"{COLLECTIONS}\": [\"shop.orders\"]}}"));
                }
                let signal_id = signal["id"].as_str().map(|id| format!("{id:.MAX_ID_CHARACTERS$}"));
                Ok(Self::Execute(SnapshotRequest { signal_id, ..request }))
            }
            "stop-snapshot" => SnapshotRequest::parse(data, check_filter).map(Self::Stop),
            RESEND => ResendRequest::parse(data).map(Self::Resend),
            "pause-snapshot" => Ok(Self::Pause),
            "resume-snapshot" => Ok(Self::Resume),
            "log" => Ok(Self::Log(data["message"].as_str().ok_or("its data must have a message")?.into())),
            _ => Err(format!("its type must be {TYPES}")),
        }
    }
}
