//! Logs, counters, clocks and waiting.

use std::time::Duration;

pub use ferrule_model::plugin::{Part, Progress};

use super::{backend, millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// The worker adds the connector's name and the task's number.
pub fn log(level: Level, message: impl AsRef<str>) {
    backend::log(level, message.as_ref());
}

/// Adds to one of the task's counters.
pub fn count(name: &str, amount: u64) {
    backend::count(name, amount);
}

pub fn report(progress: Progress) {
    backend::report(progress);
}

/// Replaces what was last reported under its name.
pub fn report_part(part: Part) {
    backend::report_part(part);
}

/// Milliseconds since 1970.
pub fn now_ms() -> i64 {
    backend::now_ms()
}

/// The time on a clock that never goes back.
pub fn monotonic() -> Duration {
    Duration::from_nanos(backend::monotonic_ns())
}

/// Bytes that are fit for keys and nonces. Natively, libraries have the system's.
#[cfg(target_arch = "wasm32")]
pub fn random(len: u16) -> Vec<u8> {
    backend::random(len)
}

/// Returns early when the worker has news for the task. A native test does not wait.
pub fn wait(duration: Duration) {
    backend::wait(millis(duration));
}

/// Sets how long the worker waits after the retriable error that a sink's `put` is about to return.
pub fn retry_after(delay: Duration) {
    backend::retry_after(millis(delay));
}

/// The source is being stopped, so everything that waits is interrupted from now on.
pub fn is_stopping() -> bool {
    backend::is_stopping()
}
