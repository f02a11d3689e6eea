//! One round of the leader's work: it fences producers, assigns connectors and tasks, and cleans up statuses.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferrule_config::Result;
use ferrule_control::Services;
use ferrule_model::plugin::PluginKind;
use ferrule_store::TargetState;
use ferrule_task::{State, TRANSACTION_TIMEOUT};
use ferrule_topics::{Client, Role, TopicsError};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::assignments::{Demand, next_assignments};
use super::writer::LeaderWriter;
use crate::group::committer_id;
use crate::log::ClusterLog;
use crate::record::LogRecord;
use crate::state::configs::{ConfigRecords, ConnectorEntry};
use crate::state::ferrule_topic::FerruleKey;
use crate::state::members::{Assignment, MemberInfo};
use crate::state::statuses::{status_tombstone, topic_tombstone, unassigned_record};
use crate::state::{ClusterState, Section};

/// Each fence needs a client of its own, with several threads.
const CONCURRENT_FENCES: usize = 32;

pub struct Rebalancer<'a> {
    /// The members that the group had at the start of this round.
    pub members: BTreeSet<String>,
    services: &'a Services,
    log: &'a ClusterLog,
    writer: &'a LeaderWriter,
    /// The members that have left and are fenced, each with the time when that was noticed.
    departed: HashMap<String, Instant>,
}

#[derive(Default)]
struct Fencing {
    newly_departed: Vec<String>,
    /// The old tasks of these connectors have all stopped, and their new ones wait for this round.
    reconfigured: Vec<ConnectorEntry>,
    /// The producers of both.
    producers: Vec<StaleProducer>,
}

struct StaleProducer {
    transactional_id: String,
    /// A task's producer is fenced with the client settings of its connector.
    connector: Option<ConnectorEntry>,
}

impl<'a> Rebalancer<'a> {
    pub fn new(services: &'a Services, writer: &'a LeaderWriter) -> Self {
        Self { members: BTreeSet::new(), services, log: &writer.log, writer, departed: HashMap::new() }
    }

    /// The next time at which the work of a member that has left is no longer kept for it.
    pub fn next_delay_end(&self) -> Option<Instant> {
        self.departed.values().min().map(|since| *since + self.log.config.rebalance_delay)
    }

    pub async fn rebalance(&mut self) -> Result<()> {
        let log = self.log;
        let now = Instant::now();
        self.departed.retain(|member, _| {
            !self.members.contains(member) && log.state.lock().members.assignments.contains_key(member)
        });
        let Fencing { newly_departed, reconfigured, producers } = self.fencing_needed(&log.state.lock());
        let fences = Vec::from_iter(producers.into_iter().map(|producer| self.fence(producer)));
        stream::iter(fences).buffer_unordered(CONCURRENT_FENCES).try_collect::<()>().await?;
        self.departed.extend(newly_departed.into_iter().map(|member| (member, now)));
        log.catch_up(&[Section::Statuses]).await?;
        let decide = |state: &ClusterState, records: &mut Vec<LogRecord>| {
            self.assign(state, records);
            for ConnectorEntry { stored, tasks, .. } in &reconfigured {
                if state.configs.connectors.get(&stored.name).is_some_and(|now| now.tasks.version == tasks.version) {
                    records.push(ConfigRecords(&log.config).fencing(&stored.name, tasks.configs.len()));
                }
            }
            self.clean_up_statuses(state, records);
            Ok(())
        };
        self.writer.write(decide).await
    }

    /// With exactly-once, a source's new tasks wait until the producers of its previous tasks are fenced.
    fn awaits_fencing(&self, state: &ClusterState, connector: &ConnectorEntry) -> bool {
        let last_fencing = state.configs.last_fencing.get(&connector.stored.name);
        self.log.config.exactly_once
            && connector.has_current_tasks()
            && last_fencing.is_none_or(|fencing| fencing.offset < connector.tasks.version)
            && state.members.kind_of(&connector.stored) == Some(PluginKind::Source)
    }

    fn fencing_needed(&self, state: &ClusterState) -> Fencing {
        let config = &self.log.config;
        let task_producer = |name: &str, task, connector: Option<&ConnectorEntry>| StaleProducer {
            transactional_id: config.task_transactional_id(name, task),
            connector: connector.cloned(),
        };
        let mut fencing = Fencing::default();
        for (member, (_, assignment)) in &state.members.assignments {
            if self.members.contains(member) || self.departed.contains_key(member) {
                continue;
            }
            tracing::info!("the worker {} has left", assignment.worker_id);
            fencing.newly_departed.push(member.clone());
            fencing.producers.push(StaleProducer { transactional_id: committer_id(config, member), connector: None });
            if !config.exactly_once {
                continue;
            }
            for unit in assignment.owned() {
                let Some(task) = unit.task else { continue };
                let connector = state.configs.connectors.get(&unit.connector);
                if connector.and_then(|connector| state.members.kind_of(&connector.stored)) != Some(PluginKind::Sink) {
                    fencing.producers.push(task_producer(&unit.connector, task, connector));
                }
            }
        }
        for (name, connector) in &state.configs.connectors {
            if !self.awaits_fencing(state, connector) || state.members.may_run_tasks_of(name) {
                continue;
            }
            let old_count = state.configs.last_fencing.get(name).map_or(0, |fencing| fencing.task_count);
            // A single task fences its single predecessor itself.
            if old_count != 1 || connector.tasks.configs.len() != 1 {
                fencing.producers.extend((0..old_count).map(|task| task_producer(name, task, Some(connector))));
            }
            fencing.reconfigured.push(connector.clone());
        }
        fencing
    }

