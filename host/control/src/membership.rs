//! The other workers, and requests to and from them. A standalone worker is the only member of its own group.

use async_trait::async_trait;
use ferrule_config::{Caller, Result};
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::calls::{TaskCall, TaskCallHandler};

/// A request from another worker has this header.
pub const SIGNATURE_HEADER: &str = "x-ferrule-signature";

/// Says whether a body is the one that was signed.
pub type BodyCheck = Box<dyn Fn(&[u8]) -> bool + Send>;

#[async_trait]
pub trait Membership: Send + Sync {
    /// Returns `standalone` or `cluster`, for operators to read.
    fn mode(&self) -> &'static str;

    /// Says why this worker cannot do its part, if it cannot.
    fn health_problem(&self) -> Option<String>;

    /// Says why this worker cannot know what runs in its cluster, if it cannot.
    fn isolation(&self) -> Option<String>;

    /// Returns `None` for a standalone worker.
    fn group_summary(&self) -> Option<GroupSummary>;

    fn cluster_report(&self) -> Result<ClusterReport>;

    /// Fails if this worker does not know yet which connectors there are.
    async fn await_connectors_known(&self) -> Result<()>;

    /// Reads the changes that other workers have made. During an outage it gives up soon.
    async fn refresh(&self);

    fn members(&self) -> Vec<String>;

    /// Returns the members that run tasks of the connector.
    fn task_owners(&self, connector: &str) -> Vec<String>;

    fn is_this_worker(&self, member: &str) -> bool;

    /// Fails with `WorkerError::Elsewhere` if the connector itself, not counting its tasks, runs on another worker.
    async fn require_connector_here(&self, connector: &str) -> Result<()>;

    /// Signs a request and sends it to another member.
    async fn forward(&self, member: &str, request: PeerRequest) -> Result<PeerResponse>;

    /// Checks the signature of another worker's request. The body need not be read before the signature is known to
    /// hold.
    fn verify(&self, signature: &str, method: &Method, path: &str) -> Option<(Caller, BodyCheck)>;

    /// Sends a call to a member. `local` answers it if that member is this worker.
    async fn call(&self, member: &str, call: TaskCall, local: &dyn TaskCallHandler) -> Result<Value>;

    /// Answers the body of another worker's request to `CALLS_PATH`.
    async fn answer_call(&self, body: &[u8], local: &dyn TaskCallHandler) -> Result<Vec<u8>>;
}

pub struct GroupSummary {
    /// This is 0 while the worker is not in its group.
    pub members: usize,
    pub is_leader: bool,
    /// How often this worker has seen the members change.
    pub rebalances: u64,
}

pub struct PeerRequest {
    pub method: Method,
    /// The path includes the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub caller: Caller,
}

pub struct PeerResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Workers)]
pub struct ClusterReport {
    pub workers: Vec<WorkerReport>,
    /// How many records of the cluster's topics were not in their topic's format.
    pub unreadable_records: u64,
}

#[derive(Serialize, ToSchema)]
pub struct WorkerReport {
    pub worker_id: String,
    pub url: String,
    pub leader: bool,
    /// Why the worker that answers cannot reach this one, if it cannot.
    pub unreachable: Option<String>,
    pub connectors: Vec<String>,
    pub tasks: Vec<TaskName>,
    pub plugins: Vec<WorkerPlugin>,
}

#[derive(Serialize, ToSchema)]
pub struct TaskName {
    pub connector: String,
    pub task: usize,
}

/// A plugin that a worker has.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[schema(as = Offered)]
pub struct WorkerPlugin {
    pub class: String,
    pub kind: String,
    pub version: String,
}
