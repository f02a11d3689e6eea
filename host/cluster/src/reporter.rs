//! Keeps the topics up to date about this worker: its statuses, the topics that it uses, and its member record.

use std::time::Duration;

use ferrule_topics::TopicsError;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::group::Session;
use crate::record::LogRecord;
use crate::runners::Runners;
use crate::state::Section;
use crate::state::ferrule_topic::FerruleKey;
use crate::state::statuses::{StatusRecord, status_tombstone, topic_record, unassigned_record};

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Reporter<'a> {
    cluster: &'a Cluster,
    runners: &'a Runners,
    session: &'a Session,
    /// The offset of the last assignment whose revoked units are known to have stopped.
    applied_offset: i64,
}

impl<'a> Reporter<'a> {
    pub fn new(cluster: &'a Cluster, runners: &'a Runners, session: &'a Session) -> Self {
        Self { cluster, runners, session, applied_offset: -1 }
    }

    /// Returns only if Kafka refuses permanently.
    pub async fn run(mut self) -> TopicsError {
        let Cluster { services, log, signing_keys, .. } = self.cluster;
        // Without this wait, a task would go to another worker only because a file was still loading here.
        services.deployer.plugins.wait_for_files().await;
        let mut plugin_files = services.deployer.plugins.catalog.subscribe();
        let mut key_expiry = std::pin::pin!(sleep(log.config.key_lifetime));
        loop {
            match self.report().await {
                Err(refusal @ TopicsError::Invalid(_)) => return refusal,
                Err(error) => {
                    tracing::warn!("cannot report to the cluster yet: {error}");
                    sleep(RETRY_DELAY).await;
                }
                Ok(()) => tokio::select! {
                    () = log.report_due.notified() => {}
                    _ = plugin_files.changed() => {}
                    () = &mut key_expiry => {
                        signing_keys.rotate();
                        key_expiry.set(sleep(log.config.key_lifetime));
                    }
                },
            }
        }
    }

    async fn report(&mut self) -> Result<(), TopicsError> {
        let Cluster { log, unreported_topics, .. } = self.cluster;
        let member = &self.session.member;
        if let Some(offset) = self.completed_revocation().filter(|offset| *offset > self.applied_offset) {
            // A task that was killed may have left a checkpoint in the committer's queue.
            self.session.commit(Vec::new()).await?;
            self.applied_offset = offset;
        }
        let info = self.cluster.member_info(self.applied_offset);
        let mut records = self.changed_statuses();
        if log.state.lock().members.info.get(member) != Some(&info) {
            records.push(FerruleKey::MemberInfo { member: member.clone() }.record(&log.config, &info));
        }
        let topics = unreported_topics.lock().clone();
        for (connector, topic, task) in &topics {
            records.push(topic_record(&log.config, connector, topic, *task));
        }
        if !records.is_empty() {
            log.write(&records).await?;
            log.catch_up(&[Section::Statuses, Section::Control]).await?;
            unreported_topics.lock().retain(|topic| !topics.contains(topic));
        }
        Ok(())
    }

    /// Returns the offset of this worker's assignment, if that revokes units and they have all stopped.
    fn completed_revocation(&self) -> Option<i64> {
        let state = self.cluster.log.state.lock();
        let (offset, assignment) = state.members.assignments.get(&self.session.member)?;
        (!assignment.revoked.is_empty() && self.runners.are_within(&assignment.units)).then_some(*offset)
    }

    /// Compares with the topic and not with what was sent, so that a late write by an earlier owner is corrected.
    fn changed_statuses(&self) -> Vec<LogRecord> {
        let Cluster { services, log, .. } = self.cluster;
        let runners = self.runners.all();
        let state = log.state.lock();
        let mut records = Vec::new();
        for runner in runners.iter().filter(|runner| !runner.stop.is_cancelled()) {
            let key = (runner.unit.connector.clone(), runner.unit.task);
            let actual = StatusRecord::new(&runner.unit, &services.worker_id, runner.status());
            if state.statuses.reported.get(&key) != Some(&actual) {
                records.push(status_tombstone(&log.config, &key).with_value(&actual));
            }
        }
        records
    }
}

/// Marks all that this worker ran as unassigned. The last worker to leave has no leader to do that for it.
pub async fn report_leaving(Cluster { services, log, .. }: &Cluster) {
    let mut records = Vec::new();
    for (key, last) in &log.state.lock().statuses.reported {
        if last.worker_id == services.worker_id {
            records.push(unassigned_record(&log.config, key, last));
        }
    }
    let _ = log.write(&records).await;
}
