//! The first part of the source loop, which makes every call to the plugin.

use std::sync::Arc;
use std::time::Duration;

use ferrule_deploy::RateLimit;
use ferrule_sandbox::{Fault, Interrupt, Polled};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::committer::StoredOffsets;
use super::pacing::{Pacing, Poll};
use super::plugin::SourcePlugin;
use crate::backoff::Backoff;
use crate::bottleneck::Spent;
use crate::context::{Context, KEEP_ALIVE, OVERLAP_BYTES};
use crate::error::{TaskError, retry_reason};
use crate::monitor::{Wait, Waiting};
use crate::signals::{self, Signal, UnstoredSignals};
use crate::status::Command;

/// This is longer than a source waits to connect. So a poll that lasts longer has reconnected, and waits for records.
const SHOW_ERROR_FOR: Duration = Duration::from_secs(35);

pub struct Poller<'a, P> {
    context: &'a Context,
    plugin: P,
    interrupt: &'a Arc<Interrupt>,
    stored: &'a StoredOffsets,
    signals: mpsc::Receiver<Signal>,
    unstored_signals: UnstoredSignals,
    last_call: Instant,
    /// The next poll waits until then.
    next_poll_at: Option<Instant>,
    error_backoff: Backoff,
    pacing: Pacing,
}

impl<'a, P: SourcePlugin> Poller<'a, P> {
    /// From now on, the task's signals come to this poller.
    pub fn new(context: &'a Context, plugin: P, interrupt: &'a Arc<Interrupt>, stored: &'a StoredOffsets) -> Self {
        let (sender, signals) = signals::channel(interrupt.clone());
        *context.signals.lock() = Some(sender);
        Self {
            context,
            plugin,
            interrupt,
            stored,
            signals,
            unstored_signals: UnstoredSignals::default(),
            last_call: Instant::now(),
            next_poll_at: None,
            error_backoff: Backoff::default(),
            pacing: Pacing::default(),
        }
    }

    pub async fn run(
        &mut self,
        to_sender: mpsc::Sender<Polled>,
        committer_ended: &CancellationToken,
    ) -> Result<(), TaskError> {
        let context = self.context;
        let rate_limit = context.pipeline.rate_limit.as_ref();
        let _polling = context.monitor.waiting(Wait::Source, "");
        let mut commands = context.command.subscribe();
        let mut reported = None;
        let mut shown_error = None;
        loop {
            self.interrupt.clear();
            let command = *commands.borrow_and_update();
            if command == Command::Stop {
                return Ok(());
            }
            if reported != Some(command) {
                context.report_following(command);
                reported = Some(command);
            }
            self.tell_stored_offsets().await?;
            let next_poll_at = self.next_poll_at;
            let may_poll = async {
                if let Some(deadline) = next_poll_at {
                    tokio::time::sleep_until(deadline).await;
                }
                if let Some(deadline) = rate_limit.and_then(RateLimit::blocked_until) {
                    context.monitor.during(Wait::RateLimit, tokio::time::sleep_until(deadline)).await;
                }
                to_sender.reserve().await
            };
            tokio::select! {
                biased;
                () = committer_ended.cancelled() => return Ok(()),
                _ = commands.changed() => {}
                () = self.stored.changed() => {}
                Some(signal) = self.signals.recv() => self.deliver(signal).await?,
                Ok(permit) = may_poll, if command == Command::Run => {
                    shown_error = self.poll(permit, shown_error.take()).await?;
                }
                () = tokio::time::sleep_until(self.last_call + KEEP_ALIVE) => self.keep_alive().await?,
            }
        }
    }

