//! A source's records, offsets and state in one Kafka transaction, which ends only at a checkpoint.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_model::Batch;
use ferrule_model::plugin::{Boundary, Checkpoint};
use ferrule_sandbox::Polled;
use ferrule_topics::{Role, Transactional};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::checkpoints::Settled;
use super::sender::{InFlight, Sender};
use super::source::STORE_EVERY;
use super::{Context, Counter, Ending, Wait, failures, interrupted, sleep_until};
use crate::cluster::{Entry, Journal, Lease, TRANSACTION_TIMEOUT, Unit};
use crate::config::keys::BOUNDARY;

/// The brokers' usual `transaction.max.timeout.ms`.
const MAX_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Transactions {
    context: Context,
    producer: Transactional,
    journal: Journal,
    /// How long a transaction with records lasts. `None` leaves that to the plugin.
    interval: Option<Duration>,
    open: Open,
}

/// What has been added since the last commit.
#[derive(Default)]
struct Open {
    since: Option<Instant>,
    settled: Settled,
    records: u64,
    topics: BTreeSet<String>,
    batches: u64,
    /// Records were read that no checkpoint covers yet.
    is_midway: bool,
}

/// Cuts a batch wherever a transaction may end: where the plugin asks, and after its last checkpoint.
fn pieces(Polled { batch, checkpoints }: Polled, heeds_plugin: bool) -> Vec<(Polled, Boundary)> {
    let (mut cuts, mut gathered, mut asked) = (Vec::new(), Vec::new(), Boundary::None);
    let mut checkpoints = checkpoints.into_iter().peekable();
    while let Some(checkpoint) = checkpoints.next() {
        let (end, next) = (checkpoint.records, checkpoints.peek().map(|next| next.records));
        if heeds_plugin && asked != Boundary::Abort && checkpoint.boundary != Boundary::None {
            asked = checkpoint.boundary;
        }
        gathered.push(checkpoint);
        if next.is_none_or(|next| next > end && asked != Boundary::None) {
            cuts.push((end, std::mem::take(&mut gathered), std::mem::replace(&mut asked, Boundary::None)));
        }
    }
    if cuts.last().is_none_or(|(end, ..)| (*end as usize) < batch.len()) {
        cuts.push((batch.len() as u32, Vec::new(), Boundary::None));
    }
    if let [(_, checkpoints, asked)] = &mut cuts[..] {
        return vec![(Polled { batch, checkpoints: std::mem::take(checkpoints) }, *asked)];
    }
    let mut start = 0;
    let piece = |(end, mut checkpoints, asked): (u32, Vec<Checkpoint>, _)| {
        let mut part = Batch::default();
        (start..end).for_each(|at| _ = part.push_copy(batch.record(at as usize)));
        checkpoints.iter_mut().for_each(|checkpoint| checkpoint.records -= start);
        start = end;
        (Polled { batch: part, checkpoints }, asked)
    };
    cuts.into_iter().map(piece).collect()
}

impl Transactions {
    pub async fn start(context: &Context, journal: Journal, lease: &Lease, unit: &Unit) -> Result<Self, Ending> {
        let deployment = context.deployment();
        let interval = match deployment.get(BOUNDARY).unwrap_or_default().to_ascii_lowercase().as_str() {
            "connector" => None,
            "interval" => {
                let own = deployment.get("transaction.boundary.interval.ms").and_then(|ms| ms.parse().ok());
                Some(own.map_or(context.worker.config.commit_interval, Duration::from_millis))
            }
            _ => Some(Duration::ZERO),
        };
        let timeout = TRANSACTION_TIMEOUT.saturating_add(interval.unwrap_or_default()).min(MAX_TIMEOUT);
        let producer = lease
            .task_producer(unit, context.client(Role::Producer, "producer"), timeout)
            .await
            .map_err(interrupted)?;
        // Half of it at most, or the broker would abort every transaction.
        let interval = interval.map(|interval| interval.min(MAX_TIMEOUT / 2));
        Ok(Self { context: context.clone(), producer, journal, interval, open: Open::default() })
    }

    /// The settler hears only of what is committed. What is open at the end is aborted, and will be read again.
    pub async fn run(
        mut self,
        mut sender: Sender,
        polled: mpsc::Receiver<Polled>,
        to_settler: mpsc::Sender<Result<InFlight, Ending>>,
    ) {
        let monitor = self.context.task.monitor.clone();
        if let Err(ending) = monitor.timed(self.send_all(&mut sender, polled, &to_settler)).await {
            let _ = to_settler.send(Err(ending)).await;
        }
    }

