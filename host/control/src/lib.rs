//! The control plane's trait, and what its two implementations share.
//!
//! A control plane stores connectors and decides which tasks run on this worker. `ferrule-standalone` does that on the
//! local disk, and `ferrule-cluster` through Kafka.

mod calls;
mod changes;
mod connectors;
mod locks;
mod membership;
mod retry;
mod services;
mod storage;

use std::time::SystemTime;

use async_trait::async_trait;
use ferrule_config::{Result, WorkerError};
use ferrule_deploy::DeployHost;

pub use crate::calls::{CALLS_PATH, ReplayedRecord, TaskCall, TaskCallHandler, malformed_call};
pub use crate::changes::{Changes, ConfigChange, Edit, IfExists, Reloadable, Restart, Saved};
pub use crate::connectors::{
    ConnectorInfo, ConnectorStatus, ConnectorView, Connectors, MAX_CONNECTORS, MAX_TRACKED_TOPICS, already_exists,
    command_for, not_found, task_not_found, unknown_connector,
};
pub use crate::locks::{ConnectorLock, ConnectorLocks};
pub use crate::membership::{
    BodyCheck, ClusterReport, GroupSummary, Membership, PeerRequest, PeerResponse, SIGNATURE_HEADER, TaskName,
    WorkerPlugin, WorkerReport,
};
pub use crate::retry::{StartRetry, log_started, report_failure};
pub use crate::services::Services;
pub use crate::storage::{NO_PARTITION, SourcePositions, Storage, canonical_partition, partition_key};

#[async_trait]
pub trait ControlPlane: Connectors + Changes + Storage + Membership + DeployHost {
    /// Starts the stored connectors. A connector file is about to replace those named in `replaced`.
    async fn start(&self, kafka_cluster_id: String, replaced: &[String]) -> Result<(), String>;

    /// Returns only if the worker cannot continue, with the reason.
    async fn failure(&self) -> String;

    /// Gives every task time to store its offsets. `Services::stopping` has been cancelled by then.
    async fn shut_down(&self);

    /// Says where the worker keeps its data, for the log.
    fn describe(&self) -> String;
}

/// Runs a change to its end, even if the client that asked for it disconnects.
pub async fn run_detached<T: Send + 'static>(change: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(change).await.map_err(|error| WorkerError::Internal(error.to_string()))?
}

/// The milliseconds since 1970.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
