//! Runs a task again and again, each time with a new instance of its plugin, until it is told to stop.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use ferrule_config::keys;
use ferrule_deploy::{Deployment, Pipeline};
use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Fault, Instance, SinkGuest, SourceGuest};
use ferrule_store::Cause;
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::context::Context;
use crate::error::TaskError;
use crate::monitor::{Counter, Wait};
use crate::status::{Command, State};
use crate::{sink, source};

/// After a run this long, earlier errors no longer count towards the restart limit or the back-off.
const STABLE_AFTER: Duration = Duration::from_secs(600);

struct Restarts {
    backoff: Backoff,
    traps: u32,
    /// This is `None` unless `restart.failed.tasks` is set.
    after_failure: Option<Backoff>,
}

impl Restarts {
    fn new(pipeline: &Pipeline) -> Self {
        let millis = |key, default| Duration::from_millis(pipeline.number(key).unwrap_or(default));
        let after_failure = Backoff::new(
            millis(keys::RESTART_DELAY, keys::DEFAULT_RESTART_DELAY_MS),
            millis(keys::RESTART_MAX_DELAY, keys::DEFAULT_RESTART_MAX_DELAY_MS),
        );
        Self {
            backoff: Backoff::default(),
            traps: 0,
            after_failure: pipeline.is_true(keys::RESTART).then_some(after_failure),
        }
    }
}

pub struct Supervisor {
    pub context: Arc<Context>,
    pub deployment: Arc<Deployment>,
    pub config: Settings,
}

impl Supervisor {
    pub async fn run(&self) {
        let context = &self.context;
        let trap_limit = context.pipeline.number("sandbox.restart.limit").unwrap_or(context.env.config.restart_limit);
        let mut commands = context.command.subscribe();
        let mut restarts = Restarts::new(&context.pipeline);
        loop {
            context.skips.run_starts();
            if *commands.borrow() == Command::Pause {
                context.report(State::Paused, None);
            }
            if !commands.wait_for(|command| *command != Command::Pause).await.is_ok_and(|now| *now == Command::Run) {
                return;
            }
            let started = Instant::now();
            let Err(error) = context.monitor.during(Wait::Start, self.run_once()).await else { return };
            if started.elapsed() >= STABLE_AFTER {
                restarts = Restarts::new(&context.pipeline);
            }
            match error {
                TaskError::Retriable(trace) => self.wait_to_retry(&trace, &mut restarts).await,
                TaskError::Trap(trace) if restarts.traps < trap_limit => {
                    restarts.traps += 1;
                    self.wait_to_retry(&trace, &mut restarts).await;
                }
                TaskError::Trap(trace) => {
                    let trace = format!("{trace}\nRestarted {trap_limit} times, which is sandbox.restart.limit");
                    self.stay_failed(&trace, None, &mut restarts).await;
                }
                TaskError::Fatal(trace) => self.stay_failed(&trace, None, &mut restarts).await,
                TaskError::BadRecord(trace, record) => self.stay_failed(&trace, Some(*record), &mut restarts).await,
            }
        }
    }

    async fn instantiate(&self) -> Result<Instance, Fault> {
        let positions = self.context.env.host.positions();
        self.deployment.instantiate_with(positions, self.context.monitor.usage.clone(), tracing::Span::current()).await
    }

    async fn run_once(&self) -> Result<(), TaskError> {
        let Self { context, deployment, config } = self;
        let run = if deployment.plugin.kind == PluginKind::Sink {
            let plugin = async { SinkGuest::new(self.instantiate().await?) };
            sink::run(context, &deployment.plugin.class, config, plugin).boxed()
        } else {
            let plugin =
                async { Ok(SourceGuest::new(self.instantiate().await?)?.with_deliveries(context.deliveries.clone())) };
            source::run(context, config, plugin).boxed()
        };
        // A panic must not leave a dead task that shows as running.
        AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|_| Err(TaskError::internal()))
    }

    /// A pause or a stop cuts the wait short.
    async fn wait_to_retry(&self, trace: &str, restarts: &mut Restarts) {
        let context = &self.context;
        let trace = context.pipeline.redact(trace);
        if context.is_stopping() {
            tracing::debug!("while stopping: {trace}");
            return;
        }
        let delay = context.monitor.retry_delay(&mut restarts.backoff);
        tracing::warn!("restarting in {} ms: {trace}", delay.as_millis());
        context.monitor.count(Counter::Retries, 1);
        context.report(State::Restarting, Some(trace));
        let mut commands = context.command.subscribe();
        let _ = tokio::time::timeout(delay, commands.wait_for(|command| *command != Command::Run)).await;
    }

    /// Returns when the task is stopped, when its record is skipped, or when `restart.failed.tasks` restarts it.
    async fn stay_failed(&self, trace: &str, record: Option<Cause>, restarts: &mut Restarts) {
        let context = &self.context;
        let trace = context.pipeline.redact(trace);
        tracing::error!("failed: {trace}");
        restarts.traps = 0;
        let delay = restarts.after_failure.as_mut().map(Backoff::next_delay);
        if let Some(delay) = delay {
            tracing::warn!("restarting in {} ms, as restart.failed.tasks asks", delay.as_millis());
        }
        let restart_due = context.skips.fail(record, delay);
        context.report(State::Failed, Some(trace));
        let mut consumer = context.failed_consumer.lock().take();
        let hold_partitions = async {
            if let Some(consumer) = &mut consumer {
                let _ = sink::held_partitions::hold(&mut **consumer).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            never = hold_partitions => never,
            () = restart_due => {
                context.monitor.count(Counter::Retries, 1);
                context.report(State::Restarting, None);
            }
            () = context.stop_requested() => {}
        }
        if let Some(consumer) = consumer {
            let _ = tokio::time::timeout(context.env.config.stop_timeout, consumer.close()).await;
        }
    }
}
