//! The last part of the source loop, which stores a checkpoint once every record before it is acknowledged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrule_sandbox::Interrupt;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::sender::SentBatch;
use crate::backoff::sleep_until;
use crate::bad_records;
use crate::checkpoints::{MAX_CHECKPOINT_BYTES, Merged};
use crate::context::Context;
use crate::error::TaskError;
use crate::host::OffsetStore;
use crate::monitor::Wait;

/// Checkpoints are stored at most this often, so that many of them share one sync.
pub const STORE_INTERVAL: Duration = Duration::from_millis(250);

/// The offsets that the committer has stored, and that the poller has yet to tell the plugin.
#[derive(Default)]
pub struct StoredOffsets {
    offsets: Mutex<BTreeMap<String, String>>,
    batches: AtomicU64,
    changed: Notify,
}

impl StoredOffsets {
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Counts the polled batches whose checkpoints are stored. A batch with no checkpoints does not count.
    pub fn batches(&self) -> u64 {
        self.batches.load(Relaxed)
    }

    pub fn take(&self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.offsets.lock())
    }

    /// An offset that was stored since `take` wins.
    pub fn put_back(&self, taken: BTreeMap<String, String>) {
        let mut offsets = self.offsets.lock();
        for (partition, offset) in taken {
            offsets.entry(partition).or_insert(offset);
        }
    }
}

pub struct Committer<'a> {
    context: &'a Context,
    /// With exactly-once there is no store, since checkpoints arrive already committed.
    store: Option<Box<dyn OffsetStore>>,
    interrupt: &'a Interrupt,
    stored: &'a StoredOffsets,
    /// These checkpoints follow only acknowledged records, and are not stored yet.
    acknowledged: Merged,
    acknowledged_batches: u64,
    last_store: Option<Instant>,
}

impl<'a> Committer<'a> {
    pub fn new(
        context: &'a Context,
        store: Option<Box<dyn OffsetStore>>,
        interrupt: &'a Interrupt,
        stored: &'a StoredOffsets,
    ) -> Self {
        Self {
            context,
            store,
            interrupt,
            stored,
            acknowledged: Merged::default(),
            acknowledged_batches: 0,
            last_store: None,
        }
    }

    /// Takes the batches in the order in which they were sent, so that no checkpoint overtakes a record.
    pub async fn run(
        &mut self,
        mut from_sender: mpsc::Receiver<Result<SentBatch, TaskError>>,
    ) -> Result<(), TaskError> {
        let context = self.context;
        while let Some(sent) = self.store_while(from_sender.recv()).await? {
            let sent = sent?;
            if let Some(receipt) = sent.receipt {
                let delivery = self.store_while(context.monitor.during(Wait::Topic, receipt)).await?;
                delivery.map_err(TaskError::from_write)?;
            }
            context.monitor.in_flight.fetch_sub(sent.records, Relaxed);
            context.monitor.batch_done(sent.records);
            self.acknowledged_batches += sent.completed_batches;
            if let Some(failure) = sent.fatal {
                self.acknowledged.add_before(sent.checkpoints, failure.input);
                return Err(bad_records::task_error(context, &failure, None));
            }
            self.acknowledged.add(sent.checkpoints);
            context.track_topics(&sent.topics);
        }
        Ok(())
    }

    /// Returns `None` while there is nothing to store.
    fn next_store(&self) -> Option<Instant> {
        match self.last_store {
            _ if self.acknowledged.updates.is_empty() => None,
            Some(last) if self.acknowledged.bytes < MAX_CHECKPOINT_BYTES => Some(last + STORE_INTERVAL),
            _ => Some(Instant::now()),
        }
    }

    /// Waits for a future, and meanwhile stores checkpoints whenever that is due.
    async fn store_while<T>(&mut self, awaited: impl Future<Output = T>) -> Result<T, TaskError> {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            let next_store = self.next_store();
            if next_store.is_some_and(|due| due <= Instant::now()) {
                self.store().await?;
                continue;
            }
            tokio::select! {
                value = &mut awaited => return Ok(value),
                () = sleep_until(next_store) => {}
            }
        }
    }

    /// The plugin hears of an offset only after it is durable, since it may then let its source discard the records.
    pub async fn store(&mut self) -> Result<(), TaskError> {
        if self.acknowledged.updates.is_empty() {
            return Ok(());
        }
        self.context.fail_point.freeze_at("source-before-store").await;
        if let Some(store) = &mut self.store {
            store.store(&self.acknowledged.updates).await?;
        }
        self.context.fail_point.freeze_at("source-after-store").await;
        // The interval counts from the end. Otherwise a slow store would make the next one due after every batch.
        self.last_store = Some(Instant::now());
        self.context.skips.forget_used();
        self.context.env.offsets_stored.send_replace(());
        let updates = std::mem::take(&mut self.acknowledged).updates;
        self.stored.offsets.lock().extend(updates.into_iter().map(|(partition, update)| (partition, update.offset)));
        self.stored.batches.store(self.acknowledged_batches, Relaxed);
        self.stored.changed.notify_one();
        self.interrupt.wake();
        Ok(())
    }
}
