use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

/// Lets the worker cut a source's waiting short.
#[derive(Default)]
pub struct News {
    stopping: AtomicBool,
    unread: AtomicBool,
    changed: Notify,
}

impl News {
    /// Interrupts one read or wait, now or later.
    pub fn tell(&self) {
        self.unread.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    /// Interrupts everything that waits, from now on.
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Call before looking at what the news could be about, so that none is missed.
    pub fn clear(&self) {
        self.unread.store(false, SeqCst);
    }

    pub async fn arrival(&self, only_stop: bool) {
        loop {
            let changed = self.changed.notified();
            if self.stopping.load(SeqCst) || (!only_stop && self.unread.swap(false, SeqCst)) {
                return;
            }
            changed.await;
        }
    }
}
