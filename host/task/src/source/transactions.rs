//! Exactly-once: a source's records, offsets and state go in one transaction, which can end only at a checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_config::keys::BOUNDARY;
use ferrule_model::Batch;
use ferrule_model::plugin::{Boundary, Checkpoint};
use ferrule_sandbox::Polled;
use ferrule_topics::{Receipt, Role};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::committer::STORE_INTERVAL;
use super::sender::{Sender, SentBatch};
use crate::backoff::sleep_until;
use crate::bad_records;
use crate::bottleneck::Spent;
use crate::checkpoints::Merged;
use crate::context::{Context, OVERLAP_BYTES};
use crate::error::TaskError;
use crate::host::{TRANSACTION_TIMEOUT, TransactionStarter, Transactions};
use crate::monitor::{Counter, Wait};

/// This is the brokers' default `transaction.max.timeout.ms`.
const MAX_TIMEOUT: Duration = Duration::from_secs(900);

/// A commit takes several round trips and a marker in each partition, so the polls of a backlog share a transaction.
/// It ends after this time, or once no large batch has come for `BACKLOG_GAP`.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(500);
const BACKLOG_GAP: Duration = Duration::from_millis(60);

pub struct TransactionLoop {
    context: Arc<Context>,
    producer: Box<dyn Transactions>,
    /// The committer hears only of what is committed.
    to_committer: mpsc::Sender<Result<SentBatch, TaskError>>,
    ending: Ending,
    open: OpenTransaction,
}

/// What ends a transaction with records, as `transaction.boundary` says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Poll,
    Interval(Duration),
    Plugin,
}

#[derive(Default)]
struct OpenTransaction {
    started: Option<Instant>,
    last_large_batch: Option<Instant>,
    checkpoints: Merged,
    /// These are awaited only after the commit, so that a plugin hears of no delivery that is then aborted.
    receipts: Vec<Receipt>,
    records: u64,
    topics: BTreeSet<String>,
    completed_batches: u64,
    /// The last records have no checkpoint after them yet, so the transaction cannot end.
    awaits_checkpoint: bool,
}

impl TransactionLoop {
    pub async fn start(
        context: &Arc<Context>,
        starter: Box<dyn TransactionStarter>,
        to_committer: mpsc::Sender<Result<SentBatch, TaskError>>,
    ) -> Result<Self, TaskError> {
        let pipeline = &context.pipeline;
        let mut timeout = TRANSACTION_TIMEOUT;
        let ending = if pipeline.has_value(BOUNDARY, "connector") {
            Ending::Plugin
        } else if pipeline.has_value(BOUNDARY, "interval") {
            let configured = pipeline.number("transaction.boundary.interval.ms").map(Duration::from_millis);
            let interval = configured.unwrap_or(context.env.config.commit_interval);
            timeout = timeout.saturating_add(interval).min(MAX_TIMEOUT);
            // With a longer interval, the broker could time out every transaction.
            Ending::Interval(interval.min(MAX_TIMEOUT / 2))
        } else {
            Ending::Poll
        };
        let client = context.client(Role::Producer, "producer");
        let producer = starter.start(client, timeout).await.map_err(TaskError::from_write)?;
        Ok(Self { context: context.clone(), producer, to_committer, ending, open: OpenTransaction::default() })
    }

    /// A transaction that is still open at the end is aborted, and its records will be read again.
    pub async fn run(mut self, mut sender: Sender, from_poller: mpsc::Receiver<Polled>) {
        let monitor = self.context.monitor.clone();
        if let Err(error) = monitor.count_cpu(self.send_all(&mut sender, from_poller)).await {
            let _ = self.to_committer.send(Err(error)).await;
        }
    }

    async fn send_all(
        &mut self,
        sender: &mut Sender,
        mut from_poller: mpsc::Receiver<Polled>,
    ) -> Result<(), TaskError> {
        loop {
            tokio::select! {
                received = sender.receive(&mut from_poller) => match received? {
                    Some(polled) => self.send(sender, polled).await?,
                    None => break,
                },
                () = sleep_until(self.commit_due()) => self.commit().await?,
            }
        }
        if self.commit_due().is_some() {
            self.commit().await?;
        }
        Ok(())
    }

