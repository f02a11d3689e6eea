//! Whether a source resumes from each of its checkpoints, and stops when it is told to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::batch::Record;
use ferrule_model::plugin::{Checkpoint, Position};
use ferrule_model::{Error, ErrorKind};
use ferrule_sandbox::{Fault, News, Polled, PositionReader, SourceGuest};
use tokio::time::Instant;

use super::{Outcome, Subject, Verdict, promptly};
use crate::flat_json;
use crate::task::checkpoints;

/// The first run ends at this many checkpoints, or records, or after this long with nothing new.
const CHECKPOINTS: usize = 12;
const MAX_RECORDS: usize = 100_000;
const QUIET: Duration = Duration::from_secs(2);
/// For a first record, and for one that is known to be there.
const PATIENCE: Duration = Duration::from_secs(10);
/// Small batches, so that a little input gives many checkpoints.
const POLL_RECORDS: u32 = 3;

/// Checksums of a record's key and value, which may differ between runs, as one with the time in it does.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Seen {
    topic: String,
    parts: [u32; 2],
}

#[derive(Clone, Default)]
struct Positions(BTreeMap<String, Position>);

#[async_trait]
impl PositionReader for Positions {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error> {
        Ok(self.0.get(&flat_json::respell(partition).map_err(Error::fatal)?).cloned())
    }
}

impl Positions {
    fn store(&mut self, checkpoint: &Checkpoint) {
        let old = self.0.remove(&checkpoint.partition).map(|old| old.state).unwrap_or_default();
        let mut state: BTreeMap<_, _> = old.into_iter().map(|(key, value)| (key, Some(value))).collect();
        state.extend(checkpoint.state.iter().map(|change| (change.key.clone(), change.value.clone())));
        let state = state.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        self.0
            .insert(checkpoint.partition.clone(), Position { offset: checkpoint.offset.clone(), state, stale: false });
    }
}

/// One instance. Only checkpoints before its first record become durable, or it might release what a later run needs.
struct Run {
    guest: SourceGuest,
    news: Arc<News>,
    records: Vec<Seen>,
    /// Each counts the records from the start of the run.
    checkpoints: Vec<Checkpoint>,
}

impl Run {
    async fn start(subject: &Subject, positions: Positions) -> Result<Self, Verdict> {
        let (mut guest, news) =
            (SourceGuest::new(subject.instantiate(Some(Arc::new(positions))).await?)?, Arc::default());
        guest.start(&subject.config, &news).await?;
        Ok(Self { guest, news, records: Vec::new(), checkpoints: Vec::new() })
    }

    /// Polls until something comes, and returns false if nothing has for this long.
    async fn read(&mut self, patience: Duration) -> Result<bool, Verdict> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            self.news.clear();
            let polled = {
                let mut poll = std::pin::pin!(self.guest.poll(POLL_RECORDS, &self.news));
                match tokio::time::timeout_at(deadline, &mut poll).await {
                    Ok(polled) => polled,
                    Err(_) => (self.news.tell(), poll.await).1,
                }
            };
            let Polled { batch, mut checkpoints } = match polled {
                Ok(polled) if !polled.batch.is_empty() || !polled.checkpoints.is_empty() => polled,
                Ok(_) | Err(Fault::Plugin(Error { kind: ErrorKind::Retriable, .. })) => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    continue;
                }
                Err(fault) => return Err(fault.into()),
            };
            checkpoints::check(&mut checkpoints).map_err(Verdict::Failed)?;
            let before = self.records.len() as u32;
            let first = checkpoints.iter().filter(|at| before + at.records == 0);
            let durable: BTreeMap<_, _> = first.map(|at| (at.partition.clone(), at.offset.clone())).collect();
            if !durable.is_empty() {
                self.guest.durable(durable).await?;
            }
            self.checkpoints
                .extend(checkpoints.into_iter().map(|at| Checkpoint { records: before + at.records, ..at }));
            for record in batch.iter() {
                self.records.push(seen(record)?);
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Reads until there are `count` records, or no more come.
    async fn read_up_to(&mut self, count: usize) -> Result<(), Verdict> {
        let mut grown = Instant::now();
        while self.records.len() < count && grown.elapsed() < PATIENCE {
            let before = self.records.len();
            self.read(PATIENCE).await?;
            grown = if self.records.len() > before { Instant::now() } else { grown };
        }
        Ok(())
    }
}

