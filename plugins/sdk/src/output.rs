//! Adding records to a batch.

use std::rc::Rc;

use ferrule_model::batch::{Slot, Span};
use ferrule_model::{Batch, Datum, Schema, SchemaRef, Type, Value};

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

/// Headers of text that many records have. A batch holds them once, and the worker converts them once.
#[derive(Clone)]
pub struct CommonHeaders(pub(crate) Rc<(SchemaRef, Vec<(String, String)>)>);

impl CommonHeaders {
    pub fn new(headers: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(Rc::new((Schema::new(Type::String).into(), headers.into_iter().collect())))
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

    /// As its next headers, in a copy of their own.
    pub fn headers(self, common: &CommonHeaders) -> Result<Self> {
        let (schema, headers) = &*common.0;
        headers.iter().try_fold(self, |record, (name, text)| record.header(name, Datum::text(text).with_schema(schema)))
    }

    #[inline]
    pub(crate) fn header_span(&mut self) -> &mut Span {
        &mut self.batch.records[self.index].headers
    }

    pub fn header(self, name: &str, value: impl IntoDatum) -> Result<Self> {
        let value = value.add_to(self.batch)?;
        self.batch.push_header(name.as_bytes(), value);
        Ok(self)
    }
}