    async fn send(&mut self, sender: &mut Sender, mut polled: Polled) -> Result<(), TaskError> {
        #[cfg(any(test, feature = "failpoints"))]
        if self.context.fail_point.is_armed("offsets-before-records") {
            // This loses records on purpose, to show that the chaos run notices.
            let checkpoints = polled.checkpoints.iter().map(|one| Checkpoint { records: 0, ..one.clone() }).collect();
            self.add(sender, Polled { batch: Batch::default(), checkpoints }).await?;
            self.commit().await?;
        }
        if self.ending != Ending::Plugin {
            // The plugin's boundaries count only with `transaction.boundary=connector`.
            for checkpoint in &mut polled.checkpoints {
                checkpoint.boundary = Boundary::None;
            }
        }
        let segments = split_at_boundaries(polled);
        let last_with_checkpoints = segments.iter().rposition(|(segment, _)| !segment.checkpoints.is_empty());
        for (index, (segment, boundary)) in segments.into_iter().enumerate() {
            self.add(sender, segment).await?;
            if Some(index) == last_with_checkpoints {
                self.open.completed_batches += 1;
            }
            if boundary == Boundary::Abort {
                self.abort().await?;
            }
            if boundary != Boundary::None || self.commit_due().is_some_and(|due| due <= Instant::now()) {
                self.commit().await?;
            }
        }
        Ok(())
    }

    /// Returns `None` while the transaction cannot end, or only the plugin may end it.
    fn commit_due(&self) -> Option<Instant> {
        if self.open.awaits_checkpoint {
            return None;
        }
        let started = self.open.started?;
        // Offsets with no records need wait neither for the interval nor for the plugin.
        if self.open.records == 0 {
            return Some(started + STORE_INTERVAL);
        }
        match (self.ending, self.open.last_large_batch) {
            (Ending::Poll, None) => Some(started),
            (Ending::Poll, Some(last)) => Some((last + BACKLOG_GAP).min(started + BACKLOG_INTERVAL)),
            (Ending::Interval(interval), _) => Some(started + interval),
            (Ending::Plugin, _) => None,
        }
    }

    async fn add(&mut self, sender: &mut Sender, segment: Polled) -> Result<(), TaskError> {
        self.open.started.get_or_insert_with(Instant::now);
        self.open.awaits_checkpoint = segment.checkpoints.is_empty();
        let is_large = segment.batch.weight() >= OVERLAP_BYTES;
        let sent = sender.send(segment, &mut *self.producer).await?;
        if is_large {
            self.open.last_large_batch = Some(Instant::now());
        }
        if let Some(failure) = sent.fatal {
            return Err(bad_records::task_error(&self.context, &failure, None));
        }
        self.open.receipts.extend(sent.receipt.filter(|_| self.context.deliveries.are_wanted()));
        self.open.records += sent.records;
        self.open.topics.extend(sent.topics);
        self.open.checkpoints.add(sent.checkpoints);
        Ok(())
    }

    /// Discards the records, but keeps their offsets for the next commit.
    async fn abort(&mut self) -> Result<(), TaskError> {
        self.producer.abort().await.map_err(TaskError::from_write)?;
        self.open.receipts.clear();
        let records = std::mem::take(&mut self.open.records);
        tracing::info!("aborted a transaction of {records} records, as the plugin asked");
        self.context.monitor.in_flight.fetch_sub(records, Relaxed);
        self.context.monitor.count(Counter::RecordsFiltered, records);
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), TaskError> {
        let OpenTransaction { checkpoints, receipts, records, topics, completed_batches, .. } =
            std::mem::take(&mut self.open);
        self.context.fail_point.freeze_at("transaction-before-commit").await;
        let commit = self.context.monitor.time.during(Spent::Topics, self.producer.commit(&checkpoints.updates));
        self.context.monitor.during(Wait::Commit, commit).await.map_err(TaskError::from_write)?;
        self.context.fail_point.freeze_at("transaction-after-commit").await;
        for receipt in receipts {
            receipt.await.map_err(TaskError::from_write)?;
        }
        let offsets = checkpoints.updates.into_iter().map(|(partition, update)| Checkpoint {
            records: 0,
            partition,
            offset: update.offset,
            state: Vec::new(),
            boundary: Boundary::None,
        });
        let committed = SentBatch {
            records,
            topics: Vec::from_iter(topics),
            checkpoints: offsets.collect(),
            completed_batches,
            ..SentBatch::default()
        };
        let _ = self.to_committer.send(Ok(committed)).await;
        Ok(())
    }
}

