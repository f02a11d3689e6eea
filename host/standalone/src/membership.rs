//! A standalone worker is its own only member. It trusts no signature, and forwards nothing.

use async_trait::async_trait;
use ferrule_config::{Caller, Result, WorkerError};
use ferrule_control::{
    BodyCheck, ClusterReport, GroupSummary, Membership, PeerRequest, PeerResponse, TaskCall, TaskCallHandler,
};
use reqwest::Method;
use serde_json::Value;

use crate::control_plane::Standalone;

fn no_cluster() -> WorkerError {
    WorkerError::NotFound("This worker is standalone. group.id makes a cluster".into())
}

#[async_trait]
impl Membership for Standalone {
    fn mode(&self) -> &'static str {
        "standalone"
    }

    fn health_problem(&self) -> Option<String> {
        None
    }

    fn isolation(&self) -> Option<String> {
        None
    }

    fn group_summary(&self) -> Option<GroupSummary> {
        None
    }

    fn cluster_report(&self) -> Result<ClusterReport> {
        Err(no_cluster())
    }

    async fn await_connectors_known(&self) -> Result<()> {
        Ok(())
    }

    async fn refresh(&self) {}

    fn members(&self) -> Vec<String> {
        vec![self.registry.services.worker_id.clone()]
    }

    fn task_owners(&self, _connector: &str) -> Vec<String> {
        self.members()
    }

    fn is_this_worker(&self, _member: &str) -> bool {
        true
    }

    async fn require_connector_here(&self, _connector: &str) -> Result<()> {
        Ok(())
    }

    async fn forward(&self, _member: &str, _request: PeerRequest) -> Result<PeerResponse> {
        Err(no_cluster())
    }

    fn verify(&self, _signature: &str, _method: &Method, _path: &str) -> Option<(Caller, BodyCheck)> {
        None
    }

    async fn call(&self, _member: &str, call: TaskCall, local: &dyn TaskCallHandler) -> Result<Value> {
        local.handle(call).await
    }

    async fn answer_call(&self, _body: &[u8], _local: &dyn TaskCallHandler) -> Result<Vec<u8>> {
        Err(no_cluster())
    }
}
