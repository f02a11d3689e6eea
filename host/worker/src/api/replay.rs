//! Feeds a sink's dead letters to it again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{Result, WorkerError};
use ferrule_control::{ConnectorLock, ControlPlane, ReplayedRecord, TaskCall, run_detached};
use ferrule_model::Datum;
use ferrule_model::batch::Record;
use ferrule_model::plugin::PluginKind;
use ferrule_store::{Cause, Handling, TargetState};
use ferrule_task::State;
use ferrule_task::dead_letters::checksum;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::Instant;

use super::dead_letters::{DeadLetterTopic, DeadLetters, Pick, Place};
use super::{connectors, task_calls};
use crate::worker::Worker;

/// A record that failed on several deliveries is replayed once, if its dead letters lie within this many of each other.
const MAX_REMEMBERED: usize = 200_000;
/// A task that has just been restarted has this long to get its partitions.
const TASK_TIMEOUT: Duration = Duration::from_secs(20);
const TASK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After this the request is answered, and the replay continues in the background.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// The topic and partition that a record was read from.
type Origin = (String, i32);

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayRequest {
    /// Accepts that the sink cannot tell a replayed record from a newer one.
    overwrite_newer: bool,
    /// By default, all that are waiting are replayed.
    letters: Option<Vec<Place>>,
}

#[derive(Clone, Copy, Default, Serialize, utoipa::ToSchema)]
pub struct Replayed {
    pub replayed: usize,
    /// How many of the replayed records are dead letters again.
    pub failed_again: usize,
    /// How many dead letters were left out because their record had another.
    pub duplicates: usize,
    pub unattributed: usize,
    /// If this is false, the replay continues in the background.
    pub finished: bool,
}

/// Feeds the dead letters that are waiting now to the tasks that read their partitions.
pub async fn replay(worker: &Worker, name: &str, request: ReplayRequest) -> Result<Replayed> {
    let control = &*worker.control;
    let lock = worker.services.lock_for_request(name).await?;
    let view = control.view(name)?;
    drop(lock);
    let resolved = view.resolved(&worker.services).await?;
    if control.kind_of(&view).is_some_and(|kind| kind != PluginKind::Sink) {
        return Err(WorkerError::Invalid(format!(
            "Only a sink's dead letters can be replayed, and {name} is a source"
        )));
    }
    // One worker runs all replays of a connector, so that no two overlap.
    control.require_connector_here(name).await?;
    if !find_sink(control, name, None).await?.keeps_positions && !request.overwrite_newer {
        return Err(WorkerError::Invalid(format!(
            "{name} cannot tell that a replayed record is older than what it holds, so newer data may be overwritten. \
             To accept that, agree that old records may overwrite newer ones (overwrite_newer)"
        )));
    }
    let lock = lock_dead_letters(worker, name)?;

    let counts = Arc::new(Mutex::new(Replayed::default()));
    let job = {
        let worker = worker.clone();
        let counts = counts.clone();
        let connector = name.to_owned();
        run_detached(async move {
            let topic = DeadLetterTopic::new(&worker, &connector, &resolved.settings);
            let outcome = match &request.letters {
                Some(places) => replay_chosen(&*worker.control, &connector, &topic, places, &counts).await,
                None => replay_all(&*worker.control, &connector, &topic, &counts).await,
            };
            let Replayed { replayed, failed_again, .. } = *counts.lock();
            drop(lock);
            let stop = outcome.as_ref().err().map(|error| format!(". It stopped early: {error}")).unwrap_or_default();
            tracing::info!(connector, "replayed {replayed} dead letters, of which {failed_again} failed again{stop}");
            outcome.map_err(|error| error.map_message(|text| resolved.secrets.redact(text)))
        })
    };
    let finished = match tokio::time::timeout(RESPONSE_TIMEOUT, job).await {
        Ok(Err(error)) => return Err(error),
        Ok(Ok(())) => true,
        Err(_) => false,
    };
    Ok(Replayed { finished, ..*counts.lock() })
}

/// `progress` is updated after each page that is marked as replayed.
async fn replay_all(
    control: &dyn ControlPlane,
    name: &str,
    topic: &DeadLetterTopic<'_>,
    progress: &Mutex<Replayed>,
) -> Result<()> {
    let end_offsets = topic.end_offsets().await?;
    await_causes(control, name).await?;
    let mut seen = HashSet::new();
    let mut counts = Replayed::default();
    for (partition, end) in end_offsets {
        let mut handled = topic.handled(partition).await?;
        while handled.next_offset < end {
            let mut page = DeadLetters::default();
            let next = topic.read_page(partition, handled.next_offset..end, Pick::Waiting, &mut page).await?;
            deliver(control, name, group_by_origin(&page, &mut seen, &mut counts), &mut counts).await?;
            handled.add_all_before(next, Handling::Replayed);
            topic.set_handled(partition, handled.clone()).await?;
            *progress.lock() = counts;
        }
    }
    Ok(())
}

