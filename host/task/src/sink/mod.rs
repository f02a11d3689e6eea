//! The sink loop: read, convert, transform, put, and commit what the plugin reports as durable.

pub mod held_partitions;
mod offsets;
mod plugin;
mod prepare;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_config::keys;
use ferrule_data::{Stage, StageOutput};
use ferrule_deploy::RateLimit;
use ferrule_model::Batch;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{Offsets, Origins, Rejection, TopicPartition};
use ferrule_sandbox::{Fault, FlushReason};
use ferrule_topics::{Consumer, Event, Fetched, Role, TopicsError};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use self::offsets::{SinkOffsets, offsets_after};
use self::plugin::SinkPlugin;
use self::prepare::{Preparer, Preparing};
use crate::backoff::{Backoff, sleep_until};
use crate::bad_records::{self, BadRecords, Original, WritableBatch};
use crate::bottleneck::Spent;
use crate::context::{Context, KEEP_ALIVE, OVERLAP_BYTES};
use crate::convert::Conversion;
use crate::error::{ConvertError, TaskError, retry_reason};
use crate::monitor::{Counter, Wait, Waiting};
use crate::sink_handle::{Replay, SinkHandle};
use crate::sink_lag::LagMeter;
use crate::status::Command;
use crate::transforms::TransformChain;

/// Runs one instance of the plugin, until the task is told to stop or an error ends the run.
pub async fn run<P: SinkPlugin>(
    context: &Arc<Context>,
    class: &str,
    config: &Settings,
    instantiate: impl Future<Output = Result<P, Fault>>,
) -> Result<(), TaskError> {
    let worker = &context.env.config;
    let pipeline = &context.pipeline;
    let subscription = keys::subscription(pipeline.config()).map_err(TaskError::Fatal)?;
    let conversion = Conversion::for_task(context).await?;
    let group = worker.consumer_group(&pipeline.name, pipeline.config());
    let transforms = TransformChain::for_task(context).await?;
    let mut plugin = instantiate.await?;
    plugin.control().earlier_note.clone_from(&context.restart_note.lock());
    plugin.start(config, &group).await?;
    let keeps_positions = plugin.keeps_positions().await?;
    let bad_records = BadRecords::start(context).await?;
    let mut client = context.client(Role::Consumer, "consumer");
    if let Some(limit) = &pipeline.rate_limit {
        let max_records = client.max_poll_records().min(limit.batch_size() as usize);
        client.settings.insert("max.poll.records".into(), max_records.to_string());
    }
    let consumer = context.env.topics.consumer(client, &group, subscription.clone()).await?;
    let (replay_sender, replays) = mpsc::channel(1);
    // This client's errors are not the task's.
    let lag_client = context.env.config.client(Role::Admin, "ferrule-lag", context.pipeline.config());
    let handle = Arc::new(SinkHandle {
        keeps_positions,
        subscription,
        positions: Mutex::default(),
        lag_meter: LagMeter::new(consumer.lag_gauge(), context.env.topics.clone(), lag_client),
        replays: replay_sender,
    });
    *context.sink.lock() = Arc::downgrade(&handle);
    let side_input_error = transforms.side_input_error();
    let mut sink = Sink {
        context,
        class,
        plugin,
        preparer: Preparer::new(conversion, transforms, context.monitor.clone()),
        bad_records,
        consumer,
        handle,
        backlog: VecDeque::new(),
        deferred_event: None,
        retry: None,
        flush_error: None,
        offsets: SinkOffsets::new(worker.commit_interval),
    };
    let result = sink.run(replays, side_input_error).await;
    sink.finish(result).await
}

/// A batch that is yet to be put.
struct PendingBatch {
    fetched: Arc<Fetched>,
    /// Replayed dead letters have a request that waits for them.
    replay: Option<oneshot::Sender<usize>>,
    preparation: Preparation,
}

enum Preparation {
    NotStarted,
    InBackground(Preparing),
    /// The plugin has asked for a retry, and gets this same batch again.
    Done(WritableBatch),
}

impl PendingBatch {
    fn new(fetched: Fetched, replay: Option<oneshot::Sender<usize>>) -> Self {
        Self { fetched: fetched.into(), replay, preparation: Preparation::NotStarted }
    }

