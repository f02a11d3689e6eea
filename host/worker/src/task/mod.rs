//! One task, and the handle by which it is controlled.

mod chain;
pub mod checkpoints;
mod context;
mod convert;
mod ending;
mod exactly_once;
mod failures;
mod keeper;
pub mod letters;
mod monitor;
mod preparation;
mod rate;
mod revival;
mod sender;
pub mod side_input;
mod signals;
mod sink;
mod source;
mod supervisor;

use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrule_model::config::Settings;
use ferrule_sandbox::News;
use ferrule_store::Cause;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::Instrument;

pub use self::chain::Chain;
pub(crate) use self::context::Context;
pub use self::convert::Conversion;
pub use self::ending::{Ending, internal_error};
use self::ending::{interrupted, retriable};
pub use self::monitor::{Counter, Monitor, Wait};
pub use self::rate::RateLimit;
use self::revival::Revival;
pub use self::signals::Signal;
pub use self::sink::{Replay, SinkPort};
use crate::deployment::Deployment;
use crate::{State, Status, Worker};

/// How often a task that is paused or held back is called, so that its database does not drop it.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
/// After a batch this large more records are likely to wait, so conversion is worth a thread beside the guest.
const OVERLAP_BYTES: usize = 256 << 10;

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

/// Never, if there is no deadline.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
