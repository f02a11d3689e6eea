//! Keeps a transform's state in step with its topics, saves it, and applies the connector's records in between.

use std::time::Duration;

use ferrule_data::converters::Direction;
use ferrule_model::Batch;
use ferrule_model::plugin::{Offsets, Part, Saved, TopicPartition};
use ferrule_sandbox::{Fault, TransformGuest, Transformed};
use ferrule_topics::{Fetched, Tail, TopicsError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::gaps::{self, Extents, now_ms};
use super::journal::{Bookmark, Journal};
use super::spec::SideInputSpec;
use crate::backoff::Backoff;
use crate::convert::Conversion;
use crate::error::{ConvertError, TaskError};

/// The topics are looked at again this often, and the file is synced. A lower `metadata.max.age.ms` replaces this.
const REFRESH_INTERVAL_MS: u64 = 30_000;
/// A running follower may fall this far behind its topics' tombstones, in an outage or a long load, and still go on.
const TOMBSTONE_GRACE: Duration = Duration::from_secs(3600);

pub struct ApplyRequest {
    pub batch: Batch,
    pub reply: oneshot::Sender<ApplyResponse>,
}

pub struct ApplyResponse {
    /// The request's batch comes back unchanged, for a retry or for dead letters.
    pub input: Batch,
    pub result: Result<Transformed, Fault>,
}

/// Where the topics ended at one time. Once reading gets there, the state is complete as of that time.
struct Target {
    time_ms: u64,
    ends: Offsets,
}

pub struct Follower<'a> {
    spec: &'a SideInputSpec,
    pub guest: TransformGuest,
    conversion: Conversion,
    journal: Journal,
    bookmark: Bookmark,
    /// The `complete_at_ms` of the last bookmark that was saved.
    saved_complete_at_ms: u64,
    /// There is no reader while none of the topics exists.
    reader: Option<Box<dyn Tail>>,
    extents: Extents,
    refresh_at: Instant,
    target: Option<Target>,
    is_ready: bool,
}

fn save_error(spec: &SideInputSpec, error: std::io::Error) -> TaskError {
    TaskError::Fatal(format!("cannot save its state in {}: {error}. Check data.dir", spec.file.display()))
}

/// Replaces the saved state with a new file that holds the plugin's whole state.
async fn dump(spec: &SideInputSpec, guest: &mut TransformGuest, bookmark: &Bookmark) -> Result<Journal, TaskError> {
    let save_error = |error| save_error(spec, error);
    let mut journal = Journal::begin(spec.file.clone(), spec.identity).await.map_err(save_error)?;
    for index in 0..u32::MAX {
        let Some(entry) = guest.dump(index).await? else { break };
        journal.append(entry, None).await.map_err(save_error)?;
    }
    journal.publish(bookmark.clone()).await.map_err(save_error)?;
    Ok(journal)
}

fn next_refresh(spec: &SideInputSpec) -> Instant {
    let max_age = spec.client.settings.get("metadata.max.age.ms").and_then(|millis| millis.trim().parse().ok());
    Instant::now() + Duration::from_millis(max_age.unwrap_or(u64::MAX).clamp(100, REFRESH_INTERVAL_MS))
}

async fn read(reader: &mut Option<Box<dyn Tail>>) -> Result<(Fetched, Offsets), TaskError> {
    let Some(reader) = reader else { return std::future::pending().await };
    reader.next().await.map_err(|error| match error {
        // The position has expired. The next run finds out whether the state can be built again.
        TopicsError::NotFound(reason) => TaskError::Retriable(reason),
        other => other.into(),
    })
}

impl<'a> Follower<'a> {
    pub async fn start(
        spec: &'a SideInputSpec,
        mut guest: TransformGuest,
        conversion: Conversion,
        bookmark: Bookmark,
        extents: Extents,
    ) -> Result<Self, TaskError> {
        let mut follower = Self {
            journal: dump(spec, &mut guest, &bookmark).await?,
            saved_complete_at_ms: bookmark.complete_at_ms,
            refresh_at: next_refresh(spec),
            reader: None,
            target: None,
            is_ready: false,
            spec,
            guest,
            conversion,
            bookmark,
            extents,
        };
        follower.open_reader().await?;
        follower.report_progress();
        Ok(follower)
    }

