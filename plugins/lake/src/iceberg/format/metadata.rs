//! The parts of a table's metadata that the sink reads.

use std::collections::BTreeMap;

use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::partitions::SpecJson;
use crate::iceberg::Properties;

pub const MAIN: &str = "main";

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    #[serde(default)]
    pub manifest_list: String,
    #[serde(default)]
    pub summary: Properties,
    pub schema_id: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    pub last_column_id: i32,
    pub current_schema_id: i32,
    pub schemas: Vec<Json>,
    pub default_spec_id: i32,
    pub partition_specs: Vec<SpecJson>,
    #[serde(default)]
    pub properties: Properties,
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub refs: BTreeMap<String, Json>,
    current_snapshot_id: Option<i64>,
}

impl Metadata {
    /// Gives the id of the snapshot that a branch or a tag points to.
    pub fn target_of(&self, name: &str) -> Option<i64> {
        let current = self.current_snapshot_id.filter(|id| name == MAIN && *id != -1);
        self.refs.get(name).and_then(|reference| reference["snapshot-id"].as_i64()).or(current)
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| snapshot.snapshot_id == id)
    }

    /// A branch that does not exist yet starts from the main one.
    pub fn head(&self, branch: &str) -> Option<&Snapshot> {
        self.snapshot(self.target_of(branch).or_else(|| self.target_of(MAIN))?)
    }

    pub fn history(&self, branch: &str) -> impl Iterator<Item = &Snapshot> {
        let parents = std::iter::successors(self.head(branch), |child| self.snapshot(child.parent_snapshot_id?));
        parents.take(self.snapshots.len())
    }
}
