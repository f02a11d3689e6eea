//! Carries an operator's signals to a source, and tells the operator when each is stored.

use std::sync::Arc;

use ferrule_model::Error;
use ferrule_sandbox::Interrupt;
use tokio::sync::{mpsc, oneshot};

pub const MAX_SIGNAL_BYTES: usize = 64 << 10;
const MAX_WAITING: usize = 1000;

pub struct Signal {
    pub json: String,
    /// This gets the plugin's answer.
    pub accepted: oneshot::Sender<Result<(), Error>>,
    /// This is dropped if the run ends before the signal is stored.
    pub stored: oneshot::Sender<()>,
}

pub struct SignalSender {
    queue: mpsc::Sender<Signal>,
    interrupt: Arc<Interrupt>,
}

pub fn channel(interrupt: Arc<Interrupt>) -> (SignalSender, mpsc::Receiver<Signal>) {
    let (queue, receiver) = mpsc::channel(MAX_WAITING);
    (SignalSender { queue, interrupt }, receiver)
}

impl SignalSender {
    /// Also interrupts a poll that is waiting for records.
    pub fn send(&self, signal: Signal) -> bool {
        let is_queued = self.queue.try_send(signal).is_ok();
        self.interrupt.wake();
        is_queued
    }
}

/// The signals that a plugin has accepted. Each is stored with the next batch that has checkpoints.
#[derive(Default)]
pub struct UnstoredSignals {
    polled_batches: u64,
    /// Each signal waits until that many batches are stored.
    waiting: Vec<(u64, oneshot::Sender<()>)>,
}

impl UnstoredSignals {
    pub fn add(&mut self, stored: oneshot::Sender<()>) {
        self.waiting.retain(|(_, stored)| !stored.is_closed());
        self.waiting.push((self.polled_batches + 1, stored));
    }

    /// Only batches that have checkpoints count, here and in `confirm`.
    pub fn count_polled_batch(&mut self) {
        self.polled_batches += 1;
    }

    pub fn confirm(&mut self, stored_batches: u64) {
        for (_, stored) in self.waiting.extract_if(.., |(batches, _)| *batches <= stored_batches) {
            let _ = stored.send(());
        }
    }
}
