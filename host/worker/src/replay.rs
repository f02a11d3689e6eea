//! Feeds a sink's dead letters to it again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::batch::Record;
use ferrule_model::plugin::{PluginKind, TopicPartition};
use ferrule_store::{Cause, TargetState};
use ferrule_topics::Fetched;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::cluster::Call;
use crate::dead_letters::{DeadLetters, Letterbox};
use crate::task::letters::checksum;
use crate::task::{Replay, SinkPort};
use crate::{Result, State, Worker, WorkerError};

/// A record that failed on several deliveries is replayed once, if its letters lie within this many of each other.
const MAX_REMEMBERED: usize = 200_000;
/// For a task that has just been restarted to get its partitions.
const TASK_WAIT: Duration = Duration::from_secs(20);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// The topic and partition that a record was read from.
type Origin = (String, i32);

#[derive(Clone, Copy, Default, Serialize, utoipa::ToSchema)]
pub struct Replayed {
    pub replayed: usize,
    /// Of those, the ones that are dead letters again.
    pub failed_again: usize,
    /// Letters of a record that had another.
    pub duplicates: usize,
    pub unattributed: usize,
    /// Otherwise the replay goes on in the background.
    pub finished: bool,
}

/// The record that a letter was, in a form that can go to another worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restored {
    offset: i64,
    timestamp: i64,
    key: Option<ByteBuf>,
    value: Option<ByteBuf>,
    headers: Vec<(ByteBuf, Option<ByteBuf>)>,
}

impl Restored {
    fn new(letter: Record<'_>, own_headers: usize, offset: i64) -> Self {
        let bytes = |datum: ferrule_model::Datum<'_>| (!datum.is_null()).then(|| ByteBuf::from(datum.bytes));
        let headers =
            letter.headers().take(own_headers).map(|(name, value)| (ByteBuf::from(name), bytes(value))).collect();
        Self {
            offset,
            timestamp: letter.descriptor.timestamp,
            key: bytes(letter.key()),
            value: bytes(letter.value()),
            headers,
        }
    }

    fn add_to(&self, (topic, partition): &Origin, Fetched { batch, offsets }: &mut Fetched) {
        let add = |batch: &mut ferrule_model::Batch, bytes: &Option<ByteBuf>| {
            batch.add_datum(bytes.as_ref().map(|bytes| &bytes[..]).into())
        };
        let (key, value) = (add(batch, &self.key), add(batch, &self.value));
        let record = batch.push(topic, key, value);
        (record.partition, record.timestamp) = (*partition, self.timestamp);
        for (name, value) in &self.headers {
            let value = add(batch, value);
            batch.push_header(name, value);
        }
        offsets.push(self.offset);
    }
}

impl Worker {
    /// Feeds the letters that are there now, and were not replayed before, to the tasks that read their partitions.
    pub async fn replay(self: &Arc<Self>, name: &str, may_overwrite: bool) -> Result<Replayed> {
        let view = self.request_turn(name).await.and_then(|_| self.view(name))?;
        let resolved = self.resolved(&view).await?;
        if self.kind_of(&view).is_some_and(|kind| kind != PluginKind::Sink) {
            return Err(WorkerError::Invalid(format!(
                "Only a sink's dead letters can be replayed, and {name} is a source"
            )));
        }
        // One worker leads all replays of a connector, so that no two overlap.
        if let Some(cluster) = self.cluster() {
            cluster.runner(name, None).await?;
        }
        if !self.find_sink(name, None).await?.1 && !may_overwrite {
            return Err(WorkerError::Invalid(format!(
                "{name} cannot tell that a replayed record is older than what it holds, so newer data may be overwritten. \
                 To accept that, send {{\"overwrite_newer\": true}}"
            )));
        }
        let (alone, tally) = (self.claim_replay(name)?, Arc::new(Mutex::new(Replayed::default())));
        let (worker, connector, so_far) = (self.clone(), name.to_owned(), tally.clone());
        let job = tokio::spawn(async move {
            let outcome = worker.replay_all(&Letterbox::new(&worker, &connector, &resolved.settings), &tally).await;
            let Replayed { replayed, failed_again, .. } = *tally.lock();
            drop(alone);
            let stop = outcome.as_ref().err().map(|error| format!(". It stopped early: {error}")).unwrap_or_default();
            tracing::info!(connector, "replayed {replayed} dead letters, of which {failed_again} failed again{stop}");
            outcome.map_err(|error| error.reworded(|text| resolved.secrets.redact(text)))
        });
        let ended = tokio::time::timeout(ANSWER_WITHIN, job).await.ok();
        let finished = ended
            .map(|joined| joined.map_err(|error| WorkerError::Internal(error.to_string()))?)
            .transpose()?
            .is_some();
        Ok(Replayed { finished, ..*so_far.lock() })
    }

