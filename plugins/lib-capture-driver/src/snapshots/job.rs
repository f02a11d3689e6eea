//! The incremental snapshot of one collection.

use ferrule_lib_events::offsets::TABLES_LEFT;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Part;
use serde::{Deserialize, Serialize};

use super::signal::unquoted;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Waiting,
    Running,
    Paused,
    Complete,
    Stopped,
    Failed,
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Complete => "complete",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }
}

/// It is stored, so a field may be added but never renamed. A key is the text of each of its fields.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    #[serde(rename = "table")]
    pub collection: String,
    pub filter: Option<String>,
    pub surrogate_key: Option<String>,
    /// The id of the signal that asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) signal_id: Option<String>,
    /// If there are any, only the rows with these keys of events are sent, and a delete for each key that has no row.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only_keys: Vec<Vec<String>>,
    /// The config asks for this snapshot, so the task fails if it cannot be taken.
    pub(super) is_required: bool,
    /// The fields by which the collection is cut into chunks. It is empty until the job begins.
    #[serde(rename = "columns")]
    pub key_fields: Vec<String>,
    /// The highest key when the job began. The stream brings any row beyond it.
    pub last_key: Vec<String>,
    /// The key at which the last chunk ended. It is empty before the first.
    pub sent_key: Vec<String>,
    pub(super) done: u64,
    pub(super) total: Option<u64>,
    /// A mask or a filter hides one of the key's fields.
    #[serde(skip)]
    pub has_hidden_key: bool,
}

impl Job {
    /// Starts from the first row, also if the job had already begun by another key.
    pub fn begin(&mut self, key_fields: Vec<String>, last_key: Vec<String>, estimated_rows: Option<u64>) {
        self.key_fields = key_fields;
        self.last_key = last_key;
        self.sent_key.clear();
        self.done = 0;
        self.total = estimated_rows;
        self.report(JobState::Running);
    }

    pub(crate) fn rows_sent(&self) -> u64 {
        self.done
    }

    pub(super) fn has_begun(&self) -> bool {
        !self.key_fields.is_empty()
    }

    pub(super) fn report(&self, state: JobState) {
        let total = match state {
            JobState::Complete => Some(self.done),
            _ => self.total.map(|total| total.max(self.done)),
        };
        runtime::report_part(Part {
            name: self.collection.clone(),
            state: state.name().into(),
            done: self.done,
            total,
        });
    }

    /// Hidden values must not be stored, so a job with a hidden key begins again after a restart.
    pub(super) fn to_state(&self) -> Json {
        if self.has_hidden_key {
            return json!(Self { key_fields: Vec::new(), last_key: Vec::new(), sent_key: Vec::new(), ..self.clone() });
        }
        json!(self)
    }

    /// The job as Debezium lists it in an offset.
    pub(super) fn to_offset_entry(&self) -> Json {
        let members = [
            ("id", Some(&self.collection)),
            ("additional_condition", self.filter.as_ref()),
            ("surrogate_key", self.surrogate_key.as_ref()),
        ];
        Json::from_iter(members.map(|(name, value)| (format!("{TABLES_LEFT}_{name}"), json!(value))))
    }

    pub(super) fn from_offset_entry(entry: &Json) -> Self {
        let member = |name: &str| entry[format!("{TABLES_LEFT}_{name}")].as_str().filter(|text| !text.is_empty());
        Self {
            collection: unquoted(member("id").unwrap_or_default()),
            filter: member("additional_condition").map(String::from),
            surrogate_key: member("surrogate_key").map(String::from),
            ..Self::default()
        }
    }
}
