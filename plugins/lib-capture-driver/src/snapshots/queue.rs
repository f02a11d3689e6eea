//! The snapshots that are asked for and not yet done, and the collections that are known. All of it is stored with the
//! offset.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_events::offsets::{TABLES_LEFT, TABLES_LEFT_COUNT};
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{NewCheckpoint, Position};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::job::{Job, JobState};
use super::signal::{FilterCheck, Signal, SnapshotRequest};
use crate::notifications::incremental as notify;

const HEADER_KEY: &str = "snapshots";
const JOB_PREFIX: &str = "snapshot:";
const COLLECTION_PREFIX: &str = "table:";
const FORMAT: u32 = 1;
/// The limit on all waiting requests together, which are stored as one value.
const MAX_REQUEST_BYTES: usize = 200 << 10;
const MAX_JOBS: usize = 200_000;
/// The limit on the list of jobs in the offset.
const MAX_LIST_BYTES: usize = 32 << 10;
/// No entry of that list is shorter.
const MIN_ENTRY_BYTES: usize = 100;

/// It is stored, so a field may be added but never renamed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    format: u32,
    is_paused: bool,
    /// Whether the collections have ever been registered.
    knows_tables: bool,
    /// Requests that have yet to be matched with the collections. Each starts snapshots (true) or stops them.
    incremental: Vec<(bool, SnapshotRequest)>,
    blocking: Vec<SnapshotRequest>,
}

pub struct SnapshotQueue {
    header: Header,
    /// The jobs run in the order of their numbers.
    jobs: BTreeMap<u64, Job>,
    next_number: u64,
    /// Each captured collection that has been seen, with its key if the log does not give that.
    collections: BTreeMap<String, Vec<String>>,
    /// The keys of the state that the next checkpoint must store.
    changed: BTreeSet<String>,
    /// The task's current plan is to take the first blocking snapshot.
    is_taking_blocking: bool,
    check_filter: FilterCheck,
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|_| from_newer_release())
}

fn from_newer_release() -> Error {
    Error::fatal("the stored snapshot progress is from a newer release. Run that, or reset the offsets")
}

fn refuse_request(reason: &str) {
    runtime::count("signals_refused", 1);
    runtime::log(Level::Warn, format!("a signal for a snapshot is refused: {reason}"));
}

/// Storing and restoring.
impl SnapshotQueue {
    pub fn new(check_filter: FilterCheck) -> Self {
        Self {
            header: Header::default(),
            jobs: BTreeMap::new(),
            next_number: 0,
            collections: BTreeMap::new(),
            changed: BTreeSet::new(),
            is_taking_blocking: false,
            check_filter,
        }
    }

    /// If the offset has no state of ours, the collections that it lists are read again from their start.
    pub fn restore(&mut self, stored: &Position) -> Result<()> {
        for (key, value) in stored.state.iter().filter(|_| !stored.stale) {
            if key == HEADER_KEY {
                self.header = decode(value)?;
            } else if let Some(number) = key.strip_prefix(JOB_PREFIX) {
                self.jobs.insert(decode(number.as_bytes())?, decode(value)?);
            } else if let Some(collection) = key.strip_prefix(COLLECTION_PREFIX) {
                self.collections.insert(collection.into(), decode(value)?);
            }
        }
        self.next_number = self.jobs.keys().last().map_or(0, |last| last + 1);
        match (self.header.format, stored.offset[TABLES_LEFT].as_str()) {
            (0, Some(list)) => self.add_listed_jobs(list)?,
            (0 | FORMAT, _) => self.report_all(),
            _ => return Err(from_newer_release()),
        }
        Ok(())
    }

    fn add_listed_jobs(&mut self, list: &str) -> Result<()> {
        let entries: Vec<Json> = serde_json::from_str(list).map_err(|_| {
            Error::bad_config(format!(
                "the offset's {TABLES_LEFT} is not a JSON list. Remove it, and send the signal again"
            ))
        })?;
        for entry in &entries {
            self.add(Job::from_offset_entry(entry));
        }
        Ok(())
    }

