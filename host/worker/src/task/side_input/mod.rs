//! A transform that reads topics besides its connector's records.
//!
//! One tokio task owns the instance, the reader and the saved state. The main input is handed to it batch by batch.

mod folders;
mod follower;
mod journal;
mod loading;
mod resume;

use std::time::Duration;

use ferrule_model::Batch;
use ferrule_model::config::{Settings, split_list, trim};
use ferrule_model::plugin::SideRequest;
use ferrule_sandbox::{Fault, TransformGuest, Transformed};
use ferrule_topics::{Client, Role, check_topic_name};
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::journal::Identity;
use super::{Context, Control, Ending, Wait, internal_error, sleep_until};
use crate::State;
use crate::config::keys::is_for_converter;
use crate::config::transforms::TransformSpec;

const LOG_EVERY: Duration = Duration::from_secs(10);
const MAX_TOPICS: usize = 100;

type Applied = Result<Transformed, Fault>;
type Turn = (Batch, oneshot::Sender<Applied>);

#[derive(Clone)]
enum Stage {
    /// With what it waits for.
    Loading(String),
    Ready,
    Ended(Ending),
}

/// What a side input works from.
struct Plan {
    context: Context,
    /// Such as `transforms.customer`.
    name: String,
    request: SideRequest,
    topics: Vec<String>,
    connector: Option<String>,
    /// The transform's own converter settings.
    converters: Settings,
    identity: Identity,
    file: std::path::PathBuf,
    client: Client,
    stage: watch::Sender<Stage>,
}

pub struct SideInput {
    context: Context,
    name: String,
    deadline: Option<Instant>,
    stage: watch::Receiver<Stage>,
    turns: mpsc::Sender<Turn>,
    _follower: AbortOnDropHandle<()>,
}

impl SideInput {
    /// The plugin only points at keys, so it reads nothing that the operator has not named.
    pub(super) fn start(
        context: &Context,
        spec: &TransformSpec,
        class: &str,
        guest: TransformGuest,
        request: SideRequest,
    ) -> Result<Self, Ending> {
        let (name, written) =
            (spec.prefix.trim_end_matches('.'), |key| spec.settings.get(key).map_or("", |text| trim(text)));
        let topics = Vec::from_iter(split_list(written(&request.topics_key)).map(String::from));
        let is_reserved = |topic: &String| context.worker.cluster().is_some_and(|cluster| cluster.holds_secrets(topic));
        let refusal = match topics.iter().try_for_each(|topic| check_topic_name(topic)) {
            _ if !(1..=MAX_TOPICS).contains(&topics.len()) => Some(format!("it must name 1 to {MAX_TOPICS} topics")),
            _ if topics.iter().any(is_reserved) => Some("it names one of the cluster's own topics".into()),
            checked => checked.err(),
        };
        if let Some(reason) = refusal {
            return Err(Ending::Fail(format!("{name}.{:.200}: {reason}", request.topics_key)));
        }
        let (mut converters, connector) = (spec.settings.clone(), &context.deployment().name);
        converters.retain(|key, _| is_for_converter(key));
        let deadline = request.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        let ((stage, watched), (turns, asked)) = (watch::channel(Stage::Loading("its start".into())), mpsc::channel(1));
        let plan = Plan {
            context: context.clone(),
            name: name.into(),
            connector: request.connector_key.as_ref().map(written).filter(|name| !name.is_empty()).map(Into::into),
            identity: Sha256::digest(
                serde_json::json!([class, topics, request.identity, request.start_offsets]).to_string(),
            )
            .into(),
            file: context.worker.side_input_file(connector, &spec.prefix, context.task.id),
            client: context.client(Role::Consumer, "side-input"),
            request,
            topics,
            converters,
            stage,
        };
        let follow = async move {
            let run = async { loading::load(&plan, guest).await?.serve(asked).await };
            if let Err(mut ending) = plan.context.monitor().timed(run).await {
                let (Ending::Retry(trace) | Ending::Trap(trace) | Ending::Fail(trace) | Ending::BadRecord(trace, _)) =
                    &mut ending;
                *trace = format!("{}: {trace}", plan.name);
                plan.stage.send_replace(Stage::Ended(ending));
            }
        };
        let _follower = AbortOnDropHandle::new(tokio::spawn(follow.in_current_span()));
        Ok(Self { context: context.clone(), name: name.into(), deadline, stage: watched, turns, _follower })
    }

    /// The task shows as running meanwhile, and can be paused and stopped.
    pub async fn until_ready(&self) -> Result<(), Ending> {
        let (mut stage, mut control) = (self.stage.clone(), self.context.task.control.subscribe());
        let mut log = tokio::time::interval_at(Instant::now() + LOG_EVERY, LOG_EVERY);
        loop {
            let cause = match &*stage.borrow_and_update() {
                Stage::Loading(awaited) => format!("{} waits for {awaited}", self.name),
                Stage::Ready => return Ok(()),
                Stage::Ended(ending) => return Err(ending.clone()),
            };
            let state = match *control.borrow_and_update() {
                Control::Run => State::Running,
                Control::Pause => State::Paused,
                Control::Stop => return Err(Ending::Retry(cause)),
            };
            self.context.report(state, None);
            let _waiting = self.context.monitor().waiting(Wait::SideInput, &cause);
            tokio::select! {
                changed = stage.changed() => changed.map_err(|_| internal_error())?,
                _ = control.changed() => {}
                _ = log.tick() => tracing::info!("{cause}"),
                () = sleep_until(self.deadline) => {
                    let remedy = "No record has passed it. Mend the cause or raise its time-out, and restart the task";
                    return Err(Ending::Fail(format!("timed out while {cause}\n{remedy}")));
                }
            }
        }
    }

    pub fn ending(&self) -> impl Future<Output = Ending> + use<> {
        let mut stage = self.stage.clone();
        async move {
            match stage.wait_for(|stage| matches!(stage, Stage::Ended(_))).await.as_deref() {
                Ok(Stage::Ended(ending)) => ending.clone(),
                _ => internal_error(),
            }
        }
    }

    pub async fn apply(&self, batch: Batch) -> Result<Applied, Ending> {
        let (_waiting, (reply, answer)) = (self.context.monitor().waiting(Wait::SideInput, ""), oneshot::channel());
        let _ = self.turns.send((batch, reply)).await;
        match answer.await {
            Ok(applied) => Ok(applied),
            Err(_) => Err(self.ending().await),
        }
    }
}
