//! The traits of a transform and of its side input.

use ferrule_model::batch::Record;
use ferrule_model::config::Config;
use ferrule_model::plugin::{Rejection, Saved, SideRequest};
use ferrule_model::{Batch, ErrorKind};
use serde_json::Value as Json;

use crate::{IntoDatum, NewRecord, Plugin, Result};

/// Changes, drops or splits records, as a Connect transformation does.
pub trait Transform: Plugin + Sized + 'static {
    fn start(config: &Config) -> Result<Self>;

    /// Adds the outputs for one record. With none, the record is dropped. A bad-record error rejects
    /// this record alone.
    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()>;

    /// The SDK calls this after each batch, so that a transform can report its counters once for the whole batch.
    fn end_batch(&mut self) {}

    /// Every call must return the same side input, or every call must return `None`.
    fn side_input(&mut self) -> Option<&mut dyn SideInput> {
        None
    }
}

/// A transform's state that is built from topics, and saved as a list of entries. `wit/transform.wit` has the rules.
pub trait SideInput {
    fn request(&self) -> SideRequest;

    fn restore(&mut self, entry: &[u8]) -> Result<()>;

    /// There is one offset for each record. Any error fails the task.
    fn put(&mut self, batch: &Batch, offsets: &[i64]) -> Result<Saved>;

    /// Returns one of the entries that make up the whole state, counted from 0, or `None` after the last.
    fn dump(&mut self, part: u32) -> Option<Vec<u8>>;

    /// Takes the stored offsets of the connector that fills the topics, and says what is still being waited for.
    fn waits_for(&self, offsets: &[Json]) -> Option<String>;

    /// The worker calls this once it has read the topics to their ends.
    fn caught_up(&mut self) -> Result<Saved>;
}

/// Takes the outputs for one input record.
pub struct Outputs<'a> {
    input: Record<'a>,
    batch: &'a mut Batch,
}

impl Outputs<'_> {
    /// Passes the input on unchanged.
    pub fn keep(&mut self) {
        self.batch.push_copy(self.input);
    }

    /// Adds a record with the input's partition, timestamp and headers.
    pub fn push(&mut self, topic: &str, key: impl IntoDatum, value: impl IntoDatum) -> Result<NewRecord<'_>> {
        self.push_with_headers(topic, key, value, |_| true)
    }

    /// Does what [`Outputs::push`] does, with only those headers whose names `is_kept` accepts.
    pub fn push_with_headers(
        &mut self,
        topic: &str,
        key: impl IntoDatum,
        value: impl IntoDatum,
        is_kept: impl Fn(&str) -> bool,
    ) -> Result<NewRecord<'_>> {
        let input = self.input;
        let record = NewRecord::push(self.batch, topic, key, value)?;
        let record = record.partition(input.descriptor.partition).timestamp(input.descriptor.timestamp);
        let headers = input.headers().map(|(name, value)| (String::from_utf8_lossy(name), value));
        headers.filter(|(name, _)| is_kept(name)).try_fold(record, |record, (name, value)| record.header(&name, value))
    }
}

pub(crate) struct Transformed {
    pub(crate) batch: Batch,
    pub(crate) inputs: Vec<u32>,
    pub(crate) rejections: Vec<Rejection>,
}

pub(crate) fn apply_to_batch(transform: &mut impl Transform, input: &Batch) -> Result<Transformed> {
    let mut batch = Batch::default();
    let mut inputs = Vec::new();
    let mut rejections = Vec::new();
    // Outputs are often larger than their inputs, and growing the buffer later would copy it.
    batch.data.reserve(input.data.len() / 2 * 3);
    batch.records.reserve(input.len());
    for (index, record) in (0..).zip(input.iter()) {
        match transform.apply(record, &mut Outputs { input: record, batch: &mut batch }) {
            Ok(()) => inputs.resize(batch.len(), index),
            Err(error) if error.kind == ErrorKind::BadRecord => {
                batch.records.truncate(inputs.len());
                rejections.push(Rejection { index, message: error.message });
            }
            Err(error) => {
                transform.end_batch();
                return Err(error);
            }
        }
    }
    transform.end_batch();
    Ok(Transformed { batch, inputs, rejections })
}