    /// Lists the jobs in the offset, so that a connector that is given only the offset still runs them.
    pub(crate) fn list_jobs_in(&self, offset: &mut Json) {
        let snapshots = || self.jobs.values().filter(|job| job.only_keys.is_empty());
        if snapshots().next().is_none() {
            return;
        }
        let entries = snapshots().take(MAX_LIST_BYTES / MIN_ENTRY_BYTES).map(Job::to_offset_entry);
        let list = Json::from_iter(entries).to_string();
        if list.len() > MAX_LIST_BYTES {
            offset[TABLES_LEFT_COUNT] = snapshots().count().into();
        } else {
            offset[TABLES_LEFT] = list.into();
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn store_changes<'a>(&mut self, mut checkpoint: NewCheckpoint<'a>) -> NewCheckpoint<'a> {
        if self.header.format != FORMAT {
            self.header_mut().format = FORMAT;
        }
        for key in std::mem::take(&mut self.changed) {
            checkpoint = match self.state_value(&key) {
                Some(value) => checkpoint.put(&key, value.to_string()),
                None => checkpoint.delete(&key),
            };
        }
        checkpoint
    }

    fn state_value(&self, key: &str) -> Option<Json> {
        if let Some(number) = key.strip_prefix(JOB_PREFIX) {
            self.jobs.get(&number.parse().ok()?).map(Job::to_state)
        } else if let Some(collection) = key.strip_prefix(COLLECTION_PREFIX) {
            self.collections.get(collection).map(|key| json!(key))
        } else {
            Some(json!(self.header))
        }
    }

    fn header_mut(&mut self) -> &mut Header {
        self.changed.insert(HEADER_KEY.into());
        &mut self.header
    }
}

/// Signals, and the requests that they make.
impl SnapshotQueue {
    /// A signal that is refused changes nothing.
    pub fn signal(&mut self, signal: &Json) -> Result<()> {
        let refused = |reason: &str| Error::bad_config(format!("the signal is refused: {reason}"));
        match Signal::parse(signal, self.check_filter).map_err(|reason| refused(&reason))? {
            Signal::Watermark => return Ok(()),
            Signal::Execute(request) | Signal::Stop(request) if !self.has_room_for(&request) => {
                return Err(refused("too many signals are waiting. Send it again later"));
            }
            Signal::Execute(request) if request.is_blocking() => self.header_mut().blocking.push(request),
            Signal::Execute(request) => self.header_mut().incremental.push((true, request)),
            Signal::Stop(request) => self.header_mut().incremental.push((false, request)),
            Signal::Pause => {
                self.header_mut().is_paused = self.has_incremental_work();
                notify::changed("PAUSED", self.jobs.values());
                self.report_all();
            }
            Signal::Resume => {
                if self.header.is_paused {
                    notify::changed("RESUMED", self.jobs.values());
                }
                self.header_mut().is_paused = false;
                self.report_all();
            }
            Signal::Log(message) => runtime::log(Level::Info, format!("a signal says: {message}")),
            Signal::Resend(_) if self.jobs.len() >= MAX_JOBS => return Err(refused("too many tables are waiting")),
            Signal::Resend(request) => {
                self.add(Job { collection: request.data_collection, only_keys: request.keys, ..Job::default() });
            }
        }
        // The worker takes a signal for done once a checkpoint has followed it.
        self.request_checkpoint();
        runtime::count("signals", 1);
        Ok(())
    }

    /// The worker takes a signal as handled once a checkpoint follows it.
    pub(crate) fn request_checkpoint(&mut self) {
        self.changed.insert(HEADER_KEY.into());
    }

    fn has_room_for(&self, request: &SnapshotRequest) -> bool {
        json!([&self.header, request]).to_string().len() <= MAX_REQUEST_BYTES
    }

    /// Whether no snapshot of either kind is running or waiting.
    pub fn is_empty(&self) -> bool {
        !self.has_incremental_work() && self.blocking().is_none()
    }

