//! The formats of the cluster's topics, and their content in memory.

pub mod configs;
pub mod ferrule_topic;
pub mod members;
pub mod offsets;
mod plugin_state;
pub mod statuses;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_config::ConnectorConfig;
use ferrule_model::batch::Record;
use ferrule_store::{DeadLetterPartition, DeletedConnector, HandledLetters, History, Note, Revision};
use serde_json::Value;

use self::configs::{ConfigCommand, Configs};
use self::ferrule_topic::{FerruleKey, StoredHandledLetters, decode};
use self::members::Members;
use self::offsets::OffsetTable;
use self::plugin_state::PluginStates;
use self::statuses::Statuses;

/// A topic, or a partition of Ferrule's topic, that a reader can catch up on by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Configs,
    Offsets,
    Statuses,
    /// This partition has members, assignments, revisions and deleted configs.
    Control,
    /// This partition has plugin state, the causes of dead letters, and verifications.
    TaskData,
}

/// What the cluster's topics hold, as far as this worker has read them.
#[derive(Default)]
pub struct ClusterState {
    pub configs: Configs,
    pub statuses: Statuses,
    pub offsets: OffsetTable,
    pub members: Members,
    pub plugin_states: PluginStates,
    /// The keys are the connector, and then the revision's number.
    pub revisions: BTreeMap<String, BTreeMap<u64, Revision>>,
    /// The key is the connector and the time of its deletion.
    pub deleted_configs: BTreeMap<(String, i64), DeletedConnector>,
    pub dead_letters: BTreeMap<DeadLetterPartition, DeadLetterIndex>,
    /// Each sink has the JSON of its last verification.
    pub verifications: BTreeMap<String, String>,
    /// This is set once the records that were there at the start have been read.
    pub is_live: bool,
    pub unreadable_records: u64,
}

#[derive(Default)]
pub struct DeadLetterIndex {
    pub notes: BTreeMap<i64, Note>,
    pub handled: HandledLetters,
}

/// Returns null for a tombstone, and `None` for a value that is not JSON.
pub fn json_value(record: Record<'_>) -> Option<Value> {
    if record.value().is_null() { Some(Value::Null) } else { serde_json::from_slice(record.value().bytes).ok() }
}

fn insert_or_remove<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl ClusterState {
    /// Returns the current config, and the stored revisions.
    pub fn history(&self, name: &str) -> (Option<ConnectorConfig>, History) {
        let current = self.configs.connectors.get(name).map(|connector| connector.stored.config.clone());
        let revisions = self.revisions.get(name).into_iter().flat_map(BTreeMap::values).cloned().collect();
        (current, History(revisions))
    }

    /// Returns `None` if the record cannot be read.
    pub fn apply(
        &mut self,
        section: Section,
        record: Record<'_>,
        offset: i64,
        commands: &mut Vec<ConfigCommand>,
    ) -> Option<()> {
        let key = record.key().bytes;
        match section {
            Section::Configs => self.configs.apply(str::from_utf8(key).ok()?, &json_value(record)?, offset, commands),
            Section::Statuses => self.statuses.apply(str::from_utf8(key).ok()?, &json_value(record)?),
            Section::Offsets => self.offsets.apply(key, json_value(record)?, record.descriptor.timestamp),
            Section::Control | Section::TaskData => {
                let value = (!record.value().is_null()).then_some(record.value().bytes);
                self.apply_ferrule_record(serde_json::from_slice(key).ok()?, value, offset)
            }
        }
    }

    fn apply_ferrule_record(&mut self, key: FerruleKey, value: Option<&[u8]>, offset: i64) -> Option<()> {
        match key {
            FerruleKey::MemberInfo { member } => insert_or_remove(&mut self.members.info, member, decode(value).ok()?),
            FerruleKey::Assignment { member } => self.members.assign(member, decode(value).ok()?, offset),
            FerruleKey::Revision { connector, number } => {
                let revision = decode(value).ok()?;
                let revisions = self.revisions.entry(connector.clone()).or_default();
                insert_or_remove(revisions, number, revision);
                if revisions.is_empty() {
                    self.revisions.remove(&connector);
                }
            }
            FerruleKey::DeletedConfig { connector, time_ms } => {
                insert_or_remove(&mut self.deleted_configs, (connector, time_ms), decode(value).ok()?);
            }
            FerruleKey::State { connector, partition, key } => {
                let value = decode::<String>(value).ok()?.map(|text| BASE64_STANDARD.decode(text)).transpose().ok()?;
                self.plugin_states.set_entry(&connector, &partition, key, value);
            }
            FerruleKey::StateOffset { connector, partition } => {
                self.plugin_states.set_offset(&connector, &partition, decode(value).ok()?);
            }
            FerruleKey::DeadLetterNote { connector, topic, partition, offset } => {
                let index = self.dead_letters.entry(DeadLetterPartition { connector, topic, partition }).or_default();
                insert_or_remove(&mut index.notes, offset, decode(value).ok()?);
            }
            FerruleKey::Replayed { connector, topic, partition } => {
                let handled = decode::<StoredHandledLetters>(value).ok()?.map(Into::into).unwrap_or_default();
                let index = self.dead_letters.entry(DeadLetterPartition { connector, topic, partition }).or_default();
                index.handled = handled;
            }
            FerruleKey::Verification { connector } => {
                insert_or_remove(&mut self.verifications, connector, decode(value).ok()?);
            }
        }
        Some(())
    }

    /// The record's content is not logged, since it may be a secret.
    pub fn count_unreadable(&mut self, record: Record<'_>, offset: i64) {
        self.unreadable_records += 1;
        let topic = record.topic();
        let partition = record.descriptor.partition;
        tracing::warn!(
            "passed over the record at offset {offset} of {topic}-{partition}, which is not in the topic's format"
        );
    }
}
