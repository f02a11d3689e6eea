//! Keeps a transform's state in step with its topics, saves it, and applies the main input in between.

use std::time::Duration;

use ferrule_data::converters::Direction;
use ferrule_model::plugin::{Offsets, Part, Saved, TopicPartition};
use ferrule_sandbox::TransformGuest;
use ferrule_topics::{Fetched, Tail, TopicsError};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::journal::{Journal, Mark};
use super::resume::{Extents, now_ms};
use super::{Plan, Turn};
use crate::backoff::Backoff;
use crate::task::{Conversion, Ending};

/// How often the topics are looked at again, and the file is synced. A lower `metadata.max.age.ms` takes its place.
const SURVEY_EVERY_MS: u64 = 30_000;
/// A reader that has lost no more than this to an outage or a long load is not made to start again.
const SLACK: Duration = Duration::from_secs(3600);

pub struct Follower<'a> {
    plan: &'a Plan,
    pub guest: TransformGuest,
    conversion: Conversion,
    journal: Journal,
    mark: Mark,
    /// Of the last mark that was saved.
    saved_complete_at_ms: u64,
    /// `None` while no topic exists.
    tail: Option<Box<dyn Tail>>,
    extents: Extents,
    survey_at: Instant,
    /// The time and the ends of a survey that reading has yet to reach.
    milestone: Option<(u64, Offsets)>,
    is_ready: bool,
}

impl Plan {
    fn unsaved(&self, error: std::io::Error) -> Ending {
        Ending::Fail(format!("cannot save its state in {}: {error}. Check data.dir", self.file.display()))
    }

    async fn dump(&self, guest: &mut TransformGuest, mark: &Mark) -> Result<Journal, Ending> {
        let unsaved = |error| self.unsaved(error);
        let mut journal = Journal::begin(self.file.clone(), self.identity).await.map_err(unsaved)?;
        for part in 0..u32::MAX {
            let Some(entry) = guest.dump(part).await? else { break };
            journal.append(entry, None).await.map_err(unsaved)?;
        }
        journal.publish(mark.clone()).await.map_err(unsaved)?;
        Ok(journal)
    }

    fn next_survey(&self) -> Instant {
        let age = self.client.settings.get("metadata.max.age.ms").and_then(|millis| millis.trim().parse().ok());
        Instant::now() + Duration::from_millis(age.unwrap_or(u64::MAX).clamp(100, SURVEY_EVERY_MS))
    }
}

async fn next(tail: &mut Option<Box<dyn Tail>>) -> Result<(Fetched, Offsets), Ending> {
    let Some(tail) = tail else { return std::future::pending().await };
    tail.next().await.map_err(|error| match error {
        // The next start finds out what can be done.
        TopicsError::NotFound(reason) => Ending::Retry(reason),
        other => other.into(),
    })
}

impl<'a> Follower<'a> {
    pub async fn start(
        plan: &'a Plan,
        mut guest: TransformGuest,
        conversion: Conversion,
        mark: Mark,
        extents: Extents,
    ) -> Result<Self, Ending> {
        let mut follower = Self {
            journal: plan.dump(&mut guest, &mark).await?,
            saved_complete_at_ms: mark.complete_at_ms,
            survey_at: plan.next_survey(),
            tail: None,
            milestone: None,
            is_ready: false,
            plan,
            guest,
            conversion,
            mark,
            extents,
        };
        follower.open_tail().await?;
        follower.report();
        Ok(follower)
    }

    async fn open_tail(&mut self) -> Result<(), Ending> {
        let (from, Plan { context, client, .. }) = (self.mark.positions(), self.plan);
        if !from.is_empty() {
            self.tail = Some(context.worker.topics.tail(client.clone(), from).await?);
        }
        Ok(())
    }

    fn report(&self) {
        for (topic, mark) in &self.mark.topics {
            let done = mark.offsets.iter().sum::<i64>() as u64;
            let total = self.extents.get(topic).map(|extent| extent.bounds.iter().map(|at| at.end as u64).sum::<u64>());
            self.plan.context.monitor().usage.report_part(Part {
                name: topic.clone(),
                state: if self.is_ready { "ready" } else { "loading" }.into(),
                done,
                total: total.map(|total| total.max(done)),
            });
        }
    }

    fn has_reached(&self, ends: &Offsets) -> bool {
        let position = |at: &TopicPartition| self.mark.topics.get(&at.topic)?.offsets.get(at.partition as usize);
        ends.iter().all(|(at, end)| position(at).is_none_or(|position| position >= end))
    }

    /// Finds new partitions, and topics that were replaced. Returns the ends, which lie past open transactions.
    async fn survey(&mut self) -> Result<Offsets, Ending> {
        let began = now_ms();
        self.extents = self.plan.extents().await?;
        let has_grown = self.mark.extend(&self.extents, &self.plan.request.start_offsets);
        if let Some(gap) = self.mark.gap(&self.extents, now_ms(), SLACK) {
            return Err(Ending::Retry(gap));
        } else if has_grown {
            self.open_tail().await?;
        }
        let end = |at: TopicPartition| (at.clone(), self.extents[&at.topic].bounds[at.partition as usize].end);
        let ends: Offsets = self.mark.positions().into_keys().map(end).collect();
        self.milestone.get_or_insert((began, ends.clone()));
        self.note_progress();
        // A quiet topic writes no entries, and its saved state must not come to look too old.
        let life = self.extents.values().filter_map(|extent| extent.tombstone_life).min();
        let gained = Duration::from_millis(self.mark.complete_at_ms.saturating_sub(self.saved_complete_at_ms));
        if life.is_some_and(|life| gained > life / 8) {
            self.save(Saved::default()).await?;
        }
        self.journal.sync().await.map_err(|error| self.plan.unsaved(error))?;
        self.survey_at = self.plan.next_survey();
        Ok(ends)
    }

