//! What a verification has found, and how far it has come. These types are stored, so a field is never renamed.

use std::num::NonZeroU32;

use ferrule_config::{Result, WorkerError};
use ferrule_control::{Storage, now_ms};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

const FORMAT: u32 = 1;
const MAX_LISTED: usize = 1000;
/// With both lists this full, a report still fits in one record of a cluster's topic.
const MAX_LIST_BYTES: usize = 250 << 10;
const MAX_TEXT_CHARACTERS: usize = 500;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = VerificationState)]
pub enum State {
    #[default]
    Running,
    Finished,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DifferenceKind)]
pub enum Kind {
    Missing,
    Extra,
    Different,
    /// The pipeline cannot carry the row.
    Refused,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub kind: Kind,
    /// The table's name in the source.
    pub table: String,
    /// The key's columns and values, as the copy has them.
    #[schema(value_type = Object)]
    pub key: Map<String, Value>,
    /// The columns that differ, or the reason for a refusal.
    pub details: Vec<String>,
    pub repaired: bool,
}

/// Something that the verification cannot know.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = VerificationNote)]
pub struct Note {
    pub table: String,
    pub message: String,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = VerificationCounts)]
pub struct Counts {
    /// The source's rows that were compared.
    pub rows: u64,
    /// The copy's keys that were looked for in the source.
    pub keys: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    pub refused: u64,
    /// How many of those four kinds were repaired.
    pub repaired: u64,
    /// The rows that were not judged, because a change of theirs came through meanwhile.
    pub changed_meanwhile: u64,
    /// How often a table, or its extra rows, could not be verified. The notes say why.
    pub unverified: u64,
}

impl Counts {
    pub(super) fn differences_left(&self) -> u64 {
        self.missing + self.extra + self.different + self.refused - self.repaired
    }
}

/// The outcome of a verification of all tables that has finished.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(as = VerificationSummary)]
pub struct Summary {
    pub ended_at: i64,
    /// This leaves out those that were repaired.
    pub differences: u64,
    pub unverified: u64,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Verification)]
pub struct Report {
    pub source: String,
    /// The tables that were asked for. With none, all are verified.
    pub tables: Vec<String>,
    pub repair: bool,
    #[schema(value_type = Option<u32>)]
    pub rows_per_second: Option<NonZeroU32>,
    pub state: State,
    /// Times are in ms since 1970.
    pub started_at: i64,
    pub ended_at: Option<i64>,
    /// Why it has failed, or what it waits for.
    pub cause: Option<String>,
    pub current_table: Option<String>,
    /// The source's own estimate of its rows. About as many keys follow them.
    pub estimated_rows: u64,
    pub counts: Counts,
    /// This has the first 1,000 at most.
    pub differences: Vec<Difference>,
    pub notes: Vec<Note>,
    /// This is of the last verification of all tables that has finished, which may be this one.
    pub last_finished: Option<Summary>,
    /// The JSON of the two lists takes about this many bytes.
    #[serde(skip)]
    list_bytes: [usize; 2],
}

fn shortened(text: &str) -> String {
    format!("{text:.MAX_TEXT_CHARACTERS$}")
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

impl Difference {
    pub fn new(kind: Kind, table: &str, key: &[(String, String)], details: &[String]) -> Self {
        Self {
            kind,
            table: table.into(),
            key: key.iter().map(|(column, value)| (shortened(column), shortened(value).into())).collect(),
            details: details.iter().map(|detail| shortened(detail)).collect(),
            repaired: false,
        }
    }
}

impl Report {
    pub(super) fn add_difference(&mut self, difference: Difference) {
        let counts = &mut self.counts;
        *match difference.kind {
            Kind::Missing => &mut counts.missing,
            Kind::Extra => &mut counts.extra,
            Kind::Different => &mut counts.different,
            Kind::Refused => &mut counts.refused,
        } += 1;
        counts.repaired += u64::from(difference.repaired);
        if self.differences.len() == MAX_LISTED {
            return;
        }
        self.list_bytes[0] += json_bytes(&difference);
        if self.list_bytes[0] <= MAX_LIST_BYTES {
            self.differences.push(difference);
        }
    }

    /// Returns false if the report has that note already.
    pub(super) fn add_note(&mut self, table: &str, message: &str) -> bool {
        let note = Note { table: table.into(), message: shortened(message) };
        if self.notes.contains(&note) {
            return false;
        }
        self.list_bytes[1] += json_bytes(&note);
        if self.list_bytes[1] <= MAX_LIST_BYTES {
            self.notes.push(note);
        }
        true
    }

    pub(super) fn add_unverified(&mut self, table: &str, message: &str) {
        self.counts.unverified += u64::from(self.add_note(table, message));
    }

    pub(super) fn end(&mut self, state: State, cause: Option<String>) {
        let ended_at = now_ms();
        self.state = state;
        self.cause = cause.as_deref().map(shortened);
        self.ended_at = Some(ended_at);
        self.current_table = None;
        // A look at some tables must not clear an alert about the others.
        if state == State::Finished && self.tables.is_empty() {
            let differences = self.counts.differences_left();
            self.last_finished = Some(Summary { ended_at, differences, unverified: self.counts.unverified });
        }
    }
}

/// Where a verification goes on. It takes the copy's tables in the order of their names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub table: String,
    pub step: Step,
}

/// The rows of each of a table's collections come first, and then its keys.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Rows { collection: String, after: Option<String> },
    Keys { after: Vec<String> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    format: u32,
    pub report: Report,
    pub cursor: Option<Cursor>,
}

impl Progress {
    pub fn new(report: Report) -> Self {
        Self { format: FORMAT, report, cursor: None }
    }

    pub async fn load(storage: &dyn Storage, sink: &str) -> Result<Option<Self>> {
        let Some(json) = storage.verification(sink).await? else { return Ok(None) };
        let stored = serde_json::from_str::<Self>(&json).ok().filter(|stored| stored.format == FORMAT);
        let mut stored = stored
            .ok_or_else(|| WorkerError::Internal(format!("The verification of {sink} is from a newer release")))?;
        stored.report.list_bytes = [json_bytes(&stored.report.differences), json_bytes(&stored.report.notes)];
        Ok(Some(stored))
    }

    pub async fn store(&self, storage: &dyn Storage, sink: &str) -> Result<()> {
        let json = serde_json::to_string(self).map_err(|error| WorkerError::Internal(error.to_string()))?;
        storage.set_verification(sink, Some(json)).await
    }
}
