//! Tells a difference from a change that is in flight.
//!
//! The topics' ends are noted before any row is read. A row that looks wrong is compared again once the sink has caught
//! up. If its topic has had no record with its key since those ends, no change can explain the difference.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use ferrule_model::Batch;
use ferrule_model::batch::Record;
use ferrule_model::plugin::Offsets;
use ferrule_model::verification::{Finding, Verdict};
use ferrule_topics::Role;
use tokio::time::{Instant, sleep_until, timeout};

use super::catch_up::{await_both, bounds};
use super::plan::CopiedTable;
use super::route::Route;
use super::run::{Outcome, Run, Stop};

/// Suspects are settled once there are this many, or they are this large, or this much time has passed.
const MAX_SUSPECTS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;
const MAX_AGE: Duration = Duration::from_secs(10);
/// A database that commits asynchronously shows a change up to this long before its log has it.
const LOG_DELAY: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// A difference that no change in flight explains.
pub struct Confirmed {
    pub collection: String,
    pub finding: Finding,
    /// The key of the row's records on their topic.
    pub record_key: Vec<u8>,
    pub may_be_repaired: bool,
}

struct Suspect {
    collection: String,
    is_delete: bool,
    may_be_repaired: bool,
}

pub struct Suspects {
    /// The topics ended here before any of the rows was read.
    ends: Offsets,
    opened_at: Instant,
    last_added_at: Instant,
    /// This has each suspect's record, as its topic would hold it.
    records: Batch,
    suspects: Vec<Suspect>,
}

impl Suspects {
    /// Call it before the rows are read.
    pub async fn open(run: &Run, table: &CopiedTable) -> Outcome<Self> {
        let ends = bounds(run, &table.topics).await?.into_iter().map(|(at, offsets)| (at, offsets.end)).collect();
        let now = Instant::now();
        Ok(Self { ends, opened_at: now, last_added_at: now, records: Batch::default(), suspects: Vec::new() })
    }

    pub fn add(&mut self, collection: &str, record: Record<'_>, verdict: Verdict, may_be_repaired: bool) {
        self.records.push_copy(record);
        self.suspects.push(Suspect {
            collection: collection.into(),
            is_delete: verdict == Verdict::Extra,
            may_be_repaired,
        });
        self.last_added_at = Instant::now();
    }

    pub fn is_due(&self) -> bool {
        self.suspects.len() >= MAX_SUSPECTS || self.records.weight() >= MAX_BYTES || self.opened_at.elapsed() >= MAX_AGE
    }

    pub async fn settle(mut self, run: &Run, route: &mut Route, table: &CopiedTable) -> Outcome<Vec<Confirmed>> {
        if self.suspects.is_empty() {
            return Ok(Vec::new());
        }
        if self.records.iter().any(|record| !table.topics.contains(record.topic())) {
            return Err(Stop::Table("its rows go to several topics".into()));
        }
        sleep_until(self.last_added_at + LOG_DELAY).await;
        await_both(run, &mut route.source, &table.topics).await?;
        let mut findings = route.sink.compare(&mut self.records, false).await?;
        findings
            .retain(|finding| self.suspects[finding.index as usize].is_delete == (finding.verdict == Verdict::Extra));
        if findings.is_empty() {
            return Ok(Vec::new());
        }
        let changed = self.changed_since_opening(run, &table.topics).await?;
        run.check_unchanged().await?;
        let mut confirmed = Vec::new();
        for finding in findings {
            let index = finding.index as usize;
            let Suspect { collection, may_be_repaired, .. } = &self.suspects[index];
            if changed.contains(&index) {
                run.report().counts.changed_meanwhile += 1;
                continue;
            }
            let record_key = self.records.record(index).key().bytes.to_vec();
            confirmed.push(Confirmed {
                collection: collection.clone(),
                finding,
                record_key,
                may_be_repaired: *may_be_repaired,
            });
        }
        Ok(confirmed)
    }

    /// Returns the indices of the suspects whose key has had a record. A record with no key, such as a truncate, may
    /// concern all of them.
    async fn changed_since_opening(&self, run: &Run, topics: &BTreeSet<String>) -> Outcome<HashSet<usize>> {
        let mut starts = Offsets::new();
        let mut unread = Offsets::new();
        for (at, offsets) in bounds(run, topics).await? {
            let start = self.ends.get(&at).copied().unwrap_or(offsets.start);
            if start < offsets.end {
                starts.insert(at.clone(), start);
                unread.insert(at, offsets.end);
            }
        }
        let mut changed = HashSet::new();
        if starts.is_empty() {
            return Ok(changed);
        }
        let mut unchanged = HashMap::<_, Vec<_>>::new();
        for (index, record) in self.records.iter().enumerate() {
            unchanged.entry(record.key().bytes).or_default().push(index);
        }
        let services = &run.worker.services;
        let client = services.config.client(Role::Consumer, "ferrule-verification", run.sink.config());
        let mut tail = services.topics.tail(client, starts).await?;
        while !unread.is_empty() {
            let silence = |_| Stop::Retry("The topics give no records".into());
            let (fetched, reached) = timeout(READ_TIMEOUT, tail.next()).await.map_err(silence)??;
            for key in fetched.batch.iter().map(|record| record.key()) {
                if key.is_null() {
                    return Ok((0..self.suspects.len()).collect());
                }
                changed.extend(unchanged.remove(key.bytes).unwrap_or_default());
            }
            unread.retain(|at, end| reached.get(at).is_none_or(|offset| offset < end));
        }
        Ok(changed)
    }
}