    fn has_incremental_work(&self) -> bool {
        !self.jobs.is_empty() || self.has_requests()
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.header.incremental.is_empty()
    }

    /// Starts and stops jobs as the requests ask. `captured` is as [`Chunks::captured`](super::Chunks) gives it.
    pub(super) fn apply_requests(&mut self, captured: &[Vec<String>]) {
        for (is_start, request) in std::mem::take(&mut self.header_mut().incremental) {
            let patterns = request.collections();
            let rank = |names: &[String]| names.iter().find_map(|name| patterns.position(name));
            let mut ranked = Vec::from_iter(captured.iter().filter_map(|names| Some((rank(names)?, names.as_slice()))));
            ranked.sort();
            let named = Vec::from_iter(ranked.into_iter().map(|(_, names)| names));
            if is_start {
                self.start_jobs(&request, &named);
            } else {
                let named = BTreeSet::from_iter(named.iter().map(|names| &names[0]));
                self.stop_jobs(|name| request.names_no_collection() || patterns.matches(name) || named.contains(name));
            }
        }
    }

    fn start_jobs(&mut self, request: &SnapshotRequest, collections: &[&[String]]) {
        if collections.is_empty() {
            return refuse_request("it names no captured table");
        }
        if self.jobs.len() + collections.len() > MAX_JOBS {
            return refuse_request("too many tables are waiting");
        }
        let first = self.next_number;
        for names in collections {
            self.add(Job {
                collection: names[0].clone(),
                filter: names.iter().find_map(|name| request.filter(name)).map(Into::into),
                surrogate_key: request.surrogate_key.clone().filter(|key| !key.is_empty()),
                signal_id: request.signal_id.clone(),
                ..Job::default()
            });
        }
        notify::changed("STARTED", self.jobs.range(first..).map(|(_, job)| job));
    }

    fn stop_jobs(&mut self, is_named: impl Fn(&String) -> bool) {
        let named = self.jobs.iter().filter(|(_, job)| is_named(&job.collection));
        notify::changed("ABORTED", named.clone().map(|(_, job)| job));
        for number in Vec::from_iter(named.map(|(number, _)| *number)) {
            self.remove_job(number, JobState::Stopped);
        }
    }
}

/// Incremental snapshots.
impl SnapshotQueue {
    /// Queues incremental snapshots that the config calls for. The task fails if one of them cannot be taken.
    pub fn require(&mut self, collections: impl IntoIterator<Item = String>) {
        let waiting = self.jobs.values().filter(|job| job.is_required && !job.has_begun());
        let waiting = BTreeSet::from_iter(waiting.map(|job| job.collection.clone()));
        let first = self.next_number;
        for collection in collections.into_iter().filter(|collection| !waiting.contains(collection)) {
            self.add(Job { collection, is_required: true, ..Job::default() });
        }
        notify::changed("STARTED", self.jobs.range(first..).map(|(_, job)| job));
    }

    pub fn has_job_for(&self, collection: &str) -> bool {
        self.jobs.values().any(|job| job.collection == collection && job.only_keys.is_empty())
    }

    fn add(&mut self, job: Job) {
        job.report(JobState::Waiting);
        self.jobs.insert(self.next_number, job);
        self.changed.insert(format!("{JOB_PREFIX}{}", self.next_number));
        self.next_number += 1;
    }

    /// The number of the job that should run now.
    pub(super) fn current_job(&self) -> Option<u64> {
        self.jobs.keys().next().copied().filter(|_| !self.header.is_paused)
    }

    pub(super) fn job(&self, number: u64) -> &Job {
        &self.jobs[&number]
    }

    pub(super) fn job_mut(&mut self, number: u64) -> &mut Job {
        self.changed.insert(format!("{JOB_PREFIX}{number}"));
        self.jobs.get_mut(&number).expect("the job has not ended")
    }

    pub(super) fn announce_chunk(&self, number: u64) {
        notify::chunk_sent(self.job(number), self.jobs.values());
    }

