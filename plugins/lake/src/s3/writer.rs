//! Sorts records into objects, closes those, and starts the jobs that write them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use ferrule_lib_common::counters;
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{SinkRecord, sink_control};

use super::files::{FileSet, PendingFile};
use super::formats::Format;
use super::ledger::{Ledger, Outcome, Store, Written};
use super::names::Names;
use super::partitioner::Partitioner;
use super::prepared::{Prepared, headers_schema, packed_headers};
use super::replay::write_replayed;
use super::rotation::Rotation;
use crate::io::jobs::{Failure, Jobs, Slice};
use crate::staged::{Origin, Staged};
use crate::task::{Backlog, Writer, is_retriable};

/// Past these, a task closes its objects early.
pub const MAX_OPEN_FILES: usize = 10_000;
const MAX_OPEN_BYTES: u64 = 4 << 30;
/// Past these, a task waits for closed objects to be written. At four times as much, it takes no more records.
const CLOSED_FILES: usize = 5000;
const CLOSED_BYTES: u64 = 128 << 20;
const MAX_JOBS: usize = 32;

struct PartitionState {
    written: Written,
    /// A job has the ledger while it runs.
    ledger: Option<Ledger>,
    open: Option<FileSet>,
    closed: Vec<FileSet>,
    /// The first offset, the files and the bytes of the sets that a job has.
    writing: Option<(i64, usize, u64)>,
    failure: Option<Failure>,
}

impl PartitionState {
    fn close_files(&mut self) {
        self.closed.extend(self.open.take());
    }
}

enum Ended {
    Sets(TopicPartition, Box<Ledger>, Vec<FileSet>, Result<Outcome>),
    Replay(Result<()>),
}

pub struct S3Writer {
    pub store: Rc<Store>,
    partitioner: Partitioner,
    /// The formats of the values, the keys and the headers.
    formats: [Option<Format>; 3],
    headers_schema: SchemaRef,
    config: Rc<Config>,
    names: Names,
    rotation: Rotation,
    now_ms: i64,
    partitions: BTreeMap<TopicPartition, PartitionState>,
    replayed: Vec<PendingFile>,
    replay_jobs: usize,
    jobs: Jobs<Ended>,
}

impl S3Writer {
    pub fn new(config: &Config, group: &str) -> Result<Self, Problem> {
        let config = Rc::new(config.clone());
        let partitioner = Partitioner::new(&config)?;
        let optional =
            |flag, key, part, infix| config.is_on(flag).then(|| Format::new(&config, key, part, infix)).transpose();
        let values = Format::new(&config, "format.class", "value", "")?;
        if config.is("s3.compression.type", "gzip") && !values.is_compressed_whole() {
            return Err(Problem::new(
                "s3.compression.type",
                "s3.compression.type is for JSON and raw bytes. Set avro.codec or parquet.codec",
            ));
        }
        let keys = optional("store.kafka.keys", "keys.format.class", "key", ".keys")?;
        if config.is("behavior.on.null.values", "write") && keys.is_none() {
            return Err(Problem::new("behavior.on.null.values", "To write tombstones, set store.kafka.keys=true"));
        }
        let headers = optional("store.kafka.headers", "headers.format.class", "headers", ".headers")?;
        let commits_dir =
            config.given("s3.commits.dir").map_or_else(|| format!("{}_ferrule", partitioner.root), Into::into);
        let store = Store {
            bucket: super::settings::bucket(&config)?,
            commits_dir: format!(
                "{}/{}",
                commits_dir.trim_end_matches('/'),
                crate::io::escaped(group).replace('.', "%2E")
            ),
            is_conditional: config.is_on("s3.conditional.writes"),
            is_tagged: config.is_on("s3.object.tagging"),
        };
        Ok(Self {
            store: store.into(),
            partitioner,
            formats: [Some(values), keys, headers],
            headers_schema: headers_schema(),
            names: Names::new(&config),
            rotation: Rotation::new(&config),
            config,
            now_ms: 0,
            partitions: BTreeMap::new(),
            replayed: Vec::new(),
            replay_jobs: 0,
            jobs: Jobs::default(),
        })
    }

    /// Whether this task could have named an object so for the partition.
    pub fn is_own_key(&self, key: &str, partition: &TopicPartition) -> bool {
        let delimiter = self.config.given("directory.delim").unwrap_or("/");
        let start = format!("{delimiter}{}", self.names.start(partition));
        let extension = key.rsplit_once(&start).map(|(_, rest)| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        key.starts_with(&self.partitioner.root)
            && self.formats.iter().flatten().any(|format| Some(&*format.extension) == extension)
    }

    pub fn open(&mut self, partition: TopicPartition, ledger: Ledger, written: Written) {
        let state = PartitionState {
            written,
            ledger: Some(ledger),
            open: None,
            closed: Vec::new(),
            writing: None,
            failure: None,
        };
        self.partitions.insert(partition, state);
    }

    pub fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        let closed = Vec::from_iter(partitions.iter().filter_map(|partition| self.partitions.remove(partition)));
        if self.partitions.is_empty() {
            self.jobs = Jobs::default();
            self.replay_jobs = 0;
        } else if closed.iter().any(|state| state.writing.is_some()) {
            return Err(Error::retriable("a partition was taken away while its objects were being written"));
        }
        Ok(())
    }

