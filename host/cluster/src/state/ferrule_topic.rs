//! The records of Ferrule's own topic. Keys and values are JSON, and each value names its format.

use ferrule_config::ClusterConfig;
use ferrule_store::HandledLetters;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::record::{LogRecord, to_json};

const FORMAT: u32 = 1;
/// Only the leader writes transactions to this partition, so no task's open transaction can hide an assignment.
pub const CONTROL_PARTITION: i32 = 0;
const TASK_DATA_PARTITION: i32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum FerruleKey {
    #[serde(rename = "profile")]
    MemberInfo {
        member: String,
    },
    Assignment {
        member: String,
    },
    Revision {
        connector: String,
        number: u64,
    },
    /// The last config of a deleted connector.
    #[serde(rename = "retired")]
    DeletedConfig {
        connector: String,
        time_ms: i64,
    },
    /// One entry of a source plugin's state.
    State {
        connector: String,
        partition: String,
        key: String,
    },
    /// The offset that a partition's state was stored with.
    StateOffset {
        connector: String,
        partition: String,
    },
    /// The cause of a dead letter that has no headers to say it.
    #[serde(rename = "note")]
    DeadLetterNote {
        connector: String,
        topic: String,
        partition: i32,
        offset: i64,
    },
    /// The dead letters that have been replayed or discarded.
    Replayed {
        connector: String,
        topic: String,
        partition: i32,
    },
    /// A sink's last verification.
    Verification {
        connector: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    record: T,
}

/// Ferrule 0.1 stored only an offset.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum StoredHandledLetters {
    ReplayedUpTo(i64),
    Marked(HandledLetters),
}

impl From<StoredHandledLetters> for HandledLetters {
    fn from(stored: StoredHandledLetters) -> Self {
        match stored {
            StoredHandledLetters::ReplayedUpTo(next_offset) => Self::replayed_up_to(next_offset),
            StoredHandledLetters::Marked(handled) => handled,
        }
    }
}

impl FerruleKey {
    pub fn tombstone(&self, config: &ClusterConfig) -> LogRecord {
        let partition = match self {
            Self::MemberInfo { .. } | Self::Assignment { .. } | Self::Revision { .. } | Self::DeletedConfig { .. } => {
                CONTROL_PARTITION
            }
            Self::State { .. }
            | Self::StateOffset { .. }
            | Self::DeadLetterNote { .. }
            | Self::Replayed { .. }
            | Self::Verification { .. } => TASK_DATA_PARTITION,
        };
        LogRecord { partition: Some(partition), ..LogRecord::tombstone(&config.own_topic.name, to_json(self)) }
    }

    pub fn record(&self, config: &ClusterConfig, record: &impl Serialize) -> LogRecord {
        self.tombstone(config).with_value(&Versioned { format: FORMAT, record })
    }
}

pub fn has_newer_format(value: &[u8]) -> bool {
    serde_json::from_slice::<Versioned<IgnoredAny>>(value).is_ok_and(|value| value.format > FORMAT)
}

/// Returns `None` for a tombstone.
pub fn decode<T: DeserializeOwned>(value: Option<&[u8]>) -> serde_json::Result<Option<T>> {
    value.map(|value| serde_json::from_slice::<Versioned<T>>(value).map(|value| value.record)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replayed_offset_of_0_1_is_read() {
        let stored: StoredHandledLetters = decode(Some(br#"{"format":1,"record":7}"#)).unwrap().unwrap();
        assert_eq!(HandledLetters::from(stored), HandledLetters::replayed_up_to(7));
    }
}
