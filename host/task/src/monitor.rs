//! What a task has done, and what it is waiting on.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use ferrule_sandbox::{Usage, thread_cpu_time};
use ferrule_topics::{LastError, RoundTrips};
use parking_lot::Mutex;
use serde::Serialize;

use crate::backoff::Backoff;
use crate::bottleneck::TimeSpent;

/// Rates are averages over this many seconds.
const RATE_WINDOW_SECONDS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Counter {
    RecordsRead,
    RecordsWritten,
    RecordsFiltered,
    BadRecords,
    DeadLetters,
    RecordsReplayed,
    ValuesAltered,
    Retries,
}

impl Counter {
    pub const ALL: [Self; 8] = [
        Self::RecordsRead,
        Self::RecordsWritten,
        Self::RecordsFiltered,
        Self::BadRecords,
        Self::DeadLetters,
        Self::RecordsReplayed,
        Self::ValuesAltered,
        Self::Retries,
    ];
}

/// A task's parts run at the same time, so it may wait on several things. The one listed first here is reported, since
/// it explains the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Restart,
    Resume,
    Retry,
    SchemaRegistry,
    DeadLetterTopic,
    SideInput,
    Transform,
    Sink,
    Commit,
    Topic,
    RateLimit,
    Source,
    Partitions,
    Records,
    Start,
}

pub struct Monitor {
    pub usage: Arc<Usage>,
    /// The latest error of the task's Kafka clients.
    pub last_error: LastError,
    pub round_trips: Arc<RoundTrips>,
    pub time: TimeSpent,
    /// The CPU time of the task's loops, including that of its plugins.
    pub cpu_ns: AtomicU64,
    /// A source's records that were sent and are not yet acknowledged.
    pub in_flight: AtomicU64,
    started: Instant,
    state: Mutex<Activity>,
}

#[derive(Default)]
struct Activity {
    counters: [u64; Counter::ALL.len()],
    /// Each recent second in which something was counted is listed with the counters at its start.
    history: VecDeque<(u64, [u64; Counter::ALL.len()])>,
    /// How many parts of the task are in each wait, and its latest cause.
    waits: BTreeMap<Wait, (usize, String)>,
    last_progress: Option<SystemTime>,
}

/// The wait lasts until this is dropped.
pub struct Waiting<'a> {
    monitor: &'a Monitor,
    wait: Wait,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.monitor.state.lock().waits.entry(self.wait) {
            let (count, _) = entry.get_mut();
            *count -= 1;
            if *count == 0 {
                entry.remove();
            }
        }
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            usage: Arc::default(),
            last_error: LastError::default(),
            round_trips: Arc::default(),
            time: TimeSpent::default(),
            cpu_ns: AtomicU64::new(0),
            in_flight: AtomicU64::new(0),
            started: Instant::now(),
            state: Mutex::default(),
        }
    }
}

impl Monitor {
    /// Returns the counter's earlier value.
    pub(crate) fn count(&self, counter: Counter, amount: u64) -> u64 {
        let mut state = self.state.lock();
        let second = self.started.elapsed().as_secs();
        let before = state.counters;
        if state.history.back().is_none_or(|(last, _)| *last < second) {
            state.history.retain(|(at, _)| at + RATE_WINDOW_SECONDS >= second);
            state.history.push_back((second, before));
        }
        state.counters[counter as usize] += amount;
        before[counter as usize]
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.state.lock().counters[counter as usize]
    }

    pub fn per_second(&self, counter: Counter) -> f64 {
        let state = self.state.lock();
        let elapsed = self.started.elapsed();
        let since = elapsed.as_secs().saturating_sub(RATE_WINDOW_SECONDS);
        let before = state.history.iter().find(|(at, _)| *at >= since).map_or(&state.counters, |(_, before)| before);
        let counted = state.counters[counter as usize] - before[counter as usize];
        counted as f64 / (elapsed.as_secs_f64() - since as f64).max(1.0)
    }

    /// Logs a warning at the first altered value, and again at each power of ten.
    pub(crate) fn count_altered(&self, altered: u64) {
        let before = self.count(Counter::ValuesAltered, altered);
        if before.checked_ilog10() != (before + altered).checked_ilog10() {
            tracing::warn!(
                "{} values so far did not fit their type or encoding, and were changed to fit",
                before + altered
            );
        }
    }

    pub(crate) fn batch_done(&self, written: u64) {
        self.count(Counter::RecordsWritten, written);
        self.state.lock().last_progress = Some(SystemTime::now());
        self.last_error.clear();
    }

    pub fn last_progress(&self) -> Option<SystemTime> {
        self.state.lock().last_progress
    }

    pub(crate) fn waiting(&self, wait: Wait, cause: &str) -> Waiting<'_> {
        let mut state = self.state.lock();
        let (count, latest_cause) = state.waits.entry(wait).or_default();
        *count += 1;
        cause.clone_into(latest_cause);
        Waiting { monitor: self, wait }
    }

    pub(crate) async fn during<T>(&self, wait: Wait, awaited: impl Future<Output = T>) -> T {
        let _waiting = self.waiting(wait, "");
        awaited.await
    }

    /// Gives the delay that a plugin has asked for with its error, or else the next of `backoff`.
    pub(crate) fn retry_delay(&self, backoff: &mut Backoff) -> Duration {
        self.usage.retry_after.lock().take().unwrap_or_else(|| backoff.next_delay())
    }

    /// Logs and counts a retry, and shows its cause until the result is dropped.
    pub(crate) fn retrying(&self, wait: Wait, delay: Duration, cause: &str) -> Waiting<'_> {
        tracing::warn!("trying again in {} ms: {cause}", delay.as_millis());
        self.count(Counter::Retries, 1);
        self.waiting(wait, cause)
    }

    /// Gives what the task waits on, with the error behind that if one is known.
    pub fn waiting_on(&self) -> Option<(Wait, Option<String>)> {
        use Wait::{Commit, DeadLetterTopic, Partitions, Records, SideInput, Start, Topic};
        let (wait, cause) =
            self.state.lock().waits.first_key_value().map(|(wait, (_, cause))| (*wait, cause.clone()))?;
        let cause = match wait {
            _ if !cause.is_empty() => Some(cause),
            Commit | DeadLetterTopic | Partitions | Records | SideInput | Start | Topic => self.last_error.recent(),
            _ => None,
        };
        Some((wait, cause))
    }

    /// Adds the CPU time that `work` takes to `cpu_ns`.
    pub(crate) async fn count_cpu<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            let before = thread_cpu_time();
            let poll = work.as_mut().poll(context);
            self.cpu_ns.fetch_add(thread_cpu_time().saturating_sub(before).as_nanos() as u64, Relaxed);
            poll
        })
        .await
    }
}
