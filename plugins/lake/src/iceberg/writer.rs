//! Takes records for the tables, and starts the jobs that commit and maintain those.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_lib_common::counters;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::subscription::topic_identity;
use ferrule_sdk::{SinkRecord, sink_control};

use super::batch::RowKind;
use super::changes::ChangeReader;
use super::commit::{Committer, Context, Outcome, PendingCommit, Unfillable};
use super::maintenance::maintain;
use super::table_writer::{InJob, TableWriter};
use super::tables::{Tables, share};
use crate::io::jobs::{Failure, Jobs, Slice};
use crate::staged::Staged;
use crate::task::{Backlog, Writer, is_retriable};

const MAX_JOBS: usize = 8;
/// The note of a restart has room for this many offsets.
const MAX_UNFILLABLE: usize = 40_000;
const PAUSE_AFTER_FAILED_MAINTENANCE: Duration = Duration::from_secs(60);
/// A table that has got no records for this long is compacted more thoroughly.
const QUIET_TIME: Duration = Duration::from_secs(10);

enum Ended {
    Commit(Box<PendingCommit>, Result<Outcome>),
    Maintenance { started_at: Duration, is_quiet: bool, has_more: Result<bool> },
}

pub struct IcebergWriter {
    context: Rc<Context>,
    reader: ChangeReader,
    tables: Tables,
    open: BTreeSet<TopicPartition>,
    /// An earlier instance has found that these records must be rejected.
    unfillable: BTreeMap<TopicPartition, BTreeSet<i64>>,
    jobs: Jobs<(usize, Box<Committer>, Ended)>,
    /// This is `None` while a table is being maintained.
    maintenance_at: Option<Duration>,
    last_maintained: usize,
}

fn listed(records: &BTreeMap<TopicPartition, BTreeSet<i64>>) -> Vec<Unfillable> {
    let named = |(at, offsets): (&TopicPartition, &BTreeSet<i64>)| Unfillable {
        topic: at.topic.clone(),
        partition: at.partition,
        offsets: offsets.iter().copied().collect(),
    };
    records.iter().map(named).collect()
}

impl IcebergWriter {
    pub fn new(context: Context) -> Result<Self> {
        let context = Rc::new(context);
        let reader = ChangeReader::new(&context.settings)?;
        let mut tables = Tables::new(context.clone(), reader.listed_tables().is_some());
        let settings = &context.settings;
        if settings.is_mirror && settings.maintenance_percent > 0 {
            reader.listed_tables().into_iter().flatten().try_for_each(|name| tables.resume_filling(name))?;
        }
        let mut writer = Self {
            context,
            reader,
            tables,
            open: BTreeSet::new(),
            unfillable: BTreeMap::new(),
            jobs: Jobs::default(),
            maintenance_at: Some(Duration::ZERO),
            last_maintained: 0,
        };
        writer.add_unfillable(
            sink_control::restart_note().and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default(),
        );
        Ok(writer)
    }

    fn add_unfillable(&mut self, records: Vec<Unfillable>) {
        for Unfillable { topic, partition, offsets } in records {
            let room = MAX_UNFILLABLE.saturating_sub(self.unfillable.values().map(BTreeSet::len).sum());
            self.unfillable
                .entry(TopicPartition { topic, partition })
                .or_default()
                .extend(offsets.into_iter().take(room));
        }
    }

    fn restart_to_reject(&mut self, records: Vec<Unfillable>) -> Error {
        // The new ones come first, in case there is no room for all.
        let earlier = std::mem::take(&mut self.unfillable);
        self.add_unfillable(records);
        self.add_unfillable(listed(&earlier));
        let note = json!(listed(&self.unfillable)).to_string();
        sink_control::restart(
            "an update has left out a large value of a row that is not there, so it is read again as a bad record",
            &note,
        )
    }

    pub fn open(&mut self, partitions: &[TopicPartition]) {
        self.open.extend(partitions.iter().cloned());
        let ids = partitions.iter().map(|partition| (partition.topic.clone(), topic_identity(&partition.topic)));
        Rc::make_mut(&mut self.tables.topic_ids).extend(ids);
        self.tables.writers.iter_mut().for_each(TableWriter::forget_offsets);
        self.next_due().into_iter().for_each(sink_control::request_flush);
    }

