//! Verifies one table: first the source's rows against the copy, and then the copy's keys against the source.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::num::NonZeroU32;
use std::time::Duration;

use ferrule_model::Batch;
use ferrule_model::verification::{Keys, Verdict};
use tokio::time::{Instant, sleep_until};

use super::plan::{Collection, CopiedTable, NO_EXTRAS, NOT_VERIFIED};
use super::repair::repair;
use super::report::{Cursor, Difference, Kind, Step};
use super::route::{Route, SourceSide, describe, key_values};
use super::run::{Outcome, Run, Stop};
use super::suspects::Suspects;

/// A collection's first chunk is small, since its rows may be large. Later ones grow towards a size in bytes.
const FIRST_CHUNK_ROWS: u32 = 16;
const MAX_CHUNK_ROWS: u32 = 4000;
const CHUNK_BYTES: usize = 4 << 20;
const MAX_KEYS: u32 = 1000;

/// Rows as their topics would hold them.
struct Chunk {
    records: Batch,
    /// The reason for each row that the source's transforms or converters refuse.
    refusals: Vec<String>,
    rows: usize,
    next: Option<String>,
}

/// Keeps to the rate limit.
struct Pace {
    rows_per_second: Option<NonZeroU32>,
    next_at: Instant,
}

impl Pace {
    /// Under a limit, one read takes at most a fifth of a second's rows.
    fn limit(&self, rows: u32) -> u32 {
        self.rows_per_second.map_or(rows, |rate| rows.min(rate.get().div_ceil(5)))
    }

    async fn wait(&mut self, rows: usize) {
        let Some(rate) = self.rows_per_second else { return };
        self.next_at = (self.next_at + Duration::from_secs(rows as u64) / rate.get()).max(Instant::now());
        sleep_until(self.next_at).await;
    }
}

/// What the source's answers say of one of the copy's keys.
#[derive(Default)]
struct Answers {
    has_row: bool,
    /// Each collection that would delete the copy's row has the index of that record.
    deletes: BTreeMap<usize, usize>,
}

pub struct Scan<'a> {
    run: &'a Run,
    route: &'a mut Route,
    table: &'a CopiedTable,
    pace: Pace,
}

async fn read(source: &mut SourceSide, collection: &str, cursor: Option<&str>, rows: u32) -> Outcome<Chunk> {
    let (batch, next) = source.reader.read(collection, cursor, rows).await?;
    let rows = batch.len();
    let flow = source.convert(batch).await?;
    Ok(Chunk { refusals: flow.failures.iter().map(describe).collect(), records: flow.batch, rows, next })
}

fn next_size(chunk: &Chunk) -> u32 {
    let fitting = CHUNK_BYTES * chunk.rows / chunk.records.weight().max(1);
    fitting.min(4 * chunk.rows).clamp(1, MAX_CHUNK_ROWS as usize) as u32
}

impl<'a> Scan<'a> {
    pub fn new(run: &'a Run, route: &'a mut Route, table: &'a CopiedTable) -> Self {
        let pace = Pace { rows_per_second: run.report().rows_per_second, next_at: Instant::now() };
        Self { run, route, table, pace }
    }

    /// With no `from`, it starts at the table's beginning.
    pub async fn run(&mut self, from: Option<Step>) -> Outcome<()> {
        let Self { run, table, .. } = *self;
        for collection in &table.collections {
            let after = match &from {
                Some(Step::Keys { .. }) => break,
                Some(Step::Rows { collection: first, .. }) if collection.name < *first => continue,
                Some(Step::Rows { collection: first, after }) if collection.name == *first => after.clone(),
                _ => None,
            };
            run.report().current_table = Some(collection.name.clone());
            run.or_note(&collection.name, NOT_VERIFIED, self.compare_rows(collection, after).await)?;
        }
        let outcome = match (&table.extras_obstacle, from) {
            (Some(reason), _) => Err(Stop::Table(reason.clone())),
            (None, Some(Step::Keys { after })) => self.look_for_extras(after).await,
            (None, _) => self.look_for_extras(Vec::new()).await,
        };
        run.or_note(&table.collections[0].name, NO_EXTRAS, outcome).map(drop)
    }

    async fn store_if_due(&mut self, step: Step) -> Outcome<()> {
        self.run.store_if_due(Cursor { table: self.table.name.clone(), step }).await
    }

