//! Listing a connector's dead letters, and feeding a sink's to it again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::batch::Record;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{PluginKind, TopicPartition};
use ferrule_store::{Cause, Mailbox, TargetState};
use ferrule_topics::{Client, Fetched, Selection, TopicsError};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::config::keys::{self, DEAD_LETTER_TOPIC};
use crate::task::letters::{checksum, read_headers};
use crate::task::{Replay, SinkPort};
use crate::{Result, State, Worker, WorkerError};

const PAGE_RECORDS: usize = 2000;
/// A listing that has read this much of a shared topic ends early.
const MAX_SCANNED_RECORDS: usize = 100_000;
const MAX_LISTED_BYTES: usize = 16 << 20;
/// A record that failed on several deliveries is replayed once, if its letters lie within this many of each other.
const MAX_REMEMBERED: usize = 200_000;
/// For a task that has just been restarted to get its partitions.
const TASK_WAIT: Duration = Duration::from_secs(20);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Listing {
    /// The partition and offset to start at.
    pub from: (i32, i64),
    pub limit: usize,
    pub with_replayed: bool,
}

#[derive(Default)]
pub struct DeadLetters {
    pub topic: String,
    /// The letters as they are on their topic.
    pub records: Fetched,
    /// One for each record.
    pub letters: Vec<DeadLetter>,
    /// Records of which nothing says whose they are.
    pub unattributed: usize,
    pub next: Option<(i32, i64)>,
}

pub struct DeadLetter {
    pub cause: Cause,
    pub replayed: bool,
    /// How many of its headers the record had.
    own_headers: usize,
}

#[derive(Clone, Copy, Default, Serialize)]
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

/// A connector's dead-letter topic.
struct Letterbox<'a> {
    worker: &'a Worker,
    connector: &'a str,
    topic: &'a str,
    admin: Client,
}

impl<'a> Letterbox<'a> {
    fn new(worker: &'a Worker, connector: &'a str, config: &'a Settings) -> Result<Self> {
        let none =
            || WorkerError::Invalid(format!("Connector {connector} keeps no dead letters. Set {DEAD_LETTER_TOPIC}"));
        Ok(Self {
            worker,
            connector,
            topic: keys::dead_letter_topic(config).ok_or_else(none)?,
            admin: worker.admin_of(connector, config),
        })
    }

    fn mailbox(&self, partition: i32) -> Mailbox {
        Mailbox { connector: self.connector.into(), topic: self.topic.into(), partition }
    }

    async fn ends(&self) -> Result<Vec<(i32, i64)>> {
        match self
            .worker
            .topics
            .browse(self.admin.clone(), self.topic, Selection { partition: None, offset: 0, limit: 0 })
            .await
        {
            Err(TopicsError::NotFound(_)) => Ok(Vec::new()),
            page => Ok(page?.bounds.into_iter().map(|(partition, bounds)| (partition, bounds.end)).collect()),
        }
    }

    /// Adds this connector's letters among the next records, up to `limit`. Returns the offset to go on at.
    async fn read(
        &self,
        partition: i32,
        offsets: std::ops::Range<i64>,
        limit: usize,
        out: &mut DeadLetters,
    ) -> Result<i64> {
        let (mailbox, selection) = (
            self.mailbox(partition),
            Selection { partition: Some(partition), offset: offsets.start, limit: PAGE_RECORDS },
        );
        let page = self.worker.topics.browse(self.admin.clone(), self.topic, selection).await?.records;
        let Some((&first, &last)) = page.offsets.first().zip(page.offsets.last()) else { return Ok(offsets.end) };
        let (mut notes, replayed) =
            (self.worker.store.notes(&mailbox, first..last + 1).await?, self.worker.store.replayed(&mailbox).await?);
        for (record, &offset) in page.batch.iter().zip(&page.offsets) {
            if offset >= offsets.end || out.letters.len() >= limit {
                return Ok(offset.min(offsets.end));
            }
            let (cause, own_headers) =
                match (notes.remove(&offset).filter(|note| note.checksum == checksum(record)), read_headers(record)) {
                    (Some(note), _) => (note.cause, record.headers().len()),
                    (_, Some((connector, cause, own_headers))) if connector == self.connector => (cause, own_headers),
                    (_, other) => {
                        out.unattributed += usize::from(other.is_none());
                        continue;
                    }
                };
            out.records.batch.push_copy(record);
            out.records.offsets.push(offset);
            out.letters.push(DeadLetter { cause, replayed: offset < replayed, own_headers });
        }
        Ok(last + 1)
    }

