use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use super::Waiting;
use crate::bindings::host::runtime::{Host, Level, Part, Progress};
use crate::instance::State;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Host for State {
    fn log(&mut self, level: Level, message: String) {
        let level = match level {
            Level::Error => tracing::Level::ERROR,
            Level::Warn => tracing::Level::WARN,
            Level::Info => tracing::Level::INFO,
            Level::Debug => tracing::Level::DEBUG,
            Level::Trace => tracing::Level::TRACE,
        };
        self.output.log(level, message);
    }

    fn panicked(&mut self, message: String) {
        self.output.set_last_words(message);
    }

    fn count(&mut self, name: String, amount: u64) {
        self.environment.usage.count(&name, amount);
    }

    fn report(&mut self, mut progress: Progress) {
        progress.phase.truncate(progress.phase.floor_char_boundary(200));
        *self.environment.usage.progress.lock() = Some(progress.into());
    }

    fn report_part(&mut self, part: Part) {
        self.environment.usage.report_part(part.into());
    }

    fn now_ms(&mut self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    fn monotonic_ns(&mut self) -> u64 {
        STARTED.elapsed().as_nanos() as u64
    }

    fn random(&mut self, len: u16) -> Vec<u8> {
        let mut bytes = vec![0; len.into()];
        getrandom::fill(&mut bytes).expect("the kernel has random bytes");
        bytes
    }

    fn retry_after(&mut self, ms: u32) {
        *self.environment.usage.retry_after.lock() = Some(Duration::from_millis(ms.max(1).into()));
    }

    fn is_stopping(&mut self) -> bool {
        self.news.as_ref().is_some_and(|(news, _)| news.is_stopping())
    }

    async fn wait(&mut self, ms: u32) {
        let _ = self.patience(ms, Waiting::Idle).run::<()>("wait", std::future::pending()).await;
    }
}
