//! Resumes the verifications that a restart has interrupted, and starts those that sinks' configs ask for.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrule_config::keys::{self, DEFAULT_VERIFY_INTERVAL_MS, VERIFY_INTERVAL, VERIFY_RATE, VERIFY_SOURCE};
use ferrule_config::{Result, WorkerError};
use ferrule_control::now_ms;
use ferrule_model::plugin::PluginKind;
use ferrule_store::TargetState;
use tokio::time::{sleep, timeout};

use super::report::{Progress, Report, State};
use super::requests::{VerificationRequest, first_progress, spawn};
use crate::worker::Worker;

/// Many connectors start together, and are then looked at once.
const DEBOUNCE: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// A scheduled verification that has failed is tried again after this long, if its interval is longer.
const FAILED_INTERVAL_MS: i64 = 600_000;

pub async fn keep_schedule(worker: Worker) {
    let mut pause = Duration::MAX;
    loop {
        let _ = timeout(pause, worker.services.verification_due.notified()).await;
        sleep(DEBOUNCE).await;
        pause = Duration::MAX;
        let names = BTreeSet::from_iter(worker.control.reloadable().iter().map(|unit| unit.stored.name.clone()));
        for name in names {
            pause = pause.min(match start_if_due(&worker, &name).await {
                Ok(until_due) => until_due,
                Err(WorkerError::Elsewhere(_) | WorkerError::NotFound(_)) => Duration::MAX,
                Err(_) => RETRY_DELAY,
            });
        }
    }
}

/// A verification of only some tables does not put off the next one of all.
fn next_start(last: &Report, interval: i64) -> Option<i64> {
    if !last.tables.is_empty() {
        return Some(last.last_finished?.ended_at.saturating_add(interval));
    }
    let wait = if last.state == State::Failed { interval.min(FAILED_INTERVAL_MS) } else { interval };
    Some(last.ended_at?.saturating_add(wait))
}

/// Returns how long it is until the sink's next verification. The end of any verification leads to another look.
async fn start_if_due(worker: &Worker, name: &str) -> Result<Duration> {
    let Worker { control, verifications, .. } = worker;
    let view = control.view(name)?;
    if control.kind_of(&view) != Some(PluginKind::Sink) {
        return Ok(Duration::MAX);
    }
    control.require_connector_here(name).await?;
    let stored = Progress::load(&**control, name).await?;
    let is_scheduled = view.stored.config.contains_key(VERIFY_SOURCE) && view.stored.target == TargetState::Started;
    verifications.remember(name, stored.as_ref().and_then(|stored| stored.report.last_finished));
    let is_interrupted = stored.is_some_and(|stored| stored.report.state == State::Running);
    if !(is_interrupted || is_scheduled) || !verifications.has_room() {
        return Ok(Duration::MAX);
    }
    let Some(lock) = verifications.try_lock(name) else { return Ok(Duration::MAX) };
    // A verification may have ended before the lock was taken.
    let last = Progress::load(&**control, name).await?;
    if let Some(interrupted) = last.as_ref().filter(|last| last.report.state == State::Running) {
        spawn(worker, lock, interrupted.report.clone());
        return Ok(Duration::MAX);
    }
    let config = &view.resolved(&worker.services).await?.settings;
    let Some(source) = keys::non_blank(config, VERIFY_SOURCE).filter(|_| is_scheduled) else {
        return Ok(Duration::MAX);
    };
    let interval = keys::non_blank(config, VERIFY_INTERVAL).and_then(|ms| ms.parse().ok());
    let interval: i64 = interval.unwrap_or(DEFAULT_VERIFY_INTERVAL_MS);
    let due_at = last.as_ref().and_then(|last| next_start(&last.report, interval)).unwrap_or(0);
    if let Ok(millis @ 1..) = u64::try_from(due_at - now_ms()) {
        return Ok(Duration::from_millis(millis));
    }
    let rows_per_second = keys::non_blank(config, VERIFY_RATE).and_then(|rate| rate.parse().ok());
    let progress =
        first_progress(VerificationRequest { source: source.into(), rows_per_second, ..Default::default() }, last)?;
    progress.store(&**control, name).await?;
    spawn(worker, lock, progress.report);
    Ok(Duration::MAX)
}