    async fn fence(&self, StaleProducer { transactional_id, connector }: StaleProducer) -> Result<(), TopicsError> {
        let config = &self.services.config;
        let client = match &connector {
            Some(connector) => {
                let resolved = self.services.resolve(connector.settings()).await.unwrap_or_default();
                Client { role: Role::Producer, ..config.client(Role::Admin, "ferrule-fencer", &resolved.settings) }
            }
            None => config.internal_client(Role::Producer, "ferrule-fencer"),
        };
        let belongs_to_task = !transactional_id.starts_with(&self.log.config.leader_transactional_id());
        match self.log.kafka.transactional(client, transactional_id, TRANSACTION_TIMEOUT).await {
            Ok(_) => Ok(()),
            // One connector must not stop all. The task's next producer fences the old one, or fails likewise.
            Err(TopicsError::Invalid(reason)) if belongs_to_task => {
                tracing::warn!("cannot fence a task: {reason}");
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    fn assign(&self, state: &ClusterState, records: &mut Vec<LogRecord>) {
        let config = &self.log.config;
        let members = &state.members;
        let (live, left): (Vec<_>, Vec<_>) =
            members.info.iter().partition(|(member, _)| self.members.contains(*member));
        for (member, _) in left {
            records.push(FerruleKey::MemberInfo { member: member.clone() }.tombstone(config));
        }

        // The work of a member that has left is kept for it until the delay ends, or until its worker is back.
        let mut reserved = BTreeSet::new();
        for (member, (_, assignment)) in &members.assignments {
            if live.iter().any(|(other, _)| *other == member) {
                continue;
            }
            let is_back = live.iter().any(|(_, info)| info.worker_id == assignment.worker_id);
            match self.departed.get(member) {
                Some(since) if is_back || since.elapsed() >= config.rebalance_delay => {
                    records.push(FerruleKey::Assignment { member: member.clone() }.tombstone(config));
                }
                _ => reserved.extend(assignment.owned().cloned()),
            }
        }

        let current = Vec::from_iter(live.iter().map(|(member, info)| match members.assignments.get(*member) {
            Some((offset, assignment)) if info.applied_offset >= *offset => {
                Assignment { revoked: BTreeSet::new(), ..assignment.clone() }
            }
            Some((_, assignment)) => assignment.clone(),
            None => Assignment { worker_id: info.worker_id.clone(), ..Default::default() },
        }));
        let demands = self.demands(state, &Vec::from_iter(live.iter().map(|(_, info)| *info)));
        for ((member, _), next) in live.iter().zip(next_assignments(&current, &reserved, &demands)) {
            if members.assignment(member) != Some(&next) {
                records.push(FerruleKey::Assignment { member: (*member).clone() }.record(config, &next));
            }
        }
    }

    fn demands(&self, state: &ClusterState, workers: &[&MemberInfo]) -> Vec<Demand> {
        // Most workers have the same plugins, so each such group is checked only once for a connector.
        let mut by_plugins = BTreeMap::<_, Vec<usize>>::new();
        for (index, worker) in workers.iter().enumerate() {
            by_plugins.entry(&worker.plugins).or_default().push(index);
        }
        let demand = |(name, connector): (&String, &ConnectorEntry)| {
            let runs_tasks = connector.has_current_tasks()
                && connector.stored.target != TargetState::Stopped
                && !self.awaits_fencing(state, connector);
            let settings = connector.settings();
            let eligible = by_plugins.values().filter(|group| workers[group[0]].can_run(&settings));
            Demand {
                name: name.clone(),
                tasks: if runs_tasks { connector.tasks.configs.len() } else { 0 },
                version: connector.tasks.version,
                eligible: eligible.flatten().copied().collect(),
            }
        };
        state.configs.connectors.iter().map(demand).collect()
    }

    /// Corrects the statuses of what no worker has, for other programs that read the status topic.
    fn clean_up_statuses(&self, state: &ClusterState, records: &mut Vec<LogRecord>) {
        let config = &self.log.config;
        let connectors = &state.configs.connectors;
        for (key @ (name, task), last) in &state.statuses.reported {
            if state.members.owner(name, *task).is_some() {
                continue;
            }
            let task_count = connectors.get(name).map(|connector| connector.tasks.configs.len());
            let exists = task_count.is_some_and(|count| task.is_none_or(|task| task < count));
            if !exists {
                records.push(status_tombstone(config, key));
            } else if last.state != State::Unassigned {
                records.push(unassigned_record(config, key, last));
            }
        }
        if self.services.config.topic_tracking_reset {
            for (name, topic) in &state.statuses.topics {
                if !connectors.contains_key(name) && state.members.owners_of(name).next().is_none() {
                    records.push(topic_tombstone(config, name, topic));
                }
            }
        }
    }
}