    fn original(&self) -> Original<'_> {
        Original { batch: &self.fetched.batch, offsets: &self.fetched.offsets, is_replay: self.replay.is_some() }
    }

    fn forget(&mut self, partitions: &[TopicPartition]) {
        self.preparation = Preparation::NotStarted;
        Arc::make_mut(&mut self.fetched).forget(partitions);
    }
}

/// The next attempt to put the first batch of the backlog.
struct Retry<'a> {
    at: Instant,
    backoff: Backoff,
    /// The last error stays in the status during the next attempt too, which may wait long for a silent server.
    _shown_error: Waiting<'a>,
}

struct Sink<'a, P> {
    context: &'a Context,
    class: &'a str,
    plugin: P,
    preparer: Preparer,
    bad_records: BadRecords,
    consumer: Box<dyn Consumer>,
    handle: Arc<SinkHandle>,
    /// This stays short: only one batch is read ahead, and the consumer is paused while a put waits to be retried.
    backlog: VecDeque<PendingBatch>,
    /// Reading ahead met this event in place of records. It is handled after the put.
    deferred_event: Option<Result<Event, TopicsError>>,
    retry: Option<Retry<'a>>,
    /// The status shows this until a flush succeeds.
    flush_error: Option<Waiting<'a>>,
    offsets: SinkOffsets,
}

