//! Keeps the topics saying what is true of this worker: its statuses, the topics in use, and its profile.

use std::time::Duration;

use ferrule_topics::TopicsError;
use tokio::time::sleep;

use super::control::{Offered, Profile};
use super::own::OwnKey;
use super::statuses::{Reported, status_entry, topic_entry};
use super::{Cluster, Entry, Lease, Part};
use crate::tracking::MAX_TRACKED;
use crate::{State, Worker};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Cluster {
    pub(super) fn profile(&self, worker: &Worker, followed: i64) -> Profile {
        let offered = |plugin: &std::sync::Arc<ferrule_sandbox::Plugin>| Offered {
            class: plugin.class.clone(),
            kind: plugin.kind.name().into(),
            version: plugin.version.to_string(),
        };
        let plugins = worker.catalog.plugins().iter().map(offered).collect();
        Profile { worker_id: worker.id.clone(), url: worker.url(), key: self.peers.key(), plugins, followed }
    }

    /// Returns only if Kafka refuses for good.
    pub(super) async fn keep_reporting(&self, worker: &Worker, lease: &Lease) -> TopicsError {
        // Or a task would go elsewhere only because a file was still loading here.
        worker.await_plugin_files().await;
        let (mut files, mut followed) = (worker.catalog.subscribe(), -1);
        let mut rotation = std::pin::pin!(sleep(self.config.key_lifetime));
        loop {
            match self.report(worker, lease, &mut followed).await {
                Err(refusal @ TopicsError::Invalid(_)) => return refusal,
                Err(error) => {
                    tracing::warn!("cannot report to the cluster yet: {error}");
                    sleep(RETRY_PAUSE).await;
                }
                Ok(()) => tokio::select! {
                    () = self.report_due.notified() => {}
                    _ = files.changed() => {}
                    () = &mut rotation => {
                        self.peers.rotate_key();
                        rotation.set(sleep(self.config.key_lifetime));
                    }
                },
            }
        }
    }

    async fn report(&self, worker: &Worker, lease: &Lease, followed: &mut i64) -> Result<(), TopicsError> {
        if let Some(offset) = self.newly_followed(lease).filter(|offset| offset > followed) {
            // A task that was killed may have left a checkpoint in the queue.
            lease.commit(Vec::new()).await?;
            *followed = offset;
        }
        let (profile, mut entries) = (self.profile(worker, *followed), self.outdated_statuses(worker));
        if self.mirror.lock().control.profiles.get(&lease.member) != Some(&profile) {
            entries.push(OwnKey::Profile { member: lease.member.clone() }.entry(&self.config, &profile));
        }
        let topics = self.new_topics.lock().clone();
        entries.extend(
            topics.iter().map(|(connector, topic, task)| topic_entry(&self.config, connector, topic, Some(*task))),
        );
        if !entries.is_empty() {
            self.write(&entries).await?;
            self.catch_up(&[Part::Statuses, Part::Control]).await?;
            self.new_topics.lock().retain(|topic| !topics.contains(topic));
        }
        Ok(())
    }

    /// The offset of the assignment, if the leader waits to hear that it is followed, and it is.
    fn newly_followed(&self, lease: &Lease) -> Option<i64> {
        let mirror = self.mirror.lock();
        let (offset, own) =
            mirror.control.assignments.get(&lease.member).filter(|(_, own)| !own.releasing.is_empty())?;
        self.runners.lock().keys().all(|unit| own.units.contains(unit)).then_some(*offset)
    }

    /// Compared with the topic and not with what was sent, so that a late write by an earlier owner is mended.
    fn outdated_statuses(&self, worker: &Worker) -> Vec<Entry> {
        let (runners, mirror) = (self.runners(), self.mirror.lock());
        let outdated = runners.iter().filter(|runner| !runner.stop.is_cancelled()).filter_map(|runner| {
            let subject = (runner.unit.connector.clone(), runner.unit.task);
            let actual = Reported::new(&runner.unit, &worker.id, runner.status());
            (mirror.statuses.reported.get(&subject) != Some(&actual))
                .then(|| status_entry(&self.config, &subject).with(&actual))
        });
        outdated.collect()
    }

    /// The last worker to leave has no leader to say so.
    pub(super) async fn report_parting(&self, worker: &Worker) {
        let mut entries = Vec::new();
        for (subject, last) in
            self.mirror.lock().statuses.reported.iter().filter(|(_, last)| last.worker_id == worker.id)
        {
            entries.push(status_entry(&self.config, subject).with(&Reported {
                state: State::Unassigned,
                trace: None,
                ..last.clone()
            }));
        }
        let _ = self.write(&entries).await;
    }

    pub(crate) fn track_topics(&self, connector: &str, task: usize, topics: &[String]) {
        let (mirror, mut new) = (self.mirror.lock(), self.new_topics.lock());
        for topic in topics.iter().take(MAX_TRACKED.saturating_sub(mirror.statuses.topics.len() + new.len())) {
            if !mirror.statuses.topics.contains(&(connector.into(), topic.clone()))
                && new.insert((connector.into(), topic.clone(), task))
            {
                self.report_due.notify_one();
            }
        }
    }
}