    /// Returns whether the record is in the bucket already.
    fn is_written(&self, origin: &Origin) -> Result<bool> {
        let Some(state) = self.partitions.get(&origin.partition).filter(|_| !origin.is_replayed) else {
            return Ok(false);
        };
        if let Some((range, key)) = state.written.gap.as_ref().filter(|(range, _)| range.contains(&origin.offset)) {
            let name = key.rsplit('/').next().unwrap_or_default();
            return Err(Error::fatal(format!(
                "the object {name} is lost, but others for the offsets {} to {} are there. Remove those, and set the \
                 partition's offset to {}",
                range.start,
                range.end - 1,
                range.start
            )));
        }
        Ok(origin.offset < state.written.before_offset)
    }

    fn hold_replayed(&mut self, origin: &Origin, prepared: &Prepared, bytes: &[u8]) -> Result<()> {
        let mut start = 0;
        for (format, (layout, end)) in
            self.formats.iter().zip(&prepared.parts).filter_map(|(format, part)| format.as_ref().zip(part.as_ref()))
        {
            let key = self.names.key(&prepared.folder, origin, format);
            let file = match self.replayed.iter().rposition(|file| file.key == key) {
                Some(position) => &mut self.replayed[position],
                None => self.replayed.push_mut(PendingFile::new(key, layout.clone(), origin.offset)),
            };
            file.append(origin.offset, &bytes[std::mem::replace(&mut start, *end)..*end])?;
        }
        Ok(())
    }

    /// The records must be from one partition. `all_bytes` are those that the ranges refer to.
    fn hold_run(&mut self, run: &[(Origin, Prepared, Range<usize>)], all_bytes: &[u8]) -> Result<()> {
        let Some(state) = self.partitions.get_mut(&run[0].0.partition) else { return Ok(()) };
        for (origin, prepared, range) in run {
            let bytes = &all_bytes[range.clone()];
            // The records that a transform has made of one stay together.
            let is_due = |set: &FileSet| origin.offset >= set.next_offset && self.rotation.is_due_before(set, prepared);
            if state.open.as_ref().is_some_and(is_due) {
                state.close_files();
            }
            let set = state.open.get_or_insert_with(|| {
                FileSet::new(origin.offset, self.rotation.closing_time(self.now_ms, &self.partitioner))
            });
            let mut start = 0;
            for (format, (layout, end)) in
                self.formats.iter().zip(&prepared.parts).filter_map(|(format, part)| format.as_ref().zip(part.as_ref()))
            {
                let file = set.file(&prepared.folder, layout, origin.offset, || {
                    self.names.key(&prepared.folder, origin, format)
                })?;
                file.append(origin.offset, &bytes[std::mem::replace(&mut start, *end)..*end])?;
            }
            set.next_offset = origin.offset + 1;
            set.records += 1;
            set.bytes += bytes.len() as u64;
            set.first_time = set.first_time.or(prepared.time);
            if set.value_layout.is_none() {
                set.value_layout = prepared.parts[0].as_ref().map(|(layout, _)| layout.clone());
            }
        }
        Ok(())
    }
}

fn size<'a>(sets: impl Iterator<Item = &'a FileSet>) -> (usize, u64) {
    sets.fold((0, 0), |(files, bytes), set| (files + set.files.len(), bytes + set.bytes))
}

impl Writer for S3Writer {
    type Item = Prepared;

    fn begin_batch(&mut self) {
        self.now_ms = runtime::now_ms();
    }

    fn prepare(&mut self, record: SinkRecord<'_>, staged: &mut Staged<Prepared>) -> Result<()> {
        let origin = staged.origin(record);
        if self.is_written(&origin)? {
            counters::add("records_already_written", 1, Level::Info, "a record is skipped, since it is in the bucket");
            return Ok(());
        }
        if record.value().is_null() && !self.config.is("behavior.on.null.values", "write") {
            if self.config.is("behavior.on.null.values", "fail") {
                return Err(Error::bad_record("it is a tombstone. Set behavior.on.null.values to ignore or write"));
            }
            counters::add("tombstones_skipped", 1, Level::Info, "behavior.on.null.values leaves out a tombstone");
            return Ok(());
        }
        if self.formats[1].is_some() && record.key().is_null() {
            return Err(Error::bad_record("it has no key, which store.kafka.keys needs"));
        }
        let time = self.partitioner.time(record, self.now_ms)?;
        let mut prepared = Prepared { folder: self.partitioner.folder(record, time)?, time, parts: Default::default() };
        let headers = if self.formats[2].is_some() { packed_headers(record)? } else { Vec::new() };
        let data = [record.value(), record.key(), Datum::msgpack(&headers).with_schema(&self.headers_schema)];
        let start = staged.bytes.len();
        for ((format, datum), part) in self.formats.iter_mut().zip(data).zip(&mut prepared.parts) {
            let Some(format) = format.as_mut().filter(|_| !datum.is_null()) else { continue };
            let layout = format.layout(datum.schema)?;
            layout.encode(datum, &mut staged.bytes)?;
            *part = Some((layout, staged.bytes.len() - start));
        }
        staged.push(origin, prepared);
        Ok(())
    }

