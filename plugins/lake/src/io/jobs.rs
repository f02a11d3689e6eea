//! Runs futures on the worker's `requests` import.
//!
//! A call into a plugin may take only a few seconds of CPU time. So long work is a job, of which each call does a slice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use ferrule_sdk::http::{Request, Response};
use ferrule_sdk::prelude::*;
use ferrule_sdk::{IoError, requests};
use futures_util::future::LocalBoxFuture;
use futures_util::lock::{Mutex, OwnedMutexGuard};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::spool::Region;

const MAX_IN_FLIGHT: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A body gets a further second for each this many bytes.
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;

#[derive(Default)]
struct Exchanges {
    in_flight: BTreeMap<u64, Option<Waker>>,
    ended: BTreeMap<u64, Result<Response, IoError>>,
    /// These wait for fewer requests to be in flight.
    queued: Vec<Waker>,
}

thread_local! {
    static EXCHANGES: RefCell<Exchanges> = RefCell::default();
    static SLICE_END: Cell<Duration> = const { Cell::new(Duration::MAX) };
    static MEMORY: Arc<Mutex<()>> = Arc::default();
}

impl Exchanges {
    fn remove(&mut self, number: u64) -> Option<Option<Waker>> {
        self.queued.drain(..).for_each(Waker::wake);
        self.in_flight.remove(&number)
    }
}

/// Cancels its request when the job is dropped.
struct Started(u64);

impl Drop for Started {
    fn drop(&mut self) {
        EXCHANGES.with_borrow_mut(|exchanges| {
            if exchanges.ended.remove(&self.0).is_none() && exchanges.remove(self.0).is_some() {
                requests::cancel(self.0);
            }
        });
    }
}

/// Sends `stored` in place of the request's own body. `request` is called late, so that its signature is fresh.
pub async fn send(request: impl FnOnce() -> Result<Request>, stored: Option<Region<'_>>) -> Result<Response> {
    let has_room = |context: &mut Context<'_>| {
        EXCHANGES.with_borrow_mut(|exchanges| {
            if exchanges.in_flight.len() < MAX_IN_FLIGHT {
                return Poll::Ready(());
            }
            exchanges.queued.push(context.waker().clone());
            Poll::Pending
        })
    };
    poll_fn(has_room).await;
    let request = request()?;
    let started = Started(match stored {
        Some(region) => {
            let timeout = REQUEST_TIMEOUT + Duration::from_secs(region.len() / SLOWEST_BYTES_PER_SECOND);
            region.start_request(request, timeout)?
        }
        None => requests::start(request, None, REQUEST_TIMEOUT)?,
    });
    EXCHANGES.with_borrow_mut(|exchanges| exchanges.in_flight.insert(started.0, None));
    let outcome = |context: &mut Context<'_>| {
        EXCHANGES.with_borrow_mut(|exchanges| match exchanges.ended.remove(&started.0) {
            Some(outcome) => Poll::Ready(outcome),
            None => {
                exchanges.in_flight.insert(started.0, Some(context.waker().clone()));
                Poll::Pending
            }
        })
    };
    Ok(poll_fn(outcome).await?)
}

/// Returns whether a request has ended within the time.
fn receive(timeout: Duration) -> bool {
    let Some((number, outcome)) = requests::take(timeout) else { return false };
    EXCHANGES.with_borrow_mut(|exchanges| {
        exchanges.ended.insert(number, outcome);
        exchanges.remove(number).flatten().inspect(|waker| waker.wake_by_ref());
    });
    true
}

/// Hands control back to the worker if the current slice is over. Every long loop calls this now and then.
pub async fn pause() {
    let mut may_go_on = runtime::monotonic() < SLICE_END.get();
    let once = |context: &mut Context<'_>| {
        if std::mem::replace(&mut may_go_on, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    };
    poll_fn(once).await;
}

/// Work that holds a row group in memory takes this first, so that only one job does at a time.
pub async fn lock_memory() -> OwnedMutexGuard<()> {
    MEMORY.with(Arc::clone).lock_owned().await
}

/// Runs `limit` of the futures at a time, and gives their results in order.
pub async fn all<T>(
    limit: usize,
    futures: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(futures).buffered(limit).try_collect().await
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// How long a call lets jobs run.
#[derive(Clone, Copy)]
pub struct Slice {
    end: Duration,
    waits: bool,
}

impl Slice {
    /// The slice ends early if all jobs wait for responses.
    pub fn busy(time: Duration) -> Self {
        Self { end: runtime::monotonic().saturating_add(time), waits: false }
    }

    pub fn waiting(time: Duration) -> Self {
        Self { waits: true, ..Self::busy(time) }
    }

    pub fn waits(self) -> bool {
        self.waits
    }

    /// Returns `None` if the slice ends first.
    pub fn run<T>(self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let woken = Arc::new(Woken(false.into()));
        let waker = Waker::from(woken.clone());
        SLICE_END.set(self.end);
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            while receive(Duration::ZERO) {}
            let left = self.end.checked_sub(runtime::monotonic()).filter(|left| !left.is_zero())?;
            let has_news = woken.0.swap(false, Relaxed) || self.waits && receive(left);
            has_news.then_some(())?;
        }
    }
}

/// Runs work that only waits for a few responses.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    const LIMIT: Duration = Duration::from_secs(120);
    let output = Slice::waiting(LIMIT).run(future);
    output.unwrap_or_else(|| Err(Error::retriable(format!("the server has not answered in {LIMIT:?}"))))
}

pub struct Jobs<T>(FuturesUnordered<LocalBoxFuture<'static, T>>);

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self(FuturesUnordered::new())
    }
}

impl<T> Jobs<T> {
    pub fn start(&mut self, job: impl Future<Output = T> + 'static) {
        self.0.push(job.boxed_local());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the output of a job that ends within the slice.
    pub fn next(&mut self, slice: Slice) -> Option<T> {
        (runtime::monotonic() < slice.end).then(|| slice.run(self.0.next()))??
    }
}

/// Keeps a failed job's error, which the task returns until that job has succeeded.
#[derive(Clone)]
pub struct Failure {
    pub error: Error,
    count: u32,
    retry_at: Duration,
}

impl Failure {
    const FIRST_DELAY: Duration = Duration::from_millis(200);
    const LONGEST_DELAY: Duration = Duration::from_secs(10);

    pub fn new(error: Error, earlier: Option<&Self>) -> Self {
        let count = earlier.map_or(0, |earlier| earlier.count + 1);
        let delay = Self::LONGEST_DELAY.min(Self::FIRST_DELAY * (1 << count.min(10)));
        Self { error, count, retry_at: runtime::monotonic() + delay }
    }

    pub fn is_due(&self) -> bool {
        runtime::monotonic() >= self.retry_at
    }
}
