use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

/// The bytes in the segments of all partitions.
#[derive(Default)]
pub struct DiskUsage {
    bytes: AtomicU64,
    /// This is notified when a segment was removed, or may have become removable.
    pub changed: Notify,
}

impl DiskUsage {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn free(&self, bytes: u64) {
        if bytes > 0 {
            self.bytes.fetch_sub(bytes, Relaxed);
            self.changed.notify_waiters();
        }
    }
}
