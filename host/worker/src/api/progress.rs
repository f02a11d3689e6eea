//! What each task of a connector has done, and what it waits on.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use ferrule_config::Result;
use ferrule_control::Connectors;
use ferrule_model::plugin::{Offsets, Part, PluginKind, Progress};
use ferrule_task::{Bottleneck, Counter, State, Task, Wait};
use futures_util::future::join_all;

use super::skip::FailedRecord;

/// A task keeps up while it is no further behind than this.
const BEHIND: Duration = Duration::from_secs(2);

pub struct TaskProgress {
    pub id: usize,
    pub state: State,
    /// A wait comes with the error behind it, if one is known.
    pub waiting_on: Option<(Wait, Option<String>)>,
    /// The stage that holds the task back, if it cannot keep up.
    pub bottleneck: Option<Bottleneck>,
    pub failed_record: Option<FailedRecord>,
    /// When a failed task restarts, if its connector restarts failed tasks.
    pub restart_at: Option<SystemTime>,
    pub last_progress: Option<SystemTime>,
    pub counters: [(Counter, u64); Counter::ALL.len()],
    pub read_per_second: f64,
    pub written_per_second: f64,
    /// The records that the task has yet to deliver. A source knows that only once it has read all there is.
    pub lag_records: Option<u64>,
    /// A source has sent this many records that are not yet acknowledged.
    pub unacknowledged: Option<u64>,
    pub lag_by_partition: Offsets,
    /// For a sink that is behind, this is the age of its oldest unread record. A source's plugin reports its own.
    pub lag_ms: Option<u64>,
    /// This includes the plugins' time.
    pub cpu: Duration,
    pub plugin_cpu: Duration,
    pub plugin_memory_bytes: u64,
    pub plugin_counters: BTreeMap<String, u64>,
    /// Each has a name, a subject and a value. A task that does not run measures nothing.
    pub gauges: Vec<(String, String, f64)>,
    pub reported: Option<Progress>,
    pub parts: Vec<Part>,
}

/// Lists only the tasks on this worker. A sink's lag is asked of the broker, which may take a few seconds.
pub async fn of_local_tasks(connectors: &dyn Connectors, name: &str) -> Result<Vec<TaskProgress>> {
    let tasks = connectors.view(name)?.tasks;
    Ok(join_all(tasks.iter().map(|task| of_task(task))).await)
}

async fn of_task(task: &Task) -> TaskProgress {
    let monitor = task.monitor();
    let deployment = &task.deployment;
    let mut reported = monitor.usage.progress.lock().clone();
    if let Some(progress) = &mut reported {
        progress.phase = deployment.redact(&progress.phase);
    }
    let sink_lag = match task.sink() {
        Some(sink) => sink.lag().await,
        None => None,
    };
    let (lag_records, lag_by_partition, lag_ms) = match sink_lag {
        Some(lag) => (Some(lag.by_partition.values().sum::<i64>() as u64), lag.by_partition, lag.ms),
        None => (None, Offsets::new(), None),
    };
    let redacted =
        |part: &Part| Part { name: deployment.redact(&part.name), state: deployment.redact(&part.state), ..*part };
    let status = task.status();
    let failure = task.failure();
    let waiting_on = match status.state {
        State::Failed => Some((Wait::Restart, status.trace)),
        State::Restarting => Some((Wait::Retry, status.trace)),
        State::Paused => Some((Wait::Resume, None)),
        // `Wait::Start` lasts as long as an instance does, so it means nothing once the task runs.
        _ => monitor.waiting_on().filter(|(wait, _)| *wait != Wait::Start || status.state != State::Running),
    };
    let mut gauges = Vec::new();
    if matches!(status.state, State::Running | State::Paused) {
        let shown =
            |((name, subject), value): (&(String, String), &f64)| (name.clone(), deployment.redact(subject), *value);
        gauges.extend(monitor.usage.gauges.lock().iter().map(shown));
    }
    let mut progress = TaskProgress {
        id: task.id,
        state: status.state,
        waiting_on: waiting_on.map(|(wait, cause)| (wait, cause.map(|cause| deployment.redact(&cause)))),
        bottleneck: None,
        failed_record: failure.record.map(Into::into),
        restart_at: failure.restart_at.filter(|_| status.state == State::Failed),
        last_progress: monitor.last_progress(),
        counters: Counter::ALL.map(|counter| (counter, monitor.total(counter))),
        read_per_second: monitor.per_second(Counter::RecordsRead),
        written_per_second: monitor.per_second(Counter::RecordsWritten),
        lag_records,
        unacknowledged: None,
        lag_by_partition,
        lag_ms,
        cpu: Duration::from_nanos(monitor.cpu_ns.load(Relaxed) + monitor.usage.readers_cpu_ns.load(Relaxed)),
        plugin_cpu: Duration::from_nanos(monitor.usage.cpu_ns.load(Relaxed)),
        plugin_memory_bytes: monitor.usage.memory_bytes.load(Relaxed),
        plugin_counters: monitor.usage.counters.lock().clone(),
        gauges,
        reported,
        parts: monitor.usage.parts.lock().values().map(redacted).collect(),
    };
    if deployment.plugin.kind == PluginKind::Source {
        add_source_lag(task, &mut progress);
    }
    progress.bottleneck = bottleneck(task, &progress);
    progress
}

/// A plugin sees its backlog only while it is polled freely. At any other time the lag is unknown, and not zero.
fn add_source_lag(task: &Task, progress: &mut TaskProgress) {
    let unacknowledged = task.monitor().in_flight.load(Relaxed);
    progress.unacknowledged = Some(unacknowledged);
    let is_quiet = progress.last_progress.is_none_or(|time| time.elapsed().is_ok_and(|elapsed| elapsed > BEHIND));
    let rate_limit = task.deployment.pipeline.rate_limit.as_ref();
    let is_limited = rate_limit.is_some_and(|limit| limit.is_reached(progress.read_per_second));
    let is_polled_freely = match &progress.waiting_on {
        Some((_, Some(_)) | (Wait::RateLimit | Wait::Retry, _)) => false,
        Some((Wait::Source, _)) => true,
        _ => !is_quiet,
    };
    if progress.state != State::Running || is_limited || !is_polled_freely {
        return;
    }
    progress.lag_ms = progress.reported.as_ref().and_then(|reported| reported.lag_ms);
    let has_work_left = progress.parts.iter().any(|part| matches!(&*part.state, "running" | "waiting" | "paused"));
    let has_read_all = progress.lag_ms.map_or(is_quiet, |ms| Duration::from_millis(ms) <= BEHIND);
    progress.lag_records = (has_read_all && !has_work_left).then_some(unacknowledged);
}

fn bottleneck(task: &Task, progress: &TaskProgress) -> Option<Bottleneck> {
    let is_limited = matches!(progress.waiting_on, Some((Wait::RateLimit, _)));
    if progress.state != State::Running || is_limited {
        return None;
    }
    let monitor = task.monitor();
    let shares = monitor.time.shares();
    if task.deployment.plugin.kind == PluginKind::Sink {
        let is_behind = progress.lag_records? as f64 > progress.read_per_second * BEHIND.as_secs_f64();
        return shares.of_sink(is_behind, &monitor.round_trips);
    }
    let is_late = progress.lag_ms.is_some_and(|ms| Duration::from_millis(ms) > BEHIND);
    let is_in_snapshot = progress.parts.iter().any(|part| part.state == "running");
    shares.of_source(is_late || is_in_snapshot, &monitor.round_trips)
}