fn seen(record: Record<'_>) -> Result<Seen, Verdict> {
    let parts = [record.key(), record.value()];
    let mut all = parts.into_iter().chain(record.headers().map(|(_, value)| value));
    all.try_for_each(|part| part.to_value().map(drop))
        .map_err(|error| Verdict::Failed(format!("a record is malformed: {error}")))?;
    Ok(Seen { topic: record.topic().into(), parts: parts.map(|part| crc32fast::hash(part.bytes)) })
}

async fn first_run(subject: &Subject) -> Result<(Vec<Seen>, Vec<Checkpoint>), Verdict> {
    let mut run = Run::start(subject, Positions::default()).await?;
    run.read_up_to(1).await?;
    while run.checkpoints.len() < CHECKPOINTS && run.records.len() < MAX_RECORDS && run.read(QUIET).await? {}
    run.checkpoints.truncate(CHECKPOINTS);
    match (run.records.len(), run.checkpoints.len()) {
        (0, _) => Err(Verdict::NotRun("it gave no records. Give a connector file under which it has some".into())),
        (records, 0) => Err(Verdict::Failed(format!("it gave {records} records and no checkpoint"))),
        _ => Ok((run.records, run.checkpoints)),
    }
}

/// After each checkpoint, as if the worker had crashed there, the records that followed it must come again.
pub async fn resumes(subject: &Subject) -> Outcome {
    let (records, checkpoints) = first_run(subject).await?;
    let mut again = Run::start(subject, Positions::default()).await?;
    again.read_up_to(records.len()).await?;
    let is_stable = [0, 1].map(|part| records.iter().zip(&again.records).all(|(a, b)| a.parts[part] == b.parts[part]));
    drop(again);
    let stable = |seen: &Seen| Seen {
        topic: seen.topic.clone(),
        parts: [0, 1].map(|part| seen.parts[part] * u32::from(is_stable[part])),
    };

    let mut positions = Positions::default();
    for checkpoint in &checkpoints {
        positions.store(checkpoint);
        let mut missing = HashMap::<_, usize>::new();
        records[checkpoint.records as usize..].iter().for_each(|seen| *missing.entry(stable(seen)).or_default() += 1);
        let (mut run, mut compared) = (Run::start(subject, positions.clone()).await?, 0);
        // Repeats are allowed, so it may read everything again.
        while !missing.is_empty() && compared < 2 * records.len() {
            run.read_up_to(compared + 1).await?;
            if run.records.len() == compared {
                break;
            }
            for seen in run.records[compared..].iter().map(stable) {
                if missing.get_mut(&seen).is_some_and(|left| (*left -= 1, *left == 0).1) {
                    missing.remove(&seen);
                }
            }
            compared = run.records.len();
        }
        if !missing.is_empty() {
            let (count, Checkpoint { partition, offset, .. }) = (missing.values().sum::<usize>(), checkpoint);
            return Err(Verdict::Failed(format!(
                "{count} records are missing after a restart with {partition} at {offset}"
            )));
        }
    }
    let compared = match is_stable {
        [true, true] => "keys and values",
        [true, false] => "keys, since values differ between runs",
        [false, true] => "values, since keys differ between runs",
        [false, false] => "count, since keys and values differ between runs",
    };
    Ok(format!("from each of {} checkpoints over {} records, compared by {compared}", checkpoints.len(), records.len()))
}

/// The stop comes during a poll that waits, if one does.
pub async fn stops(subject: &Subject) -> Outcome {
    let Run { mut guest, news, .. } = Run::start(subject, Positions::default()).await?;
    let deadline = Instant::now() + QUIET;
    loop {
        let mut poll = std::pin::pin!(guest.poll(u32::MAX, &news));
        if Instant::now() >= deadline || tokio::time::timeout(Duration::from_millis(200), &mut poll).await.is_err() {
            news.stop();
            if let Err(fault @ (Fault::Trap(_) | Fault::Breach(_))) =
                promptly("returning from poll after a stop", poll).await?
            {
                return Err(fault.into());
            }
            break;
        }
    }
    promptly("stop", guest.stop()).await??;
    Ok("during a poll".into())
}
