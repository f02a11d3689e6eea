//! Enforces an instance's limits on memory and CPU time.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::ResourceLimiter;

use crate::environment::Environment;
use crate::epoch::EpochTicker;
use crate::usage::Usage;

const MAX_TABLE_ENTRIES: usize = 1_000_000;
/// Each memory reserves gigabytes of address space.
const MAX_MEMORIES: usize = 16;

/// What an instance is charged to. A reader shares its task's account, so that opening readers avoids no limit.
#[derive(Clone, Default)]
pub struct Account {
    memory_bytes: Arc<AtomicUsize>,
    pub odbc_sessions: ferrule_odbc::SessionQuota,
    is_reader: bool,
}

impl Account {
    pub fn for_reader(&self) -> Self {
        Self { is_reader: true, ..self.clone() }
    }
}

pub struct MemoryLimiter {
    limit: usize,
    used_by_instance: usize,
    used_by_account: Arc<AtomicUsize>,
    usage: Arc<Usage>,
}

impl MemoryLimiter {
    pub fn new(environment: &Environment, account: &Account) -> Self {
        Self {
            limit: environment.limits.memory_bytes,
            used_by_instance: 0,
            used_by_account: account.memory_bytes.clone(),
            usage: environment.usage.clone(),
        }
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        let growth = desired - current;
        let limit = self.limit;
        let grow = |used: usize| used.checked_add(growth).filter(|total| *total <= limit);
        if self.used_by_account.fetch_update(Relaxed, Relaxed, grow).is_err() {
            wasmtime::bail!(
                "the plugin asked for more than its {limit} bytes of memory. Raise sandbox.memory.bytes if it needs them"
            );
        }
        self.used_by_instance += growth;
        self.usage.memory_bytes.fetch_add(growth as u64, Relaxed);
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ENTRIES {
            return Ok(false);
        }
        let entry_bytes = size_of::<usize>();
        self.memory_growing(current * entry_bytes, desired * entry_bytes, maximum)
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

impl Drop for MemoryLimiter {
    fn drop(&mut self) {
        self.used_by_account.fetch_sub(self.used_by_instance, Relaxed);
        self.usage.memory_bytes.fetch_sub(self.used_by_instance as u64, Relaxed);
    }
}

/// Measures the CPU time of each call, and stops a call that exceeds the limit.
pub struct CallTimer {
    ticker: EpochTicker,
    limit: Duration,
    usage: Arc<Usage>,
    is_reader: bool,
}

impl CallTimer {
    pub fn new(ticker: EpochTicker, environment: &Environment, account: &Account) -> Self {
        let limit = environment.limits.call_time;
        Self { ticker, limit, usage: environment.usage.clone(), is_reader: account.is_reader }
    }

    pub async fn run<T>(&self, call: impl Future<Output = wasmtime::Result<T>>) -> wasmtime::Result<T> {
        let mut used = Duration::ZERO;
        let mut call = pin!(call);
        // A guest yields at each epoch, so every poll is one short slice on one thread.
        let timed = std::future::poll_fn(|context| {
            let before = thread_cpu_time();
            let poll = self.ticker.tick_during(|| call.as_mut().poll(context));
            let slice = thread_cpu_time().saturating_sub(before);
            self.record(slice);
            used += slice;
            if poll.is_pending() && used > self.limit {
                return Poll::Ready(Err(wasmtime::format_err!(
                    "the plugin ran for {} ms without returning. Raise sandbox.call.timeout.ms if it needs longer",
                    self.limit.as_millis()
                )));
            }
            poll
        });
        timed.await
    }

    fn record(&self, slice: Duration) {
        let nanos = slice.as_nanos() as u64;
        self.usage.cpu_ns.fetch_add(nanos, Relaxed);
        if self.is_reader {
            self.usage.readers_cpu_ns.fetch_add(nanos, Relaxed);
        }
    }
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environment::Limits;

    #[test]
    fn a_task_and_its_readers_share_one_memory_limit() {
        let environment = Environment::isolated(Limits { memory_bytes: 100, call_time: Duration::ZERO });
        let account = Account::default();
        let mut task = MemoryLimiter::new(&environment, &account);
        let mut reader = MemoryLimiter::new(&environment, &account.for_reader());
        assert!(reader.memory_growing(0, 60, None).unwrap());
        assert!(task.memory_growing(0, 41, None).unwrap_err().to_string().contains("sandbox.memory.bytes"));
        drop(reader);
        assert!(task.memory_growing(0, 100, None).unwrap());
        assert_eq!(environment.usage.memory_bytes.load(Relaxed), 100);
    }
}
