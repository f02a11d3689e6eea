//! An operator's signals on their way to a source, and the word that each is stored.

use ferrule_model::Error;
use tokio::sync::{mpsc, oneshot};

const MAX_WAITING: usize = 1000;

pub struct Signal {
    pub json: String,
    pub accepted: oneshot::Sender<Result<(), Error>>,
    /// Dropped if the task ends first.
    pub stored: oneshot::Sender<()>,
}

pub fn channel() -> (mpsc::Sender<Signal>, mpsc::Receiver<Signal>) {
    mpsc::channel(MAX_WAITING)
}

/// Counts the batches that have checkpoints. A signal is stored with the first such batch after it.
#[derive(Default)]
pub struct Receipts {
    pub polled: u64,
    waiting: Vec<(u64, oneshot::Sender<()>)>,
}

impl Receipts {
    pub fn add(&mut self, stored: oneshot::Sender<()>) {
        self.waiting.retain(|(_, stored)| !stored.is_closed());
        self.waiting.push((self.polled + 1, stored));
    }

    pub fn send(&mut self, stored_batches: u64) {
        self.waiting.extract_if(.., |(batch, _)| *batch <= stored_batches).for_each(|(_, stored)| _ = stored.send(()));
    }
}
