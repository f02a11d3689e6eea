//! The sink loop: read, convert, put, and commit what the sink reports as durable.

use std::collections::VecDeque;
use std::time::Duration;

use ferrule_data::Stage;
use ferrule_data::converters::Converters;
use ferrule_model::config::split_list;
use ferrule_model::plugin::{Offsets, Origin, TopicPartition};
use ferrule_sandbox::SinkGuest;
use ferrule_topics::{Consumer, Event, Fetched, Role, Subscription, whole_name_regex};
use tokio::time::Instant;

use super::chain::Chain;
use super::failures::{self, FailurePolicy};
use super::{Context, Control, Ending, KEEP_ALIVE, retriable, sleep_until};
use crate::State;
use crate::backoff::Backoff;
use crate::config::keys::{TOPICS, TOPICS_REGEX};

/// A sink that has had nothing for this long commits without waiting for its interval.
const QUIET: Duration = Duration::from_secs(1);

pub async fn run(context: &Context) -> Result<(), Ending> {
    let (worker, deployment) = (&context.worker, context.deployment());
    let subscription = match deployment.get(TOPICS_REGEX).filter(|regex| !regex.is_empty()) {
        Some(regex) => Subscription::Pattern(whole_name_regex(regex).map_err(Ending::Fail)?),
        None => Subscription::Names(split_list(deployment.get(TOPICS).unwrap_or_default()).map(Into::into).collect()),
    };
    let converters = worker.config.converters(&deployment.config)?;
    let group = worker.config.consumer_group(&deployment.name, &deployment.config);
    let mut guest = SinkGuest::new(context.instantiate().await?)?;
    guest.start(&context.task.config, &group).await?;
    let mut sink = Sink {
        context,
        guest,
        converters,
        chain: Chain::start(context).await?,
        policy: FailurePolicy::new(context).await?,
        consumer: worker.topics.consumer(context.client(Role::Consumer, "consumer"), &group, subscription).await?,
        assigned: Vec::new(),
        backlog: VecDeque::new(),
        retry: None,
        current: Offsets::new(),
        committed: Offsets::new(),
        commit_by: None,
        quiet_at: None,
        commit_retries: Backoff::default(),
    };
    let ended = sink.run().await;
    sink.finish(ended).await
}

struct Sink<'a> {
    context: &'a Context,
    guest: SinkGuest,
    converters: Converters,
    chain: Chain,
    policy: FailurePolicy,
    consumer: Box<dyn Consumer>,
    assigned: Vec<TopicPartition>,
    /// Read but not yet put. The consumer is paused while anything waits here, so it stays short.
    backlog: VecDeque<Fetched>,
    /// When to offer the first of the backlog again.
    retry: Option<(Instant, Backoff)>,
    /// Past every record that was put.
    current: Offsets,
    committed: Offsets,
    commit_by: Option<Instant>,
    quiet_at: Option<Instant>,
    commit_retries: Backoff,
}