    async fn open_reader(&mut self) -> Result<(), TaskError> {
        let positions = self.bookmark.positions();
        if !positions.is_empty() {
            self.reader = Some(self.spec.context.env.topics.tail(self.spec.client.clone(), positions).await?);
        }
        Ok(())
    }

    fn report_progress(&self) {
        for (topic, position) in &self.bookmark.topics {
            let done = position.offsets.iter().sum::<i64>() as u64;
            let extent = self.extents.get(topic);
            let total = extent.map(|extent| extent.bounds.iter().map(|bounds| bounds.end as u64).sum::<u64>());
            self.spec.context.monitor.usage.report_part(Part {
                name: topic.clone(),
                state: if self.is_ready { "ready" } else { "loading" }.into(),
                done,
                total: total.map(|total| total.max(done)),
            });
        }
    }

    fn has_reached(&self, ends: &Offsets) -> bool {
        let position = |at: &TopicPartition| self.bookmark.topics.get(&at.topic)?.offsets.get(at.partition as usize);
        ends.iter().all(|(at, end)| position(at).is_none_or(|position| position >= end))
    }

    /// Looks for new partitions and replaced topics. Returns the partitions' ends, which lie past open transactions.
    async fn refresh(&mut self) -> Result<Offsets, TaskError> {
        let time_ms = now_ms();
        self.extents = self.spec.extents().await?;
        let has_grown = gaps::add_new_partitions(&mut self.bookmark, &self.extents, &self.spec.request.start_offsets);
        if let Some(gap) = gaps::find_gap(&self.bookmark, &self.extents, now_ms(), TOMBSTONE_GRACE) {
            return Err(TaskError::Retriable(gap));
        }
        if has_grown {
            self.open_reader().await?;
        }
        let mut ends = self.bookmark.positions();
        for (at, end) in &mut ends {
            *end = self.extents[&at.topic].bounds[at.partition as usize].end;
        }
        self.target.get_or_insert(Target { time_ms, ends: ends.clone() });
        self.note_progress();
        // A quiet topic causes no saves, so its saved state would come to look older than the topic's tombstones.
        let tombstone_retention = self.extents.values().filter_map(|extent| extent.tombstone_retention).min();
        let unsaved = Duration::from_millis(self.bookmark.complete_at_ms.saturating_sub(self.saved_complete_at_ms));
        if tombstone_retention.is_some_and(|life| unsaved > life / 8) {
            self.save(Saved::default()).await?;
        }
        self.journal.sync().await.map_err(|error| save_error(self.spec, error))?;
        self.refresh_at = next_refresh(self.spec);
        Ok(ends)
    }

    fn note_progress(&mut self) {
        if let Some(target) = &self.target
            && self.has_reached(&target.ends)
        {
            self.bookmark.complete_at_ms = target.time_ms;
            self.target = None;
        }
        self.report_progress();
    }

    async fn save(&mut self, Saved { entry, whole_bytes }: Saved) -> Result<(), TaskError> {
        let has_changes = !entry.is_empty();
        self.journal.append(entry, Some(self.bookmark.clone())).await.map_err(|error| save_error(self.spec, error))?;
        self.saved_complete_at_ms = self.bookmark.complete_at_ms;
        if has_changes && self.journal.is_worth_replacing(whole_bytes) {
            self.journal = dump(self.spec, &mut self.guest, &self.bookmark).await?;
        }
        Ok(())
    }