    async fn list(&self, Listing { from, limit, with_replayed }: Listing) -> Result<DeadLetters> {
        let (mut out, mut scanned) = (DeadLetters { topic: self.topic.into(), ..Default::default() }, 0);
        for (partition, end) in self.ends().await?.into_iter().filter(|(partition, _)| *partition >= from.0) {
            let unseen = if with_replayed { 0 } else { self.worker.store.replayed(&self.mailbox(partition)).await? };
            let mut offset = unseen.max(if partition == from.0 { from.1 } else { 0 });
            while offset < end {
                if out.letters.len() >= limit
                    || scanned >= MAX_SCANNED_RECORDS
                    || out.records.batch.weight() >= MAX_LISTED_BYTES
                {
                    return Ok(DeadLetters { next: Some((partition, offset)), ..out });
                }
                (offset, scanned) = (self.read(partition, offset..end, limit, &mut out).await?, scanned + PAGE_RECORDS);
            }
        }
        Ok(out)
    }
}

impl Worker {
    pub async fn dead_letters(self: &Arc<Self>, name: &str, listing: Listing) -> Result<DeadLetters> {
        let resolved = self.resolved(&self.view(name)?).await?;
        let listed = Letterbox::new(self, name, &resolved.settings)?.list(listing).await;
        listed.map_err(|error| error.reworded(|text| resolved.secrets.redact(text)))
    }

    /// Feeds the letters that are there now, and were not replayed before, to the tasks that read their partitions.
    pub async fn replay(self: &Arc<Self>, name: &str, may_overwrite: bool) -> Result<Replayed> {
        let view = self.request_turn(name).await?.view()?;
        Letterbox::new(self, name, &self.resolved(&view).await?.settings)?;
        if self.plugin_of(&view).is_some_and(|(kind, _)| kind != PluginKind::Sink) {
            return Err(WorkerError::Invalid(format!(
                "Only a sink's dead letters can be replayed, and {name} is a source"
            )));
        }
        let deployment = view.deployment.clone().ok_or_else(|| not_running(name))?;
        if !self.sink_for(name, None).await?.keeps_positions && !may_overwrite {
            return Err(WorkerError::Invalid(format!(
                "{name} cannot tell that a replayed record is older than what it holds, so newer data may be overwritten. \
                 To accept that, send {{\"overwrite_newer\": true}}"
            )));
        }
        let busy = |_| WorkerError::Conflict(format!("The dead letters of {name} are being replayed already"));
        let alone = deployment.replaying.clone().try_lock_owned().map_err(busy)?;
        let (worker, tally) = (self.clone(), Arc::new(Mutex::new(Replayed::default())));
        let so_far = tally.clone();
        let job = tokio::spawn(async move {
            let letterbox = Letterbox::new(&worker, &deployment.name, deployment.config())?;
            let replay = async {
                // Every letter before these ends has its note.
                let ends = (deployment.writing_letters.write().await, letterbox.ends().await?).1;
                worker.replay_up_to(&letterbox, ends, &tally).await
            };
            let (outcome, Replayed { replayed, failed_again, .. }) = (replay.await, *tally.lock());
            drop(alone);
            let stop = outcome.as_ref().err().map(|error| format!(". It stopped early: {error}")).unwrap_or_default();
            tracing::info!(
                connector = deployment.name,
                "replayed {replayed} dead letters, of which {failed_again} failed again{stop}"
            );
            outcome.map_err(|error| error.reworded(|text| deployment.redact(text)))
        });
        let ended = tokio::time::timeout(ANSWER_WITHIN, job).await.ok();
        let finished = ended
            .map(|joined| joined.map_err(|error| WorkerError::Internal(error.to_string()))?)
            .transpose()?
            .is_some();
        Ok(Replayed { finished, ..*so_far.lock() })
    }

