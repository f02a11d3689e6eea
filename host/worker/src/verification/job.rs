//! Runs one verification to its end. After an outage it goes on from its stored progress.

use std::sync::Arc;
use std::time::Duration;

use ferrule_task::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::catch_up::{await_sink, await_source};
use super::plan::plan;
use super::report::{Cursor, Progress, Report, State};
use super::route::{Route, SinkSide, SourceSide};
use super::run::{Outcome, Run, Stop};
use super::scan::Scan;
use crate::worker::Worker;

/// A verification fails once its attempts have stored no progress for this long.
const MAX_OUTAGE: Duration = Duration::from_secs(300);

/// Fails if either plugin cannot do its part.
pub async fn start_route(run: &Run) -> Outcome<Route> {
    Ok(Route { source: SourceSide::start(run).await?, sink: SinkSide::start(run).await? })
}

async fn verify(run: &Run, cursor: Option<Cursor>) -> Outcome<()> {
    // The plugin reads the task's stored state when it starts, and that must be up to date.
    await_source(run, &mut SourceSide::start(run).await?).await?;
    let mut route = start_route(run).await?;
    // The sink may have tables or columns yet to create.
    let topics = run.worker.services.topics.list().await?.into_iter().map(|(topic, _)| topic);
    await_sink(run, &topics.filter(|topic| route.sink.subscription.matches(topic)).collect()).await?;
    for table in plan(run, &mut route).await? {
        let from = match &cursor {
            Some(cursor) if table.name < cursor.table => continue,
            Some(cursor) if table.name == cursor.table => Some(cursor.step.clone()),
            _ => None,
        };
        Scan::new(run, &mut route, &table).run(from).await?;
    }
    run.check_unchanged().await
}

async fn attempt(worker: &Worker, sink: &str, live: &Arc<Mutex<Report>>) -> Outcome<()> {
    let stored = Progress::load(&*worker.control, sink).await?.ok_or(Stop::Moved)?;
    *live.lock() = stored.report;
    let run = Run::new(worker, sink, live.clone()).await?;
    verify(&run, stored.cursor).await.map_err(|stop| match stop {
        Stop::Retry(reason) => Stop::Retry(run.redact(&reason)),
        Stop::Table(reason) | Stop::Fail(reason) => Stop::Fail(run.redact(&reason)),
        Stop::Moved => Stop::Moved,
    })
}

/// Returns the state in which the verification has ended, with the cause. It is `None` if another worker goes on.
pub async fn run(worker: &Worker, sink: &str, live: &Arc<Mutex<Report>>) -> Option<(State, Option<String>)> {
    let mut backoff = Backoff::default();
    let mut furthest = (0, Instant::now());
    loop {
        let reason = match attempt(worker, sink, live).await {
            Ok(()) => return Some((State::Finished, None)),
            Err(Stop::Moved) => return None,
            Err(Stop::Table(reason) | Stop::Fail(reason)) => return Some((State::Failed, Some(reason))),
            Err(Stop::Retry(reason)) => reason,
        };
        let counts = live.lock().counts;
        if counts.rows + counts.keys > furthest.0 {
            furthest = (counts.rows + counts.keys, Instant::now());
            backoff = Backoff::default();
        }
        if furthest.1.elapsed() > MAX_OUTAGE {
            return Some((State::Failed, Some(reason)));
        }
        live.lock().cause = Some(reason);
        sleep(backoff.next_delay()).await;
    }
}
