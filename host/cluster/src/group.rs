//! This worker's membership in the cluster's consumer group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrule_config::{ClusterConfig, Result, WorkerError};
use ferrule_task::sleep_until;
use ferrule_topics::{Member, TopicsError};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::committer::CommitRequest;
use crate::record::LogRecord;

/// The group is described this often while it rebalances, or cannot be described.
pub const UNSETTLED_INTERVAL: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Group {
    pub description: watch::Sender<GroupDescription>,
    /// This is set while the worker is a member.
    pub session: Mutex<Option<Arc<Session>>>,
    /// This counts the descriptions whose members differed from those of the one before.
    pub rebalances: AtomicU64,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct GroupDescription {
    pub members: BTreeSet<String>,
    /// The leader stays through a rebalance, unless it has left.
    pub leader: Option<String>,
    pub requested_at: Option<Instant>,
}

/// Lasts from joining the group until leaving it. All that the worker runs ends with its session.
pub struct Session {
    /// This is the consumer's client id. It starts with the time, so the oldest member gets the partition and keeps it.
    pub member: String,
    pub ended: CancellationToken,
    /// This asks for the group to be described at once.
    pub describe_now: Notify,
    /// From this time on, another worker may have been given this one's tasks.
    expiry: Mutex<Instant>,
    committer: mpsc::Sender<CommitRequest>,
}

/// The transactional id with which a member commits its tasks' offsets.
pub fn committer_id(config: &ClusterConfig, member: &str) -> String {
    format!("{}-{member}", config.leader_transactional_id())
}

pub fn has_left() -> TopicsError {
    TopicsError::Failed("the worker has left its cluster".into())
}

impl GroupDescription {
    pub fn is_led_by(&self, member: &str) -> bool {
        self.leader.as_deref() == Some(member)
    }
}

impl Session {
    pub fn new(member: String, committer: mpsc::Sender<CommitRequest>) -> Self {
        Self {
            member,
            ended: CancellationToken::new(),
            describe_now: Notify::new(),
            expiry: Mutex::new(Instant::now()),
            committer,
        }
    }

    /// This reads the clock, so a worker that wakes from a freeze knows before anything else has run.
    pub fn has_expired(&self) -> bool {
        Instant::now() >= *self.expiry.lock()
    }

    /// Writes all the records or none, after those of all earlier calls.
    pub async fn commit(&self, records: Vec<LogRecord>) -> Result<(), TopicsError> {
        let (done, outcome) = oneshot::channel();
        let _ = self.committer.send(CommitRequest { records, done }).await;
        outcome.await.unwrap_or_else(|_| Err(has_left()))
    }
}

impl Group {
    pub fn current_session(&self) -> Result<Arc<Session>> {
        let outside = || WorkerError::Unavailable("This worker is not in its cluster now. Its log says why".into());
        self.session.lock().clone().ok_or_else(outside)
    }

    pub fn is_member(&self) -> bool {
        self.session.lock().is_some()
    }

    pub fn is_this_worker(&self, member: &str) -> bool {
        self.session.lock().as_ref().is_some_and(|session| session.member == member)
    }

    pub fn leader(&self) -> Option<String> {
        self.description.borrow().leader.clone()
    }

    /// Keeps the description up to date and extends the session. Returns once the membership is refused or cannot be
    /// confirmed.
    pub async fn keep_confirming(&self, config: &ClusterConfig, session: &Session, consumer: &Member) -> TopicsError {
        // Both are `None` until the group first lists this worker.
        let mut member_id = None;
        let mut expiry = None;
        loop {
            let requested_at = Instant::now();
            let described = tokio::select! {
                biased;
                () = sleep_until(expiry) => {
                    let reason = "Kafka has not confirmed its membership within session.timeout.ms";
                    return TopicsError::Failed(reason.into());
                }
                described = consumer.describe() => described,
            };
            let mut interval = UNSETTLED_INTERVAL;
            match described {
                Err(refusal @ TopicsError::Invalid(_)) => return refusal,
                Err(error) => tracing::debug!("{error}"),
                Ok(members) => {
                    let this_worker = members.iter().find(|member| {
                        member.client_id == session.member
                            && member_id.as_ref().is_none_or(|id| *id == member.member_id)
                    });
                    match this_worker {
                        Some(member) => {
                            member_id = Some(member.member_id.clone());
                            expiry = Some(requested_at + config.session_timeout);
                            *session.expiry.lock() = requested_at + config.session_timeout;
                        }
                        None if member_id.is_some() => {
                            return TopicsError::Failed("the group has thrown it out".into());
                        }
                        None => {}
                    }
                    let owner =
                        members.iter().find(|member| member.has_partition).map(|member| member.client_id.clone());
                    if owner.is_some() && this_worker.is_some() {
                        interval = config.confirm_every;
                    }
                    let members = BTreeSet::from_iter(members.into_iter().map(|member| member.client_id));
                    self.description.send_modify(|description| {
                        self.rebalances.fetch_add((description.members != members).into(), Relaxed);
                        let leader = owner.or(description.leader.take()).filter(|leader| members.contains(leader));
                        *description = GroupDescription { members, leader, requested_at: Some(requested_at) };
                    });
                }
            }
            tokio::select! {
                rebalanced = consumer.rebalanced() => if let Err(refusal) = rebalanced { return refusal },
                () = session.describe_now.notified() => {}
                () = sleep(interval) => {}
            }
        }
    }
}