    /// The claim lasts as long as the result.
    fn claim_replay(&self, name: &str) -> Result<Arc<()>> {
        let (mut replaying, claim) = (self.replaying.lock(), Arc::new(()));
        replaying.retain(|_, claim| claim.strong_count() > 0);
        if replaying.contains_key(name) {
            return Err(WorkerError::Conflict(format!("The dead letters of {name} are being replayed already")));
        }
        replaying.insert(name.into(), Arc::downgrade(&claim));
        Ok(claim)
    }

    async fn replay_all(self: &Arc<Self>, letterbox: &Letterbox<'_>, tally: &Mutex<Replayed>) -> Result<()> {
        let (name, ends, mut seen) = (letterbox.connector, letterbox.ends().await?, HashSet::new());
        // After this, every letter before those ends has its note.
        for host in self.task_hosts(name) {
            self.call::<()>(host.as_deref(), Call::AwaitLetters { name: name.into() }).await?;
        }
        for (partition, end) in ends {
            let mut offset = self.home.replayed(&letterbox.mailbox(partition)).await?;
            while offset < end {
                let (mut page, mut by_origin) = (DeadLetters::default(), BTreeMap::<_, Vec<_>>::new());
                offset = letterbox.read(partition, offset..end, usize::MAX, &mut page).await?;
                if seen.len() > MAX_REMEMBERED {
                    seen.clear();
                }
                let mut counted = *tally.lock();
                counted.unattributed += page.unattributed;
                for (record, letter) in page.records.batch.iter().zip(&page.letters) {
                    let Cause { topic, partition: Some(partition), offset: Some(offset), .. } = &letter.cause else {
                        counted.unattributed += 1;
                        continue;
                    };
                    let origin = (topic.clone(), *partition);
                    if seen.insert((origin.clone(), *offset, checksum(record))) {
                        by_origin.entry(origin).or_default().push(Restored::new(record, letter.own_headers, *offset));
                    } else {
                        counted.duplicates += 1;
                    }
                }
                for (origin, records) in by_origin {
                    counted.replayed += records.len();
                    let (host, _) = self.find_sink(name, Some(&origin)).await?;
                    counted.failed_again += self
                        .call::<usize>(host.as_deref(), Call::Replay { name: name.into(), origin, records })
                        .await?;
                }
                self.home.mark_replayed(letterbox.mailbox(partition), offset).await?;
                *tally.lock() = counted;
            }
        }
        Ok(())
    }

    /// The worker whose task takes the records of `origin`, and whether that task keeps positions.
    async fn find_sink(self: &Arc<Self>, name: &str, origin: Option<&Origin>) -> Result<(Option<String>, bool)> {
        let deadline = Instant::now() + TASK_WAIT;
        loop {
            for host in self.task_hosts(name) {
                if let Some(keeps_positions) =
                    self.call(host.as_deref(), Call::FindSink { name: name.into(), origin: origin.cloned() }).await?
                {
                    return Ok((host, keeps_positions));
                }
            }
            let has_failed = self.status(name)?.tasks.iter().all(|task| task.state == State::Failed);
            if self.view(name)?.stored.target != TargetState::Started || has_failed || Instant::now() > deadline {
                return Err(WorkerError::Conflict(match origin {
                    Some((topic, partition)) => {
                        format!("No running task of {name} reads {topic}-{partition}. Check its status, and ask again")
                    }
                    None => format!("No task of {name} is running. Resume or restart it, and ask again"),
                }));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// The running task that reads a partition, or any if the sink no longer reads that topic.
    pub(crate) fn sink_here(&self, name: &str, origin: Option<&Origin>) -> Option<Arc<SinkPort>> {
        let origin = origin.map(|(topic, partition)| TopicPartition { topic: topic.clone(), partition: *partition });
        let takes = |port: &Arc<SinkPort>| {
            origin
                .as_ref()
                .is_none_or(|at| port.positions.lock().contains_key(at) || !port.subscription.matches(&at.topic))
        };
        let tasks = self.view(name).ok()?.tasks;
        tasks.iter().filter(|task| task.status().state == State::Running).filter_map(|task| task.sink()).find(takes)
    }

    pub(crate) async fn await_letters_here(&self, name: &str) -> Result<()> {
        for task in self.view(name)?.tasks {
            drop(task.deployment.writing_letters.write().await);
        }
        Ok(())
    }

    /// Returns how many of the records are dead letters again.
    pub(crate) async fn replay_here(&self, name: &str, origin: &Origin, restored: &[Restored]) -> Result<usize> {
        let ((done, answer), mut records) = (oneshot::channel(), Fetched::default());
        restored.iter().for_each(|record| record.add_to(origin, &mut records));
        let interrupted = || {
            WorkerError::Conflict(format!(
                "A task of {name} did not finish its part of the replay. Check its status, and ask again"
            ))
        };
        let replays = self.sink_here(name, Some(origin)).ok_or_else(interrupted)?.replays.clone();
        let _ = replays.send(Replay { records, done }).await;
        answer.await.map_err(|_| interrupted())
    }
}