    pub(super) fn end_job(&mut self, number: u64, state: JobState) {
        let job = self.job(number);
        notify::scan_ended(job, state, self.jobs.values());
        // The jobs of one signal follow each other.
        let mut later = self.jobs.range(number + 1..).map(|(_, job)| job).filter(|job| job.only_keys.is_empty());
        if later.next().is_none_or(|next| next.signal_id != job.signal_id) {
            notify::completed(job);
        }
        self.remove_job(number, state);
    }

    fn remove_job(&mut self, number: u64, state: JobState) {
        let job = self.job_mut(number);
        job.report(state);
        let Job { collection, done, .. } = job;
        let state = state.name();
        runtime::log(Level::Info, format!("the incremental snapshot of {collection} is {state}, after {done} rows"));
        self.jobs.remove(&number);
        if self.jobs.is_empty() {
            self.header_mut().is_paused = false;
        }
    }

    /// The earliest job is reported last, so it is the one that shows if a collection has several.
    fn report_all(&self) {
        for job in self.jobs.values().rev() {
            let state = if job.has_begun() { JobState::Running } else { JobState::Waiting };
            job.report(if self.header.is_paused { JobState::Paused } else { state });
        }
    }
}

/// Blocking snapshots, for which the stream is stopped.
impl SnapshotQueue {
    pub fn request_blocking(&mut self, collections: &[String]) {
        if !collections.is_empty() {
            self.header_mut().blocking.push(SnapshotRequest::blocking(collections));
        }
    }

    /// The request that is next.
    pub fn blocking(&self) -> Option<&SnapshotRequest> {
        self.header.blocking.first()
    }

    /// Gives the next request, and notes that errors from now until the next plan are that snapshot's.
    pub fn begin_blocking(&mut self) -> Option<SnapshotRequest> {
        self.is_taking_blocking = self.blocking().is_some();
        self.blocking().cloned()
    }

    /// Removes the request whose snapshot is over.
    pub fn end_blocking(&mut self) {
        self.is_taking_blocking = false;
        self.header_mut().blocking.remove(0);
    }

    /// Leaves the request in the queue, for a later plan to begin again.
    pub(crate) fn interrupt_blocking(&mut self) {
        self.is_taking_blocking = false;
    }

    /// Gives up the running blocking snapshot if the error is a lasting one, and returns the error to report. Requests
    /// are stored, so this one would otherwise fail the task at every start.
    pub(crate) fn fail_blocking(&mut self, error: Error) -> Error {
        if !self.is_taking_blocking || error.kind == ErrorKind::Retriable {
            return error;
        }
        self.end_blocking();
        runtime::count("snapshots_failed", 1);
        runtime::log(Level::Error, format!("a blocking snapshot is given up: {error}"));
        Error::retriable("the stream goes on without the blocking snapshot")
    }
}

/// The collections that are known.
impl SnapshotQueue {
    /// Takes the captured collections that exist, and returns those that are new. The first call returns none.
    /// A dropped collection stays known while it `is_captured`, since the log may still hold its changes.
    pub fn register_collections(&mut self, existing: Vec<String>, is_captured: impl Fn(&str) -> bool) -> Vec<String> {
        for (name, _) in self.collections.extract_if(.., |name, _| !is_captured(name)) {
            self.changed.insert(format!("{COLLECTION_PREFIX}{name}"));
        }
        let added = Vec::from_iter(existing.into_iter().filter(|name| !self.collections.contains_key(name)));
        for name in &added {
            self.remember_key(name, &[]);
        }
        if !self.header.knows_tables {
            self.header_mut().knows_tables = true;
            return Vec::new();
        }
        added
    }

    /// Makes the collection known, with these fields as its key.
    pub fn remember_key(&mut self, collection: &str, key: &[String]) {
        if self.remembered_key(collection) != Some(key) {
            self.collections.insert(collection.into(), key.into());
            self.changed.insert(format!("{COLLECTION_PREFIX}{collection}"));
        }
    }

    pub fn remembered_key(&self, collection: &str) -> Option<&[String]> {
        self.collections.get(collection).map(Vec::as_slice)
    }
}