    fn hold(&mut self, staged: &Staged<Prepared>) -> Result<()> {
        for run in staged.runs(|_, _| true) {
            if !run[0].0.is_replayed {
                self.hold_run(run, &staged.bytes)?;
                continue;
            }
            for (origin, prepared, range) in run {
                self.hold_replayed(origin, prepared, &staged.bytes[range.clone()])?;
            }
        }
        Ok(())
    }

    fn start_jobs(&mut self, is_ending: bool) {
        let now_ms = runtime::now_ms();
        let (open_files, open_bytes) = size(self.partitions.values().flat_map(|state| &state.open));
        let closes_all = is_ending || open_files > MAX_OPEN_FILES || open_bytes > MAX_OPEN_BYTES;
        let is_due = |set: &FileSet| {
            closes_all || set.records >= self.rotation.records || set.closes_at_ms.is_some_and(|at| at <= now_ms)
        };
        let mut ready = Vec::new();
        for (partition, state) in &mut self.partitions {
            if state.open.as_ref().is_some_and(is_due) {
                state.close_files();
            }
            if !state.closed.is_empty() && state.ledger.is_some() && state.failure.as_ref().is_none_or(Failure::is_due)
            {
                ready.push((partition, state));
            }
        }
        // The partitions that have waited longest have the most.
        ready.sort_by_key(|(_, state)| std::cmp::Reverse(state.closed.len()));
        for (partition, state) in ready.into_iter().take(MAX_JOBS.saturating_sub(self.jobs.len())) {
            let Some(mut ledger) = state.ledger.take() else { continue };
            let mut sets = std::mem::take(&mut state.closed);
            let (files, bytes) = size(sets.iter());
            state.writing = Some((sets[0].first_offset, files, bytes));
            let partition = partition.clone();
            self.jobs.start(async move {
                let outcome = ledger.write(&mut sets).await;
                Ended::Sets(partition, ledger.into(), sets, outcome)
            });
        }
        if is_ending && !self.replayed.is_empty() {
            let job = write_replayed(self.store.clone(), std::mem::take(&mut self.replayed));
            self.jobs.start(async { Ended::Replay(job.await) });
            self.replay_jobs += 1;
        }
    }

    fn run_jobs(&mut self, slice: Slice) -> Result<bool> {
        let (partition, ledger, mut sets, outcome) = match self.jobs.next(slice) {
            None => return Ok(false),
            Some(Ended::Sets(partition, ledger, sets, outcome)) => (partition, ledger, sets, outcome),
            Some(Ended::Replay(outcome)) => {
                self.replay_jobs -= 1;
                return outcome.map(|()| true);
            }
        };
        let Some(state) = self.partitions.get_mut(&partition) else { return Ok(true) };
        sets.append(&mut state.closed);
        state.closed = sets;
        state.ledger = Some(*ledger);
        state.writing = None;
        state.failure = match outcome {
            Ok(Outcome::Written) => None,
            Ok(Outcome::Stale(reason)) => return Err(sink_control::restart(reason, "")),
            Err(error) if is_retriable(&error) => Some(Failure::new(error, state.failure.as_ref())),
            Err(error) => return Err(error),
        };
        sink_control::request_flush(Duration::from_secs(1));
        Ok(true)
    }

    fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    fn failure(&self) -> Option<Error> {
        self.partitions.values().find_map(|state| Some(state.failure.as_ref()?.error.clone()))
    }

    fn backlog(&self) -> Backlog {
        let closed = size(self.partitions.values().flat_map(|state| &state.closed));
        let writing = self.partitions.values().filter_map(|state| state.writing);
        let (files, bytes) = writing
            .fold(closed, |(files, bytes), (_, more_files, more_bytes)| (files + more_files, bytes + more_bytes));
        // One large object is no reason to refuse records.
        match (files / CLOSED_FILES).max((bytes / CLOSED_BYTES) as usize) {
            0 => Backlog::Small,
            4.. if files > 4 * CLOSED_FILES || closed.1 > 4 * CLOSED_BYTES => Backlog::Full,
            _ => Backlog::Large,
        }
    }

    fn next_due(&self) -> Option<Duration> {
        let first = self.partitions.values().filter_map(|state| state.open.as_ref()?.closes_at_ms).min()?;
        Some(Duration::from_millis((first - runtime::now_ms()).max(0) as u64))
    }

    fn first_held(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        self.partitions.iter().filter_map(|(partition, state)| {
            let waiting = state.closed.first().or(state.open.as_ref()).map(|set| set.first_offset);
            Some((partition, state.writing.map(|(first, ..)| first).or(waiting)?))
        })
    }

    fn holds_replayed(&self) -> bool {
        self.replay_jobs > 0 || !self.replayed.is_empty()
    }
}
