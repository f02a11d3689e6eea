//! Adding records to a batch.

use ferrule_model::batch::Slot;
use ferrule_model::{Batch, Datum, SchemaRef, Value};

use crate::Result;

/// What can be a key, a value or a header: `()` for none, text, bytes, a [`Datum`], a [`Value`],
/// or a value with its schema as `(&schema, &value)`.
pub trait IntoDatum {
    #[doc(hidden)]
    fn add_to(self, batch: &mut Batch) -> Result<Slot>;
}

impl IntoDatum for () {
    fn add_to(self, _: &mut Batch) -> Result<Slot> {
        Ok(Slot::default())
    }
}

impl IntoDatum for Datum<'_> {
    #[inline]
    fn add_to(self, batch: &mut Batch) -> Result<Slot> {
        Ok(batch.add_datum(self))
    }
}

impl IntoDatum for &str {
    fn add_to(self, batch: &mut Batch) -> Result<Slot> {
        Datum::text(self).add_to(batch)
    }
}

impl IntoDatum for &[u8] {
    fn add_to(self, batch: &mut Batch) -> Result<Slot> {
        Datum::bytes(self).add_to(batch)
    }
}

impl IntoDatum for &Value {
    fn add_to(self, batch: &mut Batch) -> Result<Slot> {
        Ok(batch.add_value(self, None)?)
    }
}

impl IntoDatum for (&SchemaRef, &Value) {
    fn add_to(self, batch: &mut Batch) -> Result<Slot> {
        Ok(batch.add_value(self.1, Some(self.0))?)
    }
}

/// The record that was just added.
pub struct NewRecord<'a> {
    batch: &'a mut Batch,
    index: usize,
}

impl<'a> NewRecord<'a> {
    #[inline]
    pub(crate) fn push(batch: &'a mut Batch, topic: &str, key: impl IntoDatum, value: impl IntoDatum) -> Result<Self> {
        let (key, value) = (key.add_to(batch)?, value.add_to(batch)?);
        batch.push(topic, key, value);
        Ok(Self { index: batch.len() - 1, batch })
    }

    pub fn partition(self, partition: i32) -> Self {
        self.batch.records[self.index].partition = partition;
        self
    }

    /// Milliseconds since 1970.
    pub fn timestamp(self, timestamp: i64) -> Self {
        self.batch.records[self.index].timestamp = timestamp;
        self
    }

    pub fn header(self, name: &str, value: impl IntoDatum) -> Result<Self> {
        let value = value.add_to(self.batch)?;
        self.batch.push_header(name.as_bytes(), value);
        Ok(self)
    }
}
