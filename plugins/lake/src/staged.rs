//! Holds what a `put` has prepared until the worker has dealt with that batch's bad records.
//!
//! These sinks store their own offsets. If a bad record fails the task, they must not store one beyond it.

use std::ops::Range;
use std::rc::Rc;

use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::bytes::is_same;
use ferrule_sdk::prelude::*;

/// Where a record was read.
#[derive(Clone)]
pub struct Origin {
    pub partition: Rc<TopicPartition>,
    pub offset: i64,
    pub is_replayed: bool,
}

pub struct Staged<T> {
    /// The bytes of each item are appended here before it is pushed.
    pub bytes: Vec<u8>,
    items: Vec<(Origin, T, Range<usize>)>,
    last_partition: Option<Rc<TopicPartition>>,
    pub has_rejections: bool,
}

impl<T> Default for Staged<T> {
    fn default() -> Self {
        Self { bytes: Vec::new(), items: Vec::new(), last_partition: None, has_rejections: false }
    }
}

impl<T> Staged<T> {
    pub fn origin(&mut self, record: SinkRecord<'_>) -> Origin {
        let topic = record.original_topic();
        let partition = record.original_partition();
        self.last_partition.take_if(|last| last.partition != partition || !is_same(&last.topic, topic));
        let partition =
            self.last_partition.get_or_insert_with(|| TopicPartition { topic: topic.into(), partition }.into());
        Origin { partition: partition.clone(), offset: record.offset(), is_replayed: record.is_replayed() }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    fn end(&self) -> usize {
        self.items.last().map_or(0, |(.., range)| range.end)
    }

    pub fn push(&mut self, origin: Origin, item: T) {
        self.items.push((origin, item, self.end()..self.bytes.len()));
    }

    /// Rejects the record if the error is its own, and returns any other error.
    /// `len` is the number of items from before the record.
    pub fn reject(&mut self, record: SinkRecord<'_>, error: Error, len: usize) -> Result<()> {
        self.items.truncate(len);
        self.bytes.truncate(self.end());
        if error.kind != ferrule_sdk::model::ErrorKind::BadRecord {
            return Err(error);
        }
        record.reject(error.message);
        self.has_rejections = true;
        Ok(())
    }

    /// Drops the items that the worker has not counted as put.
    pub fn keep_before(&mut self, current: &Offsets) {
        let is_put = |origin: &Origin| current.get(&origin.partition).is_some_and(|next| origin.offset < *next);
        self.items.retain(|(origin, ..)| origin.is_replayed || is_put(origin));
    }

    pub fn forget(&mut self, partitions: &[TopicPartition]) {
        self.items.retain(|(origin, ..)| !partitions.contains(&origin.partition));
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.bytes.clear();
        self.has_rejections = false;
    }

    /// Gives the items in runs that are from one partition and alike, so that a writer looks their place up only once.
    pub fn runs(&self, is_alike: impl Fn(&T, &T) -> bool) -> impl Iterator<Item = &[(Origin, T, Range<usize>)]> {
        self.items.chunk_by(move |(origin, item, _), (next_origin, next, _)| {
            Rc::ptr_eq(&origin.partition, &next_origin.partition)
                && origin.is_replayed == next_origin.is_replayed
                && is_alike(item, next)
        })
    }
}
