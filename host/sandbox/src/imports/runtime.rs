//! The `runtime` and `gauges` imports: logs, counters, progress, clocks and waiting.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use super::guest_log::GuestLog;
use super::view::View;
use crate::bindings::host::gauges;
use crate::bindings::host::runtime::{Host, Level, Part, Progress};
use crate::usage::Usage;

const MAX_PHASE_BYTES: usize = 200;

static CLOCK_START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Where the guest's reports go.
pub struct Reports {
    pub log: Arc<GuestLog>,
    pub usage: Arc<Usage>,
}

impl Host for View<'_, Reports> {
    fn log(&mut self, level: Level, message: String) {
        let level = match level {
            Level::Error => tracing::Level::ERROR,
            Level::Warn => tracing::Level::WARN,
            Level::Info => tracing::Level::INFO,
            Level::Debug => tracing::Level::DEBUG,
            Level::Trace => tracing::Level::TRACE,
        };
        self.state.log.write(level, message);
    }

    fn panicked(&mut self, message: String) {
        self.state.log.set_crash_message(message);
    }

    fn count(&mut self, name: String, amount: u64) {
        self.state.usage.count(&name, amount);
    }

    fn report(&mut self, mut progress: Progress) {
        progress.phase.truncate(progress.phase.floor_char_boundary(MAX_PHASE_BYTES));
        *self.state.usage.progress.lock() = Some(progress.into());
    }

    fn report_part(&mut self, part: Part) {
        self.state.usage.report_part(part.into());
    }

    fn now_ms(&mut self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    fn monotonic_ns(&mut self) -> u64 {
        CLOCK_START.elapsed().as_nanos() as u64
    }

    fn random(&mut self, len: u16) -> Vec<u8> {
        let mut bytes = vec![0; len.into()];
        getrandom::fill(&mut bytes).expect("the kernel has random bytes");
        bytes
    }

    fn retry_after(&mut self, ms: u32) {
        *self.state.usage.retry_after.lock() = Some(Duration::from_millis(ms.max(1).into()));
    }

    fn is_stopping(&mut self) -> bool {
        self.interruptible.is_stopping()
    }

    async fn wait(&mut self, ms: u32) {
        // A timeout and an interrupt are both normal ends of this wait.
        let _ = self.interruptible.wait::<()>("wait", ms, std::future::pending()).await;
    }
}

impl gauges::Host for View<'_, Reports> {
    fn set(&mut self, name: String, subject: String, value: f64) {
        self.state.usage.set_gauge(&name, &subject, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::view;

    #[test]
    fn what_a_guest_reports_is_bounded() {
        let usage = Arc::<Usage>::default();
        let log = GuestLog::new(Arc::new(|_, _| {}), usage.clone()).into();
        let mut runtime = view(Reports { log, usage: usage.clone() });
        for number in 0..103 {
            runtime.count(number.to_string(), 1);
        }
        assert_eq!(usage.counters.lock()["other"], 3);
        for number in 0..10_003 {
            gauges::Host::set(&mut runtime, "bytes".into(), number.to_string(), 1.0);
        }
        gauges::Host::set(&mut runtime, "bytes".into(), "no number".into(), f64::NAN);
        assert_eq!(usage.gauges.lock().len(), 10_000);
        assert_eq!(usage.gauges.lock().last().unwrap().0.1, "10002");
        runtime.report(Progress { phase: "é".repeat(500), done: None, total: None, lag_ms: None });
        assert_eq!(usage.progress.lock().as_ref().unwrap().phase.len(), MAX_PHASE_BYTES);
    }
}
