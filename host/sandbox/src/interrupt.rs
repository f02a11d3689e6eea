//! Lets the worker end a source's wait in an import, and learn how its last wait ended.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub struct Interrupt {
    is_stopping: AtomicBool,
    has_wake_up: AtomicBool,
    is_caught_up: AtomicBool,
    changed: Notify,
}

impl Interrupt {
    /// Interrupts the current read or wait, or else the next one.
    pub fn wake(&self) {
        self.has_wake_up.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    /// Interrupts every import that waits, from now on.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Forgets a pending wake-up. Call this before checking what it could have been about, so that none is missed.
    pub fn clear(&self) {
        self.has_wake_up.store(false, SeqCst);
    }

    /// Says whether the last wait since the last call found nothing, so that the source has taken all that there is.
    pub fn take_caught_up(&self) -> bool {
        self.is_caught_up.swap(false, SeqCst)
    }

    pub(crate) fn set_caught_up(&self, is_caught_up: bool) {
        self.is_caught_up.store(is_caught_up, SeqCst);
    }

    pub(crate) async fn stopped(&self) {
        self.until(|| self.is_stopping()).await;
    }

    /// Uses up the wake-up, if that is what ends the wait.
    pub(crate) async fn woken_or_stopped(&self) {
        self.until(|| self.is_stopping() || self.has_wake_up.swap(false, SeqCst)).await;
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }
}
