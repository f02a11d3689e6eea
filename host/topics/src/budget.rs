//! Bounds the bytes that producers and consumers hold, for each one and for the whole worker.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PRODUCERS_BYTES: usize = 64 << 20;
/// Two converted batches, so that the next request is full when the last is answered.
pub const DEFAULT_PRODUCER_BYTES: usize = 8 << 20;
const CONSUMERS_BYTES: usize = 64 << 20;
const CONSUMER_BYTES: std::ops::RangeInclusive<usize> = 256 << 10..=4 << 20;

pub struct Budget {
    producers: Arc<Semaphore>,
    consumers: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { producers: Semaphore::new(PRODUCERS_BYTES).into(), consumers: Semaphore::new(CONSUMERS_BYTES).into() }
    }
}

impl Budget {
    pub fn for_producer(&self, bytes: usize) -> Window {
        let size = bytes.clamp(1, PRODUCERS_BYTES);
        Window { own: Semaphore::new(size).into(), size: size as u32, shared: self.producers.clone() }
    }

    /// A consumer's queue cannot be resized, so each takes a part of what is left when it starts.
    pub fn for_consumer(&self) -> (usize, Option<OwnedSemaphorePermit>) {
        let bytes = (self.consumers.available_permits() / 8).clamp(*CONSUMER_BYTES.start(), *CONSUMER_BYTES.end());
        (bytes, self.consumers.clone().try_acquire_many_owned(bytes as u32).ok())
    }
}

/// One producer's share.
pub struct Window {
    own: Arc<Semaphore>,
    size: u32,
    shared: Arc<Semaphore>,
}

/// Room for one batch, given back when it is dropped.
pub struct Room {
    _own: Option<OwnedSemaphorePermit>,
    _shared: Option<OwnedSemaphorePermit>,
}

impl Window {
    pub async fn room(&self, bytes: usize) -> Room {
        let bytes = bytes.min(self.size as usize) as u32;
        let own = self.own.clone().acquire_many_owned(bytes).await.ok();
        let shared = tokio::select! {
            biased;
            permit = self.shared.clone().acquire_many_owned(bytes) => permit.ok(),
            // With nothing else in flight a producer may always send, so that stalled ones cannot stop it.
            _ = self.own.acquire_many(self.size - bytes) => None,
        };
        Room { _own: own, _shared: shared }
    }
}