    /// A bad record fails the task whatever `errors.tolerance` is, since the state would be incomplete without it.
    async fn put(&mut self, Fetched { batch, offsets }: &Fetched) -> Result<Saved, TaskError> {
        let mut backoff = Backoff::default();
        let flow = loop {
            match self.conversion.apply(Direction::FromTopic, batch).await {
                Ok(flow) => break flow,
                Err(ConvertError::Outage(cause)) => self.spec.back_off(&mut backoff, &cause).await,
                Err(ConvertError::Task(error)) => return Err(error),
            }
        };
        if let Some(failure) = flow.failures.first() {
            let record = batch.record(failure.input as usize);
            let offset = offsets[failure.input as usize];
            return Err(TaskError::Fatal(format!(
                "the record at offset {offset} of {}-{} cannot be read by {}: {}\nSet {name}.key.converter and \
                 {name}.value.converter to those that wrote the topic",
                record.topic(),
                record.descriptor.partition,
                failure.class,
                failure.message,
                name = self.spec.name,
            )));
        }
        self.spec.context.monitor.count_altered(flow.altered);
        Ok(self.guest.put_side(flow.batch, offsets).await?)
    }

    /// Positions can move with no records, as they do past a transaction's marker.
    async fn consume(&mut self, (fetched, positions): (Fetched, Offsets)) -> Result<(), TaskError> {
        let saved = if fetched.batch.is_empty() { None } else { Some(self.put(&fetched).await?) };
        for (at, offset) in positions {
            if let Some(topic) = self.bookmark.topics.get_mut(&at.topic)
                && let Some(known) = topic.offsets.get_mut(at.partition as usize)
            {
                *known = offset.max(*known);
            }
        }
        self.note_progress();
        match saved {
            Some(saved) => self.save(saved).await,
            None => Ok(()),
        }
    }

    /// Follows the topics until a future resolves.
    pub async fn read_until<T>(&mut self, awaited: impl Future<Output = T>) -> Result<T, TaskError> {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(self.refresh_at) => {
                    self.refresh().await?;
                }
                value = &mut awaited => return Ok(value),
                records = read(&mut self.reader) => self.consume(records?).await?,
            }
        }
    }

    async fn read_to(&mut self, ends: &Offsets) -> Result<(), TaskError> {
        while !self.has_reached(ends) {
            tokio::select! {
                () = tokio::time::sleep_until(self.refresh_at) => {
                    self.refresh().await?;
                }
                records = read(&mut self.reader) => self.consume(records?).await?,
            }
        }
        Ok(())
    }

    pub async fn finish_loading(&mut self) -> Result<(), TaskError> {
        let ends = self.refresh().await?;
        self.read_to(&ends).await?;
        for topic in self.spec.topics.iter().filter(|topic| !self.extents.contains_key(*topic)) {
            tracing::warn!("the topic {topic} does not exist, so {} takes it to be empty", self.spec.name);
        }
        let saved = self.guest.caught_up().await?;
        self.save(saved).await?;
        self.journal.sync().await.map_err(|error| save_error(self.spec, error))?;
        self.is_ready = true;
        self.report_progress();
        tracing::info!("{} is ready", self.spec.name);
        Ok(())
    }

    /// Asks how far the topics are committed now, and retries for as long as Kafka is down.
    async fn committed_ends(&mut self) -> Result<Offsets, TaskError> {
        if self.extents.len() < self.spec.topics.len() {
            self.refresh().await?;
        }
        let mut backoff = Backoff::default();
        while let Some(reader) = &mut self.reader {
            match reader.ends().await {
                Ok(ends) => return Ok(ends),
                Err(outage) => self.spec.back_off(&mut backoff, &outage.to_string()).await,
            }
            self.refresh().await?;
        }
        Ok(Offsets::new())
    }

    /// Each batch is applied to a state that has all that was committed to the topics before the batch arrived.
    pub async fn serve(mut self, mut requests: mpsc::Receiver<ApplyRequest>) -> Result<(), TaskError> {
        while let Some(ApplyRequest { mut batch, reply }) = self.read_until(requests.recv()).await? {
            let ends = self.committed_ends().await?;
            self.read_to(&ends).await?;
            let result = self.guest.apply(&mut batch).await;
            let _ = reply.send(ApplyResponse { input: batch, result });
        }
        Ok(())
    }
}
