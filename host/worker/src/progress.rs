//! Why is nothing moving? What each task of a connector has done, and what it waits on.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use ferrule_model::plugin::{Offsets, Part, PluginKind, Progress};
use futures_util::future::join_all;

use crate::task::{Counter, Task, Wait};
use crate::{FailedRecord, Result, State, Worker};

pub struct TaskProgress {
    pub id: usize,
    pub state: State,
    /// With the error behind it, if one is known.
    pub waiting_on: Option<(Wait, Option<String>)>,
    pub failed_record: Option<FailedRecord>,
    /// Of a failed task, if its connector restarts those.
    pub restart_at: Option<SystemTime>,
    pub last_progress: Option<SystemTime>,
    pub counters: [(Counter, u64); Counter::ALL.len()],
    pub read_per_second: f64,
    pub written_per_second: f64,
    /// For a sink, what it has yet to read. For a source, what is sent and not yet acknowledged.
    pub lag_records: Option<u64>,
    pub lag_by_partition: Offsets,
    /// For a sink that is behind, the age of the last record that it took. For a source, what its plugin reports.
    pub lag_ms: Option<u64>,
    /// The plugins' time is part of it.
    pub cpu: Duration,
    pub plugin_cpu: Duration,
    pub plugin_memory_bytes: u64,
    pub plugin_counters: BTreeMap<String, u64>,
    pub reported: Option<Progress>,
    pub parts: Vec<Part>,
}

impl Worker {
    /// Of the tasks on this worker. A sink's lag is asked of the broker, for up to a few seconds.
    pub async fn progress(&self, name: &str) -> Result<Vec<TaskProgress>> {
        Ok(join_all(self.view(name)?.tasks.iter().map(|task| progress(task))).await)
    }
}

async fn progress(task: &Task) -> TaskProgress {
    let (monitor, deployment) = (&task.monitor, &task.deployment);
    let reported =
        monitor.usage.progress.lock().clone().map(|at| Progress { phase: deployment.redact(&at.phase), ..at });
    let (lag_records, lag_by_partition, lag_ms) = match sink_lag(task).await {
        Some((lags, ms)) => (Some(lags.values().sum::<i64>() as u64), lags, ms),
        None => {
            let in_flight = (deployment.plugin.kind == PluginKind::Source).then(|| monitor.in_flight.load(Relaxed));
            (in_flight, Offsets::new(), reported.as_ref().and_then(|at| at.lag_ms))
        }
    };
    let redacted =
        |part: &Part| Part { name: deployment.redact(&part.name), state: deployment.redact(&part.state), ..*part };
    let (status, failed) = (task.status(), task.revival.failed());
    let waiting_on = match status.state {
        State::Failed => Some((Wait::Restart, status.trace)),
        State::Restarting => Some((Wait::Retry, status.trace)),
        State::Paused => Some((Wait::Resume, None)),
        // Every instance runs under this wait, so once it has started, this is what is left while it works.
        _ => monitor.waiting_on().filter(|(wait, _)| *wait != Wait::Start || status.state != State::Running),
    };
    TaskProgress {
        id: task.id,
        state: status.state,
        waiting_on: waiting_on.map(|(wait, cause)| (wait, cause.map(|cause| deployment.redact(&cause)))),
        failed_record: failed.record.map(Into::into),
        restart_at: failed.restart_at.filter(|_| status.state == State::Failed),
        last_progress: monitor.last_progress(),
        counters: Counter::ALL.map(|counter| (counter, monitor.total(counter))),
        read_per_second: monitor.per_second(Counter::RecordsRead),
        written_per_second: monitor.per_second(Counter::RecordsWritten),
        lag_records,
        lag_by_partition,
        lag_ms,
        cpu: Duration::from_nanos(monitor.cpu_ns.load(Relaxed) + monitor.usage.readers_cpu_ns.load(Relaxed)),
        plugin_cpu: Duration::from_nanos(monitor.usage.cpu_ns.load(Relaxed)),
        plugin_memory_bytes: monitor.usage.memory_bytes.load(Relaxed),
        plugin_counters: monitor.usage.counters.lock().clone(),
        reported,
        parts: monitor.usage.parts.lock().values().map(redacted).collect(),
    }
}

/// `None` if no sink runs, if it has no partitions, or if the broker does not answer.
async fn sink_lag(task: &Task) -> Option<(Offsets, Option<u64>)> {
    let port = task.sink()?;
    let (positions, taken) =
        (Some(port.positions.lock().clone()).filter(|all| !all.is_empty())?, *port.last_timestamp.lock());
    let lags = port.gauge.lag(positions).await.ok()?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let is_behind = lags.values().any(|lag| *lag > 0);
    Some((lags, if is_behind { taken.map(|ms| now.saturating_sub(ms as u64)) } else { Some(0) }))
}
