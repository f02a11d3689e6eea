//! Runs a task's instances, and starts another after a setback.

use std::time::Duration;

use ferrule_model::plugin::PluginKind;
use ferrule_store::Cause;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::{Context, Control, Counter, Ending, Wait, internal_error, revival, sink, source};
use crate::State;
use crate::backoff::Backoff;

/// A task that has run this long starts afresh with its restart limit and its back-off.
const PROVEN: Duration = Duration::from_secs(600);

impl Context {
    pub(super) async fn supervise(&self) {
        let mut control = self.task.control.subscribe();
        let afresh = || (Backoff::default(), 0, revival::restart_delays(self.deployment()));
        let (mut backoff, mut restarts, mut after_failure) = afresh();
        loop {
            self.task.revival.instance_starts();
            if *control.borrow() == Control::Pause {
                self.report(State::Paused, None);
            }
            if !control.wait_for(|control| *control != Control::Pause).await.is_ok_and(|now| *now == Control::Run) {
                return;
            }
            let started = Instant::now();
            let Err(ending) = self.monitor().during(Wait::Start, self.run_instance()).await else { return };
            if started.elapsed() >= PROVEN {
                (backoff, restarts, after_failure) = afresh();
            }
            let limit = self.deployment().restart_limit;
            let (trace, record) = match ending {
                Ending::Retry(trace) => {
                    self.wait_to_retry(trace, backoff.next()).await;
                    continue;
                }
                Ending::Trap(trace) if restarts < limit => {
                    restarts += 1;
                    self.wait_to_retry(trace, backoff.next()).await;
                    continue;
                }
                Ending::Trap(trace) => {
                    (format!("{trace}\nRestarted {limit} times, which is sandbox.restart.limit"), None)
                }
                Ending::Fail(trace) => (trace, None),
                Ending::BadRecord(trace, record) => (trace, Some(*record)),
            };
            self.stay_failed(trace, record, after_failure.as_mut().map(Backoff::next)).await;
            restarts = 0;
        }
    }

    async fn wait_to_retry(&self, trace: String, delay: Duration) {
        let (trace, mut control) = (self.deployment().redact(&trace), self.task.control.subscribe());
        if *control.borrow() == Control::Stop {
            return tracing::debug!("while stopping: {trace}");
        }
        tracing::warn!("restarting in {} ms: {trace}", delay.as_millis());
        self.monitor().count(Counter::Retries, 1);
        self.report(State::Restarting, Some(trace));
        let _ = tokio::time::timeout(delay, control.wait_for(|control| *control != Control::Run)).await;
    }

    /// Until the task is stopped, its record is skipped, or the delay has passed.
    async fn stay_failed(&self, trace: String, record: Option<Cause>, delay: Option<Duration>) {
        let (trace, mut control) = (self.deployment().redact(&trace), self.task.control.subscribe());
        tracing::error!("failed: {trace}");
        delay.inspect(|delay| tracing::warn!("restarting in {} ms, as restart.failed.tasks asks", delay.as_millis()));
        let revived = self.task.revival.wait(record, delay);
        self.report(State::Failed, Some(trace));
        tokio::select! {
            () = revived => {
                self.monitor().count(Counter::Retries, 1);
                self.report(State::Restarting, None);
            }
            _ = control.wait_for(|control| *control == Control::Stop) => {}
        }
    }

    async fn run_instance(&self) -> Result<(), Ending> {
        let run = match self.deployment().plugin.kind {
            PluginKind::Sink => sink::run(self).boxed(),
            _ => source::run(self).boxed(),
        };
        // A fault of the worker's own must not leave a dead task that shows as running.
        std::panic::AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|_| Err(internal_error()))
    }
}
