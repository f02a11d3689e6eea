//! What a worker keeps on disk: connectors with their history, source offsets, plugin state, the causes of dead
//! letters, and embedded consumer groups.
//!
//! Every call returns only once what it wrote, and all that it read, would survive a power cut.

mod connectors;
mod dead_letters;
mod deleted_connectors;
mod engine;
mod groups;
mod handled_letters;
mod history;
mod identity;
mod positions;
mod table;
#[cfg(test)]
mod tests;
mod verifications;

use std::path::Path;

pub use connectors::{StoredConnector, TargetState};
pub use dead_letters::{Cause, DeadLetterPartition, NOTED_OFFSETS, Note};
pub use deleted_connectors::DeletedConnector;
pub use engine::sync_folder;
pub use groups::Group;
pub use handled_letters::{HandledLetters, Handling};
pub use history::{Author, History, HistoryChange, Revision, Via};
pub use positions::{MAX_CONNECTOR_BYTES, MAX_STATE_KEY_BYTES, MAX_STATE_VALUE_BYTES, PositionUpdate};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another worker is using {0}. Stop it, or give this one a data.dir of its own")]
    InUse(String),
    /// Nothing was written.
    #[error("{0}")]
    Refused(String),
    #[error("the data folder cannot be used: {0}")]
    Broken(String),
}

impl StoreError {
    fn broken(cause: impl ToString) -> Self {
        Self::Broken(cause.to_string())
    }
}

type Result<T> = std::result::Result<T, StoreError>;

/// A handle on the store's thread.
#[derive(Clone)]
pub struct Store {
    engine: engine::Engine,
}

impl Store {
    /// This call blocks. The folder stays locked until the last handle is dropped.
    pub fn open(data_dir: &Path) -> Result<Self> {
        Ok(Self { engine: engine::Engine::start(data_dir)? })
    }

    /// Resolves when a write or a sync has failed. Nothing can be stored after that, so the worker must stop.
    pub async fn failure(&self) -> StoreError {
        self.engine.failure().await
    }
}