    async fn replay_up_to(
        &self,
        letterbox: &Letterbox<'_>,
        ends: Vec<(i32, i64)>,
        tally: &Mutex<Replayed>,
    ) -> Result<()> {
        let (name, mut seen) = (letterbox.connector, HashSet::new());
        for (partition, end) in ends {
            let mut offset = self.store.replayed(&letterbox.mailbox(partition)).await?;
            while offset < end {
                let (mut page, mut by_origin) = (DeadLetters::default(), BTreeMap::<_, Fetched>::new());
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
                    let origin = TopicPartition { topic: topic.clone(), partition: *partition };
                    if seen.insert((origin.clone(), *offset, checksum(record))) {
                        restore(record, letter, &origin, *offset, by_origin.entry(origin.clone()).or_default());
                    } else {
                        counted.duplicates += 1;
                    }
                }
                for (origin, records) in by_origin {
                    counted.replayed += records.batch.len();
                    let (done, answer) = oneshot::channel();
                    let _ =
                        self.sink_for(name, Some(&origin)).await?.replays.clone().send(Replay { records, done }).await;
                    let interrupted = |_| {
                        WorkerError::Conflict(format!(
                            "A task of {name} did not finish its part of the replay. Check its status, and ask again"
                        ))
                    };
                    counted.failed_again += answer.await.map_err(interrupted)?;
                }
                self.store.mark_replayed(letterbox.mailbox(partition), offset).await?;
                *tally.lock() = counted;
            }
        }
        Ok(())
    }

    /// The running task that reads a partition, or any if the sink no longer reads that topic.
    async fn sink_for(&self, name: &str, origin: Option<&TopicPartition>) -> Result<Arc<SinkPort>> {
        let deadline = Instant::now() + TASK_WAIT;
        let takes = |port: &Arc<SinkPort>| {
            origin.is_none_or(|at| port.positions.lock().contains_key(at) || !port.subscription.matches(&at.topic))
        };
        loop {
            let view = self.view(name)?;
            let running = view.tasks.iter().filter(|task| task.status().state == State::Running);
            if let Some(port) = running.filter_map(|task| task.sink()).find(takes) {
                return Ok(port);
            }
            let has_failed = view.tasks.iter().all(|task| task.status().state == State::Failed);
            if view.stored.target != TargetState::Started || has_failed || Instant::now() > deadline {
                let unread = |at| {
                    WorkerError::Conflict(format!(
                        "No running task of {name} reads {at}. Check its status, and ask again"
                    ))
                };
                return Err(origin.map_or_else(|| not_running(name), unread));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

fn not_running(name: &str) -> WorkerError {
    WorkerError::Conflict(format!("No task of {name} is running. Resume or restart it, and ask again"))
}

/// Adds the record that a letter was.
fn restore(letter: Record<'_>, about: &DeadLetter, origin: &TopicPartition, offset: i64, out: &mut Fetched) {
    let topic = out.batch.topic_index(&origin.topic);
    let (key, value) = (out.batch.add_datum(letter.key()), out.batch.add_datum(letter.value()));
    let record = out.batch.push_numbered(topic, key, value);
    (record.partition, record.timestamp) = (origin.partition, letter.descriptor.timestamp);
    for (name, value) in letter.headers().take(about.own_headers) {
        let value = out.batch.add_datum(value);
        out.batch.push_header(name, value);
    }
    out.offsets.push(offset);
}