    pub fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.open.retain(|partition| !partitions.contains(partition));
        if self.open.is_empty() {
            self.jobs = Jobs::default();
            self.maintenance_at.get_or_insert_default();
            self.tables.writers.iter_mut().for_each(TableWriter::drop_held);
        }
        for table in &mut self.tables.writers {
            if partitions.iter().any(|partition| table.holds(partition)) {
                return Err(Error::retriable("a partition was taken away before its records were committed"));
            }
            partitions.iter().for_each(|partition| table.forget_partition(partition));
        }
        Ok(())
    }

    fn start_commit(&mut self, position: usize) {
        let table = &mut self.tables.writers[position];
        let Some(mut committer) = table.committer.take() else { return };
        let pending = table.retry.take().or_else(|| table.batch.take().map(|batch| PendingCommit::new(batch).into()));
        let mut pending = pending.expect("only a table with a batch is due");
        let first_offsets =
            pending.batch.spans.iter().map(|(partition, span)| (partition.clone(), span.first)).collect();
        table.in_job = InJob { first_offsets, has_replayed: pending.batch.has_replayed };
        self.jobs.start(async move {
            let outcome = committer.commit(&mut pending).await;
            (position, committer, Ended::Commit(pending, outcome))
        });
    }

    fn start_maintenance(&mut self, now: Duration) {
        let is_ready = |table: &TableWriter| {
            table.maintain_at.is_some_and(|at| at <= now) && table.committer.is_some() && table.retry.is_none()
        };
        let ready =
            Vec::from_iter((0..self.tables.writers.len()).filter(|position| is_ready(&self.tables.writers[*position])));
        // The tables take turns.
        let Some(&position) = ready.iter().find(|position| **position > self.last_maintained).or(ready.first()) else {
            return;
        };
        self.last_maintained = position;
        let table = &mut self.tables.writers[position];
        let Some(mut committer) = table.committer.take() else { return };
        table.must_stop_maintenance = Rc::default();
        let (layout, must_stop) = (table.layout.clone(), table.must_stop_maintenance.clone());
        let is_quiet = table.batch.is_none() && table.committed_at + QUIET_TIME <= now;
        self.maintenance_at = None;
        self.jobs.start(async move {
            let has_more = maintain(&mut committer, &layout, is_quiet, &must_stop).await;
            (position, committer, Ended::Maintenance { started_at: now, is_quiet, has_more })
        });
    }

    fn end_commit(&mut self, position: usize, pending: Box<PendingCommit>, outcome: Result<Outcome>) -> Result<()> {
        let writer = &mut self.tables.writers[position];
        match outcome {
            Ok(Outcome::Committed(table)) => {
                runtime::count("commits", 1);
                (writer.in_job, writer.failure) = Default::default();
                writer.committed_at = runtime::monotonic();
                writer.maintain_at = (self.context.settings.maintenance_percent > 0).then_some(writer.committed_at);
                sink_control::request_flush(Duration::from_millis(100));
                writer.follow(&table)
            }
            Ok(Outcome::Stale(reason)) => Err(sink_control::restart(reason, "")),
            Ok(Outcome::Unfillable(records)) => Err(self.restart_to_reject(records)),
            Err(error) if is_retriable(&error) => {
                writer.failure = Some(Failure::new(error, writer.failure.as_ref()));
                writer.retry = Some(pending);
                Ok(())
            }
            // No record of the current `put` is at fault.
            Err(error) => Err(Error::fatal(error.message)),
        }
    }

    fn end_maintenance(&mut self, position: usize, started_at: Duration, is_quiet: bool, has_more: Result<bool>) {
        let table = &mut self.tables.writers[position];
        let percent = self.context.settings.maintenance_percent;
        let now = runtime::monotonic();
        let mut pause = (now - started_at) * (100 - percent) / percent;
        match has_more {
            Ok(true) => {}
            // The commit of a waiting batch makes the table due again.
            Ok(false) if is_quiet || table.batch.is_some() => table.maintain_at = None,
            Ok(false) => table.maintain_at = Some(table.committed_at + QUIET_TIME),
            Err(error) => {
                runtime::count("maintenance_failures", 1);
                runtime::log(Level::Warn, format!("{} is not maintained for now: {}", table.name, error.message));
                pause = pause.max(PAUSE_AFTER_FAILED_MAINTENANCE);
            }
        }
        self.maintenance_at = Some(now + pause);
    }
}

impl Writer for IcebergWriter {
    type Item = (usize, RowKind);

