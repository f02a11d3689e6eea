//! What tasks store: sources' offsets and state, the causes of dead letters, and sinks' verifications.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use ferrule_config::{Result, WorkerError};
use ferrule_model::config::Settings;
use ferrule_model::plugin::Position;
use ferrule_sandbox::PositionReader;
use ferrule_store::{DeadLetterPartition, HandledLetters, Note, PositionUpdate};
use ferrule_task::{OffsetReader, flat_json};
use serde_json::Value;

/// The key of a source offset that was set with no partition.
pub const NO_PARTITION: &str = "null";

#[async_trait]
pub trait Storage: Send + Sync {
    /// `config` has its placeholders filled in.
    fn source_positions(&self, connector: &str, config: &Settings) -> Box<dyn SourcePositions>;

    /// Returns the causes of the dead letters at these offsets.
    async fn dead_letter_notes(&self, dlq: &DeadLetterPartition, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>>;

    async fn handled_letters(&self, dlq: &DeadLetterPartition) -> Result<HandledLetters>;

    async fn set_handled_letters(&self, dlq: DeadLetterPartition, handled: HandledLetters) -> Result<()>;

    /// Returns the JSON of the sink's last verification.
    async fn verification(&self, sink: &str) -> Result<Option<String>>;

    /// `None` forgets it.
    async fn set_verification(&self, sink: &str, json: Option<String>) -> Result<()>;

    /// Whether the control plane keeps passwords or signing keys in this topic.
    fn keeps_secrets_in(&self, topic: &str) -> bool;
}

/// One source connector's offsets and plugin state, by partition.
#[async_trait]
pub trait SourcePositions: PositionReader + OffsetReader + Send + Sync {
    /// Unlike a task's read, this must give up during an outage.
    async fn position_for_request(&self, partition: &str) -> Result<Option<Position>> {
        self.position(partition).await.map_err(|error| WorkerError::Internal(error.message))
    }

    /// An offset of `None` forgets the partition. An offset that is moved keeps its state, which is then stale.
    async fn alter_offsets(&self, changes: BTreeMap<String, Option<String>>) -> Result<()>;

    /// Stores offsets together with their state, as a task would.
    async fn checkpoint(&self, updates: BTreeMap<String, PositionUpdate>) -> Result<()>;
}

/// Returns the text under which a source partition is stored. A partition may be null.
pub fn partition_key(partition: Value) -> Result<String, String> {
    if partition.is_null() { Ok(NO_PARTITION.into()) } else { flat_json::canonical(partition) }
}

/// Does the same for a partition that is JSON text already.
pub fn canonical_partition(partition: &str) -> Result<String, String> {
    if partition == NO_PARTITION { Ok(partition.into()) } else { flat_json::canonical_text(partition) }
}
