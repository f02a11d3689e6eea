//! For a sink that holds records for longer than from one `flush` to the next, as in an open file.

use std::time::Duration;

use ferrule_model::Error;

use super::backend;
use super::types::millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushReason {
    /// The worker commits now and then, or the sink has asked for this call. It may go on holding records.
    Scheduled,
    /// Replayed dead letters must be durable when the call returns.
    Replay,
    /// The task is about to pause, to stop or to give up partitions. It should write what it holds.
    Ending,
}

/// Says why the worker makes the current call of `flush`.
pub fn flush_reason() -> FlushReason {
    backend::sink_control::reason().into()
}

/// Asks for a call of `flush` within this time, even if no record comes.
pub fn request_flush(within: Duration) {
    backend::sink_control::request_flush(millis(within));
}

/// Makes the error for `put` or `flush` after which a new instance reads from the committed offsets.
/// That instance can get the note, which has at most 1 MiB.
pub fn restart(reason: impl ToString, note: &str) -> Error {
    backend::sink_control::request_restart(note);
    Error::retriable(reason)
}

/// Returns the note of the task's last such restart. It is lost when the task moves or is stopped.
pub fn restart_note() -> Option<String> {
    backend::sink_control::restart_note()
}
