//! The `sink-control` import: what a sink and its loop tell each other besides their calls.

use std::time::Duration;

use tokio::time::Instant;

use super::view::View;
pub use crate::bindings::host::sink_control::FlushReason;
use crate::bindings::host::sink_control::Host;

const MAX_NOTE_BYTES: usize = 1 << 20;

pub struct SinkControl {
    pub reason: FlushReason,
    /// The time by which the plugin wants a call of `flush`.
    pub flush_by: Option<Instant>,
    /// This is the note for the next instance, once the plugin has asked for a restart.
    pub requested_restart: Option<String>,
    pub earlier_note: Option<String>,
}

impl Default for SinkControl {
    fn default() -> Self {
        Self { reason: FlushReason::Scheduled, flush_by: None, requested_restart: None, earlier_note: None }
    }
}

impl Host for View<'_, SinkControl> {
    fn reason(&mut self) -> FlushReason {
        self.state.reason
    }

    fn request_flush(&mut self, within_ms: u32) {
        let wanted = Instant::now() + Duration::from_millis(within_ms.into());
        self.state.flush_by = Some(self.state.flush_by.map_or(wanted, |earlier| earlier.min(wanted)));
    }

    fn request_restart(&mut self, note: String) -> wasmtime::Result<()> {
        wasmtime::ensure!(note.len() <= MAX_NOTE_BYTES, "the note of a restart may have {MAX_NOTE_BYTES} bytes");
        self.state.requested_restart = Some(note);
        Ok(())
    }

    fn restart_note(&mut self) -> Option<String> {
        self.state.earlier_note.clone()
    }
}
