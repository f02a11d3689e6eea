//! What the leader does unasked: fences those who are gone, assigns the work, and tidies the statuses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::plugin::PluginKind;
use ferrule_store::TargetState;
use ferrule_topics::{Client, Role, TopicsError};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::configs::{ConfigRecords, Configured};
use super::control::Assignment;
use super::lease::{TRANSACTION_TIMEOUT, committer_id};
use super::mirror::Mirror;
use super::own::OwnKey;
use super::plan::{Wanted, plan};
use super::statuses::{Reported, status_entry, topic_entry};
use super::{Cluster, Entry, Lease, Part, Term};
use crate::task::sleep_until;
use crate::{Result, State, Worker, WorkerError};

/// Each has a client of its own, with several threads.
const CONCURRENT_FENCES: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

struct Leader<'a> {
    cluster: &'a Cluster,
    worker: &'a Arc<Worker>,
    members: BTreeSet<String>,
    /// Members that have left and are fenced, with when that was noticed.
    gone: HashMap<String, Instant>,
}

/// A transactional id, with the connector whose settings reach it.
type Fence = (String, Option<Configured>);

impl Cluster {
    /// Returns only if Kafka refuses for good.
    pub(super) async fn lead_when_chosen(&self, worker: &Arc<Worker>, lease: &Lease) -> TopicsError {
        let mut roster = self.roster.subscribe();
        loop {
            let _ = roster.wait_for(|roster| roster.leader.as_ref() == Some(&lease.member)).await;
            let ended = tokio::select! {
                ended = self.lead(worker, lease) => ended,
                _ = roster.wait_for(|roster| roster.leader.as_ref() != Some(&lease.member)) => Ok(()),
            };
            self.term.lock().take().inspect(|term| term.broken.cancel());
            match ended {
                Err(WorkerError::Invalid(refusal)) => return TopicsError::Invalid(refusal),
                Err(error) => tracing::warn!("leading is interrupted: {error}"),
                Ok(()) => continue,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn lead(&self, worker: &Arc<Worker>, lease: &Lease) -> Result<()> {
        let mut client = worker.config.internal_client(Role::Producer, "ferrule-leader");
        // The assignment of a worker with thousands of tasks fits a topic's usual limit only when compressed.
        client.settings.extend(
            [("compression.type", "gzip"), ("max.request.size", "48000000")].map(|(k, v)| (k.into(), v.into())),
        );
        let producer = self.kafka.transactional(client, self.config.leader_id(), TRANSACTION_TIMEOUT).await?;

        // Earlier leaders are fenced now. A roster from before that might lack a member whom they have given work.
        let (fenced_at, mut roster, mut changed) = (Instant::now(), self.roster.subscribe(), self.changed.subscribe());
        lease.look_again.notify_one();
        self.catch_up(&[Part::Configs, Part::Control]).await?;
        let _ = roster
            .wait_for(|roster| roster.asked >= Some(fenced_at) && roster.leader.as_ref() == Some(&lease.member))
            .await;
        let term = Arc::new(Term { producer: producer.into(), broken: Default::default() });
        *self.term.lock() = Some(term.clone());
        tracing::info!("this worker leads the cluster");

        let mut leader = Leader { cluster: self, worker, members: BTreeSet::new(), gone: HashMap::new() };
        loop {
            leader.members.clone_from(&roster.borrow().members);
            changed.mark_unchanged();
            leader.pass().await?;
            let delay_ends = leader.gone.values().min().map(|since| *since + self.config.rebalance_delay);
            tokio::select! {
                _ = changed.changed() => {}
                _ = roster.wait_for(|roster| roster.members != leader.members) => {}
                () = sleep_until(delay_ends) => {}
                () = term.broken.cancelled() => return Ok(()),
            }
        }
    }
}

impl Leader<'_> {
    async fn pass(&mut self) -> Result<()> {
        let (cluster, now) = (self.cluster, Instant::now());
        self.gone.retain(|member, _| {
            !self.members.contains(member) && cluster.mirror.lock().control.assignments.contains_key(member)
        });
        let (departed, renewed, fences) = self.whom_to_fence(&cluster.mirror.lock());
        let fencing = Vec::from_iter(fences.into_iter().map(|fence| self.fence(fence)));
        stream::iter(fencing).buffer_unordered(CONCURRENT_FENCES).try_collect::<()>().await?;
        self.gone.extend(departed.into_iter().map(|member| (member, now)));
        cluster.catch_up(&[Part::Statuses]).await?;
        let decide = |mirror: &Mirror| {
            let mut entries = self.assignments(mirror);
            let is_unchanged = |old: &&Configured| {
                mirror
                    .configs
                    .connectors
                    .get(&old.stored.name)
                    .is_some_and(|now| now.tasks.version == old.tasks.version)
            };
            let fenced = renewed.iter().filter(is_unchanged);
            entries.extend(
                fenced.map(|one| ConfigRecords(&cluster.config).fencing(&one.stored.name, one.tasks.configs.len())),
            );
            entries.extend(self.tidying(mirror));
            Ok((entries, ()))
        };
        cluster.write_as_leader(decide).await
    }

    /// With exactly-once, a source's new tasks wait until the producers of its last set are fenced.
    fn awaits_fencing(&self, mirror: &Mirror, connector: &Configured) -> bool {
        self.cluster.config.exactly_once
            && connector.has_current_tasks()
            && mirror
                .configs
                .fenced
                .get(&connector.stored.name)
                .is_none_or(|(offset, _)| *offset < connector.tasks.version)
            && mirror.control.kind_of(&connector.stored) == Some(PluginKind::Source)
    }

    /// The members that have newly left, the connectors whose old tasks have all stopped, and the producers of both.
    fn whom_to_fence(&self, mirror: &Mirror) -> (Vec<String>, Vec<Configured>, Vec<Fence>) {
        let (config, mut departed, mut renewed, mut fences) =
            (&self.cluster.config, Vec::new(), Vec::new(), Vec::new());
        for (member, (_, assignment)) in &mirror.control.assignments {
            if self.members.contains(member) || self.gone.contains_key(member) {
                continue;
            }
            tracing::info!("the worker {} has left", assignment.worker_id);
            departed.push(member.clone());
            fences.push((committer_id(config, member), None));
            for (name, task) in
                assignment.held().filter(|_| config.exactly_once).filter_map(|unit| Some((&unit.connector, unit.task?)))
            {
                let connector = mirror.configs.connectors.get(name);
                if connector.and_then(|connector| mirror.control.kind_of(&connector.stored)) != Some(PluginKind::Sink) {
                    fences.push((config.task_id(name, task), connector.cloned()));
                }
            }
        }
        for (name, connector) in &mirror.configs.connectors {
            if self.awaits_fencing(mirror, connector) && !mirror.control.holds_tasks_of(name) {
                // A single task fences its one forerunner itself.
                let old = mirror.configs.fenced.get(name).map_or(0, |(_, count)| *count);
                let old = if old == 1 && connector.tasks.configs.len() == 1 { 0 } else { old };
                fences.extend((0..old).map(|task| (config.task_id(name, task), Some(connector.clone()))));
                renewed.push(connector.clone());
            }
        }
        (departed, renewed, fences)
    }

    async fn fence(&self, (id, connector): Fence) -> Result<(), TopicsError> {
        let config = &self.worker.config;
        let client = match &connector {
            Some(connector) => {
                let resolved = self.worker.resolve(connector.settings()).await.unwrap_or_default();
                Client { role: Role::Producer, ..config.client(Role::Admin, "ferrule-fencer", &resolved.settings) }
            }
            None => config.internal_client(Role::Producer, "ferrule-fencer"),
        };
        let is_a_tasks = !id.starts_with(&self.cluster.config.leader_id());
        match self.cluster.kafka.transactional(client, id, TRANSACTION_TIMEOUT).await {
            // The task's next producer fences it too, or fails for the same reason, and one connector must not stop all.
            Err(TopicsError::Invalid(reason)) if is_a_tasks => tracing::warn!("cannot fence a task: {reason}"),
            fenced => drop(fenced?),
        }
        Ok(())
    }

    fn assignments(&self, mirror: &Mirror) -> Vec<Entry> {
        let (config, control, mut entries) = (&self.cluster.config, &mirror.control, Vec::new());
        let (live, left): (Vec<_>, Vec<_>) =
            control.profiles.iter().partition(|(member, _)| self.members.contains(*member));
        entries
            .extend(left.into_iter().map(|(member, _)| OwnKey::Profile { member: member.clone() }.tombstone(config)));

        let mut absent = BTreeSet::new();
        for (member, (_, assignment)) in
            control.assignments.iter().filter(|(member, _)| live.iter().all(|(other, _)| other != member))
        {
            let is_back = live.iter().any(|(_, profile)| profile.worker_id == assignment.worker_id);
            match self.gone.get(member) {
                Some(since) if is_back || since.elapsed() >= config.rebalance_delay => {
                    entries.push(OwnKey::Assignment { member: member.clone() }.tombstone(config));
                }
                _ => absent.extend(assignment.held().cloned()),
            }
        }

        let current = Vec::from_iter(live.iter().map(|(member, profile)| match control.assignments.get(*member) {
            Some((offset, own)) if profile.followed >= *offset => {
                Assignment { releasing: BTreeSet::new(), ..own.clone() }
            }
            Some((_, own)) => own.clone(),
            None => Assignment { worker_id: profile.worker_id.clone(), ..Default::default() },
        }));
        // Workers mostly have the same plugins, and are then asked once.
        let mut alike = BTreeMap::<_, Vec<usize>>::new();
        live.iter().enumerate().for_each(|(at, (_, profile))| alike.entry(&profile.plugins).or_default().push(at));
        let wanted = Vec::from_iter(mirror.configs.connectors.iter().map(|(name, connector)| {
            let runs = connector.has_current_tasks()
                && connector.stored.target != TargetState::Stopped
                && !self.awaits_fencing(mirror, connector);
            let settings = connector.settings();
            let able =
                alike.values().filter(|places| live[places[0]].1.can_run(&settings)).flatten().copied().collect();
            Wanted {
                name: name.clone(),
                tasks: if runs { connector.tasks.configs.len() } else { 0 },
                version: connector.tasks.version,
                able,
            }
        }));
        for ((member, _), next) in live.iter().zip(plan(&current, &absent, &wanted)) {
            if control.assignments.get(*member).is_none_or(|(_, old)| *old != next) {
                entries.push(OwnKey::Assignment { member: (*member).clone() }.entry(config, &next));
            }
        }
        entries
    }

    /// Mends the statuses of what no worker has, for those who read the topic.
    fn tidying(&self, mirror: &Mirror) -> Vec<Entry> {
        let (config, connectors, mut entries) = (&self.cluster.config, &mirror.configs.connectors, Vec::new());
        for (subject @ (name, task), last) in
            mirror.statuses.reported.iter().filter(|((name, task), _)| mirror.control.holder(name, *task).is_none())
        {
            if connectors
                .get(name)
                .is_none_or(|connector| task.is_some_and(|task| task >= connector.tasks.configs.len()))
            {
                entries.push(status_entry(config, subject));
            } else if last.state != State::Unassigned {
                entries.push(status_entry(config, subject).with(&Reported {
                    state: State::Unassigned,
                    trace: None,
                    ..last.clone()
                }));
            }
        }
        let is_deleted =
            |name: &str| !connectors.contains_key(name) && mirror.control.holders_of(name).next().is_none();
        let unused = mirror
            .statuses
            .topics
            .iter()
            .filter(|(name, _)| self.worker.config.topic_tracking_reset && is_deleted(name));
        entries.extend(unused.map(|(name, topic)| topic_entry(config, name, topic, None)));
        entries
    }
}
