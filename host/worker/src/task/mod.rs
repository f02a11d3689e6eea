//! One task: its handle, and the supervisor that starts it again after a setback.

mod chain;
pub mod checkpoints;
mod convert;
mod exactly_once;
mod failures;
mod keeper;
pub mod letters;
mod monitor;
mod rate;
mod revival;
mod sender;
pub mod side_input;
mod signals;
mod sink;
mod source;

use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_model::{Error, ErrorKind};
use ferrule_sandbox::{Fault, Instance, News};
use ferrule_store::Cause;
use ferrule_topics::{Client, NewTopic, Role, TopicsError};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::Instrument;

pub use self::chain::Chain;
pub use self::convert::Conversion;
pub use self::monitor::{Counter, Monitor, Wait};
pub use self::rate::RateLimit;
use self::revival::Revival;
pub use self::signals::Signal;
pub use self::sink::{Replay, SinkPort};
use crate::backoff::Backoff;

use crate::deployment::Deployment;
use crate::{State, Status, Worker};

/// How often a task that is paused or held back is called, so that its database does not drop it.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
/// A task that has run this long starts afresh with its restart limit and its back-off.
const PROVEN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Run,
    Pause,
    Stop,
}

pub struct Task {
    pub id: usize,
    pub deployment: Arc<Deployment>,
    /// As the plugin generated it.
    pub config: Settings,
    status: Mutex<Status>,
    control: watch::Sender<Control>,
    pub monitor: Arc<Monitor>,
    pub revival: Revival,
    /// Alive while a sink's instance runs.
    sink: Mutex<Weak<SinkPort>>,
    /// Of a source's latest instance.
    signals: Mutex<Option<(mpsc::Sender<Signal>, Arc<News>)>>,
    running: Mutex<Option<JoinHandle<()>>>,
}

/// Why a task's instance has ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// A new instance may fare better. There is no limit.
    Retry(String),
    /// A new instance is tried, up to the restart limit.
    Trap(String),
    Fail(String),
    /// A failure that an operator can skip.
    BadRecord(String, Box<Cause>),
}

impl Ending {
    pub fn into_trace(self) -> String {
        let (Self::Retry(trace) | Self::Trap(trace) | Self::Fail(trace) | Self::BadRecord(trace, _)) = self;
        trace
    }
}

/// For a write in a transaction. Once that is given up, a new instance goes on from what was committed.
fn interrupted(error: TopicsError) -> Ending {
    match error {
        TopicsError::Invalid(reason) => Ending::Fail(reason),
        passing => Ending::Retry(passing.to_string()),
    }
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Plugin(error) => error.into(),
            Fault::Trap(trace) => Self::Trap(trace),
            Fault::Breach(_) => Self::Fail(fault.to_string()),
        }
    }
}

impl From<Error> for Ending {
    fn from(Error { kind, message }: Error) -> Self {
        if kind == ErrorKind::Retriable { Self::Retry(message) } else { Self::Fail(message) }
    }
}

impl From<TopicsError> for Ending {
    fn from(error: TopicsError) -> Self {
        Self::Fail(error.to_string())
    }
}

/// Separates a retriable error, after which the same instance is called again, from what ends the instance.
fn retriable<T>(result: Result<T, Fault>) -> Result<Result<T, String>, Ending> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Plugin(Error { kind: ErrorKind::Retriable, message })) => Ok(Err(message)),
        Err(fault) => Err(fault.into()),
    }
}

impl Task {
    /// A new task in this one's place, which shows as restarting until it runs.
    pub fn successor(&self, worker: &Arc<Worker>, deployment: &Arc<Deployment>, control: Control) -> Arc<Self> {
        Self::spawn(worker, deployment, self.id, self.config.clone(), control, self.status())
    }

