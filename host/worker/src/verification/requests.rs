//! Starting, reading and cancelling a sink's verification.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ferrule_config::{Result, WorkerError};
use ferrule_control::{ConnectorLock, ConnectorLocks, now_ms, run_detached};
use ferrule_model::plugin::PluginKind;
use ferrule_task::TaskError;
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::catch_up::not_running;
use super::job;
use super::report::{Progress, Report, State, Summary};
use super::run::{Run, Stop};
use crate::api::connectors;
use crate::worker::Worker;

/// A worker runs this many verifications at once.
const MAX_RUNNING: usize = 8;
const MAX_TABLES: usize = 1000;

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VerificationRequest {
    /// The source connector whose tables the sink copies.
    pub(super) source: String,
    /// The tables by their qualified names in the source. By default, all.
    pub(super) tables: Vec<String>,
    /// Has the source send again each row that differs, and a delete for each extra one.
    pub(super) repair: bool,
    #[schema(value_type = Option<u32>)]
    pub(super) rows_per_second: Option<NonZeroU32>,
    /// Goes on with the last verification, which has failed or was cancelled, with its tables.
    pub(super) resume: bool,
}

#[derive(Clone)]
struct Running {
    report: Arc<Mutex<Report>>,
    cancel: CancellationToken,
}

/// The verifications of the sinks that run on this worker.
#[derive(Default)]
pub struct Verifications {
    /// A sink is locked here for as long as its verification runs.
    locks: ConnectorLocks,
    running: Mutex<BTreeMap<String, Running>>,
    last_finished: Mutex<BTreeMap<String, Summary>>,
}

impl Verifications {
    /// Returns `None` if the sink's verification is running.
    pub(super) fn try_lock(&self, sink: &str) -> Option<ConnectorLock> {
        self.locks.try_lock(sink)
    }

    pub(super) fn remember(&self, sink: &str, summary: Option<Summary>) {
        match summary {
            Some(summary) => self.last_finished.lock().insert(sink.into(), summary),
            None => self.last_finished.lock().remove(sink),
        };
    }

    pub(super) fn has_room(&self) -> bool {
        self.running.lock().len() < MAX_RUNNING
    }

    /// Returns once the verification has ended.
    async fn cancel(&self, sink: &str) -> ConnectorLock {
        if let Some(running) = self.running.lock().get(sink) {
            running.cancel.cancel();
        }
        self.locks.lock(sink).await
    }
}

async fn require_sink_here(worker: &Worker, sink: &str) -> Result<()> {
    worker.services.await_ready().await?;
    require_kind(worker, sink, PluginKind::Sink)?;
    worker.control.require_connector_here(sink).await
}

fn require_kind(worker: &Worker, name: &str, wanted: PluginKind) -> Result<()> {
    match worker.control.kind_of(&worker.control.view(name)?) {
        Some(kind) if kind != wanted => {
            Err(WorkerError::Invalid(format!("{name} is a {}, where a {} is needed", kind.name(), wanted.name())))
        }
        _ => Ok(()),
    }
}

/// Refuses at once what could only fail later.
async fn check(worker: &Worker, sink: &str, report: &Report) -> Result<()> {
    if report.source.is_empty() {
        return Err(WorkerError::Invalid("Name the connector whose tables the sink copies, in 'source'".into()));
    }
    if report.tables.len() > MAX_TABLES || report.tables.iter().any(|table| table.len() > 200) {
        return Err(WorkerError::Invalid(format!(
            "Name at most {MAX_TABLES} tables, of 200 bytes each, or none for all"
        )));
    }
    require_kind(worker, &report.source, PluginKind::Source)?;
    for name in [&report.source, sink] {
        let status = connectors::status(&*worker.control, name)?;
        let is_down = |state| {
            matches!(state, ferrule_task::State::Failed | ferrule_task::State::Paused | ferrule_task::State::Stopped)
        };
        if status.tasks.iter().chain([&status.connector]).any(|unit| is_down(unit.state)) {
            return Err(WorkerError::Conflict(not_running(name)));
        }
    }
    let refusal = |stop| match stop {
        Stop::Table(reason) | Stop::Fail(reason) => WorkerError::Invalid(reason),
        Stop::Retry(reason) => WorkerError::Unavailable(reason),
        Stop::Moved => WorkerError::Conflict(format!("{sink} has moved to another worker. Ask again")),
    };
    let run = Run::new(worker, sink, Arc::new(Mutex::new(report.clone()))).await.map_err(refusal)?;
    let route = job::start_route(&run).await;
    route.map(drop).map_err(|stop| refusal(stop).map_message(|text| run.redact(text)))
}

/// Makes the progress with which a verification starts. `last` is the stored one.
pub(super) fn first_progress(request: VerificationRequest, last: Option<Progress>) -> Result<Progress> {
    let VerificationRequest { source, tables, repair, rows_per_second, resume } = request;
    let last_finished = last.as_ref().and_then(|last| last.report.last_finished);
    let mut progress = match last {
        _ if !resume => Progress::new(Report::default()),
        Some(last) if last.report.state != State::Finished && last.report.source == source => last,
        _ => return Err(WorkerError::Invalid(format!("There is no unfinished verification of {source} to resume"))),
    };
    let report = &mut progress.report;
    if !resume {
        report.source = source;
        report.tables = tables;
        report.started_at = now_ms();
        report.last_finished = last_finished;
    }
    report.repair = repair;
    report.rows_per_second = rows_per_second;
    report.state = State::Running;
    report.ended_at = None;
    report.cause = None;
    Ok(progress)
}

