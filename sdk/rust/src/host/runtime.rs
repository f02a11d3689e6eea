//! Logs, counters, clocks and waiting.

use std::time::Duration;

pub use ferrule_model::plugin::{Part, Progress};

use super::backend;
use super::types::millis;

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

/// Replaces a gauge's value for `subject`, which names what was measured or is empty. `name` should end in its unit.
pub fn set_gauge(name: &str, subject: &str, value: f64) {
    backend::set_gauge(name, subject, value);
}

/// Replaces the progress that the task last reported.
pub fn report(progress: Progress) {
    backend::report(progress);
}

/// Replaces the last report on the part of that name.
pub fn report_part(part: Part) {
    backend::report_part(part);
}

/// Returns the milliseconds since 1970.
pub fn now_ms() -> i64 {
    backend::now_ms()
}

/// Returns the time on a clock that never goes back.
pub fn monotonic() -> Duration {
    Duration::from_nanos(backend::monotonic_ns())
}

/// Returns bytes that are fit for keys and nonces. A native build lacks this, since libraries then use the system's.
#[cfg(target_arch = "wasm32")]
pub fn random(len: u16) -> Vec<u8> {
    backend::random(len)
}

/// Returns early if the worker interrupts the task. A native test does not wait.
pub fn wait(duration: Duration) {
    backend::wait(millis(duration));
}

/// Sets how long the worker waits after the retriable error that this call is about to return.
pub fn retry_after(delay: Duration) {
    backend::retry_after(millis(delay));
}

/// Says whether the source is being stopped. From then on, every call that waits is interrupted.
pub fn is_stopping() -> bool {
    backend::is_stopping()
}
