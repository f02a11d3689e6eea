//! This worker's connections to its cluster, which its tasks and its requests share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{ClusterConfig, Result, WorkerError};
use ferrule_control::{Services, WorkerPlugin, malformed_call};
use ferrule_deploy::DeployHost;
use ferrule_model::config::Settings;
use ferrule_sandbox::PositionReader;
use ferrule_topics::Kafka;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::group::Group;
use crate::leader::{self, LeaderCall, LeaderWriter};
use crate::log::{ClusterLog, REQUEST_TIMEOUT, with_request_timeout};
use crate::peers::Peers;
use crate::positions::ClusterPositions;
use crate::signature::SigningKeys;
use crate::state::Section;
use crate::state::members::MemberInfo;

const LEADER_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Cluster {
    pub services: Arc<Services>,
    pub log: Arc<ClusterLog>,
    pub group: Arc<Group>,
    pub peers: Peers,
    pub signing_keys: SigningKeys,
    pub leader_writer: Arc<LeaderWriter>,
    /// The status topic does not have these yet. Each is a connector, a topic, and the task that used it.
    pub unreported_topics: Mutex<BTreeSet<(String, String, usize)>>,
}

impl Cluster {
    pub fn new(services: Arc<Services>, config: ClusterConfig, kafka: Arc<Kafka>) -> Result<Self, String> {
        let log = Arc::new(ClusterLog::new(services.clone(), config, kafka));
        Ok(Self {
            group: Arc::default(),
            peers: Peers::new(log.clone(), &services.config.rest)?,
            signing_keys: SigningKeys::generate(),
            leader_writer: Arc::new(LeaderWriter::new(log.clone())),
            unreported_topics: Mutex::default(),
            services,
            log,
        })
    }

    /// What this worker says about itself.
    pub fn member_info(&self, applied_offset: i64) -> MemberInfo {
        let plugins = self.services.deployer.plugins.catalog.plugins().into_iter().map(|plugin| WorkerPlugin {
            class: plugin.class.clone(),
            kind: plugin.kind.name().into(),
            version: plugin.version.to_string(),
        });
        MemberInfo {
            worker_id: self.services.worker_id.clone(),
            url: self.services.url(),
            key: self.signing_keys.current(),
            plugins: plugins.collect(),
            applied_offset,
        }
    }

    pub fn source_positions(&self, connector: &str, config: &Settings) -> ClusterPositions {
        ClusterPositions::new(self.log.clone(), self.group.clone(), &self.services.config, connector, config)
    }

    /// Waits out a change of leader, and returns once this worker has read the write back.
    pub async fn ask_leader<T: DeserializeOwned>(&self, call: LeaderCall) -> Result<T> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let answer = loop {
            let answer = match self.group.leader() {
                Some(leader) if self.group.is_this_worker(&leader) => {
                    with_request_timeout(leader::answer_call(self.leader_writer.clone(), call.clone())).await
                }
                Some(leader) => with_request_timeout(self.peers.call(&leader, &call)).await,
                None => Err(WorkerError::Unavailable(
                    "This worker knows of no leader. Its log says what it waits for".into(),
                )),
            };
            match answer {
                Err(WorkerError::Unavailable(_)) if Instant::now() < deadline => {
                    tokio::time::sleep(LEADER_RETRY_DELAY).await;
                }
                answer => break answer?,
            }
        };
        with_request_timeout(self.log.catch_up(&[Section::Configs])).await?;
        serde_json::from_value(answer).map_err(malformed_call)
    }

    /// Fails with the member to ask, if this worker lacks plugins that another has.
    fn require(&self, has_plugins: impl Fn(&MemberInfo) -> bool) -> Result<()> {
        if has_plugins(&self.member_info(0)) {
            return Ok(());
        }
        let state = self.log.state.lock();
        match state.members.info.iter().find(|(member, info)| !self.group.is_this_worker(member) && has_plugins(info)) {
            Some((member, _)) => Err(WorkerError::Elsewhere(member.clone())),
            None => Ok(()),
        }
    }
}

impl DeployHost for Cluster {
    fn positions(&self, connector: &str, config: &Settings) -> Arc<dyn PositionReader> {
        Arc::new(self.source_positions(connector, config))
    }

    fn require_plugins_of(&self, config: &Settings) -> Result<()> {
        self.require(|member| member.can_run(config))
    }

    fn require_plugin(&self, name: &str) -> Result<()> {
        self.require(|member| member.has_plugin(name))
    }
}