    /// `status` is shown until it runs.
    pub fn spawn(
        worker: &Arc<Worker>,
        deployment: &Arc<Deployment>,
        id: usize,
        config: Settings,
        control: Control,
        status: Status,
    ) -> Arc<Self> {
        let task = Arc::new(Self {
            id,
            deployment: deployment.clone(),
            config,
            status: Mutex::new(Status { version: Some(deployment.plugin.version.to_string()), ..status }),
            control: watch::Sender::new(control),
            monitor: Arc::default(),
            revival: Revival::default(),
            sink: Mutex::default(),
            signals: Mutex::default(),
            running: Mutex::default(),
        });
        let span = tracing::info_span!(parent: None, "task", connector = deployment.name, task = id);
        let context = Context { worker: worker.clone(), task: task.clone() };
        *task.running.lock() =
            Some(tokio::spawn(async move { context.monitor().timed(context.supervise()).await }.instrument(span)));
        task
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub fn sink(&self) -> Option<Arc<SinkPort>> {
        self.sink.lock().upgrade()
    }

    /// False if no source runs, or if too many signals wait for it.
    pub fn signal(&self, signal: Signal) -> bool {
        let Some((signals, news)) = self.signals.lock().clone() else { return false };
        let is_sent = signals.try_send(signal).is_ok();
        news.tell();
        is_sent
    }

    /// A stop is final.
    pub fn control(&self, control: Control) {
        self.control
            .send_if_modified(|current| *current != Control::Stop && std::mem::replace(current, control) != control);
    }

    pub fn mark_restarting(&self) {
        let mut status = self.status.lock();
        self.control(Control::Stop);
        status.state = State::Restarting;
    }

    /// Lets the task pass these records, and starts it again if it has failed on one.
    pub fn skip(&self, records: &[Cause]) {
        self.revival.skip(self.id as u32, records, || self.status.lock().set(State::Restarting, None));
    }

    /// Kills the task if it has not stopped by then. Nothing of it runs afterwards.
    pub async fn stop_before(&self, overdue: impl Future) {
        self.control(Control::Stop);
        let Some(mut running) = self.running.lock().take() else { return };
        let is_late = tokio::select! { _ = &mut running => false, _ = overdue => true };
        if is_late {
            let (connector, task) = (&self.deployment.name, self.id);
            tracing::warn!(
                connector,
                task,
                "killed, as it did not stop in time. Its unconfirmed records will come again"
            );
            running.abort();
            let _ = running.await;
        }
    }
}

/// What a task's loop works with.
#[derive(Clone)]
pub(crate) struct Context {
    worker: Arc<Worker>,
    task: Arc<Task>,
}

impl Context {
    fn deployment(&self) -> &Deployment {
        &self.task.deployment
    }

    /// Once a task is told to stop, its state is no longer its own to set.
    fn report(&self, state: State, trace: Option<String>) {
        let mut status = self.task.status.lock();
        if *self.task.control.borrow() != Control::Stop {
            status.set(state, trace);
        }
        self.worker.cluster().inspect(|cluster| cluster.report_due.notify_one());
    }

    fn monitor(&self) -> &Monitor {
        &self.task.monitor
    }

    async fn instantiate(&self) -> Result<Instance, Fault> {
        self.deployment().instantiate_for(&self.worker, self.monitor().usage.clone(), tracing::Span::current()).await
    }

    /// Returns once every side input is ready.
    async fn chain(&self) -> Result<Chain, Ending> {
        let (pipeline, monitor) = (self.deployment(), self.task.monitor.clone());
        let chain = Chain::start(&self.worker, pipeline, &pipeline.transforms, monitor, Some(self)).await?;
        for side_input in Vec::from_iter(chain.side_inputs()) {
            side_input.until_ready().await?;
        }
        Ok(chain)
    }

    /// Waits out an error. A stop ends the task instead.
    async fn back_off(&self, wait: Wait, backoff: &mut Backoff, cause: String) -> Result<(), Ending> {
        let (delay, mut control) = (backoff.next(), self.task.control.subscribe());
        let _waiting = self.monitor().retrying(wait, delay, &cause);
        let stopped = tokio::time::timeout(delay, control.wait_for(|control| *control == Control::Stop)).await;
        if stopped.is_ok() { Err(Ending::Retry(cause)) } else { Ok(()) }
    }

    /// Waits out an outage.
    async fn create_topic(&self, topic: NewTopic, purpose: &str) -> Result<(), Ending> {
        let (admin, mut backoff) = (self.client(Role::Admin, purpose), Backoff::default());
        loop {
            match self.worker.topics.create_topic(admin.clone(), topic.clone()).await {
                Err(TopicsError::Failed(cause)) => self.back_off(Wait::Retry, &mut backoff, cause).await?,
                settled => return Ok(settled?),
            }
        }
    }

