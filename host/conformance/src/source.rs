//! Checks that a source resumes from each of its checkpoints, and that it stops when it is told to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::batch::Record;
use ferrule_model::plugin::{Checkpoint, Position};
use ferrule_model::{Error, ErrorKind};
use ferrule_sandbox::{Fault, Interrupt, Polled, PositionReader, SourceGuest};
use ferrule_task::{checkpoints, flat_json};
use tokio::time::Instant;

use crate::plugin::TestedPlugin;
use crate::verdict::{Outcome, Verdict, with_stop_timeout};

/// The first run ends at this many checkpoints, or records, or after this long with nothing new.
const MAX_CHECKPOINTS: usize = 12;
const MAX_RECORDS: usize = 100_000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A check waits this long for a first record, and for one that is known to exist.
const RECORD_TIMEOUT: Duration = Duration::from_secs(10);
/// Batches are small, so that a little input gives many checkpoints.
const POLL_RECORDS: u32 = 3;

/// The checksums of a record's key and value. Either may differ between runs, as when it has the time in it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Fingerprint {
    topic: String,
    parts: [u32; 2],
}

#[derive(Clone, Default)]
struct MemoryPositions(BTreeMap<String, Position>);

#[async_trait]
impl PositionReader for MemoryPositions {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error> {
        Ok(self.0.get(&flat_json::canonical_text(partition).map_err(Error::fatal)?).cloned())
    }
}

impl MemoryPositions {
    fn store(&mut self, checkpoint: &Checkpoint) {
        let mut state = BTreeMap::from_iter(self.0.remove(&checkpoint.partition).into_iter().flat_map(|old| old.state));
        for change in &checkpoint.state {
            match &change.value {
                Some(value) => state.insert(change.key.clone(), value.clone()),
                None => state.remove(&change.key),
            };
        }
        let position = Position { offset: checkpoint.offset.clone(), state: state.into_iter().collect(), stale: false };
        self.0.insert(checkpoint.partition.clone(), position);
    }
}

/// Runs a task until it has nothing new, and returns what it would have stored.
pub async fn stored_positions(tested: &TestedPlugin) -> Result<Arc<dyn PositionReader>, Verdict> {
    let mut run = Run::start(tested, MemoryPositions::default()).await?;
    while run.checkpoints.len() < MAX_CHECKPOINTS && run.read(IDLE_TIMEOUT).await? {}
    let mut positions = MemoryPositions::default();
    run.checkpoints.iter().for_each(|checkpoint| positions.store(checkpoint));
    Ok(Arc::new(positions))
}

/// Has no positions.
pub fn no_positions() -> Arc<dyn PositionReader> {
    Arc::new(MemoryPositions::default())
}

/// One instance. Only checkpoints before its first record become durable, or it might release what a later run needs.
struct Run {
    guest: SourceGuest,
    interrupt: Arc<Interrupt>,
    records: Vec<Fingerprint>,
    /// Here a checkpoint counts the records from the start of the run, not of its batch.
    checkpoints: Vec<Checkpoint>,
}

impl Run {
    async fn start(tested: &TestedPlugin, positions: MemoryPositions) -> Result<Self, Verdict> {
        let mut guest = SourceGuest::new(tested.instantiate(Some(Arc::new(positions))).await?)?;
        let interrupt = Arc::default();
        guest.start(&tested.task_config, &interrupt).await?;
        Ok(Self { guest, interrupt, records: Vec::new(), checkpoints: Vec::new() })
    }