    fn begin_batch(&mut self) {
        self.tables.begin_batch();
    }

    fn prepare(&mut self, record: SinkRecord<'_>, staged: &mut Staged<Self::Item>) -> Result<()> {
        let origin = staged.origin(record);
        if self.unfillable.get(&origin.partition).is_some_and(|offsets| offsets.contains(&origin.offset)) {
            return Err(Error::bad_record(
                "this update has left out a large value, and the table has no row to take it from. Skip it and send \
                 the row again with an incremental snapshot, or set the source table's REPLICA IDENTITY to FULL",
            ));
        }
        let Some(change) = self.reader.change(*record)? else { return Ok(()) };
        for name in self.reader.tables(*record, &self.context.settings)? {
            let Some(position) = self.tables.find(name, &change)? else { continue };
            if self.tables.writers[position].is_written(&origin, &self.tables.topic_ids)? {
                counters::add(
                    "records_already_written",
                    1,
                    Level::Info,
                    "a record is skipped, since it is in its table",
                );
                continue;
            }
            self.tables.stage(position, &origin, &change, staged)?;
        }
        Ok(())
    }

    fn hold(&mut self, staged: &Staged<Self::Item>) -> Result<()> {
        let Tables { writers, topic_ids, .. } = &mut self.tables;
        for run in staged.runs(|(one, _), (next, _)| one == next) {
            let (first, (position, _), _) = &run[0];
            let writer = &mut writers[*position];
            let batch = writer.batch_up_to(first, topic_ids);
            for (origin, (_, kind), range) in run {
                batch.add(origin, *kind, &staged.bytes[range.clone()])?;
            }
            writer.batch_up_to(&run[run.len() - 1].0, topic_ids);
        }
        Ok(())
    }

    fn start_jobs(&mut self, is_ending: bool) {
        let now = runtime::monotonic();
        let is_committing =
            self.tables.writers.iter().any(|table| table.committer.is_none() && !table.in_job.first_offsets.is_empty());
        let is_full = self.tables.fill() >= 100 && !is_committing;
        let largest = self.tables.batches().map(share).max().filter(|_| is_full);
        for position in 0..self.tables.writers.len() {
            let table = &self.tables.writers[position];
            if is_ending {
                table.must_stop_maintenance.set(true);
            }
            let is_due = match (&table.retry, &table.batch) {
                (Some(_), _) => table.failure.as_ref().is_none_or(Failure::is_due),
                (None, Some(batch)) => is_ending || batch.due_at <= now || Some(share(batch)) == largest,
                (None, None) => false,
            };
            if is_due && self.jobs.len() < MAX_JOBS {
                self.start_commit(position);
            }
        }
        if !is_ending && self.maintenance_at.is_some_and(|at| at <= now) {
            self.start_maintenance(now);
        }
    }

    fn run_jobs(&mut self, slice: Slice) -> Result<bool> {
        let Some((position, committer, ended)) = self.jobs.next(slice) else { return Ok(false) };
        self.tables.writers[position].committer = Some(committer);
        match ended {
            Ended::Commit(pending, outcome) => self.end_commit(position, pending, outcome)?,
            Ended::Maintenance { started_at, is_quiet, has_more } => {
                self.end_maintenance(position, started_at, is_quiet, has_more)
            }
        }
        Ok(true)
    }

    fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    fn failure(&self) -> Option<Error> {
        self.tables.writers.iter().find_map(|table| Some(table.failure.as_ref()?.error.clone()))
    }

    fn backlog(&self) -> Backlog {
        match self.tables.fill() {
            ..100 => Backlog::Small,
            100..115 => Backlog::Large,
            _ => Backlog::Full,
        }
    }

    fn next_due(&self) -> Option<Duration> {
        let first_table = self.tables.writers.iter().filter_map(|table| table.maintain_at).min();
        let maintenance = self.maintenance_at.zip(first_table).map(|(allowed, due)| allowed.max(due));
        let first = self.tables.batches().map(|batch| batch.due_at).chain(maintenance).min()?;
        Some(first.saturating_sub(runtime::monotonic()))
    }

    fn first_held(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        self.tables.writers.iter().flat_map(TableWriter::first_held)
    }

    fn holds_replayed(&self) -> bool {
        self.tables.batches().any(|batch| batch.has_replayed)
            || self.tables.writers.iter().any(|table| table.in_job.has_replayed)
    }
}