    /// `purpose` goes into the client's id.
    fn client(&self, role: Role, purpose: &str) -> Client {
        let (name, config) = (&self.deployment().name, self.deployment().config());
        let mut client =
            self.worker.config.client(role, &format!("connector-{purpose}-{name}-{}", self.task.id), config);
        client.trouble = self.monitor().trouble.clone();
        for key in client.review().ignored {
            if self.task.id == 0 && config.contains_key(&format!("{}.override.{key}", role.name())) {
                tracing::warn!("the {} setting {key} has no effect", role.name());
            }
        }
        client
    }

    async fn supervise(&self) {
        let mut control = self.task.control.subscribe();
        let afresh = || (Backoff::default(), 0, revival::restart_delays(self.deployment()));
        let (mut backoff, mut restarts, mut after_failure) = afresh();
        loop {
            self.task.revival.instance_starts();
            if *control.borrow() == Control::Pause {
                self.report(State::Paused, None);
            }
            if !control.wait_for(|control| *control != Control::Pause).await.is_ok_and(|now| *now == Control::Run) {
                return;
            }
            let started = Instant::now();
            let Err(ending) = self.monitor().during(Wait::Start, self.run_instance()).await else { return };
            if started.elapsed() >= PROVEN {
                (backoff, restarts, after_failure) = afresh();
            }
            let limit = self.deployment().restart_limit;
            let (trace, record) = match ending {
                Ending::Retry(trace) => {
                    self.wait_to_retry(trace, backoff.next()).await;
                    continue;
                }
                Ending::Trap(trace) if restarts < limit => {
                    restarts += 1;
                    self.wait_to_retry(trace, backoff.next()).await;
                    continue;
                }
                Ending::Trap(trace) => {
                    (format!("{trace}\nRestarted {limit} times, which is sandbox.restart.limit"), None)
                }
                Ending::Fail(trace) => (trace, None),
                Ending::BadRecord(trace, record) => (trace, Some(*record)),
            };
            self.stay_failed(trace, record, after_failure.as_mut().map(Backoff::next)).await;
            restarts = 0;
        }
    }

    async fn wait_to_retry(&self, trace: String, delay: Duration) {
        let (trace, mut control) = (self.deployment().redact(&trace), self.task.control.subscribe());
        if *control.borrow() == Control::Stop {
            return tracing::debug!("while stopping: {trace}");
        }
        tracing::warn!("restarting in {} ms: {trace}", delay.as_millis());
        self.monitor().count(Counter::Retries, 1);
        self.report(State::Restarting, Some(trace));
        let _ = tokio::time::timeout(delay, control.wait_for(|control| *control != Control::Run)).await;
    }

    /// Until the task is stopped, its record is skipped, or the delay has passed.
    async fn stay_failed(&self, trace: String, record: Option<Cause>, delay: Option<Duration>) {
        let (trace, mut control) = (self.deployment().redact(&trace), self.task.control.subscribe());
        tracing::error!("failed: {trace}");
        delay.inspect(|delay| tracing::warn!("restarting in {} ms, as restart.failed.tasks asks", delay.as_millis()));
        let revived = self.task.revival.wait(record, delay);
        self.report(State::Failed, Some(trace));
        tokio::select! {
            () = revived => {
                self.monitor().count(Counter::Retries, 1);
                self.report(State::Restarting, None);
            }
            _ = control.wait_for(|control| *control == Control::Stop) => {}
        }
    }

    async fn run_instance(&self) -> Result<(), Ending> {
        let run = match self.deployment().plugin.kind {
            PluginKind::Sink => sink::run(self).boxed(),
            _ => source::run(self).boxed(),
        };
        // A fault of the worker's own must not leave a dead task that shows as running.
        std::panic::AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|_| Err(internal_error()))
    }
}

pub fn internal_error() -> Ending {
    Ending::Fail("an internal error in the worker, whose log has the details".into())
}

/// Never, if there is no deadline.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