    async fn send_all(
        &mut self,
        sender: &mut Sender,
        mut polled: mpsc::Receiver<Polled>,
        to_settler: &mpsc::Sender<Result<InFlight, Ending>>,
    ) -> Result<(), Ending> {
        loop {
            let next = tokio::select! {
                next = sender.next(&mut polled) => next.transpose()?,
                () = sleep_until(self.due()) => {
                    self.commit(to_settler).await?;
                    continue;
                }
            };
            let Some(next) = next else { break };
            let mut pieces = pieces(next, self.interval.is_none());
            if cfg!(feature = "broken-commit-order") {
                let checkpoints = pieces.iter().flat_map(|(piece, _)| piece.checkpoints.clone());
                let checkpoints = checkpoints.map(|checkpoint| Checkpoint { records: 0, ..checkpoint }).collect();
                pieces.insert(0, (Polled { batch: Batch::default(), checkpoints }, Boundary::Commit));
            }
            let last = pieces.iter().rposition(|(piece, _)| !piece.checkpoints.is_empty());
            for (at, (piece, asked)) in pieces.into_iter().enumerate() {
                self.add(sender, piece).await?;
                self.open.batches += u64::from(Some(at) == last);
                if asked == Boundary::Abort {
                    self.abort().await?;
                }
                if asked != Boundary::None || self.due().is_some_and(|due| due <= Instant::now()) {
                    self.commit(to_settler).await?;
                }
            }
        }
        if self.due().is_some() { self.commit(to_settler).await } else { Ok(()) }
    }

    /// `None` while the transaction cannot end, or only at the plugin's word. Offsets alone need not wait for either.
    fn due(&self) -> Option<Instant> {
        let lasts = if self.open.records == 0 { Some(STORE_EVERY) } else { self.interval };
        self.open.since.filter(|_| !self.open.is_midway).zip(lasts).map(|(since, lasts)| since + lasts)
    }

    async fn add(&mut self, sender: &mut Sender, piece: Polled) -> Result<(), Ending> {
        self.open.since.get_or_insert_with(Instant::now);
        self.open.is_midway = piece.checkpoints.is_empty();
        let InFlight { records, topics, checkpoints, failure, .. } = sender.send(piece, &mut self.producer).await?;
        if let Some(failure) = failure {
            return Err(failures::ending(&self.context, &failure, None));
        }
        self.open.records += records;
        self.open.topics.extend(topics);
        self.open.settled.add(checkpoints, u32::MAX);
        Ok(())
    }

    /// The offsets are still to be committed.
    async fn abort(&mut self) -> Result<(), Ending> {
        self.producer.abort().await.map_err(interrupted)?;
        let (records, monitor) = (std::mem::take(&mut self.open.records), self.context.monitor());
        tracing::info!("aborted a transaction of {records} records, as the plugin asked");
        monitor.in_flight.fetch_sub(records, Relaxed);
        monitor.count(Counter::RecordsFiltered, records);
        Ok(())
    }

    async fn commit(&mut self, to_settler: &mpsc::Sender<Result<InFlight, Ending>>) -> Result<(), Ending> {
        let (Open { settled, records, topics, batches, .. }, producer) =
            (std::mem::take(&mut self.open), &mut self.producer);
        let written =
            self.journal.write(&settled.updates, |entries| async move { Entry::commit(producer, &entries).await });
        self.context.monitor().during(Wait::Commit, written).await.map_err(interrupted)?;
        let reached = |(partition, update): (_, ferrule_store::PositionUpdate)| Checkpoint {
            records: 0,
            partition,
            offset: update.offset,
            state: Vec::new(),
            boundary: Boundary::None,
        };
        let checkpoints = settled.updates.into_iter().map(reached).collect();
        let committed =
            InFlight { records, topics: Vec::from_iter(topics), checkpoints, batches, ..InFlight::default() };
        let _ = to_settler.send(Ok(committed)).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ferrule_model::Datum;

    use super::*;

    #[test]
    fn pieces_keep_every_record_and_checkpoint_and_end_only_at_checkpoints() {
        for seed in 0..500 {
            let (mut random, mut batch, mut checkpoints) =
                (fastrand::Rng::with_seed(seed), Batch::default(), Vec::new());
            for _ in 0..random.usize(1..12) {
                if random.bool() {
                    let value = batch.add_datum(Datum::bytes(&[batch.len() as u8]));
                    batch.push("t", value, value);
                } else {
                    let (records, boundary) =
                        (batch.len() as u32, [Boundary::None, Boundary::Commit, Boundary::Abort][random.usize(..3)]);
                    checkpoints.push(Checkpoint {
                        records,
                        partition: String::new(),
                        offset: String::new(),
                        state: Vec::new(),
                        boundary,
                    });
                }
            }
            let (count, mut seen, mut found) = (batch.len(), 0, Vec::new());
            for (piece, asked) in pieces(Polled { batch, checkpoints: checkpoints.clone() }, true) {
                let (start, len) = (seen, piece.batch.len() as u32);
                seen += len;
                assert!(
                    piece.batch.iter().map(|record| u32::from(record.value().bytes[0])).eq(start..seen),
                    "seed {seed}"
                );
                assert!(
                    piece.checkpoints.last().map_or(asked == Boundary::None, |last| last.records == len),
                    "seed {seed}"
                );
                let here = || checkpoints.iter().filter(|one| one.records == seen && !piece.checkpoints.is_empty());
                assert_eq!(asked == Boundary::Abort, here().any(|one| one.boundary == Boundary::Abort), "seed {seed}");
                assert!(
                    piece.checkpoints.iter().all(|one| one.boundary == Boundary::None || one.records == len),
                    "seed {seed}"
                );
                found.extend(
                    piece.checkpoints.into_iter().map(|one| Checkpoint { records: one.records + start, ..one }),
                );
            }
            assert_eq!((seen as usize, found), (count, checkpoints), "seed {seed}");
        }
    }
}
