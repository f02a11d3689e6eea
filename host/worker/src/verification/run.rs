//! What the steps of one attempt share: the two connectors, the report, and the ways in which a step can stop.

use std::sync::Arc;
use std::time::Duration;

use ferrule_config::WorkerError;
use ferrule_deploy::Deployment;
use ferrule_model::ErrorKind;
use ferrule_sandbox::Fault;
use ferrule_store::StoredConnector;
use ferrule_task::{ConvertError, TaskError};
use ferrule_topics::TopicsError;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::report::{Cursor, Progress, Report};
use crate::worker::Worker;

/// Progress is stored at most this often.
const STORE_INTERVAL: Duration = Duration::from_secs(2);

pub enum Stop {
    /// One table cannot be verified, and the others still are.
    Table(String),
    /// The verification goes on from its stored progress, with new instances of the plugins.
    Retry(String),
    Fail(String),
    /// The sink has moved to another worker, which goes on from the stored progress.
    Moved,
}

pub type Outcome<T> = Result<T, Stop>;

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Plugin(error) if error.kind == ErrorKind::BadRecord => Self::Table(error.message),
            other => TaskError::from(other).into(),
        }
    }
}

impl From<TaskError> for Stop {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::Retriable(reason) | TaskError::Trap(reason) => Self::Retry(reason),
            other => Self::Fail(other.into_trace()),
        }
    }
}

impl From<WorkerError> for Stop {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Invalid(reason) | WorkerError::NotFound(reason) => Self::Fail(reason),
            other => Self::Retry(other.to_string()),
        }
    }
}

impl From<TopicsError> for Stop {
    fn from(error: TopicsError) -> Self {
        match error {
            TopicsError::Invalid(reason) => Self::Fail(reason),
            other => Self::Retry(other.to_string()),
        }
    }
}

impl From<ConvertError> for Stop {
    fn from(error: ConvertError) -> Self {
        match error {
            ConvertError::Outage(reason) => Self::Retry(reason),
            ConvertError::Task(error) => error.into(),
        }
    }
}

pub struct Run {
    pub worker: Worker,
    pub source: Deployment,
    pub sink: Deployment,
    /// Requests read this report. It is ahead of the stored one.
    live: Arc<Mutex<Report>>,
    /// These are the configs that were deployed.
    configs: [Arc<StoredConnector>; 2],
    stored_at: Mutex<Instant>,
}

impl Run {
    pub async fn new(worker: &Worker, sink: &str, live: Arc<Mutex<Report>>) -> Outcome<Self> {
        let source = live.lock().source.clone();
        let source = worker.control.view(&source)?;
        let sink = worker.control.view(sink)?;
        let deploy = async |view| match worker.deploy(view).await {
            Err(WorkerError::Elsewhere(_)) => Err(Stop::Fail("The sink's worker lacks a plugin of the source".into())),
            deployed => Ok(deployed?),
        };
        Ok(Self {
            worker: worker.clone(),
            source: deploy(&source).await?,
            sink: deploy(&sink).await?,
            live,
            configs: [source.stored.clone(), sink.stored.clone()],
            stored_at: Mutex::new(Instant::now()),
        })
    }

    pub fn report(&self) -> MutexGuard<'_, Report> {
        self.live.lock()
    }

    pub fn redact(&self, text: &str) -> String {
        self.source.redact(&self.sink.redact(text))
    }

    /// Notes why a table cannot be verified, if that is how the step has ended.
    pub fn or_note<T>(&self, table: &str, what: &str, outcome: Outcome<T>) -> Outcome<Option<T>> {
        match outcome {
            Err(Stop::Table(reason)) => {
                self.report().add_unverified(table, &format!("{what}: {}", self.redact(&reason)));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Fails if a config has changed, since the tasks may then make other rows than the verification does.
    pub async fn check_unchanged(&self) -> Outcome<()> {
        let control = &self.worker.control;
        for deployed in &self.configs {
            if control.view(&deployed.name)?.stored.config != deployed.config {
                return Err(Stop::Retry(format!("The config of {} has changed", deployed.name)));
            }
        }
        match control.require_connector_here(&self.sink.name).await {
            Err(WorkerError::Elsewhere(_)) => Err(Stop::Moved),
            here => Ok(here?),
        }
    }

    /// Call it only when the report has all that lies before the cursor, and nothing after it.
    pub async fn store_if_due(&self, cursor: Cursor) -> Outcome<()> {
        if self.stored_at.lock().elapsed() < STORE_INTERVAL {
            return Ok(());
        }
        self.check_unchanged().await?;
        let mut progress = Progress::new(self.report().clone());
        progress.cursor = Some(cursor);
        progress.store(&*self.worker.control, &self.sink.name).await?;
        *self.stored_at.lock() = Instant::now();
        Ok(())
    }
}
