//! Appends to a partition, with one sync for all producers that are waiting.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use ferrule_model::plugin::TopicPartition;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::disk_usage::DiskUsage;
use super::log::{Log, Segment};
use super::writers::Writers;
use crate::error::{Result, TopicsError, stopped_producer};

const MERGED_FRAME_BYTES: usize = 2 << 20;

pub struct Partition {
    pub name: TopicPartition,
    pub log: Log,
    disk_usage: Arc<DiskUsage>,
    /// This is `None` while the partition is neither written nor waits for a writer. The producers' budget bounds it.
    queue: Mutex<Option<Vec<Append>>>,
    readers: Mutex<Vec<Weak<Notify>>>,
}

struct Append {
    body: Vec<u8>,
    count: u32,
    /// This is set once a write of this producer has failed, so that its later ones cannot overtake it.
    producer_failed: Arc<AtomicBool>,
    reply: oneshot::Sender<Result<i64>>,
}

impl Partition {
    pub fn new(name: TopicPartition, log: Log, disk_usage: Arc<DiskUsage>) -> Self {
        disk_usage.add(log.extent.lock().segments.iter().map(|segment| segment.size).sum());
        Self { name, log, disk_usage, queue: Mutex::default(), readers: Mutex::default() }
    }

    pub fn bounds(&self) -> std::ops::Range<i64> {
        let extent = self.log.extent.lock();
        extent.start()..extent.end
    }

    pub fn wake_on_append(&self, reader: &Arc<Notify>) {
        let mut readers = self.readers.lock();
        let reader = Arc::downgrade(reader);
        readers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&reader));
        readers.push(reader);
    }

    /// Queues the records at once. The answer is the first one's offset, and comes when they are synced.
    pub fn append(
        self: &Arc<Self>,
        body: Vec<u8>,
        count: u32,
        failed: &Arc<AtomicBool>,
        writers: &Arc<Writers>,
    ) -> oneshot::Receiver<Result<i64>> {
        let (reply, answer) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.is_none() {
            writers.enqueue(self.clone());
        }
        queue.get_or_insert_default().push(Append { body, count, producer_failed: failed.clone(), reply });
        answer
    }

    /// Writes and syncs one frame, and says whether more records wait. This call blocks.
    pub fn write_frame(&self) -> bool {
        let mut body = Vec::new();
        let mut count = 0;
        let mut waiting = Vec::new();
        for mut append in self.next_frame() {
            if append.producer_failed.load(Relaxed) {
                let _ = append.reply.send(Err(stopped_producer()));
                continue;
            }
            if body.is_empty() {
                std::mem::swap(&mut body, &mut append.body)
            } else {
                body.append(&mut append.body)
            }
            count += append.count;
            waiting.push(append);
        }
        let mut offset = self.bounds().end;
        let written = if count == 0 { Ok(0) } else { self.log.append(&body, count) };
        let result = written.map(|bytes| self.disk_usage.add(bytes)).map_err(|error| self.failure("write", &error));
        for append in waiting {
            append.producer_failed.fetch_or(result.is_err(), Relaxed);
            let _ = append.reply.send(result.clone().map(|()| offset));
            offset += i64::from(append.count);
        }
        self.readers.lock().iter().filter_map(Weak::upgrade).for_each(|reader| reader.notify_one());
        self.queue.lock().take_if(|appends| appends.is_empty()).is_none()
    }

    fn next_frame(&self) -> Vec<Append> {
        let mut queue = self.queue.lock();
        let appends = queue.get_or_insert_default();
        let mut bytes = 0;
        let fitting = appends.iter().take_while(|append| {
            bytes += append.body.len();
            bytes <= MERGED_FRAME_BYTES
        });
        let count = fitting.count().max(1).min(appends.len());
        appends.drain(..count).collect()
    }

    /// Removes the oldest segments while `expendable`, given each with its end offset, agrees. This call blocks.
    pub fn trim(&self, expendable: impl Fn(&Segment, i64) -> bool) -> Result<()> {
        let freed = self.log.trim(expendable).map_err(|error| self.failure("trim", &error))?;
        self.disk_usage.free(freed);
        Ok(())
    }

    pub fn failure(&self, action: &str, error: &io::Error) -> TopicsError {
        TopicsError::Failed(format!("cannot {action} {} in {}: {error}", self.name, self.log.folder().display()))
    }
}