async fn replay_chosen(
    control: &dyn ControlPlane,
    name: &str,
    topic: &DeadLetterTopic<'_>,
    places: &[Place],
    progress: &Mutex<Replayed>,
) -> Result<()> {
    await_causes(control, name).await?;
    let mut seen = HashSet::new();
    let mut counts = Replayed::default();
    for (partition, letters) in topic.read_chosen(places).await? {
        let handled = topic.with_marks(partition, &letters.records.offsets, Handling::Replayed).await?;
        deliver(control, name, group_by_origin(&letters, &mut seen, &mut counts), &mut counts).await?;
        topic.set_handled(partition, handled).await?;
        *progress.lock() = counts;
    }
    Ok(())
}

/// The caller must be the worker that runs the connector, so that no two changes of its letters overlap.
pub(super) fn lock_dead_letters(worker: &Worker, name: &str) -> Result<ConnectorLock> {
    let in_progress = || WorkerError::Conflict(format!("The dead letters of {name} are being replayed already"));
    worker.replays.try_lock(name).ok_or_else(in_progress)
}

/// Returns once every dead letter that is in the topic by now has its cause stored.
pub(super) async fn await_causes(control: &dyn ControlPlane, name: &str) -> Result<()> {
    for member in control.task_owners(name) {
        task_calls::send::<()>(control, &member, TaskCall::AwaitDeadLetters { name: name.into() }).await?;
    }
    Ok(())
}

async fn deliver(
    control: &dyn ControlPlane,
    name: &str,
    by_origin: BTreeMap<Origin, Vec<ReplayedRecord>>,
    counts: &mut Replayed,
) -> Result<()> {
    for (origin, records) in by_origin {
        counts.replayed += records.len();
        let sink = find_sink(control, name, Some(&origin)).await?;
        let call = TaskCall::Replay { name: name.into(), origin, records };
        counts.failed_again += task_calls::send::<usize>(control, &sink.member, call).await?;
    }
    Ok(())
}

/// Leaves out, and counts, the records that have no origin or were `seen` before.
fn group_by_origin(
    page: &DeadLetters,
    seen: &mut HashSet<(Origin, i64, u32)>,
    counts: &mut Replayed,
) -> BTreeMap<Origin, Vec<ReplayedRecord>> {
    if seen.len() > MAX_REMEMBERED {
        seen.clear();
    }
    counts.unattributed += page.unattributed;
    let mut by_origin = BTreeMap::<_, Vec<_>>::new();
    for (record, details) in page.records.batch.iter().zip(&page.details) {
        let Cause { topic, partition: Some(partition), offset: Some(offset), .. } = &details.cause else {
            counts.unattributed += 1;
            continue;
        };
        let origin = (topic.clone(), *partition);
        if seen.insert((origin.clone(), *offset, checksum(record))) {
            by_origin.entry(origin).or_default().push(original_record(record, details.original_headers, *offset));
        } else {
            counts.duplicates += 1;
        }
    }
    by_origin
}

fn original_record(dead_letter: Record<'_>, headers: usize, offset: i64) -> ReplayedRecord {
    let bytes = |datum: Datum<'_>| (!datum.is_null()).then(|| ByteBuf::from(datum.bytes));
    ReplayedRecord {
        offset,
        timestamp: dead_letter.descriptor.timestamp,
        key: bytes(dead_letter.key()),
        value: bytes(dead_letter.value()),
        headers: dead_letter.headers().take(headers).map(|(name, value)| (ByteBuf::from(name), bytes(value))).collect(),
    }
}

struct RunningSink {
    member: String,
    keeps_positions: bool,
}

/// Waits for a task that takes the records of `origin`, or with `None` for any task.
async fn find_sink(control: &dyn ControlPlane, name: &str, origin: Option<&Origin>) -> Result<RunningSink> {
    let deadline = Instant::now() + TASK_TIMEOUT;
    loop {
        for member in control.task_owners(name) {
            let call = TaskCall::FindSink { name: name.into(), origin: origin.cloned() };
            if let Some(keeps_positions) = task_calls::send(control, &member, call).await? {
                return Ok(RunningSink { member, keeps_positions });
            }
        }
        let all_failed = connectors::status(control, name)?.tasks.iter().all(|task| task.state == State::Failed);
        if control.view(name)?.stored.target != TargetState::Started || all_failed || Instant::now() > deadline {
            return Err(WorkerError::Conflict(match origin {
                Some((topic, partition)) => {
                    format!("No running task of {name} reads {topic}-{partition}. Check its status, and ask again")
                }
                None => format!("No task of {name} is running. Resume or restart it, and ask again"),
            }));
        }
        tokio::time::sleep(TASK_POLL_INTERVAL).await;
    }
}
