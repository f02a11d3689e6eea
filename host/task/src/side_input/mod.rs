//! A transform that reads topics besides its connector's records, as a join does.
//!
//! One tokio task, the follower, owns the plugin's instance, the reader and the saved state. The connector's records
//! are handed to it batch by batch.

mod folders;
mod follower;
mod gaps;
mod journal;
mod loading;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use ferrule_deploy::TransformSpec;
use ferrule_model::Batch;
use ferrule_model::plugin::SideRequest;
use ferrule_sandbox::TransformGuest;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::folders::sweep_side_inputs;
use self::follower::{ApplyRequest, ApplyResponse};
use self::loading::{Loader, Phase};
use self::spec::SideInputSpec;
use crate::backoff::sleep_until;
use crate::context::Context;
use crate::error::TaskError;
use crate::monitor::Wait;
use crate::status::Command;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct SideInput {
    context: Arc<Context>,
    name: String,
    /// The task fails if the side input is not ready by then.
    deadline: Option<Instant>,
    phase: watch::Receiver<Phase>,
    requests: mpsc::Sender<ApplyRequest>,
    _follower: AbortOnDropHandle<()>,
}

impl SideInput {
    pub fn start(
        context: &Arc<Context>,
        transform: &TransformSpec,
        class: &str,
        guest: TransformGuest,
        request: SideRequest,
    ) -> Result<Self, TaskError> {
        let deadline = request.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        let spec = SideInputSpec::new(context, transform, class, request)?;
        let (phase_sender, phase) = watch::channel(Phase::WaitingFor("its start".into()));
        let (requests, incoming) = mpsc::channel(1);
        let follow = async move {
            let loader = Loader { spec: &spec, phase: &phase_sender };
            let run = async { loader.load(guest).await?.serve(incoming).await };
            if let Err(error) = spec.context.monitor.count_cpu(run).await {
                phase_sender.send_replace(Phase::Failed(error.prefixed(&spec.name)));
            }
        };
        let _follower = AbortOnDropHandle::new(tokio::spawn(follow.in_current_span()));
        Ok(Self { context: context.clone(), name: transform.name().into(), deadline, phase, requests, _follower })
    }

    /// The task shows as running meanwhile, and can be paused and stopped.
    pub async fn until_ready(&self) -> Result<(), TaskError> {
        let mut phase = self.phase.clone();
        let mut commands = self.context.command.subscribe();
        let mut log_timer = tokio::time::interval_at(Instant::now() + LOG_INTERVAL, LOG_INTERVAL);
        loop {
            let cause = match &*phase.borrow_and_update() {
                Phase::WaitingFor(awaited) => format!("{} waits for {awaited}", self.name),
                Phase::Ready => return Ok(()),
                Phase::Failed(error) => return Err(error.clone()),
            };
            let command = *commands.borrow_and_update();
            if command == Command::Stop {
                return Err(TaskError::Retriable(cause));
            }
            self.context.report_following(command);
            let _waiting = self.context.monitor.waiting(Wait::SideInput, &cause);
            tokio::select! {
                changed = phase.changed() => changed.map_err(|_| TaskError::internal())?,
                _ = commands.changed() => {}
                _ = log_timer.tick() => tracing::info!("{cause}"),
                () = sleep_until(self.deadline) => {
                    let remedy = "No record has passed it. Fix the cause or raise its time-out, and restart the task";
                    return Err(TaskError::Fatal(format!("timed out while {cause}\n{remedy}")));
                }
            }
        }
    }

    /// Resolves when the follower has failed.
    pub fn error(&self) -> impl Future<Output = TaskError> + use<> {
        let mut phase = self.phase.clone();
        async move {
            match phase.wait_for(|phase| matches!(phase, Phase::Failed(_))).await.as_deref() {
                Ok(Phase::Failed(error)) => error.clone(),
                _ => TaskError::internal(),
            }
        }
    }

    /// This fails if the follower has failed. An error of the plugin's own call is in the response.
    pub async fn apply(&self, batch: Batch) -> Result<ApplyResponse, TaskError> {
        let _waiting = self.context.monitor.waiting(Wait::SideInput, "");
        let (reply, response) = oneshot::channel();
        let _ = self.requests.send(ApplyRequest { batch, reply }).await;
        match response.await {
            Ok(response) => Ok(response),
            Err(_) => Err(self.error().await),
        }
    }
}