    async fn compare_rows(&mut self, collection: &Collection, mut after: Option<String>) -> Outcome<()> {
        let name = &collection.name;
        let mut size = FIRST_CHUNK_ROWS;
        loop {
            if after.is_none() || !collection.has_secret_cursors {
                self.store_if_due(Step::Rows { collection: name.clone(), after: after.clone() }).await?;
            }
            let mut suspects = Suspects::open(self.run, self.table).await?;
            let mut next = Some(read(&mut self.route.source, name, after.as_deref(), self.pace.limit(size)).await?);
            while let Some(mut chunk) = next {
                size = next_size(&chunk);
                after = chunk.next.take();
                // The next chunk is read while this one is compared, unless the suspects must be settled first.
                let ahead = after.as_deref().filter(|_| !suspects.is_due());
                let Route { source, sink } = &mut *self.route;
                let rows = self.pace.limit(size);
                let read_ahead = async {
                    match ahead {
                        Some(cursor) => read(source, name, Some(cursor), rows).await.map(Some),
                        None => Ok(None),
                    }
                };
                let (findings, read) = tokio::join!(sink.compare(&mut chunk.records, false), read_ahead);
                for finding in findings? {
                    suspects.add(name, chunk.records.record(finding.index as usize), finding.verdict, true);
                }
                self.count(name, &chunk);
                next = read?;
                self.pace.wait(chunk.rows).await;
            }
            self.settle(suspects).await?;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    fn count(&self, collection: &str, chunk: &Chunk) {
        let mut report = self.run.report();
        report.counts.rows += chunk.rows as u64;
        for reason in &chunk.refusals {
            report.add_difference(Difference::new(Kind::Refused, collection, &[], &[self.run.redact(reason)]));
        }
    }

    async fn look_for_extras(&mut self, mut after: Vec<String>) -> Outcome<()> {
        loop {
            self.store_if_due(Step::Keys { after: after.clone() }).await?;
            let mut suspects = Suspects::open(self.run, self.table).await?;
            let mut has_more = true;
            while has_more && !suspects.is_due() {
                let wanted = self.pace.limit(MAX_KEYS);
                let keys = self.route.sink.checker.list_keys(&self.table.name, &after, wanted).await?;
                let count = keys.rows().len();
                has_more = count == wanted as usize;
                after = keys.rows().last().unwrap_or_default().to_vec();
                let unknown = self.unknown_keys(keys).await?;
                self.add_extras(&unknown, &mut suspects).await?;
                self.run.report().counts.keys += count as u64;
                self.pace.wait(count).await;
            }
            self.settle(suspects).await?;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Keeps the keys that none of the collections is sure to have.
    async fn unknown_keys(&mut self, mut keys: Keys) -> Outcome<Keys> {
        for collection in &self.table.collections {
            if keys.values.is_empty() {
                break;
            }
            let unknown = BTreeSet::from_iter(self.route.source.reader.unknown_keys(&collection.name, &keys).await?);
            let kept = (0..).zip(keys.rows()).filter(|(index, _)| unknown.contains(index));
            keys.values = kept.flat_map(|(_, key)| key.to_vec()).collect();
        }
        Ok(keys)
    }

    /// A key is extra if the pipeline would delete its row, and no collection has a row that it would write there.
    async fn add_extras(&mut self, keys: &Keys, suspects: &mut Suspects) -> Outcome<()> {
        if keys.values.is_empty() {
            return Ok(());
        }
        let collections = &self.table.collections;
        let mut answers = BTreeMap::from_iter(keys.rows().map(|key| (key.to_vec(), Answers::default())));
        let mut batches = Vec::new();
        for (number, collection) in collections.iter().enumerate() {
            let (records, findings) = self.route.look_up(&collection.name, keys).await?;
            for finding in findings.iter().filter(|finding| finding.table == self.table.name) {
                let Some(answer) = answers.get_mut(&key_values(finding)) else { continue };
                match finding.verdict {
                    Verdict::Extra => drop(answer.deletes.insert(number, finding.index as usize)),
                    Verdict::Absent | Verdict::Refused => {}
                    Verdict::Same | Verdict::Missing | Verdict::Different => answer.has_row = true,
                }
            }
            batches.push(records);
        }
        for Answers { deletes, .. } in answers.values().filter(|answer| !answer.has_row) {
            if let Some((&number, &index)) = deletes.first_key_value() {
                // A delete from one collection could overtake an insert of that key into another.
                let may_be_repaired = deletes.len() == 1;
                suspects.add(&collections[number].name, batches[number].record(index), Verdict::Extra, may_be_repaired);
            }
        }
        Ok(())
    }

    /// Adds the differences among the suspects to the report, after repairing them if that was asked for.
    async fn settle(&mut self, suspects: Suspects) -> Outcome<()> {
        let Self { run, table, .. } = *self;
        let confirmed = suspects.settle(run, self.route, table).await?;
        let repairs = run.report().repair;
        let repaired = if repairs { repair(run, self.route, table, &confirmed).await? } else { HashSet::new() };
        let mut report = run.report();
        for one in confirmed {
            let kind = match one.finding.verdict {
                Verdict::Missing => Kind::Missing,
                Verdict::Extra => Kind::Extra,
                Verdict::Different => Kind::Different,
                Verdict::Refused => Kind::Refused,
                Verdict::Same | Verdict::Absent => continue,
            };
            if repairs && !one.may_be_repaired {
                report.add_note(&one.collection, "Extra rows are not repaired, since several tables share their copy");
            }
            let details = Vec::from_iter(one.finding.details.iter().map(|detail| run.redact(detail)));
            let difference = Difference::new(kind, &one.collection, &one.finding.key, &details);
            report.add_difference(Difference { repaired: repaired.contains(&key_values(&one.finding)), ..difference });
        }
        Ok(())
    }
}
