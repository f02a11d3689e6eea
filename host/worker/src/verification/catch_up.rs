//! Waits until the sink has written every change that the source's database had logged when the wait began.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrule_config::WorkerError;
use ferrule_control::{TaskCall, now_ms};
use ferrule_model::plugin::{Offsets, TopicPartition};
use ferrule_task::State;
use ferrule_topics::{Client, Selection, TopicsError};
use tokio::time::{Instant, sleep};

use super::route::SourceSide;
use super::run::{Outcome, Run, Stop};
use crate::api::sink_offsets::{SinkOffsets, admin_client};
use crate::api::{signals, task_calls};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A wait is shown in the report once it has lasted this long.
const SHOWN_AFTER: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(3600);

/// The offsets that each partition holds.
pub type Bounds = Vec<(TopicPartition, Range<i64>)>;

/// One wait, which the report shows until this is dropped.
struct Waiting<'a> {
    run: &'a Run,
    since: Instant,
}

impl<'a> Waiting<'a> {
    fn new(run: &'a Run) -> Self {
        Self { run, since: Instant::now() }
    }

    /// Pauses before the next look. Fails if the connector has failed or is not meant to run.
    async fn pause(&self, connector: &str, reason: &str) -> Outcome<()> {
        let status = self.run.worker.control.status(connector);
        let status = status.ok_or_else(|| Stop::Fail(format!("{connector} was deleted")))?;
        let mut states = status.tasks.iter().chain([&status.connector]).map(|unit| unit.state);
        if states.any(|state| matches!(state, State::Failed | State::Paused | State::Stopped)) {
            return Err(Stop::Fail(not_running(connector)));
        }
        let waited = self.since.elapsed();
        let cause = format!("Waiting for {connector}: {reason}");
        if waited > MAX_WAIT {
            return Err(Stop::Fail(format!("{cause}. That has lasted {} s", MAX_WAIT.as_secs())));
        }
        if waited > SHOWN_AFTER {
            self.run.report().cause = Some(cause);
            self.run.check_unchanged().await?;
        }
        sleep((waited / 10).clamp(POLL_INTERVAL, SHOWN_AFTER)).await;
        Ok(())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.run.report().cause = None;
    }
}

pub fn not_running(connector: &str) -> String {
    format!(
        "{connector} is not running, so a change that is in flight cannot be told from a lost one. Resume or restart it"
    )
}

/// Sends the source's task a signal, again and again until the task has taken and stored it.
pub async fn signal(run: &Run, json: &str) -> Outcome<()> {
    let signal = serde_json::from_str(json).map_err(|_| Stop::Fail("The plugin's signal is not JSON".into()))?;
    let waiting = Waiting::new(run);
    loop {
        let reason = match signals::send(&*run.worker.control, &run.source.name, &signal).await {
            Ok(true) => return Ok(()),
            Ok(false) => "its topics have yet to take its records".into(),
            Err(error @ (WorkerError::Invalid(_) | WorkerError::NotFound(_))) => return Err(error.into()),
            Err(error) => error.to_string(),
        };
        waiting.pause(&run.source.name, &reason).await?;
    }
}

pub async fn await_source(run: &Run, source: &mut SourceSide) -> Outcome<()> {
    static NUMBER: AtomicU64 = AtomicU64::new(0);
    let id = format!("{} {} {}", run.worker.services.worker_id, now_ms(), NUMBER.fetch_add(1, Ordering::Relaxed));
    signal(run, &source.reader.catch_up_signal(&id).await?).await
}

pub fn client(run: &Run) -> Client {
    admin_client(&run.worker.services.config, &run.sink.name, run.sink.config())
}

/// A topic that does not exist has no partitions.
pub async fn bounds(run: &Run, topics: &BTreeSet<String>) -> Outcome<Bounds> {
    let mut all = Bounds::new();
    for topic in topics {
        let no_records = Selection { partition: None, offset: 0, limit: 0 };
        let page = match run.worker.services.topics.browse(client(run), topic, no_records).await {
            Err(TopicsError::NotFound(_)) => continue,
            page => page?,
        };
        let located = |(partition, offsets)| (TopicPartition { topic: topic.clone(), partition }, offsets);
        all.extend(page.bounds.into_iter().map(located));
    }
    Ok(all)
}

/// Returns the offsets up to which the sink's records are durable.
async fn written_offsets(run: &Run) -> Outcome<Offsets> {
    let Run { worker, sink, .. } = run;
    let mut written = SinkOffsets::new(&worker.services, &sink.name, sink.config()).committed().await?;
    for member in worker.control.task_owners(&sink.name) {
        let call = TaskCall::Flush { name: sink.name.clone() };
        let flushed: Vec<(String, i32, Option<i64>)> = task_calls::send(&*worker.control, &member, call).await?;
        let known =
            |(topic, partition, offset): (_, _, Option<i64>)| Some((TopicPartition { topic, partition }, offset?));
        written.extend(flushed.into_iter().filter_map(known));
    }
    Ok(written)
}

/// A partition may end in the markers of transactions, which no sink's position ever passes.
async fn has_record(run: &Run, at: &TopicPartition, offsets: Range<i64>) -> Outcome<bool> {
    if offsets.is_empty() {
        return Ok(false);
    }
    let first = Selection { partition: Some(at.partition), offset: offsets.start, limit: 1 };
    let page = run.worker.services.topics.browse(client(run), &at.topic, first).await?;
    Ok(page.records.offsets.first().is_some_and(|offset| *offset < offsets.end))
}

/// Waits until the sink has written all that the topics hold now.
pub async fn await_sink(run: &Run, topics: &BTreeSet<String>) -> Outcome<()> {
    let mut unwritten = bounds(run, topics).await?;
    let waiting = Waiting::new(run);
    loop {
        let written = written_offsets(run).await?;
        while let Some((at, offsets)) = unwritten.last() {
            let next = written.get(at).map_or(offsets.start, |next| offsets.start.max(*next));
            if has_record(run, at, next..offsets.end).await? {
                break;
            }
            unwritten.pop();
        }
        let Some((at, _)) = unwritten.last() else { return Ok(()) };
        waiting.pause(&run.sink.name, &format!("it has yet to write records of {at}")).await?;
    }
}

pub async fn await_both(run: &Run, source: &mut SourceSide, topics: &BTreeSet<String>) -> Outcome<()> {
    await_source(run, source).await?;
    await_sink(run, topics).await
}