impl<P: SinkPlugin> Sink<'_, P> {
    async fn run(
        &mut self,
        mut replays: mpsc::Receiver<Replay>,
        side_input_error: impl Future<Output = TaskError>,
    ) -> Result<(), TaskError> {
        let context = self.context;
        let mut side_input_error = std::pin::pin!(side_input_error);
        let mut commands = context.command.subscribe();
        let mut reported = None;
        let mut keep_alive_at = None;
        let mut has_just_committed = false;
        loop {
            let command = *commands.borrow_and_update();
            if command == Command::Stop {
                return Ok(());
            }
            if let Some(event) = self.deferred_event.take() {
                self.handle_event(event?).await?;
            }
            let is_paused = command == Command::Pause;
            self.consumer.set_paused(is_paused || self.retry.is_some()).await?;
            if reported != Some(command) {
                self.commit(if is_paused { FlushReason::Ending } else { FlushReason::Scheduled }).await?;
                context.report_following(command);
                reported = Some(command);
                keep_alive_at = is_paused.then(|| Instant::now() + KEEP_ALIVE);
            }
            let commit_at = self.offsets.next_commit().into_iter().chain(self.plugin.control().flush_by).min();
            let put_at = if is_paused { None } else { self.next_put() };
            let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
            // A plugin that asks for one flush after another must still get its records and its rebalances.
            let may_commit = !std::mem::take(&mut has_just_committed);
            if is_due(commit_at) && may_commit {
                self.commit(FlushReason::Scheduled).await?;
                has_just_committed = true;
            } else if is_due(put_at) {
                // Under load the backlog is never empty, so the `select!` below never gets to see this error.
                if let Some(error) = (&mut side_input_error).now_or_never() {
                    return Err(error);
                }
                self.put_next().await?;
            } else if is_due(keep_alive_at) {
                if let Err(fault) = self.plugin.keep_alive().await {
                    let reason = retry_reason(fault)?;
                    tracing::warn!("keep-alive failed: {reason}");
                }
                keep_alive_at = Some(Instant::now() + KEEP_ALIVE);
            } else {
                let blocked_until = context.pipeline.rate_limit.as_ref().and_then(RateLimit::blocked_until);
                let idle = if self.handle.positions.lock().is_empty() { Wait::Partitions } else { Wait::Records };
                let _waiting =
                    context.monitor.waiting(if blocked_until.is_some() { Wait::RateLimit } else { idle }, "");
                let read = async {
                    if let Some(deadline) = blocked_until {
                        tokio::time::sleep_until(deadline).await;
                    }
                    context.monitor.time.split(Spent::Conversion, Spent::Topics, self.consumer.next()).await
                };
                tokio::select! {
                    biased;
                    _ = commands.changed() => {}
                    error = &mut side_input_error => return Err(error),
                    Some(replay) = replays.recv(), if self.backlog.is_empty() => self.queue_replay(replay).await?,
                    event = read => self.handle_event(event?).await?,
                    () = sleep_until([commit_at, put_at, keep_alive_at].into_iter().flatten().min()) => {}
                }
            }
        }
    }

    async fn handle_event(&mut self, event: Event) -> Result<(), TaskError> {
        match event {
            Event::Records(fetched) => self.backlog.push_back(PendingBatch::new(fetched, None)),
            Event::Assigned(partitions) => self.open(partitions).await?,
            Event::Revoked { partitions, lost: true } => {
                let count = partitions.len();
                tracing::warn!("the group took {count} partitions away; their uncommitted records will come again");
                self.release(&partitions).await?;
            }
            Event::Revoked { partitions, lost: false } => {
                self.commit(FlushReason::Ending).await?;
                self.release(&partitions).await?;
            }
            Event::TopicReplaced(topic) => {
                let reason = format!("the topic {topic} was deleted. A new one of that name is read from its start");
                return Err(TaskError::Retriable(reason));
            }
        }
        Ok(())
    }

    async fn open(&mut self, partitions: Vec<TopicPartition>) -> Result<(), TaskError> {
        for TopicPartition { topic, .. } in &partitions {
            self.plugin.set_topic_id(topic, self.consumer.topic_id(topic));
        }
        self.plugin.set_partition_counts(self.consumer.partition_counts());
        let seeks = if partitions.is_empty() { Offsets::new() } else { self.plugin.open(&partitions).await? };
        self.consumer.assign(&seeks).await?;
        tracing::debug!("assigned {} partitions", partitions.len());
        let positions = partitions.iter().map(|partition| (partition.clone(), seeks.get(partition).copied()));
        self.handle.positions.lock().extend(positions);
        if !seeks.is_empty() {
            self.offsets.advance(seeks);
        }
        Ok(())
    }

    /// Records of these partitions that were not put yet are left to their next owner. A waiting replay is given up.
    async fn release(&mut self, partitions: &[TopicPartition]) -> Result<(), TaskError> {
        self.handle.positions.lock().retain(|partition, _| !partitions.contains(partition));
        self.offsets.forget(partitions);
        for pending in &mut self.backlog {
            pending.forget(partitions);
        }
        self.backlog.retain(|pending| !pending.fetched.batch.is_empty() && pending.replay.is_none());
        if self.backlog.is_empty() {
            self.retry = None;
            self.flush_error = None;
        }
        self.plugin.close(partitions).await?;
        Ok(self.consumer.release().await?)
    }

    async fn queue_replay(&mut self, Replay { records, done }: Replay) -> Result<(), TaskError> {
        // A dead letter may come from a topic that this task does not read, and whose id the plugin still needs.
        let mut topics = records.batch.topics.clone();
        topics.retain(|topic| self.consumer.topic_id(topic).is_none());
        if !topics.is_empty() {
            let client = self.context.client(Role::Consumer, "consumer");
            for (topic, id) in self.context.env.topics.ids(client, topics).await.map_err(TaskError::from_write)? {
                self.plugin.set_topic_id(&topic, Some(id));
            }
        }
        self.backlog.push_back(PendingBatch::new(records, Some(done)));
        Ok(())
    }

    fn next_put(&self) -> Option<Instant> {
        self.backlog.front()?;
        Some(self.retry.as_ref().map_or_else(Instant::now, |retry| retry.at))
    }

    async fn take_prepared(&mut self, pending: &mut PendingBatch) -> Result<WritableBatch, ConvertError> {
        let _converting = self.context.monitor.time.on(Spent::Conversion);
        let flow = match std::mem::replace(&mut pending.preparation, Preparation::NotStarted) {
            Preparation::NotStarted => self.preparer.prepare(&pending.fetched).await?,
            Preparation::InBackground(preparing) => preparing.finish().await?,
            Preparation::Done(writable) => return Ok(writable),
        };
        Ok(self.bad_records.cut_at_fatal(flow, Some(pending.original())))
    }

    async fn put_next(&mut self) -> Result<(), TaskError> {
        let Some(mut pending) = self.backlog.pop_front() else { return Ok(()) };
        let mut writable = match self.take_prepared(&mut pending).await {
            Ok(writable) => writable,
            Err(ConvertError::Task(error)) => return Err(error),
            Err(ConvertError::Outage(cause)) => {
                self.retry_later(pending, Wait::SchemaRegistry, &cause);
                return Ok(());
            }
        };
        match self.put(&mut writable.flow, pending.original()).await {
            Ok(rejections) => {
                self.retry = None;
                writable.flow.reject(rejections, Stage::TaskPut, self.class);
                self.after_put(pending, writable).await
            }
            Err(fault) => {
                let cause = self.retry_reason(fault)?;
                pending.preparation = Preparation::Done(writable);
                self.retry_later(pending, Wait::Retry, &cause);
                Ok(())
            }
        }
    }

    /// Any other error of `put` or `flush` may mean that earlier records were lost. A later flush could still succeed,
    /// so nothing more may be committed. The same holds if the plugin asks for a restart.
    fn retry_reason(&mut self, fault: Fault) -> Result<String, TaskError> {
        let mut reason = retry_reason(fault);
        if let Some(note) = self.plugin.control().requested_restart.take() {
            *self.context.restart_note.lock() = Some(note);
            reason = reason.and_then(|reason| Err(TaskError::Retriable(reason)));
        }
        if reason.is_err() {
            self.offsets.discard_uncommitted();
            self.plugin.control().flush_by = None;
        }
        reason
    }

    fn retry_later(&mut self, pending: PendingBatch, wait: Wait, cause: &str) {
        let context = self.context;
        let mut backoff = self.retry.take().map(|retry| retry.backoff).unwrap_or_default();
        let delay = context.monitor.retry_delay(&mut backoff);
        let _shown_error = context.monitor.retrying(wait, delay, cause);
        self.retry = Some(Retry { at: Instant::now() + delay, backoff, _shown_error });
        self.backlog.push_front(pending);
    }

    /// After a large batch, this reads and starts to prepare the next one while the plugin is busy.
    async fn put(&mut self, flow: &mut StageOutput, original: Original<'_>) -> Result<Vec<Rejection>, Fault> {
        let context = self.context;
        let origins = origins(&mut flow.batch, &flow.inputs, original);
        context.confirm_ownership().await;
        if flow.batch.is_empty() {
            return Ok(Vec::new());
        }
        let reads_ahead = original.batch.weight() >= OVERLAP_BYTES
            && self.backlog.is_empty()
            && !self.handle.has_waiting_replay()
            && self.retry.is_none()
            && context.pipeline.rate_limit.is_none();
        let read_ahead = async {
            match self.consumer.next().await {
                Ok(Event::Records(fetched)) => {
                    let next = self.backlog.push_back_mut(PendingBatch::new(fetched, None));
                    next.preparation =
                        Preparation::InBackground(self.preparer.prepare_in_background(next.fetched.clone()).await);
                }
                other => self.deferred_event = Some(other),
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = read_ahead, if reads_ahead => never,
            result = in_plugin(context, self.plugin.put(&mut flow.batch, origins)) => result,
        }
    }

    /// Deals with the batch's bad records, and moves the offsets up to the one that fails the task, if any does.
    async fn after_put(&mut self, pending: PendingBatch, mut writable: WritableBatch) -> Result<(), TaskError> {
        let context = self.context;
        let batch = &pending.fetched.batch;
        if let Some(limit) = &context.pipeline.rate_limit {
            limit.charge(batch.len());
        }
        context.monitor.count_altered(writable.flow.altered);
        let fatal = self.bad_records.handle(&mut writable, Some(pending.original())).await?;
        let flow = writable.flow;
        let is_written = |input: &&u32| flow.failures.binary_search_by_key(*input, |failure| failure.input).is_err();
        context.monitor.batch_done(flow.inputs.iter().filter(is_written).count() as u64);
        if let Some(done) = pending.replay {
            match self.flush(FlushReason::Replay).await {
                Ok(_) => {
                    context.monitor.count(Counter::RecordsReplayed, batch.len() as u64);
                    let _ = done.send(flow.failures.len());
                }
                // With no answer the dead letters are not marked as replayed, so the next request sends them again.
                Err(fault) => {
                    let reason = self.retry_reason(fault)?;
                    tracing::warn!("replayed records were not flushed: {reason}");
                }
            }
            return Ok(());
        }
        context.monitor.count(Counter::RecordsRead, batch.len() as u64);
        context.track_topics(&batch.topics);
        self.advance(&pending.fetched, fatal.as_ref().map_or(batch.len(), |failure| failure.input as usize));
        match fatal {
            Some(failure) => Err(bad_records::task_error(context, &failure, Some(pending.original()))),
            None => Ok(()),
        }
    }

    /// Moves the offsets past the first `count` records.
    fn advance(&mut self, fetched: &Fetched, count: usize) {
        let offsets = offsets_after(fetched, count);
        for (partition, offset) in &offsets {
            if let Some(position) = self.handle.positions.lock().get_mut(partition) {
                *position = Some(*offset);
            }
        }
        let last_record = count.checked_sub(1).map(|last| fetched.batch.record(last));
        self.handle.lag_meter.note_put(last_record.and_then(|record| record.timestamp()));
        self.offsets.advance(offsets);
    }

    async fn flush(&mut self, reason: FlushReason) -> Result<Offsets, Fault> {
        self.plugin.control().reason = reason;
        self.plugin.control().flush_by = None;
        self.context.confirm_ownership().await;
        in_plugin(self.context, self.plugin.flush(self.offsets.current())).await
    }

    /// Commits only what the plugin's `flush` reports as durable.
    async fn commit(&mut self, reason: FlushReason) -> Result<(), TaskError> {
        self.offsets.cancel_scheduled_commit();
        if self.offsets.is_all_committed() && self.plugin.control().flush_by.is_none() {
            return Ok(());
        }
        let durable = match self.flush(reason).await {
            Ok(durable) => self.offsets.without_committed(durable),
            Err(fault) => {
                let cause = self.retry_reason(fault)?;
                self.offsets.commit_failed(&cause);
                self.flush_error = Some(self.context.monitor.waiting(Wait::Retry, &cause));
                return Ok(());
            }
        };
        self.flush_error = None;
        self.context.fail_point.freeze_at("sink-before-commit").await;
        if !durable.is_empty()
            && let Err(error) = self.context.monitor.during(Wait::Commit, self.consumer.commit(&durable)).await
        {
            self.offsets.commit_failed(&error.to_string());
            return Ok(());
        }
        self.offsets.commit_succeeded(durable);
        Ok(())
    }

    async fn commit_and_close(&mut self) -> Result<(), TaskError> {
        self.commit(FlushReason::Ending).await?;
        let assigned = Vec::from_iter(self.handle.positions.lock().keys().cloned());
        Ok(self.plugin.close(&assigned).await?)
    }

    /// Commits what was put before the run ended, unless the plugin has trapped. Only a bad record keeps it in its group.
    async fn finish(mut self, result: Result<(), TaskError>) -> Result<(), TaskError> {
        let limit = self.context.env.config.stop_timeout;
        if !matches!(result, Err(TaskError::Trap(_))) {
            let error = match timeout(limit, self.commit_and_close()).await {
                Ok(Ok(())) => timeout(limit, self.plugin.stop()).await.ok().and_then(Result::err).map(TaskError::from),
                Ok(Err(error)) => Some(error),
                Err(_elapsed) => None,
            };
            if let Some(error) = error {
                tracing::warn!("while stopping: {}", error.into_trace());
            }
        }
        if matches!(result, Err(TaskError::BadRecord(..))) {
            *self.context.failed_consumer.lock() = Some(self.consumer);
        } else {
            let _ = timeout(limit, self.consumer.close()).await;
        }
        result
    }
}

async fn in_plugin<T>(context: &Context, call: impl Future<Output = T>) -> T {
    context.monitor.during(Wait::Sink, context.monitor.time.split(Spent::Plugin, Spent::Target, call)).await
}

/// Lists where each record of `batch` was read. Topics that a transform has renamed are added to its list of topics.
fn origins(batch: &mut Batch, inputs: &[u32], original: Original<'_>) -> Origins {
    let topics = Vec::from_iter(original.batch.topics.iter().map(|topic| batch.topic_index(topic)));
    let records = || inputs.iter().map(|&input| &original.batch.records[input as usize]);
    Origins {
        topics: records().map(|record| topics[record.topic as usize]).collect(),
        partitions: records().map(|record| record.partition).collect(),
        offsets: inputs.iter().map(|&input| original.offsets[input as usize]).collect(),
        replayed: original.is_replay,
    }
}
