//! The cluster's members, and requests between them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_config::{Caller, Result};
use ferrule_control::{
    BodyCheck, ClusterReport, GroupSummary, Membership, PeerRequest, PeerResponse, TaskCall, TaskCallHandler, TaskName,
    WorkerReport, malformed_call,
};
use reqwest::Method;
use serde_json::Value;

use super::ClusterControlPlane;
use crate::cluster::Cluster;
use crate::leader;
use crate::state::Section;
use crate::state::members::MemberInfo;

/// During an outage, requests are answered from what was last read.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

#[async_trait]
impl Membership for ClusterControlPlane {
    fn mode(&self) -> &'static str {
        "cluster"
    }

    fn health_problem(&self) -> Option<String> {
        let Cluster { log, group, peers, .. } = &*self.cluster;
        // A shorter outage may be that of a dead leader which the group has not dropped yet.
        if let Some(outage) = group.leader().and_then(|leader| peers.outage(&leader))
            && outage.since.elapsed() > log.config.session_timeout * 2
        {
            return Some(format!("Worker cannot reach its leader, so it can change nothing. {}.", outage.cause));
        }
        self.isolation()
    }

    fn isolation(&self) -> Option<String> {
        let Cluster { services, group, .. } = &*self.cluster;
        let is_isolated = services.ready.initialized() && !group.is_member();
        is_isolated.then(|| {
            "Worker cannot confirm that it is in its cluster, and runs no tasks. Check that it reaches Kafka.".into()
        })
    }

    fn group_summary(&self) -> Option<GroupSummary> {
        let group = &self.cluster.group;
        let is_leader = group.leader().is_some_and(|leader| group.is_this_worker(&leader));
        let members = group.description.borrow().members.len();
        Some(GroupSummary { members, is_leader, rebalances: group.rebalances.load(Relaxed) })
    }

    fn cluster_report(&self) -> Result<ClusterReport> {
        let Cluster { log, group, peers, .. } = &*self.cluster;
        let leader = group.leader();
        let state = log.state.lock();
        let report = |(member, info): (&String, &MemberInfo)| {
            let mut connectors = Vec::new();
            let mut tasks = Vec::new();
            for unit in state.members.assignment(member).into_iter().flat_map(|assignment| &assignment.units) {
                match unit.task {
                    None => connectors.push(unit.connector.clone()),
                    Some(task) => tasks.push(TaskName { connector: unit.connector.clone(), task }),
                }
            }
            WorkerReport {
                worker_id: info.worker_id.clone(),
                url: info.url.clone(),
                leader: leader.as_ref() == Some(member),
                unreachable: peers.outage(member).map(|outage| outage.cause),
                connectors,
                tasks,
                plugins: info.plugins.clone(),
            }
        };
        let workers = state.members.info.iter().map(report).collect();
        Ok(ClusterReport { workers, unreadable_records: state.unreadable_records })
    }

    async fn await_connectors_known(&self) -> Result<()> {
        self.cluster.services.await_ready().await
    }

    async fn refresh(&self) {
        let catch_up = self.cluster.log.catch_up(&[Section::Configs, Section::Control, Section::Statuses]);
        let _ = tokio::time::timeout(REFRESH_TIMEOUT, catch_up).await;
    }

    fn members(&self) -> Vec<String> {
        self.cluster.log.state.lock().members.info.keys().cloned().collect()
    }

    fn task_owners(&self, connector: &str) -> Vec<String> {
        let state = self.cluster.log.state.lock();
        let tasks = state.members.owners_of(connector).filter(|(unit, _)| unit.task.is_some());
        let owners = BTreeSet::from_iter(tasks.map(|(_, member)| member));
        owners.into_iter().cloned().collect()
    }

    fn is_this_worker(&self, member: &str) -> bool {
        self.cluster.group.is_this_worker(member)
    }

    async fn require_connector_here(&self, connector: &str) -> Result<()> {
        self.local_runner(connector, None).await?;
        Ok(())
    }

    async fn forward(&self, member: &str, request: PeerRequest) -> Result<PeerResponse> {
        self.cluster.peers.send(member, request).await
    }

    fn verify(&self, signature: &str, method: &Method, path: &str) -> Option<(Caller, BodyCheck)> {
        self.cluster.signing_keys.verify(signature, method, path)
    }

    async fn call(&self, member: &str, call: TaskCall, local: &dyn TaskCallHandler) -> Result<Value> {
        if self.is_this_worker(member) {
            local.handle(call).await
        } else {
            self.cluster.peers.call(member, &call).await
        }
    }

    async fn answer_call(&self, body: &[u8], local: &dyn TaskCallHandler) -> Result<Vec<u8>> {
        // The two kinds of call share one route, and no variant's name is in both.
        let answer = match rmp_serde::from_slice(body) {
            Ok(task_call) => local.handle(task_call).await,
            Err(_) => {
                let leader_call = rmp_serde::from_slice(body).map_err(malformed_call)?;
                leader::answer_call(self.cluster.leader_writer.clone(), leader_call).await
            }
        };
        rmp_serde::to_vec_named(&answer).map_err(malformed_call)
    }
}