    /// Takes the error that the status shows, and returns the one that it is to show next.
    async fn poll(
        &mut self,
        permit: mpsc::Permit<'_, Polled>,
        shown_error: Option<Waiting<'a>>,
    ) -> Result<Option<Waiting<'a>>, TaskError> {
        let context = self.context;
        let max_records = context.pipeline.rate_limit.as_ref().map_or(u32::MAX, RateLimit::batch_size);
        let started = Instant::now();
        let polling = self.plugin.poll(max_records, self.interrupt);
        let result =
            showing_error(shown_error, context.monitor.time.split(Spent::Plugin, Spent::Source, polling)).await;
        self.last_call = Instant::now();
        let polled = match result {
            Ok(polled) => polled,
            Err(fault) => {
                let reason = retry_reason(fault)?;
                let delay = context.monitor.retry_delay(&mut self.error_backoff);
                self.next_poll_at = Some(self.last_call + delay);
                if context.is_stopping() {
                    return Ok(None);
                }
                return Ok(Some(context.monitor.retrying(Wait::Retry, delay, &reason)));
            }
        };
        self.error_backoff = Backoff::default();
        let is_empty = polled.batch.is_empty() && polled.checkpoints.is_empty();
        let is_trickle = self.interrupt.take_caught_up() && polled.batch.weight() < OVERLAP_BYTES;
        let poll = Poll { started, ended: self.last_call, is_empty, is_trickle };
        let pause = self.pacing.pause_after(poll, context.monitor.round_trips.shortest());
        self.next_poll_at = pause.map(|pause| self.last_call + pause);
        if !is_empty {
            self.hand_over(polled, permit);
        }
        Ok(None)
    }

    fn hand_over(&mut self, polled: Polled, permit: mpsc::Permit<'_, Polled>) {
        if let Some(limit) = &self.context.pipeline.rate_limit {
            limit.charge(polled.batch.len());
        }
        if !polled.checkpoints.is_empty() {
            self.unstored_signals.count_polled_batch();
        }
        let is_large = polled.batch.weight() >= OVERLAP_BYTES;
        permit.send(polled);
        if is_large {
            // tokio runs the task that was woken last on this thread, where the sender would have to wait for the plugin.
            // An empty task takes that place, which lets another thread take the sender. Snapshots are over a tenth slower without it.
            tokio::spawn(async {});
        }
    }

    async fn keep_alive(&mut self) -> Result<(), TaskError> {
        if let Err(fault) = self.plugin.keep_alive().await {
            let reason = retry_reason(fault)?;
            tracing::warn!("keep-alive failed: {reason}");
        }
        self.last_call = Instant::now();
        Ok(())
    }

    async fn deliver(&mut self, Signal { json, accepted, stored }: Signal) -> Result<(), TaskError> {
        // The request has timed out, and the operator was told that the signal was not taken.
        if accepted.is_closed() {
            return Ok(());
        }
        let answer = match self.plugin.signal(&json).await {
            Ok(()) => {
                self.unstored_signals.add(stored);
                Ok(())
            }
            Err(Fault::Plugin(refusal)) => Err(refusal),
            Err(fault) => return Err(fault.into()),
        };
        let _ = accepted.send(answer);
        Ok(())
    }

    async fn tell_stored_offsets(&mut self) -> Result<(), TaskError> {
        self.unstored_signals.confirm(self.stored.batches());
        let offsets = self.stored.take();
        if offsets.is_empty() {
            return Ok(());
        }
        if let Err(fault) = self.plugin.durable(offsets.clone()).await {
            let reason = retry_reason(fault)?;
            tracing::warn!("the plugin could not act on its stored offsets, and will be told again: {reason}");
            self.stored.put_back(offsets);
        }
        Ok(())
    }

    pub async fn stop_plugin(mut self) {
        let timeout = self.context.env.config.stop_timeout;
        let stop = async {
            self.tell_stored_offsets().await?;
            self.plugin.stop().await.map_err(TaskError::from)
        };
        if let Ok(Err(error)) = tokio::time::timeout(timeout, stop).await {
            tracing::warn!("while stopping: {}", error.into_trace());
        }
    }
}

/// Keeps the last error in the status during the next attempt, which may wait long for a silent server.
async fn showing_error<T>(shown_error: Option<Waiting<'_>>, attempt: impl Future<Output = T>) -> T {
    let mut attempt = std::pin::pin!(attempt);
    if let Some(_shown) = shown_error
        && let Ok(result) = tokio::time::timeout(SHOW_ERROR_FOR, &mut attempt).await
    {
        return result;
    }
    attempt.await
}
