//! Adding records to a batch.

use std::rc::Rc;

use ferrule_model::batch::{Slot, Span};
use ferrule_model::{Batch, Datum, Schema, SchemaRef, Type, Value};

use crate::Result;

/// A type that can be a key, a value or a header: `()` for none, text, bytes, a [`Datum`], a [`Value`],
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
        let (schema, value) = self;
        Ok(batch.add_value(value, Some(schema))?)
    }
}

/// Text headers that many records share. A batch holds them once, and the worker converts them once.
#[derive(Clone)]
pub struct CommonHeaders(pub(crate) Rc<TextHeaders>);

pub(crate) struct TextHeaders {
    schema: SchemaRef,
    headers: Vec<(String, String)>,
}

impl CommonHeaders {
    pub fn new(headers: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(Rc::new(TextHeaders { schema: Schema::new(Type::String).into(), headers: headers.into_iter().collect() }))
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
        let key = key.add_to(batch)?;
        let value = value.add_to(batch)?;
        batch.push(topic, key, value);
        Ok(Self { index: batch.len() - 1, batch })
    }

    pub fn partition(self, partition: i32) -> Self {
        self.batch.records[self.index].partition = partition;
        self
    }

    /// The timestamp is in milliseconds since 1970.
    pub fn timestamp(self, timestamp: i64) -> Self {
        self.batch.records[self.index].timestamp = timestamp;
        self
    }

    /// Appends a copy of these headers to the record.
    pub fn headers(self, common: &CommonHeaders) -> Result<Self> {
        let TextHeaders { schema, headers } = &*common.0;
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