pub async fn start(worker: &Worker, sink: &str, request: VerificationRequest) -> Result<Report> {
    require_sink_here(worker, sink).await?;
    let in_progress = || WorkerError::Conflict(format!("{sink} is being verified already"));
    let lock = worker.verifications.try_lock(sink).ok_or_else(in_progress)?;
    if !worker.verifications.has_room() {
        return Err(WorkerError::Conflict(format!(
            "This worker runs {MAX_RUNNING} verifications. Wait for one to end"
        )));
    }
    let progress = first_progress(request, Progress::load(&*worker.control, sink).await?)?;
    check(worker, sink, &progress.report).await?;
    let worker = worker.clone();
    run_detached(async move {
        progress.store(&*worker.control, lock.name()).await?;
        spawn(&worker, lock, progress.report.clone());
        Ok(progress.report)
    })
    .await
}

/// Runs the verification whose progress is stored.
pub(super) fn spawn(worker: &Worker, lock: ConnectorLock, report: Report) {
    let worker = worker.clone();
    let running = Running { report: Arc::new(Mutex::new(report)), cancel: CancellationToken::new() };
    worker.verifications.running.lock().insert(lock.name().into(), running.clone());
    let span = tracing::info_span!(parent: None, "verification", connector = lock.name());
    let run = async move {
        let sink = lock.name();
        let job = AssertUnwindSafe(job::run(&worker, sink, &running.report)).catch_unwind();
        let ending = tokio::select! {
            biased;
            () = worker.services.stopping.cancelled() => None,
            () = running.cancel.cancelled() => Some((State::Cancelled, None)),
            ended = job => ended.unwrap_or_else(|_| Some((State::Failed, Some(TaskError::internal().into_trace())))),
        };
        if let Some((state, cause)) = ending
            && let Err(error) = store_ending(&worker, sink, &running, state, cause).await
        {
            tracing::warn!("the end of a verification was not stored, so it goes on from its last progress: {error}");
        }
        worker.verifications.running.lock().remove(sink);
        drop(lock);
        worker.services.verification_due.notify_one();
    };
    tokio::spawn(run.instrument(span));
}

/// An unfinished verification keeps its stored progress, so that it can be resumed.
async fn store_ending(
    worker: &Worker,
    sink: &str,
    running: &Running,
    state: State,
    cause: Option<String>,
) -> Result<()> {
    let Some(mut progress) = Progress::load(&*worker.control, sink).await? else { return Ok(()) };
    if state == State::Finished {
        progress = Progress::new(running.report.lock().clone());
    }
    progress.report.end(state, cause);
    progress.store(&*worker.control, sink).await?;
    let Report { last_finished, cause, counts, .. } = progress.report;
    worker.verifications.remember(sink, last_finished);
    if let Some(cause) = cause {
        tracing::warn!("the verification has failed: {cause}");
    } else if state == State::Finished {
        tracing::info!("the verification has finished, and {} differences are left", counts.differences_left());
    }
    Ok(())
}

/// Returns the verification that is running, or else the last one.
pub async fn report(worker: &Worker, sink: &str) -> Result<Report> {
    require_sink_here(worker, sink).await?;
    if let Some(running) = worker.verifications.running.lock().get(sink) {
        return Ok(running.report.lock().clone());
    }
    let stored = Progress::load(&*worker.control, sink).await?;
    stored.map(|stored| stored.report).ok_or_else(|| WorkerError::NotFound(format!("{sink} has not been verified")))
}

pub async fn cancel(worker: &Worker, sink: &str) -> Result<Report> {
    require_sink_here(worker, sink).await?;
    let _lock = worker.verifications.cancel(sink).await;
    let stored = Progress::load(&*worker.control, sink).await?;
    let mut progress = stored.ok_or_else(|| WorkerError::NotFound(format!("{sink} has not been verified")))?;
    // It may have been waiting for its turn to be resumed.
    if progress.report.state == State::Running {
        progress.report.end(State::Cancelled, None);
        progress.store(&*worker.control, sink).await?;
    }
    Ok(progress.report)
}

/// Call it after a connector is deleted, so that a new one of that name does not get its verification.
pub async fn forget(worker: &Worker, name: &str) -> Result<()> {
    let _lock = worker.verifications.cancel(name).await;
    worker.verifications.remember(name, None);
    if worker.control.verification(name).await?.is_some() {
        worker.control.set_verification(name, None).await?;
    }
    Ok(())
}

/// Returns the last finished verification of each sink that this worker has, or has had.
pub fn last_summaries(worker: &Worker) -> BTreeMap<String, Summary> {
    worker.verifications.last_finished.lock().clone()
}
