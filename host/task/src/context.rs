//! The state of one task that outlives its runs, shared by its loops and its handle.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrule_config::override_prefix;
use ferrule_deploy::Pipeline;
use ferrule_sandbox::Deliveries;
use ferrule_topics::{Client, NewTopic, Role, TopicsError};
use parking_lot::Mutex;
use tokio::sync::{RwLock, watch};

use crate::backoff::Backoff;
use crate::error::TaskError;
use crate::failpoints::FailPoint;
use crate::host::Environment;
use crate::monitor::{Monitor, Wait};
use crate::signals::SignalSender;
use crate::sink_handle::SinkHandle;
use crate::skips::Skips;
use crate::status::{Command, State, Status};

/// A plugin that is paused or held back is still called this often, so that its database does not drop the connection.
pub const KEEP_ALIVE: Duration = Duration::from_secs(3);
/// After a batch this large more records are likely to wait, so it pays to convert on one thread while the plugin runs
/// on another.
pub const OVERLAP_BYTES: usize = 256 << 10;
/// The worker's membership may be confirmed just after it has expired, so a task that waits for that looks again.
const OWNERSHIP_RECHECK: Duration = Duration::from_millis(50);

pub struct Context {
    pub id: usize,
    pub pipeline: Arc<Pipeline>,
    pub env: Environment,
    pub status: Mutex<Status>,
    pub command: watch::Sender<Command>,
    pub monitor: Arc<Monitor>,
    pub skips: Skips,
    /// A sink's handle lives as long as the run that made it.
    pub sink: Mutex<Weak<SinkHandle>>,
    /// A sink that fails on a record leaves its consumer here, for the supervisor to keep in the group.
    pub failed_consumer: Mutex<Option<Box<dyn ferrule_topics::Consumer>>>,
    /// What a sink's plugin has left for its next instance.
    pub restart_note: Mutex<Option<String>>,
    /// This leads to a source's latest run.
    pub signals: Mutex<Option<SignalSender>>,
    /// A read lock is held from writing a dead letter until its cause is stored.
    pub writing_dead_letters: RwLock<()>,
    pub deliveries: Deliveries,
    pub fail_point: FailPoint,
}

impl Context {
    pub fn new(env: Environment, pipeline: Arc<Pipeline>, id: usize, command: Command, status: Status) -> Self {
        Self {
            id,
            pipeline,
            env,
            status: Mutex::new(status),
            command: watch::Sender::new(command),
            monitor: Arc::default(),
            skips: Skips::default(),
            sink: Mutex::default(),
            failed_consumer: Mutex::default(),
            restart_note: Mutex::default(),
            signals: Mutex::default(),
            writing_dead_letters: RwLock::default(),
            deliveries: Deliveries::default(),
            fail_point: FailPoint::from_environment(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        *self.command.borrow() == Command::Stop
    }

    pub async fn stop_requested(&self) {
        // This cannot fail, since `self` holds the sender.
        let _ = self.command.subscribe().wait_for(|command| *command == Command::Stop).await;
    }

    /// Once the task is told to stop, only its handle sets its state.
    pub fn report(&self, state: State, trace: Option<String>) {
        let mut status = self.status.lock();
        if !self.is_stopping() {
            status.set(state, trace);
        }
        drop(status);
        self.env.host.status_changed();
    }

    /// Reports the state of a task that is following `command`.
    pub fn report_following(&self, command: Command) {
        self.report(if command == Command::Pause { State::Paused } else { State::Running }, None);
    }

    pub fn track_topics(&self, topics: &[String]) {
        if self.env.config.topic_tracking {
            self.env.host.topics_used(&self.pipeline.name, self.id, topics);
        }
    }

    /// Waits while the task may have moved to another worker, whose newer records this one's would overwrite. If it has
    /// moved, this never returns, and the cluster kills the task.
    pub async fn confirm_ownership(&self) {
        while self.env.host.may_have_moved() {
            tokio::time::sleep(OWNERSHIP_RECHECK).await;
        }
    }

    /// Sleeps before another attempt. If the task is told to stop meanwhile, its run ends with `cause`.
    pub async fn back_off(&self, wait: Wait, backoff: &mut Backoff, cause: String) -> Result<(), TaskError> {
        let delay = backoff.next_delay();
        let _waiting = self.monitor.retrying(wait, delay, &cause);
        match tokio::time::timeout(delay, self.stop_requested()).await {
            Ok(()) => Err(TaskError::Retriable(cause)),
            Err(_elapsed) => Ok(()),
        }
    }

    /// Retries for as long as Kafka is down. `purpose` goes into the client's id.
    pub async fn create_topic(&self, topic: NewTopic, purpose: &str) -> Result<(), TaskError> {
        let admin = self.client(Role::Admin, purpose);
        let mut backoff = Backoff::default();
        loop {
            match self.env.topics.create_topic(admin.clone(), topic.clone()).await {
                Err(TopicsError::Failed(cause)) => self.back_off(Wait::Retry, &mut backoff, cause).await?,
                result => return Ok(result?),
            }
        }
    }

    /// `purpose` goes into the client's id.
    pub fn client(&self, role: Role, purpose: &str) -> Client {
        let config = self.pipeline.config();
        let id = format!("connector-{purpose}-{}-{}", self.pipeline.name, self.id);
        let mut client = self.env.config.client(role, &id, config);
        client.last_error = self.monitor.last_error.clone();
        // A dead letter's producer must not pass for the task's own client.
        if purpose == role.name() {
            client.round_trips = self.monitor.round_trips.clone();
        }
        for key in client.review().ignored {
            // One warning for the connector is enough.
            if self.id == 0 && config.contains_key(&format!("{}{key}", override_prefix(role))) {
                tracing::warn!("the {} setting {key} has no effect", role.name());
            }
        }
        client
    }
}