    /// Polls until something comes, and returns false if nothing has for this long.
    async fn read(&mut self, timeout: Duration) -> Result<bool, Verdict> {
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            self.interrupt.clear();
            let polled = {
                let mut poll = std::pin::pin!(self.guest.poll(POLL_RECORDS, &self.interrupt));
                match tokio::time::timeout_at(deadline, &mut poll).await {
                    Ok(polled) => polled,
                    Err(_) => {
                        self.interrupt.wake();
                        poll.await
                    }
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
            checkpoints::normalize(&mut checkpoints).map_err(Verdict::Failed)?;
            let before = self.records.len() as u32;
            let first = checkpoints.iter().filter(|at| before + at.records == 0);
            let durable: BTreeMap<_, _> = first.map(|at| (at.partition.clone(), at.offset.clone())).collect();
            if !durable.is_empty() {
                self.guest.durable(durable).await?;
            }
            self.checkpoints
                .extend(checkpoints.into_iter().map(|at| Checkpoint { records: before + at.records, ..at }));
            for record in batch.iter() {
                self.records.push(fingerprint(record)?);
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Reads until there are `count` records, or no more come.
    async fn read_up_to(&mut self, count: usize) -> Result<(), Verdict> {
        let mut last_record_at = Instant::now();
        while self.records.len() < count && last_record_at.elapsed() < RECORD_TIMEOUT {
            let before = self.records.len();
            self.read(RECORD_TIMEOUT).await?;
            if self.records.len() > before {
                last_record_at = Instant::now();
            }
        }
        Ok(())
    }
}

fn fingerprint(record: Record<'_>) -> Result<Fingerprint, Verdict> {
    let parts = [record.key(), record.value()];
    for datum in parts.into_iter().chain(record.headers().map(|(_, value)| value)) {
        datum.to_value().map_err(|error| Verdict::Failed(format!("a record is malformed: {error}")))?;
    }
    Ok(Fingerprint { topic: record.topic().into(), parts: parts.map(|part| crc32fast::hash(part.bytes)) })
}

async fn first_run(tested: &TestedPlugin) -> Result<(Vec<Fingerprint>, Vec<Checkpoint>), Verdict> {
    let mut run = Run::start(tested, MemoryPositions::default()).await?;
    run.read_up_to(1).await?;
    while run.checkpoints.len() < MAX_CHECKPOINTS && run.records.len() < MAX_RECORDS && run.read(IDLE_TIMEOUT).await? {}
    run.checkpoints.truncate(MAX_CHECKPOINTS);
    match (run.records.len(), run.checkpoints.len()) {
        (0, _) => Err(Verdict::NotRun("it gave no records. Give a connector file under which it has some".into())),
        (records, 0) => Err(Verdict::Failed(format!("it gave {records} records and no checkpoint"))),
        _ => Ok((run.records, run.checkpoints)),
    }
}

/// After each checkpoint, as if the worker had crashed there, the records that followed it must come again.
pub async fn resumes(tested: &TestedPlugin) -> Outcome {
    let (records, checkpoints) = first_run(tested).await?;
    let mut again = Run::start(tested, MemoryPositions::default()).await?;
    again.read_up_to(records.len()).await?;
    let is_stable = [0, 1].map(|part| records.iter().zip(&again.records).all(|(a, b)| a.parts[part] == b.parts[part]));
    drop(again);
    let stable = |fingerprint: &Fingerprint| Fingerprint {
        topic: fingerprint.topic.clone(),
        parts: [0, 1].map(|part| if is_stable[part] { fingerprint.parts[part] } else { 0 }),
    };

    let mut positions = MemoryPositions::default();
    for checkpoint in &checkpoints {
        positions.store(checkpoint);
        let mut missing = HashMap::<_, usize>::new();
        for record in &records[checkpoint.records as usize..] {
            *missing.entry(stable(record)).or_default() += 1;
        }
        let mut run = Run::start(tested, positions.clone()).await?;
        let mut compared = 0;
        // Repeats are allowed, so it may read everything again.
        while !missing.is_empty() && compared < 2 * records.len() {
            run.read_up_to(compared + 1).await?;
            if run.records.len() == compared {
                break;
            }
            for record in run.records[compared..].iter().map(stable) {
                if let Some(count @ 2..) = missing.remove(&record) {
                    missing.insert(record, count - 1);
                }
            }
            compared = run.records.len();
        }
        if !missing.is_empty() {
            let count = missing.values().sum::<usize>();
            let Checkpoint { partition, offset, .. } = checkpoint;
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
pub async fn stops(tested: &TestedPlugin) -> Outcome {
    let Run { mut guest, interrupt, .. } = Run::start(tested, MemoryPositions::default()).await?;
    let deadline = Instant::now() + IDLE_TIMEOUT;
    loop {
        let mut poll = std::pin::pin!(guest.poll(u32::MAX, &interrupt));
        if Instant::now() >= deadline || tokio::time::timeout(Duration::from_millis(200), &mut poll).await.is_err() {
            interrupt.stop();
            // A poll may end in an error of the plugin's own, since the task is stopping anyway.
            let last_poll = async {
                match poll.await {
                    Ok(_) | Err(Fault::Plugin(_)) => Ok(()),
                    Err(fault) => Err(fault),
                }
            };
            with_stop_timeout("returning from poll after a stop", last_poll).await?;
            break;
        }
    }
    with_stop_timeout("stop", guest.stop()).await?;
    Ok("during a poll".into())
}