impl Sink<'_> {
    async fn run(&mut self) -> Result<(), Ending> {
        let mut controls = self.context.task.control.subscribe();
        let (mut reported, mut keep_alive_at) = (None, None);
        loop {
            let control = *controls.borrow_and_update();
            if control == Control::Stop {
                return Ok(());
            }
            let paused = control == Control::Pause;
            self.consumer.set_paused(paused || self.retry.is_some()).await?;
            if reported.replace(control) != Some(control) {
                self.commit().await?;
                self.context.report(if paused { State::Paused } else { State::Running }, None);
                keep_alive_at = paused.then(|| Instant::now() + KEEP_ALIVE);
            }
            let commit_at = self.commit_by.into_iter().chain(self.quiet_at).min();
            let put_at =
                (!paused && !self.backlog.is_empty()).then(|| self.retry.map_or_else(Instant::now, |(at, _)| at));
            let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
            if is_due(commit_at) {
                self.commit().await?;
            } else if is_due(put_at) {
                self.put().await?;
            } else if is_due(keep_alive_at) {
                if let Err(reason) = retriable(self.guest.keep_alive().await)? {
                    tracing::warn!("keep-alive failed: {reason}");
                }
                keep_alive_at = Some(Instant::now() + KEEP_ALIVE);
            } else {
                tokio::select! {
                    biased;
                    _ = controls.changed() => {}
                    event = self.consumer.next() => self.handle(event?).await?,
                    () = sleep_until([commit_at, put_at, keep_alive_at].into_iter().flatten().min()) => {}
                }
            }
        }
    }

    async fn handle(&mut self, event: Event) -> Result<(), Ending> {
        match event {
            Event::Records(fetched) => self.backlog.push_back(fetched),
            Event::Assigned(partitions) => {
                let seeks = if partitions.is_empty() { Offsets::new() } else { self.guest.open(&partitions).await? };
                self.consumer.assign(&seeks).await?;
                tracing::debug!("assigned {} partitions", partitions.len());
                self.assigned.extend(partitions);
                if !seeks.is_empty() {
                    self.current.extend(seeks);
                    self.schedule_commit();
                }
            }
            Event::Revoked { partitions, lost } => {
                if lost {
                    tracing::warn!(
                        "the group took {} partitions away; their uncommitted records will come again",
                        partitions.len()
                    );
                } else {
                    self.commit().await?;
                }
                self.assigned.retain(|at| !partitions.contains(at));
                self.current.retain(|at, _| !partitions.contains(at));
                self.committed.retain(|at, _| !partitions.contains(at));
                self.backlog.iter_mut().for_each(|fetched| fetched.forget(&partitions));
                self.backlog.retain(|fetched| !fetched.batch.is_empty());
                self.retry.take_if(|_| self.backlog.is_empty());
                self.guest.close(&partitions).await?;
                self.consumer.release().await?;
            }
        }
        Ok(())
    }

    async fn put(&mut self) -> Result<(), Ending> {
        let Some(fetched) = self.backlog.pop_front() else { return Ok(()) };
        let mut flow = self.chain.apply(self.converters.deserialise(&fetched.batch), &fetched.offsets).await?;
        self.policy.limit(&mut flow);
        let mut batch = std::mem::take(&mut flow.batch);
        let topics: Vec<_> = fetched.batch.topics.iter().map(|topic| batch.topic_index(topic)).collect();
        let origin = |&input: &u32| {
            let (record, offset) = (&fetched.batch.records[input as usize], fetched.offsets[input as usize]);
            Origin { topic: topics[record.topic as usize], partition: record.partition, offset, replayed: false }
        };
        let origins: Vec<_> = flow.inputs.iter().map(origin).collect();
        let put = if origins.is_empty() { Ok(Vec::new()) } else { self.guest.put(batch, &origins).await };
        // The error may have been that of writing out earlier records.
        match retriable(put).inspect_err(|_| self.current.clone_from(&self.committed))? {
            Ok(rejections) => flow.reject(rejections, Stage::TaskPut, &self.context.deployment().plugin.class),
            Err(reason) => {
                let mut backoff = self.retry.map_or_else(Backoff::default, |(_, backoff)| backoff);
                let delay = backoff.next();
                tracing::warn!("offering the same records again in {} ms: {reason}", delay.as_millis());
                self.retry = Some((Instant::now() + delay, backoff));
                self.backlog.push_front(fetched);
                return Ok(());
            }
        }
        self.retry = None;
        self.context.task.usage.count("records_read", fetched.batch.len() as u64);
        self.context.count_altered(flow.altered);
        self.context.worker.track_topics(&self.context.deployment().name, &fetched.batch.topics);
        self.policy.limit(&mut flow);
        self.policy.report(&flow.failures, Some(&fetched)).await?;
        let fatal = self.policy.fatal(&flow.failures);
        self.advance(&fetched, fatal.map_or(fetched.batch.len(), |failure| failure.input as usize));
        fatal.map_or(Ok(()), |failure| Err(failures::ending(failure, Some(&fetched))))
    }

    /// Moves the current offsets past the first `count` records.
    fn advance(&mut self, fetched: &Fetched, count: usize) {
        let mut end = 0;
        for run in fetched.batch.records[..count].chunk_by(|a, b| (a.topic, a.partition) == (b.topic, b.partition)) {
            end += run.len();
            let at = TopicPartition {
                topic: fetched.batch.topics[run[0].topic as usize].clone(),
                partition: run[0].partition,
            };
            self.current.insert(at, fetched.offsets[end - 1] + 1);
        }
        self.schedule_commit();
    }

    fn schedule_commit(&mut self) {
        self.commit_by.get_or_insert_with(|| Instant::now() + self.context.worker.config.commit_interval);
        self.quiet_at = Some(Instant::now() + QUIET);
    }

    /// A failed flush or commit is tried again; until then the records would only come again.
    async fn commit(&mut self) -> Result<(), Ending> {
        (self.commit_by, self.quiet_at) = (None, None);
        if self.current == self.committed {
            return Ok(());
        }
        // A second flush could succeed although the first has lost what it held, so none may follow.
        let flushed = retriable(self.guest.flush(&self.current).await);
        let outcome = match flushed.inspect_err(|_| self.current.clone_from(&self.committed))? {
            Ok(mut durable) => {
                durable.retain(|at, offset| self.committed.get(at) != Some(offset));
                let committed = if durable.is_empty() { Ok(()) } else { self.consumer.commit(&durable).await };
                committed.map(|()| self.committed.extend(durable)).map_err(|error| error.to_string())
            }
            Err(reason) => Err(reason),
        };
        let again_in = match outcome {
            Ok(()) => {
                self.commit_retries = Backoff::default();
                (self.current != self.committed).then(|| self.context.worker.config.commit_interval.max(QUIET))
            }
            Err(reason) => {
                tracing::warn!("offsets were not committed: {reason}");
                Some(self.commit_retries.next())
            }
        };
        self.commit_by = again_in.map(|delay| Instant::now() + delay);
        Ok(())
    }

    /// Commits what was put before the end, unless the guest is gone or has failed to make it durable.
    async fn finish(mut self, ended: Result<(), Ending>) -> Result<(), Ending> {
        let timeout = self.context.worker.config.stop_timeout;
        if !matches!(ended, Err(Ending::Trap(_))) {
            let wind_up = async {
                self.commit().await?;
                self.guest.close(&self.assigned).await?;
                Ok::<_, Ending>(())
            };
            let stopped = match tokio::time::timeout(timeout, wind_up).await {
                Ok(Ok(())) => {
                    tokio::time::timeout(timeout, self.guest.stop()).await.unwrap_or(Ok(())).map_err(Ending::from)
                }
                other => other.unwrap_or(Ok(())),
            };
            if let Err(Ending::Retry(reason) | Ending::Trap(reason) | Ending::Fail(reason)) = stopped {
                tracing::warn!("while stopping: {reason}");
            }
        }
        let _ = tokio::time::timeout(timeout, self.consumer.close()).await;
        ended
    }
}