/// Splits a batch wherever a transaction may end: at each boundary that the plugin asks for, and after the last
/// checkpoint. Each segment comes with the boundary at its end.
fn split_at_boundaries(Polled { batch, checkpoints }: Polled) -> Vec<(Polled, Boundary)> {
    let mut cuts = Vec::new();
    let mut gathered = Vec::new();
    let mut boundary = Boundary::None;
    let mut checkpoints = checkpoints.into_iter().peekable();
    while let Some(checkpoint) = checkpoints.next() {
        let end = checkpoint.records;
        // Among the checkpoints after one record, an abort wins over a commit.
        if boundary != Boundary::Abort && checkpoint.boundary != Boundary::None {
            boundary = checkpoint.boundary;
        }
        gathered.push(checkpoint);
        if checkpoints.peek().is_none_or(|next| next.records > end && boundary != Boundary::None) {
            cuts.push((end, std::mem::take(&mut gathered), boundary));
            boundary = Boundary::None;
        }
    }
    if cuts.last().is_none_or(|(end, ..)| (*end as usize) < batch.len()) {
        cuts.push((batch.len() as u32, Vec::new(), Boundary::None));
    }
    if cuts.len() == 1 {
        let (_, checkpoints, boundary) = cuts.remove(0);
        return vec![(Polled { batch, checkpoints }, boundary)];
    }
    let mut segments = Vec::new();
    let mut start = 0;
    for (end, checkpoints, boundary) in cuts {
        let mut segment = Polled { batch: Batch::default(), checkpoints };
        for index in start..end {
            segment.batch.push_copy(batch.record(index as usize));
        }
        for checkpoint in &mut segment.checkpoints {
            checkpoint.records -= start;
        }
        segments.push((segment, boundary));
        start = end;
    }
    segments
}

#[cfg(test)]
mod tests {
    use ferrule_model::Datum;

    use super::*;

    #[test]
    fn segments_keep_every_record_and_checkpoint_and_end_only_at_checkpoints() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut batch = Batch::default();
            let mut checkpoints = Vec::new();
            for _ in 0..random.usize(1..12) {
                if random.bool() {
                    let value = batch.add_datum(Datum::bytes(&[batch.len() as u8]));
                    batch.push("t", value, value);
                } else {
                    let records = batch.len() as u32;
                    let boundary = [Boundary::None, Boundary::Commit, Boundary::Abort][random.usize(..3)];
                    checkpoints.push(Checkpoint {
                        records,
                        partition: String::new(),
                        offset: String::new(),
                        state: Vec::new(),
                        boundary,
                    });
                }
            }
            let count = batch.len();
            let mut seen = 0;
            let mut found = Vec::new();
            for (segment, boundary) in split_at_boundaries(Polled { batch, checkpoints: checkpoints.clone() }) {
                let start = seen;
                let len = segment.batch.len() as u32;
                seen += len;
                assert!(
                    segment.batch.iter().map(|record| u32::from(record.value().bytes[0])).eq(start..seen),
                    "seed {seed}"
                );
                assert!(
                    segment.checkpoints.last().map_or(boundary == Boundary::None, |last| last.records == len),
                    "seed {seed}"
                );
                let here = || checkpoints.iter().filter(|one| one.records == seen && !segment.checkpoints.is_empty());
                assert_eq!(
                    boundary == Boundary::Abort,
                    here().any(|one| one.boundary == Boundary::Abort),
                    "seed {seed}"
                );
                assert!(
                    segment.checkpoints.iter().all(|one| one.boundary == Boundary::None || one.records == len),
                    "seed {seed}"
                );
                found.extend(
                    segment.checkpoints.into_iter().map(|one| Checkpoint { records: one.records + start, ..one }),
                );
            }
            assert_eq!((seen as usize, found), (count, checkpoints), "seed {seed}");
        }
    }
}