    fn note_progress(&mut self) {
        if let Some((began, _)) = self.milestone.as_ref().filter(|(_, ends)| self.has_reached(ends)) {
            (self.mark.complete_at_ms, self.milestone) = (*began, None);
        }
        self.report();
    }

    async fn save(&mut self, Saved { entry, whole_bytes }: Saved) -> Result<(), Ending> {
        let has_changes = !entry.is_empty();
        self.journal.append(entry, Some(self.mark.clone())).await.map_err(|error| self.plan.unsaved(error))?;
        self.saved_complete_at_ms = self.mark.complete_at_ms;
        if has_changes && self.journal.is_bloated(whole_bytes) {
            self.journal = self.plan.dump(&mut self.guest, &self.mark).await?;
        }
        Ok(())
    }

    /// A record that cannot be taken fails the task whatever it tolerates, or the state would be partial.
    async fn put(&mut self, Fetched { batch, offsets }: &Fetched) -> Result<Saved, Ending> {
        let (monitor, mut backoff) = (self.plan.context.monitor(), Backoff::default());
        let flow = loop {
            match self.conversion.apply(Direction::FromTopic, batch, monitor).await? {
                Ok(flow) => break flow,
                Err(outage) => self.plan.outlast(&mut backoff, &outage).await,
            }
        };
        if let Some(failure) = flow.failures.first() {
            let (record, offset) = (batch.record(failure.input as usize), offsets[failure.input as usize]);
            return Err(Ending::Fail(format!(
                "the record at offset {offset} of {}-{} cannot be read by {}: {}\nSet {name}.key.converter and \
                 {name}.value.converter to those that wrote the topic",
                record.topic(),
                record.descriptor.partition,
                failure.class,
                failure.message,
                name = self.plan.name,
            )));
        }
        monitor.count_altered(flow.altered);
        Ok(self.guest.put_side(flow.batch, offsets).await?)
    }

    async fn take(&mut self, (fetched, reached): (Fetched, Offsets)) -> Result<(), Ending> {
        let saved = if fetched.batch.is_empty() { None } else { Some(self.put(&fetched).await?) };
        for (at, offset) in reached {
            let known =
                self.mark.topics.get_mut(&at.topic).and_then(|mark| mark.offsets.get_mut(at.partition as usize));
            known.into_iter().for_each(|known| *known = offset.max(*known));
        }
        self.note_progress();
        match saved {
            Some(saved) => self.save(saved).await,
            None => Ok(()),
        }
    }

    pub async fn read_until<T>(&mut self, awaited: impl Future<Output = T>) -> Result<T, Ending> {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(self.survey_at) => drop(self.survey().await?),
                value = &mut awaited => return Ok(value),
                read = next(&mut self.tail) => self.take(read?).await?,
            }
        }
    }

    async fn read_to(&mut self, ends: &Offsets) -> Result<(), Ending> {
        while !self.has_reached(ends) {
            tokio::select! {
                () = tokio::time::sleep_until(self.survey_at) => drop(self.survey().await?),
                read = next(&mut self.tail) => self.take(read?).await?,
            }
        }
        Ok(())
    }

    pub async fn finish_loading(&mut self) -> Result<(), Ending> {
        let ends = self.survey().await?;
        self.read_to(&ends).await?;
        for topic in self.plan.topics.iter().filter(|topic| !self.extents.contains_key(*topic)) {
            tracing::warn!("the topic {topic} does not exist, so {} takes it to be empty", self.plan.name);
        }
        let saved = self.guest.caught_up().await?;
        self.save(saved).await?;
        self.journal.sync().await.map_err(|error| self.plan.unsaved(error))?;
        self.is_ready = true;
        self.report();
        tracing::info!("{} is ready", self.plan.name);
        Ok(())
    }

    /// How far the topics are committed now. Waits out an outage.
    async fn ends(&mut self) -> Result<Offsets, Ending> {
        if self.extents.len() < self.plan.topics.len() {
            self.survey().await?;
        }
        let mut backoff = Backoff::default();
        while let Some(tail) = &mut self.tail {
            match tail.ends().await {
                Ok(ends) => return Ok(ends),
                Err(outage) => self.plan.outlast(&mut backoff, &outage.to_string()).await,
            }
            self.survey().await?;
        }
        Ok(Offsets::new())
    }

    pub async fn serve(mut self, mut turns: mpsc::Receiver<Turn>) -> Result<(), Ending> {
        while let Some((batch, reply)) = self.read_until(turns.recv()).await? {
            let ends = self.ends().await?;
            self.read_to(&ends).await?;
            let _ = reply.send(self.guest.apply(batch).await);
        }
        Ok(())
    }
}
